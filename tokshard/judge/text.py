"""Judging the text of every shard that has a tokenizer, within a budget for the whole scan.

Encoding is a thousand times slower than scanning. So each shard gets a small sample, and one that
raises a doubt gets a larger one.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.findings import Finding, as_finding
from tokshard.core.settings import Settings
from tokshard.core.text import Cause, Garbage, Misfit, TextSample, TextVerdict
from tokshard.core.vocabulary import Tokenizer
from tokshard.dataset.members import Member, Unread, attempt
from tokshard.dataset.model import Dataset
from tokshard.judge.remembered import Kept, remembered
from tokshard.reading.reading import Reading
from tokshard.rules.text import foreign_text, garbage_documents, serialized_text
from tokshard.text.measure import find_misfit, likely_cause, take_sample
from tokshard.text.notation import find_garbage_documents
from tokshard.text.roundtrip import can_encode
from tokshard.tokens.source import TokenSource
from tokshard.vocab.text import as_text

logger = logging.getLogger(__name__)

_WINDOWS, _DEEP_FACTOR = 4096, 8  # for the whole scan
_MOST_WINDOWS = 128  # for one shard, without --deep
_SECOND_LOOKS, _SECOND_LOOK_WINDOWS = 16, 64
_PROBED_DOCUMENTS = 1 << 18  # for garbage, under --deep
_QUOTED_TOKENS, _QUOTED_CHARACTERS = 24, 80


class _Text(NamedTuple):
    """One shard, and what reads it."""

    member: Member
    tokenizer: Tokenizer
    markers: tuple[int, ...]
    reading: Reading

    def sample(self, windows: int) -> TextSample:
        shard, _, delimiter = self.member
        take = partial(take_sample, shard, delimiter, self.tokenizer, self.markers, windows)
        return self._remembered(("text", windows), TextSample, take)

    def findings(self, sample: TextSample) -> Iterator[Finding]:
        shard = self.member.shard
        if misfit := find_misfit(sample):
            explain = partial(self._explain, misfit)
            cause, quote = self._remembered(misfit, tuple[Cause | None, str], explain)
            yield foreign_text(shard, self.tokenizer.name, misfit, cause, quote)
        else:
            yield from serialized_text(shard, sample)

    def garbage(self, documents: int) -> Iterator[Finding]:
        def find() -> list[Garbage]:
            from tokshard.tokens.documents import Documents  # a plain scan does without NumPy

            return [
                *find_garbage_documents(Documents.of(shard, delimiter), self.tokenizer, documents)
            ]

        shard, _, delimiter = self.member
        if shard.index or delimiter:
            yield from garbage_documents(
                shard, self._remembered(("garbage", documents), list[Garbage], find)
            )

    def _explain(self, misfit: Misfit) -> tuple[Cause | None, str]:
        shard, worst = self.member.shard, max(misfit.windows, key=lambda each: each.misfits)
        start = worst.first_misfit or worst.start
        text = as_text(TokenSource.of(shard).ids(start, start + _QUOTED_TOKENS), self.tokenizer)
        cause = likely_cause(shard, misfit, self.tokenizer, self.markers)
        return cause, " ".join(text.split())[:_QUOTED_CHARACTERS]

    def _remembered(self, purpose: object, kind: type[Kept], compute: Callable[[], Kept]) -> Kept:
        inputs = purpose, self.member.delimiter, self.markers
        return remembered(self.reading, inputs, self.tokenizer, [self.member.shard], kind, compute)


def judge_text(dataset: Dataset, reading: Reading) -> TextVerdict:
    verdict, texts = TextVerdict([], {}), list[_Text]()
    for path, member in dataset.members.items():
        shard, settings = member.shard, dataset.settings_of(path)
        if settings.tokenizer and shard.token_count and not settings.holds_labels(shard.path):
            verdict.is_checked[shard.path] = False
            if _is_running_text(member, settings):
                texts.append(_Text(member, settings.tokenizer, _markers(member, settings), reading))
    usable = {
        key: _can_encode(t) for key, t in {id(t.tokenizer): t.tokenizer for t in texts}.items()
    }
    if not (texts := [text for text in texts if usable[id(text.tokenizer)]]):
        return verdict
    budget = _Budget(len(texts), is_deep=dataset.job.whole.deep)
    # In order, so that the same shards get the second looks every time.
    for text in _spread_over(texts, budget.shards):
        path = text.member.shard.path
        if isinstance(findings := attempt(path, partial(budget.look_at, text)), Unread):
            verdict.findings.append(as_finding(*findings))
        elif findings is not None:
            verdict.findings.extend(findings)
            verdict.is_checked[path] = True
    return verdict


class _Budget:
    def __init__(self, shards: int, *, is_deep: bool) -> None:
        factor = _DEEP_FACTOR if is_deep else 1
        self.shards, self._second_looks = min(shards, _WINDOWS * factor), _SECOND_LOOKS * factor
        self._windows = min(_share(_WINDOWS * factor, shards), _MOST_WINDOWS * factor)
        self._documents = _share(_PROBED_DOCUMENTS, self.shards) if is_deep else 0

    def look_at(self, text: _Text) -> list[Finding] | None:
        """None if that leaves the question open."""
        sample = text.sample(self._windows)
        is_in_doubt = self._windows < _SECOND_LOOK_WINDOWS and _raises_a_doubt(sample)
        if is_in_doubt and self._second_looks:
            self._second_looks -= 1
            sample, is_in_doubt = text.sample(_SECOND_LOOK_WINDOWS), False
        if findings := [*text.findings(sample)]:
            return findings
        if is_in_doubt or not any(window.tokens for window in sample.windows):
            return None
        return [*text.garbage(self._documents)] if self._documents else []


def _is_running_text(member: Member, settings: Settings) -> bool:
    """Another fault, or the format, may keep its ids from being read so."""
    shard, summary, _ = member
    if summary is None or not shard.traits.is_for_training or shard.has("vocab-overflow"):
        return False
    is_divided = shard.index_is_lost or (shard.index and not shard.index.text_only)
    return not (is_divided or settings.ignores("tokenizer-mismatch", shard.path))


def _markers(member: Member, settings: Settings) -> tuple[int, ...]:
    markers = {member.delimiter.id if member.delimiter else None, settings.bos, *settings.padding}
    return tuple(sorted(marker for marker in markers if marker is not None))


def _can_encode(tokenizer: Tokenizer) -> bool:
    try:
        return can_encode(tokenizer)
    except TokshardError as error:
        logger.info("the text is not checked: %s", error)
        return False


def _share(total: int, shards: int) -> int:
    """A power of two, so that the scan cache stays valid while a set grows."""
    return 1 << max((total // shards).bit_length() - 1, 0)


def _spread_over(texts: list[_Text], most: int) -> list[_Text]:
    return [texts[n * len(texts) // most] for n in range(most)]


def _raises_a_doubt(sample: TextSample) -> bool:
    misfits = sum(window.misfits for window in sample.windows)
    return bool(sample.openings) or misfits >= (1 if sample.starts_words else 2)
