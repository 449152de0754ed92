"""One way to write and read a folder of rows, for each container and each way to store it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import tokshard
from tests import container_writers as stored
from tests.readers import snapshot
from tests.writers import EOT, VOCAB, documents

STATED = {"vocab": VOCAB, "eot": EOT}
FLAGS = "--vocab", VOCAB, "--eot", EOT
DOCS = documents(90)


class Container(NamedTuple):
    format: str
    write: Callable  # takes the folder and the rows of each file; gives the files
    read: Callable  # takes the folder; gives all its rows

    def make(self, docs=DOCS, folder="data", files=3):
        return self.write(folder, stored.parts_of(docs, files))


def _tables(format, write_table, read_table, **options):
    """A column of text comes first, and must stay with its row."""

    def write(folder, parts):
        names = [f"data-{n:05}-of-{len(parts):05}.{format}" for n in range(len(parts))]
        for name, rows in zip(names, parts, strict=True):
            table = stored.token_table(rows).add_column(0, "text", [[*map(str, rows)]])
            write_table(f"{folder}/{name}", table, **options)
        if format == "arrow":
            stored.write_state(folder, names)
        return [f"{folder}/{name}" for name in names]

    def read(folder):
        paths = sorted(Path(folder).glob(f"*.{format}"))
        rows = [row for path in paths for row in read_table(path).to_pylist()]
        assert all(row["text"] == str(row["input_ids"]) for row in rows if "text" in row)
        return [row["input_ids"] for row in rows]

    return Container(format, write, read)


def _litdata(**options):
    return Container(
        "litdata", lambda *both: stored.write_litdata(*both, **options), stored.read_litdata
    )


def mds_rows(folder):
    """Of shards whose one column is ndarray:int32."""
    return [
        np.frombuffer(sample[5 + (1 << (sample[4] & 3)) :], "<i4").tolist()
        for sample in stored.read_mds(folder)
    ]


def _mds(**options):
    return Container("mds", lambda *both: stored.write_mds(*both, **options), mds_rows)


_ARROW = "arrow", stored.write_arrow, stored.read_arrow
CONTAINERS = {
    "arrow": _tables(*_ARROW),
    "feather": _tables(*_ARROW, as_file=True, compression="lz4"),
    "parquet": _tables("parquet", stored.write_parquet, stored.read_parquet),
    "litdata": _litdata(),
    "litdata-zstd": _litdata(compressed=True),
    "mds": _mds(),
    "mds-zstd": _mds(compression="zstd", hashes=["xxh64"]),
}


def containers(*names):
    """Parametrises a test with these, or with all."""
    names = names or [*CONTAINERS]
    return pytest.mark.parametrize("container", [CONTAINERS[name] for name in names], ids=names)


def spoilt(docs, *numbers):
    """Each of these rows gets an id that is out of range, as its second."""
    return [[doc[0], 60_000, *doc[2:]] if n in numbers else doc for n, doc in enumerate(docs)]


def without(docs, *numbers):
    return [doc for n, doc in enumerate(docs) if n not in numbers]


def scan(path="data", **settings):
    return tokshard.scan(path, **STATED | settings)


def healthy_rows(path="data", **settings):
    """As tokshard reads them, once a scan has found nothing."""
    report, rows = scan(path, strict=True, **settings), []
    assert (report.findings, report.ok) == ((), True)
    for each in report.shards:
        if each.status != "skipped":
            with tokshard.open(each.path, eot=EOT, **settings) as shard:
                rows += [row.tolist() for row in shard.documents]
    assert (report.totals.documents, report.totals.tokens) == (len(rows), sum(map(len, rows)))
    return rows


def repaired(read, *, is_lossy=True, **settings):
    """What `read` makes of `data` after a repair, which is then undone. --out must agree."""
    damaged, settings = snapshot("data"), STATED | settings
    if is_lossy:
        tokshard.repair("data", in_place=True, **settings)  # which may not lose anything
    tokshard.repair("data", out="out", allow_loss=is_lossy, **settings)
    assert snapshot("data") == damaged
    report = tokshard.repair("data", in_place=True, allow_loss=is_lossy, **settings)
    assert report.scan.findings == ()
    assert tokshard.scan("data", **STATED | _for_a_scan(settings)).findings == ()
    result = read("data")
    assert (snapshot("out").keys(), read("out")) == (snapshot("data").keys(), result)
    tokshard.undo("data")
    assert snapshot("data", hidden=True) == damaged
    return result


def _for_a_scan(settings):
    return {
        name: settings[name]
        for name in settings.keys() - {"fix", "max_loss", "bad_tokens", "too_long"}
    }


def declined(**settings):
    """The reasons of a repair that must change nothing."""
    before = snapshot("data", hidden=True)
    report = tokshard.repair("data", in_place=True, allow_loss=True, **STATED | settings)
    assert snapshot("data", hidden=True) == before
    reasons = [each.reason for shard in report.shards for each in shard.declined]
    assert reasons
    return "; ".join(reasons)


def refusal(path="data", **settings):
    """Why a scan finds no shard at all."""
    with pytest.raises(tokshard.TokshardError) as raised:
        tokshard.scan(path, **settings)
    return str(raised.value)
