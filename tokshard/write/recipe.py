"""What is to happen to some documents on their way to a writer, in terms of no format."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from tokshard.core.dtypes import UINT8, TokenType
from tokshard.formats.base import Writer
from tokshard.tokens.documents import Documents
from tokshard.tokens.selection import Picker, Selection
from tokshard.tokens.source import TokenSource
from tokshard.write.draft import Draft, Edit, Effect, Log
from tokshard.write.splice import spliced

Wanted = TypeVar("Wanted")


class Seams(NamedTuple):
    """What a shard's ends have to do with its neighbours."""

    # The first or last row is part of a document in a neighbouring shard.
    head_is_shared: bool = False
    tail_is_shared: bool = False
    # That neighbour stays as it is, so the delimiter between them must stay too.
    spare_head_delimiter: bool = False
    spare_tail_delimiter: bool = False


@dataclass(frozen=True)
class Recipe:
    """First some documents are dropped. The edits then change the others, in this order."""

    drop: Selection = field(default_factory=Selection)
    edits: Mapping[str, Edit] = field(default_factory=dict)  # by their reason
    seams: Seams = field(default_factory=Seams)

    def __bool__(self) -> bool:
        return bool(self.drop or self.edits)

    def dropping(self, reason: str, picker: Picker, *, above_all: bool = False) -> "Recipe":
        add = self.drop.above_all if above_all else self.drop.then
        return replace(self, drop=add(reason, picker))

    def editing(self, reason: str, edit: Edit) -> "Recipe":
        return replace(self, edits={**self.edits, reason: edit})

    def with_seams(self, **changes: bool) -> "Recipe":
        return replace(self, seams=self.seams._replace(**changes))

    def without(self, reason: str) -> "Recipe":
        edits = {other: edit for other, edit in self.edits.items() if other != reason}
        return Recipe(self.drop.without(reason), edits, self.seams)

    def edit_of(self, kind: type[Wanted]) -> Wanted | None:
        return next((edit for edit in self.edits.values() if isinstance(edit, kind)), None)


def follow(
    recipe: Recipe,
    documents: Documents,
    log: Log = lambda *_: None,
    writer: Writer | None = None,
    dtype: TokenType | None = None,
    mask: tuple[TokenSource, Writer] | None = None,
) -> Effect:
    """The pass that only counts is the pass that writes, so a plan's figures are exact.

    With a writer it writes the rows, and with a `dtype` the tokens too. A mask follows them.
    """
    effect, seams = Effect(), recipe.seams
    for batch in documents.batches():
        draft = Draft(batch, effect, log)
        for reason, picked in recipe.drop.within(batch):
            draft.drop(reason, picked, seams.spare_head_delimiter, seams.spare_tail_delimiter)
        for reason, edit in recipe.edits.items():
            edit.apply(draft, reason)
        if writer:
            writer.keep_documents(draft.kept)
            writer.add_rows(*draft.kept_rows())
        if writer and dtype:
            for data in spliced(batch.source, batch.rows, draft.splices, dtype):
                writer.add_tokens(data)
        if mask:
            flags, mask_writer = mask
            for data in spliced(flags, batch.rows, draft.splices.for_mask(batch.source), UINT8):
                mask_writer.add_tokens(data)
        effect.documents += len(draft.kept)
    return effect
