"""Shards that a repair has begun to replace."""

import os
from collections.abc import Iterable

from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Finding, found
from tokshard.formats.detect import token_file
from tokshard.storage import journal


def pending_shards(files: Iterable[str], failures: list[UnreadableError]) -> set[str]:
    """Those among the files, and any in their folders that are missing just now."""
    files, pending = set(files), set()
    for folder in sorted({os.path.dirname(file) for file in files}):
        try:
            unfinished = (each for each in journal.records(folder) if each.state == journal.PENDING)
            names = [entry.name for record in unfinished for entry in record.entries()]
        except UnreadableError as error:
            failures.append(error)
            continue
        paths = (token_file(os.path.join(folder, name)) for name in names)
        pending |= {path for path in paths if path in files or not os.path.lexists(path)}
    return pending


def interrupted(path: str) -> Finding:
    return found(
        "interrupted-repair",
        path,
        "a repair or conversion has begun to replace its files, and has not finished",
        "unless it is still running, run it again, or roll it back with tokshard undo",
    )
