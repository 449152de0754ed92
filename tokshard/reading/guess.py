"""Which delimiter to expect, and what a small sample suggests about a headerless file."""

from collections.abc import Callable, Sequence

from tokshard.core.delimiter import Expected, KnownFrom, Position
from tokshard.core.report import Guess
from tokshard.core.settings import IGNORE_INDEX, Settings
from tokshard.core.shard import Shard
from tokshard.core.vocabulary import LOW_MARKERS, Tokenizer
from tokshard.dataset.members import Unread, attempt
from tokshard.rules.convention import end_of_text, known_markers
from tokshard.scanner.probe import guess_delimiter, marker_in_use
from tokshard.tokens.source import TokenSource
from tokshard.vocab.known import GPT2_EOT, GPT2_SIZE, tokenizers_reaching

_PLACES, _PLACE_TOKENS = 8, 8192
_MOST_TURNS = 20  # of a chat, each of which ends in a marker


def guess_origin(shard: Shard) -> Guess:
    ids, last = _sample(shard), TokenSource.of(shard).first_and_last[1]
    first, highest = ids[0], _highest([*ids, last], shard)
    fitting = tokenizers_reaching(highest)
    markers = [marker for known in fitting for marker in known.markers]
    at_an_end = [
        token
        for token in (last, first)
        if token in markers or (not fitting and (token == highest or token < LOW_MARKERS))
    ]
    delimiter = next((each for each in (*at_an_end, *markers) if ids.count(each) > 1), None)
    position: Position | None = (
        "end" if last == delimiter else "start" if first == delimiter else None
    )
    marking = [known for known in fitting if delimiter in known.markers]
    names = tuple(known.name for known in marking or fitting)
    return Guess(max_token=highest, eot=delimiter, position=position, tokenizers=names)


def rival_delimiter(series: Sequence[Shard], stated: int, settings: Settings) -> int | None:
    """The id that more likely delimits these streams than the stated one, if there is one."""
    markers = known_markers(settings)
    if not series or markers == {stated} or settings.ignores("eot-mismatch", series[0].path):
        return None
    first, last = (
        TokenSource.of(series[0]).token_at(0),
        TokenSource.of(series[-1]).first_and_last[1],
    )
    if stated == first or (stated == last and first not in markers):
        return None
    ids = _sample(series[0])
    highest = _highest(ids, series[0])
    if not markers:
        markers = {marker for known in tokenizers_reaching(highest) for marker in known.markers}
        # An unknown tokenizer's marker shows only at an end of the series.
        extremes = (each for each in (last, first) if each == highest or each < LOW_MARKERS)
        markers |= {each for each in extremes if ids.count(each) > 2}
    others = markers - {stated, settings.bos, *settings.padding}
    # Text may end in a low id by chance, unless the stated marker is not there at all.
    may_be_text = last < LOW_MARKERS and stated in markers and stated in ids
    if last in others and not may_be_text:
        return last
    for token in sorted(others, key=lambda each: (each != first, -each)):
        is_in_use = token == first or (stated not in markers and token in ids)
        if is_in_use and not _go_together(ids, stated, token):
            return token
    return None


def _go_together(ids: list[int], closer: int, opener: int) -> bool:
    """Whether the one ends the documents that the other opens."""
    places = [n for n, token in enumerate(ids) if token == opener and n]
    together = sum(closer in ids[max(n - 3, 0) : n] for n in places)
    is_rare = ids.count(closer) <= _MOST_TURNS * (len(places) + 1)
    return is_rare and closer in ids and together >= 0.9 * len(places)


def _sample(shard: Shard) -> list[int]:
    count = shard.token_count
    starts = range(0, count, max(count // _PLACES, _PLACE_TOKENS))
    with TokenSource.of(shard) as source:
        return [token for start in starts for token in source.ids(start, start + _PLACE_TOKENS)]


def _highest(ids: list[int], shard: Shard) -> int:
    return max(
        set(ids) - {shard.token_type.wrap(-1), shard.token_type.wrap(IGNORE_INDEX)}, default=0
    )


def expected_delimiter(series: Sequence[Shard], settings: Settings) -> Expected | None:
    if settings.eot == "none":
        return None
    readable = [shard for shard in series if shard.token_count and not settings.quick]
    # Where an index shows the delimiter, a guess adds nothing but risk.
    streams = [shard for shard in readable if shard.is_stream]
    if (stated := settings.eot) is not None:
        rival = attempt("", lambda: rival_delimiter(streams, stated, settings))
        return Expected(stated, "stated", None if isinstance(rival, Unread) else rival)

    def probed(probe: Callable[[], int | None], source: KnownFrom) -> Expected | None:
        token = attempt(readable[0].path, probe) if readable else None
        return None if token is None or isinstance(token, Unread) else Expected(token, source)

    tokenizer, vocab = settings.tokenizer, settings.vocab
    if tokenizer and readable:
        markers = _markers_by_preference(tokenizer, readable[0], settings)
        if in_use := probed(lambda: marker_in_use(readable, markers), "tokenizer"):
            return in_use
    if vocab == GPT2_SIZE:
        return Expected(GPT2_EOT, "vocabulary")
    if tokenizer and tokenizer.eos is not None:
        return Expected(tokenizer.eos, "tokenizer")
    if not (vocab and streams):
        return None
    return probed(lambda: guess_delimiter(streams, vocab, settings.bos), "guess")


def _markers_by_preference(tokenizer: Tokenizer, shard: Shard, settings: Settings) -> list[int]:
    """Where both ends of documents are marked, the format's usual side, unless that is --bos."""
    closers, openers = [tokenizer.eos, *end_of_text(tokenizer)], [tokenizer.bos]
    opens = shard.traits.delimiter_position == "start" and settings.bos is None
    markers = (*openers, *closers) if opens else (*closers, *openers)
    return [marker for marker in markers if marker is not None]
