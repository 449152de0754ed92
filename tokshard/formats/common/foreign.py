"""Files that have a shard's name, and are something else."""

import codecs
import re
import zlib

from tokshard.core.dtypes import TokenType
from tokshard.core.findings import Example, Finding, found
from tokshard.storage.local import File

LFS_POINTER = b"version https://git-lfs"
_ARCHIVES = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\x00": "xz",
    b"BZh91AY&SY": "bzip2",
    b"\x04\x22\x4d\x18": "LZ4",
    b"PK\x03\x04": "zip",
    b"7z\xbc\xaf\x27\x1c": "7z",
}


def stand_in(
    file: File, dtype: TokenType | None, shard_path: str, *, is_encoded: bool = False
) -> Finding | None:
    """The finding for a failed download, or the like, in the place of a shard or its index."""
    if file.head.startswith(LFS_POINTER):
        kind, advice = "a Git LFS pointer", "run git lfs pull, or download the file itself"
    elif dtype and dtype.width == 1 and not is_encoded:  # then any bytes are plausible tokens
        return None
    elif not is_encoded and (archive := _archive(file.head)):
        kind, advice = f"compressed ({archive})", "decompress it, and scan the result"
    elif text := _text(file.head):
        kind = text
        advice = "look at it with head; if it is a failed download, check the URL and your login"
        advice = "pass a config with --config" if file.path.endswith(".toml") else advice
    else:
        return None
    if file.path == shard_path:
        subject, place = "the file", Example(byte_offset=0)
    else:
        subject, place = "its index", Example(byte_offset=0, file=file.path)
    return found("not-token-data", shard_path, f"{subject} is {kind}", advice, [place])


def describe_extra_data(extra: bytes, extra_bytes: int, dtype: TokenType) -> str:
    """`extra` is the start of it."""
    if not extra.strip(b"\0"):
        return "zeros"
    if text := _text(extra):
        return text
    tokens, odd_bytes = divmod(extra_bytes, dtype.width)
    return "stray bytes" if odd_bytes else f"more tokens ({tokens:,})"


def may_be_tokens(extra: bytes) -> bool:
    return bool(extra.strip(b"\0")) and not _text(extra)


def _archive(head: bytes) -> str | None:
    # Two legal ids spell gzip's short magic, so the stream itself has to hold up.
    if head.startswith(b"\x1f\x8b\x08"):
        try:
            return "gzip" if zlib.decompressobj(wbits=31).decompress(head, 64) else None
        except zlib.error:
            return None
    return next((name for magic, name in _ARCHIVES.items() if head.startswith(magic)), None)


def _text(head: bytes) -> str | None:
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        return None
    # A few ids, or one id repeated, can spell text by chance.
    if len(text) < 8 or len(set(text)) < 5 or re.search(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]", text):
        return None
    return {"<": "a web page or XML", "{": "JSON", "[": "JSON"}.get(text.lstrip()[:1], "text")
