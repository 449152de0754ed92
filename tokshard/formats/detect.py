"""From a path to a `Shard`: a suffix makes a file a candidate, and its content decides."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokshard.core.errors import MisreadError, TokshardError
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped, Traits
from tokshard.core.wording import unknown
from tokshard.formats import (
    arrow,
    containers,
    datatrove,
    litdata,
    litpkds,
    llmc,
    llmc_eval,
    mds,
    npy,
    olmo,
    pairs,
    parquet,
    raw,
)
from tokshard.formats.base import Format
from tokshard.formats.common.findings import empty_shard
from tokshard.formats.common.foreign import stand_in
from tokshard.formats.common.likeness import require_likeness
from tokshard.formats.common.offsets import OffsetIndex
from tokshard.formats.jsonl import TEXT_FORMAT
from tokshard.formats.megatron.index import MegatronIndex
from tokshard.storage.files import open_file
from tokshard.storage.local import File

# The first that claims a file gets it.
_IN_ORDER = (
    *(
        module.FORMAT
        for module in (parquet, arrow, mds, litdata, datatrove, olmo, npy, litpkds, llmc_eval)
    ),
    *pairs.FORMATS,
    llmc.FORMAT,
    raw.FORMAT,
)
FORMATS: dict[str, Format] = {each.traits.name: each for each in _IN_ORDER}
TARGETS = sorted(each.traits.name for each in (*_IN_ORDER, TEXT_FORMAT) if each.is_target)
INDEX_SUFFIXES = tuple({each.naming.index: None for each in _IN_ORDER if each.naming.index})
# Each is a dataclass of its file and some numbers, so the scan cache can keep it.
SIMPLE_INDEXES: dict[str, Any] = {each.__name__: each for each in (MegatronIndex, OffsetIndex)}
UNKNOWN_TRAITS = raw.TRAITS


def find_format(name: str) -> Format:
    if name not in FORMATS:
        raise TokshardError(unknown("format", name, FORMATS))
    return FORMATS[name]


def format_of(shard: Shard) -> Format:
    return FORMATS[shard.traits.name]


def open_shard(path: str, settings: Settings, *, thoroughly: bool = False) -> Shard | Skipped:
    """Reads headers only, unless `thoroughly`. Damage is in the findings; only I/O raises."""
    with open_file(path) as file:
        opened = _open(file, settings, thoroughly=thoroughly)
        if isinstance(opened, Skipped) or path.endswith(INDEX_SUFFIXES):
            return opened
        if file.size:
            cause = stand_in(file, opened.dtype, path, is_encoded=opened.decoder is not None)
        else:
            is_explained = opened.has("empty-shard", "missing-data")
            cause = None if is_explained else empty_shard(path, "the file is empty")
        if cause:
            opened = Shard(path, opened.traits, companions=(*opened.files,), findings=(cause,))
        elif _is_undescribed(opened) and settings.format != raw.TRAITS.name:
            opened = require_likeness(opened, file, settings)
        if opened.extents:
            return opened
        return replace(opened, companions=(file.state, *opened.companions))


def _is_undescribed(shard: Shard) -> bool:
    """Whether nothing but its contents can show that it holds tokens."""
    is_alone = len(shard.extents) == 1 and not shard.companions
    return is_alone and (not shard.traits.declares_size or shard.has("missing-index"))


def _open(file: File, settings: Settings, *, thoroughly: bool) -> Shard | Skipped:
    if kind := npy.holds_no_integers(file):
        return Skipped(file.path, kind)
    stated = find_format(settings.format) if settings.format else None
    detected = next(format for format in FORMATS.values() if format.claims(file))
    if detected.open_thoroughly and stated is not raw.FORMAT:
        if not thoroughly:
            with suppress(MisreadError):
                return detected.open(file, settings)
        return detected.open_thoroughly(file, settings)
    chosen = detected if stated is None or file.path.endswith(INDEX_SUFFIXES) else stated
    other: Shard | Skipped | None = containers.recognise(file)
    if other is None and chosen.open is not detected.open:
        other = detected.open(file, settings)
    if isinstance(other, Skipped) and stated is not raw.FORMAT:
        return other
    opened = ((thoroughly and chosen.open_thoroughly) or chosen.open)(file, settings)
    if other and isinstance(opened, Shard) and (kind := _overruled_kind(opened, other)):
        return opened.perhaps_misread(f"leave --format out, since the file is {kind}")
    return opened


def _overruled_kind(shard: Shard, detected: Shard | Skipped) -> str | None:
    """What `--format` has overruled, if writing the shard in that format would ruin it."""
    if isinstance(detected, Skipped):
        return detected.reason
    is_certain = detected.traits.declares_size and not detected.has("bad-magic", "missing-index")
    is_certain |= format_of(detected).open_thoroughly is not None
    is_read_alike = detected.extents == shard.extents and not detected.companions
    return f"in the format {detected.traits.name}" if is_certain and not is_read_alike else None


def reopen_like(shard: Shard, siblings: Traits, settings: Settings) -> Shard | Skipped:
    """For a shard whose size nothing declares, in a series where that is the rule."""
    if shard.has("not-token-data") and not shard.extents:
        return replace(shard, traits=siblings)
    if shard.traits.name == siblings.name:
        return format_of(shard).among_siblings(shard)
    reopened = open_shard(shard.path, replace(settings, format=siblings.name))
    if isinstance(reopened, Skipped):
        return reopened
    # The series chose this format, so no mistaken --format explains what is wrong with it.
    findings = (
        replace(each, explained_by=None) if each.rule == "missing-index" else each
        for each in reopened.findings
    )
    return replace(reopened, findings=tuple(findings))
