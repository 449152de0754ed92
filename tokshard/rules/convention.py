"""Which id delimits a series' documents, and on which side."""

from collections import Counter
from collections.abc import Collection, Sequence

from tokshard.core.delimiter import Delimiter, Expected, Position
from tokshard.core.settings import Settings
from tokshard.core.summary import Delimiting, Summary, Tally
from tokshard.core.vocabulary import LOW_MARKERS, Tokenizer
from tokshard.dataset.members import Evidence
from tokshard.vocab.known import tokenizers_of_size

_UNSEEN = Delimiting()
_ENDS_OF_TEXT = ("<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>")


def choose_delimiters(
    series: Sequence[Evidence], expected: Expected | None, pad: int | None, side: Position
) -> list[Delimiter | None]:
    """`side` is for the shards without an index."""
    closers = [usual_closer(summary, pad) if shard.index else None for shard, summary, _ in series]
    common = _commonest(closers)
    streams, flat = (each for each in series if each.shard.is_stream), None
    if expected and (
        expected.source == "stated"
        or any(occurrences(each.summary, expected.id) for each in streams)
    ):
        flat = Delimiter(id=expected.id, source=expected.source, position=side)

    def choose(scanned: Evidence, closer: int | None) -> Delimiter | None:
        shard, summary, _ = scanned
        if shard.index is None:
            return flat if shard.traits.is_for_training and not shard.index_is_lost else None
        if not shard.index.text_only:
            return None
        if expected and expected.source == "stated":
            return _with_index(summary, expected)
        if closer is not None:
            return _with_index(summary, Expected(closer, "index"))
        if common is not None and _is_in_use(scanned, common):
            return _with_index(summary, Expected(common, "index"))
        if expected and occurrences(summary, expected.id):
            return _with_index(summary, expected)
        return None

    return list(map(choose, series, closers))


def known_markers(settings: Settings) -> set[int]:
    """The ids that the tokenizer, or a well-known one of this size, delimits documents with."""
    if tokenizer := settings.tokenizer:
        markers = tokenizer.eos, tokenizer.bos, *end_of_text(tokenizer)
        return {marker for marker in markers if marker is not None}
    return {marker for known in tokenizers_of_size(settings.vocab or 0) for marker in known.markers}


def end_of_text(tokenizer: Tokenizer) -> list[int]:
    """What delimits a chat model's pre-training data, where its EOS ends a turn instead."""
    if tokenizer.eos is None or tokenizer.spellings.get(tokenizer.eos) in (None, *_ENDS_OF_TEXT):
        return []
    named = {**tokenizer.added, **tokenizer.spellings}
    if ids := sorted(token for token, text in named.items() if text in _ENDS_OF_TEXT):
        return ids
    # Special tokens of the base vocabulary lie at either end of it.
    ends = *range(LOW_MARKERS), tokenizer.base_size - 1
    return [token for token in ends if (tokenizer.spelling(token) or "").strip() in _ENDS_OF_TEXT]


def common_closer(series: Sequence[Evidence], pad: int | None) -> int | None:
    return _commonest([usual_closer(summary, pad) for shard, summary, _ in series if shard.index])


def _commonest(closers: Sequence[int | None]) -> int | None:
    known = [token for token in closers if token is not None]
    return Counter(known).most_common(1)[0][0] if known else None


def _is_in_use(scanned: Evidence, token: int) -> bool:
    """Whether it sits mostly at the documents' ends, or at least comes once for each."""
    seen = delimiting(scanned.summary, token)
    once_each = seen.occurrences == seen.documents and ends_with(scanned, token)
    return once_each or closed_documents(seen) > seen.inside.total


def likely_closer(summary: Summary) -> int | None:
    """An id that falls short of `usual_closer`, perhaps because the damage is large."""
    for token, seen in summary.candidates.items():
        closed = closed_documents(seen)
        if closed >= max(10, seen.documents / 2) and seen.occurrences <= 1.01 * seen.documents:
            return token
    return None


def usual_closer(summary: Summary, pad: int | None) -> int | None:
    """The id that ends 99% of the indexed documents and is rare elsewhere."""
    for token, seen in summary.candidates.items():
        closed = closed_documents(seen)
        # Padding ends every row too, but comes in runs.
        elsewhere = seen.inside.total + (0 if token == pad else seen.triples)
        if closed >= max(3, 0.99 * seen.documents) and elsewhere <= 0.1 * closed:
            return token
    return None


def delimiting(summary: Summary, token: int) -> Delimiting:
    return summary.candidates.get(token, _UNSEEN)


def occurrences(summary: Summary, token: int) -> int:
    return summary.candidates.get(token, _UNSEEN).occurrences


def closed_documents(seen: Delimiting) -> int:
    return seen.documents - seen.unclosed.total


def documents_without(seen: Delimiting, position: Position) -> Tally:
    """The indexed ones that do not have the delimiter on this side."""
    return seen.unopened if position == "start" else seen.unclosed


def starts_with(scanned: Evidence, token: int) -> bool:
    runs = scanned.summary.runs
    return runs is not None and runs.head.token == token


def ends_with(scanned: Evidence, token: int, padding: Collection[int] = ()) -> bool:
    if (runs := scanned.summary.runs) is None:
        return False
    tail = runs.tail
    return tail.token == token or (
        tail.token in padding and tail.start > 0 and tail.before == token
    )


def _with_index(summary: Summary, chosen: Expected) -> Delimiter:
    seen = delimiting(summary, chosen.id)
    # A few openers happen by chance; it takes most documents to overturn the usual side.
    opens = seen.unopened.total < min(seen.unclosed.total, seen.documents / 2)
    return Delimiter(id=chosen.id, source=chosen.source, position="start" if opens else "end")
