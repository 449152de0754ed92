"""NeMo Automodel's STEM.bos.idx beside an llm.c shard: an int32 for each BOS.

Its writer (tools/nanogpt_data_processor.py) stores offsets in the file, in bytes, while its loader
takes them for tokens. Either is accepted, and a repair keeps the unit that it finds. For a BOS
inside a document, that writer adds the tokens before it to the document's offset in bytes.
"""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from tokshard.core.catalogue import Fix
from tokshard.core.dtypes import UINT32, TokenType
from tokshard.core.errors import RefusedError
from tokshard.core.findings import Example, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.spread import Spread
from tokshard.formats.base import Writer
from tokshard.formats.common.index_kernels import fitting_markers
from tokshard.storage.files import open_file, reopen
from tokshard.storage.local import File
from tokshard.storage.paths import lexists

if TYPE_CHECKING:
    from tokshard.storage.output import Output

SUFFIX = ".bos.idx"

_IN_BYTES = "bos-in-bytes"
_SAMPLE_ENTRIES, _FEW_ENTRIES = 32, 4
_WINDOW_BYTES = 512 << 10
_HOLE = bytes(32)


class BosTable(NamedTuple):
    bos: int
    is_in_bytes: bool

    def marker(self, width: int) -> bytes:
        return (self.bos % (1 << 8 * width)).to_bytes(width, "little")

    def unit(self, header_bytes: int, width: int) -> tuple[int, int]:
        """The origin and the scale that make an entry a byte offset."""
        return (0, 1) if self.is_in_bytes else (header_bytes, width)


def table_path(shard_path: str) -> str:
    return os.path.splitext(shard_path)[0] + SUFFIX


def with_table(shard: Shard, *, is_expected: bool) -> Shard:
    path = table_path(shard.path)
    try:
        if not lexists(path):
            return shard
    except RefusedError:
        if not is_expected:
            return shard
        message = f"access to {os.path.basename(path)} is refused, so it is not checked"
        advice = "if that file exists, name a link to it too"
        note = found("missing-index", shard.path, message, advice, severity="note", fix="none")
        return shard.with_finding(note)
    with open_file(path) as file:
        shard = replace(shard, companions=(file.state,))
        # A table in tokens nearly always starts at 0, so it costs no further read.
        may_be_in_bytes = not shard.faults and any(file.head[:4])
    if may_be_in_bytes and (table := renewable_table(shard, _FEW_ENTRIES)) and table.is_in_bytes:
        message = "its .bos.idx holds offsets in bytes, which NeMo's loader takes for tokens"
        advice = "if you train with align_to_bos, delete that file, and NeMo finds each BOS itself"
        return shard.with_finding(found(_IN_BYTES, shard.path, message, advice))
    return shard


def ends_agree(shard: Shard) -> bool:
    # Under another fault, the table may well be the one that is right.
    if not shard.companions or shard.faults:
        return True
    last = shard.companions[0].size // 4 - 1
    return last >= 0 and _first_misfit(shard, last) is None


