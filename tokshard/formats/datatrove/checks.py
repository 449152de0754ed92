"""Opening a shard, and telling which of tokens, index, mask and metadata is the odd one out."""

import os
from dataclasses import replace
from typing import NamedTuple

from tokshard.core.catalogue import Fix
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import FileState, Shard, Traits
from tokshard.core.spread import Spread
from tokshard.core.wording import counted
from tokshard.formats.common.findings import distrusted, empty_shard, missing_data
from tokshard.formats.common.foreign import stand_in
from tokshard.formats.common.index_kernels import first_stray_byte
from tokshard.formats.common.offsets import (
    MOST_TOKENS,
    OffsetIndex,
    about_entries,
    falling_entries,
    fitting_width,
    type_for_count,
)
from tokshard.formats.common.sized import check_count, check_whole_tokens, holding_the_rest
from tokshard.formats.common.width import (
    apparent_width,
    check_contents,
    check_stated,
    type_of_width,
)
from tokshard.formats.datatrove.sidecars import INDEX, LOSS, METADATA, SIDECARS, Metadata
from tokshard.storage.files import open_file
from tokshard.storage.local import File
from tokshard.storage.paths import lexists

TRAITS = Traits(
    "datatrove", "end", declares_size=True, documents_cross_files=False, cuts_into_chunks=True
)
# Its context shuffler writes windows of tokens, and nothing beside them.
_BARE = TRAITS._replace(declares_size=False, documents_cross_files=True)
_RESTORE = "restore the .ds.index from its source, or tokenise this shard again"


class _FilesBeside(NamedTuple):
    files: dict[str, FileState]  # by suffix
    last_end: int | None  # if the index is whole entries
    metadata: Metadata | None
    impostor: Finding | None

    @classmethod
    def read(cls, path: str) -> "_FilesBeside":
        files, last_end, metadata, impostor = {}, None, None, None
        for suffix in SIDECARS:
            if not lexists(path + suffix):
                continue
            with open_file(path + suffix) as file:
                files[suffix] = file.state
                if suffix == METADATA:
                    metadata = Metadata.read(file)
                elif suffix == INDEX and not (impostor := stand_in(file, None, path)):
                    is_whole = file.size and file.size % 8 == 0
                    last_end = file.integer(file.size - 8, 8) if is_whole else None
        return cls(files, last_end, metadata, impostor)

    @property
    def counts(self) -> set[int]:
        """The numbers of tokens that the metadata and the mask speak for."""
        counts = {self.metadata.token_count} if self.metadata else set()
        return counts | ({self.files[LOSS].size} if LOSS in self.files else set())


def open_ds(file: File, settings: Settings) -> Shard:
    if file.path.endswith(INDEX):
        return missing_data(file, file.path.removesuffix(INDEX), TRAITS)
    beside = _FilesBeside.read(file.path)
    files, metadata = beside.files, beside.metadata
    mask = files.get(LOSS)
    shard = Shard(
        file.path,
        TRAITS if INDEX in files or metadata else _BARE,
        companions=tuple(files.values()),
        mask=mask,
        tokenizer_name=metadata.tokenizer if metadata else None,
        # The writer cuts a masked tail off a document, and its delimiter with it.
        has_cut_documents="chunk_shuffled" in os.path.basename(file.path)
        or (mask is not None and settings.eot is None),
        header=(("tokenizer", metadata.tokenizer),) if metadata else (),
    )
    if not file.size:
        return _empty(shard, beside)
    shard = _with_type(holding_the_rest(shard, file, 0), file, beside, settings)
    shard = _with_index(shard, file, beside)
    promised = beside.last_end if shard.index else metadata and metadata.token_count
    if promised is None:
        shard = check_whole_tokens(shard)
    else:
        shard = check_count(shard, file, promised, "its index" if shard.index else "its metadata")
    if finding := _disagreement(shard, beside, shard.token_count if promised is None else promised):
        shard = shard.with_finding(finding)
    if not shard.faults:
        shard = check_contents(shard, file, settings, "its metadata" if metadata else "--dtype")
    shard = check_stated(shard, settings, "its metadata" if metadata else "its index")
    if metadata and settings.tokenizer and metadata.is_certainly_not_from(settings.tokenizer):
        message = (
            f"its metadata names the tokenizer {metadata.tokenizer}, which differs in size from "
            f"{settings.tokenizer.name}"
        )
        advice = "train with the tokenizer that wrote the data, or tokenise it again"
        shard = shard.with_finding(found("tokenizer-mismatch", file.path, message, advice))
    return shard


def among_siblings(shard: Shard) -> Shard:
    message = "it has neither index nor metadata, although other shards of its series have them"
    advice = f"those are written last, so the job may have been killed; {_RESTORE}"
    killed = found("missing-index", shard.path, message, advice, severity="warning")
    findings = (killed if each.rule == killed.rule else each for each in shard.findings)
    return replace(shard, findings=tuple(findings))


