"""Keeping what a rule has read in the scan cache."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from tokshard.core.shard import Shard
from tokshard.core.vocabulary import Tokenizer
from tokshard.reading.reading import Reading

Kept = TypeVar("Kept")


def remembered(
    reading: Reading,
    purpose: object,
    tokenizer: Tokenizer | None,
    shards: Sequence[Shard],
    kind: type[Kept],
    compute: Callable[[], Kept],
) -> Kept:
    """`purpose` is all else that the result depends on."""
    if not (reading.has_cache and all(shard.path in reading.hashes for shard in shards)):
        return compute()
    import msgspec

    inputs = purpose, tokenizer and _identity(tokenizer)
    stored = reading.remembered(inputs, shards, lambda: msgspec.msgpack.encode(compute()))
    return msgspec.msgpack.decode(stored, type=kind)


def _identity(tokenizer: Tokenizer) -> object:
    states = (os.stat(file) for file in tokenizer.files)
    return tokenizer.name, tokenizer.size, [(each.st_size, each.st_mtime_ns) for each in states]
