"""A look at a few fixed places, to propose what the kernels should count."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from tokshard.core.shard import Shard
from tokshard.scanner.query import Query
from tokshard.scanner.ranges import summarise_range
from tokshard.tokens.source import TokenSource
from tokshard.vocab.known import tokenizers_of_size

# Sixteenths of a shard, in an order that covers it early.
_PLACES = (0, 8, 15, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7)
_ENOUGH_ALIKE = 3
_LONGEST_PADDING = 1 << 15
_SHARDS, _TOKENS = 4, 1 << 20


def usual_last_token(shard: Shard, pad: int | None) -> int | None:
    """The id that ends most of a sample of the indexed documents, padding aside."""
    assert shard.index is not None
    endings = Counter[int]()
    with shard.index.open() as index, TokenSource.of(shard) as source:
        count = index.probed_documents()
        for document in {count * place // len(_PLACES): None for place in _PLACES if count}:
            start, stop = index.start_of(document), index.start_of(document + 1)
            if not start < stop <= shard.token_count:
                continue
            for span in list(index.text_spans(start, stop))[-1:]:
                endings.update(_last_token(source, *span, pad))
            if [*endings.values()] == [_ENOUGH_ALIKE]:
                break
    return next((token for token, n in endings.most_common(1) if 2 * n > endings.total()), None)


def _last_token(source: TokenSource, start: int, stop: int, pad: int | None) -> list[int]:
    ids = source.ids(stop - 1, stop)
    if ids == [pad]:
        ids = source.ids(max(start, stop - _LONGEST_PADDING), stop)
    return [*islice((token for token in reversed(ids) if token != pad), 1)]


def guess_delimiter(series: Sequence[Shard], vocab: int, bos: int | None = None) -> int | None:
    """The marker of the well-known tokenizer that this size, and the ids in use, fit best."""
    tokenizers = tokenizers_of_size(vocab)
    markers = tuple({marker: None for tokenizer in tokenizers for marker in tokenizer.markers})
    if len(markers) < 2:
        return next(iter(markers), None)
    highest, counts = sample_markers(series, markers)
    fitting = next((known for known in tokenizers if highest < known.size), tokenizers[0])
    openers = 0 if bos is None else counts[bos]
    in_use = [marker for marker in fitting.markers if 2 * counts[marker] > openers]
    return max([each for each in in_use if each != bos] or fitting.markers, key=counts.__getitem__)


def sample_markers(series: Sequence[Shard], markers: Sequence[int]) -> tuple[int, Counter[int]]:
    """The highest id at the start of the first few shards, and how often each marker is there.

    A run counts once, so that neither padding nor a doubled marker outweighs the delimiter.
    """
    highest, counts = 0, Counter[int]()
    for shard in series[:_SHARDS]:
        query = Query(candidates=tuple(filter(shard.can_hold, markers)))
        tokens = replace(shard, index=None)  # which has not been checked yet
        sample = summarise_range(tokens, query, 0, min(shard.token_count, _TOKENS))
        highest = max(highest, sample.highest)
        counts.update({marker: seen.boundaries for marker, seen in sample.candidates.items()})
    return highest, counts


def marker_in_use(series: Sequence[Shard], markers: Sequence[int]) -> int | None:
    """The first of them that is about as common as any."""
    _, counts = sample_markers(series, [*dict.fromkeys(markers)])
    most = max(counts.values(), default=0)
    return next((marker for marker in markers if 2 * counts[marker] > most), None)
