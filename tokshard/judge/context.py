"""A little decoded text for each place that a finding names."""

import logging
from dataclasses import replace

from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.findings import Example, Finding
from tokshard.core.shard import Shard
from tokshard.core.vocabulary import Tokenizer
from tokshard.dataset.model import Dataset
from tokshard.tokens.source import TokenSource
from tokshard.vocab.text import as_text

logger = logging.getLogger(__name__)

_TOKENS = 8  # on either side
_CHARACTERS = 60


def with_context(findings: list[Finding], dataset: Dataset) -> list[Finding]:
    readable: dict[str | None, tuple[Shard, Tokenizer]] = {
        shard.path: (shard, tokenizer)
        for path, (shard, summary, _) in dataset.members.items()
        if summary and (tokenizer := dataset.settings_of(path).tokenizer)
    }

    def told(finding: Finding) -> Finding:
        # The start of a changed block is not where the change is.
        if finding.path not in readable or finding.rule == "manifest-mismatch":
            return finding
        try:
            examples = tuple(_decoded(each, *readable[finding.path]) for each in finding.examples)
        except UnreadableError:
            return finding  # it has changed since, but the finding stands
        return replace(finding, examples=examples)

    try:
        return [*map(told, findings)]
    except TokshardError as error:
        logger.info("the findings are shown without their text: %s", error)
        return findings


def _decoded(example: Example, shard: Shard, tokenizer: Tokenizer) -> Example:
    if (offset := example.token_offset) is None or example.file:
        return example
    with TokenSource.of(shard) as source:
        before = as_text(source.ids(offset - _TOKENS, offset), tokenizer)
        after = as_text(source.ids(offset, offset + _TOKENS + 1), tokenizer, goes_on=True)
        own = as_text(source.ids(offset, offset + 1), tokenizer, goes_on=True)
    before, after = f"{before[-_CHARACTERS:]}»", after[:_CHARACTERS]
    span = len(before), len(before) + min(len(own), len(after))
    return replace(example, context=before + after, token_span=span)
