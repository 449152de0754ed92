"""The documents that `convert --dedup` and `--exclude` leave out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokshard.core.errors import TokshardError
from tokshard.core.settings import Settings
from tokshard.dataset.members import Evidence
from tokshard.dataset.model import Dataset
from tokshard.dataset.roles import held_out, parallel_names
from tokshard.judge.duplicate_documents import find_copies, is_tiny
from tokshard.reading.reading import Reading
from tokshard.records.ledger import LedgerRows
from tokshard.storage.paths import is_offered
from tokshard.tokens.offsets import Offsets


class Unwanted(NamedTuple):
    offsets: dict[str, Offsets]  # by shard: a token of each document, ascending
    copies: int
    excluded: int


def find_unwanted(
    dataset: Dataset, excluded: Dataset | None, reading: Reading, *, dedup: bool
) -> Unwanted:
    """A validation document is no copy of a training one. Only `excluded` keeps those apart."""
    own, other = dataset.series, excluded.series if excluded else ()
    shards = [each.shard for series in own for each in series.evidence]
    _require_documents([each for series in (*own, *other) for each in series.evidence])
    _require_alone([shard.path for shard in shards], dataset.job.sources[0].settings)
    found: list[list[Offsets]] = [[] for _ in shards]

    def leave_out(entries: LedgerRows, _: object = None) -> None:
        entries = entries.take(np.argsort(entries["shard"], kind="stable"))
        numbers, firsts = np.unique(entries["shard"], return_index=True)
        for number, offsets in zip(
            numbers, np.split(entries["token_offset"], firsts[1:]), strict=False
        ):
            found[number].append(offsets.copy())

    def count() -> int:
        for parts in found:
            parts[:] = [np.unique(np.concatenate([np.empty(0, np.int64), *parts]))]
        return sum(len(parts[0]) for parts in found)

    if other:
        sides = [True] * len(shards) + [False] * sum(len(series.evidence) for series in other)
        find_copies(
            [*own, *other], reading, sides, lambda *_: None, lambda e, _: leave_out(e[~is_tiny(e)])
        )
    excluded_count = count()
    if dedup:
        find_copies(own, reading, held_out(own), leave_out, lambda *_: None)
    copies = count() - excluded_count
    offsets = {shard.path: parts[0] for shard, parts in zip(shards, found, strict=True)}
    return Unwanted(offsets, copies, excluded_count)


def _require_documents(members: Sequence[Evidence]) -> None:
    for shard, _, delimiter in members:
        is_marked = (
            shard.index.text_only if shard.index else delimiter and delimiter.source != "guess"
        )
        if shard.traits.is_for_training and not is_marked:
            raise TokshardError(
                f"{shard.path}: nothing marks its documents of text for certain, so they cannot be "
                "compared; give the delimiter with --eot"
            )


def _require_alone(paths: Sequence[str], settings: Settings) -> None:
    for path in paths:
        if settings.holds_labels(path) or any(map(is_offered, parallel_names(path))):
            raise TokshardError(
                f"{path}: runs parallel to another set, whose rows would no longer fit; remove "
                "the copies before you tokenise"
            )
