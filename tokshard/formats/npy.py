"""NumPy's own files (numpy/lib/format.py), as build-nanogpt writes them.

A magic, two version bytes, the length of a Python dict (u16, or from version 2 on u32), that dict,
then the array. The dict is matched, not evaluated, and NumPy is not needed for it.
"""

import math
import re
import struct
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from tokshard.core.dtypes import TOKEN_TYPES, UINT16, UINT32, TokenType
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Extent, Shard, Skipped, Traits
from tokshard.core.wording import FETCH_AGAIN
from tokshard.formats import containers
from tokshard.formats.base import Create, Format, Naming, Origin, Rewriting
from tokshard.formats.common.flat import FlatWriter
from tokshard.formats.common.joined import JoinedPart, Joining
from tokshard.formats.common.recovery import Clues, Recovery, Unfixable, header_remedies
from tokshard.formats.common.sized import check_header, cut_in_header, holding_the_rest
from tokshard.formats.common.width import check_stated
from tokshard.storage.files import reopen
from tokshard.storage.local import BLOCK_BYTES, File
from tokshard.tokens.source import TokenSource

TRAITS = Traits("npy", "start", declares_size=True, documents_cross_files=True)
SUFFIX = ".npy"
MAGIC = b"\x93NUMPY"

_VERSIONS = {10: (b"\1\0",), 12: (b"\2\0", b"\3\0")}  # by where the dict starts
_SIZE = rb"(?:0|[1-9]\d{0,18})L? *"
_DICT = (
    rb"\{(?: *(?:'descr': *'(?P<order>[<>|=]?)(?P<kind>[iu])(?P<width>[1248])'"
    rb"|'fortran_order': *(?P<by_columns>True|False)"
    rb"|'shape': *\( *(?P<shape>(?:%b, *)+(?:%b)?|)\)) *(?:,|(?=\}))){3} *\} *\n" % (_SIZE, _SIZE)
)
_USUAL_HEADER_BYTES = 128
_OTHER_KINDS = {
    "[": "records",
    "O": "Python objects",
    "b": "booleans",
    **dict.fromkeys("fc", "floats"),
    **dict.fromkeys("SUV", "strings"),
    **dict.fromkeys("Mm", "times"),
}
_CACHE_NAME = r"(_indexmap_.*|Dataset-.*_index|[0-9a-f]{32}_\w*(idx|index))\.npy$"
_FEWEST_TELLING, _SAMPLE_VALUES = 64, 2048


class NpyHeader(NamedTuple):
    byte_count: int
    dtype: TokenType
    shape: tuple[int, ...]
    is_in_order: bool  # little-endian, and row after row


def claims(file: File) -> bool:
    """Also when the magic is cut or damaged: the header must never pass as tokens."""
    head = file.head[:32]
    return (len(head) > 1 and MAGIC.startswith(head[:6])) or b"{'descr': " in head


def holds_no_integers(file: File) -> str | None:
    """What the file is, if it is such an array."""
    match = claims(file) and re.search(rb"'descr': *(?:(\[)|'[<>|=]?(\w))", file.head)
    kind = match and _OTHER_KINDS.get((match[1] or match[2]).decode())
    return f"a NumPy array of {kind}, not of token ids" if kind else None


def read_header(file: File, byte_offset: int = 0) -> NpyHeader | None:
    head = file.read(byte_offset, BLOCK_BYTES)
    byte_count = _header_bytes(head)
    match = re.fullmatch(_DICT, head[_dict_start(head) : byte_count])
    if not match or None in match.groups() or len(head) < byte_count:
        return None
    dtype = TokenType(int(match["width"]), match["kind"] == b"i")
    sizes = tuple(map(int, re.findall(rb"\d+", match["shape"])))
    is_in_order = match["order"] != b">" and (match["by_columns"] == b"False" or len(sizes) < 2)
    return NpyHeader(byte_count, dtype, sizes, is_in_order)


def open_npy(file: File, settings: Settings) -> Shard | Skipped:
    shard = Shard(file.path, TRAITS)
    if re.search(_CACHE_NAME, file.path):
        return Skipped(file.path, "a Megatron sample cache")
    if (header := read_header(file)) is None:
        return shard.with_finding(_without_header(file))
    if not header.is_in_order:
        return containers.unread(file.path, "a big-endian or column-major NumPy array")
    if kind := _no_tokens(file, header, settings):
        return Skipped(file.path, kind)
    shard = replace(shard, dtype=header.dtype, header=(("shape", str(header.shape)),))
    if file.head[:6] != MAGIC or file.head[6:8] not in _VERSIONS[_dict_start(file.head)]:
        message = f"the header starts with {file.head[:8]!r}, not with NumPy's magic and version"
        start = [Example(byte_offset=0)]
        shard = shard.with_finding(found("bad-magic", file.path, message, FETCH_AGAIN, start))
    shard = holding_the_rest(shard, file, header.byte_count)
    count_at = file.head.index(b"'shape'")
    shard = check_header(shard, file, math.prod(header.shape), settings, count_at, _JOINING)
    return check_stated(shard, settings, "the header")


