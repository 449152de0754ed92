"""The rule that compares the markers of different series: sources, folders and splits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokshard.core.findings import MAX_EXAMPLES, Finding, found
from tokshard.core.vocabulary import may_be_a_marker
from tokshard.dataset.members import Evidence
from tokshard.dataset.model import Series
from tokshard.dataset.roles import parallel_names
from tokshard.rules.bos import usual_bos
from tokshard.rules.indexed import has_long_documents

_SAME_TOKENIZER = 0.9  # of the highest id; markers of different tokenizers have to differ


class _Witness(NamedTuple):
    """The shard that speaks for a series. `mixed-shards` reports any that differs from it."""

    evidence: Evidence
    series: Series

    @property
    def path(self) -> str:
        return self.evidence.shard.path

    @property
    def delimiter(self) -> int | None:
        return self.evidence.delimiter.id if self.evidence.delimiter else None


def mixed_sources(series: Sequence[Series]) -> Iterator[Finding]:
    if len(series) < 2:
        return
    # Whoever states different markers for two sources knows that they differ.
    groups: dict[object, list[_Witness]] = {}
    for each in series:
        if witness := _witness(each):
            settings = each.settings
            stated = settings.eot, settings.bos, settings.tokenizer and settings.tokenizer.name
            groups.setdefault(stated, []).append(witness)
    for group in groups.values():
        differences = {**_other_delimiters(group), **_without_bos(group)}
        paths = {witness.path for witness in group} if differences else set()
        for witness in group:
            if (message := differences.get(witness.path)) and not _is_paired(witness.path, paths):
                yield found(
                    "mixed-sources",
                    witness.path,
                    message,
                    "tokenise every source with the same markers; if they differ by design, give "
                    "each its own [[source]] table in the config, with its bos and eot",
                    count=len(witness.series.members),
                )


def _witness(series: Series) -> _Witness | None:
    for shard, summary, delimiter in series.members.values():
        if summary and len(summary.openers) == MAX_EXAMPLES and not shard.faults:
            is_text = shard.traits.is_for_training and not series.settings.holds_labels(shard.path)
            return _Witness(Evidence(shard, summary, delimiter), series) if is_text else None
    return None


def _without_bos(group: Sequence[_Witness]) -> dict[str, str]:
    """With --bos, `bos-missing` reports them."""
    marked = {
        bos: witness
        for witness in reversed(group)
        if (bos := usual_bos(witness.evidence, witness.series.settings)) is not None
        and bos != witness.delimiter
        and witness.series.settings.bos is None
    }
    return {
        witness.path: f"its documents lack the BOS {bos} that opens those of {other.path}"
        for bos, other in marked.items()
        for witness in group
        if bos not in (*witness.evidence.summary.openers, witness.delimiter)
        and _share_a_tokenizer(witness, other)
    }


def _other_delimiters(group: Sequence[_Witness]) -> dict[str, str]:
    """Only an index shows the delimiter for certain. With --eot, its own rules report them."""
    indexed = [
        each for each in group if each.evidence.shard.index and each.series.settings.eot is None
    ]
    counts = Counter(each.delimiter for each in indexed if _ends_in_a_marker(each))
    messages = {}
    for usual, _ in counts.most_common(1):
        other = next(each for each in indexed if each.delimiter == usual)
        for witness in indexed:
            if witness.delimiter == usual or not _share_a_tokenizer(witness, other):
                continue
            if _ends_in_a_marker(witness):
                own = f"end in {witness.delimiter}"
            elif witness.delimiter is None and _should_have_one(witness):
                own = "have no delimiter"
            else:
                continue
            messages[witness.path] = (
                f"its documents {own}, and those of {other.path} end in {usual}"
            )
    return messages


def _ends_in_a_marker(witness: _Witness) -> bool:
    _, summary, delimiter = witness.evidence
    if delimiter is None or (delimiter.source, delimiter.position) != ("index", "end"):
        return False
    return may_be_a_marker(delimiter.id, summary.highest)


def _should_have_one(witness: _Witness) -> bool:
    """With a tokenizer, `eot-absent` says so."""
    return not witness.series.settings.tokenizer and has_long_documents(witness.evidence)


def _share_a_tokenizer(one: _Witness, other: _Witness) -> bool:
    if one.series.settings.tokenizer or (
        one.delimiter is not None and one.delimiter == other.delimiter
    ):
        return True
    lower, higher = sorted(each.evidence.summary.highest for each in (one, other))
    return lower >= _SAME_TOKENIZER * higher


def _is_paired(path: str, paths: set[str]) -> bool:
    """Inputs and their targets, or the two sides of a translation, differ by design."""
    return any(name != path and name in paths for name in parallel_names(path))
