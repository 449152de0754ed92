"""A .bin and its .idx. Three formats share those names, and the index tells them apart."""

import os
import re
from dataclasses import replace

from tokshard.core.findings import Example, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.formats import containers, fairseq, llmc, megatron, tntidx
from tokshard.formats.base import Dialect, Format, Naming
from tokshard.formats.common.findings import missing_data
from tokshard.formats.common.foreign import stand_in
from tokshard.formats.common.sized import holding_the_rest
from tokshard.formats.megatron.index import MAGIC
from tokshard.formats.megatron.pair import (
    DATA_SUFFIX,
    INDEX_SUFFIX,
    RESTORE_INDEX,
    file_of_prefix,
    index_path,
    without_index,
)
from tokshard.formats.megatron.slices import Slices, gather, odd_slice
from tokshard.storage.files import open_file
from tokshard.storage.local import File
from tokshard.storage.paths import lexists

# The first that recognises an index gets it.
_DIALECTS = {each.traits.name: each for each in (tntidx.DIALECT, fairseq.DIALECT, megatron.DIALECT)}
_PREPROCESSED = re.compile(r"_(document|sentence)([._-]?\d+)?\.(bin|idx)$")
_HUFFMAN = b"HUFFIDX\0"


class _PerhapsSliced(Naming):
    def token_file(self, path: str) -> str | None:
        if path.endswith(INDEX_SUFFIX):
            file = file_of_prefix(path.removesuffix(INDEX_SUFFIX))
            return None if file == path else file
        return slices.first_present if (slices := Slices.of(path)) else None

    def companions(self, path: str) -> list[str]:
        if slices := Slices.of(path):
            return [*(each for each in slices.paths if each != path), index_path(path)]
        return super().companions(path)


def _claims(file: File) -> bool:
    if file.path.endswith(INDEX_SUFFIX) or Slices.of(file.path):
        return True
    if llmc.has_magic(file):
        return False
    if _PREPROCESSED.search(file.path):
        return True
    return file.path.endswith(DATA_SUFFIX) and lexists(index_path(file.path))


def _open(data: File, settings: Settings) -> Shard | Skipped:
    if data.path.endswith(INDEX_SUFFIX):
        return _orphan(data)
    stated = _DIALECTS.get(settings.format or "")
    shard = holding_the_rest(Shard(data.path, (stated or megatron.DIALECT).traits), data, 0)
    if slices := Slices.of(data.path):
        shard = gather(shard, slices)
    if not lexists(path := index_path(data.path)):
        return shard if shard.faults else _missing_index(shard, settings, "missing")
    with open_file(path) as file:
        shard = replace(shard, companions=(*shard.companions, file.state))
        if shard.faults:
            return shard
        if not file.size:
            return _missing_index(shard, settings, "empty")
        if file.head.startswith(_HUFFMAN):
            return containers.unread(data.path, "a fairseq Huffman set")
        if finding := stand_in(file, None, data.path):
            return without_index(shard, settings, finding)
        seen = _dialect_of(file)
        dialect = stated or seen
        opened = seen.read_index(replace(shard, traits=seen.traits), file, settings)
        if dialect is not seen and opened.index:
            return _of_another_format(shard, opened, file)
        if dialect is not seen:
            opened = dialect.read_index(shard, file, settings)
    if slices and (cause := odd_slice(opened)) and not dialect.ends_agree(opened):
        return replace(shard, extents=(), companions=(*shard.files,), findings=(cause,))
    return opened


def _dialect_of(index: File) -> Dialect:
    return next(each for each in _DIALECTS.values() if each.recognises(index))


def _orphan(file: File) -> Shard | Skipped:
    if not (file.head.startswith((MAGIC, tntidx.MAGIC)) or _PREPROCESSED.search(file.path)):
        return Skipped(file.path, "not a Megatron index, and no .bin is beside it")
    data_path = file.path.removesuffix(INDEX_SUFFIX) + DATA_SUFFIX
    return missing_data(file, data_path, _dialect_of(file).traits)


def _missing_index(shard: Shard, settings: Settings, state: str) -> Shard:
    message = f"its index, {os.path.basename(index_path(shard.path))}, is {state}"
    advice = f"the index is written last, so the job may have been killed; {RESTORE_INDEX}"
    cause = found("missing-index", shard.path, message, advice)
    if state == "missing" and settings.format and not _PREPROCESSED.search(shard.path):
        advice = f"if it never had one, pass --format raw; if it did, {RESTORE_INDEX}"
        cause = replace(cause, advice=advice, explained_by="--format raw")
    return without_index(shard, settings, cause)


def _of_another_format(stated: Shard, real: Shard, index: File) -> Shard:
    """No repair may write over an index that is whole."""
    message = f"the index is in the format {real.traits.name}, not {stated.traits.name}"
    advice = "leave --format out; tokshard convert writes other formats"
    place = [Example(byte_offset=0, file=index.path)]
    cause = found("bad-index", stated.path, message, advice, place, fix="none")
    return replace(stated, extents=(), companions=(*stated.files,), findings=(cause,))


FORMATS = [
    Format(
        each.traits,
        _claims if each is megatron.DIALECT else lambda _: False,  # once does for all
        _open,
        each.check_index,
        each.ends_agree,
        each.rewriting,
        is_target=each is megatron.DIALECT,
        naming=_PerhapsSliced(DATA_SUFFIX, (INDEX_SUFFIX,), INDEX_SUFFIX),
    )
    for each in _DIALECTS.values()
]
