"""The rules about what is trained, whatever stores it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tokshard.core.catalogue import Severity
from tokshard.core.findings import Example, Finding, found
from tokshard.core.names import matches
from tokshard.core.settings import IGNORE_INDEX, Settings
from tokshard.core.training import LabelSummary, Sign
from tokshard.core.wording import FETCH_AGAIN, counted
from tokshard.labels.targets import (
    ASSISTANT_MASKS,
    EXAMPLE_LENGTHS,
    INPUTS,
    LABELS,
    LOSS_MASKS,
    Targets,
)

REDO = "tokenise inputs and labels again in one run, dropping the same rows from both"
_REPACK = "tokenise and pack the rows again, and cut or pad all their columns together"
_BY_CHANCE = 20  # a sign that healthy text can show must be in one of so many rows

_WRONG_TURNS: dict[Sign, tuple[str, str]] = {
    "inverted": (
        "the prompts are trained and the answers are masked",
        "the mask is inverted; train on the assistant's turns, and mask the others",
    ),
    "prompt-trained": (
        "text of the user or the system is trained",
        "the response marker may have matched in the wrong place, or only once; mask turn by turn",
    ),
    "answer-cut": (
        "an answer is masked at its start or its end",
        "find each answer in the tokens of the whole chat; a prompt that is tokenised alone may "
        "have another length",
    ),
    "answer-skipped": (
        "an earlier answer is trained, but the last one is masked",
        "look for the response marker in every turn, not just the first",
    ),
}


class Measured(NamedTuple):
    targets: Targets
    summary: LabelSummary

    def share(self, sign: Sign) -> str:
        return f"{self.summary.total(sign):,} of {counted(self.summary.rows, 'row')}"

    def finding(self, rule: str, sign: Sign, message: str, advice: str, **more: Any) -> Finding:
        """A row of a pair is a sequence, whose document only the index knows."""
        shard, seen = self.targets.shard, self.summary.seen(sign)
        noun = "sequence" if self.targets.kind == "pair" else "document"
        examples: Iterable[Example] = (
            shard.example(spot.token_offset, token=spot.token, **{noun: spot.document})
            for spot in seen.first
        )
        if sign == "bad-label":  # its byte is in another column
            examples = (replace(each, byte_offset=None) for each in examples)
        return found(rule, shard.path, message, advice, examples, count=seen.total, **more)


def judge_measured(series: Sequence[Measured], settings: Settings) -> Iterator[Finding]:
    rows = sum(each.summary.rows for each in series)
    masks_prompts = 10 * sum(each.summary.total("prompted") for each in series) >= rows
    holds_chats = 2 * sum(each.summary.total("chat") for each in series) >= rows
    has_copies = any(each.summary.alignment == "copied" for each in series)
    for each in series:
        yield from _bad_packing(each)
        yield from _bad_labels(each, settings)
        yield from _all_masked(each)
        if each.targets.may_mask_any_text and not _holds_answers(each.summary):
            continue
        if each.summary.total("other-length"):
            if not _are_targets_of_their_own(each, settings):
                yield _other_lengths(each)
                continue
        else:
            yield from _misaligned(each, others_are_copies=has_copies)
            yield from _shifted(each)
            yield from _eot_masked(each, settings)
            yield from _wrong_turns(each)
            if masks_prompts or holds_chats:
                yield from _nothing_masked(each, masks_prompts=masks_prompts)
        yield from _padding_trained(each)


def unlike_totals(targets: Targets) -> Iterator[Finding]:
    """For a table whose rows would have to be decoded to be compared."""
    ours = targets.shard.token_count
    for name, column in targets.columns.items():
        if name not in (LABELS, EXAMPLE_LENGTHS) and column.token_count != ours:
            message = f"{name} has {counted(column.token_count, 'value')} for {ours:,} ids"
            yield found("bad-packing", targets.shard.path, message, _REPACK)
            return


def _holds_answers(summary: LabelSummary) -> bool:
    return 2 * max(summary.total("prompted"), summary.total("chat")) >= summary.rows


def _inputs(targets: Targets) -> str:
    inputs = targets.columns.get(INPUTS) if targets.kind == "pair" else None
    return f" in {inputs.path}" if inputs else ""


def _are_targets_of_their_own(measured: Measured, settings: Settings) -> bool:
    """An encoder-decoder's labels have their own lengths, no prompt, and their own text."""
    targets, summary = measured
    if settings.is_encoder_decoder:
        return True
    if summary.repeats_inputs or matches(targets.shard.path, settings.label_globs):
        return False
    # A table has no --labels to say that the rows must match, nor a way to say that they need not.
    are_many = (4 if targets.kind == "table" else 2) * summary.total("other-length") > summary.rows
    totals = {targets.columns[name].token_count for name in (INPUTS, LABELS)}
    return are_many and len(totals) > 1 and 2 * summary.total("opens-masked") <= summary.rows


