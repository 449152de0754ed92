"""Carrying out plans: write beside the files, verify, and only then commit."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial

from tokshard.core.findings import Finding
from tokshard.core.rewrites import Drop
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.dataset.members import Member, attempt
from tokshard.dataset.model import Dataset
from tokshard.dataset.opening import glance
from tokshard.formats.base import Origin
from tokshard.formats.detect import open_shard
from tokshard.formats.names import companions
from tokshard.reading.sets import with_delimiters
from tokshard.repairs.plan import Plan
from tokshard.rules.series import judge_tokens
from tokshard.storage.files import open_file
from tokshard.storage.local import changed
from tokshard.storage.output import Output
from tokshard.storage.paths import exists, getsize, is_offered, isfile
from tokshard.storage.transaction import Transaction
from tokshard.workers.pool import Workers
from tokshard.workers.progress import Progress
from tokshard.write.damage import ChangeBadIds
from tokshard.write.verify import examine_staged, require_counts, unsound

_LOG_BUFFER_LINES = 4096
_MUST_NOT_APPEAR = {"out-of-vocab", "zero-fill"}


def bytes_needed(plan: Plan) -> int:
    """An upper estimate, for the check of free space."""
    if plan.shard.traits.is_table:  # with all its columns, and perhaps packed less tightly
        return sum(file.size for file in plan.shard.files) * 5 // 4
    count = plan.token_count
    if plan.shard.filler is not None:
        count = plan.shard.token_count + plan.shard.filler_tokens
    token_bytes = plan.dtype.width + (plan.shard.mask is not None)
    tokens = count * token_bytes + 1024 if plan.rewrites_tokens else 0
    # Part of an index waits in a temporary file. A rebuilt one is guessed at 100 tokens a document.
    sidecars = filter(isfile, plan.rewriting.sidecars(plan.shard))
    existing = sum(map(getsize, sidecars))
    return tokens + 2 * max(existing, 20 * plan.token_count // 100 * plan.found.index_is_lost)


def write_plans(plans: Sequence[Plan], transaction: Transaction, progress: Progress) -> str | None:
    """Returns the path of the log of drops, if there are any."""
    with ExitStack() as stack:
        log = None
        if any(plan.first_drops for plan in plans):
            log = stack.enter_context(closing(Output(transaction.record.drops_path)))
        for plan in plans:
            _write_plan(plan, transaction, log)
            progress.advance(plan.shard.token_count)
        if log:
            log.finish()
            log.settle()
        return log.path if log else None


def _write_plan(plan: Plan, transaction: Transaction, log: Output | None) -> None:
    folder, name = os.path.split(plan.found.path)
    lines: list[str] = []

    def create(new_name: str) -> Output:
        like = os.path.join(folder, new_name)
        return transaction.create(new_name, like if os.path.exists(like) else plan.found.path)

    def record(drop: Drop) -> None:
        line = asdict(drop) | {"file": name}  # in a log, that is the shard
        if drop.file:
            line["slice"] = os.path.basename(drop.file)
        lines.append(json.dumps(line) + "\n")
        if len(lines) >= _LOG_BUFFER_LINES:
            flush()

    def flush() -> None:
        if log:
            log.write("".join(lines).encode())
        lines.clear()

    make = plan.rewriting.writer if plan.rewrites_tokens else plan.rewriting.index_writer
    assert make is not None
    origin = Origin(plan.shard.tokenizer_name, plan.shard, plan.token_count)
    with closing(make(create, name, plan.dtype, origin)) as writer:
        mask_writer = None
        if plan.shard.mask and plan.rewrites_tokens and plan.rewriting.mask_writer:
            mask_writer = plan.rewriting.mask_writer(create, name)
        effect = plan.run(record, writer=writer, mask_writer=mask_writer)
        for each in filter(None, (writer, mask_writer)):
            each.finish()
    if plan.extra:
        record(plan.extra)
    flush()
    if effect.tokens_dropped != plan.effect.tokens_dropped and effect.tokens_dropped.total():
        raise unsound(plan.found.path, "it is not what was planned")
    plan.effect = effect


def copy_files(paths: Sequence[str], transaction: Transaction) -> None:
    """Those that the transaction has no new content for."""
    for path in paths:
        if (name := os.path.basename(path)) not in transaction.outputs:
            with open_file(path) as file:
                state = file.state
            output = transaction.create(name, path)
            output.copy(state)
            output.finish()


def verified(
    dataset: Dataset, staged: Mapping[str, tuple[Plan, Transaction]], workers: Workers
) -> Dataset:
    """The data set as it will be once the staged files are committed."""
    expected = {path: series.expected for series in dataset.series for path in series.members}

    def examine_new(path: str) -> Member:
        plan, transaction = staged[path]
        files = {os.path.basename(file): file for file in files_of(path)}
        for name in map(os.path.basename, (path, *companions(path))):
            if name in transaction.outputs:
                files[name] = transaction.outputs[name].path
        as_written = _as_written(plan, dataset.settings_of(path))
        result = examine_staged(path, files, expected[path], as_written, workers.spread)
        documents = plan.effect.documents - plan.effect.documents_dropped.total()
        # Padding swallows any delimiter before it, and a single pad cannot be told from a token.
        slack = 0 if plan.shard.filler is None else max(result.shard.filler_tokens, 1)
        require_counts(result.shard, plan.token_count, documents, slack)
        notes = tuple(each for each in plan.found.findings if each.rule not in plan.remedies)
        return result._replace(shard=replace(result.shard, findings=notes))

    results = dict(zip(staged, workers.each(examine_new, staged), strict=True))
    after = with_delimiters(dataset.updated(results))
    was, will_be = _token_findings(dataset), _token_findings(after)
    for path, (plan, _) in staged.items():
        if path not in will_be:
            if plan.shard.filler is not None and results[path].shard.filler_tokens:
                continue  # lit-gpt itself writes a last chunk of nothing but padding
            raise unsound(path, "nothing but padding is left")
        # If the tokens could not be scanned before, their faults are news, but not ours.
        known = {finding.rule for finding in was[path]} if path in was else _MUST_NOT_APPEAR
        # A neighbour's rule may be in `remedies` although this shard's own case of it is declined.
        forbidden = (set(plan.remedies) | (_MUST_NOT_APPEAR - known)) - set(plan.declined)
        if plan.recipe.edit_of(ChangeBadIds):
            forbidden.discard("empty-document")  # the bad ids may have been all of its text
        if tripped := [f.rule for f in will_be[path] if f.rule in forbidden]:
            raise unsound(path, f"it trips {', '.join(tripped)}")
    return after


def committed(
    dataset: Dataset, written: Mapping[str, tuple[Plan, str]], workers: Workers
) -> Dataset:
    """The verified data set with its new files, each of which comes with its path today.

    The rules that compare shards read those. The shards keep their old paths, by which the report
    and the globs of the settings know them.
    """
    members = dataset.members

    def reopened(path: str) -> Member:
        (plan, new_path), member = written[path], members[path]
        settings = _as_written(plan, dataset.settings_of(path))
        if not isinstance(shard := open_shard(new_path, settings), Shard):
            raise changed(new_path)
        shard = glance(shard, settings, workers.spread)
        return member._replace(shard=replace(shard, path=path, findings=member.shard.findings))

    results = workers.each(lambda path: attempt(path, partial(reopened, path)), written)
    return dataset.updated(dict(zip(written, results, strict=True)))


def _as_written(plan: Plan, settings: Settings) -> Settings:
    """For the new files, which are opened under another path."""
    label_globs = ("*",) if settings.holds_labels(plan.found.path) else settings.label_globs
    traits = plan.found.traits
    # Cut to another size, a headerless file may look like another format, also to the next scan.
    name = traits.name if traits.declares_size else settings.format
    return replace(settings, format=name, dtype=plan.dtype, label_globs=label_globs)


def _token_findings(dataset: Dataset) -> dict[str, list[Finding]]:
    return {path: own for series in dataset.series for path, own in judge_tokens(series).items()}


def files_of(path: str) -> list[str]:
    return [file for file in (path, *companions(path)) if is_offered(file) and exists(file)]
