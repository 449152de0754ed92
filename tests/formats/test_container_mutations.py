"""Every cut of every file of a small set in each container, and every flipped byte.

Each must give an error, unless the set's loader reads the same rows as before, or the damage is
among those in `UNSEEN`.
"""

import os
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokshard
from tests.container_sets import CONTAINERS, REFUSALS
from tests.formats.test_mutations import Mutant, cuts
from tests.readers import snapshot
from tests.writers import EOT, VOCAB, documents
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.formats.common import chunks
from tokshard.formats.detect import FORMATS, open_shard
from tokshard.storage.call import as_one_call

DOCS = [[*text[: 2 + number], EOT] for number, text in enumerate(documents(3))]
# Files that another set has too, in all that matters.
COVERED = {
    "arrow-saved": ["data-00000-of-00001.arrow"],
    "mds-columns": ["index.json"],
    "mds-merged": ["a/index.json", "a/shard.00000.mds", "b/index.json", "b/shard.00000.mds"],
}
# A scan takes ten times as long as opening a file, so few go on once that has found an error.
SCANNED_SHARE = 0.03


@pytest.fixture(params=[*CONTAINERS, "litdata-zstd large", "mds-zstd large"])
def name(request, monkeypatch):
    """Of a large shard, only the front is unpacked to open it."""
    name, _, is_large = request.param.partition(" ")
    if is_large:
        monkeypatch.setattr(chunks, "_FRONT_BYTES", 8)
        monkeypatch.setitem(COVERED, name, ["index.json"])
    return name


def overwrite(path, content):
    """Emptying it first would make some file systems wait for the disk."""
    with open(path, "r+b") as file:
        file.truncate(file.write(content))


class Set:
    def __init__(self, name):
        self.name, self.container = name, CONTAINERS[name]
        parts = [DOCS[:2], DOCS[2:]] if name == "mds-merged" else [DOCS]
        self.path, self.rows = self.container.make("data", parts)[0], self.container.rows(DOCS)
        assert (self.passes(), self.load()) == (True, self.rows)
        files = snapshot("data")
        self.files = {file: files[file] for file in sorted(files.keys() - COVERED.get(name, ()))}

    def load(self):
        try:
            return self.container.load("data")
        except (*REFUSALS, MemoryError):
            return None

    def passes(self):
        try:
            report = tokshard.scan("data", jobs=1, vocab=VOCAB, eot=EOT)
        except tokshard.TokshardError as error:
            if "contains no shard" in str(error):  # its column has another name or type now
                return False
            raise
        assert report.exit_status != 2, report.findings
        return report.ok

    @as_one_call
    def fails_to_open(self, file):
        if file.endswith(".json"):
            folder, name = os.path.split(self.path)
            inventories = FORMATS[self.container.format].inventories(folder, [name])
            return any(each.document is None for each in inventories)
        shard = open_shard(self.path, Settings())
        return isinstance(shard, Shard) and any(each.severity == "error" for each in shard.findings)

    def unnoticed(self, mutants):
        """Each while it is in place."""
        draw = random.Random(self.name)
        for mutant in mutants:
            overwrite(path := f"data/{mutant.file}", mutant.content)
            is_settled = self.fails_to_open(mutant.file)
            if not (is_settled and draw.random() > SCANNED_SHARE) and self.passes():
                assert not is_settled, mutant
                yield mutant
            overwrite(path, self.files[mutant.file])


def values_of(rows):
    columns = (row[name] for row in rows for name in sorted(row))
    return [each for value in columns for each in (value if isinstance(value, list) else [value])]


def is_another_value(data, mutant):
    """That no checksum covers: the loaders verify those, but a Parquet page's header has none.

    Where the values are packed, one byte may change several.
    """
    rows = data.load()
    if rows is None or mutant.file.endswith((".json", ".gz")):
        return False
    if len(new := values_of(rows)) != len(old := values_of(data.rows)):
        return False
    if data.container.is_packed:
        return True
    are_as_long = [len(row["ids"]) for row in rows] == [*map(len, DOCS)]
    return are_as_long and sum(a != b for a, b in zip(old, new, strict=True)) == 1


def is_in_an_unread_column(data, mutant):
    """Only the ids and their labels are read."""
    if "note" not in data.container.columns or data.container.format == "mds":
        return False
    if data.container.format == "parquet":
        with pq.ParquetFile(data.path, page_checksum_verification=True) as file:
            table = file.read(["input_ids"])
    else:
        options = pa.ipc.IpcReadOptions(included_fields=[0])
        table = pa.ipc.open_stream(mutant.content, options=options).read_all()
    table.validate(full=True)
    return table["input_ids"].to_pylist() == DOCS


def is_only_for_the_loader(data, mutant):
    """Settings in an index that say nothing about the shards, and a second hash."""
    spans = re.finditer(
        rb'"item_loader": "\w+"|"data_spec": ".*]"|"sha1": "\w+"|"xxh64":', data.files[mutant.file]
    )
    return mutant.file == "index.json" and any(mutant.at in range(*each.span()) for each in spans)


UNSEEN = (is_another_value, is_only_for_the_loader, is_in_an_unread_column)


@pytest.mark.slow
def test_every_truncation(name):
    data = Set(name)
    assert not [*data.unnoticed(cuts(data.files))]


def own_bytes(name, content):
    """Without a part that is laid out as in the plainer set of its format."""
    size = len(content)
    if name == "arrow-file":  # around the stream
        return [*range(16), *range(size - 18 - int.from_bytes(content[-10:-6], "little"), size)]
    if name == "arrow-lz4":  # after the schema
        return range(8 + int.from_bytes(content[4:8], "little"), size)
    if name == "parquet-checked":  # before the footer
        return range(size - 8 - int.from_bytes(content[-8:-4], "little"))
    return range(size)


def flips(data, masks):
    for file, content in data.files.items():
        for at in own_bytes(data.name, content):
            for mask in masks():
                yield Mutant(
                    file, at, content[:at] + bytes([content[at] ^ mask]) + content[at + 1 :]
                )


def assert_each_shows(data, mutants):
    for mutant in data.unnoticed(mutants):
        is_harmless = data.load() == data.rows
        assert is_harmless or any(is_unseen(data, mutant) for is_unseen in UNSEEN), mutant[:2]


@pytest.mark.slow
def test_every_flipped_byte(name):
    """In one of its bits."""
    data, draw = Set(name), random.Random(name)
    assert_each_shows(data, flips(data, lambda: [1 << draw.randrange(8)]))
