"""Rules about ids: their range, and runs of one of them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tokshard.core.dtypes import INT16, UINT16
from tokshard.core.findings import Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import BadIds, Tally
from tokshard.core.vocabulary import may_be_a_marker
from tokshard.core.wording import FETCH_AGAIN, counted
from tokshard.dataset.members import Evidence
from tokshard.vocab.known import tokenizers_of_size, tokenizers_reaching

_MARKERS = (-1, -100)
_STRAY_IDS = 10  # a convention or a wrong vocabulary makes more
_RAREST_IN_USE = 50_000  # tokens to each one from the top few percent of a vocabulary
_SECTOR_BYTES = 512
_PLAUSIBLE_IDS = 1 << 20


def vocab_overflow(shard: Shard, settings: Settings) -> Iterator[Finding]:
    """Needs no tokens, so it also speaks under `--quick`."""
    vocab = settings.written_ids
    if vocab is None or shard.dtype is None or not shard.extents or shard.can_hold(vocab - 1):
        return
    reversible = shard.dtype == INT16 and UINT16.holds(vocab - 1)
    yield found(
        "vocab-overflow",
        shard.path,
        f"{vocab:,} ids do not fit {shard.dtype.name}, so the high ones have wrapped: "
        f"{vocab - 1} would show as {shard.dtype.wrap(vocab - 1)}",
        "make the loader read them as uint16: the bytes are intact"
        if reversible
        else "check --vocab; if it is right, tokenise again with a wider type",
        fix="lossless" if reversible else "none",
        explained_by="--dtype uint16" if reversible and settings.dtype else None,
    )


class _BadIdCause(NamedTuple):
    message: str
    advice: str
    setting: str | None = None  # that would make those ids legal


def out_of_vocab(evidence: Evidence, settings: Settings) -> Iterator[Finding]:
    if (bad := evidence.summary.bad_ids) is None:
        return
    count, runs, vocab = bad.places.total, evidence.summary.runs, settings.vocab
    if (
        runs
        and count == runs.zero_tokens
        and bad.lowest == bad.highest
        and not evidence.shard.stored(bad.lowest)
    ):
        return  # a zero fill, where a stored 0 is no id
    bounds = "below 0" if vocab is None else f"outside 0 to {vocab - 1}"
    ids = str(bad.lowest) if bad.lowest == bad.highest else f"{bad.lowest} to {bad.highest}"
    cause = _as_markers(evidence.shard, bad) or _likely_cause(evidence, bad, settings)
    yield found(
        "out-of-vocab",
        evidence.shard.path,
        f"{counted(count, 'token')} {bounds} ({ids}); {cause.message}",
        cause.advice,
        evidence.examples(bad.places.first),
        count=count,
        explained_by=cause.setting,
    )


def burst(shard: Shard, bad: BadIds) -> range | None:
    """Where the bad ids lie, if that is all in one small place."""
    assert bad.places.last is not None
    span = range(bad.places.first[0].token_offset, bad.places.last.token_offset + 1)
    is_dense = len(span) <= 64 * bad.places.total
    return span if is_dense and len(span) <= max(shard.token_count // 2, 1) else None


def _as_markers(shard: Shard, bad: BadIds) -> _BadIdCause | None:
    as_stored, span = (
        {shard.token_type.wrap(marker): marker for marker in _MARKERS},
        burst(shard, bad),
    )
    if not {bad.lowest, bad.highest} <= as_stored.keys():
        return None
    # Erased flash and failed RAID reads give 0xFF, in whole sectors and not at the ends of rows.
    first = [spot.token_offset for spot in bad.places.first]
    is_erased = as_stored[bad.lowest] == -1 and first[-1] - first[0] == len(first) - 1
    fills_sector = bad.places.total * shard.token_type.width >= _SECTOR_BYTES
    if is_erased and fills_sector and _is_on_a_sector(shard, first[0]):
        return None
    if span and len(span) == bad.places.total >= 256 and span.stop < shard.token_count:
        return None
    ids = sorted({bad.lowest, bad.highest})
    markers = " and ".join(str(as_stored[token]) for token in ids)
    flags = " ".join(f"--allow-id {token}" for token in ids)
    return _BadIdCause(
        "that is a padding or label marker"
        if shard.token_type.signed
        else f"that is {markers} stored unsigned",
        f"if the loader masks it, allow it with {flags}; if not, fix the writer's padding",
        flags if bad.places.total > _STRAY_IDS else None,
    )


def _likely_cause(evidence: Evidence, bad: BadIds, settings: Settings) -> _BadIdCause:
    shard, vocab, count = evidence.shard, settings.vocab, bad.places.total
    span, larger = burst(shard, bad), f"--vocab {bad.highest + 1}"
    near = range(0) if vocab is None else range(vocab, vocab + max(128, vocab // 32))
    is_confirmed = _is_size_confirmed(evidence, settings)
    if bad.lowest in near and bad.highest in near:
        return _BadIdCause(
            "they lie just above the limit, like added tokens",
            "if the tokenizer has added tokens, resize the model's embedding and raise --vocab",
            None if is_confirmed and count <= _STRAY_IDS else larger,
        )
    if _fit_a_larger_vocabulary(shard, bad, near, is_confirmed=is_confirmed):
        return _BadIdCause(
            "they look like the ids of a larger vocabulary",
            "check --vocab, and which tokenizer wrote the data",
            larger,
        )
    if span:
        extent = "alone" if len(span) == 1 else f"in one burst of {len(span):,} tokens"
        return _BadIdCause(f"that looks like damage, {extent}", FETCH_AGAIN)
    if 1000 * count < shard.token_count or count < _STRAY_IDS:
        return _BadIdCause("they are few and scattered, like damage", FETCH_AGAIN)
    return _BadIdCause(
        "they are everywhere, as if another tokenizer wrote this shard",
        "check --vocab, and which tokenizer wrote the data",
    )


def _is_size_confirmed(evidence: Evidence, settings: Settings) -> bool:
    """By a tokenizer of that size, or by a delimiter that is the last id."""
    vocab, delimiter = settings.vocab or 0, evidence.delimiter
    is_known = settings.vocab_source != "stated" or bool(tokenizers_of_size(vocab))
    return is_known or (delimiter is not None and delimiter.id == vocab - 1)


def _fit_a_larger_vocabulary(shard: Shard, bad: BadIds, near: range, *, is_confirmed: bool) -> bool:
    """Damage fills the whole type. Real ids start `near` the limit, and end well before that."""
    vocab, room = near.start, min(shard.token_type.highest, _PLAUSIBLE_IDS) - near.start
    if not near or bad.lowest < 0:
        return False
    if bad.places.total > _STRAY_IDS and bad.lowest in near and bad.highest - vocab < 0.6 * room:
        return True
    are_close = bad.lowest < bad.highest < 1.125 * vocab
    is_known = any(known.size < 1.25 * vocab for known in tokenizers_reaching(bad.highest))
    are_in_use = bad.places.total * _RAREST_IN_USE >= shard.token_count
    return not is_confirmed and are_in_use and (are_close or is_known)


def _is_on_a_sector(shard: Shard, token_offset: int) -> bool:
    return (shard.example(token_offset).byte_offset or 0) % _SECTOR_BYTES == 0


def _pad_rows(evidence: Evidence, runs: Tally) -> bool:
    """Whether the runs each fill up a row of one size, on either side. Holes fill sectors."""
    assert runs.last is not None
    shard, spots = evidence.shard, (*runs.first, runs.last)
    starts = [spot.token_offset for spot in spots]
    stops = [spot.token_offset + (spot.length or 0) for spot in spots]
    if all(_is_on_a_sector(shard, offset) for offset in (*starts, *stops)):
        return False
    if shard.index and not evidence.summary.odd_length_documents:
        row = shard.token_count // max(shard.index.document_count, 1)
    elif runs.total > 1:
        row = max(math.gcd(shard.token_count, *edges) for edges in (starts, stops))
    else:
        return False
    is_at_an_edge = any(all(edge % row == 0 for edge in edges) for edges in (starts, stops))
    return is_at_an_edge and all((spot.length or 0) < row for spot in spots)


def long_runs(evidence: Evidence) -> Iterator[Finding]:
    shard, runs = evidence.shard, evidence.summary.runs
    if runs is None or shard.dtype is None:
        return
    if last := runs.zero_fills.last:
        to_the_end = last.token_offset + (last.length or 0) == shard.token_count
        is_padding = _pad_rows(evidence, runs.zero_fills)
        cause = "; the end of the file was never written" if to_the_end else ""
        yield found(
            "zero-fill",
            shard.path,
            f"{counted(runs.zero_tokens, 'token')} of nothing but zero bytes, in "
            f"{counted(runs.zero_fills.total, 'run')}"
            + ("; they fill the ends of rows, like padding" if is_padding else cause),
            "copy, download or tokenise the shard again; if 0 is your padding, pass --pad 0",
            evidence.examples(runs.zero_fills.first),
            count=runs.zero_fills.total,
            explained_by="--pad 0" if is_padding else None,
        )
    bad = evidence.summary.bad_ids
    if runs.constant.total and not (bad and _all_bad(evidence, bad)):
        first = runs.constant.first[0]
        is_padding = may_be_a_marker(first.token, evidence.summary.highest) or _pad_rows(
            evidence, runs.constant
        )
        yield found(
            "constant-run",
            shard.path,
            f"{counted(runs.constant.total, 'run')} of one id, {runs.constant_tokens:,} tokens in "
            f"all; the first is {first.length:,} times {first.token}",
            f"if that is your padding, pass --pad {first.token}; if not, look at the source text",
            evidence.examples(runs.constant.first),
            count=runs.constant.total,
            explained_by=f"--pad {first.token}" if is_padding else None,
        )


def _all_bad(evidence: Evidence, bad: BadIds) -> bool:
    """Whether the runs are of ids that `out-of-vocab` reports already."""
    assert evidence.summary.runs is not None
    constant = evidence.summary.runs.constant
    tokens = {spot.token for spot in (*constant.first, constant.last) if spot}
    return tokens <= {bad.lowest, bad.highest}


def flooded(evidence: Evidence, settings: Settings) -> Iterator[Finding]:
    """One id that is nearly all of the shard, in runs too short for the rules above."""
    shard, summary, delimiter = evidence
    if (flood := summary.flood) is None or (runs := summary.runs) is None:
        return
    is_legal = flood.token >= 0 and (settings.vocab is None or flood.token < settings.vocab)
    in_long_runs = runs.constant_tokens + runs.zero_tokens
    if (
        not is_legal
        or 2 * in_long_runs > flood.total
        or (delimiter and delimiter.id == flood.token)
    ):
        return
    yield found(
        "dominant-token",
        shard.path,
        f"the id {flood.token} makes up {flood.total / shard.token_count:.0%} of its tokens",
        f"if that is your padding, pass --pad {flood.token}; if not, look at the source text",
        count=flood.total,
    )
