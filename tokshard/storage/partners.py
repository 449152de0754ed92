"""Records in different folders that are undone together: of shards, and of an index above them.

FOLDER/.tokshard/SERIAL/partners.json   the serial of each of the others, by its folder from here
"""

import contextlib
import json
import os
from collections.abc import Iterable, Sequence

from tokshard.core.errors import UnreadableError
from tokshard.storage import journal
from tokshard.storage.files import open_file
from tokshard.storage.journal import Record
from tokshard.storage.output import Output

_NAME = "partners.json"


def tie(hub: Record, others: Sequence[Record]) -> None:
    for record, partners in [(hub, others), *((each, [hub]) for each in others)] if others else ():
        here = os.path.realpath(record.folder)
        serials = {os.path.relpath(os.path.realpath(at), here): serial for at, serial in partners}
        with contextlib.closing(Output(record.file(_NAME))) as file:
            file.write(json.dumps(serials).encode())
            file.finish()
            file.settle()


def tied(record: Record) -> set[Record]:
    """Itself and all that it is tied to, each by its real folder."""
    found, waiting = set[Record](), [record._replace(folder=os.path.realpath(record.folder))]
    while waiting:
        found.add(own := waiting.pop())
        # A serial may have been used again since, so the other must agree.
        waiting += (each for each in _named_by(own) - found if own in _named_by(each))
    return found


def folders_tied_to(folders: Iterable[str]) -> list[str]:
    """The real paths of those that are not among these."""
    known, records = {*map(os.path.realpath, folders)}, set[Record]()
    for record in (each for folder in known for each in journal.records(folder)):
        records |= set() if record in records else tied(record)
    return sorted({record.folder for record in records} - known)


def _named_by(record: Record) -> set[Record]:
    """Nothing, if the file is damaged: the record is then undone by itself, which loses no data."""
    try:
        with open_file(record.file(_NAME)) as file:
            serials = json.loads(file.read(0, file.size))
        return {
            Record(os.path.normpath(os.path.join(record.folder, place)), int(serial))
            for place, serial in serials.items()
        }
    except (UnreadableError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return set()