def _other_lengths(measured: Measured) -> Finding:
    targets, rows = measured.targets, measured.share("other-length")
    message = (
        f"{rows} differ in length from {targets.columns[INPUTS].path}"
        if targets.kind == "pair"
        else f"the labels are not as long as the ids in {rows}"
    )
    advice = REDO
    if not measured.summary.repeats_inputs:
        advice += "; if they are an encoder-decoder's targets, pass its --model"
    return measured.finding("label-mismatch", "other-length", message, advice)


def _misaligned(measured: Measured, *, others_are_copies: bool) -> Iterator[Finding]:
    targets, summary = measured
    path, inputs = targets.shard.path, _inputs(targets)
    if (mask := summary.false_mask) is not None:
        message = f"the labels are masked with {mask}, which the loss counts like any other id"
        advice = f"mask with {IGNORE_INDEX}; if your loss ignores this id, --allow-id {mask}"
        yield found("label-mismatch", path, message, advice, explained_by=f"--allow-id {mask}")
    elif summary.alignment == "apart" and others_are_copies:
        message = f"the labels do not repeat their inputs{inputs}, but those of other shards do"
        yield found("label-mismatch", path, message, REDO)
    elif summary.alignment == "astray" and summary.total("slipped"):
        message = (
            f"the labels do not line up with their inputs{inputs} in {measured.share('slipped')}; "
            "they may be shifted, padded on the other side, or from other rows"
        )
        yield measured.finding("label-mismatch", "slipped", message, REDO)
    elif slipped := summary.total("slipped"):
        message = (
            f"labels match their inputs{inputs}, but not in {measured.share('slipped')}, "
            "so those may be shifted"
        )
        severity = "error" if 2 * slipped <= summary.rows else "warning"
        yield measured.finding("label-mismatch", "slipped", message, REDO, severity=severity)
    elif altered := summary.total("altered"):
        message = (
            f"labels repeat their inputs{inputs}, but some differ in "
            f"{measured.share('altered')}, so one of the two has changed"
        )
        # A repair that replaces a bad id does so in one shard of a pair.
        is_certain = targets.kind == "table" and 2 * altered <= summary.rows
        severity = "error" if is_certain else "warning"
        yield measured.finding("label-mismatch", "altered", message, FETCH_AGAIN, severity=severity)


def _shifted(measured: Measured) -> Iterator[Finding]:
    targets, summary = measured
    if summary.alignment != "shifted":
        return
    message = f"each label is the id that follows its input{_inputs(targets)}"
    if targets.kind == "table":
        message += "; Hugging Face models shift again, and would learn to skip a token"
        advice = "store the labels unshifted; if your loss does not shift, --ignore labels-shifted"
    else:
        advice = "that is right only if your loss does not shift them again"
    severity: Severity = "warning" if targets.kind == "table" else "note"
    count = summary.rows
    yield found(
        "labels-shifted", targets.shard.path, message, advice, count=count, severity=severity
    )


def _bad_packing(measured: Measured) -> Iterator[Finding]:
    if faults := measured.summary.packing_faults:
        message = f"in {measured.share('bad-packing')}, {'; '.join(faults)}"
        yield measured.finding("bad-packing", "bad-packing", message, _REPACK)


def _bad_labels(measured: Measured, settings: Settings) -> Iterator[Finding]:
    if not (seen := measured.summary.seen("bad-label")).total:
        return
    limit = f"outside the vocabulary of {settings.vocab:,}" if settings.vocab else "negative"
    verb = "is" if seen.total == 1 else "are"
    message = f"{counted(seen.total, 'label')} {verb} {limit}, and not {IGNORE_INDEX}"
    advice, setting = FETCH_AGAIN, None
    if len(ids := {spot.token for spot in seen.first}) == 1 and seen.total >= measured.summary.rows:
        setting = f"--allow-id {ids.pop()}"
        advice = (
            f"mask with {IGNORE_INDEX}, in a signed type; if your loss ignores this id, {setting}"
        )
    yield measured.finding(
        "out-of-vocab", "bad-label", message, advice, fix="none", explained_by=setting
    )


