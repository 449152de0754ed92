"""The command to run after `triage --step`."""

import os
from collections.abc import Sequence

from tokshard.core.names import is_held_out
from tokshard.core.triage import TriageReport
from tokshard.core.wording import counted, shell_word
from tokshard.dataset.discovery import discover
from tokshard.reading.guess import expected_delimiter
from tokshard.replay.run import Replay
from tokshard.reports.commands import (
    ONLY_A_PLAN,
    SPELT_OUT,
    command,
    every_path,
    reading_flags,
    repair_command,
)


def remedy_after(run: Replay, report: TriageReport, places: str, config: Sequence[str]) -> str:
    """A plan for damage, which convert refuses; or else a copy without the listed documents."""
    settings, shards, listed = run.settings, run.order.shards, report.listed_documents
    if report.has_bad_ids or (listed and any(shard.faults for shard in shards)):
        repair = repair_command([*dict.fromkeys(shard.path for shard in shards)], settings)
        return " ".join([repair, *config, f"--allow-loss  {ONLY_A_PLAN}"])
    if not listed:
        return ""

    # One at a time: convert would join those that are named alike, and their weights would be lost.
    kind, part_of = ("prefix", str) if run.is_megatron else ("folder", os.path.dirname)
    part, *other_parts = dict.fromkeys(map(part_of, listed))
    own = {shard.path: shard for shard in shards if part_of(shard.path) == part}
    first, words = next(iter(own.values())), reading_flags(settings, "convert")
    if not first.index:
        if (delimiter := run.delimiter_of(first)) is None:
            return "run this again with --eot ID, since nothing else marks the documents"
        expected = expected_delimiter([first], settings)
        if not expected or expected.source == "guess":  # convert acts on no guess
            words.append(f"--eot {delimiter}")
    count = sum(listed.get(path, 0) for path in own)
    remark = f" # leaves out {counted(count, 'document')}; read them first"
    if other_parts:
        remark += f"; do the same for each other {kind} in the list, {len(other_parts):,} more"
    drop = f"--drop {shell_word(places)} --to {first.traits.name} --out NEW_FOLDER"
    return command("convert", _naming([*own]), drop, *words, *config, remark)


def _naming(paths: list[str]) -> str:
    """Many are named by their folder, unless convert would then join other shards to them."""
    folder, own = os.path.dirname(paths[0]) or ".", {*map(os.path.normpath, paths)}
    if len(paths) > SPELT_OUT and all(
        os.path.normpath(path) in own or is_held_out(path, folder)
        for path in discover([folder]).files
    ):
        return shell_word(folder)
    return every_path(paths)
