"""One shard's repair: a recipe, with exact counts from a pass that writes nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tokshard.core.delimiter import Delimiter
from tokshard.core.dtypes import TokenType
from tokshard.core.rewrites import Drop
from tokshard.core.rows import Rows
from tokshard.core.shard import Shard
from tokshard.formats.base import Rewriting, Writer
from tokshard.formats.common.recovery import Remedy
from tokshard.repairs.kinds import REGROUPING_RULES
from tokshard.tokens.documents import Documents
from tokshard.tokens.offsets import Offsets, Spans
from tokshard.tokens.selection import Picker, touching
from tokshard.tokens.source import TokenSource
from tokshard.write.damage import CutOut
from tokshard.write.draft import Edit, Effect
from tokshard.write.recipe import Recipe, follow

LISTED_DROPS = 100
_BLOCK_TOKENS = 1024  # to judge how widespread damage is where nothing marks documents


@dataclass
class Plan:
    found: Shard  # as it was scanned, with the identity of its files
    shard: Shard  # as it should be read
    rewriting: Rewriting
    indexed_rows: Callable[[], Iterator[Rows]] | None
    delimiter: Delimiter | None  # only one that is certain
    dtype: TokenType
    remedies: dict[str, Remedy] = field(default_factory=dict)
    declined: dict[str, str] = field(default_factory=dict)
    further_flags: list[str] = field(default_factory=list)  # that would allow some of those
    recipe: Recipe = field(default_factory=Recipe)
    holes: dict[str, Spans] = field(default_factory=dict)  # by rule: what is lost already
    extra: Drop | None = None  # lies beyond the tokens that are read
    extra_may_be_text: bool = False  # unlike zeros or a web page
    cut_by: str | None = None  # the rule under which the shard's lost end is repaired
    notes: list[str] = field(default_factory=list)  # about documents that it shares with others
    effect: Effect = field(default_factory=Effect)
    first_drops: list[Drop] = field(default_factory=list)

    @property
    def source(self) -> TokenSource:
        return TokenSource.of(self.shard)

    @property
    def delimiter_id(self) -> int | None:
        return self.delimiter.id if self.delimiter else None

    @property
    def is_indexed(self) -> bool:
        return self.indexed_rows is not None

    @property
    def has_documents(self) -> bool:
        return self.is_indexed or self.delimiter is not None

    @property
    def documents(self) -> Documents:
        return Documents(self.source, self.indexed_rows, self.delimiter, _BLOCK_TOKENS)

    @property
    def token_count(self) -> int:
        """Of the result."""
        change = self.effect.tokens_inserted.total() - self.effect.tokens_dropped.total()
        return self.shard.token_count + change

    @property
    def has_new_rows(self) -> bool:
        return bool(self.effect.changes_rows or self.remedies.keys() & REGROUPING_RULES)

    @property
    def rewrites_tokens(self) -> bool:
        """Otherwise only the index is written."""
        if self.rewriting.index_writer is None or self.effect.changes_tokens:
            return True
        stored_bytes = sum(file.size for file in self.shard.token_files)
        is_whole = stored_bytes == self.token_count * self.shard.token_type.width
        if (mask := self.shard.mask) and mask.size != self.token_count:
            return True
        return not is_whole or self.dtype.width != self.shard.token_type.width

    @property
    def files(self) -> list[str]:
        """Those that get new content."""
        with_tokens = filter(None, [*self.shard.token_files, self.shard.mask])
        paths = [file.path for file in with_tokens] if self.rewrites_tokens else []
        return paths + self.rewriting.sidecars(self.shard)

    def drop(self, rule: str, picker: Picker, *, above_all: bool = False) -> None:
        self.recipe = self.recipe.dropping(rule, picker, above_all=above_all)

    def edit(self, rule: str, edit: Edit) -> None:
        self.recipe = self.recipe.editing(rule, edit)

    def drop_holes(self, rule: str, holes: Spans) -> None:
        self.holes[rule] = holes
        if self.has_documents:
            self.drop(rule, touching(holes))
        else:
            self.edit(rule, CutOut(holes))

    def withdraw(self, rule: str, reason: str) -> None:
        del self.remedies[rule]
        self.declined[rule] = reason
        self.recipe = self.recipe.without(rule)
        self.holes.pop(rule, None)
        if self.extra and self.extra.rule == rule:
            self.extra = None
        if self.cut_by == rule:
            self.cut_by = None

    def drop_at(self, rule: str, start: int, tokens: int, document: int | None) -> Drop:
        place = self.shard.example(start)
        return Drop(
            rule=rule,
            token_offset=start,
            byte_offset=place.byte_offset,
            tokens=tokens,
            document=document,
            file=place.file,
        )

    def count(self) -> None:
        drops: list[Drop] = []
        self.effect = Effect()
        if self.recipe:
            self.effect = self.run(drops.append, lambda: LISTED_DROPS - len(drops))
        self.first_drops = sorted(drops, key=lambda drop: drop.token_offset)
        self.first_drops += filter(None, [self.extra])

    def run(
        self,
        on_drop: Callable[[Drop], None],
        wanted: Callable[[], int | None] = lambda: None,
        writer: Writer | None = None,
        mask_writer: Writer | None = None,
    ) -> Effect:
        """`wanted` tells how many more drops are of interest."""
        documents = self.documents
        first_number = documents.first_number

        def log(rule: str, spans: Spans, rows: Offsets | None) -> None:
            starts, stops = spans
            for n in range(len(starts))[: wanted()]:
                document = -1 if rows is None else first_number + int(rows[n])
                start, stop = int(starts[n]), int(stops[n])
                on_drop(self.drop_at(rule, start, stop - start, None if document < 0 else document))

        dtype = self.dtype if writer and self.rewrites_tokens else None
        mask = (TokenSource.of_masks(self.shard), mask_writer) if mask_writer else None
        return follow(self.recipe, documents, log, writer, dtype, mask)


class Revision(NamedTuple):
    """What a plan is to do as well, for the sake of another shard."""

    plan: Plan
    recipe: Recipe
    remedies: dict[str, Remedy]  # for the rules that it has none of its own for


def _as_well(own: Remedy | None, more: Remedy) -> Remedy:
    if own is None or own.fix == "lossy":
        return own or more
    return Remedy(more.fix, f"{own.description}, and {more.description}")


def revise_together(revisions: Sequence[Revision], is_bearable: Callable[[Plan], bool]) -> bool:
    """Makes them all; or none, if one would not be bearable."""
    before = [(plan, plan.recipe, plan.remedies) for plan, _, _ in revisions]
    for plan, recipe, remedies in revisions:
        plan.recipe = recipe
        plan.remedies = plan.remedies | {
            rule: _as_well(plan.remedies.get(rule), remedy) for rule, remedy in remedies.items()
        }
        plan.count()
    if all(is_bearable(plan) for plan, _, _ in revisions):
        return True
    for plan, recipe, remedies in before:
        plan.recipe, plan.remedies = recipe, remedies
        plan.count()
    return False
