"""llm.c's multiple-choice files, such as HellaSwag (dev/data/data_common.py, llmc/dataloader.h).

Slot 2 of the header counts the examples, and slot 3 has the bytes of the longest. An example is
uint16: 65535, its bytes, its number, its label, 4, then the context and 4 completions, each a
length and its tokens. The shard's extents are those tokens alone.
"""

from dataclasses import replace

from tokshard.core.dtypes import UINT16
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Extent, Shard, Traits
from tokshard.core.wording import FETCH_AGAIN, counted
from tokshard.formats.base import Format
from tokshard.formats.common.findings import empty_shard
from tokshard.formats.common.sized import cut_in_header
from tokshard.formats.common.width import check_stated
from tokshard.formats.llmc import HEADER_BYTES, LlmcHeader
from tokshard.storage.local import File

TRAITS = Traits(
    "llmc-eval",
    "start",
    declares_size=True,
    documents_cross_files=False,
    is_for_training=False,
    is_repairable=False,
)
MAGIC, VERSION = 20240522, 1
START, COMPLETIONS = 65535, 4

_LEAD_WORDS = 5
_BLOCK_BYTES, _LONGEST_BYTES = 1 << 22, 1 << 16


def claims(file: File) -> bool:
    """A token shard whose magic has lost a bit has nothing in slot 3."""
    magic, longest = (int.from_bytes(file.head[at : at + 4], "little") for at in (0, 12))
    opens = file.head[HEADER_BYTES : HEADER_BYTES + 2] == b"\xff\xff"
    if magic == MAGIC:
        return longest > 2 * _LEAD_WORDS
    return opens and longest > 2 * _LEAD_WORDS and not any(file.head[16:HEADER_BYTES])


def open_eval(file: File, settings: Settings) -> Shard:
    header = LlmcHeader.read(file)
    count, longest = header.token_count, header.more[0]
    shard = Shard(file.path, TRAITS, UINT16, header=(("examples", count), ("longest", longest)))
    if header.payload_bytes < 0:
        return shard.with_finding(cut_in_header(file, HEADER_BYTES))
    if (header.magic, header.version) != (MAGIC, VERSION):
        message = (
            f"the header has magic {header.magic} with version {header.version}, not an eval "
            f"file's {MAGIC} with version {VERSION}"
        )
        shard = shard.with_finding(_fault("bad-magic", file, message, 0))
        if not claims(file):
            return shard
    if longest >= _LONGEST_BYTES:
        message = f"the header gives its longest example {longest:,} bytes, which is impossible"
        shard = shard.with_finding(_fault("bad-index", file, message, 12))
    extents: list[Extent] = []
    fault = _walk(file, count, longest, extents)
    shard = replace(shard, extents=tuple(extents), declared_documents=count)
    return check_stated(shard.with_finding(fault) if fault else shard, settings, "the format")


def _walk(file: File, count: int, longest: int, extents: list[Extent]) -> Finding | None:
    """Collects the tokens of the examples before the first fault."""
    state, base, at, words = file.state, HEADER_BYTES, 0, memoryview(b"").cast("H")
    for number in range(count):
        if 2 * (len(words) - at) < _LONGEST_BYTES and base + 2 * len(words) + 1 < file.size:
            base, at = base + 2 * at, 0
            block = file.read(base, _BLOCK_BYTES)
            words = memoryview(block)[: len(block) // 2 * 2].cast("H")
        lead, place = words[at : at + _LEAD_WORDS].tolist(), base + 2 * at
        if len(lead) == _LEAD_WORDS and (problem := _bad_lead(lead, number, longest)):
            return _fault("bad-index", file, f"example {number:,} {problem}", place, number)
        if len(lead) < _LEAD_WORDS or (stop := at + lead[1] // 2) > len(words):
            message = f"the header promises {counted(count, 'example')}; the file holds {number:,}"
            return _fault("truncated", file, message, file.size, number)
        at, parts = at + _LEAD_WORDS, []
        while at < stop and (length := words[at]):
            parts.append(Extent(state, base + 2 * at + 2, 2 * length))
            at += 1 + length
        if at != stop or len(parts) != 1 + COMPLETIONS:
            message = f"example {number:,} does not divide into a context and 4 completions"
            return _fault("bad-index", file, message, place, number)
        extents += parts
    if extra := file.size - base - 2 * at:
        message = f"{counted(extra, 'byte')} follow the {counted(count, 'example')} of its header"
        return _fault("trailing-data", file, message, base + 2 * at)
    return None if count else empty_shard(file.path, "the file is a header with no examples")


def _bad_lead(lead: list[int], number: int, longest: int) -> str | None:
    marker, byte_count, stored_number, label, completions = lead
    if marker != START:
        return f"starts with {marker}, not {START}"
    if stored_number != number:
        return f"has the number {stored_number:,}"
    if byte_count > longest or byte_count % 2:
        return f"has {byte_count:,} bytes, where the header allows an even {longest:,} at most"
    if completions != COMPLETIONS or label >= COMPLETIONS:
        return f"has the label {label} of {completions} completions; the loader takes 0 to 3 of 4"
    return None


def _fault(rule: str, file: File, message: str, at: int, example: int | None = None) -> Finding:
    place = [Example(byte_offset=at, document=example)]
    return found(rule, file.path, message, FETCH_AGAIN, place, fix="none")


FORMAT = Format(TRAITS, claims, open_eval)
