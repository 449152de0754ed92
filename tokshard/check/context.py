"""A little decoded text for each place that a finding names."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.findings import Example, Finding
from tokshard.core.report import Report
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.tokens.source import TokenSource
from tokshard.vocab.text import as_text

logger = logging.getLogger(__name__)

_TOKENS = 8  # on either side
_CHARACTERS = 60


def with_context(report: Report, shards: Iterable[Shard], settings: Settings) -> Report:
    if (tokenizer := settings.tokenizer) is None or settings.quick:
        return report
    by_path: dict[str | None, Shard] = {shard.path: shard for shard in shards if shard.extents}

    def decoded(example: Example, shard: Shard) -> Example:
        if (offset := example.token_offset) is None or example.file:
            return example
        before = as_text(TokenSource.of(shard).ids(offset - _TOKENS, offset), tokenizer)
        after = as_text(
            TokenSource.of(shard).ids(offset, offset + _TOKENS + 1), tokenizer, goes_on=True
        )
        return replace(example, context=f"{before[-_CHARACTERS:]}»{after[:_CHARACTERS]}")

    def told(finding: Finding) -> Finding:
        # The start of a changed block is not where the change is.
        if (shard := by_path.get(finding.path)) is None or finding.rule == "manifest-mismatch":
            return finding
        try:
            return replace(finding, examples=tuple(decoded(e, shard) for e in finding.examples))
        except UnreadableError:
            return finding  # it has changed since, but the finding stands

    try:
        return replace(report, findings=tuple(map(told, report.findings)))
    except TokshardError as error:
        logger.info("the findings come without their text: %s", error)
        return report
