"""The names of a pair's halves, and the header of its index."""

import struct
from dataclasses import replace

from tokshard.core.dtypes import TokenType
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Traits
from tokshard.core.wording import counted
from tokshard.formats.common.findings import distrusted
from tokshard.formats.common.width import check_stated, likely_type
from tokshard.formats.megatron.index import (
    HEADER,
    MAGIC,
    TYPE_CODES,
    VERSION,
    MegatronIndex,
    has_traces_of_magic,
)
from tokshard.formats.megatron.slices import Slices
from tokshard.storage.local import File
from tokshard.storage.paths import lexists
from tokshard.tokens.source import TokenSource

TRAITS = Traits("megatron", "end", declares_size=True, documents_cross_files=False)
DATA_SUFFIX, INDEX_SUFFIX = ".bin", ".idx"
RESTORE_INDEX = "restore the .idx from its source, or tokenise this shard again"
_FOREIGN_INDEX = "check which program wrote it; if it is a damaged index, pass --format megatron"


def prefix_of(data_path: str) -> str:
    return (
        slices.prefix if (slices := Slices.of(data_path)) else data_path.removesuffix(DATA_SUFFIX)
    )


def index_path(data_path: str) -> str:
    return prefix_of(data_path) + INDEX_SUFFIX


def file_of_prefix(prefix: str) -> str | None:
    """The file that stands for the pair, if any of it exists."""
    if lexists(data := prefix + DATA_SUFFIX):
        return slices.first_present if (slices := Slices.of(data)) else data
    if not lexists(prefix + INDEX_SUFFIX):
        return None
    slices = Slices.under(prefix)
    return slices.first_present if slices else prefix + INDEX_SUFFIX


def without_index(
    shard: Shard, settings: Settings, cause: Finding, dtype: TokenType | None = None
) -> Shard:
    dtype = dtype or likely_type(TokenSource.of(shard), 0, settings, signed=True)
    return distrusted(replace(shard, dtype=dtype), cause)


def header_fields(file: File, layout: struct.Struct) -> tuple[bytes, int, int, int, int]:
    """Magic, version, type code, n and d. Without a stored d, each sequence is a document."""
    magic, version, code, sequences, *entries = layout.unpack_from(file.head)
    return magic, version, code, sequences, entries[0] if entries else sequences + 1


def recount(file: File, sequences: int, entries: int) -> tuple[int, int, bool] | None:
    """The true n and d, and whether the set is all text, if just one of the two is damaged.

    The size gives either from the other. The document entries confirm it: they go from 0 to n.
    """
    for mode_bytes in (0, 1):
        tables, each = file.size - HEADER.size, 12 + mode_bytes
        solved = (
            ((tables - 8 * entries) // each, entries),
            (sequences, (tables - each * sequences) // 8),
        )
        for n, d in solved:
            fits, first = n > 0 and d > 1 and each * n + 8 * d == tables, HEADER.size + 12 * n
            if fits and (file.integer(first, 8), file.integer(first + 8 * d - 8, 8)) == (0, n):
                return n, d, not mode_bytes
    return None


def read_header(
    shard: Shard, file: File, settings: Settings, layout: struct.Struct = HEADER
) -> Shard:
    def bad_index(problem: str, byte_offset: int) -> Finding:
        place = [Example(byte_offset=byte_offset, file=file.path)]
        return found("bad-index", shard.path, f"the index {problem}", RESTORE_INDEX, place)

    if file.size < layout.size:
        problem = f"ends inside its header, after {counted(file.size, 'byte')}"
        if settings.format is None:
            problem += "; it is read as Megatron's, but may be fairseq's: choose with --format"
        return without_index(shard, settings, bad_index(problem, file.size))
    magic, version, code, sequences, entries = header_fields(file, layout)
    dtype = TYPE_CODES.get(code)
    shown = (("version", version), ("type code", code), ("sequences", sequences))
    shard = replace(shard, header=shown)

    lists_documents = layout is HEADER
    expected_size = layout.size + 12 * sequences + 8 * entries * lists_documents
    with_modes = expected_size + sequences * lists_documents
    if file.size not in (expected_size, with_modes):
        if magic != MAGIC:
            problem = f"starts with {magic!r}, and is not a Megatron index"
            if any(magic) and not (has_traces_of_magic(magic) or settings.format):
                shard = shard.perhaps_misread(_FOREIGN_INDEX)
            return without_index(shard, settings, bad_index(problem, 0))
        problem = (
            f"has {counted(file.size, 'byte')}, but its counts of {counted(sequences, 'sequence')} "
            f"and {counted(max(entries - 1, 0), 'document')} need {expected_size:,}"
        )
        finding = bad_index(problem, min(file.size, expected_size))
        modes = file.read(expected_size, 4096) if file.size < with_modes else b""
        if lists_documents and (counts := recount(file, sequences, entries)):
            finding, shard = (
                replace(finding, fix="lossless"),
                replace(shard, is_scannable=counts[2]),
            )
        elif set(modes) == {0, 1}:  # image data would be read as bad ids
            finding = replace(bad_index("ends inside its modes", file.size), fix="none")
            shard = replace(shard, extents=(), companions=(*shard.files,))
        elif entries == sequences + 1 and file.size >= layout.size + 4 * sequences:
            finding = replace(finding, fix="lossless")
        return without_index(shard, settings, finding, dtype)

    if (magic, version) != (MAGIC, VERSION):
        message = f"the index has magic {magic!r}, version {version}, not {MAGIC!r}, {VERSION}"
        place = [Example(byte_offset=0 if magic != MAGIC else 9, file=file.path)]
        shard = shard.with_finding(found("bad-magic", shard.path, message, RESTORE_INDEX, place))
    if dtype is None:
        meaning = "means floats, not token ids" if code in (6, 7) else "is unknown"
        shard = shard.with_finding(bad_index(f"has type code {code}, which {meaning}", 17))
        if code in (6, 7):
            return replace(shard, extents=(), companions=(*shard.files,), index_is_lost=True)
        dtype = likely_type(TokenSource.of(shard), 0, settings, signed=True)

    text_only = file.size == expected_size
    index = MegatronIndex(
        file.state, sequences, entries, dtype.width, shard.byte_count, text_only, lists_documents
    )
    shard = replace(
        shard,
        dtype=dtype,
        index=index,
        declared_documents=index.document_count,
        header=(*shown, ("multimodal", "no" if text_only else "yes")) if lists_documents else shown,
    )
    return check_stated(shard, settings, "the index")
