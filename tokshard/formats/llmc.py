"""llm.c's shards (dev/data/data_common.py), and the other files that share their header.

256 int32, then the tokens. Slot 0 is the magic, 1 the version, 2 the token count; the rest are 0.
"""

import struct
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tokshard.core.dtypes import UINT16, UINT32, TokenType
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped, Traits
from tokshard.core.wording import FETCH_AGAIN
from tokshard.formats import automodel
from tokshard.formats.base import Create, Format, Naming, Origin, Rewriting, Writer
from tokshard.formats.common.flat import FlatWriter
from tokshard.formats.common.joined import JoinedPart, Joining
from tokshard.formats.common.recovery import (
    NEW_HEADER,
    Clues,
    Recovery,
    Remedy,
    Unfixable,
    header_remedies,
)
from tokshard.formats.common.sized import (
    check_header,
    cut_in_header,
    has_successor,
    holding_the_rest,
)
from tokshard.formats.common.width import check_stated, likely_type
from tokshard.storage.files import reopen
from tokshard.storage.local import File

TRAITS = Traits("llmc", "start", declares_size=True, documents_cross_files=True)
HEADER_BYTES = 1024
MAX_TOKENS = 2**31 - 1

VARIANTS = {(20240520, 1): UINT16, (20240801, 7): UINT32}
_AUTOMODEL = (278895051, 1)  # NeMo's variant, with the width in slot 3
_BY_WIDTH = {2: UINT16, 4: UINT32}


class LlmcHeader(NamedTuple):
    magic: int
    version: int
    token_count: int  # read unsigned, so that an overflowed one is still seen for what it is
    more: tuple[int, ...]  # slots 3 to 7
    rest_is_zero: bool
    payload_bytes: int

    @classmethod
    def read(cls, file: File, byte_offset: int = 0) -> "LlmcHeader":
        data = file.read(byte_offset, HEADER_BYTES).ljust(HEADER_BYTES, b"\0")
        magic, version, count, *more = struct.unpack_from("<iiI5i", data)
        rest_is_zero = data.count(0, 12) == HEADER_BYTES - 12
        payload_bytes = file.size - byte_offset - HEADER_BYTES
        return cls(magic, version, count, tuple(more), rest_is_zero, payload_bytes)

    @property
    def declared_type(self) -> TokenType | None:
        if (self.magic, self.version) == _AUTOMODEL:
            return _BY_WIDTH.get(self.more[0])
        return VARIANTS.get((self.magic, self.version))

    @property
    def is_automodels(self) -> bool:
        """Also with a damaged magic, if version, width and size all fit."""
        width = self.type_by_size.width if self.type_by_size else None
        fits = (self.version, *self.more) == (_AUTOMODEL[1], width, 0, 0, 0, 0)
        return fits or self.magic == _AUTOMODEL[0]

    @property
    def type_by_size(self) -> TokenType | None:
        width, remainder = divmod(self.payload_bytes, max(self.token_count, 1))
        return _BY_WIDTH.get(width) if self.token_count and not remainder else None


def _is_tokenizer(header: LlmcHeader) -> bool:
    vocab = header.token_count
    return header.version in (1, 2) and 0 < 2 * vocab <= header.payload_bytes <= 256 * vocab


def _is_checkpoint(header: LlmcHeader) -> bool:
    return 1 <= header.version <= 5 and min(header.token_count, *header.more[:4]) > 0


def _holds_batch(batch: int, length: int, header: LlmcHeader) -> bool:
    return batch > 0 and length > 0 and header.payload_bytes >= 8 * batch * length


# These magics lie a bit or two from the shards', so the rest of the header has to fit as well.
_NEIGHBOURS: tuple[tuple[int, str, Callable[[LlmcHeader], bool]], ...] = (
    (20240328, "tokenizer", _is_tokenizer),
    (20240326, "GPT-2 checkpoint", _is_checkpoint),
    (20240803, "Llama 3 checkpoint", _is_checkpoint),
    (20240803, "debug state", lambda h: _holds_batch(h.version, h.token_count, h)),
    (
        20240327,
        "debug state",
        lambda h: h.version < 3 and _holds_batch(h.token_count, h.more[0], h),
    ),
    (20240527, "optimiser state", lambda h: h.version == 1 and h.more[0] < h.token_count < 2**16),
    (20240522, "eval file", lambda h: h.version == 1 and 0 < h.more[0] <= h.payload_bytes),
)
_SHARD_MAGICS = {magic for magic, _ in (*VARIANTS, _AUTOMODEL)}
_MAGICS = _SHARD_MAGICS | {magic for magic, _, _ in _NEIGHBOURS}


def has_magic(file: File) -> bool:
    return int.from_bytes(file.head[:4], "little") in _MAGICS


