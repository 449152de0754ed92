"""Rules about what a shard's text looks like. They need the profile of `--deep`."""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from tokshard.core.findings import Finding, found
from tokshard.core.settings import Settings
from tokshard.core.summary import Profile, repetition_tokens
from tokshard.core.wording import counted
from tokshard.dataset.members import Evidence
from tokshard.vocab.known import GPT2_EOT, GPT2_SPACE

_ENOUGH_TOKENS = 1000
_SMALLEST_ALPHABET = 16  # DNA and digits have fewer ids, so each of them is common
_ENOUGH_SPELLINGS = 5
_UNKNOWN_FLOOD, _FLOOD, _BLANK_FLOOD = 0.05, 0.3, 0.75  # shares of the text
_ODD_DOCUMENT = 1.5  # one such as a table may lie 50% from the rest, and be three times as long
_USUAL_DOCUMENT_TOKENS, _MOST_TOPIC_TOKENS = 1000, 25_000


def judge_profile(evidence: Evidence, settings: Settings) -> Iterator[Finding]:
    shard, summary, _ = evidence
    if (profile := summary.profile) is None or summary.runs is None:
        return
    yield from _dominant(evidence, profile, settings)
    # A long run repeats as well, but has its own rules.
    runs = summary.runs.zero_fills.total + summary.runs.constant.total
    if (seen := profile.repetitions).total > runs:
        spots = (spot._replace(length=repetition_tokens(spot.length or 0)) for spot in seen.first)
        yield found(
            "repetition",
            shard.path,
            f"{counted(seen.total, 'place')} where a few tokens or a line repeat many times",
            "look at them with tokshard show --at; many of these can make the loss spike",
            evidence.examples(spots),
            count=seen.total,
        )
    for token, delimiting in [*summary.candidates.items()][:1]:
        spelt = profile.spellings
        if spelt.total >= _ENOUGH_SPELLINGS and spelt.total > delimiting.occurrences:
            yield found(
                "eot-as-text",
                shard.path,
                f"the delimiter is spelt out as ordinary text {counted(spelt.total, 'time')}, and "
                f"its id {token} occurs {counted(delimiting.occurrences, 'time')}",
                "tokenise again, and append the delimiter's id to each document, not its text",
                [shard.example(spot.token_offset) for spot in spelt.first],
                count=spelt.total,
            )


def may_be_flooded(sample: Profile) -> bool:
    """With room for the sample's error."""
    total, most = 0.7 * sum(sample.bands), max((count for _, count in sample.commonest), default=0)
    return most > _FLOOD * total or sample.unknown_tokens > _UNKNOWN_FLOOD * total


def _dominant(evidence: Evidence, profile: Profile, settings: Settings) -> Iterator[Finding]:
    total, runs, tokenizer = sum(profile.bands), evidence.summary.runs, settings.tokenizer
    if total < _ENOUGH_TOKENS or runs is None:
        return
    token, count = profile.commonest[0]
    outside_runs = count - runs.constant_tokens - runs.zero_tokens * (token == 0)
    if tokenizer and tokenizer.unk is not None and profile.unknown_tokens > _UNKNOWN_FLOOD * total:
        token, count, kind = tokenizer.unk, profile.unknown_tokens, "the unknown id"
        advice = "the tokenizer does not cover this text; check its language, case and encoding"
    elif outside_runs > _FLOOD * total and profile.distinct_ids >= _SMALLEST_ALPHABET:
        if count <= _BLANK_FLOOD * total and _is_blank(token, evidence, settings):
            return  # indented code
        kind = "the id"
        advice = f"if that is your padding, pass --pad {token}; if not, look at the source text"
    else:
        return
    message = f"{kind} {token} makes up {count / total:.0%} of the text's tokens"
    yield found("dominant-token", evidence.shard.path, message, advice, count=count)


def _is_blank(token: int, evidence: Evidence, settings: Settings) -> bool:
    if settings.tokenizer and (text := settings.tokenizer.spelling(token)) is not None:
        return text.isspace()
    return token == GPT2_SPACE and evidence.summary.highest == GPT2_EOT


def outliers(series: Sequence[Evidence]) -> Iterator[Finding]:
    """By the share of its tokens that would have to change to give the series' median bands."""
    profiled = [
        (each, profile.bands)
        for each in series
        if (profile := each.summary.profile) and sum(profile.bands) >= _ENOUGH_TOKENS
    ]
    if len(profiled) < 3:
        return
    from statistics import median  # slow to import, and a plain scan never gets here

    shares = [_shares(bands) for _, bands in profiled]
    usual = [median(column) for column in zip_longest(*shares, fillvalue=0.0)]
    distances = [
        sum([abs(a - b) for a, b in zip_longest(own, usual, fillvalue=0.0)]) / 2 for own in shares
    ]
    typical = median(distances)
    for (evidence, bands), distance in zip(profiled, distances, strict=True):
        if distance > max(0.15, 3 * typical) + _chance(sum(bands), evidence.document_count):
            yield found(
                "outlier-shard",
                evidence.shard.path,
                f"its token frequencies differ from its series by {distance:.0%}; a typical shard "
                f"differs by {typical:.0%}",
                "read it with tokshard show; its tokenizer, language or source may differ",
            )


def _shares(counts: Sequence[int]) -> list[float]:
    total = sum(counts)
    return [count / total for count in counts]


def _chance(tokens: int, documents: int) -> float:
    """How far a healthy shard strays for being a small sample: of tokens, and of topics."""
    topics = max(documents or tokens / _USUAL_DOCUMENT_TOKENS, tokens / _MOST_TOPIC_TOKENS)
    return max(12 / math.sqrt(tokens), _ODD_DOCUMENT / topics)
