"""Reading one shard: its index, a probe, then its tokens."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tokshard.check.opening import Unread, attempt
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import Summary
from tokshard.formats.base import Spread
from tokshard.formats.detect import format_of
from tokshard.rules.evidence import Expected
from tokshard.rules.ids import vocab_overflow
from tokshard.scanner.probe import guess_delimiter, usual_last_token
from tokshard.scanner.query import Query
from tokshard.scanner.shards import summarise
from tokshard.storage.files import require_unchanged
from tokshard.vocab.known import GPT2_EOT, GPT2_SIZE


class Examined(NamedTuple):
    shard: Shard
    summary: Summary | None  # None if the tokens were not read


def expected_delimiter(series: Sequence[Shard], settings: Settings) -> Expected | None:
    if settings.eot is not None:
        return None if settings.eot == "none" else Expected(settings.eot, "stated")
    if settings.vocab == GPT2_SIZE:
        return Expected(GPT2_EOT, "vocabulary")
    # Where an index shows the delimiter, a guess adds nothing but risk.
    streams = [s for s in series if s.token_count and not (s.index or s.index_is_lost)]
    if settings.vocab is None or settings.quick or not streams:
        return None
    vocab = settings.vocab
    guess = attempt(streams[0].path, lambda: guess_delimiter(streams, vocab))
    return None if guess is None or isinstance(guess, Unread) else Expected(guess, "guess")


def examine(
    shard: Shard,
    expected: Expected | None,
    settings: Settings,
    spread: Spread,
    advance: Callable[[int], None],
) -> Examined:
    files = shard.files
    shard = format_of(shard).check_index(shard, settings, spread)
    for finding in vocab_overflow(shard, settings.vocab):
        shard = shard.with_finding(finding)
    summary = None
    if shard.token_count and shard.is_scannable and not settings.quick:
        summary = summarise(shard, _query(shard, expected, settings), spread, advance)
    require_unchanged(files)
    return Examined(shard, summary)


def _query(shard: Shard, expected: Expected | None, settings: Settings) -> Query:
    query = Query.of(shard, settings)
    candidates = [expected.id] if expected else []
    if shard.index and not shard.index.text_only:
        # Texts beside images are padded with the delimiter.
        return query if query.pad is not None else query._replace(pad=usual_last_token(shard, None))
    if shard.index and settings.eot != "none":
        last = usual_last_token(shard, query.pad)
        if query.pad is None and (allowed := [*filter(shard.can_hold, query.allowed_ids)]):
            # A marker such as -100 pads rows too, and must not hide the delimiter before it.
            query = query._replace(pad=last if last in allowed else min(allowed))
            last = usual_last_token(shard, query.pad)
        if last is not None and last not in (*candidates, *query.allowed_ids):
            candidates.append(last)
    return query._replace(candidates=tuple(filter(shard.can_hold, candidates)))
