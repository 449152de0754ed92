"""The record of a change to some files of one folder. Later releases must go on reading it.

FOLDER/.tokshard/SERIAL/
    pending.json or done.json   the journal; its name says whether the change is complete
    N.new                       the Nth file's new content, until it is moved into place
    N.old                       what that replaced, if anything
FOLDER/.tokshard/SERIAL.drops.jsonl   what the change left out

A record without a journal has not touched the folder, and may be deleted.
Serials count from 1. `runs.py` marks a run in progress with the record 0, which has no journal.
"""

import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokshard.core.errors import UnreadableError
from tokshard.storage.local import unreadable

FORMAT_VERSION = 1
STATE_FOLDER = ".tokshard"
PENDING, DONE = "pending.json", "done.json"
_ORIGINAL = re.compile(r"[0-9]+\.old")


class Entry(NamedTuple):
    name: str
    size: int  # this and the next two are of the new content
    modified_ns: int
    xxh3: str | None
    original: tuple[int, int] | None  # its size and modification time, if there was one
    shared: bool  # the original has another name, through which it may still be changed


class Record(NamedTuple):
    folder: str
    serial: int

    @property
    def path(self) -> str:
        return os.path.join(self.folder, STATE_FOLDER, f"{self.serial:06}")

    @property
    def drops_path(self) -> str:
        return f"{self.path}.drops.jsonl"

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def new(self, number: int) -> str:
        return self.file(f"{number}.new")

    def old(self, number: int) -> str:
        return self.file(f"{number}.old")

    @property
    def state(self) -> str | None:
        return next((name for name in (PENDING, DONE) if os.path.lexists(self.file(name))), None)

    def entries(self) -> list[Entry]:
        """Empty if it has no journal."""
        if (state := self.state) is None:
            return []
        path = self.file(state)
        try:
            with open(path, "rb") as file:
                entries = _decode(path, file.read())
            # Or whoever goes by this journal would delete an original without restoring it.
            listed = {f"{number}.old" for number, entry in enumerate(entries) if entry.original}
            if any(map(_ORIGINAL.fullmatch, {*os.listdir(self.path)} - listed)):
                raise _damaged(path, "it leaves out a file")
            return entries
        except OSError as error:
            raise unreadable(path, error) from error


def state_names(folder: str) -> list[str]:
    path = os.path.join(folder, STATE_FOLDER)
    try:
        return os.listdir(path)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise unreadable(path, error) from error


def records(folder: str) -> list[Record]:
    """Oldest first."""
    return sorted(Record(folder, int(name)) for name in state_names(folder) if name.isdecimal())


def has_pending(folder: str) -> bool:
    return any(record.state == PENDING for record in records(folder))


def unused_records(folder: str) -> Iterator[Record]:
    """For as long as the folder is locked."""
    serials = (name.partition(".")[0] for name in state_names(folder))
    latest = max(map(int, filter(str.isdecimal, serials)), default=0)
    return (Record(folder, serial) for serial in itertools.count(latest + 1))


def logged_drops(folder: str, rule: str = "") -> Iterator[dict[str, Any]]:
    """Those of one rule, or all."""
    for name in state_names(folder):
        if name.endswith(".drops.jsonl"):
            path = os.path.join(folder, STATE_FOLDER, name)
            try:
                with open(path, "rb") as log:
                    # A line without its end was cut by a kill.
                    wanted = (line for line in log if rule.encode() in line and line[-1:] == b"\n")
                    yield from (drop for drop in map(_drop, wanted) if rule in ("", drop["rule"]))
            except OSError as error:
                raise unreadable(path, error) from error
            except (ValueError, LookupError, TypeError, RecursionError) as error:
                raise UnreadableError(path, "is a damaged log", "move it away") from error


def _drop(line: bytes) -> dict[str, Any]:
    drop: dict[str, Any] = json.loads(line)
    if (type(drop["file"]), type(drop["token_offset"])) != (str, int):
        raise TypeError(line)
    return drop


def encode(entries: list[Entry]) -> bytes:
    journal = {"version": FORMAT_VERSION, "files": [entry._asdict() for entry in entries]}
    return json.dumps(journal, indent=1).encode()


def _decode(path: str, data: bytes) -> list[Entry]:
    import msgspec  # most scans meet no journal

    try:
        journal = json.loads(data)
        if journal["version"] != FORMAT_VERSION:
            cause = f"is a journal of version {journal['version']}, from a later tokshard"
            raise UnreadableError(path, cause, "upgrade tokshard")
        entries = msgspec.convert([[*Entry(**fields)] for fields in journal["files"]], list[Entry])
        names = {os.fsencode(entry.name) for entry in entries} - {b"", b".", b".."}
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise _damaged(path, str(error)) from error
    if len(names) < len(entries) or any(b"/" in name or b"\0" in name for name in names):
        raise _damaged(path, "it does not name distinct files of its folder")
    return entries


def _damaged(path: str, cause: str) -> UnreadableError:
    advice = "the .old files beside it are the originals; move them back by hand"
    return UnreadableError(path, f"is a damaged journal ({cause})", advice)
