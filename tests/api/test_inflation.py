"""A small file that unpacks to more than a limit is refused before it takes that memory."""

import bz2
import gzip
import json
import os
import sys

import numpy as np
import pyarrow as pa
import pytest

from tests import container_writers as writers
from tests.conftest import python
from tests.container_sets import CONTAINERS
from tests.writers import documents, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is set from /proc")

BYTES, LIMIT, CAP = 128 << 20, 8 << 20, 64 << 20
# Scans each folder, with no more than the cap beyond what the healthy sets have needed.
_CHILD = f"""
import json, re, resource, sys
import tokshard
from tokshard.core import limits

def said(folder):
    try:
        return " ".join(each.message for each in tokshard.scan(folder, jobs=1).findings)
    except (tokshard.TokshardError, MemoryError) as error:
        return f"{{type(error).__name__}}: {{error}}"

said("healthy")
used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + {CAP},) * 2)
unlimited = said("arrow")
for name in ("INFLATED_BYTES", "DECODED_BYTES", "INVENTORY_BYTES"):
    setattr(limits, name, getattr(limits, name)._replace(most={LIMIT}))
print(json.dumps({{"unlimited": unlimited}} | {{folder: said(folder) for folder in sys.argv[1:]}}))
"""
_UNPACKED = "a compressed shard, once it is unpacked"
_DECODED = "a column of one row group or compressed batch, once it is decoded"
REFUSED = {
    **dict.fromkeys([*(f"mds-{method}" for method in writers.COMPRESSORS), "litdata"], _UNPACKED),
    **dict.fromkeys(["parquet", "arrow"], _DECODED),
    **dict.fromkeys(["index", "state"], "an index.json or state.json"),
}
# Their tables declare little, and the zeros follow that. Snappy says its true size itself.
UNDERSTATED = [f"understated-{method}" for method in writers.COMPRESSORS if method != "snappy"]


def _with_zeros(front, method):
    if library := {"gz": gzip, "bz2": bz2}.get(method):  # which are slow, but may be joined
        return library.compress(front) + library.compress(bytes(1 << 20)) * (BYTES >> 20)
    whole = np.zeros(len(front) + BYTES, np.uint8)
    whole[: len(front)] = [*front]
    codec = (
        pa.Codec("snappy") if method == "snappy" else pa.Codec(method.replace("br", "brotli"), 1)
    )
    return codec.compress(whole, asbytes=True)


def _longer(chunk):
    """The zeros become part of its only item."""
    return chunk[:8] + (len(chunk) + BYTES).to_bytes(4, "little") + chunk[12:]


def _write_bombs(top):
    for name in ("arrow-lz4", "parquet", "litdata-zstd", "mds-zstd"):
        CONTAINERS[name].make(f"{top}/healthy/{name}", [documents(4)])
    [plain] = writers.write_mds(top / "plain", [documents(1)])
    with open(plain, "rb") as file:
        shard = file.read()
    for method in writers.COMPRESSORS:
        write(top / f"mds-{method}/shard.00000.mds.{method}", _with_zeros(_longer(shard), method))
        if (name := f"understated-{method}") in UNDERSTATED:
            write(top / f"{name}/shard.00000.mds.{method}", _with_zeros(shard, method))
    chunk = _longer(writers.chunk_bytes([b"\1\0\0\0"]))
    write(top / "litdata/chunk-0-0.zstd.bin", _with_zeros(chunk, "zstd"))
    ids = np.zeros(BYTES // 8, np.int64)
    table = pa.table({"input_ids": pa.ListArray.from_arrays([0, len(ids)], ids)})
    writers.write_parquet(top / "parquet/a.parquet", table)
    writers.write_arrow(top / "arrow/a.arrow", table, compression="zstd")
    for name, kind in (("index", "mds"), ("state", "arrow-saved")):
        CONTAINERS[kind].make(top / name, [documents(4)])
        os.truncate(top / name / f"{name}.json", BYTES)


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    _write_bombs(top := tmp_path_factory.mktemp("bombs"))
    # pyarrow's own allocators reserve a gigabyte at once, within which no cap holds.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    child = python("-c", _CHILD, *REFUSED, *UNDERSTATED, cwd=top, env=environment)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


def test_each_is_refused_or_reported_under_a_cap(said):
    """In one test, so that parallel workers do not each write them all."""
    assert "cannot be decoded in the memory left" in said["unlimited"]
    for name, scope in REFUSED.items():
        assert f"is above the limit of 8 MiB for {scope}" in said[name], name
    for name in UNDERSTATED:
        assert "unpacks to more bytes than its table" in said[name], name
