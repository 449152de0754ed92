"""Opening a shard, and comparing it with its table."""

import os
from dataclasses import replace

from tokshard.core.findings import Example, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Traits
from tokshard.core.spread import Spread
from tokshard.formats import npy
from tokshard.formats.common.findings import distrusted, empty_shard
from tokshard.formats.common.offsets import type_for_count
from tokshard.formats.common.sized import check_count, holding_the_rest
from tokshard.formats.common.width import check_stated, likely_type
from tokshard.formats.olmo import mask
from tokshard.formats.olmo.table import BadTable, TableIndex, document_ends, table_path
from tokshard.formats.raw import open_raw
from tokshard.storage.files import open_file, reopen
from tokshard.storage.local import File
from tokshard.storage.paths import lexists

TRAITS = Traits("olmo", "end", declares_size=True, documents_cross_files=False)
_BARE = TRAITS._replace(declares_size=False)


def open_olmo(file: File, settings: Settings) -> Shard:
    if mask.is_partial(file.path):
        return mask.unfinished(file, TRAITS)
    if tokens := mask.tokens_path(file.path):
        return mask.without_tokens(file, tokens, TRAITS)
    return mask.with_mask(_open_tokens(file, settings))


def _open_tokens(file: File, settings: Settings) -> Shard:
    is_stated, path = settings.format == TRAITS.name, table_path(file.path)
    has_table = lexists(path)
    shard = Shard(file.path, TRAITS if has_table else _BARE)
    if npy.claims(file) and (header := npy.read_header(file)):
        shard = holding_the_rest(replace(shard, dtype=header.dtype), file, header.byte_count)
        message = f"it has a NumPy header, whose {header.byte_count} bytes OLMo reads as tokens"
        advice = "write it with tofile, not with save; if your loader is np.load, pass --format npy"
        place = [Example(byte_offset=0)]
        setting = None if has_table else "--format npy"
        finding = found("bad-magic", file.path, message, advice, place, explained_by=setting)
        shard = shard.with_finding(finding if is_stated else replace(finding, severity="warning"))
    elif has_table:
        dtype = likely_type(file, 0, settings, signed=False)
        shard = holding_the_rest(replace(shard, dtype=dtype), file, 0)
    else:
        shard = replace(open_raw(file, settings), traits=_BARE)
    if has_table:
        with open_file(path) as table:
            return replace(shard, companions=(table.state,), index=TableIndex(table.state, 0, 0))
    if is_stated:
        return shard
    message = (
        f"it has neither a NumPy header nor {os.path.basename(path)} beside it, so it is read as a "
        "bare OLMo array"
    )
    advice = "confirm that with --format olmo; if NumPy wrote it, pass --format npy"
    note = found("missing-index", file.path, message, advice, severity="note", fix="none")
    return shard.with_finding(note)


def check_sidecars(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    return mask.check_mask(_check_table(shard, settings), settings, spread)


def _check_table(shard: Shard, settings: Settings) -> Shard:
    if not isinstance(index := shard.index, TableIndex):
        return shard
    with reopen(shard.extents[0].file) as data:
        try:
            ends = document_ends(index.file)
            if not ends and any(data.head):
                raise BadTable("lists no documents")
        except BadTable as problem:
            message = f"{os.path.basename(index.file.path)} {problem}"
            advice = "restore that file; or delete it, and delimiters then mark the documents"
            place = [Example(byte_offset=0, file=index.file.path)]
            cause = found("bad-sidecar", shard.path, message, advice, place, fix="none")
            return distrusted(shard, cause)
        if not ends:
            cause = empty_shard(shard.path, "its writer allocated space for tokens, but wrote none")
            return distrusted(replace(shard, extents=(), companions=(*shard.files,)), cause)
        if not shard.has("bad-magic"):
            shard = replace(shard, dtype=type_for_count(data, ends[-1], settings))
        count = len(ends)
        shard = replace(shard, index=TableIndex(index.file, count, count), declared_documents=count)
        return check_stated(check_count(shard, data, ends[-1], "its table"), settings, "its table")
