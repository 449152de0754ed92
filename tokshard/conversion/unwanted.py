"""The documents that `convert --dedup` and `--exclude` leave out."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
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
from tokshard.tokens.offsets import NOWHERE, Offsets, Spans

EXCLUDED, DUPLICATE = "excluded", "duplicate"


class LeftOut(NamedTuple):
    """Some documents of a shard: those that these tokens touch, and these rows of its index."""

    spans: Spans = Spans()
    rows: Offsets = NOWHERE


Unwanted = dict[str, dict[str, LeftOut]]  # by the reason, and then by the shard


def find_unwanted(
    dataset: Dataset, excluded: Dataset | None, reading: Reading, *, dedup: bool
) -> Unwanted:
    """A validation document is no copy of a training one. Only `excluded` keeps those apart."""
    own, other = dataset.series, excluded.series if excluded else ()
    shards = [each.shard for series in own for each in series.evidence]
    _require_documents([each for series in (*own, *other) for each in series.evidence])
    _require_alone([shard.path for shard in shards], dataset.job.sources[0].settings)
    found = {reason: defaultdict[int, list[Offsets]](list) for reason in (EXCLUDED, DUPLICATE)}

    def leave_out(reason: str, entries: LedgerRows, _: object = None) -> None:
        entries = entries.take(np.argsort(entries["shard"], kind="stable"))
        numbers, firsts = np.unique(entries["shard"], return_index=True)
        parts = np.split(entries["token_offset"], firsts[1:])
        for number, offsets in zip(numbers.tolist(), parts, strict=False):
            found[reason][number].append(offsets.copy())

    def on_leaks(entries: LedgerRows, _: object) -> None:
        leave_out(EXCLUDED, entries[~is_tiny(entries)])

    if other:
        sides = [True] * len(shards) + [False] * sum(len(series.evidence) for series in other)
        find_copies([*own, *other], reading, sides, lambda *_: None, on_leaks)
    if dedup:
        find_copies(own, reading, held_out(own), partial(leave_out, DUPLICATE), lambda *_: None)
    return {
        reason: {
            shards[n].path: LeftOut(Spans.at(np.unique(np.concatenate(parts))))
            for n, parts in by_shard.items()
        }
        for reason, by_shard in found.items()
    }


def _require_documents(members: Sequence[Evidence]) -> None:
    for shard, _, delimiter in members:
        is_marked = (
            shard.index.text_only if shard.index else delimiter and delimiter.source != "guess"
        )
        if shard.traits.is_for_training and not is_marked:
            raise TokshardError(
                f"{shard.path}: its document boundaries are not known for certain, so they cannot "
                "be compared; pass the delimiter with --eot"
            )


def _require_alone(paths: Sequence[str], settings: Settings) -> None:
    for path in paths:
        if settings.holds_labels(path) or any(map(is_offered, parallel_names(path))):
            raise TokshardError(
                f"{path}: runs parallel to another set, whose rows would no longer line up; remove "
                "the copies before you tokenise"
            )