def claims(file: File) -> bool:
    """Also when the magic is gone: such a file must never pass as headerless tokens."""
    if has_magic(file):
        return True
    header = LlmcHeader.read(file)
    if header.payload_bytes < 0:
        return False
    known_version = header.version in (1, 7)
    if header.type_by_size:
        is_bare = header.rest_is_zero or (known_version and not any(header.more))
        return is_bare or header.is_automodels
    if header.rest_is_zero and known_version:
        return True
    # Zeros in headerless tokens would not stop just where a header does, or the next few sectors.
    zeros_end = len(file.head) - len(file.head[16:].lstrip(b"\0"))
    return zeros_end >= HEADER_BYTES and zeros_end % 512 < 8 and zeros_end < len(file.head)


def open_llmc(file: File, settings: Settings) -> Shard | Skipped:
    header = LlmcHeader.read(file)
    if kind := _neighbour(header, file):
        return Skipped(file.path, f"an llm.c {kind}")
    shown = (("magic", header.magic), ("version", header.version), ("count", header.token_count))
    shard = Shard(file.path, TRAITS, header.declared_type, header=shown)
    if header.payload_bytes < 0:
        return shard.with_finding(cut_in_header(file, HEADER_BYTES))

    def with_table(shard: Shard) -> Shard:
        return automodel.with_table(shard, is_expected=header.is_automodels)

    if shard.dtype:
        shard = check_stated(_check_size(shard, file, header, settings), settings, "the header")
        return with_table(shard)
    dtype = header.type_by_size or likely_type(file, HEADER_BYTES, settings, signed=False)
    shard = replace(shard, dtype=dtype).with_finding(_bad_magic(file.path, header))
    if header.magic in _MAGICS - _SHARD_MAGICS and not (
        header.rest_is_zero or header.is_automodels
    ):
        return shard  # more likely a damaged neighbour than tokens
    if header.rest_is_zero and header.token_count and header.version in (1, 7):
        return with_table(_check_size(shard, file, header, settings))
    return with_table(holding_the_rest(shard, file, HEADER_BYTES))


def _neighbour(header: LlmcHeader, file: File) -> str | None:
    if header.magic in _SHARD_MAGICS:
        return None
    # Only a tokenizer of single bytes has both the header and the size of a shard.
    if header.type_by_size and header.rest_is_zero and set(file.head[HEADER_BYTES::2]) != {1}:
        return None
    fitting = (kind for magic, kind, fits in _NEIGHBOURS if magic == header.magic and fits(header))
    return next(fitting, None)


def _bad_magic(path: str, header: LlmcHeader) -> Finding:
    expected = " or ".join(f"{magic} with version {version}" for magic, version in VARIANTS)
    message = f"the header has magic {header.magic} with version {header.version}, not {expected}"
    if (header.magic, header.version) == _AUTOMODEL:
        message = f"the header is NeMo's, but gives the tokens' width as {header.more[0]}"
    if header.type_by_size:
        message += f"; its count and the file's size fit {header.type_by_size.name} tokens"
    is_plain = header.rest_is_zero or header.is_automodels
    return found(
        "bad-magic",
        path,
        message,
        f"{FETCH_AGAIN}; if it should have no header, pass --format raw",
        [Example(byte_offset=4 if header.magic in _SHARD_MAGICS else 0)],
        fix="lossless" if header.type_by_size and is_plain else "none",
    )


def _check_size(shard: Shard, file: File, header: LlmcHeader, settings: Settings) -> Shard:
    shard, count = holding_the_rest(shard, file, HEADER_BYTES), header.token_count
    if count > MAX_TOKENS and header.payload_bytes == count * shard.token_type.width:
        message = f"the count {count:,} overflows int32; loaders read it as negative"
        advice = f"write shards of at most {MAX_TOKENS:,} tokens"
        slot = [Example(byte_offset=8)]
        return shard.with_finding(found("trailing-data", file.path, message, advice, slot))
    return check_header(shard, file, count, settings, 8, _JOINING)


def _part_at(file: File, byte_offset: int) -> JoinedPart | None:
    header = LlmcHeader.read(file, byte_offset)
    return header.declared_type and JoinedPart(
        header.declared_type, HEADER_BYTES, header.token_count
    )


def recover(shard: Shard, clues: Clues) -> Recovery:
    remedies, lost_tokens = header_remedies(shard), 0
    if shard.has("bad-magic"):
        with reopen(shard.extents[0].file) as file:
            shard = replace(shard, header=_proven_header(shard, LlmcHeader.read(file), clues))
            remedies["bad-magic"], lost_tokens = _new_header(shard, file)
    elif whole := _with_true_count(shard, clues):
        count = f"correct the count to {whole.token_count:,}, as its size and its siblings show"
        rules = filter(shard.has, ("truncated", "trailing-data"))
        shard, remedies = whole, remedies | dict.fromkeys(rules, Remedy("lossless", count))
    for fix in (each.fix for each in shard.findings if each.rule == "bad-sidecar"):
        remedies["bad-sidecar"] = Remedy(fix, "rebuild the list of document starts")
    recovery = _JOINING.rejoined(Recovery(shard, remedies, lost_with_header=lost_tokens))
    if recovery.shard.token_count > MAX_TOKENS:
        raise Unfixable(f"an llm.c shard holds at most {MAX_TOKENS:,} tokens")
    if any(table.size for table in shard.companions) and not _renewed_table(shard):
        table = automodel.table_path(shard.path)
        raise Unfixable(
            f"{table} does not match these tokens; delete it, as NeMo can run without it"
        )
    return recovery


