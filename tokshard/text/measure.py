"""Taking a shard's sample, finding the part that does not fit, and the likely cause of that."""

from collections.abc import Collection, Sequence

from tokshard.core.delimiter import Delimiter
from tokshard.core.shard import Shard
from tokshard.core.text import Cause, Misfit, Opening, TextSample, Window
from tokshard.core.vocabulary import Tokenizer
from tokshard.core.wording import FETCH_AGAIN
from tokshard.text.notation import notation_of
from tokshard.text.roundtrip import RoundTrip
from tokshard.text.sample import WINDOW_TOKENS, Sampler, Segment, window_starts
from tokshard.vocab.known import tokenizers_ending_near

_MOST_OPENINGS = 32
# So many misfits to a token are allowed. Healthy text stays far below; see docs/text.md.
_ALLOWANCE, _ALLOWANCE_IF_WORDS_START = 0.007, 0.001
_ENOUGH_EXCESS = 5
_OFFSETS = (1, -1, 2, -2, 3, -3, 4, -4)  # Lua adds 1, and fairseq 4
_TRIAL_WINDOWS = 32
_COMMON_WORDS = frozenset(("the", "of", "and", "to", "a", "in", "is", "de", "la", "der", "und"))


def take_sample(
    shard: Shard,
    delimiter: Delimiter | None,
    tokenizer: Tokenizer,
    markers: Collection[int],
    windows: int,
) -> TextSample:
    trip, openings, documents = RoundTrip(tokenizer, markers), [], 0
    with Sampler(shard).opened() as sampler:
        seen = [trip.window(sampler.window(n)) for n in window_starts(shard.token_count, windows)]
        for (start, ids), number in sampler.openings(min(windows, _MOST_OPENINGS), delimiter):
            known = [
                n for n in ids if tokenizer.has(n) and (n == tokenizer.unk or not trip.is_marker(n))
            ]
            documents += bool(known)
            if notation := notation_of(trip.codec.decode(known)):
                openings.append(Opening(start, number, *notation))
    return TextSample(tuple(seen), documents, tuple(openings), trip.starts_words)


def find_misfit(sample: TextSample) -> Misfit | None:
    """The run of windows with the most misfits beyond the allowance, if those are enough."""
    allowance = _ALLOWANCE_IF_WORDS_START if sample.starts_words else _ALLOWANCE
    windows = [window for window in sample.windows if window.tokens]
    best, most, first, excess = range(0), 0.0, 0, 0.0
    for number, window in enumerate(windows):
        if excess <= 0:
            first, excess = number, 0.0
        excess += window.misfits - allowance * window.tokens
        if excess > most:
            best, most = range(first, number + 1), excess
    part = windows[best.start : best.stop]
    # One odd place is no evidence against a whole tokenizer.
    if most < _ENOUGH_EXCESS or sum(window.misfits > 0 for window in part) < min(2, len(windows)):
        return None
    rest = [*windows[: best.start], *windows[best.stop :]]
    # Where the misfits are sparse, the run ends by chance, and the rest is little better.
    if len(rest) < 0.1 * len(windows) or 5 * _share(rest) > _share(part):
        return Misfit(tuple(windows), is_whole=True)
    return Misfit(tuple(part), is_whole=False)


def _share(windows: Sequence[Window]) -> float:
    return sum(each.misfits for each in windows) / max(sum(each.tokens for each in windows), 1)


def likely_cause(
    shard: Shard, misfit: Misfit, tokenizer: Tokenizer, markers: Collection[int]
) -> Cause | None:
    step = max(len(misfit.windows) // _TRIAL_WINDOWS, 1)
    with Sampler(shard).opened() as sampler:
        windows = [sampler.window(window.start) for window in misfit.windows[::step]]
    trip = RoundTrip(tokenizer, markers)
    texts = [part.ids for window in windows for each in window for part in trip.plain_parts(each)]
    ids = [token for text in texts for token in text]
    long = [text for text in texts if 2 * len(text) > WINDOW_TOKENS]
    if 2 * len(long) > len(windows) and sum(map(len, map(set, long))) > 0.98 * sum(map(len, long)):
        return Cause("the ids look random", FETCH_AGAIN)
    pieces = [*map(trip.codec.piece, ids)]
    are_words = sum(piece.lower() in _COMMON_WORDS for piece in pieces) > len(pieces) / 20
    if are_words and sum(p.startswith(" ") and p != " " for p in pieces) < len(pieces) / 50:
        return Cause(
            "the text was split into words first, so no token has its space",
            "tokenise each document as one string",
        )
    offsets = [n for n in _OFFSETS if _fits_when_shifted(windows, n, RoundTrip(tokenizer, markers))]
    # Otherwise this tokenizer reproduces too much nonsense to tell.
    if len(offsets) == 1 and _share(misfit.windows) > _ALLOWANCE:
        return Cause(
            f"every id is {abs(offsets[0])} too {'high' if offsets[0] > 0 else 'low'}",
            "tokenise again without that offset, or make the loader subtract it",
            is_proven=True,
        )
    if others := [
        known.name
        for known in tokenizers_ending_near(max(ids, default=0))
        if known.size != tokenizer.size
    ]:
        return Cause(f"its highest ids fit {' or '.join(others)}", None)
    return None


def _fits_when_shifted(windows: Sequence[Sequence[Segment]], offset: int, trip: RoundTrip) -> bool:
    shifted = [[Segment(start, [n - offset for n in ids]) for start, ids in w] for w in windows]
    seen = [*map(trip.window, shifted)]
    is_read = 2 * sum(window.tokens for window in seen) > len(windows) * WINDOW_TOKENS
    return is_read and _share(seen) <= _ALLOWANCE_IF_WORDS_START
