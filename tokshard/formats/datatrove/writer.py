"""Writes the files of datatrove's TokenizedFile."""

import os
import re
from dataclasses import replace

import numpy as np

from tokshard.core.dtypes import TokenType
from tokshard.core.shard import Shard
from tokshard.formats.base import Create, Origin, Writer
from tokshard.formats.common.flat import FlatWriter
from tokshard.formats.common.recovery import Clues, Recovery, Remedy, Unfixable
from tokshard.formats.common.reindex import recover_rows
from tokshard.formats.datatrove.nanotron import loadable_metadata
from tokshard.formats.datatrove.sidecars import INDEX, LOSS, METADATA, Metadata
from tokshard.storage.files import reopen
from tokshard.storage.paths import lexists
from tokshard.tokens.offsets import Offsets, document_lengths


def recover(shard: Shard, clues: Clues) -> Recovery:
    if shard.mask and shard.declared_dtype:
        raise Unfixable("its loss mask is for tokens of another width")
    remedies = {"bad-sidecar": Remedy("lossless", "rewrite the metadata")}
    recovery = recover_rows(shard, clues, remedies if shard.has("bad-sidecar") else {})
    # So that the writer makes an index also where there was none.
    is_lost = recovery.rows is not None and shard.index is None
    return recovery._replace(shard=replace(shard, index_is_lost=is_lost))


def rewritten_sidecars(shard: Shard) -> list[str]:
    wanted = {
        INDEX: shard.index is not None or shard.index_is_lost,
        METADATA: shard.tokenizer_name is not None,
    }
    return [shard.path + suffix for suffix, is_wanted in wanted.items() if is_wanted]


def consequences(shard: Shard) -> str | None:
    folder, name = os.path.split(shard.path)
    total = os.path.join(folder, re.sub(r"^[0-9]+_", "", name))
    if lexists(total + METADATA) and not lexists(total):
        return f"the merger's grand total in {total}{METADATA} becomes stale; no loader reads it"
    if "chunk_shuffled" in name:
        return "the loader's windows no longer line up with the chunks that were shuffled"
    return None


def mask_writer(create: Create, name: str) -> FlatWriter:
    return FlatWriter(create(name + LOSS), 1, lambda _: b"")


def _states_width(shard: Shard) -> bool:
    """A repair keeps the form of the first line, because nanotron goes by it."""
    [state] = (each for each in shard.companions if each.path.endswith(METADATA))
    with reopen(state) as file:
        return bool((metadata := Metadata.read(file)) and metadata.width)


class DsWriter(Writer):
    def __init__(
        self, create: Create, name: str, dtype: TokenType, origin: Origin, *, with_tokens: bool
    ) -> None:
        original = origin.shard
        suffixes = [INDEX, METADATA]
        if original:
            suffixes = [path.removeprefix(original.path) for path in rewritten_sidecars(original)]
        self._outputs = {suffix: create(name + suffix) for suffix in [""] * with_tokens + suffixes}
        if original and original.tokenizer_name is not None:
            width = dtype.width if _states_width(original) else None
            self._metadata = Metadata(original.tokenizer_name, width, 0)
        else:
            self._metadata = loadable_metadata(origin, dtype)
        self._end = 0

    def add_tokens(self, data: memoryview) -> None:
        self._outputs[""].write(data)

    def add_rows(self, lengths: Offsets, counts: Offsets, modes: object) -> None:
        ends = self._end + np.cumsum(document_lengths(lengths, counts), dtype="<i8")
        self._end += int(lengths.sum())
        if INDEX in self._outputs:
            self._outputs[INDEX].write(ends.data)

    def finish(self) -> None:
        if METADATA in self._outputs:
            self._outputs[METADATA].write(self._metadata._replace(token_count=self._end).encode())
        for output in self._outputs.values():
            output.finish()
