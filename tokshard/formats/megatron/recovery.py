"""Working out a pair's true sequences and documents from whatever survives of its index."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import INT16, UINT16
from tokshard.core.errors import RefusedError
from tokshard.core.shard import FileState, Shard
from tokshard.core.urls import is_url
from tokshard.core.wording import counted
from tokshard.formats.base import Clues, Mend, Recovery, Unmendable
from tokshard.formats.megatron.index import HEADER, MAGIC, SHORT_HEADER, VERSION, MegatronIndex
from tokshard.formats.megatron.pair import header_fields, index_path, prefix_of, recount
from tokshard.formats.stream import BATCH_DOCUMENTS, Offsets, Rows, Tape, delimited_rows
from tokshard.storage.files import File
from tokshard.storage.paths import isdir, lexists, listdir

# The lengths of sequences `first` to `stop`.
Lengths = Callable[[int, int], Offsets]
# Batches of the sequence numbers at which documents end.
Ends = Callable[[], Iterator[Offsets]]

_FROM_LENGTHS = Mend("lossless", "rebuild the index from its lengths")
_INDEX_RULES = ("missing-index", "bad-index", "bad-pointers", "bad-lengths", "bad-document-index")


def sound_rows(shard: Shard) -> Iterator[Rows]:
    assert isinstance(shard.index, MegatronIndex)
    return _stored_rows(shard.index)


def recover(shard: Shard, clues: Clues, *, lists_documents: bool) -> Recovery:
    assert shard.dtype is not None
    if len(shard.extents) > 1 and lexists(whole := f"{prefix_of(shard.path)}.bin"):
        raise Unmendable(f"{whole} has the same index; move either it or the slices away")
    mends = {}
    if shard.has("bad-magic"):
        with File(index_path(shard.path)) as file:
            if HEADER.unpack_from(file.head)[1] != VERSION and not clues.sound_siblings:
                raise Unmendable(
                    "an index of another version may mean something else; name a healthy shard of "
                    "its series too, to confirm it"
                )
        mends["bad-magic"] = Mend("lossless", "write the index's magic and version anew")
    if "vocab-overflow" in clues.rules and shard.dtype == INT16:
        mends["vocab-overflow"] = Mend("lossless", "declare the tokens uint16 in the index")
        shard = replace(shard, dtype=UINT16)

    faults = [rule for rule in _INDEX_RULES if rule in clues.rules]
    if shard.index and "bad-lengths" not in faults:
        assert shard.dtype is not None
        mends |= dict.fromkeys(faults, Mend("lossless", f"declare the tokens {shard.dtype.name}"))
        return Recovery(shard, mends, partial(sound_rows, shard))
    if faults == ["bad-pointers"] and (index := _surviving_header(shard, lists_documents)):
        # The scan has shown that the lengths and the documents are sound.
        rows = partial(_stored_rows, index)
        return Recovery(shard, mends | {"bad-pointers": _FROM_LENGTHS}, rows)
    salvaged, mend, is_whole = _Salvage(shard, clues, lists_documents).best()
    if not faults and mend.fix == "lossy":
        faults = ["wrong-width"]
    return Recovery(
        shard, mends | dict.fromkeys(faults, mend), salvaged, ends_in_fragment=not is_whole
    )


def stale_caches(shard: Shard) -> str:
    prefix = prefix_of(shard.path)
    folder, name = os.path.split(prefix)
    if is_url(folder):
        maps = [each for each in listdir(folder) if "_indexmap_" in each]
    else:
        maps = _index_maps(os.path.abspath(folder), os.stat(folder or ".").st_mtime_ns)
    places = [f"{prefix}_*_indexmap_*"] * any(each.startswith(f"{name}_") for each in maps)
    with suppress(RefusedError):  # a signed link opens nothing else
        places += filter(isdir, [os.path.join(prefix, "cache")])
    nearby = "".join(f"{place}, and " for place in places)
    return (
        f"Megatron's cached sample order for this set becomes stale: delete {nearby}any under the "
        "run's --data-cache-path; a resumed run will then see the data in another order"
    )


@lru_cache(1)
def _index_maps(folder: str, _modified_ns: int) -> list[str]:
    """Listed once for all the pairs of a folder."""
    return [name for name in os.listdir(folder) if "_indexmap_" in name]


def _array(file: FileState, byte_offset: int, dtype: str, count: int) -> NDArray[np.int64]:
    with File.reopen(file) as opened:
        data = opened.read(byte_offset, count * np.dtype(dtype).itemsize)
    return np.frombuffer(data, dtype).astype(np.int64, copy=False)


def _spans(count: int) -> Iterator[tuple[int, int]]:
    return ((n, min(n + BATCH_DOCUMENTS, count)) for n in range(0, count, BATCH_DOCUMENTS))


def _stored_lengths(index: MegatronIndex, first: int, stop: int) -> Offsets:
    return _array(index.file, index.length_offset(first), "<i4", stop - first)


def _pointer_steps(index: MegatronIndex, first: int, stop: int) -> Offsets:
    """In bytes."""
    count = min(stop + 1, index.sequence_count) - first
    pointers = _array(index.file, index.pointer_offset(first), "<i8", count)
    return np.diff(np.append(pointers, index.data_bytes)[: stop - first + 1])


def _stored_ends(index: MegatronIndex) -> Iterator[Offsets]:
    for first, stop in _spans(index.document_count):
        if index.lists_documents:
            yield _array(index.file, index.document_offset(first + 1), "<i8", stop - first)
        else:
            yield np.arange(first + 1, stop + 1)


def _each_sequence(index: MegatronIndex) -> Iterator[Offsets]:
    return (np.arange(first + 1, stop + 1) for first, stop in _spans(index.sequence_count))


def _stored_rows(index: MegatronIndex, grow: bool = False) -> Iterator[Rows]:
    return _rows(index, partial(_stored_lengths, index), partial(_stored_ends, index), grow)


def _rows(index: MegatronIndex, lengths: Lengths, ends: Ends, grow: bool = False) -> Iterator[Rows]:
    """`grow` adds a token to the last sequence of each document."""
    first = offset = 0
    for batch in ends():
        stop = int(batch[-1])
        first_sequences, sizes = np.concatenate([[0], batch - first]), lengths(first, stop)
        if grow:
            sizes[np.unique(first_sequences)[1:] - 1] += 1
        edges = np.concatenate([[offset], sizes])
        np.cumsum(edges, out=edges)
        modes = None
        if not index.text_only:
            modes = _array(index.file, index.mode_offset(first), "i1", stop - first).astype(np.int8)
        yield Rows(edges, first_sequences, modes)
        first, offset = stop, int(edges[-1])


class _Salvage:
    """Tries the sources of truth from the most certain down. Each is checked in full."""

    def __init__(self, shard: Shard, clues: Clues, lists_documents: bool) -> None:
        assert shard.dtype is not None
        self.shard, self.clues, self.dtype = shard, clues, shard.dtype
        self.tape = Tape.of(shard)
        self.index = _surviving_header(shard, lists_documents)
        self.counts = _header_counts(shard, lists_documents)
        last_token = self.tape.token_at(self.tape.token_count - 1)
        # The last token will do as the delimiter where the counts then bear it out.
        self.closer = last_token if clues.delimiter is None else clues.delimiter

    def best(self) -> tuple[Callable[[], Iterator[Rows]], Mend, bool]:
        """The rows, what they amount to, and whether the last of them is complete."""
        if index := self.index:
            ends: Ends | None = None
            if self._documents_are_sound(index):
                ends = partial(_stored_ends, index)
            if ends and self._delimiters_are_left_out(index):
                rows = partial(_stored_rows, index, grow=True)
                return rows, Mend("lossless", "add the delimiters to the index's lengths"), True
            if sequences := self._sequences(index):
                lengths, mend = sequences
                if declared := self._before_entries_were_lost(index, lengths):
                    index, ends = declared, None
                if ends is None:
                    ends, grouping = self._documents(index, lengths)
                    mend = mend if mend.fix == "lossy" else grouping
                return partial(_rows, index, lengths, ends), mend, True
        return self._from_delimiters()

    def _sequences(self, index: MegatronIndex) -> tuple[Lengths, Mend] | None:
        stored, count = partial(_stored_lengths, index), index.sequence_count
        if "bad-lengths" not in self.clues.rules:
            sums = [
                (int(batch.sum()), batch.min()) for batch in (stored(*s) for s in _spans(count))
            ]
            total = sum(batch_sum for batch_sum, _ in sums)
            cut = self.shard.has("truncated")
            if min(lowest for _, lowest in sums) >= 0 and (total == self.tape.token_count or cut):
                return stored, _FROM_LENGTHS
        if self.shard.index or not self._pointers_are_plausible(index):
            return None

        def stepped(first: int, stop: int) -> Offsets:
            return _pointer_steps(index, first, stop) // self.dtype.width

        last, declared = (int(lengths(count - 1, count)[0]) for lengths in (stepped, stored))
        end = self.tape.token_count - 1
        if 0 < declared < last and self.tape.token_at(end - last + declared) == self.closer:
            return None  # the last sequence ends as declared, and something else follows it
        if last == declared or self.tape.equals(np.array([end - last, end]), self.closer).all():
            return stepped, Mend("lossless", "rebuild the index's lengths from its pointers")
        doubt = "rebuild the lengths from the pointers; the last sequence may be incomplete"
        return stepped, Mend("lossy", doubt)

    def _pointers_are_plausible(self, index: MegatronIndex) -> bool:
        if index.file.size < index.document_offset(0):
            return False
        for span in _spans(index.sequence_count):
            steps = _pointer_steps(index, *span)
            stands_still = (steps == 0) & (_stored_lengths(index, *span) != 0)
            if (
                (steps < 0)
                | (steps > index.data_bytes)
                | (steps % self.dtype.width != 0)
                | stands_still
            ).any():
                return False
        return not _array(index.file, index.pointer_offset(0), "<i8", 1).any()

    def _documents_are_sound(self, index: MegatronIndex) -> bool:
        if self.shard.has("bad-document-index") or not index.document_count:
            return False
        if index.file.size < index.mode_offset(0):
            return False
        with index.open() as reader:
            ends = reader.first_sequence(0), reader.first_sequence(index.document_count)
            wrong = reader.run("check_documents", 0, index.document_entries).wrong_documents
        return ends == (0, index.sequence_count) and not wrong.count

    def _delimiters_are_left_out(self, index: MegatronIndex) -> bool:
        if "bad-lengths" not in self.clues.rules or self.shard.index:
            return False
        end = 0
        for rows in _stored_rows(index, grow=True):
            edges, end = np.unique(rows.edges), int(rows.sequence_edges[-1])
            if not self.tape.equals(edges[1:] - 1, self.closer).all():
                return False
        return end == self.tape.token_count

    def _before_entries_were_lost(
        self, index: MegatronIndex, lengths: Lengths
    ) -> MegatronIndex | None:
        """Too few entries look like a damaged count, unless the delimiters bear that count out."""
        entries = self.counts[1] if self.counts else 0
        if not (index.lists_documents and index.text_only and entries > index.document_entries):
            return None
        is_borne_out = sum(map(len, self._closed(index, lengths))) == entries - 1
        return replace(index, document_entries=entries) if is_borne_out else None

    def _closed(self, index: MegatronIndex, lengths: Lengths) -> Iterator[Offsets]:
        """A document ends with each sequence that the delimiter closes, and with the last."""
        first = 0
        for rows in _rows(index, lengths, partial(_each_sequence, index)):
            is_closed = self.tape.equals(rows.edges[1:] - 1, self.closer)
            is_closed &= np.diff(rows.edges) > 0
            is_closed[-1] |= first + len(is_closed) == index.sequence_count
            if is_closed.any():
                yield first + 1 + np.flatnonzero(is_closed)
            first += len(is_closed)

    def _documents(self, index: MegatronIndex, lengths: Lengths) -> tuple[Ends, Mend]:
        each, closed = partial(_each_sequence, index), partial(self._closed, index, lengths)
        count, closed_count = index.sequence_count, sum(map(len, closed()))
        is_cut = not self.shard.has("bad-document-index")
        one_each = "rebuild the index with one document for each sequence"
        if closed_count == count < index.document_count:
            lost = counted(index.document_count - count, "empty document")
            return each, Mend("lossy", f"{one_each}; where its {lost} stood is lost")
        if closed_count == count or (is_cut and index.document_count == count):
            return each, Mend("lossless", one_each)
        by_delimiter = f"rebuild the index with a document up to each {self.closer}"
        if closed_count == index.document_count:
            return closed, Mend("lossless", by_delimiter)
        if self.clues.delimiter is not None and closed_count > 1:
            return closed, Mend("lossy", f"{by_delimiter}; no count survives to confirm that")
        return each, Mend("lossy", f"{one_each}; which sequences belonged together is lost")

    def _from_delimiters(self) -> tuple[Callable[[], Iterator[Rows]], Mend, bool]:
        tape, token, index = self.tape, self.closer, self.index
        if index and not index.text_only:
            raise Unmendable("without its index, image data cannot be told from tokens")
        rows, count, is_whole = delimited_rows(tape, token)
        description = f"rebuild the index from the delimiter {token}: {count:,} documents"
        if is_whole and self.counts == (count, count + 1) and count > 1:
            return rows, Mend("lossless", f"{description}, as its header says"), True
        if self.clues.delimiter is None:
            raise Unmendable("only the delimiter can show the documents now; give it with --eot")
        doubt = "nothing shows that the job finished, or that no text spells the delimiter"
        return rows, Mend("lossy", f"{description}; {doubt}"), is_whole


def _header_counts(shard: Shard, lists_documents: bool) -> tuple[int, int] | None:
    if shard.has("missing-index"):
        return None
    layout = HEADER if lists_documents else SHORT_HEADER
    with File(index_path(shard.path)) as file:
        if file.size < layout.size or not (file.head.startswith(MAGIC) or shard.has("bad-magic")):
            return None
        return header_fields(file, layout)[3:]


def _surviving_header(shard: Shard, lists_documents: bool) -> MegatronIndex | None:
    """The index as its header describes it, if at least the lengths are all there."""
    if (counts := _header_counts(shard, lists_documents)) is None:
        return None
    assert shard.dtype is not None
    sequences, entries = counts
    with File(index_path(shard.path)) as file:
        sizes = sequences, entries, shard.dtype.width, shard.byte_count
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
        return replace(index, text_only=file.size != index.mode_offset(sequences))