def check_index(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    index = shard.index
    if isinstance(index, OffsetIndex) and (
        wrong := falling_entries(index.file, 0, index.document_count, MOST_TOKENS, spread)
    ):
        problem, table = "the document end offsets in its index decrease", (index.file.path, 0)
        cause = about_entries("bad-index", shard.path, problem, _RESTORE, table, wrong)
        shard = distrusted(shard, cause)
    mask = None if settings.quick else shard.mask
    if mask and (offset := first_stray_byte(mask, spread)) is not None:
        problem = "holds bytes other than 0 and 1"
        cause = _bad_sidecar(shard, mask, problem, "none", offset)
        others = (each for each in shard.findings if each.rule != cause.rule)
        shard = replace(shard, findings=(*others, cause))
    return shard


def _empty(shard: Shard, beside: _FilesBeside) -> Shard:
    """The writer opens the next file before it knows whether there is more to write."""
    files = beside.files
    is_closed = beside.metadata is not None if METADATA in files else INDEX in files
    if not is_closed or any(beside.counts) or beside.last_end:
        return shard
    note = empty_shard(shard.path, "the file is empty, as its writer intended")
    return shard.with_finding(replace(note, severity="note"))


def _with_type(shard: Shard, file: File, beside: _FilesBeside, settings: Settings) -> Shard:
    metadata = beside.metadata
    count = beside.last_end or (metadata.token_count if metadata else None)
    if metadata is None or metadata.width is None:
        return replace(shard, dtype=type_for_count(file, count, settings))
    width = fitting_width(file.size, count)
    if width is None or width != apparent_width(file, 0, settings.vocab):
        width = metadata.width
    return replace(shard, dtype=type_of_width(width, signed=False))


def _with_index(shard: Shard, file: File, beside: _FilesBeside) -> Shard:
    def bad_index(problem: str, state: FileState) -> Shard:
        place = [Example(byte_offset=max(state.size - 1, 0) // 8 * 8, file=state.path)]
        return distrusted(shard, found("bad-index", shard.path, problem, _RESTORE, place))

    if (state := beside.files.get(INDEX)) is None:
        message = "it has no index, so only delimiters can mark its documents"
        advice = "nanotron needs one only for the positions within documents"
        note = found("missing-index", shard.path, message, advice, severity="note")
        return shard.with_finding(note)
    if beside.impostor:
        return distrusted(shard, beside.impostor)
    if not state.size:
        return distrusted(shard, found("missing-index", shard.path, "its index is empty", _RESTORE))
    if (end := beside.last_end) is None:
        return bad_index(f"its index ends inside an entry, after {state.size:,} bytes", state)

    count, width = state.size // 8, shard.token_type.width
    shard = replace(shard, declared_documents=count)
    if end * width != file.size and end not in beside.counts:
        # With no witness, more tokens are likelier to have lost their entries than to be junk.
        goes_on = 0 < end * width < file.size and any(file.read(end * width, 1024))
        is_confirmed = file.size / width in beside.counts
        if is_confirmed or not 0 < end < MOST_TOKENS or (goes_on and file.size % width == 0):
            problem = f"its index ends at token {end:,}, but the file holds {shard.token_count:,}"
            return bad_index(problem, state)
    return replace(shard, index=OffsetIndex(state, count, count))


def _disagreement(shard: Shard, beside: _FilesBeside, token_count: int) -> Finding | None:
    """Any that has no fix comes first."""
    files, metadata = beside.files, beside.metadata
    if shard.mask and shard.mask.size != token_count:
        problem = f"has {counted(shard.mask.size, 'byte')} for {counted(token_count, 'token')}"
        return _bad_sidecar(shard, shard.mask, problem, "none", min(shard.mask.size, token_count))
    if METADATA in files and metadata is None:
        problem = "is not a tokenizer's name and two counts, on three lines"
        return _bad_sidecar(shard, files[METADATA], problem, "none")
    if metadata and metadata.token_count != token_count:
        problem = f"counts {counted(metadata.token_count, 'token')}, not {token_count:,}"
        return _bad_sidecar(shard, files[METADATA], problem, "lossless")
    if metadata and metadata.width not in (None, shard.token_type.width):
        problem = f"says {metadata.width} bytes per token, but they are {shard.token_type.name}"
        return _bad_sidecar(shard, files[METADATA], problem, "lossless")
    return None


def _bad_sidecar(shard: Shard, file: FileState, problem: str, fix: Fix, at: int = 0) -> Finding:
    message = f"{os.path.basename(file.path)} {problem}"
    advice = "restore that file from its source, or delete it if your loader does not need it"
    place = [Example(byte_offset=at, file=file.path)]
    return found("bad-sidecar", shard.path, message, advice, place, fix=fix)
