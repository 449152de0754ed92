"""Against the real datasets, litdata and streaming: what they write is healthy, and they read what
tokshard writes. The writers in tests/container_writers.py are held to them too.
"""

import fcntl
import hashlib
import importlib
import json
import os
import shutil
import socket
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

import tokshard
from tests import container_writers as ours
from tests.conftest import only
from tests.readers import snapshot
from tests.writers import EOT, VOCAB, cut, documents, flat, write_megatron

CONTAINERS = Path(os.environ["TOKSHARD_SAMPLES"], "../containers").resolve()
STATED = {"vocab": VOCAB, "eot": EOT}
DOCS = documents(120)
SPOILT = [[60_000, *doc] if n in (3, 70) else doc for n, doc in enumerate(DOCS)]
KEPT = [n for n in range(len(DOCS)) if n not in (3, 70)]
# Each is read when its library is imported. Without the first three, they may use the network.
ENVIRONMENT = {
    "HF_DATASETS_OFFLINE": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "MAX_WAIT_TIME": "5",
}

pytestmark = [
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.filterwarnings("ignore:::(datasets|litdata|streaming|torch|multiprocess)"),
]
either_way = pytest.mark.parametrize("out", [None, "out"], ids=["in place", "elsewhere"])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    for name in ("DATA_OPTIMIZER_CACHE_FOLDER", "DATA_OPTIMIZER_DATA_CACHE_FOLDER"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("LITDATA_CACHE_DIR", str(tmp_path / "litdata-cache"))


@pytest.fixture(autouse=True)
def _no_network(tmp_path_factory, monkeypatch):
    """A library may swallow the error, or meet it in a forked worker, so a file records it."""
    (record := tmp_path_factory.mktemp("network") / "calls").touch()
    connect = socket.socket.connect

    def refuse(*place, **_):
        record.write_text(str(place))
        raise OSError("these tests use no network")

    def connect_locally(self, place):
        return connect(self, place) if self.family == socket.AF_UNIX else refuse(place)

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", connect_locally)
    yield
    assert record.read_text() == ""


@pytest.fixture
def datasets():
    return importlib.import_module("datasets")


@pytest.fixture
def litdata():
    return importlib.import_module("litdata")


@pytest.fixture
def streaming():
    """Without the parts that import torchvision and transformers. None of them touches a shard."""
    for name in ("multimodal", "text", "vision", "base.dataloader"):
        module = sys.modules.setdefault(f"streaming.{name}", types.ModuleType(name))
        module.StreamingDataLoader = None
    return importlib.import_module("streaming")


def rows_in(folder, **settings):
    """As tokshard reads them, once it has found nothing wrong."""
    report = tokshard.scan(folder, strict=True, **STATED | settings)
    assert (report.ok, report.findings) == (True, ())
    rows = []
    for each in report.shards:
        if each.status != "skipped":
            with tokshard.open(each.path, **settings) as shard:
                rows += [row.tolist() for row in shard.documents]
    assert (report.totals.documents, report.totals.tokens) == (len(rows), len(flat(rows)))
    return rows


def repaired(out, **settings):
    """The folder that holds the result."""
    before = snapshot("data")
    where = {"out": out} if out else {"in_place": True}
    report = tokshard.repair("data", allow_loss=True, **where, **STATED, **settings)
    assert report.scan.findings == ()
    assert (snapshot("data") == before) == bool(out)
    return out or "data"


def digest(rows):
    return hashlib.sha256(flat(rows).astype("<i8").tobytes()).hexdigest()


# datasets


def table_of(datasets, docs):
    """With other columns before the ids, as `map` leaves them."""
    texts = {"text": [f"number {n}" for n in range(len(docs))]}
    kinds = {"kind": [n % 2 for n in range(len(docs))]}
    table = datasets.Dataset.from_dict(texts | kinds)
    table = table.cast_column("kind", datasets.ClassLabel(names=["web", "code"]))
    return table.map(
        lambda _, n: {"input_ids": docs[n], "attention_mask": [1] * len(docs[n])}, with_indices=True
    )


def from_parquet(datasets, folder):
    files = sorted(map(str, Path(folder).absolute().glob("*.parquet")))
    return datasets.Dataset.from_parquet(files, cache_dir=tempfile.mkdtemp(dir="."))


def test_save_to_disk(datasets):
    table_of(datasets, DOCS).save_to_disk("data", num_shards=3)
    assert rows_in("data") == DOCS


@pytest.mark.parametrize("kind", ["List", "LargeList", "fixed"])
@pytest.mark.parametrize("dtype", ["uint16", "int32", "uint32", "int64"])
def test_the_features_that_hold_ids(datasets, kind, dtype):
    docs, value = [doc[-20:] for doc in DOCS], datasets.Value(dtype)
    feature = datasets.List(value, 20) if kind == "fixed" else getattr(datasets, kind)(value)
    table = datasets.Dataset.from_dict({"tokens": docs}, datasets.Features({"tokens": feature}))
    table.save_to_disk("saved"), table.to_parquet("parquet/a.parquet")
    assert rows_in("saved") == rows_in("parquet") == docs


@either_way
def test_a_dataset_dict_loses_only_its_bad_rows(datasets, out):
    splits = {"train": table_of(datasets, SPOILT), "test": table_of(datasets, documents(9, 1))}
    datasets.DatasetDict(splits).save_to_disk("data", num_shards={"train": 3, "test": 1})
    loaded = datasets.load_from_disk(repaired(out))
    assert loaded["train"].to_list() == splits["train"].select(KEPT).to_list()
    assert loaded["test"].to_list() == splits["test"].to_list()
    assert loaded["train"].features == splits["train"].features


def test_map_does_not_serve_its_old_cache_after_a_repair(datasets):
    def lengths():
        measured = datasets.load_from_disk("data").map(lambda row: {"n": len(row["input_ids"])})
        return measured["n"][:]

    table_of(datasets, SPOILT).save_to_disk("data")
    assert lengths() == [*map(len, SPOILT)]
    [cache] = Path("data").glob("cache-*.arrow")
    report = tokshard.scan("data", **STATED)
    assert [each.path for each in report.shards if each.status == "skipped"] == [str(cache)]
    assert tokshard.scan(cache, format="arrow").totals.documents == len(SPOILT)
    repaired(None)
    assert lengths() == [len(DOCS[n]) for n in KEPT]


@either_way
@pytest.mark.parametrize("inside", [0, 100], ids=["between batches", "inside one"])
def test_a_cut_stream_keeps_its_whole_batches(datasets, out, inside, monkeypatch):
    monkeypatch.setattr(datasets.config, "DEFAULT_MAX_BATCH_SIZE", 50)
    (table := table_of(datasets, DOCS)).save_to_disk("data")
    [path] = Path("data").glob("*.arrow")
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_stream(file)
        whole = len(reader.read_next_batch()) + len(reader.read_next_batch())
        size = file.tell() + inside
    os.truncate(path, size)
    if not inside:
        assert len(datasets.load_from_disk("data")) == whole < len(DOCS)  # and it says nothing
    only(tokshard.scan("data", **STATED), "truncated")
    assert datasets.load_from_disk(repaired(out)).to_list() == table.to_list()[:whole]


@either_way
def test_a_lost_file_leaves_the_state(datasets, out):
    (table := table_of(datasets, DOCS)).save_to_disk("data", num_shards=3)
    os.remove("data/data-00001-of-00003.arrow")
    rows = table.to_list()
    assert datasets.load_from_disk(repaired(out)).to_list() == rows[:40] + rows[80:]


@either_way
def test_to_parquet_loses_only_its_bad_rows(datasets, out):
    table_of(datasets, DOCS).to_parquet("healthy/a.parquet", batch_size=50)
    assert rows_in("healthy") == DOCS
    (table := table_of(datasets, SPOILT)).to_parquet("data/a.parquet", batch_size=50)
    loaded = from_parquet(datasets, repaired(out))
    assert (loaded.to_list(), loaded.features) == (table.select(KEPT).to_list(), table.features)


@pytest.mark.parametrize("dtype", [None, "int64", "uint16", "uint32"])
def test_datasets_loads_a_conversion(datasets, dtype):
    write_megatron("data/train.bin", DOCS)
    options = {"shard_tokens": 1500, "to_dtype": dtype}
    assert len(tokshard.convert("data", to="parquet", out="out", **options, **STATED).shards) > 2
    loaded = datasets.load_dataset(str(Path("out").absolute()), cache_dir="cache")
    assert loaded["train"].to_dict() == {"input_ids": DOCS}


def test_our_saved_folder_is_what_datasets_saves(datasets):
    ours.save_to_disk("ours", ours.token_table(DOCS), files=3)
    assert datasets.load_from_disk("ours").to_dict() == {"input_ids": DOCS}
    datasets.Dataset.from_dict({"input_ids": DOCS}).save_to_disk("theirs", num_shards=3)
    assert snapshot("ours").keys() == snapshot("theirs").keys()
    states = [json.loads(Path(each, "state.json").read_text()) for each in ("ours", "theirs")]
    assert states[0] | {"_fingerprint": ""} == states[1] | {"_fingerprint": ""}
    parts = map(ours.read_arrow, sorted(Path("theirs").glob("*.arrow")))
    assert pa.concat_tables(parts).to_pydict() == {"input_ids": DOCS}


# litdata


def as_tensor(doc):
    return torch.tensor(doc, dtype=torch.int32)


def optimize(litdata, folder, docs, function=as_tensor, loader="TokensLoader", **options):
    options = {"chunk_bytes": 5000, "num_workers": 1, "reorder_files": False} | options
    litdata.optimize(
        function,
        docs,
        str(Path(folder).absolute()),
        item_loader=loader and getattr(litdata, loader)(),
        start_method="fork",
        **options,
    )


def stream_of(litdata, folder):
    """In blocks of one token, so that the loader drops none at the end of a chunk."""
    copy = shutil.copytree(folder, tempfile.mkdtemp(dir=Path.cwd()), dirs_exist_ok=True)
    blocks = litdata.StreamingDataset(copy, item_loader=litdata.TokensLoader(block_size=1))
    return [int(block[0]) for block in blocks]


@pytest.fixture(scope="module")
def _optimized(tmp_path_factory):
    return tmp_path_factory.mktemp("optimized")


@pytest.fixture(params=[None, "zstd"])
def chunks(request, litdata, _optimized):
    """Makes `data`, and gives its chunks. `optimize` takes seconds, so its output is kept."""

    def make(docs):
        folder = _optimized / f"{request.param}-{digest(docs)}"
        if not folder.exists():
            options = {"compression": "zstd", "compression_level": "chunk"} if request.param else {}
            optimize(litdata, folder, docs, **options)
        shutil.copytree(folder, "data")
        return [f"data/{entry['filename']}" for entry in ours.read_index("data")["chunks"]]

    return make


def test_optimize(litdata, chunks):
    assert len(chunks(DOCS)) > 2
    assert rows_in("data") == ours.read_litdata("data") == DOCS
    loader = litdata.TokensLoader(block_size=1)
    assert len([*litdata.StreamingDataset(os.path.abspath("data"), item_loader=loader)])
    assert rows_in("data") == DOCS  # also beside whatever the loader has left there


@either_way
def test_chunks_lose_only_their_bad_items(litdata, chunks, out):
    chunks(SPOILT)
    assert stream_of(litdata, repaired(out)) == flat(DOCS[n] for n in KEPT).tolist()


@either_way
def test_a_cut_chunk_keeps_its_whole_items(litdata, chunks, out):
    first, *_ = chunks(DOCS)
    count = ours.read_index("data")["chunks"][0]["chunk_size"]
    cut(first, 10)
    finding = only(tokshard.scan("data", **STATED), "truncated")
    if "zstd" in first:  # it is all one block, of which nothing comes out
        assert finding.fix == "none"
        os.remove(first)
    kept = DOCS[count:] if "zstd" in first else DOCS[: count - 1] + DOCS[count:]
    assert stream_of(litdata, repaired(out)) == flat(kept).tolist()


@either_way
def test_a_lost_list_of_chunks_is_rebuilt(litdata, chunks, out):
    chunks(DOCS)
    original = ours.read_index("data")
    os.remove("data/index.json")
    folder = repaired(out, dtype="int32")
    assert ours.read_index(folder)["chunks"] == original["chunks"]
    assert stream_of(litdata, folder) == flat(DOCS).tolist()


def test_two_workers_and_numpy_arrays(litdata):
    optimize(litdata, "data", DOCS, lambda doc: np.array(doc, np.uint16), num_workers=2)
    assert sorted(rows_in("data")) == sorted(DOCS)
    original = stream_of(litdata, "data")
    os.remove("data/index.json")
    assert stream_of(litdata, repaired(None, dtype="uint16")) == original


def test_tensors_for_the_default_loader(litdata):
    optimize(litdata, "data", DOCS[:20], loader=None)
    assert "TokensLoader" in only(tokshard.scan("data", **STATED), "bad-index").advice


@pytest.mark.parametrize(
    ("function", "compression"),
    [
        (lambda doc: {"input_ids": as_tensor(doc), "n": len(doc)}, None),
        (lambda doc: {"input_ids": as_tensor(doc), "n": len(doc)}, "zstd"),
        (lambda doc: {"input_ids": doc}, None),
    ],
    ids=["leaves", "frames", "lists"],
)
def test_pytrees_are_refused_by_name(litdata, function, compression):
    optimize(litdata, "data", DOCS[:20], function, None, compression=compression)
    for _ in "with its index", "without":
        with pytest.raises(tokshard.TokshardError, match="litdata pytree chunk"):
            tokshard.scan("data")
        Path("data/index.json").unlink(missing_ok=True)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("dtype", ours.LITDATA_TYPES)
def test_litdata_reads_our_chunks(litdata, dtype, compressed):
    ours.write_litdata("data", ours.parts_of(DOCS[:9], 3), dtype, compressed=compressed)
    assert stream_of(litdata, "data") == flat(DOCS[:9]).tolist()


def test_our_chunks_are_the_bytes_that_litdata_writes(chunks):
    paths, index = chunks(DOCS), ours.read_index("data")
    docs, compressed = iter(DOCS), bool(index["config"]["compression"])
    parts = [[next(docs) for _ in range(entry["chunk_size"])] for entry in index["chunks"]]
    ours.write_litdata("ours", parts, compressed=compressed)
    own, unpack = ours.read_index("ours"), ours.zstd.decompress if compressed else bytes
    assert own["chunks"] == index["chunks"]
    for key in own["config"].keys() - {"chunk_bytes", "chunk_size"}:
        assert own["config"][key] == index["config"][key]
    for path in map(Path, paths):
        assert unpack(path.read_bytes()) == unpack(Path("ours", path.name).read_bytes())


# streaming

ENCODINGS = {
    "ndarray:int32": lambda doc: np.array(doc, np.int32),
    "ndarray:uint16": lambda doc: np.array(doc, np.uint16),
    "ndarray": lambda doc: np.array(doc, np.uint32),
    "ndarray:int64:20": lambda doc: np.array(doc, np.int64),
    "bytes": lambda doc: np.array(doc, np.int64).tobytes(),
}


def write_shards(streaming, folder, docs, encoding="ndarray:int32", **options):
    """Returns the samples as `samples_of` gives them."""
    columns = {"id": "int", "source": "str", "tokens": encoding, "weight": "float32"}
    samples = [
        {"id": n, "source": "web" * (n % 4), "tokens": doc, "weight": n / 2}
        for n, doc in enumerate(docs)
    ]
    with streaming.MDSWriter(out=folder, columns=columns, size_limit=6000, **options) as writer:
        for sample in samples:
            writer.write(sample | {"tokens": ENCODINGS[encoding](sample["tokens"])})
    return samples


def loader_of(streaming, **options):
    """One at a time: each takes the first free name for its shared memory, in any process."""
    with open(__file__) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        return streaming.StreamingDataset(batch_size=1, **options)


def samples_of(streaming, folder, hash=None):
    """From a copy, since the loader unpacks shards in place. It checks hashes as it copies."""
    local = tempfile.mkdtemp(dir=Path.cwd())
    loaded = loader_of(streaming, remote=os.path.abspath(folder), local=local, validate_hash=hash)
    samples = [loaded[n] for n in range(loaded.num_samples)]
    for sample in samples:
        ids = sample["tokens"]
        sample["tokens"] = (np.frombuffer(ids, "<i8") if isinstance(ids, bytes) else ids).tolist()
    return samples


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_of_tokens(streaming, encoding):
    docs = [doc[-20:] for doc in DOCS] if encoding.endswith(":20") else DOCS
    write_shards(streaming, "healthy", docs, encoding)
    assert rows_in("healthy") == docs
    spoilt = [[60_000, *doc[1:]] if n not in KEPT else doc for n, doc in enumerate(docs)]
    samples = write_shards(streaming, "data", spoilt, encoding)
    assert samples_of(streaming, repaired(None)) == [samples[n] for n in KEPT]


@either_way
@pytest.mark.parametrize("compression", ["zstd", "zstd:7", "gz", "bz2:3", "br", "snappy"])
def test_each_compression(streaming, compression, out):
    options = {"compression": compression, "hashes": ["sha1", "xxh64"]}
    write_shards(streaming, "healthy", DOCS, **options)
    assert rows_in("healthy") == DOCS
    samples = write_shards(streaming, "data", SPOILT, **options)
    assert samples_of(streaming, repaired(out), "sha1") == [samples[n] for n in KEPT]


def test_shards_that_the_loader_has_unpacked(streaming):
    write_shards(streaming, "data", DOCS, compression="zstd", hashes=["xxh64"])
    loaded = loader_of(streaming, local="data")
    assert [loaded[n]["tokens"].tolist() for n in range(len(DOCS))] == DOCS
    assert Path("data/shard.00000.mds").exists()
    assert rows_in("data") == DOCS


def test_each_hash(streaming):
    for name in sorted(streaming.base.hashing.get_hashes()):
        write_shards(streaming, name, DOCS[:5], hashes=[name])
        assert rows_in(name) == DOCS[:5]
        path = Path(name, "shard.00000.mds")
        path.write_bytes(path.read_bytes().replace(b"web", b"wed"))
        only(tokshard.scan(name, **STATED), "bad-checksum")


@either_way
def test_a_cut_shard_keeps_its_whole_samples(streaming, out):
    samples = write_shards(streaming, "data", DOCS, hashes=["xxh64"])
    del samples[ours.read_index("data")["shards"][0]["samples"] - 1]
    cut("data/shard.00000.mds", 10)
    assert samples_of(streaming, repaired(out), "xxh64") == samples


@either_way
@pytest.mark.parametrize("compression", [None, "zstd:7"])
def test_a_lost_list_of_shards_is_rebuilt(streaming, compression, out):
    samples = write_shards(streaming, "data", DOCS, compression=compression, hashes=["sha256"])
    original = Path("data/index.json").read_bytes()
    os.remove("data/index.json")
    folder = repaired(out)
    # Only a writer uses the level.
    assert Path(folder, "index.json").read_bytes().replace(b":7", b"") == original.replace(
        b":7", b""
    )
    assert samples_of(streaming, folder, "sha256") == samples


@either_way
def test_merged_groups(streaming, out):
    def write_groups(folder, docs):
        groups = [f"{folder}/{n}" for n in range(2)]
        parts = zip(groups, ours.parts_of(docs, 2), strict=True)
        samples = [write_shards(streaming, *part, hashes=["xxh64"]) for part in parts]
        streaming.base.util.merge_index([f"{group}/index.json" for group in groups], folder)
        return samples[0] + samples[1]

    write_groups("healthy", DOCS)
    assert rows_in("healthy") == DOCS
    merged = ours.read_index("healthy")
    ours.merge_mds("healthy", ["0", "1"])
    assert ours.read_index("healthy") == merged
    samples, folder = write_groups("data", SPOILT), repaired(out)
    kept = [samples[n] for n in KEPT]
    assert samples_of(streaming, folder, "xxh64") == kept
    assert samples_of(streaming, f"{folder}/1", "xxh64") == kept[59:]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_our_shards_are_the_bytes_that_streaming_writes(streaming, encoding):
    docs = [doc[-20:] for doc in DOCS[:9]] if encoding.endswith(":20") else [*DOCS, DOCS[0] * 20]
    columns = {"tokens": encoding, "id": "int", "source": "str"}
    samples = [{"tokens": ENCODINGS[encoding](doc), "id": 7, "source": "web"} for doc in docs]
    with streaming.MDSWriter(out="theirs", columns=columns, hashes=["sha1", "xxh64"]) as writer:
        for sample in samples:
            writer.write(sample)
    ours.write_mds("ours", [samples], columns, hashes=["sha1", "xxh64"])
    assert snapshot("ours") == snapshot("theirs")


@pytest.mark.parametrize("compression", ours.COMPRESSORS)
def test_streaming_and_our_helpers_unpack_each_others_shards(streaming, compression):
    ours.write_mds("ours", [DOCS], compression=compression, hashes=["xxh64"])
    assert samples_of(streaming, "ours", "xxh64") == [{"tokens": doc} for doc in DOCS]
    write_shards(streaming, "plain", DOCS)
    write_shards(streaming, "packed", DOCS, compression=compression)
    assert ours.read_mds("packed") == ours.read_mds("plain")


# Sample folders, with the figures that their README gives

TEXT = 48, 58_308, "99e92603cf3fdb0f2aeb96b38338a08e6c955e2542c7253b25cf16cb1f5d1d93"
PACKED = 56, 57_344, "4ea4731cfb863593179199cee020b4c08be5d5e6129c76c74eaf69d774aafa0f"
CHATS = 60, 7366, "ecd8bef76327597674e90bcb5685983f78c582f9bb67e6cc8e95f881871f8dc2"
SAMPLES = {
    "hf-arrow": ("arrow", VOCAB, TEXT),
    "parquet": ("parquet", VOCAB, TEXT),
    "litdata": ("litdata", VOCAB, TEXT),
    "mds": ("mds", VOCAB, PACKED),
    "mds-zstd": ("mds", VOCAB, PACKED),
    "sft-arrow": ("arrow", 49_152, CHATS),
    "olmo-sft": ("olmo", 49_152, CHATS),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample(name):
    format, vocab, expected = SAMPLES[name]
    assert tokshard.scan(CONTAINERS / name).findings == ()
    report = tokshard.scan(CONTAINERS / name, vocab=vocab, strict=True)
    assert (report.ok, report.findings) == (True, ())
    assert {shard.format for shard in report.shards} == {format}
    ids = [tokshard.open(shard.path).tokens for shard in report.shards]
    assert (report.totals.documents, report.totals.tokens, digest(ids)) == expected


def test_the_sample_from_another_project():
    report = tokshard.scan(CONTAINERS / "real", vocab=30_469, strict=True)
    [shard] = report.shards
    assert (report.ok, report.findings) == (True, ())
    assert (shard.documents, shard.tokens, shard.min_token) == (1000, 100_225, 0)


def test_no_sample_is_left_out():
    assert {path.name for path in CONTAINERS.iterdir() if path.is_dir()} == {*SAMPLES, "real"}


@pytest.mark.parametrize("name", ["mds", "mds-zstd"])
def test_a_converted_sample_has_the_rows_that_its_loader_gives(datasets, streaming, name):
    tokshard.convert(CONTAINERS / name, to="parquet", out="out", vocab=VOCAB)
    rows = [sample["tokens"] for sample in samples_of(streaming, CONTAINERS / name)]
    assert from_parquet(datasets, "out").to_dict() == {"input_ids": rows}
