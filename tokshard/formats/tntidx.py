"""The legacy index of fairseq and of Megatron (the IndexedDataset of each), all in 64-bit words.

magic, version, type code, width, n sequences, s sizes, and in Megatron's variant d
dim_offsets[n + 1]   0 to n, since a sequence has one dimension
data_offsets[n + 1]  in tokens
sizes[s]
doc_idx[d]           in Megatron's variant only

fairseq stores each id plus 1, for Lua.
"""

import struct
from collections.abc import Iterator
from dataclasses import replace

from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Traits
from tokshard.core.spread import Spread
from tokshard.core.wording import counted
from tokshard.formats.base import Dialect
from tokshard.formats.common.findings import distrusted
from tokshard.formats.common.index_kernels import EACH_A_DOCUMENT, entry_ranges, run_kernel
from tokshard.formats.common.offsets import MOST_TOKENS, OffsetIndex, about_entries, falling_entries
from tokshard.formats.common.sized import check_count
from tokshard.formats.common.width import check_contents, check_stated
from tokshard.formats.megatron.index import TYPE_CODES
from tokshard.formats.megatron.pair import RESTORE_INDEX, without_index
from tokshard.kernels.abi import Entries
from tokshard.storage.files import reopen
from tokshard.storage.local import File
from tokshard.tokens.source import TokenSource

TRAITS = Traits(
    "tntidx", "end", declares_size=True, documents_cross_files=False, is_repairable=False
)
MAGIC, VERSION = b"TNTIDX\0\0", 1
# The last word is Megatron's d, which is never 0, or fairseq's first dim_offset, which always is.
HEADER = struct.Struct("<8s6Q")


def _recognises(index: File) -> bool:
    if index.size < HEADER.size or index.head.startswith(MAGIC):
        return index.head.startswith(MAGIC[:3])
    *_, count, sizes, entries = HEADER.unpack_from(index.head)
    return index.size == _index_bytes(count, sizes, entries)


def _index_bytes(count: int, sizes: int, entries: int) -> int:
    return HEADER.size - 8 * (not entries) + 16 * (count + 1) + 8 * (sizes + entries)


def _read_index(shard: Shard, file: File, settings: Settings) -> Shard:
    def fault(problem: str, byte_offset: int, rule: str = "bad-index") -> Finding:
        place = [Example(byte_offset=byte_offset, file=file.path)]
        return found(rule, shard.path, f"the index {problem}", RESTORE_INDEX, place)

    # Until the variant is known, so is no id.
    unreadable = replace(shard, is_scannable=False)
    if file.size < HEADER.size:
        problem = f"ends inside its header, after {counted(file.size, 'byte')}"
        return without_index(unreadable, settings, fault(problem, file.size))
    magic, version, code, width, count, sizes, entries = HEADER.unpack_from(file.head)
    dtype, expected_size = TYPE_CODES.get(code), _index_bytes(count, sizes, entries)
    if file.size != expected_size:
        problem = f"has {counted(file.size, 'byte')}, but its counts need {expected_size:,}"
        cause = fault(problem, min(file.size, expected_size))
        return without_index(unreadable, settings, cause, dtype)
    if dtype is None or dtype.width != width:
        problem = f"has type code {code} and width {width}, which match no integer type"
        return without_index(unreadable, settings, fault(problem, 16))
    if sizes != count:
        problem = f"has {sizes:,} sizes for {counted(count, 'item')}, so they are not sequences"
        return without_index(unreadable, settings, fault(problem, 40), dtype)
    if (magic, version) != (MAGIC, VERSION):
        problem = f"has magic {magic!r}, version {version}, not {MAGIC!r}, {VERSION}"
        shard = shard.with_finding(fault(problem, 0, "bad-magic"))

    index = OffsetIndex(
        file.state,
        count,
        document_count=entries - 1 if entries else count,
        ends_offset=file.size - 8 * (entries + 2 * count),
        documents_offset=file.size - 8 * entries if entries else EACH_A_DOCUMENT,
    )
    variant = "Megatron" if entries else "fairseq"
    shard = replace(
        shard,
        dtype=dtype,
        id_bias=0 if entries else 1,
        index=index,
        declared_documents=index.document_count,
        header=(("variant", variant), ("type code", code), ("sequences", count)),
    )
    return check_stated(shard, settings, "the index")


def _ends_agree(shard: Shard) -> bool:
    if not (isinstance(index := shard.index, OffsetIndex) and shard.dtype):
        return True
    with index.open() as reader:
        documents = reader.first_sequence(0), reader.first_sequence(index.document_count)
        end = reader.edge(index.sequence_count) * shard.dtype.width
    return end == shard.byte_count and documents == (0, index.sequence_count)


def _check_index(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    if not isinstance(index := shard.index, OffsetIndex):
        return shard
    for cause in _faults(shard.path, index, spread):
        return distrusted(shard, cause)
    with index.open() as reader:
        shard = check_count(
            shard, TokenSource.of(shard), reader.edge(index.sequence_count), "the index"
        )
    return (
        shard
        if shard.faults
        else check_contents(shard, TokenSource.of(shard), settings, "the index")
    )


def _faults(path: str, index: OffsetIndex, spread: Spread) -> Iterator[Finding]:
    state, count, offsets_at = index.file, index.sequence_count, index.ends_offset - 8

    def about(rule: str, problem: str, byte_offset: int, wrong: Entries) -> Finding:
        return about_entries(rule, path, problem, RESTORE_INDEX, (state.path, byte_offset), wrong)

    def wrong_sizes(entries: range) -> Entries:
        with reopen(state) as file:
            return run_kernel(
                file,
                "check_sizes",
                entries,
                documents_offset=offsets_at - 8 * (count + 1),
                pointers_offset=offsets_at,
                lengths_offset=offsets_at + 8 * (count + 1),
            ).wrong_lengths

    if wrong := falling_entries(state, offsets_at, count + 1, MOST_TOKENS, spread):
        yield about("bad-pointers", "the index's offsets fall", offsets_at, wrong)
    if any(wrong.count for wrong in spread(wrong_sizes, entry_ranges(count))):
        problem = "the index's sizes and dimensions disagree with its offsets"
        yield about("bad-lengths", problem, offsets_at + 8 * (count + 1), wrong_sizes(range(count)))
    if (documents_at := index.documents_offset) == EACH_A_DOCUMENT:
        return
    if wrong := falling_entries(state, documents_at, index.document_count + 1, count, spread):
        yield about("bad-document-index", "the document index decreases", documents_at, wrong)
    with index.open() as reader:
        first, last = reader.first_sequence(0), reader.first_sequence(index.document_count)
    if (first, last) != (0, count):
        message = f"the document index runs from {first:,} to {last:,}, not from 0 to {count:,}"
        place = [Example(byte_offset=documents_at, file=state.path)]
        yield found("bad-document-index", path, message, RESTORE_INDEX, place)


DIALECT = Dialect(TRAITS, _recognises, _read_index, _check_index, _ends_agree)
