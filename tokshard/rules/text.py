"""Rules about a shard's text. They need a tokenizer."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tokshard.core.findings import MAX_EXAMPLES, Finding, found
from tokshard.core.shard import Shard
from tokshard.core.text import Cause, Garbage, Misfit, TextSample
from tokshard.core.wording import counted

_STRONG_MISFITS, _STRONG_SHARE = 20, 0.02
_FEWEST_RECORDS, _RECORD_SHARE = 4, 0.3
_WHICH = (
    "check which tokenizer wrote the data; tokshard info --try-tokenizer NAME compares candidates"
)


def foreign_text(
    shard: Shard, name: str, misfit: Misfit, cause: Cause | None, quote: str
) -> Finding:
    first, last = misfit.windows[0], misfit.windows[-1]
    where = (
        "its ids"
        if misfit.is_whole
        else f"its ids from about token {first.start:,} to {last.stop:,}"
    )
    message = (
        f"{name} would not have written {where}: encoding their text again gives other ids at "
        f"{misfit.places:,} places in {misfit.tokens:,} sampled tokens"
    )
    message += f"; {cause.message}" if cause else ""
    places = (window.first_misfit for window in misfit.windows)
    is_strong = misfit.places >= max(_STRONG_MISFITS, _STRONG_SHARE * misfit.tokens)
    return found(
        "tokenizer-mismatch",
        shard.path,
        f'{message}; they read "{quote}"',
        (cause and cause.advice) or _WHICH,
        [shard.example(place) for place in places if place is not None],
        count=misfit.places,
        severity="error" if is_strong or (cause and cause.is_proven) else "warning",
    )


def serialized_text(shard: Shard, sample: TextSample) -> Iterator[Finding]:
    """A corpus of code has JSON files too, but they do not share their first key."""
    kinds = Counter((opening.notation, opening.key) for opening in sample.openings)
    for (notation, key), count in kinds.most_common(1):
        if count >= max(_FEWEST_RECORDS, _RECORD_SHARE * sample.documents):
            alike = (each for each in sample.openings if each.key == key)
            what = (
                f"records that begin with the key {key!r}" if key else "strings with their escapes"
            )
            yield found(
                "serialized-text",
                shard.path,
                f"{count:,} of {sample.documents:,} sampled documents are {notation}: {what}",
                "parse each line, and tokenise only its text; if the model should learn this "
                "notation, pass --ignore serialized-text",
                [shard.example(each.token_offset, document=each.document) for each in alike],
                count=count,
            )


def garbage_documents(shard: Shard, garbage: Sequence[Garbage]) -> Iterator[Finding]:
    if garbage:
        kinds = " or ".join(sorted({each.kind for each in garbage}))
        yield found(
            "garbage-document",
            shard.path,
            f"{counted(len(garbage), 'document')} of {kinds}, with "
            f"{counted(sum(each.length for each in garbage), 'token')} in all",
            "read them with tokshard show --doc; filter such text out before you tokenise",
            [
                shard.example(g.token_offset, document=g.document, length=g.length)
                for g in garbage[:MAX_EXAMPLES]
            ],
            count=len(garbage),
        )
