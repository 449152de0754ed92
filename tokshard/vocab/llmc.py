"""llm.c's tokenizer file (llmc/tokenizer.h).

256 uint32: magic, version, the number of tokens and, from version 2, the EOT id.
Then each token: a length byte above 0, and that many bytes.
"""

import os
import struct

from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.vocabulary import Tokenizer
from tokshard.core.wording import counted, shell_word
from tokshard.formats.llmc import HEADER_BYTES, LlmcHeader
from tokshard.storage.atomic import replace_file, require_writable
from tokshard.storage.files import open_file
from tokshard.vocab.codec import ByteTableCodec
from tokshard.vocab.files import MAX_FILE_BYTES, MAX_IDS, read_bytes
from tokshard.vocab.known import GPT2_EOT, GPT2_SIZE

_MAGIC = 20240328
_USUAL_NAME = "gpt2_tokenizer.bin"
_MAX_TOKEN_BYTES = 255


def is_tokenizer_file(path: str) -> bool:
    """Whole or damaged."""
    with open_file(path) as file:
        header = LlmcHeader.read(file)
        # A few flipped bits turn a shard's magic into this one.
        like_shard = header.type_by_size and header.rest_is_zero and header.version != 2
        return header.magic == _MAGIC and not like_shard


def read_tokenizer_file(path: str) -> Tokenizer:
    if not os.path.exists(path):
        raise _damaged(path, "is missing")
    with open_file(path) as file:
        size, eot = _size_and_eot(path, LlmcHeader.read(file))
    data, position = read_bytes(path), HEADER_BYTES
    tokens: list[bytes] = []
    for token in range(size):
        if position >= len(data) or position + data[position] >= len(data):
            raise _damaged(path, f"ends after {token:,} of its {counted(size, 'token')}")
        if not (length := data[position]):
            raise _damaged(path, f"gives token {token} a length of 0, at byte {position:,}")
        tokens.append(data[position + 1 : position + 1 + length])
        position += 1 + length
    codec = ByteTableCodec(tokens)
    return Tokenizer(
        name=path,
        size=size,
        base_size=size,
        eos=eot,
        spellings={eot: codec.piece(eot)},
        special_ids=frozenset({eot}),  # the file marks no others
        files=(path,),
        codec=lambda: codec,
        token_bytes=tokens.__getitem__,
    )


def _size_and_eot(path: str, header: LlmcHeader) -> tuple[int, int]:
    size, eot = header.token_count, GPT2_EOT if header.version == 1 else header.more[0]
    if header.payload_bytes < 0:
        raise _damaged(path, f"ends inside its header of {HEADER_BYTES:,} bytes")
    if header.magic != _MAGIC:
        cause = f"has magic {header.magic}, not an llm.c tokenizer's {_MAGIC}"
        raise _damaged(path, cause, "move it away and write one")
    if header.version not in (1, 2):
        raise _damaged(path, f"has version {header.version}, not 1 or 2")
    if header.version == 1 and size != GPT2_SIZE:
        raise _damaged(path, f"has {counted(size, 'token')}, but version 1 needs {GPT2_SIZE:,}")
    if size > MAX_IDS:
        raise _damaged(path, f"claims {size:,} tokens, above the limit of {MAX_IDS:,}")
    if not 0 <= eot < size:  # llm.c loads this, and dies at its first text sample
        raise _damaged(path, f"has the EOT id {eot}, but only {counted(size, 'token')}")
    return size, eot


def _damaged(path: str, cause: str, remedy: str = "write it") -> UnreadableError:
    command = f"tokshard tokenizer gpt2 --export-llmc {shell_word(path)}"
    return UnreadableError(path, cause, f"{remedy}, for GPT-2 with: {command}")


def write_tokenizer_file(tokenizer: Tokenizer, path: str) -> None:
    require_writable(path)
    data = _serialise(tokenizer)
    if os.path.exists(path) and not _may_replace(path, data):
        raise TokshardError(
            f"{path}: exists and is not an llm.c tokenizer file, so it was left alone; name "
            "another file, or delete this one first"
        )
    replace_file(path, data)


def _serialise(tokenizer: Tokenizer) -> bytes:
    def unfit(cause: str) -> TokshardError:
        return TokshardError(
            f"{tokenizer.name}: {cause}, which llm.c's tokenizer file cannot hold; "
            "export another tokenizer, such as gpt2"
        )

    if tokenizer.gaps:
        raise unfit(f"has a gap in its ids at {tokenizer.gaps[0].start}")
    if tokenizer.eos is None:
        raise TokshardError(
            f"{tokenizer.name}: has no end-of-text token, which llm.c's tokenizer file needs; "
            "set eos_token in its tokenizer_config.json"
        )
    token_bytes = tokenizer.token_bytes or (lambda token: tokenizer.codec().piece(token).encode())
    parts = [
        struct.pack("<4I", _MAGIC, 2, tokenizer.size, tokenizer.eos).ljust(HEADER_BYTES, b"\0")
    ]
    for token in range(tokenizer.size):
        data = token_bytes(token)
        if not 0 < len(data) <= _MAX_TOKEN_BYTES:
            raise unfit(f"token {token} has {len(data):,} bytes, not 1 to {_MAX_TOKEN_BYTES}")
        parts += bytes([len(data)]), data
    return b"".join(parts)


def _may_replace(path: str, new: bytes) -> bool:
    """A tokenizer file, what is left of one, or what a failed download left in its place."""
    if is_tokenizer_file(path):
        return True
    if os.path.getsize(path) > MAX_FILE_BYTES:
        return False
    old = read_bytes(path)
    if new.startswith(old) or old[HEADER_BYTES:] == new[HEADER_BYTES:]:
        return True
    is_text = "".join(old.decode(errors="surrogateescape").split()).isprintable()
    return os.path.basename(path) == _USUAL_NAME and (is_text or not any(old))
