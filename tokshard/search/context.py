"""A little of the text at a place, for a person."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from tokshard.core.shard import Shard
from tokshard.core.vocabulary import Tokenizer
from tokshard.tokens.source import TokenSource
from tokshard.vocab.text import as_text

_BEFORE_TOKENS, _AFTER_TOKENS = 12, 24
_BEFORE_CHARACTERS, _AFTER_CHARACTERS = 40, 80


def context_at(
    shard: Shard,
    offset: int,
    tokenizer: Tokenizer | None,
    markers: Collection[int],
    *,
    following: Sequence[Shard] = (),
    opens: bool = False,
) -> str:
    """From one document. `opens` if the place is its start."""
    start, stop = max(offset - _BEFORE_TOKENS * (not opens), 0), offset + _AFTER_TOKENS
    if shard.index:
        with shard.index.open() as index:
            document = index.document_at(offset)
            start, stop = (
                max(start, index.start_of(document)),
                min(stop, index.start_of(min(document + 1, shard.index.document_count))),
            )
    with TokenSource.of(shard, *following) as source:
        before, after = source.ids(start, offset), source.ids(offset, stop)
    before = [*takewhile(lambda token: token not in markers, reversed(before))][::-1]
    after = [*after[:1], *takewhile(lambda token: token not in markers, after[1:])]
    if tokenizer is None:
        head, tail = "".join(f"{token} " for token in before[-4:]), " ".join(map(str, after[:8]))
    else:
        head = as_text(before, tokenizer)[-_BEFORE_CHARACTERS:]
        tail = as_text(after, tokenizer, goes_on=bool(before))[:_AFTER_CHARACTERS]
    return tail if opens else f"{head}»{tail}"
