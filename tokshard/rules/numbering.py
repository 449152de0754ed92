"""Rules about the numbers in the names of a series: which shards should be there."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise

from tokshard.core.findings import Finding, found
from tokshard.core.names import Numbered, numbered
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.dataset.series import Listing

_NAMED_GAPS = 3
_MOST_LOST_FOR_EACH = 100  # worker that is left
_ADVICE = "copy, download or tokenise them again; if the gap is intended, pass --ignore shard-gap"
_NUMBER = re.compile("[0-9]+")
_WORKER = "part|rank|worker|node|proc|task|shard"
_WORKER_WORD = re.compile(rf"(?i)(?<![a-z])({_WORKER})[._-]?$")
_UNIT = re.compile(rf"(?i)(?!of|{_WORKER})[a-z]")  # as in 4k and 10B
_MONTH, _DAY = "(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
_DATE = re.compile(f"(19|20)[0-9]{{2}}({_MONTH}{_DAY}?)?|([0-9]{{2}})?{_MONTH}{_DAY}")
_PART_OF_A_WORD = re.compile(r"(?i)([a-z]|[0-9]\.)$")  # as in v2 and 0.2

# The numbers of ranks that had nothing to write, by their folder and what precedes the number.
Idle = Mapping[tuple[str, str], Collection[int]]
# Names that differ in their numbers, by what precedes an earlier number and a glob of the rest.
_Crews = dict[tuple[str, str], dict[int, Numbered]]


def gaps(
    series: Sequence[Shard], listing: Listing, idle: Idle, *, first: int | None
) -> Iterator[Finding]:
    """`first` is the number that the series should start from, if other shards show it."""
    names = [each for shard in series if (each := numbered(os.path.basename(shard.path)))]
    if not names:
        return
    folder, (before, digits, after) = os.path.dirname(series[0].path), names[0]
    scanned, name = {each.number for each in names}, names[0].at
    held = {each.number for each in listing.get((before, after), ())}
    held.update(idle.get((folder, before), ()))
    told, either_end = [], []
    if first is not None and first < min(scanned):
        scanned.add(first - 1)
    if total := re.match("-of-([0-9]+)", after):
        # They count from 0 or from 1, so all between these must be there, and one of these.
        last = max(int(total[1]), *scanned)
        if (scanned | held).isdisjoint((0, last)):
            told.append(f"{name(0)} or {name(last)}")
            ends = (Numbered("", digits, "").at(number) for number in (0, last))
            either_end.append(f"{before}{{{','.join(ends)}}}{after}")
        scanned |= {0, last}
    lowest, highest = min(scanned), max(scanned)
    numbers = sorted(number for number in scanned | held if lowest <= number <= highest)
    holes = _holes(numbers)
    absent = chain.from_iterable(holes)
    missing = len(told) + sum((hole.stop - hole.start) // hole.step for hole in holes)
    if not missing or (missing >= len(numbers) and not (_is_padded(digits) or total)):
        return
    yield found(
        "shard-gap",
        None,
        f"{folder or '.'} lacks {counted(missing, 'shard')} of a series: "
        + ", ".join([*told, *_named(holes, name)]),
        _ADVICE,
        count=missing,
        missing=(os.path.join(folder, each) for each in chain(either_end, map(name, absent))),
    )


def missing_workers(
    paths: Iterable[str], listing: Callable[[str], Listing], idle: Idle
) -> Iterator[Finding]:
    """Gaps in a number before the last, such as the 3 of part-03-00000. `paths` has each series."""
    by_folder: dict[str, list[str]] = {}
    for folder, name in map(os.path.split, paths):
        by_folder.setdefault(folder, []).append(name)
    for folder, names in by_folder.items():
        crews = {key: each for key, each in _crews(names).items() if len(each) > 1}
        on_disk = _crews(each[0].name for each in listing(folder).values()) if crews else {}
        for (before, pattern), workers in crews.items():
            present = {*workers, *on_disk.get((before, pattern), ())}
            present.update(idle.get((folder, before), ()))
            span = range(min(workers), max(workers) + 1)
            missing = span.stop - span.start - sum(each in span for each in present)
            if not (missing and _counts_workers(workers, present, missing)):
                continue
            taken = present | _taken_by_others(before, pattern, present, on_disk)
            if absent := [number for number in span if number not in taken]:
                first = workers[span.start]
                if any(each.after != first.after for each in workers.values()):
                    first = first._replace(after=pattern)
                numbers = (number for number in span if number in taken)
                holes = [hole for a, b in pairwise(numbers) if (hole := range(a + 1, b))]
                yield found(
                    "shard-gap",
                    None,
                    f"{folder or '.'} lacks every shard of {counted(len(absent), 'worker')}: "
                    + ", ".join(_named(holes, first.at)),
                    _ADVICE,
                    count=len(absent),
                    missing=(os.path.join(folder, first.at(number)) for number in absent),
                )


def idle_ranks(shards: Iterable[Shard]) -> Idle:
    """datatrove leaves 00003_unshuffled.ds, empty, in place of 00003_00000_doc_shuffled.ds."""
    idle: dict[tuple[str, str], set[int]] = {}
    for shard in shards:
        if not (shard.byte_count or shard.faults):
            folder, name = os.path.split(shard.path)
            if parts := numbered(name):
                idle.setdefault((folder, parts.before), set()).add(parts.number)
    return idle


def _crews(names: Iterable[str]) -> _Crews:
    crews: _Crews = {}
    for name in names:
        last = numbered(name)
        for match in _NUMBER.finditer(last.before if last else ""):
            worker = Numbered(name[: match.start()], match[0], name[match.end() :])
            key = worker.before, _NUMBER.sub("*", worker.after)
            crews.setdefault(key, {})[worker.number] = worker
    return crews


def _taken_by_others(before: str, pattern: str, own: set[int], crews: _Crews) -> set[int]:
    """One numbering may run through several languages or nodes. No number then occurs twice."""

    def kind(before: str, pattern: str) -> tuple[str, str]:
        return _NUMBER.sub("*", before), os.path.splitext(pattern)[1]

    ours = kind(before, pattern)
    others = (each for key, each in crews.items() if own.isdisjoint(each) and kind(*key) == ours)
    return set(chain.from_iterable(others))


def _counts_workers(workers: Mapping[int, Numbered], present: Collection[int], lost: int) -> bool:
    """And not dates, versions, sizes or lengths."""
    name = workers[min(workers)]
    if _UNIT.match(name.after) or all(_DATE.fullmatch(each.digits) for each in workers.values()):
        return False
    is_named, is_padded = _WORKER_WORD.search(name.before), _is_padded(name.digits)
    if not is_named and (_PART_OF_A_WORD.search(name.before) or not (0 in present or is_padded)):
        return False
    # Most may be lost with a node, but then some of the others are still neighbours.
    is_certain = (is_named or is_padded) and any(number + 1 in present for number in present)
    return lost < len(present) * (_MOST_LOST_FOR_EACH if is_certain else 1)


def _is_padded(digits: str) -> bool:
    return len(digits) > 2 and digits.startswith("0")


def _named(holes: Sequence[range], name: Callable[[int], str]) -> list[str]:
    told = [name(h[0]) + f" to {name(h[-1])}" * (h[0] != h[-1]) for h in holes[:_NAMED_GAPS]]
    return [*told[:-1], f"{told[-1]} and more"] if len(holes) > _NAMED_GAPS else told


def _holes(numbers: Sequence[int]) -> list[range]:
    # Numbers such as 0, 1000 and 2000 are offsets.
    step = math.gcd(*[b - a for a, b in pairwise(numbers)])
    step = step if step >= 10 and numbers[0] % step == 0 and len(numbers) > 2 else 1
    return [hole for a, b in pairwise(numbers) if (hole := range(a + step, b, step))]


def validation_heads(all_series: Sequence[Sequence[Shard]]) -> Iterator[Shard | None]:
    """For each series, the shard before it: llm.c's writer names its shard 0 for validation."""
    lone = {series[0].path: series[0] for series in all_series if len(series) == 1}
    for series in all_series:
        folder, name = os.path.split(series[0].path)
        parts = numbered(name)
        if parts is None or "train" not in parts.before or parts.number == 0:
            yield None
            continue
        zero = "0" * len(parts.digits)
        yield lone.get(
            os.path.join(folder, parts.before.replace("train", "val") + zero + parts.after)
        )


