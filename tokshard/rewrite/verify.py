"""Scanning new files before they get their names."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace

from tokshard.check.examine import Examined, examine
from tokshard.core.delimiter import Expected
from tokshard.core.errors import TokshardError
from tokshard.core.settings import Settings
from tokshard.core.shard import FileState, Shard
from tokshard.formats.base import Spread
from tokshard.formats.detect import open_shard


def examine_staged(
    path: str,
    files: Mapping[str, str],
    expected: Expected | None,
    settings: Settings,
    spread: Spread,
) -> Examined:
    """As if the shard at `path` were made of these files, which are by name."""
    # Formats find their files by name, and a staged file must not have a shard's name.
    with tempfile.TemporaryDirectory(prefix="tokshard-") as folder:
        for name, file in files.items():
            os.symlink(os.path.abspath(file), os.path.join(folder, name))
        opened = open_shard(os.path.join(folder, os.path.basename(path)), settings)
        if not isinstance(opened, Shard):
            raise unsound(path, f"it is taken for {opened.reason}")
        shard, summary = examine(opened, expected, settings, spread, lambda _: None)
    for finding in shard.faults:
        raise unsound(path, f"{finding.rule}: {finding.message}")

    def at_home(file: FileState) -> FileState:
        return file._replace(path=os.path.join(os.path.dirname(path), os.path.basename(file.path)))

    extents = tuple(extent._replace(file=at_home(extent.file)) for extent in shard.extents)
    return Examined(replace(shard, path=path, extents=extents, findings=()), summary)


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
