"""Reading one shard: its index, a probe, then its tokens."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tokshard.core.delimiter import Expected
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.spread import Spread
from tokshard.core.summary import Summary
from tokshard.dataset.members import Member
from tokshard.formats.detect import format_of
from tokshard.reading.suspects import masked_padding, with_closer_looks
from tokshard.rules.cuts import are_of_one_length, needs_endings
from tokshard.rules.ids import vocab_overflow
from tokshard.scanner.probe import usual_last_token
from tokshard.scanner.query import Query
from tokshard.scanner.shards import summarise
from tokshard.storage.files import require_unchanged
from tokshard.tokens.source import TokenSource

if TYPE_CHECKING:
    from tokshard.scanner.census import Census


KeepHashes = Callable[[Any], object]  # takes each batch of a shard's document hashes


def check_structure(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    shard = format_of(shard).check_index(shard, settings, spread)
    for finding in vocab_overflow(shard, settings):
        shard = shard.with_finding(finding)
    return shard


def examine(
    shard: Shard,
    expected: Expected | None,
    settings: Settings,
    spread: Spread,
    advance: Callable[[int], None],
    census: "Census | None" = None,
    keep_hashes: KeepHashes | None = None,
) -> Member:
    files, shard, summary = shard.files, check_structure(shard, settings, spread), None
    if shard.token_count and shard.is_scannable and not settings.quick:
        query = _query(shard, expected, settings)
        query = query._replace(hashes_blocks=settings.hashes_blocks and _is_read_whole(shard))
        if census or settings.deep or settings.measures_lengths or _limit(shard, settings):
            from tokshard.reading.measures import measure  # a plain scan does without NumPy

            arguments = expected, _limit(shard, settings), census, keep_hashes
            summary = measure(shard, query, settings, spread, advance, *arguments)
        else:
            summary = summarise(shard, query, spread, advance)
        if shard.columns and (pad := masked_padding(shard, summary, query)) is not None:
            query = query._replace(pad=pad, pad_is_assumed=False, hashes_blocks=False)
            padded = summarise(shard, query, spread)
            summary = summary._replace(runs=padded.runs, candidates=padded.candidates)
        if not settings.holds_labels(shard.path):
            if shard.index:
                summary = _with_endings(shard, summary, settings)
            if shard.index.text_only if shard.index else shard.traits.is_for_training:
                summary = with_closer_looks(shard, summary, query, settings, spread)
    require_unchanged(files)
    return Member(shard, summary)


def _with_endings(shard: Shard, summary: Summary, settings: Settings) -> Summary:
    assert shard.index is not None
    is_packed = are_of_one_length(shard.index.document_count, summary.odd_length_documents)
    for token, seen in summary.candidates.items():
        if needs_endings(seen, is_stated=token == settings.eot, is_packed=is_packed):
            from tokshard.scanner.endings import measure_endings  # only this needs NumPy

            endings = measure_endings(
                TokenSource.of(shard), shard.index.rows(), token, settings.padding
            )
            measured = {**summary.candidates, token: seen._replace(endings=endings)}
            summary = summary._replace(candidates=measured)
    return summary


def _limit(shard: Shard, settings: Settings) -> int | None:
    if shard.index and settings.model and not settings.max_len:
        return settings.model.positions
    return None if shard.index_is_lost else settings.max_len


def _is_read_whole(shard: Shard) -> bool:
    """Whether the scan sees all of one file but its head, so that it can hash it on the way."""
    file, head_bytes, _ = shard.extents[0]
    is_text = shard.index is None or shard.index.text_only
    is_all = head_bytes + shard.token_count * shard.token_type.width == file.size
    return len(shard.extents) == 1 and is_text and is_all and not shard.decoder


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
    bos = settings.tokenizer.bos if settings.bos is None and settings.tokenizer else settings.bos
    # One that also closes or pads documents is judged as the delimiter, or not at all.
    opener = None if bos in (*candidates, query.pad) else bos
    return query._replace(candidates=tuple(filter(shard.can_hold, candidates)), opener=opener)
