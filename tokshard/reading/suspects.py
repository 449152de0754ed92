"""A closer look at a shard, where its summary gives a reason for one."""

from dataclasses import replace

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.spread import Spread
from tokshard.core.summary import MOST_BOS_IN_A_ROW, Openings, Run, Summary, Tally
from tokshard.rules.bos import looks_like_a_bos
from tokshard.rules.cuts import are_of_one_length, are_pieces_of_a_stream, is_a_pile
from tokshard.scanner.floods import find_flood, may_hold_a_flood
from tokshard.scanner.piles import look_at_pile
from tokshard.scanner.query import Query
from tokshard.scanner.shards import long_runs, numbered_by_index, summarise
from tokshard.tokens.source import TokenSource


def with_closer_looks(
    shard: Shard, summary: Summary, query: Query, settings: Settings, spread: Spread
) -> Summary:
    """For a shard of text. A healthy one is hardly ever read again."""
    if query.opener is None and (bos := _irregular_bos(summary, query, settings)) is not None:
        query = query._replace(opener=bos)
        summary = summary._replace(openings=_openings(shard, query, spread))
    if summary.openings and shard.index:
        summary = _with_openings_within_rows(shard, summary, query, spread)
    if summary.longest.total > 2:
        summary = _with_pile(shard, summary, settings)
    if may_hold_a_flood(shard, summary):
        summary = summary._replace(flood=find_flood(shard, settings.padding, spread))
    return summary


def _irregular_bos(summary: Summary, query: Query, settings: Settings) -> int | None:
    """A marker that opens only some of the first documents, or opens the shard twice."""
    openers = summary.openers
    if len(distinct := set(openers)) == len(openers) or summary.runs is None:
        return None
    token, head = max(distinct, key=openers.count), summary.runs.head
    if len(distinct) == 1 and not (head.token == token and 1 < head.stop <= MOST_BOS_IN_A_ROW):
        return None
    if settings.tokenizer or settings.bos is not None or token in (*query.candidates, query.pad):
        return None
    delimiter = next(iter(query.candidates), None)
    return token if looks_like_a_bos(token, delimiter, summary.highest, settings) else None


def _openings(shard: Shard, query: Query, spread: Spread) -> Openings | None:
    again = query._replace(candidates=query.candidates[:1], hashes_blocks=False)
    return summarise(shard, again, spread).openings


def _with_openings_within_rows(
    shard: Shard, summary: Summary, query: Query, spread: Spread
) -> Summary:
    """Rows that were cut from a stream begin anywhere, so only the delimiters show documents."""
    by_index = summary.openings
    assert by_index is not None
    if by_index.opened > by_index.missing.total:
        may_be_packed = any(seen.inside.total for seen in summary.candidates.values())
        if not (by_index.doubled.total and may_be_packed):
            return summary
        # A chat has it twice only at its start. Packed documents have it twice each.
        seen = _openings_within_rows(shard, query, spread)
        is_packed = seen is not None and seen.doubled.total > by_index.doubled.total
        return summary._replace(openings=seen) if is_packed else summary
    if not are_pieces_of_a_stream(summary):
        is_inside = query.bos is not None and _is_inside_rows(shard, summary, by_index.bos, spread)
        return summary._replace(openings=None) if is_inside else summary
    is_called_for = query.bos is not None or by_index.doubled.total
    seen = _openings_within_rows(shard, query, spread) if is_called_for else None
    return summary._replace(openings=seen)


def _openings_within_rows(shard: Shard, query: Query, spread: Spread) -> Openings | None:
    if (seen := _openings(replace(shard, index=None), query, spread)) is None:
        return None
    missing, doubled = (numbered_by_index(shard, each) for each in (seen.missing, seen.doubled))
    return Openings(seen.bos, seen.opened, missing, doubled, are_within_rows=True)


def _is_inside_rows(shard: Shard, summary: Summary, bos: int, spread: Spread) -> bool:
    """Where no delimiter ends the rows, only the BOS itself can show that they were packed."""
    if any(2 * seen.unclosed.total < seen.documents for seen in summary.candidates.values()):
        return False
    seen = summarise(shard, Query(candidates=(bos,)), spread).candidates[bos]
    return 20 * seen.documents_with_inside > seen.documents


def _with_pile(shard: Shard, summary: Summary, settings: Settings) -> Summary:
    longest = summary.longest
    if shard.index:
        documents = shard.index.document_count
    else:
        documents = next((seen.boundaries - 1 for seen in summary.candidates.values()), 0)
    are_alike = are_of_one_length(documents, documents - longest.total)
    if not (documents > 0 and (are_alike or is_a_pile(longest, documents))):
        return summary
    pile = look_at_pile(shard, longest, settings.padding, only_for_overlap=are_alike)
    if pile and shard.index:
        numbered = numbered_by_index(shard, Tally(longest.total, pile.spots, pile.spots[-1]))
        pile = pile._replace(spots=numbered.first)
    return summary._replace(pile=pile) if pile else summary


def masked_padding(shard: Shard, summary: Summary, query: Query) -> int | None:
    """The id of some long runs, if the table's own attention mask says that all are padding."""
    mask, runs = dict(shard.columns).get("attention_mask"), summary.runs
    if not (mask and runs and mask.token_count == shard.token_count):
        return None
    if not (spots := (*runs.zero_fills.first, *runs.constant.first)):
        return None
    with TokenSource.of(mask) as flags:
        for run, _ in long_runs(shard, query):
            # Where the pad is the EOS, the first of them is text.
            is_masked = not any(chunk.any() for _, chunk in flags.chunks(run.start + 1, run.stop))
            if run.token == spots[0].token and not (is_masked and _is_beside_text(flags, run)):
                return None
    return spots[0].token


def _is_beside_text(flags: TokenSource, run: Run) -> bool:
    """A hole may have taken the mask too, but would not begin just where a row's text ends."""
    return any(flags.ids(run.start - 1, run.start + 1)) or any(flags.ids(run.stop, run.stop + 1))
