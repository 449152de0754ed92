"""Working out a pair's true sequences and documents from whatever survives of its index."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import INT16, UINT16
from tokshard.core.rows import Rows, batches_of
from tokshard.core.shard import Shard
from tokshard.core.vocabulary import may_be_a_marker
from tokshard.core.wording import counted
from tokshard.formats.common.recovery import Clues, Recovery, Remedy, Unfixable
from tokshard.formats.common.reindex import open_end, rows_for_a_new_index
from tokshard.formats.megatron.index import (
    HEADER,
    MAGIC,
    SHORT_HEADER,
    VERSION,
    MegatronIndex,
    ReadEnds,
    ReadLengths,
)
from tokshard.formats.megatron.pair import (
    RESTORE_INDEX,
    header_fields,
    index_path,
    prefix_of,
    recount,
)
from tokshard.formats.megatron.witnesses import Testimony
from tokshard.storage.files import open_file
from tokshard.storage.local import File
from tokshard.storage.paths import lexists
from tokshard.tokens.documents import longest_delimited
from tokshard.tokens.offsets import Offsets
from tokshard.tokens.source import TokenSource

_FROM_LENGTHS = Remedy("lossless", "rebuild the index from its lengths")
_REGROUPED = "any document may be only a part of one, since the grouping of the sequences is lost"
_SAMPLE_TOKENS, _MOST_TOKENS_AFTER = 1 << 16, 3
_PACKED_SIZES = 2  # that of the rows, and that of the remainder
_STRAY_STEPS = 4  # the two edges of a hole in the pointers leave as many
_INDEX_RULES = ("missing-index", "bad-index", "bad-pointers", "bad-lengths", "bad-document-index")


def recover(shard: Shard, clues: Clues, *, lists_documents: bool) -> Recovery:
    if len(shard.extents) > 1 and lexists(whole := f"{prefix_of(shard.path)}.bin"):
        raise Unfixable(f"{whole} has the same index; move either it or the slices away")
    remedies = {}
    if shard.has("bad-magic"):
        with open_file(index_path(shard.path)) as file:
            if HEADER.unpack_from(file.head)[1] != VERSION and not clues.sound_siblings:
                raise Unfixable(
                    "an index of another version may have another layout; name a healthy shard of "
                    "its series too, to confirm it"
                )
        remedies["bad-magic"] = Remedy("lossless", "rewrite the index's magic and version")
    if "vocab-overflow" in clues.rules and shard.token_type == INT16:
        remedies["vocab-overflow"] = Remedy("lossless", "declare the tokens uint16 in the index")
        shard = replace(shard, dtype=UINT16)

    faults = [rule for rule in _INDEX_RULES if rule in clues.rules]
    if shard.index and not {"bad-lengths", "bad-document-index"} & {*faults}:
        assert shard.token_type is not None
        remedies |= dict.fromkeys(
            faults, Remedy("lossless", f"declare the tokens {shard.token_type.name}")
        )
        return Recovery(shard, remedies, shard.index.rows)
    index = _surviving_header(shard, lists_documents)
    if faults == ["bad-pointers"] and index and _have_only_wrapped(index):
        rows = index.rows
        return Recovery(shard, remedies | {"bad-pointers": _FROM_LENGTHS}, rows)
    salvaged, remedy, is_whole = _Salvage(shard, clues, index, lists_documents).best()
    if not faults and remedy.fix == "lossy":
        faults = ["wrong-width"]
    return Recovery(
        shard, remedies | dict.fromkeys(faults, remedy), salvaged, ends_in_fragment=not is_whole
    )


def _have_only_wrapped(index: MegatronIndex) -> bool:
    """Then their low halves confirm every length, and no token has to be read."""
    with index.open() as reader:
        job = reader.run("check_sequences", 0, index.sequence_count)
        documents = reader.run("check_documents", 1, index.document_entries)
    return job.wrapped_pointers == job.wrong_pointers.count > 1 and not documents.empty_documents


def _testimony(index: MegatronIndex, first: int, stop: int, *, corrected: bool = True) -> Testimony:
    """With the sequence before these and the one after, if there are any."""
    low, high = max(first - 3, 0), min(stop + 3, index.sequence_count)
    count = min(high + 1, index.sequence_count) - low
    pointers = index.array(index.pointer_offset(low), "<i8", count)
    edges = np.append(pointers, index.data_bytes)[: high - low + 1]
    edges[0] *= low > 0
    whole = Testimony(edges, index.lengths(low, high) * index.width)
    whole = whole.without_strays() if corrected else whole
    return whole.part(max(first - 1, 0) - low, min(stop + 1, high) - low)


def _votes(index: MegatronIndex) -> tuple[int, int]:
    """How many steps between the surviving pointers confirm their length, and how many do not."""
    surviving = min((index.file.size - index.pointer_offset(0)) // 8, index.sequence_count)
    count = surviving if surviving == index.sequence_count else max(surviving - 4, 0)
    votes = [_testimony(index, *span).votes(index.data_bytes) for span in batches_of(count)]
    return sum(assent for assent, _ in votes), sum(dissent for _, dissent in votes)


def _stepped_lengths(index: MegatronIndex, first: int, stop: int, *, corrected: bool) -> Offsets:
    steps = np.diff(_testimony(index, first, stop, corrected=corrected).edges)
    return steps[first > 0 :][: stop - first] // index.width


def _each_sequence(index: MegatronIndex) -> Iterator[Offsets]:
    return (np.arange(first + 1, stop + 1) for first, stop in batches_of(index.sequence_count))


def _grown_rows(index: MegatronIndex) -> Iterator[Rows]:
    """With one more token in the last sequence of each document."""
    added = 0
    for rows in index.rows():
        growth = np.zeros(len(rows.sequence_edges), np.int64)
        growth[np.unique(rows.first_sequences)[1:]] = 1
        yield rows._replace(sequence_edges=rows.sequence_edges + added + np.cumsum(growth))
        added += int(growth.sum())


class _Account(NamedTuple):
    """One way to read the sequences out of a damaged index."""

    lengths: ReadLengths
    remedy: Remedy
    is_whole: bool = True  # if not, the last sequence is dropped


class _Salvage:
    """Weighs the lengths, the pointers and the delimiters against each other, each in full."""

    def __init__(
        self, shard: Shard, clues: Clues, index: MegatronIndex | None, lists_documents: bool
    ) -> None:
        self.shard, self.clues, self.dtype, self.index = shard, clues, shard.token_type, index
        self.source = TokenSource.of(shard)
        self.counts = _header_counts(shard, lists_documents)
        first_token, last_token = self.source.first_and_last
        # The last token will do as the delimiter where the counts then bear it out.
        self.closer = last_token if clues.delimiter is None else clues.delimiter
        self.opens = first_token == self.closer != last_token
        # Chat templates put a line break after the delimiter.
        end = self.source.token_count - 1
        gaps = (
            gap
            for gap in range(_MOST_TOKENS_AFTER + 1)
            if self.source.token_at(max(end - gap, 0)) == self.closer
        )
        self.gap = 0 if self.opens else next(gaps, 0)
        # Text may end in a full stop, and have as many of those as documents.
        highest = int(next(self.source.chunks(0, _SAMPLE_TOKENS))[1].max())
        self.is_marker = clues.delimiter is not None or may_be_a_marker(last_token, highest)

    def best(self) -> tuple[Callable[[], Iterator[Rows]], Remedy, bool]:
        """The rows, what they amount to, and whether the last of them is complete."""
        if (index := self.index) is None:
            return self._from_delimiters()
        are_documents_sound = self._documents_are_sound(index)
        if are_documents_sound and self._delimiters_are_left_out(index):
            rows = partial(_grown_rows, index)
            return rows, Remedy("lossless", "add the delimiters to the index's lengths"), True
        if (account := self._sequences(index)) is None:
            return self._from_delimiters()
        lengths, remedy, is_whole = account
        ends: ReadEnds = index.document_ends
        if declared := self._before_entries_were_lost(index, lengths):
            index, are_documents_sound = declared, False
        if not are_documents_sound or self._delimiters_regroup(index, lengths):
            ends, grouping = self._documents(index, lengths)
            remedy = _both(remedy, grouping)
        rows = partial(index.rows, lengths, ends)
        return self._from_delimiters() if self._is_belied(index, rows) else (rows, remedy, is_whole)

    def _sequences(self, index: MegatronIndex) -> _Account | None:
        summed, stepped = self._by_lengths(index), self._by_pointers(index)
        if not (summed and stepped) or _are_equal(index, summed.lengths, stepped.lengths):
            return summed or stepped
        # Both make sense, so only the delimiters can decide.
        ours, theirs = (self._marked_count(index, each.lengths) for each in (summed, stepped))
        if ours != theirs and 2 * max(ours, theirs) > index.document_count:
            return summed if ours > theirs else stepped
        raise Unfixable(
            "its lengths and its pointers are both plausible, and no delimiter shows which are "
            "correct; " + RESTORE_INDEX
        )

    def _by_lengths(self, index: MegatronIndex) -> _Account | None:
        """Their sum confirms them."""
        if self.shard.index and "bad-lengths" in self.clues.rules:
            return None
        stored, total, sizes = index.lengths, 0, set[int]()
        for batch in (stored(*span) for span in batches_of(index.sequence_count)):
            if batch.min() < 0:
                return None
            total += int(batch.sum())
            sizes.update(np.unique(batch)[: _PACKED_SIZES + 1].tolist())
        is_cut = total > self.source.token_count and self.shard.has("truncated")
        if total != self.source.token_count and not is_cut:
            return None
        # Lengths that were moved about still add up, so the pointers or the delimiters must agree.
        assent, dissent = _votes(index)
        if dissent <= _STRAY_STEPS and 2 * assent > index.sequence_count:
            return _Account(stored, _FROM_LENGTHS)
        if 2 * self._marked_count(index, stored) > index.document_count:
            return _Account(stored, _FROM_LENGTHS)
        if dissent > _STRAY_STEPS:
            return None
        is_delimited = self.is_marker and 2 * self.source.count(self.closer) > index.document_count
        if is_delimited and len(sizes) > _PACKED_SIZES:
            doubt = "any document may be wrongly divided, since the delimiters lie elsewhere"
            return _Account(stored, Remedy("lossy", _FROM_LENGTHS.description, doubt))
        return _Account(stored, _FROM_LENGTHS)

    def _by_pointers(self, index: MegatronIndex) -> _Account | None:
        count, doubtful = index.sequence_count, list[int]()
        if self.shard.index or index.file.size < index.document_offset(0):
            return None
        # Lengths that are mostly wrong can correct no pointer.
        assent, dissent = _votes(index)
        corrected = assent > 2 * dissent
        for first, stop in batches_of(count):
            testimony = _testimony(index, first, stop, corrected=corrected)
            if not testimony.could_be_true(index.data_bytes, index.width):
                return None
            edges = testimony.edges[1:-1] // index.width
            is_marked = self._are_marked(edges) & ~self._are_in_padding(edges)
            unconfirmed = np.flatnonzero(~(testimony.are_confirmed() | is_marked))
            doubtful += (max(first, 1) + unconfirmed[[0, -1] if len(unconfirmed) else []]).tolist()

        stepped = partial(_stepped_lengths, index, corrected=corrected)
        last, declared = stepped(count - 1, count)[0], index.lengths(count - 1, count)[0]
        end = self.source.token_count - 1
        if 0 < declared < last and self.source.token_at(int(end - last + declared)) == self.closer:
            return None  # the last sequence ends as declared, and something else follows it
        remedy = Remedy("lossless", "rebuild the index's lengths from its pointers")
        if doubtful:
            sequences = f"sequences {doubtful[0] - 1:,} to {doubtful[-1]:,}"
            doubt = f"{sequences} may be wrongly divided, since nothing confirms their pointers"
            remedy = Remedy("lossy", remedy.description, doubt)
        ends_like_the_others = self.source.equals(np.array([end - last, end]), self.closer).all()
        if last == declared or (count > 1 and self.is_marker and ends_like_the_others):
            return _Account(stepped, remedy)
        description = f"{remedy.description}; the last sequence may be incomplete, so it is dropped"
        return _Account(stepped, Remedy("lossy", description, remedy.doubt), is_whole=False)

    def _are_marked(self, edges: Offsets) -> NDArray[np.bool_]:
        """Whether the delimiter stands at each of these boundaries."""
        are_marked = self.source.equals(edges - (not self.opens), self.closer)
        return (
            are_marked | self.source.equals(edges - 1 - self.gap, self.closer)
            if self.gap
            else are_marked
        )

    def _are_in_padding(self, edges: Offsets) -> NDArray[np.bool_]:
        """Where the delimiter also pads the rows, it stands at any wrong boundary among those."""
        earlier, before, after, later = (
            self.source.equals(edges + step, self.closer) for step in (-2, -1, 0, 1)
        )
        return before & after & (earlier | later)

    def _marked_count(self, index: MegatronIndex, lengths: ReadLengths) -> int:
        return sum(map(len, self._closed(index, lengths)))

    def _delimiters_regroup(self, index: MegatronIndex, lengths: ReadLengths) -> bool:
        """A document index can be wrong, and still rise. The delimiters then give another one."""
        if not (index.lists_documents and index.text_only and self.is_marker):
            return False
        if self._marked_count(index, lengths) != index.document_count:
            return False
        stored = chain.from_iterable(batch.tolist() for batch in index.document_ends())
        closed = chain.from_iterable(batch.tolist() for batch in self._closed(index, lengths))
        return any(map(operator.ne, stored, closed))

    def _is_belied(self, index: MegatronIndex, rows: Callable[[], Iterator[Rows]]) -> bool:
        """Whether there is a delimiter for each document, but not where these rows have them."""
        unmarked = longest = 0
        for batch in rows() if index.text_only and self.is_marker else ():
            edges = np.unique(batch.edges)
            unmarked += int((~self._are_marked(edges[:-1] if self.opens else edges[1:])).sum())
            longest = max(longest, int(np.diff(batch.edges).max()))
        is_whole = self.opens or self.source.token_at(self.source.token_count - 1) == self.closer
        if not (unmarked and is_whole) or self.shard.has("truncated"):
            return False
        if self.source.count(self.closer) != index.document_count:
            return False
        # Packed rows may be as many as their documents by chance, but not as long.
        is_as_long = abs(longest - longest_delimited(self.source, self.closer)) <= 1
        return is_as_long or 2 * unmarked <= index.document_count

    def _documents_are_sound(self, index: MegatronIndex) -> bool:
        if "bad-document-index" in self.clues.rules or not index.document_count:
            return False
        if index.file.size < index.mode_offset(0):
            return False
        with index.open() as reader:
            ends = reader.first_sequence(0), reader.first_sequence(index.document_count)
            wrong = reader.run("check_documents", 0, index.document_entries).wrong_documents
            # A hole in the last pointers may well go on into the document index.
            last_pointer = reader.pointer(index.sequence_count - 1)
            is_in_hole = index.sequence_count > 1 and last_pointer == reader.first_sequence(1) == 0
        return ends == (0, index.sequence_count) and not (wrong.count or is_in_hole)

    def _delimiters_are_left_out(self, index: MegatronIndex) -> bool:
        if "bad-lengths" not in self.clues.rules or self.shard.index:
            return False
        end = 0
        for rows in _grown_rows(index):
            edges, end = np.unique(rows.edges), int(rows.sequence_edges[-1])
            if not self.source.equals(edges[1:] - 1, self.closer).all():
                return False
        return end == self.source.token_count

    def _before_entries_were_lost(
        self, index: MegatronIndex, lengths: ReadLengths
    ) -> MegatronIndex | None:
        """Too few entries look like a damaged count, unless the delimiters bear that count out."""
        entries = self.counts[1] if self.counts else 0
        if not (index.lists_documents and index.text_only and entries > index.document_entries):
            return None
        is_borne_out = self._marked_count(index, lengths) == entries - 1
        return replace(index, document_entries=entries) if is_borne_out else None

    def _closed(self, index: MegatronIndex, lengths: ReadLengths) -> Iterator[Offsets]:
        """A document ends with each sequence that the delimiter closes, and with the last."""
        first = 0
        for rows in index.rows(lengths, partial(_each_sequence, index)):
            is_closed = self._are_marked(rows.edges[1:])
            is_closed &= np.diff(rows.edges) > 0
            is_closed[-1] |= first + len(is_closed) == index.sequence_count
            if is_closed.any():
                yield first + 1 + np.flatnonzero(is_closed)
            first += len(is_closed)

    def _documents(self, index: MegatronIndex, lengths: ReadLengths) -> tuple[ReadEnds, Remedy]:
        each, closed = partial(_each_sequence, index), partial(self._closed, index, lengths)
        count, closed_count = index.sequence_count, self._marked_count(index, lengths)
        one_each = "rebuild the index with one document for each sequence"
        if count == index.document_count:
            return each, Remedy("lossless", one_each)
        if not self.is_marker:
            return each, Remedy("lossy", one_each, _REGROUPED)
        if closed_count == count < index.document_count:
            lost = counted(index.document_count - count, "empty document")
            return each, Remedy("lossy", f"{one_each}; the position of its {lost} is lost")
        if closed_count == count and index.document_count:  # so it ends sentences too
            return each, Remedy("lossy", one_each, _REGROUPED)
        if closed_count == count:
            return each, Remedy("lossless", one_each)
        by_delimiter = f"rebuild the index with a document up to each {self.closer}"
        if closed_count == index.document_count:
            return closed, Remedy("lossless", by_delimiter)
        if self.clues.delimiter is not None and closed_count > 1:
            return closed, Remedy("lossy", f"{by_delimiter}; no count is left to confirm that")
        return each, Remedy("lossy", one_each, _REGROUPED)

    def _from_delimiters(self) -> tuple[Callable[[], Iterator[Rows]], Remedy, bool]:
        source, token, index = self.source, self.closer, self.index
        if index and not index.text_only:
            raise Unfixable("without its index, image data cannot be told from tokens")
        rows, count, is_whole = rows_for_a_new_index(source, token)
        description = f"rebuild the index from the delimiter {token}: {count:,} documents"
        if is_whole and self.counts == (count, count + 1) and count > 1 and self.is_marker:
            doubt = open_end(source, token)
            remedy = Remedy(
                "lossy" if doubt else "lossless", f"{description}, as its header says", doubt
            )
            return rows, remedy, True
        if self.clues.delimiter is None:
            raise Unfixable("only the delimiter can locate the documents now; pass it with --eot")
        doubt = "nothing shows that the job finished, or that no text contains the delimiter"
        return rows, Remedy("lossy", f"{description}; {doubt}", open_end(source, token)), is_whole


def _both(sequences: Remedy, grouping: Remedy) -> Remedy:
    if sequences.fix == "lossless":
        return grouping
    return sequences._replace(doubt=grouping.doubt or sequences.doubt)


def _are_equal(index: MegatronIndex, ours: ReadLengths, theirs: ReadLengths) -> bool:
    return all(
        np.array_equal(ours(*span), theirs(*span)) for span in batches_of(index.sequence_count)
    )


def _header_counts(shard: Shard, lists_documents: bool) -> tuple[int, int] | None:
    if shard.has("missing-index"):
        return None
    layout = HEADER if lists_documents else SHORT_HEADER
    with open_file(index_path(shard.path)) as file:
        if file.size < layout.size or not (file.head.startswith(MAGIC) or shard.has("bad-magic")):
            return None
        return header_fields(file, layout)[3:]


def _surviving_header(shard: Shard, lists_documents: bool) -> MegatronIndex | None:
    """The index as its header describes it, if at least the lengths are all there."""
    if (counts := _header_counts(shard, lists_documents)) is None:
        return None
    sequences, entries = counts
    with open_file(index_path(shard.path)) as file:
        sizes = sequences, entries, shard.token_type.width, shard.byte_count
        index = MegatronIndex(file.state, *sizes, True, lists_documents)
        if not lists_documents:
            # If the first pointer stands where the size says, the count is what is damaged.
            count, odd_bytes = divmod(file.size - SHORT_HEADER.size, 12)
            resized = replace(index, sequence_count=count, document_entries=count + 1)
            if count and not odd_bytes and file.integer(resized.pointer_offset(0), 8) == 0:
                return resized
            return index if sequences and file.size >= index.pointer_offset(0) else None
        if counts_that_fit := recount(file, sequences, entries):
            n, d, text_only = counts_that_fit
            return replace(index, sequence_count=n, document_entries=d, text_only=text_only)
        if not sequences or file.size < index.pointer_offset(0):
            return None
        index = replace(index, text_only=file.size != index.mode_offset(sequences))
        # A count that is one or two too high makes empty sequences of the first pointer's halves.
        fewer = (replace(index, sequence_count=sequences - n) for n in (1, 2) if sequences > n + 1)
        return next((other for other in fewer if _pointers_begin(file, other)), index)


def _pointers_begin(file: File, index: MegatronIndex) -> bool:
    """Whether the first two stand where this index has them."""
    if file.size < index.pointer_offset(2):
        return False
    first_bytes = file.integer(index.length_offset(0), 4) * index.width
    pointers = [file.integer(index.pointer_offset(n), 8) for n in (0, 1)]
    return first_bytes > 0 and pointers == [0, first_bytes]
