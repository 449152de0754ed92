"""Shards that a repair has begun to replace."""

import os

from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Finding, found
from tokshard.dataset.discovery import Discovery, real_path
from tokshard.formats.names import token_file
from tokshard.storage import journal


def pending_shards(found: Discovery) -> set[str]:
    """Those among the files, and any in their folders that are missing just now."""
    pending: dict[str, str] = {}
    for folder in found.folders:
        try:
            unfinished = (each for each in journal.records(folder) if each.state == journal.PENDING)
            names = [entry.name for record in unfinished for entry in record.entries()]
        except UnreadableError as error:
            found.failures.append(error)
            continue
        real_folder = os.path.realpath(folder)
        pending |= {token_file(os.path.join(real_folder, name)): folder for name in names}
    if not pending:
        return set()
    named = {real_path(file): file for file in found.files}
    return {
        named.get(path) or os.path.join(folder, os.path.basename(path))
        for path, folder in pending.items()
        if path in named or not os.path.lexists(path)
    }


def interrupted(path: str) -> Finding:
    return found(
        "interrupted-repair",
        path,
        "a repair or conversion has begun to replace its files, and has not finished",
        "unless it is still running, run it again, or roll it back with tokshard undo",
    )