def _with_true_count(shard: Shard, clues: Clues) -> Shard | None:
    """If the file has just the size of its siblings, its count is what is damaged."""
    file, counts = shard.extents[0].file, {each.token_count for each in clues.sound_siblings}
    alike = (each for each in clues.sound_siblings if each.dtype == shard.dtype)
    # The last shard is short by design, and its writer may have left the rest of a buffer in it.
    if shard.has("trailing-data") and not has_successor(shard.path):
        return None
    if not shard.has("truncated", "trailing-data") or dict(shard.header)["count"] in counts:
        return None
    if not any(each.token_files[0].size == file.size for each in alike if each.extents):
        return None
    with reopen(file) as opened:
        is_preallocated = not any(opened.read(file.size - 8, 8))
        whole = holding_the_rest(replace(shard, missing_tokens=0), opened, HEADER_BYTES)
    return None if is_preallocated else whole


def _proven_header(
    shard: Shard, header: LlmcHeader, clues: Clues
) -> tuple[tuple[str, int | str], ...]:
    """Writing a header over what may be tokens, or another program's variant, would do harm."""
    alike = [
        sibling
        for sibling in clues.sound_siblings
        if sibling.traits == TRAITS and sibling.dtype == shard.dtype
    ]
    if header.is_automodels and header.type_by_size:
        return shard.header
    if header.rest_is_zero and header.token_count:
        if (header.version, shard.dtype) in {(v, dtype) for (_, v), dtype in VARIANTS.items()}:
            return shard.header
        if header.type_by_size and alike:
            return alike[0].header
        raise Unfixable(
            f"version {header.version} may be another program's variant; name a healthy shard of "
            "its series too, to confirm the version"
        )
    for sibling in alike:
        if sibling.token_count == shard.token_count:
            return sibling.header
    raise Unfixable("too little of the header is left to show what the file should hold")


def _new_header(shard: Shard, file: File) -> tuple[Remedy, int]:
    """Also how many of the first tokens went the way of the header."""
    if any(file.head[HEADER_BYTES - 8 : HEADER_BYTES]):
        doubt = "the first document may hold wrong tokens, since the damage may go past the header"
        return Remedy("lossy", NEW_HEADER.description, doubt), 0
    zero_bytes = 0
    while (block := file.read(HEADER_BYTES + zero_bytes, 1 << 20)) and not block[0]:
        zero_bytes += len(block) - len(block.lstrip(b"\0"))
    # One id may be 0, and a damaged magic beside a sound count has no hole behind it.
    if zero_bytes < 2 * shard.token_type.width or any(file.head[8:12]):
        return NEW_HEADER, 0
    lost_tokens = min(-(-zero_bytes // shard.token_type.width), shard.token_count)
    description = f"{NEW_HEADER.description}, and drop what was zeroed with it"
    return Remedy("lossy", description), lost_tokens


def _writer(create: Create, name: str, dtype: TokenType, origin: Origin) -> Writer:
    variant = next(variant for variant, kind in VARIANTS.items() if kind.width == dtype.width)
    template = struct.pack("<ii", *variant)
    if origin.shard:
        with reopen(origin.shard.extents[0].file) as file:
            if (old := LlmcHeader.read(file)).declared_type == dtype:
                template = file.head[:HEADER_BYTES]
            elif old.is_automodels or ("magic", _AUTOMODEL[0]) in origin.shard.header:
                template = struct.pack("<iiii", *_AUTOMODEL, 0, dtype.width)
    template = template.ljust(HEADER_BYTES, b"\0")

    def header(token_count: int) -> bytes:
        return template[:8] + struct.pack("<i", token_count) + template[12:]

    writer = FlatWriter(create(name), dtype.width, header)
    if origin.shard and (table := automodel.renewable_table(origin.shard)):
        output = create(automodel.table_path(name))
        return automodel.TableWriter(writer, output, table, dtype, HEADER_BYTES)
    return writer


def _renewed_table(shard: Shard) -> list[str]:
    return [automodel.table_path(shard.path)] if automodel.renewable_table(shard) else []


_JOINING = Joining(
    _part_at,
    "another llm.c shard",
    "use the separate shards: the loader takes a glob, and cannot read joined ones",
)
_REWRITING = Rewriting(
    (UINT16, UINT32),
    _writer,
    recover,
    shard_tokens=100_000_000,
    most_tokens=MAX_TOKENS,
    sidecars=_renewed_table,
)
FORMAT = Format(
    TRAITS,
    claims,
    open_llmc,
    automodel.check_table,
    automodel.ends_agree,
    lambda: _REWRITING,
    is_target=True,
    naming=Naming(sidecars=(automodel.SUFFIX,)),
)
