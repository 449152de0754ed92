"""Scanning new files before they get their names."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace

from tokshard.core.delimiter import Expected
from tokshard.core.errors import TokshardError
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.spread import Spread
from tokshard.dataset.members import Member
from tokshard.formats.detect import open_shard
from tokshard.reading.examine import examine


def examine_staged(
    path: str,
    files: Mapping[str, str],
    expected: Expected | None,
    settings: Settings,
    spread: Spread,
) -> Member:
    """As if the shard at `path` were made of these files, which are by name."""
    # Formats find their files by name, and a staged file must not have a shard's name.
    with tempfile.TemporaryDirectory(prefix="tokshard-") as folder:
        for name, file in files.items():
            os.symlink(os.path.abspath(file), os.path.join(folder, name))
        opened = open_shard(os.path.join(folder, os.path.basename(path)), settings)
        if not isinstance(opened, Shard):
            raise unsound(path, f"it is detected as {opened.reason}")
        shard, summary, _ = examine(opened, expected, settings, spread, lambda _: None)
    for finding in shard.faults:
        raise unsound(path, f"{finding.rule}: {finding.message}")

    return Member(replace(shard, path=path, findings=()), summary)


def require_counts(shard: Shard, tokens: int, documents: int | None, slack: int = 0) -> None:
    if abs(shard.token_count - tokens) > slack:
        raise unsound(shard.path, f"it has {shard.token_count:,} tokens, not {tokens:,}")
    if None not in (documents, shard.declared_documents) and documents != shard.declared_documents:
        raise unsound(shard.path, f"it has {shard.declared_documents} documents, not {documents}")


def unsound(path: str, cause: str) -> TokshardError:
    return TokshardError(
        f"{path}: the new file fails its check ({cause}), so no file was changed; check the "
        "settings and the disk, and leave this shard out to go on with the others"
    )
