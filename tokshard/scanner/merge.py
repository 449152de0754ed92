"""Joining the summaries of neighbouring ranges. The result is the same wherever they were cut."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tokshard.core.findings import MAX_EXAMPLES
from tokshard.core.summary import (
    CONSTANT_RUN_TOKENS,
    NAMED_IDS,
    SHORTEST_RANKED_IN_STREAM,
    ZERO_FILL_BYTES,
    BadIds,
    Delimiting,
    Longest,
    Openings,
    Run,
    Runs,
    Spot,
    Summary,
    Suspects,
    Tally,
)


class RunLimits(NamedTuple):
    """Which runs are worth a tally."""

    width: int
    zero_id: int  # the id that zero bytes stand for
    expected_ids: frozenset[int]  # padding and the like

    @property
    def shortest(self) -> int:
        # A hole that begins inside a token covers one whole token fewer.
        return min(CONSTANT_RUN_TOKENS, ZERO_FILL_BYTES // self.width - 1)

    def counts(self, run: Run) -> bool:
        is_long = run.stop - run.start >= CONSTANT_RUN_TOKENS or self.is_zero_fill(run)
        return is_long and run.token not in self.expected_ids

    def is_zero_fill(self, run: Run) -> bool:
        missing = ZERO_FILL_BYTES - (run.stop - run.start) * self.width
        if run.token != self.zero_id or not 0 < missing <= self.width:
            return run.token == self.zero_id and missing <= 0
        before, after = (
            ((value - self.zero_id) % 256**self.width).to_bytes(self.width, "little")
            for value in (run.before, run.after)
        )
        return 2 * self.width - len(before.rstrip(b"\0")) - len(after.lstrip(b"\0")) >= missing


def merge(left: Summary, right: Summary, limits: RunLimits, *, indexed: bool) -> Summary:
    # Without an index, documents are numbered by the delimiters seen so far.
    shift = 0 if indexed else next((seen.occurrences for seen in left.candidates.values()), 0)
    before, after, longest = left.outer_delimiters, right.outer_delimiters, left.longest
    if before and after and (length := after[0] - before[1]) >= SHORTEST_RANKED_IN_STREAM:
        longest = _merge_longest(longest, Longest(length, 1, starts=(before[1] + 1,)))
    return Summary(
        lowest=min(left.lowest, right.lowest),
        highest=max(left.highest, right.highest),
        bad_ids=_merge_bad_ids(left.bad_ids, right.bad_ids, shift),
        runs=merge_runs(left.runs, right.runs, limits, shift),
        candidates={
            token: _merge_delimiting(seen, right.candidates[token])
            for token, seen in left.candidates.items()
        },
        zero_length_documents=add(left.zero_length_documents, right.zero_length_documents),
        odd_length_documents=left.odd_length_documents + right.odd_length_documents,
        beyond_model=_merge_suspects(left.beyond_model, right.beyond_model, shift),
        unassigned=_merge_suspects(left.unassigned, right.unassigned, shift),
        openers=(left.openers + right.openers)[:MAX_EXAMPLES],
        block_hashes=left.block_hashes + right.block_hashes,
        openings=_merge_openings(left.openings, right.openings, shift),
        longest=_merge_longest(longest, right.longest),
        outer_delimiters=(before[0], after[1]) if before and after else before or after,
        echoes=left.echoes + right.echoes,
    )


def add(left: Tally, right: Tally, document_shift: int = 0) -> Tally:
    if right.last is None:
        return left
    *first, last = (
        spot._replace(document=spot.document + document_shift)
        for spot in (*right.first[: MAX_EXAMPLES - len(left.first)], right.last)
    )
    return Tally(left.total + right.total, (*left.first, *first), last)


def merge_runs(left: Runs | None, right: Runs | None, limits: RunLimits, shift: int) -> Runs | None:
    if right is None:
        return left
    head, tail = (
        run._replace(delimiters_before=run.delimiters_before + shift)
        for run in (right.head, right.tail)
    )
    runs = _append_run(left, head, limits)
    return runs if tail == head else _plus(_append_run(runs, tail, limits), right, shift)


def join(left: Run, right: Run) -> Run | None:
    is_one = (left.stop, left.token) == (right.start, right.token)
    return left._replace(stop=right.stop, after=right.after) if is_one else None


def _append_run(runs: Runs | None, run: Run, limits: RunLimits) -> Runs:
    if runs is None:
        return Runs(run, run)
    tail, is_alone = runs.tail, runs.tail == runs.head
    if joined := join(tail, run):
        return runs._replace(head=joined if is_alone else runs.head, tail=joined)
    return (runs if is_alone else tallied(runs, [tail], limits))._replace(tail=run)


def close_runs(runs: Runs, limits: RunLimits) -> Runs:
    """At the ends of a shard, where the first and last run can go on no further."""
    if runs.tail != runs.head and limits.counts(runs.tail):
        runs = tallied(runs, [runs.tail], limits)
    if not limits.counts(runs.head):
        return runs
    return _plus(tallied(Runs(runs.head, runs.tail), [runs.head], limits), runs)


def tallied(runs: Runs, more: Iterable[Run], limits: RunLimits) -> Runs:
    """With those of `more` that count. They may be very many, so few are made into spots."""
    zero_fills, constant = _Alike(), _Alike()
    for run in filter(limits.counts, more):
        (zero_fills if run.token == limits.zero_id and limits.is_zero_fill(run) else constant).add(
            run
        )
    if not (zero_fills.count or constant.count):
        return runs
    tallies = zero_fills.tally(), zero_fills.tokens, constant.tally(), constant.tokens
    return _plus(runs, Runs(runs.head, runs.tail, *tallies))


class _Alike:
    def __init__(self) -> None:
        self.count = self.tokens = 0
        self._first: list[Run] = []

    def add(self, run: Run) -> None:
        if self.count < MAX_EXAMPLES:
            self._first.append(run)
        self._last = run
        self.count += 1
        self.tokens += run.stop - run.start

    def tally(self) -> Tally:
        if not self.count:
            return Tally()
        *first, last = (
            Spot(run.start, run.token, run.delimiters_before, run.stop - run.start)
            for run in (*self._first, self._last)
        )
        return Tally(self.count, tuple(first), last)


def _plus(runs: Runs, later: Runs, shift: int = 0) -> Runs:
    """With the tallies of the later ones."""
    return runs._replace(
        zero_fills=add(runs.zero_fills, later.zero_fills, shift),
        zero_tokens=runs.zero_tokens + later.zero_tokens,
        constant=add(runs.constant, later.constant, shift),
        constant_tokens=runs.constant_tokens + later.constant_tokens,
    )


def _merge_bad_ids(left: BadIds | None, right: BadIds | None, shift: int) -> BadIds | None:
    if right is None:
        return left
    if left is None:
        return right._replace(places=add(Tally(), right.places, shift))
    places = add(left.places, right.places, shift)
    return BadIds(places, min(left.lowest, right.lowest), max(left.highest, right.highest))


def _merge_suspects(left: Suspects | None, right: Suspects | None, shift: int) -> Suspects | None:
    if right is None:
        return left
    left = left or Suspects(Tally(), {}, right.highest)
    counts = sorted((Counter(left.counts) + Counter(right.counts)).items())[:NAMED_IDS]
    places = add(left.places, right.places, shift)
    return Suspects(places, dict(counts), max(left.highest, right.highest))


def _merge_openings(left: Openings | None, right: Openings | None, shift: int) -> Openings | None:
    if left is None or right is None:
        return None
    missing, doubled = (
        add(left.missing, right.missing, shift),
        add(left.doubled, right.doubled, shift),
    )
    return Openings(left.bos, left.opened + right.opened, missing, doubled)


def _merge_longest(left: Longest, right: Longest) -> Longest:
    totals = Counter[int]()
    for each in (left, right):
        totals[each.length] += each.total
        totals[each.next_length] += each.next_total
    first, second, *_ = *sorted(totals, reverse=True), 0
    starts = [start for each in (left, right) if each.length == first for start in each.starts]
    return Longest(first, totals[first], second, totals[second], tuple(starts[:MAX_EXAMPLES]))


def _merge_delimiting(left: Delimiting, right: Delimiting) -> Delimiting:
    last, following = left.inside.last, right.inside.first
    counted_twice = bool(last and following and last.document == following[0].document)
    return Delimiting(
        occurrences=left.occurrences + right.occurrences,
        repeats=add(left.repeats, right.repeats, left.occurrences),
        boundaries=left.boundaries + right.boundaries,
        pairs=add(left.pairs, right.pairs, left.occurrences),
        triples=left.triples + right.triples,
        documents=left.documents + right.documents,
        unclosed=add(left.unclosed, right.unclosed),
        unopened=add(left.unopened, right.unopened),
        inside=add(left.inside, right.inside),
        documents_with_inside=left.documents_with_inside
        + right.documents_with_inside
        - counted_twice,
        only_markers=add(left.only_markers, right.only_markers),
    )
