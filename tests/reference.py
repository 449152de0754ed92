"""What the kernels should find, worked out slowly on a whole array."""

from collections import Counter
from itertools import pairwise

import numpy as np

from tokshard.core.summary import (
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


def tally(spots, last_keeps_token=False):
    if not spots:
        return Tally()
    last = spots[-1] if last_keeps_token else spots[-1]._replace(token=None)
    return Tally(len(spots), tuple(spots[:5]), last)


def summarise(tokens, query, starts=None):
    """`starts` has the offset of each indexed document, and the end."""
    [delimiter] = query.candidates
    is_delimiter = tokens == delimiter
    delimiters_before = np.cumsum(is_delimiter) - is_delimiter

    def spot(offset, length=None):
        document = delimiters_before[offset]
        if starts is not None:
            document = np.searchsorted(starts[1:], offset, "right")
        return Spot(int(offset), int(tokens[offset]), int(document), length)

    values = np.array(tokens.tolist(), object)
    is_bad = (values < 0) | (values >= query.vocab if query.vocab else False)
    for allowed in query.allowed_ids:
        is_bad &= values != allowed
    bad = None
    if is_bad.any():
        places = tally([spot(offset) for offset in np.flatnonzero(is_bad)])
        bad = BadIds(places, values[is_bad].min(), values[is_bad].max())

    def suspects(ranges):
        offsets = [
            n
            for n, token in enumerate(values)
            if any(token in ids for ids in ranges) and token not in query.allowed_ids
        ]
        counts = sorted(Counter(values[offsets]).items())
        return (
            Suspects(tally([*map(spot, offsets)]), dict(counts[:8]), counts[-1][0])
            if offsets
            else None
        )

    spans = [] if starts is None else [*pairwise(starts)]
    usual_length = spans and max(np.diff(starts)[[0, len(spans) // 2]])
    openers = values[1:][is_delimiter[:-1]].tolist()
    if starts is not None:
        texts = [values[a:b].tolist() for a, b in spans]
        markers = {delimiter, query.pad}
        openers = [
            t[0] for t in texts if set(t[1:]) - markers or set(t[:1]) - markers - {query.bos}
        ]
    after = (np.flatnonzero(is_delimiter) + 1).tolist()
    return Summary(
        lowest=values.min(),
        highest=values.max(),
        bad_ids=bad,
        runs=runs(tokens, query, spot, delimiters_before),
        candidates={delimiter: delimiting(tokens, query, spans, spot, delimiters_before)},
        zero_length_documents=tally([Spot(a, None, n) for n, (a, b) in enumerate(spans) if a == b]),
        odd_length_documents=sum(b - a != usual_length for a, b in spans),
        openers=tuple(openers[:5]),
        beyond_model=suspects(query.beyond_model) if query.beyond_model else None,
        unassigned=suspects(query.unassigned) if query.unassigned else None,
        openings=openings(values.tolist(), query, starts, delimiters_before),
        longest=longest(spans, 60) if starts is not None else longest(pairwise(after), 250),
        outer_delimiters=(after[0] - 1, after[-1] - 1) if after and starts is None else None,
        echoes=sum(
            values[n] == values[n - 7] and values[n] not in (delimiter, query.pad)
            for n in range(509, len(values), 509)
        ),
    )


def longest(spans, shortest):
    spans = [(start, stop - start) for start, stop in spans if stop - start >= shortest]
    totals = Counter(length for _, length in spans)
    first, second, *_ = *sorted(totals, reverse=True), 0, 0
    starts = [start for start, length in spans if length == first]
    return Longest(first, totals[first], second, totals[second], tuple(starts[:5]))


def openings(ids, query, starts, delimiters_before):
    [delimiter], bos = query.candidates, query.opener
    if bos in (None, delimiter):
        return None
    is_text = [token not in (delimiter, query.pad) for token in ids]
    if starts is None:
        after = [n for n in range(1, len(ids)) if ids[n - 1] == delimiter and is_text[n]]
        texts = [(n, len(ids), delimiters_before[n]) for n in after]
    else:
        texts = [
            (is_text.index(True, start), stop, number)
            for number, (start, stop) in enumerate(pairwise(starts))
            if any(is_text[start:stop])
        ]
    missing = [Spot(n, ids[n], number) for n, _, number in texts if ids[n] != bos]
    doubled = [
        Spot(n + 1, bos, number) for n, stop, number in texts if ids[n:stop][:2] == [bos, bos]
    ]
    return Openings(bos, len(texts) - len(missing), tally(missing), tally(doubled))


def runs(tokens, query, spot, delimiters_before):
    edges = [0, *(np.flatnonzero(tokens[1:] != tokens[:-1]) + 1).tolist(), len(tokens)]
    data, width = tokens.tobytes(), tokens.itemsize
    zero_fills, constant = [], []
    for start, stop in pairwise(edges):
        token = int(tokens[start])
        if token == query.pad or token in query.allowed_ids:
            continue
        zeros = 0
        if token == 0:
            zeros = stop * width - len(data[: stop * width].rstrip(b"\0"))
            zeros += len(data[stop * width :]) - len(data[stop * width :].lstrip(b"\0"))
        if zeros >= 4096:
            zero_fills.append(spot(start, stop - start))
        elif stop - start >= 2048:
            constant.append(spot(start, stop - start))

    def run(start, stop):
        before = int(tokens[start - 1]) if start else None
        after = int(tokens[stop]) if stop < len(tokens) else None
        return Run(start, stop, int(tokens[start]), before, after, delimiters_before[start])

    return Runs(
        run(*edges[:2]),
        run(*edges[-2:]),
        tally(zero_fills, last_keeps_token=True),
        sum(each.length for each in zero_fills),
        tally(constant, last_keeps_token=True),
        sum(each.length for each in constant),
    )


def delimiting(tokens, query, spans, spot, delimiters_before):
    [delimiter] = query.candidates
    ids = tokens.tolist()
    offsets = np.flatnonzero(tokens == delimiter).tolist()
    rank = {}
    for offset in offsets:
        rank[offset] = rank.get(offset - 1, 0) + 1
    repeats = [n for n in offsets if n and ids[n - 1] in (delimiter, query.bos)]

    unclosed, unopened, inside, only_markers = [], [], [], []
    for number, (start, stop) in enumerate(spans):
        text = ids[start:stop]
        while text and text[-1] in (delimiter, query.pad):
            text.pop()
        inside += [
            Spot(offset, delimiter, number)
            for offset in range(start + 1, stop - 1)
            if ids[offset] == delimiter and ids[offset + 1] not in (delimiter, query.pad)
        ]
        if start == stop:
            continue
        if text in ([], [query.bos]):
            only_markers.append(Spot(start, ids[start], number))
            continue
        if delimiter not in ids[start + len(text) : stop]:
            unclosed.append(Spot(start + len(text) - 1, text[-1], number))
        if text[0] != delimiter:
            unopened.append(Spot(start, text[0], number))

    return Delimiting(
        occurrences=len(offsets),
        repeats=tally([Spot(n, delimiter, delimiters_before[n]) for n in repeats]),
        boundaries=sum(place == 1 for place in rank.values()),
        pairs=tally([spot(offset) for offset in offsets if rank[offset] == 2]),
        triples=sum(place == 3 for place in rank.values()),
        documents=sum(start < stop for start, stop in spans) - len(only_markers),
        unclosed=tally(unclosed),
        unopened=tally(unopened),
        inside=tally(inside),
        documents_with_inside=len({each.document for each in inside}),
        only_markers=tally(only_markers),
    )
