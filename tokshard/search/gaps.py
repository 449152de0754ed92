"""The data that a search or a comparison could not look at."""

from collections.abc import Iterator

from tokshard.core.findings import Finding, as_finding, found
from tokshard.dataset.inventories import compare_inventories
from tokshard.dataset.members import Member, Unread
from tokshard.dataset.model import Dataset
from tokshard.rules.inventories import judge_inventory


def not_read(dataset: Dataset) -> Iterator[Finding]:
    """With any of these, "not found" and "the same" would say too much."""
    yield from (as_finding(error.path, error) for error in dataset.failures)
    for outcome in dataset.outcomes.values():
        if isinstance(outcome, Unread):
            yield as_finding(*outcome)
        elif isinstance(outcome, Member):
            yield from [each for each in outcome.shard.findings if each.severity == "error"][:1]
        elif outcome.holds_tokens:
            advice = outcome.advice or "leave it out, or export its ids as a flat .npy array"
            yield found("unreadable", outcome.path, f"it is {outcome.reason}", advice)
    for comparison in compare_inventories(dataset):
        yield from (each for each in judge_inventory(comparison) if each.rule == "missing-data")