def _all_masked(measured: Measured) -> Iterator[Finding]:
    targets, summary = measured
    is_most = 2 * summary.total("all-masked") > summary.rows
    advice = "leave those rows out, or raise the length at which the texts are truncated"
    if summary.label_count and not summary.trained:
        advice = (
            "the chat template may lack {% generation %} around the answers; add it, and tokenise "
            "again"
            if ASSISTANT_MASKS in targets.deciding
            else "the response marker may never have matched; correct it, and tokenise again"
        )
        if not summary.rows:
            yield found(
                "all-masked", targets.shard.path, "every label is masked", advice, severity="error"
            )
    if summary.total("all-masked") and (is_most or not targets.may_mask_any_text):
        message = f"every label is masked in {measured.share('all-masked')}"
        severity = "error" if is_most else "warning"
        yield measured.finding("all-masked", "all-masked", message, advice, severity=severity)


def _eot_masked(measured: Measured, settings: Settings) -> Iterator[Finding]:
    summary = measured.summary
    is_usual = summary.total("unstopped") >= summary.total("stopped")
    sign: Sign = "unstopped" if is_usual else "unstopped-early"
    if not summary.total(sign):
        return
    outcome = "may not" if summary.total("stopped") else "will never"
    message = (
        f"the token that ends the answer is masked in {measured.share(sign)}, so the model "
        f"{outcome} learn to stop"
    )
    is_pad = summary.seen(sign).first[0].token == settings.pad
    advice = (
        f"the pad id {'is' if is_pad else 'may be'} the EOS, and a collator that masks by id masks "
        "both; mask the padding by its position, or pad with another id"
    )
    yield measured.finding("eot-masked", sign, message, advice)


def _padding_trained(measured: Measured) -> Iterator[Finding]:
    summary = measured.summary
    is_common = _BY_CHANCE * summary.total("padding") >= summary.rows
    sign: Sign = "padding" if is_common else "known-padding"
    if summary.total(sign):
        message = f"padding counts toward the loss in {measured.share(sign)}"
        mask = IGNORE_INDEX if LABELS in measured.targets.columns else 0
        advice = f"mask the padding with {mask}, but keep the one EOS that ends the answer"
        yield measured.finding("padding-trained", sign, message, advice)


def _wrong_turns(measured: Measured) -> Iterator[Finding]:
    summary = measured.summary
    cause = max(_WRONG_TURNS, key=summary.total)
    # An answer may quote markers that are plain text, and a row may be cut from a longer chat.
    may_be_chance = summary.has_plain_markers or cause == "answer-skipped"
    least = summary.total("chat") / _BY_CHANCE if may_be_chance else 0
    if summary.total("wrong-turns") > least:
        problem, advice = _WRONG_TURNS[cause]
        rows = measured.share("wrong-turns")
        message = f"the trained spans are not the assistant's turns in {rows}: {problem}"
        yield measured.finding("wrong-turns", "wrong-turns", message, advice)


def _nothing_masked(measured: Measured, *, masks_prompts: bool) -> Iterator[Finding]:
    targets, summary = measured
    sign: Sign = "unmasked-chat" if summary.total("chat") else "unmasked"
    if not summary.total(sign) or (sign == "unmasked" and _may_lack_prompts(measured)):
        return
    contrast = "other rows mask theirs" if masks_prompts else "they are chats"
    message = f"the prompt is trained in {measured.share(sign)}, although {contrast}"
    advice = "mask the prompts; if you mean to train on whole texts, --ignore nothing-masked"
    masks = [name for name in LOSS_MASKS if name in targets.columns]
    if masks and LABELS in targets.columns:
        advice = f"apply {masks[0]} to the labels; newer versions of TRL use the labels alone"
    yield measured.finding("nothing-masked", sign, message, advice)


def _may_lack_prompts(measured: Measured) -> bool:
    """Whether rows open with an answer because they were cut from a stream, or from the left."""
    summary, reach = measured.summary, measured.summary.reach
    prompted, unmasked = summary.total("prompted"), summary.total("unmasked")
    vary_in_length = reach.prompted_tokens < 0.97 * prompted * reach.longest
    are_at_a_limit = vary_in_length and unmasked > 2 and reach.shortest_unmasked == reach.longest
    are_pieces = 4 * summary.total("resumed") >= unmasked
    return are_at_a_limit or are_pieces or measured.targets.may_mask_any_text
