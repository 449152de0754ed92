"""Which sources go into each series of a conversion, and in what form; or why they cannot."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokshard.conversion.streams import Stream, streams_of
from tokshard.conversion.target import Label, Target, label_of
from tokshard.core.delimiter import Delimiter, Position
from tokshard.core.dtypes import TokenType
from tokshard.core.errors import TokshardError
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import Summary
from tokshard.dataset.members import Evidence
from tokshard.dataset.model import Dataset, Series
from tokshard.dataset.roots import common_folder
from tokshard.rules.convention import delimiting, documents_without
from tokshard.rules.cuts import are_pieces_of_a_stream
from tokshard.rules.series import judge_tokens
from tokshard.storage.journal import logged_drops
from tokshard.tokens.source import TokenSource


class Group(NamedTuple):
    """What goes into one series of the result."""

    label: str
    streams: list[Stream]
    dtype: TokenType
    position: Position | None  # None leaves the tokens as they are
    has_documents: bool
    ids: range
    has_masks: bool

    @property
    def shards(self) -> list[Shard]:
        return [shard for stream in self.streams for shard in stream.shards]

    @property
    def token_count(self) -> int:
        return sum(shard.token_count for shard in self.shards)


def make_groups(dataset: Dataset, settings: Settings, target: Target) -> list[Group]:
    top = common_folder([*dataset.outcomes] or ["."], ())
    found: list[tuple[Label, list[Stream]]] = []
    kinds = defaultdict[str, set[str]](set)
    listed = {path for stock in dataset.stocks for path in stock.paths}
    splits = {
        path: split
        for inventory, paths in dataset.stocks
        for path in paths
        if (split := inventory.split_in(os.path.dirname(path)))
    }
    for series, streams in _streams(dataset):
        path, traits = next(iter(series.members)), streams[0].shards[0].traits
        is_numbered = len(series.members) > 1 or traits.documents_cross_files
        # These writers number even a lone file.
        is_numbered |= path in listed or (traits.is_table and "-of-0" in os.path.basename(path))
        label = label_of(path, top, target, numbered=is_numbered, split=splits.get(path))
        found.append((label, streams))
        kinds[label.usual].add(label.apart)
    labelled: dict[str, list[Stream]] = {}
    for (usual, apart), streams in found:
        name = usual if len(kinds[usual]) == 1 else apart
        labelled.setdefault(name, []).extend(streams)
    groups = [_group(label, members, settings, target) for label, members in labelled.items()]
    _require_in_step(groups, settings, target)
    return groups


def _require_in_step(groups: Sequence[Group], settings: Settings, target: Target) -> None:
    """Labels may be masked where their inputs have the delimiter, and then none can move."""
    members = [(each, group) for group in groups for s in group.streams for each in s.members]
    moves = any(m.delimiter and g.position not in (None, m.delimiter.position) for m, g in members)
    for member, group in members:
        changes = moves or (group.position and not target.is_indexed)
        if changes and settings.holds_labels(member.shard.path) and not _all_have_it(member):
            raise TokshardError(
                f"{member.shard.path}: some rows of labels lack the delimiter, so moving or adding "
                "it would put them out of step with their inputs; pass --eot-position keep"
            )


def _all_have_it(member: Evidence) -> bool:
    if (delimiter := member.delimiter) is None:
        return False
    source = TokenSource.of(member.shard)
    for rows in member.shard.index.rows() if member.shard.index else ():
        edges = np.unique(rows.edges)
        places = edges[:-1] if delimiter.position == "start" else edges[1:] - 1
        if not source.equals(places, delimiter.id).all():
            return False
    return True


def _streams(dataset: Dataset) -> Iterator[tuple[Series, list[Stream]]]:
    """For each series that has tokens to train on."""

    @functools.cache
    def repaired_cuts(folder: str) -> dict[str, int]:
        return {drop["file"]: drop["token_offset"] for drop in logged_drops(folder, "truncated")}

    def having(rule: str) -> set[str | None]:
        return {finding.path for finding in findings if finding.rule == rule}

    def is_cut(shard: Shard) -> bool:
        folder, name = os.path.split(shard.path)
        is_repaired = shard.token_count <= repaired_cuts(folder).get(name, 0)
        return is_repaired or shard.path in unfinished

    findings = [
        f for series in dataset.series for own in judge_tokens(series).values() for f in own
    ]
    has_labels = any(dataset.settings_of(path).holds_labels(path) for path in dataset.members)
    unfinished, capped = having("unfinished-document"), having("length-cap")

    for series in dataset.series:
        if members := [
            Evidence(
                shard,
                summary,
                _marking(summary, delimiter),
            )
            for shard, summary, delimiter in series.evidence
            if shard.traits.is_for_training
        ]:
            streams = streams_of(members, is_cut)
            yield (
                series,
                [
                    s._replace(keeps_lengths=has_labels or s.shards[0].path in capped)
                    for s in streams
                ],
            )


def _marking(summary: Summary, delimiter: Delimiter | None) -> Delimiter | None:
    if delimiter is None or delimiter.source == "guess":
        return None
    seen = delimiting(summary, delimiter.id)
    # In packed rows it marks documents, but not those of the index.
    is_packed = 2 * documents_without(seen, delimiter.position).total > seen.documents
    return None if is_packed else delimiter


def _group(label: str, members: list[Stream], settings: Settings, target: Target) -> Group:
    sources = [source for stream in members for source in stream.members]
    shards = [source.shard for source in sources]
    first, delimiter = shards[0], sources[0].delimiter
    kinds = {(each.delimiter and each.delimiter.id, _has_images(each.shard)) for each in sources}
    if len(kinds) > 1:
        raise TokshardError(
            f"{first.path}: the shards that would make up {label} differ in their delimiter or "
            "modes; pass --eot, or convert them separately"
        )
    if _has_images(first) and not target.rewriting.holds_sequences:
        raise TokshardError(
            f"{first.path}: holds image data, which only its own index can separate from the tokens"
        )
    are_indexed = all(shard.index for shard in shards)
    has_documents = delimiter is not None or (target.is_indexed and are_indexed)
    position = None
    if target.is_text:
        if not (has_documents or settings.eot == "none"):
            raise TokshardError(
                f"{first.path}: nothing marks its documents; pass the delimiter with --eot"
            )
    elif delimiter is None:
        if not _can_do_without_delimiter(members, has_documents, settings, target):
            if first.index and are_pieces_of_a_stream(sources[0].summary):
                raise TokshardError(
                    f"{first.path}: its rows are packed, and are no documents; pass --eot none to "
                    "copy the tokens as they are"
                )
            raise TokshardError(
                f"{first.path}: its document delimiter is not known for certain; pass --eot ID, or "
                "--eot none to copy the tokens as they are"
            )
    elif delimiter.id == settings.bos:  # it is on both sides already
        if (target.is_indexed or target.seed is not None) and not are_indexed:
            raise TokshardError(
                f"{first.path}: one id both opens and closes its documents; first keep one of each "
                "pair with tokshard repair --fix eot-doubled, without --bos"
            )
    elif target.position != "keep":
        position = target.position or target.traits.delimiter_position
    ids = _ids_in(sources)
    dtype = _choose_type(shards, ids, settings, target)
    has_masks = not target.is_text and _carries_masks(shards, target)
    return Group(label, members, dtype, position, has_documents, ids, has_masks)


def _has_images(shard: Shard) -> bool:
    return shard.index is not None and not shard.index.text_only


def _can_do_without_delimiter(
    members: list[Stream], has_documents: bool, settings: Settings, target: Target
) -> bool:
    must_cut = target.seed is not None or (target.is_indexed and settings.eot != "none")
    if must_cut and not has_documents:
        return False
    if target.position == "keep" or settings.eot == "none":
        return True
    # Otherwise only if no delimiter has to move, and no two pieces of documents would meet.
    is_alike = all(shard.traits == target.traits for each in members for shard in each.shards)
    is_seamless = target.is_indexed or all(stream.follows for stream in members[1:])
    return target.position is None and (has_documents or is_alike) and is_seamless


def _carries_masks(shards: list[Shard], target: Target) -> bool:
    """A mask is left behind only if it masks nothing."""
    if target.rewriting.mask_writer and all(shard.mask for shard in shards):
        return True
    for shard in shards:
        flags = TokenSource.of_masks(shard).chunks(0, shard.token_count)
        if shard.mask and not all(chunk.all() for _, chunk in flags):
            cause = f"would be lost in {target.traits.name}; --to datatrove keeps it"
            if target.rewriting.mask_writer:
                cause = "others of its series lack; restore theirs"
            raise TokshardError(
                f"{shard.path}: has a loss mask, which {cause}; or, to train on every token, "
                f"move {os.path.basename(shard.mask.path)} away"
            )
    return False


def _ids_in(sources: list[Evidence]) -> range:
    ids = [bound for each in sources for bound in (each.summary.lowest, each.summary.highest)]
    ids += [each.delimiter.id for each in sources if each.delimiter]
    return range(min(ids), max(ids) + 1)


def _choose_type(shards: list[Shard], ids: range, settings: Settings, target: Target) -> TokenType:
    own, types = shards[0], target.rewriting.types
    ids = range(ids.start, max(ids.stop, settings.written_ids or 0))
    if _has_images(own):
        choices = [target.dtype or own.token_type]
        for shard in shards:
            if shard.dtype not in choices:  # image data fills the whole type
                raise TokshardError(
                    f"{shard.path}: holds image data, so its type cannot change to "
                    f"{choices[0].name}; convert it by itself, without --to-dtype"
                )
    elif target.dtype:
        choices = [target.dtype]
    else:
        choices = [*dict.fromkeys(dtype for dtype in (own.token_type, *types) if dtype in types)]
    for dtype in choices:
        if dtype.holds(ids.start) and dtype.holds(ids[-1]):
            return dtype
    tried = " or ".join(dtype.name for dtype in choices)
    raise TokshardError(
        f"{own.path}: ids from {ids.start} to {ids[-1]} do not fit {tried}; choose another "
        "--to-dtype or --to"
    )
