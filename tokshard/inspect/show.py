"""Reading a place in a shard for `show`, however damaged the shard is."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from tokshard.core.delimiter import Delimiter, Expected
from tokshard.core.errors import DamagedDataError, TokshardError
from tokshard.core.excerpts import Excerpt, Part, Passage, Role
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.dataset.sides import delimiter_of
from tokshard.formats.common.recovery import Clues, Unfixable
from tokshard.formats.detect import format_of
from tokshard.inspect.trained import TrainedTokens
from tokshard.reading.guess import expected_delimiter, guess_origin
from tokshard.scanner.probe import usual_last_token
from tokshard.tokens.source import TokenSource
from tokshard.vocab.text import as_text

if TYPE_CHECKING:
    from tokshard.tokens.documents import Documents


def _notes_on(shard: Shard) -> list[str]:
    return [f"{shard.path}: {finding.rule}: {finding.message}" for finding in shard.findings]


class UnmarkedError(TokshardError):
    """Neither an index nor a delimiter shows where a shard's documents are."""


class ShardViewer:
    """`notes` collects what the user should know about the excerpts."""

    def __init__(
        self, shard: Shard, settings: Settings, limit: int, of_series: Delimiter | None = None
    ) -> None:
        """`of_series` is the delimiter of a stream, if its series has shown that already."""
        self.shard, self.settings, self.limit = shard, settings, limit
        self.notes, self._of_series = _notes_on(shard), of_series
        if not shard.token_count:
            raise DamagedDataError(f"{self.notes[0]}; no token can be read")
        self.delimiter = self._delimiter()

    def documents(self, numbers: Sequence[int]) -> Iterator[Excerpt]:
        """The numbers ascend. One that is missing is refused before any document is read."""
        spans = self._indexed_spans(numbers) or self._recovered_spans(numbers)
        return (
            self.excerpt([self.part(start, stop, document=number)])
            for number, (start, stop) in zip(numbers, spans, strict=True)
        )

    def recovered_count(self) -> int:
        """The documents of a shard without a sound index."""
        return sum(len(edges) - 1 for edges in self._documents().edges())

    def sequence(self, number: int) -> Excerpt:
        if (index := self.shard.index) is None:
            raise TokshardError(f"{self.shard.path}: no valid index marks sequences; use --doc")
        self._require("sequence", number, index.sequence_count)
        with index.open() as boundaries:
            start, stop = boundaries.sequence_span(number)
            document = boundaries.document_of(number)
        return self.excerpt([self.part(start, stop, document=document, sequence=number)])

    def around(self, offset: int, context: int) -> Excerpt:
        shard, document = self.shard, None
        # A truncated file's finding points just past its last token.
        self._require("token", offset - (offset == shard.token_count), shard.token_count)
        if shard.index and offset < shard.token_count:
            with shard.index.open() as boundaries:
                document = boundaries.document_at(offset)
        start, stop = max(offset - context, 0), min(offset + context + 1, shard.token_count)
        return self.excerpt([self.part(start, stop, document=document)], at=offset)

    def part(
        self, start: int, stop: int, *, document: int | None, sequence: int | None = None
    ) -> Part:
        if not 0 <= start <= stop <= self.shard.token_count:
            self.notes.append(
                f"{self.shard.path}: tokens {start:,} to {stop:,} are not all in the file, which "
                f"has {self.shard.token_count:,}; tokshard scan shows why"
            )
        place = self.shard.example(start)
        return Part(start, place.byte_offset, max(stop - start, 0), document, sequence, place.file)

    def excerpt(self, parts: Sequence[Part], at: int | None = None) -> Excerpt:
        ids, trained = list[int](), list[bool | None]()
        for part in parts:
            stop = part.token_offset + min(part.tokens, self.limit - len(ids))
            more = TokenSource.of(self.shard).ids(part.token_offset, stop)
            trained += self._trained.of(part, more) or [None] * len(more)
            ids += more
        if sum(part.tokens for part in parts) > self.limit:
            self.notes.append(f"only the first {self.limit:,} tokens are shown; raise --limit")
        here = None if at is None else at - parts[0].token_offset
        stretches = tuple(self._stretches([*zip(ids, trained, strict=True)], here))
        return Excerpt(path=self.shard.path, parts=tuple(parts), stretches=stretches, at=at)

    @cached_property
    def _trained(self) -> TrainedTokens:
        return TrainedTokens(self.shard, self.settings, self.notes)

    def _stretches(self, ids: list[tuple[int, bool | None]], here: int | None) -> Iterator[Passage]:
        """Each id comes with whether it is trained."""
        settings, tokenizer = self.settings, self.settings.tokenizer
        limit = min(settings.vocab or 2**64, settings.model.rows if settings.model else 2**64)
        allowed = settings.allowed_in(self.shard.path)

        def role_of(token: int) -> Role:
            if not (0 <= token < limit or token in allowed):
                return "bad"
            return "delimiter" if token == self.delimiter and token not in allowed else "text"

        halves = [ids] if here is None else [ids[:here], ids[here:]]
        goes_on = here is not None
        for is_second, half in enumerate(halves):
            groups = groupby(half, lambda each: (role_of(each[0]), each[1]))
            for number, ((role, is_trained), group) in enumerate(groups):
                tokens = [token for token, _ in group]
                text = as_text(tokens, tokenizer, goes_on=goes_on) if tokenizer else None
                yield Passage(role, tokens, text, bool(is_second and not number), is_trained)
                goes_on = role != "delimiter"

    def _delimiter(self) -> int | None:
        shard, settings = self.shard, self.settings
        known = self._of_series
        expected = (
            Expected(known.id, known.source) if known else expected_delimiter([shard], settings)
        )
        if settings.eot == "none" or (expected and expected.source != "guess"):
            return expected and expected.id
        if shard.index:
            # In a set of sentences, the usual last token is a full stop.
            is_plain = 3 <= shard.index.document_count == shard.index.sequence_count
            with suppress(TokshardError):
                return usual_last_token(shard, settings.pad) if is_plain else None
            return None
        if (token := expected.id if expected else guess_origin(shard).eot) is not None:
            self.notes.append(f"the delimiter {token} is a guess; pass it with --eot")
        return token

    def _indexed_spans(self, numbers: Sequence[int]) -> list[tuple[int, int]] | None:
        if (index := self.shard.index) is None:
            return None
        self._require("document", numbers[-1], index.document_count)
        with suppress(TokshardError), index.open() as boundaries:
            return [*map(boundaries.span_of, numbers)]
        self.shard = format_of(self.shard).check_index(self.shard, self.settings, map)
        self.notes += _notes_on(self.shard)
        return None

    def _recovered_spans(self, numbers: Sequence[int]) -> list[tuple[int, int]]:
        """In one pass, which ends at the last of them."""
        spans, first = list[tuple[int, int]](), 0
        for edges in self._documents().edges():
            stop = first + len(edges) - 1
            for number in numbers[len(spans) : bisect_left(numbers, stop)]:
                spans.append((int(edges[number - first]), int(edges[number - first + 1])))
            if len(spans) == len(numbers):
                return spans
            first = stop
        raise self._no_such("document", numbers[-1], first)

    def _documents(self) -> "Documents":
        """For a shard without a sound index."""
        from tokshard.tokens.documents import Documents  # an index needs no NumPy

        shard, token, rewriting = self.shard, self.delimiter, format_of(self.shard).rewriting
        if shard.index_is_lost and rewriting:
            clues = Clues([finding.rule for finding in shard.findings], token, [])
            with suppress(Unfixable):
                recovery = rewriting().recover(shard, clues)
                if recovery.rows:
                    self.shard = recovery.shard
                    self.notes.append("the documents are as tokshard repair would rebuild them")
                    return Documents(TokenSource.of(self.shard), recovery.rows)
        if token is None or not shard.traits.is_for_training:
            raise UnmarkedError(
                f"{shard.path}: nothing marks its documents; show a place with --at, or pass their "
                "delimiter with --eot"
            )
        delimiter = self._of_series or delimiter_of(shard, Expected(token, "guess"), self.settings)
        return Documents.of(shard, delimiter)

    def _require(self, noun: str, number: int, count: int) -> None:
        if not 0 <= number < count:
            raise self._no_such(noun, number, count)

    def _no_such(self, noun: str, number: int, count: int) -> TokshardError:
        return TokshardError(
            f"{self.shard.path}: there is no {noun} {number:,}; it has {counted(count, noun)}, "
            "numbered from 0"
        )
