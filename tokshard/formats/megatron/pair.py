"""Finding the two halves of a pair, and reading the index's header."""

import os
import re
from dataclasses import replace

from tokshard.core.dtypes import TokenType
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Extent, Shard, Skipped, Traits
from tokshard.core.wording import counted
from tokshard.formats import llmc
from tokshard.formats.foreign import stand_in
from tokshard.formats.megatron.index import HEADER, MAGIC, TYPE_CODES, VERSION, MegatronIndex
from tokshard.formats.raw import likely_type
from tokshard.formats.width import check_stated
from tokshard.storage.files import File

TRAITS = Traits("megatron", "end", declares_size=True, documents_cross_files=False)
DATA_SUFFIX, INDEX_SUFFIX = ".bin", ".idx"
RESTORE_INDEX = "restore the .idx from its source, or tokenise this shard again"

_PREPROCESSED = re.compile(r"_(document|sentence)([._-]?\d+)?\.(bin|idx)$")
_OTHER_INDEXES = {b"TNTIDX\0\0": "a legacy TNTIDX", b"HUFFIDX\0": "a fairseq Huffman"}


def index_path(data_path: str) -> str:
    return data_path.removesuffix(DATA_SUFFIX) + INDEX_SUFFIX


def claims(file: File) -> bool:
    if file.path.endswith(INDEX_SUFFIX):
        return True
    if llmc.has_magic(file):
        return False
    if _PREPROCESSED.search(file.path):
        return True
    return file.path.endswith(DATA_SUFFIX) and os.path.lexists(index_path(file.path))


def open_pair(data: File, settings: Settings) -> Shard | Skipped:
    if data.path.endswith(INDEX_SUFFIX):
        return _orphan(data)
    shard = Shard(data.path, TRAITS, extents=(Extent(data.state, 0, data.size),))
    if not os.path.lexists(index_path(data.path)):
        return _without_index(shard, data, settings, _missing_index(data.path, "missing"))
    with File(index_path(data.path)) as file:
        shard = replace(shard, companions=(file.state,))
        if not file.size:
            return _without_index(shard, data, settings, _missing_index(data.path, "empty"))
        if kind := _other_index(file):
            return Skipped(data.path, f"{kind} set, which tokshard does not read")
        if finding := stand_in(file, None, data.path):
            return _without_index(shard, data, settings, finding)
        return _read_header(shard, data, file, settings)


def _orphan(file: File) -> Shard | Skipped:
    data_path = file.path.removesuffix(INDEX_SUFFIX) + DATA_SUFFIX
    if not (file.head.startswith(MAGIC) or _PREPROCESSED.search(file.path)):
        return Skipped(file.path, "not a Megatron index, and no .bin is beside it")
    message = f"there is an index, but no {os.path.basename(data_path)} beside it"
    advice = "restore the .bin, or delete the .idx if it is left over"
    finding = found("missing-data", data_path, message, advice)
    return Shard(data_path, TRAITS, findings=(finding,))


def _other_index(file: File) -> str | None:
    if kind := _OTHER_INDEXES.get(file.head[:8]):
        return kind
    # fairseq has the same magic and no d: its first two lengths stand there, as a huge number.
    _, _, _, sequences, entries = HEADER.unpack(file.head[: HEADER.size].ljust(HEADER.size, b"\0"))
    fits = file.size == 26 + 12 * sequences and (entries >= 2**32 or sequences == 1)
    return "a fairseq" if file.head.startswith(MAGIC) and fits and entries != 2 else None


def _missing_index(data_path: str, state: str) -> Finding:
    message = f"its index, {os.path.basename(index_path(data_path))}, is {state}"
    advice = f"the index is written last, so the job may have been killed; {RESTORE_INDEX}"
    return found("missing-index", data_path, message, advice)


def _without_index(
    shard: Shard, data: File, settings: Settings, cause: Finding, dtype: TokenType | None = None
) -> Shard:
    dtype = dtype or likely_type(data, 0, settings, signed=True)
    return replace(shard, dtype=dtype, index_is_lost=True).with_finding(cause)


def _read_header(shard: Shard, data: File, file: File, settings: Settings) -> Shard:
    def bad_index(problem: str, byte_offset: int) -> Finding:
        place = [Example(byte_offset=byte_offset, file=file.path)]
        return found("bad-index", data.path, f"the index {problem}", RESTORE_INDEX, place)

    if file.size < HEADER.size:
        problem = f"ends inside its header, after {counted(file.size, 'byte')}"
        return _without_index(shard, data, settings, bad_index(problem, file.size))
    magic, version, code, sequences, entries = HEADER.unpack_from(file.head)
    dtype = TYPE_CODES.get(code)
    shown = (("version", version), ("type code", code), ("sequences", sequences))
    shard = replace(shard, header=shown)

    expected_size = HEADER.size + 12 * sequences + 8 * entries
    if file.size not in (expected_size, expected_size + sequences):
        if magic != MAGIC:
            problem = f"starts with {magic!r}, and is not a Megatron index"
            return _without_index(shard, data, settings, bad_index(problem, 0))
        problem = (
            f"has {counted(file.size, 'byte')}, but its counts of {counted(sequences, 'sequence')} "
            f"and {counted(max(entries - 1, 0), 'document')} need {expected_size:,}"
        )
        finding = bad_index(problem, min(file.size, expected_size))
        modes = file.read(expected_size, 4096) if file.size < expected_size + sequences else b""
        if set(modes) == {0, 1}:  # image data would be read as bad ids
            finding = replace(bad_index("is cut short in its modes", file.size), fix="none")
            shard = replace(shard, extents=())
        elif entries == sequences + 1 and file.size >= HEADER.size + 4 * sequences:
            finding = replace(finding, fix="lossless")
        return _without_index(shard, data, settings, finding, dtype)

    if (magic, version) != (MAGIC, VERSION):
        message = f"the index has magic {magic!r}, version {version}, not {MAGIC!r}, {VERSION}"
        place = [Example(byte_offset=0 if magic != MAGIC else 9, file=file.path)]
        shard = shard.with_finding(found("bad-magic", data.path, message, RESTORE_INDEX, place))
    if dtype is None:
        meaning = "means floats, not token ids" if code in (6, 7) else "is unknown"
        shard = shard.with_finding(bad_index(f"has type code {code}, which {meaning}", 17))
        if code in (6, 7):
            return replace(shard, extents=(), index_is_lost=True)
        dtype = likely_type(data, 0, settings, signed=True)

    text_only = file.size == expected_size
    index = MegatronIndex(file.state, sequences, entries, dtype.width, data.size, text_only)
    shard = replace(
        shard,
        dtype=dtype,
        index=index,
        declared_documents=index.document_count,
        header=(*shown, ("multimodal", "no" if text_only else "yes")),
    )
    return check_stated(shard, settings, "the index")
