"""Files of other programs, which are recognised and passed over. Some hold tokens."""

import importlib.util
import os
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.shard import Skipped
from tokshard.storage.local import File
from tokshard.storage.paths import lexists

_COMPRESSED = tuple(
    f"{shard}.{method}"
    for shard in (".bin", ".npy", ".ds", ".mds")
    for method in ("gz", "zst", "zstd", "xz", "bz2", "lz4", "br", "snappy")
)
ZARR_FILES = ("zarr.json", ".zarray")
# A search of a folder lists these too, so that no token data is passed over in silence.
SUFFIXES = (
    ".pbin",
    ".h5",
    ".hdf5",
    ".safetensors",
    ".npz",
    *ZARR_FILES,
    *_COMPRESSED,
)

_TORCH_PICKLE = b"\x80\x02\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_TORCH_ZIP = rb"(?s)PK\x03\x04.{26}[^/]{1,255}/(data\.pkl|version|\.data/)"
_TOKEN_COLUMN = rb"input_ids|token_ids|[\0\x03\x06](ids|tokens)[\0-\x2f\x35]"
_DESCRIPTIONS = ("index.json", "state.json", "dataset_info.json", "dataset_dict.json")
_SCHEMA_BYTES = 1 << 16


class _Container(NamedTuple):
    name: str
    holds_tokens: bool = False


def recognise(file: File) -> Skipped | None:
    """What the file is, if it is of a known kind that tokshard does not read."""
    for test in _TESTS:
        if kind := test(file):
            return (
                unread(file.path, kind.name) if kind.holds_tokens else Skipped(file.path, kind.name)
            )
    return None


def unread(path: str, kind: str) -> Skipped:
    """Token data in a format that tokshard does not read."""
    return Skipped(path, f"{kind}, which tokshard does not read", holds_tokens=True)


def has_pyarrow() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def require_pyarrow(purpose: str) -> None:
    if not has_pyarrow():
        raise TokshardError(f"{purpose} needs pyarrow; {_install('arrow')}")


def without_extra(path: str, kind: str, extra: str) -> Skipped:
    reason = f"{kind}, which tokshard reads only with its {extra} extra"
    return Skipped(path, reason, holds_tokens=True, advice=_install(extra))


def without_pyarrow(file: File, kind: str, schema_start: int | None, *signs: bytes) -> Skipped:
    """A table of raw text is no reason to install it. A damaged one has no schema to tell by."""
    if schema_start is not None:
        schema = file.read(schema_start, _SCHEMA_BYTES)
        if not (table := _table(kind, schema, b"|".join((_TOKEN_COLUMN, *signs)))).holds_tokens:
            return Skipped(file.path, table.name)
    return without_extra(file.path, kind, "arrow")


def _install(extra: str) -> str:
    return f"install that: pip install '.[{extra}]' in a clone of tokshard"


def _table(name: str, schema: bytes, pattern: bytes = _TOKEN_COLUMN) -> _Container:
    """The source text often lies beside the shards, in a table of the same format."""
    if re.search(pattern, schema):
        return _Container(f"{name} of token ids", holds_tokens=True)
    return _Container(f"{name} with no column of token ids")


def _modalities(file: File) -> _Container | None:
    """dataloader/create_packed_data.py: the tokens' bytes and width, the tokens, then a pickle."""
    byte_count, width = struct.unpack_from("<QI", file.head.ljust(12, b"\0"))
    fits = width in (1, 2, 4) and 0 < byte_count < file.size and byte_count % width == 0
    has_pickle = fits and re.match(rb"\x80[\2-\5][\x95\]]", file.read(12 + byte_count, 3))
    if has_pickle or file.path.endswith(".pbin"):
        return _Container("a modalities .pbin", holds_tokens=True)
    return None


def _internlm(file: File) -> _Container | None:
    """Its .bin has a line of JSON for each document."""
    if re.match(rb'\{"tokens": ?\[[0-9]', file.head):
        return _Container("InternLM's JSON lines of token ids", holds_tokens=True)
    return None


def _compressed_shard(file: File) -> _Container | None:
    if not file.path.endswith(_COMPRESSED):
        return None
    if lexists(os.path.splitext(file.path)[0]):
        return _Container("a compressed copy of the file beside it")
    return _Container("a compressed shard", holds_tokens=True)


def _zarr(file: File) -> _Container | None:
    """Its chunks have no magic, so the file that describes the array stands for them."""
    if os.path.basename(file.path) not in ZARR_FILES:
        return None
    if re.search(rb'"(data_type|dtype)":\s*"(u?int|[<>|][iu])', file.head):
        return _Container("a zarr array of integers", holds_tokens=True)
    return _Container("a zarr group, or an array of anything but integers")


def _description(file: File) -> _Container | None:
    """A pattern such as data/* names these too. Each is checked with the shards that it lists."""
    if os.path.basename(file.path) in _DESCRIPTIONS and file.head.startswith(b"{"):
        return _Container("a description of the shards in its folder")
    return None


def _hdf5(file: File) -> _Container | None:
    if file.head.startswith(b"\x89HDF\r\n\x1a\n") or file.path.endswith((".h5", ".hdf5")):
        return _table("an HDF5 file", file.read(0, _SCHEMA_BYTES), _TOKEN_COLUMN + rb"|\0data\0")
    return None


def _npz(file: File) -> _Container | None:
    """A zip of arrays. Its end lists their names, and its start has the type of the first."""
    if not file.path.endswith(".npz"):
        return None
    names = file.read(max(file.size - _SCHEMA_BYTES, 0), _SCHEMA_BYTES)
    pattern = rb"(ids|tokens)\.npy|'descr': '[<|][iu]"
    return _table("a NumPy archive", file.head + names, pattern)


def _weights(file: File) -> _Container | None:
    head = file.head
    if head.startswith(_TORCH_PICKLE) or (head.startswith(b"PK") and re.match(_TORCH_ZIP, head)):
        return _Container("a PyTorch checkpoint")
    if head.startswith(b"GGUF") and 0 < int.from_bytes(head[4:8], "little") < 256:
        return _Container("a GGUF model")
    # The length of its JSON header, then that.
    if head[4:10] == b'\0\0\0\0{"' or file.path.endswith(".safetensors"):
        return _table(
            "a safetensors file", file.read(0, _SCHEMA_BYTES), rb'"(input_ids|token_ids|tokens)"'
        )
    return None


def _llama2c_tokenizer(file: File) -> _Container | None:
    """tokenizer.py: the longest piece's length, then a score, a length and the bytes of each."""
    longest, at, pieces = int.from_bytes(file.head[:4], "little"), 4, 0
    if not 0 < longest <= 1024:
        return None
    while at + 8 <= len(file.head):
        length = int.from_bytes(file.head[at + 4 : at + 8], "little")
        if not 0 < length <= longest:
            return None
        at, pieces = at + 8 + length, pieces + 1
    # Small 32-bit ids could pass for such records, but only while the lengths keep them aligned.
    return _Container("llama2.c's tokenizer") if pieces >= 32 and any(file.head[3::4]) else None


_TESTS: tuple[Callable[[File], _Container | None], ...] = (
    _compressed_shard,
    _zarr,
    _description,
    _npz,
    _weights,
    _hdf5,
    _modalities,
    _internlm,
    _llama2c_tokenizer,
)
