"""What the last runs saw and found. The scan cache's folder has a file for each.

A run replaces only the record of its own paths and settings, or of the same glob with other shards.
So a scan of other paths by day, or a `--quick` one, takes no news away from the nightly report.
"""

import json
import logging
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
import xxhash

from tokshard.core.errors import TokshardError
from tokshard.records.traces import Trace
from tokshard.storage.atomic import replace_file

logger = logging.getLogger(__name__)

_KEPT_RUNS = 200
_SUFFIX = ".run"


class ShardState(msgspec.Struct, array_like=True):
    stamp: str  # a digest of its files' sizes and times
    contents: str | None  # a digest of their bytes, if those were read
    not_checked: tuple[str, ...]


class PastRun(msgspec.Struct, kw_only=True):
    version: Literal[1]
    ended: Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\Z")]
    paths: str  # a digest of those that were named
    folders: str = ""  # the same, but a file stands for any files of its folder, as from a glob
    settings: str  # a digest of those that bear on findings
    shards: dict[Annotated[str, msgspec.Meta(min_length=1)], ShardState]  # by the absolute path
    findings: list[Trace]


class History:
    """Nothing in it is precious: a record that cannot be read or written is done without."""

    def __init__(self, cache_folder: str) -> None:
        self._folder = os.path.join(cache_folder, "runs")

    def last_like(self, run: PastRun) -> PastRun | None:
        """Of the same paths and settings, or else the one that is most nearly of the same set."""
        if same := _read(self._file_of(run)):
            return same
        related = (
            each
            for each in map(_read, self._files())
            if each and (each.paths == run.paths or _overlap(each.shards, run.shards))
        )
        return max(
            related,
            key=lambda each: (
                each.settings == run.settings,
                _overlap(each.shards, run.shards),
                each.ended,
            ),
            default=None,
        )

    def add(self, run: PastRun, superseded: PastRun | None) -> None:
        body = json.dumps(msgspec.to_builtins(run)).encode()
        try:
            os.makedirs(self._folder, exist_ok=True)
            replace_file(self._file_of(run), signed(body))
        except (OSError, TokshardError) as error:
            logger.info("the next scan cannot be compared with this one: %s", error)
            return
        with suppress(OSError):  # another job may be clearing up too
            if superseded and superseded.paths != run.paths:
                os.remove(self._file_of(superseded))
            for file in sorted(self._files(), key=os.path.getmtime)[:-_KEPT_RUNS]:
                os.remove(file)

    def _file_of(self, run: PastRun) -> str:
        return os.path.join(self._folder, digest(run.paths, run.settings) + _SUFFIX)

    def _files(self) -> Iterator[str]:
        with suppress(OSError):
            names = sorted(name for name in os.listdir(self._folder) if name.endswith(_SUFFIX))
            yield from (os.path.join(self._folder, name) for name in names)


def digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())


def signed(body: bytes) -> bytes:
    """One changed letter in a path would otherwise be a lost shard."""
    return xxhash.xxh3_64_hexdigest(body).encode() + b"\n" + body


def _read(path: str) -> PastRun | None:
    if not os.path.isfile(path):
        return None
    with suppress(OSError, ValueError, RecursionError, msgspec.ValidationError):
        with open(path, "rb") as file:
            data = file.read()
        if data == signed(body := data.partition(b"\n")[2]):
            # msgspec's own decoder refuses the escapes of a file name that is not UTF-8.
            return msgspec.convert(json.loads(body), PastRun)
    logger.info("%s is damaged or from a newer tokshard, so it is not used", path)
    return None


def _overlap(ours: Collection[str], theirs: Collection[str]) -> float:
    shared = sum(path in theirs for path in ours)
    return shared and shared / (len(ours) + len(theirs) - shared)
