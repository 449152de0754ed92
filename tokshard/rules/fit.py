"""Rules about how sound data fits the tokenizer and the model."""

from collections.abc import Iterable, Iterator, Sequence

from tokshard.core.catalogue import Severity
from tokshard.core.findings import Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import NAMED_IDS, Overlong, Summary, Suspects
from tokshard.core.vocabulary import Model, Tokenizer
from tokshard.core.wording import counted
from tokshard.dataset.members import Evidence

_TELLING_TOKENS = 5000  # of text nearly always hold an id from the upper half


def judge_fit(evidence: Evidence, settings: Settings) -> Iterator[Finding]:
    path, summary = evidence.shard.path, evidence.summary
    tokenizer, model = settings.tokenizer, settings.model
    if (seen := summary.beyond_model) and model:
        yield found(
            "tokenizer-exceeds-model",
            path,
            f"{counted(seen.places.total, 'token')} with no row among the model's {model.rows:,}: "
            f"{_listed(seen, tokenizer)}",
            _resize(tokenizer.size if tokenizer else settings.vocab or 0),
            evidence.examples(seen.places.first),
            count=seen.places.total,
        )
    if (seen := summary.unassigned) and tokenizer:
        yield found(
            "unassigned-id",
            path,
            f"{counted(seen.places.total, 'token')} that the tokenizer does not have: "
            f"{_listed(seen, tokenizer)}",
            "check that this tokenizer wrote the data, and has all its added tokens; declare your "
            "own markers with --allow-id ID",
            evidence.examples(seen.places.first),
            count=seen.places.total,
        )
    if summary.overlong and summary.overlong.total:
        yield _too_long(evidence, summary.overlong, settings)


def has_invalid_eot(settings: Settings) -> bool:
    eot, vocab = settings.eot, settings.vocab or 2**64
    return isinstance(eot, int) and not (0 <= eot < vocab or eot in settings.allowed_ids)


def judge_settings(settings: Settings, summaries: Iterable[Summary]) -> Iterator[Finding]:
    eot, vocab = settings.eot, settings.vocab
    if has_invalid_eot(settings):
        bounds = "negative" if vocab is None else f"outside 0 to {vocab - 1}"
        advice = "check --eot and the vocabulary, whose size is the highest id + 1"
        yield found("eot-out-of-vocab", None, f"the delimiter {eot} is {bounds}", advice)
    tokenizer, model = settings.tokenizer, settings.model
    is_seen = any(summary.beyond_model for summary in summaries)
    if tokenizer and model and tokenizer.size > model.rows and not is_seen:
        yield _exceeds(tokenizer, model, settings)


def telling_highest_id(series: Sequence[Evidence]) -> int | None:
    """If there are tokens enough for it to show which tokenizer wrote them."""
    summaries = [each.summary for each in series if each.summary.runs]
    padding = sum(s.runs.zero_tokens + s.runs.constant_tokens for s in summaries if s.runs)
    is_telling = sum(each.shard.token_count for each in series) - padding >= _TELLING_TOKENS
    return max((summary.highest for summary in summaries), default=None) if is_telling else None


def tokenizer_mismatch(shard: Shard, highest: int | None, settings: Settings) -> Iterator[Finding]:
    tokenizer = settings.tokenizer
    if tokenizer is None or highest is None or settings.holds_labels(shard.path):
        return
    if 2 * highest < tokenizer.base_size and not shard.has("tokenizer-mismatch"):
        yield found(
            "tokenizer-mismatch",
            shard.path,
            f"no id of its series is above {highest}, but the tokenizer has {tokenizer.size:,}",
            "check which tokenizer wrote the data: tokshard show prints nonsense with a wrong one",
        )


def _exceeds(tokenizer: Tokenizer, model: Model, settings: Settings) -> Finding:
    beyond = range(model.rows, tokenizer.size)
    markers = {"EOS": tokenizer.eos, "BOS": tokenizer.bos, "pad": settings.pad}
    markers |= {"delimiter": None if settings.eot == "none" else settings.eot}
    lost = [role for role, token in markers.items() if token is not None and token in beyond]
    named = [_named(token, tokenizer) for token in beyond[:NAMED_IDS]]
    message = (
        f"the tokenizer has {tokenizer.size:,} ids, and the model {model.rows:,} rows; ids without "
        f"a row: {', '.join(named)}{' and more' * (len(beyond) > NAMED_IDS)}"
    )
    if lost:
        message += f"; that includes the {' and the '.join(lost)}"
    elif not settings.quick:
        message += "; the scanned tokens hold none of them"
    severity: Severity = "error" if lost else "warning"
    advice = _resize(tokenizer.size)
    return found(
        "tokenizer-exceeds-model", None, message, advice, count=len(beyond), severity=severity
    )


def _resize(size: int) -> str:
    return (
        f"resize the embedding to at least {size:,} rows, as with "
        f"model.resize_token_embeddings({size}); or use the model's own tokenizer"
    )


def _listed(seen: Suspects, tokenizer: Tokenizer | None) -> str:
    told = [f"{_named(token, tokenizer)} {counted(n, 'time')}" for token, n in seen.counts.items()]
    return ", ".join(told) + f", and more up to {seen.highest}" * (seen.highest not in seen.counts)


def _named(token: int, tokenizer: Tokenizer | None) -> str:
    text = (tokenizer.added.get(token) or tokenizer.spelling(token)) if tokenizer else None
    return f"id {token}" if text is None else f'{token} "{text[:40]}"'


def _too_long(evidence: Evidence, seen: Overlong, settings: Settings) -> Finding:
    is_indexed, is_stated = evidence.shard.index is not None, settings.max_len is not None
    advice = "truncate or split them when you tokenise"
    if not is_stated:
        advice = "a pre-training loader cuts them; if each is used whole, pass --max-len model"
    elif is_indexed and evidence.shard.traits.is_table:
        advice += "; or drop those rows with tokshard repair --allow-loss --too-long drop"
    elif is_indexed:
        advice += (
            "; or use tokshard repair --too-long split, which loses nothing, or "
            "--allow-loss --too-long truncate or drop"
        )
    return found(
        "too-long",
        evidence.shard.path,
        f"{counted(seen.total, 'sequence' if is_indexed else 'document')} longer than "
        f"{seen.limit:,} {'tokens' if is_stated else 'positions'}; the longest has "
        f"{seen.longest:,}",
        advice,
        evidence.examples(seen.first),
        count=seen.total,
        severity="error" if is_stated else "note",
        fix="lossless" if is_stated and is_indexed else "none",
    )
