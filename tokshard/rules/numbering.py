"""Rules about the numbers in the names of a series: which shards should be there."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from tokshard.core.findings import Finding, found
from tokshard.core.names import numbered
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.dataset.series import Listing

_NAMED_GAPS = 3


def gaps(series: Sequence[Shard], listing: Listing, *, first: int | None) -> Iterator[Finding]:
    """`first` is the number that the series should start from, if other shards show it."""
    names = [each for shard in series if (each := numbered(os.path.basename(shard.path)))]
    if not names:
        return
    before, digits, after = names[0]
    scanned, name = {each.number for each in names}, names[0].at
    held = {each.number for each in listing.get((before, after), ())}
    told = []
    if first is not None and first < min(scanned):
        scanned.add(first - 1)
    if total := re.match("-of-([0-9]+)", after):
        # They count from 0 or from 1, so all between these must be there, and one of these.
        last = max(int(total[1]), *scanned)
        if (scanned | held).isdisjoint((0, last)):
            told.append(f"{name(0)} or {name(last)}")
        scanned |= {0, last}
    lowest, highest = min(scanned), max(scanned)
    numbers = sorted(number for number in scanned | held if lowest <= number <= highest)
    holes = _holes(numbers)
    missing = len(told) + sum((hole.stop - hole.start) // hole.step for hole in holes)
    is_padded = len(digits) > 2 and digits.startswith("0")
    if not missing or (missing >= len(numbers) and not (is_padded or total)):
        return
    told += [name(h[0]) + f" to {name(h[-1])}" * (h[0] != h[-1]) for h in holes[:_NAMED_GAPS]]
    yield found(
        "shard-gap",
        None,
        f"{os.path.dirname(series[0].path) or '.'} lacks {counted(missing, 'shard')} of a series: "
        f"{', '.join(told)}{' and more' * (len(holes) > _NAMED_GAPS)}",
        "copy, download or tokenise them again; if the gap is intended, pass --ignore shard-gap",
        count=missing,
    )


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
