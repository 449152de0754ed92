"""Vocabularies of ranked byte strings: Mistral's tekken.json, and Megatron's list for tiktoken.

Each entry has a `rank`, and its `token_bytes` in base64. The special tokens take the first ids, so
a token's id is its rank plus their number. A file may hold more entries than the tokenizer uses.
"""

import base64
from collections.abc import Sequence
from typing import Any

from tokshard.core.errors import UnreadableError
from tokshard.core.vocabulary import Tokenizer
from tokshard.storage.files import open_file
from tokshard.vocab.codec import ByteTableCodec
from tokshard.vocab.files import RESTORE, Json, blamed_on, laid_out_as, read_json, read_json_value
from tokshard.vocab.lazy import once

_BYTES = 256
_MAX_SPECIALS = 100_000
_MARKERS = {"eos": "</s>", "bos": "<s>", "pad": "<pad>", "unk": "<unk>"}

# Up to version 7, a tekken.json may leave its special tokens to mistral-common.
_OLD_VERSIONS = ("v1", "v2", "v3", "v7")
_OLD_SPECIALS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    "[TOOL_CONTENT]",
)

# Megatron's file holds none of these. They are the defaults of its TikTokenTokenizer.
_MEGATRON_SIZE, _MEGATRON_SPECIAL_COUNT = 131072, 1000
_MEGATRON_SPECIALS = ("<unk>", "<s>", "</s>", "<mask>", "<pad>", "<cls>", "<sep>")
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_MEGATRON_PATTERN = (  # its "v2"
    rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class _RankCodec(ByteTableCodec):
    def __init__(self, path: str, tokens: Sequence[bytes], first: int, pattern: str) -> None:
        import tiktoken

        super().__init__(tokens)
        self._path = path
        # Only the order of the ranks matters to the merges, so the ids can stand in for them.
        ids = {data: token for token, data in enumerate(tokens[first:], first)}
        with blamed_on(path, "tiktoken"):
            self._encoding = tiktoken.Encoding(
                "ranks", pat_str=pattern, mergeable_ranks=ids, special_tokens={}
            )

    def encode_plainly(self, text: str) -> list[int]:
        with blamed_on(self._path, "tiktoken"):
            return self._encoding.encode_ordinary(text)


def is_rank_list(path: str) -> bool:
    """Megatron's vocab.json is a list, and GPT-2's is an object."""
    with open_file(path) as file:
        return file.head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"[")


def read_rank_list(name: str, path: str) -> Tokenizer:
    entries = read_json_value(path)
    with laid_out_as("Megatron's vocabulary for tiktoken", path):
        ordinary = _ordinary_tokens(path, entries[: _MEGATRON_SIZE - _MEGATRON_SPECIAL_COUNT])
    specials = _filled(_MEGATRON_SPECIALS, _MEGATRON_SPECIAL_COUNT)
    return _tokenizer(name, path, specials, ordinary, _MEGATRON_PATTERN)


def read_tekken(name: str, path: str) -> Tokenizer:
    tekken = read_json(path)
    with laid_out_as("a tekken.json", path):
        config, entries = tekken["config"], tekken["vocab"]
        special_count = _count(path, config, "default_num_special_tokens", 0, _MAX_SPECIALS)
        size = _count(path, config, "default_vocab_size", special_count + _BYTES, None)
        if len(entries) < (needed := size - special_count):
            cause = f"has {len(entries):,} of the {needed:,} tokens that default_vocab_size needs"
            raise UnreadableError(path, cause, RESTORE)
        if not isinstance(pattern := config["pattern"], str) or not pattern:
            raise UnreadableError(path, "has no pattern to split text with", RESTORE)
        specials = _tekken_specials(path, tekken, special_count)
        return _tokenizer(name, path, specials, _ordinary_tokens(path, entries[:needed]), pattern)


def _count(path: str, config: Json, key: str, least: int, most: int | None) -> int:
    value = config[key]
    if type(value) is not int or value < least or (most is not None and value > most):
        bounds = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise UnreadableError(path, f"{key} is {value!r:.40}, not an integer {bounds}", RESTORE)
    return value


def _tekken_specials(path: str, tekken: Json, count: int) -> list[str]:
    if (entries := tekken.get("special_tokens")) is not None:
        _require_ranks(path, entries, "special token")
        named: Sequence[str] = [entry["token_str"] for entry in entries]
    elif (version := tekken["config"]["version"]) in _OLD_VERSIONS:
        named = _OLD_SPECIALS
    else:
        cause = f"lists no special_tokens, which its version {version!r:.40} needs"
        raise UnreadableError(path, cause, RESTORE)
    if len(named) > count:
        cause = f"has {len(named):,} special tokens, but default_num_special_tokens is {count:,}"
        raise UnreadableError(path, cause, RESTORE)
    specials = _filled(named, count)
    _require_distinct(path, specials, "special tokens")
    return specials


def _filled(named: Sequence[str], count: int) -> list[str]:
    return [*named, *(f"<SPECIAL_{token}>" for token in range(len(named), count))]


def _ordinary_tokens(path: str, entries: Sequence[Json]) -> list[bytes]:
    _require_ranks(path, entries, "token")
    tokens: list[bytes] = []
    for rank, entry in enumerate(entries):
        try:
            data = base64.b64decode(entry["token_bytes"], validate=True)
        except ValueError:
            data = b""
        if not data:
            cause = f"rank {rank} has token_bytes {entry['token_bytes']!r:.40}, which is not base64"
            raise UnreadableError(path, cause, RESTORE)
        tokens.append(data)
    # tiktoken panics at a byte that has no token.
    if tokens[:_BYTES] != [bytes([byte]) for byte in range(_BYTES)]:
        raise UnreadableError(path, f"does not start with the {_BYTES} bytes in order", RESTORE)
    _require_distinct(path, tokens, "ranks")
    return tokens


def _require_ranks(path: str, entries: Sequence[Json], noun: str) -> None:
    for rank, entry in enumerate(entries):
        if entry["rank"] != rank:
            cause = f"has a {noun} of rank {entry['rank']!r:.40} where rank {rank} should be"
            raise UnreadableError(path, cause, RESTORE)


def _require_distinct(path: str, tokens: Sequence[Any], plural: str) -> None:
    firsts: dict[Any, int] = {}
    for rank, token in enumerate(tokens):
        if (first := firsts.setdefault(token, rank)) != rank:
            cause = f"{plural} {first} and {rank} are both {token!r:.40}"
            raise UnreadableError(path, cause, RESTORE)


def _tokenizer(
    name: str, path: str, specials: Sequence[str], ordinary: Sequence[bytes], pattern: str
) -> Tokenizer:
    tokens = [*(piece.encode() for piece in specials), *ordinary]
    markers = {role: specials.index(piece) for role, piece in _MARKERS.items() if piece in specials}
    return Tokenizer(
        name=name,
        size=len(tokens),
        base_size=len(tokens),
        eos=markers.get("eos"),
        bos=markers.get("bos"),
        pad=markers.get("pad"),
        unk=markers.get("unk"),
        spellings={token: specials[token] for token in markers.values()},
        special_ids=frozenset(range(len(specials))),
        files=(path,),
        codec=once(lambda: _RankCodec(path, tokens, len(specials), pattern)),
        token_bytes=tokens.__getitem__,
    )
