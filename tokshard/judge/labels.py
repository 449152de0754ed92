"""Finding the labels and masks of a source, and having each read once, or not at all.

NumPy is imported only if one has to be read.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from tokshard.core.errors import MisreadError
from tokshard.core.findings import Finding, as_finding, found
from tokshard.core.names import matches
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import Spot
from tokshard.core.training import LabelSummary, Sign
from tokshard.core.vocabulary import may_be_a_marker
from tokshard.core.wording import counted
from tokshard.dataset.members import Member, Unread, attempt
from tokshard.dataset.model import Series
from tokshard.dataset.roles import cut_rows, label_pairs
from tokshard.formats.detect import open_shard
from tokshard.judge.remembered import remembered
from tokshard.labels.targets import INPUTS, Targets
from tokshard.reading.reading import Reading
from tokshard.rules.labels import REDO, Measured, judge_measured, unlike_totals
from tokshard.vocab.chat import ChatMarkers
from tokshard.vocab.lazy import once

_QUICK_TOKENS = 1 << 20  # of a shard that is not worth a thread


def judge_labels(series: Sequence[Series], settings: Settings, reading: Reading) -> list[Finding]:
    judge = _LabelJudge(series, settings, reading)
    return [finding for each in series for finding in judge.findings(each.shards)]


def label_shift(labels: Shard, inputs: Shard, settings: Settings) -> int:
    """1 if they were shifted in advance, else 0."""
    from tokshard.labels.measure import find_alignment

    return int(find_alignment(Targets.of_pair(labels, inputs), settings) == "shifted")


class _LabelJudge:
    def __init__(self, series: Sequence[Series], settings: Settings, reading: Reading) -> None:
        self._settings, self._reading = settings, reading
        members = {each.shard.path: each for one in series for each in one.members.values()}
        self._pairs = label_pairs(members, settings)
        self._sound = {
            path: each
            for path, each in members.items()
            if each.shard.token_count and not each.shard.faults
        }
        tokenizer = settings.tokenizer
        self._chat = once(lambda: ChatMarkers(tokenizer) if tokenizer else None)

    def findings(self, shards: Sequence[Shard]) -> Iterator[Finding]:
        """For one series."""

        def examine(shard: Shard) -> list[Finding | Measured] | Unread:
            return attempt(shard.path, partial(self._outcomes, shard, shard is shards[-1]))

        measured = []
        sound = [shard for shard in shards if shard.path in self._sound]
        are_slow = sum(shard.token_count for shard in sound) > _QUICK_TOKENS * len(sound)
        for outcome in self._reading.workers.each(examine, sound, are_slow=are_slow):
            for each in [as_finding(*outcome)] if isinstance(outcome, Unread) else outcome:
                if isinstance(each, Finding):
                    yield each
                else:
                    measured.append(each)
                    self._reading.labels[each.targets.shard.path] = each.summary
        for finding in judge_measured(measured, self._settings):
            path = finding.path or ""
            placed = attempt(path, partial(_with_documents, finding, self._sound[path].shard))
            yield finding if isinstance(placed, Unread) else placed

    def _outcomes(self, shard: Shard, is_last: bool) -> list[Finding | Measured]:
        try:
            return [*self._examine(shard, is_last)]
        except MisreadError:  # in a column that the scan did not decode
            reopened = open_shard(shard.path, self._settings, thoroughly=True)
            if not (isinstance(reopened, Shard) and reopened.faults):
                raise
            return [*reopened.faults]

    def _examine(self, shard: Shard, is_last: bool) -> Iterator[Finding | Measured]:
        settings = self._settings
        if (targets := Targets.within(shard)) is None:
            if not settings.holds_labels(shard.path):
                return
            inputs = self._sound.get(self._pairs.get(shard.path, ""))
            yield from self._unpaired(shard, inputs)
            if not (shard.index or (inputs and inputs.shard.token_count == shard.token_count)):
                return
            is_parallel = inputs and _row_count(inputs.shard) == _row_count(shard)
            targets = Targets.of_pair(shard, inputs.shard if inputs and is_parallel else None)
        if (
            shard.decoder
            and targets.kind == "table"
            and (settings.quick or targets.is_for_pretraining)
        ):
            yield from unlike_totals(targets)
            return
        has_lengths = shard.index and targets.kind != "mask"
        if (has_lengths or not settings.quick) and (summary := self._summary(targets, is_last)):
            yield Measured(targets, summary)

    def _unpaired(self, labels: Shard, inputs: Member | None) -> Iterator[Finding]:
        is_stated = matches(labels.path, self._settings.label_globs)
        if is_stated and labels.path not in self._pairs:
            message = "no inputs were found for these labels, so they were not compared"
            advice = "scan the inputs too, with as many shards as the labels"
            yield found("label-mismatch", labels.path, message, advice, severity="note")
        if inputs is None:
            return
        noun, ours, theirs = "row", _row_count(labels), _row_count(inputs.shard)
        if ours is None or theirs is None:
            noun, ours, theirs = "token", labels.token_count, inputs.shard.token_count
        # Without an index, they may be one class for each row.
        if ours != theirs and (noun == "row" or is_stated):
            path = inputs.shard.path
            message = f"it has {counted(ours, noun)}, and its inputs in {path} have {theirs:,}"
            yield found("label-mismatch", labels.path, message, REDO, count=abs(ours - theirs))

    def _summary(self, targets: Targets, is_last: bool) -> LabelSummary | None:
        settings, shard = self._settings, targets.shard
        inputs = targets.columns.get(INPUTS, shard)
        eot = _closing_marker(self._sound[inputs.path], settings)
        cuts = cut_rows(shard, is_last=is_last) if targets.kind == "mask" else ()

        def measure(listener: Callable[[Sign, Spot], None] | None = None) -> list[LabelSummary]:
            if targets.may_mask_any_text and targets.masks_little():
                return []
            from tokshard.labels.measure import LabelQuery, measure_labels

            chat = None if settings.quick or not targets.deciding else self._chat()
            return [measure_labels(targets, LabelQuery(settings, eot, chat, cuts, listener))]

        self._reading.label_passes[shard.path] = measure
        stated = settings.eot, settings.pad, settings.vocab, sorted(settings.allowed_ids)
        purpose = "labels", eot, cuts, stated, settings.is_encoder_decoder
        read = [shard] if inputs is shard else [shard, inputs]
        kind = list[LabelSummary]
        kept = remembered(self._reading, purpose, settings.tokenizer, read, kind, measure)
        return next(iter(kept), None)


def _closing_marker(member: Member, settings: Settings) -> int | None:
    if isinstance(settings.eot, int):
        return settings.eot
    _, summary, delimiter = member
    if not (summary and delimiter and delimiter.position == "end"):
        return None
    # The id that ends every row may be a masked newline.
    return delimiter.id if may_be_a_marker(delimiter.id, summary.highest) else None


def _row_count(shard: Shard) -> int | None:
    return shard.index.sequence_count if shard.index else None


def _with_documents(finding: Finding, shard: Shard) -> Finding:
    """For the examples that have only a sequence."""
    if not (shard.index and any(each.document is None for each in finding.examples)):
        return finding
    with shard.index.open() as index:
        examples = (
            replace(e, document=index.document_of(e.sequence or 0)) for e in finding.examples
        )
        return replace(finding, examples=tuple(examples))
