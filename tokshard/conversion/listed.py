"""The documents that `convert --drop` leaves out: those that a list of places names."""

import functools
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tokshard.conversion.unwanted import LeftOut
from tokshard.core.errors import TokshardError
from tokshard.core.findings import Finding
from tokshard.dataset.chains import chains_of
from tokshard.dataset.discovery import real_path
from tokshard.dataset.members import Member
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
        self._by_name = defaultdict[str, list[str]](list)
        for path in self._members:
            self._by_name[os.path.basename(path)].append(path)
        self.rules = Counter[str]()  # how many of the places each has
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
        for chain in chains_of(series.shards for series in self._dataset.series):
            if len(chain) > 1:
                _whole_documents([self._members[shard.path] for shard in chain], dropped)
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
        find, lines, used = functools.cache(partial(self._shards_of, path)), 0, 0
        strangers, has_moved = set[str](), False
        for place in read_places(path):
            if place.path is None or (place.document is None and place.token_offset is None):
                continue  # a finding about a whole file or set
            own, is_a_copy = find(place.path, place.shard_hash)
            for each in own:
                self._add(path, each, place)
            strangers.update(() if own else [place.path])
            self.rules[place.rule or "no rule"] += bool(own)
            lines, used, has_moved = lines + 1, used + bool(own), has_moved or is_a_copy
        if lines and not used:
            raise TokshardError(f"{path}: names none of these shards; check the list and the paths")
        # In a copy of the listed set, a shard of the same name must be a copy too.
        for namesake in (
            each for named in strangers if has_moved for each in self._namesakes(named)
        ):
            if namesake not in self._places:
                raise _other_bytes(path, f"{namesake} differs from the shard that it lists")

    def _namesakes(self, named: str) -> list[str]:
        return self._by_name.get(os.path.basename(named), [])

    def _shards_of(self, list_path: str, named: str, digest: str | None) -> tuple[list[str], bool]:
        """None for a shard of another set. Also whether they are known only by their hash."""
        if own := self._by_real_path.get(real_path(token_file(named))):
            if digest not in (None, self._hash_of(own)):
                raise _other_bytes(list_path, f"{named} has changed since")
            return [own], False
        copies = [each for each in self._namesakes(named) if self._hash_of(each) == digest]
        if not (copies or is_offered(named)):
            raise _other_bytes(list_path, f"{named} is not here, nor is a copy of it")
        return copies, bool(copies)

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


def _other_bytes(list_path: str, cause: str) -> TokshardError:
    return TokshardError(f"{list_path}: was made from other bytes: {cause}; make the list again")


def _whole_documents(chain: Sequence[Member], dropped: dict[str, LeftOut]) -> None:
    """Adds the other pieces of those that cross shards, which a conversion may not join."""
    pieces = list[tuple[str, int, int]]()

    def settle() -> None:
        own = [(path, np.array(edges)) for path, *edges in pieces if edges[0] < edges[1]]
        if any(dropped[path].spans.touch(edges)[0] for path, edges in own if path in dropped):
            for path, edges in own:
                spans = dropped.get(path, LeftOut()).spans
                dropped[path] = LeftOut(spans.joined(Spans.at(edges[:1])))

    for shard, summary, delimiter in chain:
        if not (summary and delimiter and (outer := summary.outer_delimiters)):
            pieces.append((shard.path, 0, shard.token_count))
            continue
        closes = delimiter.position == "end"
        pieces.append((shard.path, 0, outer[0] + closes))
        settle()
        pieces = [(shard.path, outer[1] + closes, shard.token_count)]
    settle()


def _beyond(list_path: str, path: str, place: str) -> TokshardError:
    return TokshardError(f"{list_path}: {path} has no {place}; make the list again")
