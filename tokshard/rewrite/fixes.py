"""What each rule's fix adds to a plan, or why it is declined."""

from typing import NamedTuple

from tokshard.core.catalogue import INSERTING_RULES
from tokshard.core.dtypes import TokenType
from tokshard.core.report import Delimiter
from tokshard.core.settings import Settings
from tokshard.core.summary import Summary
from tokshard.core.wording import counted
from tokshard.formats.base import Mend, Unmendable
from tokshard.rewrite.choices import Choices
from tokshard.rewrite.holes import find_repetitions, find_runs
from tokshard.rewrite.plan import Plan
from tokshard.rewrite.recipe import DAMAGE_RULES, HOLE_RULES, REPETITION, TOO_LONG
from tokshard.rewrite.shorten import Shortening
from tokshard.rewrite.splice import Spans
from tokshard.rules.convention import usual_closer
from tokshard.vocab.known import tokenizers_of_size

DELIMITER_RULES = (*INSERTING_RULES, "eot-doubled", "empty-document")
CHOOSE_SHORTENING = "runs only with --too-long split, truncate or drop"


class Request(NamedTuple):
    """What is to be mended in one shard, and what the scan saw of it."""

    rules: list[str]
    summary: Summary
    delimiter: Delimiter | None  # as the scan has it, perhaps a guess
    settings: Settings
    choices: Choices


