"""A shard's scan, with the measures that need NumPy."""

from collections.abc import Callable
from contextlib import suppress

from tokshard.core.delimiter import Expected
from tokshard.core.errors import TokshardError
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.spread import Spread
from tokshard.core.stats import by_bits
from tokshard.core.summary import Summary
from tokshard.core.vocabulary import may_be_a_marker
from tokshard.rules.convention import likely_closer, usual_closer
from tokshard.rules.deep import may_be_flooded
from tokshard.scanner.census import Census
from tokshard.scanner.deep import DeepCensus, Hashes
from tokshard.scanner.lengths import measure_index, overlong_sequences
from tokshard.scanner.query import Query
from tokshard.scanner.ranges import summarise_range
from tokshard.scanner.shards import summarise
from tokshard.vocab.known import GPT2_EOT, GPT2_EOT_AS_TEXT, GPT2_SPACE, tokenizers_of_size

_SAMPLE_TOKENS = 1 << 21
_GPT2_TAB = 197


def measure(
    shard: Shard,
    query: Query,
    settings: Settings,
    spread: Spread,
    advance: Callable[[int], None],
    expected: Expected | None,
    limit: int | None,
    census: Census | None,
    keep_hashes: Callable[[Hashes], object] | None,
) -> Summary:
    if settings.deep and not settings.holds_labels(shard.path):
        markers, phrase = (
            _markers(shard, query, expected, settings),
            delimiter_as_text(expected, settings),
        )
        keep = None if shard.index_is_lost else keep_hashes
        census = DeepCensus(
            shard,
            markers,
            phrase,
            keep,
            blanks=_blanks(query, settings),
            max_len=limit,
            measures=settings.measures_lengths,
        )
    elif census is None and not shard.index:
        census = Census(count_ids=False, max_len=limit)
    summary = summarise(shard, query, spread, advance, census)
    if isinstance(census, DeepCensus):
        unknown_id = settings.tokenizer.unk if settings.tokenizer else None
        if census.is_sampled and may_be_flooded(census.profile(unknown_id)):
            exact = Census(count_ids=True)
            summarise(shard, Query(), spread, census=exact)
            census.frequencies = exact.frequencies
        summary = summary._replace(profile=census.profile(unknown_id))
    if shard.index:
        lengths = measure_index(shard)[0] if settings.measures_lengths else None
        overlong = overlong_sequences(shard, limit) if limit else None
    else:
        assert census is not None
        lengths = census.inner_lengths if settings.measures_lengths else None
        overlong = census.overlong(shard.token_count) if limit else None
        summary = summary._replace(delimited=census.delimited)
    return summary._replace(
        overlong=overlong, lengths=by_bits(lengths.counts()) if lengths else None
    )


def _markers(
    shard: Shard, query: Query, expected: Expected | None, settings: Settings
) -> list[int]:
    """All that is no text, at the ends of a document."""
    tokenizer = settings.tokenizer
    markers = {expected.id if expected else None, settings.bos, settings.pad, *query.allowed_ids}
    markers |= {tokenizer.eos, tokenizer.bos} if tokenizer else set()
    if not markers.issuperset(query.candidates):
        # The id that ends most documents may be a delimiter, or a full stop.
        plain = query._replace(hashes_blocks=False)
        sample = summarise_range(shard, plain, 0, min(shard.token_count, _SAMPLE_TOKENS))
        closers = usual_closer(sample, query.pad), likely_closer(sample)
        markers |= {each for each in closers if may_be_a_marker(each, sample.highest)}
    return sorted(marker for marker in markers if marker is not None)


def _blanks(query: Query, settings: Settings) -> list[int]:
    """The ids of a space and a tab. Some tokenizers indent code with one for each column."""
    if tokenizer := settings.tokenizer:
        with suppress(TokshardError):
            codec = tokenizer.codec()
            ids = {token for blank in " \t" for token in codec.encode_plainly(f"a\n{blank * 64}b")}
            if ids:
                return sorted(token for token in ids if not codec.piece(token).strip(" \t"))
    markers = [marker for known in tokenizers_of_size(query.vocab or 0) for marker in known.markers]
    return [_GPT2_TAB, GPT2_SPACE] if GPT2_EOT in (*query.candidates, *markers) else []


def delimiter_as_text(expected: Expected | None, settings: Settings) -> list[int]:
    """The delimiter as ordinary text, without the ends that merge with the text around it."""
    if expected is None:
        return []
    ids = [*GPT2_EOT_AS_TEXT] * (expected.id == GPT2_EOT)
    if not ids and (tokenizer := settings.tokenizer) and tokenizer.has(expected.id):
        with suppress(TokshardError):
            codec = tokenizer.codec()
            # After a line break, since some tokenizers put a space before the text.
            ids = codec.encode_plainly("\n" + codec.piece(expected.id))
            ids = ids[len(codec.encode_plainly("\n")) :]
    if not 3 <= len(ids) <= 64:
        return []
    return ids[1:-1] if len(ids) >= 5 else ids