def _dict_start(head: bytes) -> int:
    """Not from the version, which may be what is damaged."""
    return 12 if head[12:13] == b"{" else 10


def _header_bytes(head: bytes) -> int:
    start = _dict_start(head)
    return start + int.from_bytes(head[8:start], "little")


def _part_at(file: File, byte_offset: int) -> JoinedPart | None:
    header = read_header(file, byte_offset)
    if not (header and header.is_in_order and len(header.shape) == 1):
        return None
    return JoinedPart(header.dtype, header.byte_count, header.shape[0])


def _without_header(file: File) -> Finding:
    if not claims(file):
        message = "the file has no NumPy header"
        advice = f"{FETCH_AGAIN}; if it is a bare array, as OLMo's are, pass --format olmo"
    elif b"\n" not in file.head[10:]:
        return cut_in_header(file, max(_header_bytes(file.head), _USUAL_HEADER_BYTES))
    else:
        message, advice = "its NumPy header is damaged, and gives no type and shape", FETCH_AGAIN
    return found("bad-magic", file.path, message, advice, [Example(byte_offset=0)], fix="none")


def _no_tokens(file: File, header: NpyHeader, settings: Settings) -> str | None:
    if settings.format == TRAITS.name:
        return None
    overrule = "if it holds tokens, pass --format npy"
    if len(header.shape) != 1:
        return f"a NumPy array of shape {header.shape}, such as a sample index; {overrule}"
    width, [count] = header.dtype.width, header.shape
    if width < 4:
        return None
    data = file.read(header.byte_count, _SAMPLE_VALUES * width)
    values = header.dtype.decode_all(data[: len(data) // width * width])
    # Text repeats its ids. An order of samples, or a table of offsets, never does.
    if len(set(values)) < max(len(values), _FEWEST_TELLING):
        return None
    if max(values) < count or all(a < b for a, b in pairwise(values)):
        return f"a NumPy array in which no value repeats, as in an index cache; {overrule}"
    return None


def _recover(shard: Shard, clues: Clues) -> Recovery:
    with reopen(shard.extents[0].file) as file:
        header = read_header(file)
    if header is None or len(header.shape) != 1:
        raise Unfixable("a rewrite would lose the array's shape; flatten it with NumPy first")
    recovery = Recovery(shard, header_remedies(shard))
    recovery = _JOINING.rejoined(recovery)
    if not all(_goes_on(shard, part, clues) for part in recovery.shard.extents[1:]):
        raise Unfixable("its other arrays may not be tokens; save each in a file of its own")
    return recovery


def _goes_on(first: Shard, part: Extent, clues: Clues) -> bool:
    """np.save also puts several arrays in one file, such as the ids and then their lengths."""
    source = TokenSource([part], first.token_type)
    if clues.delimiter is not None:
        return source.count(clues.delimiter) > 0
    total = sum(int(chunk.sum()) for _, chunk in source.chunks(0, source.token_count))
    return first.token_count not in (total, source.token_at(max(source.token_count - 1, 0)))


def _writer(create: Create, name: str, dtype: TokenType, _: Origin) -> FlatWriter:
    descr = f"{'<' if dtype.width > 1 else '|'}{'i' if dtype.signed else 'u'}{dtype.width}"
    room = _USUAL_HEADER_BYTES - 10

    def header(token_count: int) -> bytes:
        text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': ({token_count},), }}"
        return MAGIC + struct.pack("<BBH", 1, 0, room) + f"{text:{room - 1}}\n".encode()

    return FlatWriter(create(name), dtype.width, header)


_JOINING = Joining(
    _part_at, "another NumPy array", "use the separate files: np.load reads only the first"
)
_REWRITING = Rewriting((UINT16, UINT32, *TOKEN_TYPES.values()), _writer, _recover, 100_000_000)
FORMAT = Format(
    TRAITS, claims, open_npy, rewriting=lambda: _REWRITING, is_target=True, naming=Naming(SUFFIX)
)
