"""The documents that `convert --drop` leaves out: those that a list of places names."""

import functools
import os
from array import array
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tokshard.conversion.unwanted import LeftOut
from tokshard.core.errors import TokshardError
from tokshard.core.findings import Finding
from tokshard.dataset.discovery import real_path
from tokshard.dataset.model import Dataset
from tokshard.dataset.roles import label_pairs, parallel_names
from tokshard.formats.names import token_file
from tokshard.records.places import Place, read_places, shard_hash
from tokshard.storage.paths import is_offered
from tokshard.tokens.documents import Documents
from tokshard.tokens.offsets import Spans, between

LISTED = "listed"
# A set with these errors may be converted, if the list takes out all that they have found.
_CURED = ("out-of-vocab", "zero-fill", "tokenizer-exceeds-model", "eot-missing")


class _ShardPlaces(NamedTuple):
    starts: "array[int]"
    stops: "array[int]"
    documents: "array[int]"  # of the places that have no token
    rules: Counter[str]


class DropList:
    def __init__(self, paths: Sequence[str], dataset: Dataset) -> None:
        self._dataset, self._members = (
            dataset,
            {each.shard.path: each for each in dataset.members.values()},
        )
        self._by_real_path = {real_path(path): path for path in self._members}
        self._hash_of = functools.cache(lambda path: shard_hash(self._members[path].shard))
        self._places: dict[str, _ShardPlaces] = {}
        for path in paths:
            self._read(path)

    def cures(self, finding: Finding) -> bool:
        places = self._places.get(finding.path or "")
        return (
            finding.rule in _CURED
            and places is not None
            and places.rules[finding.rule] >= finding.count
        )

    def dropped(self) -> dict[str, LeftOut]:
        """By the shard. One that runs row by row beside another loses the same rows."""
        dropped = {path: self._left_out(path, places) for path, places in self._places.items()}
        settings = self._dataset.job.sources[0].settings
        pairs = label_pairs(self._members, settings)
        for path in [*dropped]:
            group = {
                path,
                *(
                    each
                    for pair in pairs.items()
                    if pairs.get(path, path) == pair[1]
                    for each in pair
                ),
            }
            group |= {each for each in parallel_names(path) if each in self._members}
            for other in filter(is_offered, parallel_names(path)):
                if real_path(other) not in self._by_real_path:
                    raise TokshardError(
                        f"{path}: runs parallel to {other}; name both, to drop the same rows"
                    )
            if len(group) > 1 or settings.holds_labels(path):
                self._require_rows(group)
                rows = np.unique(
                    np.concatenate([dropped[each].rows for each in group if each in dropped])
                )
                dropped |= dict.fromkeys(group, LeftOut(rows=rows))
        return dropped

    def _require_rows(self, group: Collection[str]) -> None:
        counts = {
            index and index.document_count
            for path in group
            for index in [self._members[path].shard.index]
        }
        if len(counts) > 1 or None in counts or len(group) < 2:
            raise TokshardError(
                f"{min(group)}: its rows cannot be matched with those of its inputs or labels; "
                "name them all, each with its index"
            )

    def _read(self, path: str) -> None:
        find, lines, used = functools.cache(partial(self._shard_of, path)), 0, 0
        for place in read_places(path):
            if place.path is None or (place.document is None and place.token_offset is None):
                continue  # a finding about a whole file or set
            lines += 1
            if own := find(place.path, place.shard_hash):
                self._add(path, own, place)
                used += 1
        if lines and not used:
            raise TokshardError(f"{path}: names none of these shards; check the list and the paths")

    def _shard_of(self, list_path: str, named: str, digest: str | None) -> str | None:
        """None for a shard of another set. A set that has moved is known by its hashes."""
        own = self._by_real_path.get(real_path(token_file(named)))
        if own and digest in (None, self._hash_of(own)):
            return own
        namesakes = [
            each for each in self._members if os.path.basename(each) == os.path.basename(named)
        ]
        if not own and (
            moved := next((each for each in namesakes if self._hash_of(each) == digest), None)
        ):
            return moved
        if own or not is_offered(named):
            cause = "has changed since" if own else "is not here, nor is a copy of it"
            raise TokshardError(
                f"{list_path}: was made from other bytes: {named} {cause}; make the list again"
            )
        return None

    def _add(self, list_path: str, path: str, place: Place) -> None:
        shard, offset = self._members[path].shard, place.token_offset
        places = self._places.setdefault(
            path, _ShardPlaces(array("q"), array("q"), array("q"), Counter())
        )
        places.rules[place.rule] += 1
        if place.document is not None and (offset is None or (shard.index and not place.length)):
            if (
                not 0
                <= place.document
                < (shard.index.document_count if shard.index else shard.token_count)
            ):
                raise _beyond(list_path, path, f"document {place.document:,}")
            places.documents.append(place.document)
        elif offset is not None:
            if not 0 <= offset < shard.token_count:
                raise _beyond(list_path, path, f"token {offset:,}")
            places.starts.append(offset)
            places.stops.append(min(offset + max(place.length or 1, 1), shard.token_count))

    def _left_out(self, path: str, places: _ShardPlaces) -> LeftOut:
        shard, _, delimiter = self._members[path]
        starts, stops, numbers = (np.array(each, np.int64) for each in places[:3])
        if not (shard.index or (delimiter and delimiter.source != "guess")):
            raise TokshardError(
                f"{path}: its documents are not known for certain; pass the delimiter with --eot"
            )
        # Sorted apart, overlapping spans still say which ranges they touch.
        spans, documents, numbers = (
            Spans(np.sort(starts), np.sort(stops)),
            Documents.of(shard, delimiter),
            np.unique(numbers),
        )
        if shard.index:
            touched = (
                b.first_row + np.flatnonzero(spans.touch(b.edges)) for b in documents.batches()
            )
            return LeftOut(rows=np.unique(np.concatenate([numbers, *touched])))
        first = 0
        for edges in documents.edges() if len(numbers) else ():
            here = numbers[between(numbers, first, first + len(edges) - 1)]
            spans, first = spans.joined(Spans.at(edges[here - first])), first + len(edges) - 1
        if len(numbers) and numbers[-1] >= first:
            raise _beyond("the list", path, f"document {numbers[-1]:,}")
        return LeftOut(spans)


def _beyond(list_path: str, path: str, place: str) -> TokshardError:
    return TokshardError(f"{list_path}: {path} has no {place}; make the list again")