def check_table(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    if not shard.companions or shard.faults or (settings.quick and ends_agree(shard)):
        return shard
    file = shard.companions[0]
    if file.size:
        [entry] = spread(_misfit_in_all, [shard])
    else:  # which is right for tokens without a BOS
        with reopen(shard.extents[0].file) as data:
            entry = 0 if _id_at(shard, data, 0) in (settings.bos, settings.eot) else None
    if entry is None:
        return shard
    message = (
        f"{os.path.basename(file.path)} does not match the starts of its documents, first at entry "
        f"{entry:,}"
    )
    advice = "delete that file, and NeMo searches for them itself"
    place = [Example(byte_offset=4 * entry, file=file.path)]
    fix: Fix = "lossless"
    if (table := renewable_table(shard)) is None:
        fix = "none"
    elif _is_overwritten(shard, table, entry):
        message += "; it matches again at the next BOS, so the tokens may have lost one"
        advice, fix = "compare the shard with its source", "lossy"
    # The unit of a damaged table is no news.
    shard = replace(shard, findings=tuple(f for f in shard.findings if f.rule != _IN_BYTES))
    return shard.with_finding(found("bad-sidecar", shard.path, message, advice, place, fix=fix))


def renewable_table(shard: Shard, samples: int = _SAMPLE_ENTRIES) -> BosTable | None:
    """Its unit, and the id that most of its entries point at, if a sample shows them."""
    if not (shard.companions and (count := shard.companions[0].size // 4)):
        return None
    start, width, votes = shard.extents[0].byte_offset, shard.token_type.width, Counter[BosTable]()
    with reopen(shard.extents[0].file) as data, reopen(shard.companions[0]) as file:
        numbers = range(0, count, max(count // samples, 1))
        entries = [file.integer(4 * number, 4) % 2**32 for number in numbers]
        for is_in_bytes in (True, False):
            offsets = [(entry - start) // width for entry in entries] if is_in_bytes else entries
            # Holes have a rule of their own.
            seen = ((_id_at(shard, data, each), start + each * width) for each in offsets)
            ids = [token for token, at in seen if token != 0 or not _is_in_a_hole(data, at)]
            bos, hits = next(iter(Counter(ids).most_common(1)), (None, 0))
            if bos is not None and 2 * hits > len(ids):
                votes[BosTable(bos, is_in_bytes)] = hits
            elif offsets[0] == 0 and (first := _id_at(shard, data, 0)):
                votes[BosTable(first, is_in_bytes)] = 0
    return max(votes, key=votes.__getitem__, default=None)


def _id_at(shard: Shard, data: File, offset: int) -> int | None:
    if not 0 <= offset < shard.token_count:
        return None
    width = shard.token_type.width
    return shard.token_type.decode(data.read(shard.extents[0].byte_offset + offset * width, width))


def _misfit_in_all(shard: Shard) -> int | None:
    """A kernel passes over the plain entries. Python takes on from the last of those."""
    if (table := renewable_table(shard)) is None:
        return 0
    start, width = shard.extents[0].byte_offset, shard.token_type.width
    marker, (origin, scale) = table.bos % (1 << 8 * width), table.unit(start, width)
    layout = {"origin": origin, "scale": scale, "previous": start - 1, "width": width}
    with reopen(shard.extents[0].file) as data, reopen(shard.companions[0]) as file:
        fitting = fitting_markers(data, file, _WINDOW_BYTES, marker=marker, **layout)
    return _first_misfit(shard, max(fitting - 1, 0))


def _first_misfit(shard: Shard, first: int) -> int | None:
    """The number of the first entry from `first` on that is wrong or missing."""
    if (table := renewable_table(shard)) is None:
        return first
    start, width = shard.extents[0].byte_offset, shard.token_type.width
    marker, (origin, scale) = table.marker(width), table.unit(start, width)
    # Places are byte offsets in the file of the tokens.
    previous, previous_entry, window, window_start, window_stop = start - 1, None, b"", 0, 0
    with reopen(shard.extents[0].file) as data, reopen(shard.companions[0]) as file:
        for number, entry in enumerate(chain.from_iterable(_entries(file, first)), first):
            place = origin + entry * scale
            if place >= window_stop:
                window = data.read(place, _WINDOW_BYTES + width)
                window_start, window_stop = place, place + _WINDOW_BYTES
            is_in_order = place > previous and not place % width
            if not (is_in_order and window.startswith(marker, place - window_start)):
                inner = previous + (entry - (previous_entry or entry)) * width
                if table.is_in_bytes and inner == _find(
                    data, marker, previous + width, inner + width
                ):
                    place = inner
                elif not (is_in_order and _is_in_a_hole(data, place)):
                    return number
            previous, previous_entry = place, entry
        # The last token may close a document, where BOS and EOS are one id.
        is_cut = file.size % 4 or _find(data, marker, previous + width, data.size - width)
        return file.size // 4 if is_cut else None


def _is_overwritten(shard: Shard, table: BosTable, misfit: int) -> bool:
    """Whether the entries from the misfit on lie in order before the next BOS, and then list it."""
    start, width = shard.extents[0].byte_offset, shard.token_type.width
    origin, scale = table.unit(start, width)
    with reopen(shard.extents[0].file) as data, reopen(shard.companions[0]) as file:
        entries = chain.from_iterable(_entries(file, max(misfit - 1, 0)))
        places = (origin + entry * scale for entry in entries)
        previous = good = next(places) // width * width if misfit else start - width
        following = _find(data, table.marker(width), good + width, data.size) or data.size
        for place in places:
            if not previous < place < following or place % width:
                return place == following < data.size and previous != good
            previous = place
        return following == data.size and previous != good


def _entries(file: File, first: int) -> Iterator[list[int]]:
    stop = file.size // 4 * 4
    for at in range(4 * first, stop, _WINDOW_BYTES):
        yield UINT32.decode_all(file.read(at, min(_WINDOW_BYTES, stop - at)))


def _is_in_a_hole(data: File, place: int) -> bool:
    return _HOLE in (data.read(at, len(_HOLE)) for at in (place, place + 1 - len(_HOLE)))


def _find(data: File, token: bytes, start: int, stop: int) -> int | None:
    for at in range(start, min(stop, data.size), _WINDOW_BYTES):
        window, hit = data.read(at, min(_WINDOW_BYTES, stop - at)), -1
        while (hit := window.find(token, hit + 1)) >= 0:
            if hit % len(token) == 0:
                return at + hit
    return None


class TableWriter(Writer):
    """Lists each BOS that it passes on to the writer of the tokens."""

    def __init__(
        self, tokens: Writer, output: "Output", table: BosTable, dtype: TokenType, header_bytes: int
    ) -> None:
        self._tokens, self._output, self._bos, self._dtype = tokens, output, table.bos, dtype
        self._next, self._step = (header_bytes, dtype.width) if table.is_in_bytes else (0, 1)

    def add_tokens(self, data: memoryview) -> None:
        import numpy as np  # a scan does without it

        tokens = np.frombuffer(data, self._dtype.name)
        entries = self._next + self._step * np.flatnonzero(tokens == self._bos)
        self._output.write(entries.astype("<u4").data)
        self._next += self._step * len(tokens)
        self._tokens.add_tokens(data)

    def finish(self) -> None:
        self._tokens.finish()
        self._output.finish()