def mend_surplus(plan: Plan, request: Request) -> None:
    rule, source = "trailing-data", plan.source
    if rule not in request.rules or rule in plan.mends:
        return
    assert source.dtype is not None
    count, width = source.token_count + source.filler_tokens, source.dtype.width
    end = source.extents[0].byte_offset + count * width
    surplus_bytes = sum(file.size for file in source.token_files) - end
    plan.mends[rule] = Mend("lossy", f"cut off {counted(surplus_bytes, 'byte')}")
    plan.surplus = plan.drop_at(rule, count, surplus_bytes // width, None)


def mend_cut(plan: Plan, request: Request) -> None:
    source, delimiter = plan.source, plan.recipe.delimiter
    for rule in filter(request.rules.__contains__, ("truncated", "unfinished-document")):
        description = "keep the whole documents"
        if plan.recipe.indexed:
            plan.revise(drop_unfinished=rule)
        elif source.filler_tokens:
            description = "fill the padding up again"
        elif delimiter:
            is_closed = plan.tape().token_at(source.token_count - 1) == delimiter.id
            if delimiter.position == "start" or not is_closed:
                plan.revise(drop_last=rule)
        elif rule == "truncated":
            description = "keep the whole tokens; with --eot, the whole documents are kept"
        else:
            plan.declined[rule] = "the delimiter is only a guess; confirm it with --eot"
            continue
        plan.mends[rule] = Mend("lossy", description)


def mend_width(plan: Plan, request: Request) -> None:
    if "wrong-width" not in request.rules:
        return
    real, declared = plan.dtype, plan.found.declared_dtype
    is_declared = plan.found.traits.declares_size
    if declared and _fits(declared, request) and (declared.width < real.width or not is_declared):
        plan.dtype, description = declared, f"store the tokens as {declared.name}"
    elif is_declared and (real in plan.rewriting.types or plan.recipe.indexed):
        description = f"declare the tokens {real.name}"
    else:
        raise Unmendable(f"the ids need {real.name}; make the loader read that")
    plan.mends.setdefault("wrong-width", Mend("lossless", description))


def _fits(dtype: TokenType, request: Request) -> bool:
    ids = request.summary.lowest, request.summary.highest, (request.settings.vocab or 1) - 1
    return all(map(dtype.holds, ids))


def mend_tokens(plan: Plan, request: Request) -> None:
    choice, has_documents = request.choices.bad_tokens, plan.recipe.has_documents
    for rule in filter(request.rules.__contains__, DAMAGE_RULES):
        if (choice == "drop-document" or rule == REPETITION) and not has_documents:
            plan.declined[rule] = _why_no_documents(request.delimiter)
        elif rule in HOLE_RULES:
            plan.revise(holes={**plan.recipe.holes, rule: _holes(plan, rule, request)})
            what = "documents that the runs touch" if has_documents else "runs"
            plan.mends[rule] = Mend("lossy", f"drop the {what}")
        elif isinstance(choice, int) and not plan.dtype.holds(choice):
            plan.declined[rule] = f"the replacement {choice} does not fit {plan.dtype.name}"
        elif (bad := request.summary.bad_ids) and bad.places.last:
            extent = range(bad.places.first[0].token_offset, bad.places.last.token_offset + 1)
            plan.revise(bad_ids=choice, bad_range=extent)
            descriptions = {
                "drop-document": "drop the documents with bad ids",
                "drop-token": "drop the bad ids",
            }
            description = descriptions.get(str(choice), f"replace the bad ids with {choice}")
            plan.mends[rule] = Mend("lossy", description)


def _why_no_documents(delimiter: Delimiter | None) -> str:
    others = "--bad-tokens drop-token or replace:ID"
    if delimiter and delimiter.source != "guess":
        return f"{delimiter.id} never occurs in this shard; check --eot, or choose {others}"
    cause = "the delimiter is only a guess" if delimiter else "nothing marks the documents"
    return f"{cause}; check --vocab, and give the delimiter with --eot, or choose {others}"


def _holes(plan: Plan, rule: str, request: Request) -> Spans:
    if rule == REPETITION:
        assert request.summary.profile is not None
        return find_repetitions(plan.source, request.summary.profile.markers)
    delimiter = None if plan.recipe.indexed else plan.recipe.delimiter
    token = delimiter.id if delimiter else None
    return find_runs(plan.source, request.settings, token, of_zeros=rule == "zero-fill")


def mend_delimiters(plan: Plan, request: Request) -> None:
    wanted, delimiter = set(request.rules), plan.recipe.delimiter
    if plan.found.index_is_lost or "bad-lengths" in plan.mends:
        # The scan could not check these, so those that were named are done where they apply.
        wanted |= request.choices.named_rules - {"eot-mismatch"}
    vocab = request.settings.vocab or 1 << 64
    for rule in filter(wanted.__contains__, DELIMITER_RULES):
        if rule == "empty-document" and plan.recipe.has_documents:
            plan.revise(drop_empty=rule)
            plan.mends[rule] = Mend("lossless", "drop the empty documents")
        elif delimiter is None:
            plan.declined[rule] = "the delimiter is not certain; state it with --eot"
        elif rule == "eot-doubled":
            # Without an index, each second delimiter is an empty document.
            plan.revise(**{"single_delimiters" if plan.recipe.indexed else "drop_empty": rule})
            plan.mends[rule] = Mend("lossless", "keep one delimiter of each two")
        elif not (plan.dtype.holds(delimiter.id) and 0 <= delimiter.id < vocab):
            plan.declined[rule] = f"{delimiter.id} is no valid id here; check --eot"
        else:
            wrong = _special_rival(delimiter.id, request) if rule == "eot-mismatch" else None
            plan.revise(add_delimiters=rule, wrong_delimiter=wrong)
            verb = "add" if wrong is None else f"replace {wrong} with"
            plan.mends[rule] = Mend("lossless", f"{verb} the delimiter {delimiter.id}")


def _special_rival(token: int, request: Request) -> int | None:
    """The id that ends the documents now, if it is known not to be text."""
    rival = usual_closer(request.summary, request.settings.pad)
    known = tokenizers_of_size(request.settings.vocab or 0)
    return rival if any({rival, token} <= set(each.markers) for each in known) else None


def mend_lengths(plan: Plan, request: Request) -> None:
    how, limit, recipe = request.choices.too_long, request.settings.max_len, plan.recipe
    if TOO_LONG not in request.rules or limit is None:
        return
    edits_tokens = recipe.bad_ids not in (None, "drop-document")
    edits_tokens |= bool(recipe.add_delimiters or recipe.single_delimiters)
    if how is None:
        plan.declined[TOO_LONG] = CHOOSE_SHORTENING
    elif how != "drop" and not (plan.found.index and plan.found.index.text_only):
        plan.declined[TOO_LONG] = "beside image data, only --too-long drop is safe"
    elif how == "split" and not plan.rewriting.holds_sequences:
        plan.declined[TOO_LONG] = (
            "in this format a document is one sequence; use --too-long truncate or drop, or "
            "convert it first"
        )
    elif how != "split" and edits_tokens:
        plan.declined[TOO_LONG] = "other fixes change the sequences; repeat the repair after them"
    else:
        closer = recipe.delimiter.id if recipe.delimiter else None
        plan.revise(shortening=Shortening(how, limit, plan.source, closer, recipe.padding))
        plan.mends[TOO_LONG] = {
            "split": Mend("lossless", f"split them into sequences of at most {limit:,} tokens"),
            "truncate": Mend("lossy", f"cut them to {limit:,} tokens, keeping any delimiter"),
            "drop": Mend("lossy", "drop the documents that have one"),
        }[how]
