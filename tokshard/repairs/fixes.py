"""What each rule's fix adds to a plan, or why it is declined."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokshard.core.catalogue import INSERTING_RULES
from tokshard.core.delimiter import Delimiter
from tokshard.core.dtypes import UINT8, TokenType
from tokshard.core.settings import Settings
from tokshard.core.shard import Extent
from tokshard.core.summary import BadIds, Openings, Summary
from tokshard.core.wording import counted
from tokshard.formats.common.foreign import may_be_tokens
from tokshard.formats.common.recovery import AND_ITS_REST, Remedy, Unfixable
from tokshard.repairs.choices import Choices
from tokshard.repairs.holes import find_garbage, find_repetitions, find_runs
from tokshard.repairs.kinds import (
    BAD_IDS,
    CONTAMINATION,
    DAMAGE_RULES,
    HOLE_RULES,
    REPETITION,
    TOO_LONG,
)
from tokshard.repairs.plan import Plan
from tokshard.rules.bos import first_lacks_bos
from tokshard.rules.convention import occurrences, usual_closer
from tokshard.rules.cuts import length_caps
from tokshard.scanner.endings import measure_endings
from tokshard.tokens.offsets import Spans
from tokshard.tokens.selection import Picker, the_last, touching, unfinished, without_text
from tokshard.tokens.source import TokenSource
from tokshard.vocab.known import tokenizers_of_size
from tokshard.write.bos import AddBos, BosPlace, KeepOneBos
from tokshard.write.damage import BadIdFinder, ChangeBadIds
from tokshard.write.delimiters import AddDelimiters, KeepOneDelimiter
from tokshard.write.shorten import Shortening, longer_than

DELIMITER_RULES = (*INSERTING_RULES, "eot-doubled", "bos-doubled", "empty-document")
CHOOSE_SHORTENING = "runs only with --too-long split, truncate or drop"
JOINED_AT_HOLES = "any document beside a dropped run is incomplete, since nothing marks its ends"
_EXTRA_SAMPLES = 64
_BOS_RULES = ("bos-doubled", "bos-missing")
_CHANGED_DOCUMENTS = "any document that had a bad id stays, but differs from the original"


class Request(NamedTuple):
    """What is to be fixed in one shard, and what the scan saw of it."""

    rules: list[str]
    summary: Summary
    delimiter: Delimiter | None  # as the scan has it, perhaps a guess
    settings: Settings
    choices: Choices


def fix_extra_data(plan: Plan, request: Request) -> None:
    rule, shard = "trailing-data", plan.shard
    if rule not in request.rules or rule in plan.remedies:
        return
    count, width = shard.token_count + shard.filler_tokens, shard.token_type.width
    end = shard.extents[0].byte_offset + count * width
    extra_bytes = sum(file.size for file in shard.token_files) - end
    files = TokenSource([Extent(file, 0, file.size) for file in shard.token_files], UINT8)
    samples = range(end, end + extra_bytes, max(extra_bytes // _EXTRA_SAMPLES, 1024))
    doubt = None
    plan.extra_may_be_text = any(may_be_tokens(files.read(at, 1024)) for at in samples)
    if plan.extra_may_be_text and not (plan.is_indexed and _ends_in_delimiter(plan)):
        doubt = "the last document may be incomplete, since the extra data may be the rest of it"
        doubt += "" if plan.is_indexed else AND_ITS_REST
    plan.remedies[rule] = Remedy("lossy", f"cut off {counted(extra_bytes, 'byte')}", doubt)
    plan.extra = plan.drop_at(rule, count, extra_bytes // width, None)


def _ends_in_delimiter(plan: Plan) -> bool:
    delimiter, last = plan.delimiter, plan.source.token_at(plan.shard.token_count - 1)
    return delimiter is not None and (delimiter.position, delimiter.id) == ("end", last)


def fix_cut(plan: Plan, request: Request) -> None:
    for rule in filter(request.rules.__contains__, ("truncated", "unfinished-document")):
        if rule in plan.remedies:
            continue  # the format has shown that nothing was cut
        remedy = Remedy("lossy", "keep the whole documents")
        if plan.is_indexed:
            plan.drop(rule, unfinished, above_all=True)
        elif plan.shard.filler_tokens:
            remedy = Remedy("lossy", "restore the padding")
        elif plan.delimiter:
            if not _ends_in_delimiter(plan):
                plan.drop(rule, the_last, above_all=True)
        elif rule == "truncated":
            description = "keep the whole tokens; with --eot, the whole documents are kept"
            remedy = Remedy(
                "lossy",
                description,
                "the last document may be incomplete, as it was cut" + AND_ITS_REST,
            )
        else:
            plan.declined[rule] = "the delimiter is only a guess; confirm it with --eot"
            continue
        plan.remedies[rule], plan.cut_by = remedy, None if plan.shard.filler_tokens else rule


def fix_width(plan: Plan, request: Request) -> None:
    if "wrong-width" not in request.rules:
        return
    real, declared = plan.dtype, plan.found.declared_dtype
    is_declared = plan.found.traits.declares_size
    if declared and _fits(declared, request) and (declared.width < real.width or not is_declared):
        plan.dtype, description = declared, f"store the tokens as {declared.name}"
    elif is_declared and (real in plan.rewriting.types or plan.is_indexed):
        description = f"declare the tokens {real.name}"
    else:
        raise Unfixable(f"the ids need {real.name}; make the loader read that")
    plan.remedies.setdefault("wrong-width", Remedy("lossless", description))


def _fits(dtype: TokenType, request: Request) -> bool:
    ids = request.summary.lowest, request.summary.highest, (request.settings.vocab or 1) - 1
    return all(map(dtype.holds, ids))


def fix_contamination(plan: Plan, request: Request, offsets: Sequence[int]) -> None:
    if CONTAMINATION not in request.rules:
        return
    if not plan.has_documents:
        plan.declined[CONTAMINATION] = "the delimiter is not certain; pass it with --eot"
    elif (plan.shard.extents, plan.shard.dtype) != (plan.found.extents, plan.found.dtype):
        plan.declined[CONTAMINATION] = "other fixes move the tokens; repeat the repair after them"
    else:
        plan.drop(CONTAMINATION, touching(Spans.at(np.unique(offsets))))
        plan.remedies[CONTAMINATION] = Remedy("lossy", "drop the documents that hold the items")


def fix_tokens(plan: Plan, request: Request) -> None:
    choice, bad = request.choices.bad_tokens, request.summary.bad_ids
    for rule in filter(request.rules.__contains__, DAMAGE_RULES):
        if (choice == "drop-document" or rule == REPETITION) and not plan.has_documents:
            plan.declined[rule] = _why_no_documents(request.delimiter)
        elif rule in HOLE_RULES:
            plan.drop_holes(rule, _holes(plan, rule, request))
            what = "documents that the runs touch" if plan.has_documents else "runs"
            doubt = None if plan.has_documents else JOINED_AT_HOLES
            plan.remedies[rule] = Remedy("lossy", f"drop the {what}", doubt)
        elif isinstance(choice, int) and not plan.dtype.holds(choice):
            plan.declined[rule] = f"the replacement {choice} does not fit {plan.dtype.name}"
        elif bad and choice == "drop-document":
            plan.remedies[rule] = Remedy("lossy", "drop the documents with bad ids")
        elif bad:
            how = (
                "drop the bad ids"
                if choice == "drop-token"
                else f"replace the bad ids with {choice}"
            )
            plan.remedies[rule] = Remedy("lossy", how, _CHANGED_DOCUMENTS)
    # After the holes, which may take some of the bad ids along.
    if bad and BAD_IDS in plan.remedies:
        _take_out(plan, bad, request)


def _take_out(plan: Plan, bad: BadIds, request: Request) -> None:
    assert bad.places.last is not None
    choice, settings = request.choices.bad_tokens, request.settings
    extent = range(bad.places.first[0].token_offset, bad.places.last.token_offset + 1)
    finder = BadIdFinder(settings.vocab, settings.allowed_in(plan.found.path), extent)
    if choice != "drop-document":
        replacement = choice if isinstance(choice, int) else None
        plan.edit(BAD_IDS, ChangeBadIds(finder, replacement, plan.has_documents))
        return
    garbage = Spans()
    if bad.lowest != bad.highest:
        garbage = find_garbage(plan.source, finder, plan.delimiter_id)
    plan.drop(BAD_IDS, lambda batch: finder.documents(batch) | garbage.touch(batch.edges))


def _why_no_documents(delimiter: Delimiter | None) -> str:
    others = "--bad-tokens drop-token or replace:ID"
    if delimiter and delimiter.source != "guess":
        return f"{delimiter.id} never occurs in this shard; check --eot, or choose {others}"
    cause = "the delimiter is only a guess" if delimiter else "nothing marks the documents"
    return f"{cause}; check --vocab, and pass the delimiter with --eot, or choose {others}"


def _holes(plan: Plan, rule: str, request: Request) -> Spans:
    if rule == REPETITION:
        assert request.summary.profile is not None
        return find_repetitions(plan.shard, request.summary.profile)
    token = None if plan.is_indexed else plan.delimiter_id
    return find_runs(plan.shard, request.settings, token, of_zeros=rule == "zero-fill")


def fix_delimiters(plan: Plan, request: Request) -> None:
    wanted, delimiter = set(request.rules), plan.delimiter
    if plan.found.index_is_lost or "bad-lengths" in plan.remedies:
        # The scan could not check these, so those that were named are done where they apply.
        wanted |= request.choices.named_rules - {"eot-mismatch", *_BOS_RULES}
    settings, vocab = request.settings, request.settings.vocab or 1 << 64
    if request.summary.openings:  # otherwise a doubled BOS is the delimiter itself
        wanted -= {*_BOS_RULES}
    for rule in filter(wanted.__contains__, DELIMITER_RULES):
        if rule == "empty-document" and plan.has_documents:
            plan.drop(rule, _empty(plan, settings))
            plan.remedies[rule] = Remedy("lossless", "drop the empty documents")
        elif delimiter is None:
            plan.declined[rule] = "the delimiter is not certain; pass it with --eot"
        elif rule in ("eot-doubled", "bos-doubled"):
            if plan.is_indexed:
                plan.edit(rule, KeepOneDelimiter(delimiter.id, settings.padding))
            else:  # each second delimiter is an empty document
                plan.drop(rule, _empty(plan, settings))
            plan.remedies[rule] = Remedy("lossless", "keep one delimiter of each pair")
        elif not (plan.dtype.holds(delimiter.id) and 0 <= delimiter.id < vocab):
            plan.declined[rule] = f"{delimiter.id} is not a valid id here; check --eot"
        elif not plan.recipe.edit_of(AddDelimiters):  # once does for all the rules that add it
            _add_delimiters(plan, rule, delimiter, request)


def fix_bos(plan: Plan, request: Request) -> None:
    if (seen := request.summary.openings) is None:
        return
    pad, limit, delimiter = request.settings.pad, request.settings.max_len, plan.delimiter
    # Without an index, the scan has not looked behind padding.
    padding = [pad] if pad is not None and plan.is_indexed else []
    place = BosPlace(seen.bos, plan.delimiter_id, padding)
    for rule in filter(request.rules.__contains__, _BOS_RULES):
        if not plan.has_documents:
            plan.declined[rule] = "the delimiter is not certain; pass it with --eot"
        elif any(other not in _BOS_RULES for other in plan.recipe.edits):
            plan.declined[rule] = "other fixes change the documents; repeat the repair after them"
        elif not plan.is_indexed and _holds_padding(plan, pad):
            plan.declined[rule] = "padding hides where its documents begin; tokenise it again"
        elif not plan.is_indexed and _stands_elsewhere(plan, seen):
            plan.declined[rule] = f"{seen.bos} also stands inside documents; check --eot and --bos"
        elif rule == "bos-doubled" and any(map(place.has_a_long_run, plan.documents.batches())):
            plan.declined[rule] = (
                f"a long run of {seen.bos} is padding or lost text; if it is padding, pass "
                f"--pad {seen.bos}, and if not, tokenise the shard again"
            )
        elif rule == "bos-doubled":
            plan.edit(rule, KeepOneBos(place))
            plan.remedies[rule] = Remedy("lossless", "keep one BOS in each document")
        elif not 0 <= seen.bos < (request.settings.vocab or 1 << 64):
            plan.declined[rule] = f"{seen.bos} is not a valid id here; check --bos"
        elif limit and any(place.has_no_room(batch, limit) for batch in plan.documents.batches()):
            plan.declined[rule] = f"it would make sequences longer than {limit:,}; tokenise again"
        else:
            has_whole_head = plan.is_indexed or (
                delimiter is not None
                and not plan.recipe.seams.head_is_shared
                and first_lacks_bos(request.summary, delimiter.id)
            )
            plan.edit(rule, AddBos(place, spares_head=not has_whole_head))
            plan.remedies[rule] = Remedy("lossless", f"add the BOS {seen.bos}")


def _stands_elsewhere(plan: Plan, seen: Openings) -> bool:
    """Whether far more of the BOS occur than follow the delimiter, even if some come thrice."""
    at_openings = 1 + seen.opened + 2 * seen.doubled.total
    return 10 * (plan.source.count(seen.bos) - at_openings) > at_openings


def _holds_padding(plan: Plan, pad: int | None) -> bool:
    return pad is not None and pad != plan.delimiter_id and plan.source.count(pad) > 0


def _empty(plan: Plan, settings: Settings) -> Picker:
    seams, others = plan.recipe.seams, (settings.bos, plan.delimiter_id)
    markers = [*settings.padding, *(token for token in others if token is not None)]
    return without_text(markers, spare_head=seams.head_is_shared, spare_tail=seams.tail_is_shared)


def _add_delimiters(plan: Plan, rule: str, delimiter: Delimiter, request: Request) -> None:
    """Rows that were cut at a length limit are exempt."""
    token, padding, caps = delimiter.id, request.settings.padding, dict[int, int]()
    if plan.indexed_rows and delimiter.position == "end":
        source, rows, closed = plan.source, 0, 0
        for batch in plan.indexed_rows():
            ends = np.unique(batch.edges)[1:]
            rows, closed = rows + len(ends), closed + int(source.equals(ends - 1, token).sum())
        # The scan has judged the rows of a sound index.
        inside = occurrences(request.summary, token) - closed
        if plan.found.index_is_lost and 10 * inside >= rows - closed > 0:
            reason = "the delimiter also occurs inside its rows; scan it again after this repair"
            plan.declined[rule] = reason
            return
        endings = measure_endings(source, plan.indexed_rows(), token, padding)
        caps = length_caps(endings, rows - closed, rows)
    wrong = _special_rival(token, request) if rule == "eot-mismatch" else None
    plan.edit(rule, AddDelimiters(delimiter, padding, [*caps], wrong))
    verb = "add" if wrong is None else f"replace {wrong} with"
    plan.remedies[rule] = Remedy("lossless", f"{verb} the delimiter {token}")


def _special_rival(token: int, request: Request) -> int | None:
    """The id that ends the documents now, if it is known not to be text."""
    rival = usual_closer(request.summary, request.settings.pad)
    known = tokenizers_of_size(request.settings.vocab or 0)
    return rival if any({rival, token} <= set(each.markers) for each in known) else None


def fix_lengths(plan: Plan, request: Request) -> None:
    how, limit = request.choices.too_long, request.settings.max_len
    if TOO_LONG not in request.rules or limit is None:
        return
    if how is None:
        plan.declined[TOO_LONG] = CHOOSE_SHORTENING
    elif how != "drop" and not (plan.found.index and plan.found.index.text_only):
        plan.declined[TOO_LONG] = "with image data, only --too-long drop is safe"
    elif how == "split" and not plan.rewriting.holds_sequences:
        plan.declined[TOO_LONG] = (
            "in this format a document is one sequence; use --too-long truncate or drop, or "
            "convert it first"
        )
    elif how != "split" and plan.recipe.edits:
        plan.declined[TOO_LONG] = "other fixes change the sequences; repeat the repair after them"
    elif how == "drop":
        plan.drop(TOO_LONG, longer_than(limit))
        plan.remedies[TOO_LONG] = Remedy("lossy", "drop the documents that have such a sequence")
    else:
        closer, padding = plan.delimiter_id, tuple(request.settings.padding)
        plan.edit(TOO_LONG, Shortening(how, limit, plan.shard, closer, padding))
        plan.remedies[TOO_LONG] = {
            "split": Remedy("lossless", f"split them into sequences of at most {limit:,} tokens"),
            "truncate": Remedy("lossy", f"cut them to {limit:,} tokens, keeping any delimiter"),
        }[how]