def usual_starts(all_series: Sequence[Sequence[Shard]]) -> Iterator[int | None]:
    """For each series, 0 if most of the other workers' series in its folder start from 0."""
    keys = [
        (os.path.dirname(s[0].path), re.sub("[0-9]+", "", os.path.basename(s[0].path)))
        for s in all_series
    ]
    firsts = [numbered(os.path.basename(series[0].path)) for series in all_series]
    from_zero = Counter(
        key for key, first in zip(keys, firsts, strict=True) if first and not first.number
    )
    counts = Counter(keys)
    return (0 if 2 * from_zero[key] > counts[key] else None for key in keys)


def orphans(
    series: Sequence[Shard], listing: Listing, companions: Callable[[str], list[str]]
) -> Iterator[Finding]:
    """Sidecars whose tokens are gone, if all the rest of their series was scanned."""
    folder, name = os.path.split(series[0].path)
    if (own := numbered(name)) is None:
        return
    kinds = filter(None, map(numbered, map(os.path.basename, companions(series[0].path))))
    sidecars = sorted(
        sidecar
        for kind in kinds
        if kind[:2] == own[:2]
        for sidecar in listing.get((kind.before, kind.after), ())
    )
    if not sidecars:
        return
    scanned = {os.path.basename(shard.path) for shard in series}
    if any(each.name not in scanned for each in listing.get((own.before, own.after), ())):
        return
    for sidecar in sidecars:
        if (tokens := own._replace(digits=sidecar.digits).name) not in scanned:
            scanned.add(tokens)
            message = f"there is {sidecar.name}, but no {tokens} beside it"
            advice = "restore the tokens, or delete what is left over"
            yield found("missing-data", os.path.join(folder, tokens), message, advice)
