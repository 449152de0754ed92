"""The same damage and the same journeys, for every format that they apply to."""

import json
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import tokshard
from tests import format_writers as formats
from tests.conftest import ROOT, only, python
from tests.container_cases import CONTAINERS
from tests.container_writers import read_parquet
from tests.readers import read_llmc, read_megatron, read_raw, snapshot, texts
from tests.writers import (
    EOT,
    VOCAB,
    append,
    cut,
    documents,
    flat,
    start_of,
    write,
    write_llmc,
    write_megatron,
    write_raw,
)
from tokshard.core.settings import Settings
from tokshard.dataset.opening import open_one
from tokshard.formats import detect

TEXTS = documents(200, after=())
STATED = {"vocab": VOCAB, "eot": EOT}


class Case(NamedTuple):
    format: str
    name: str
    write: Callable  # takes the path and the documents
    opens: bool = False  # the delimiter comes first
    indexed: bool = True
    repairable: bool = True
    bias: int = 0

    def docs(self, bare):
        return [[EOT, *text] if self.opens else [*text, EOT] for text in bare]

    def make(self, bare=TEXTS, folder="data"):
        self.write(f"{folder}/{self.name}", self.docs(bare))
        return f"{folder}/{self.name}"

    @property
    def last_file(self):
        return f"data/{self.name}".replace("00000-of", "00002-of")


def stream(format, name, write_tokens, opens=True):
    return Case(format, name, lambda path, docs: write_tokens(path, flat(docs)), opens, False)


def masked(path, docs):
    formats.write_datatrove(path, docs, masks=[[token % 2 for token in doc] for doc in docs])


def named(path, docs):
    formats.write_olmo(path, docs, ids=[f'{doc[-2]},"\n1,2,' for doc in docs])


def sliced(path, docs):
    formats.write_slices(path.removesuffix("-00000-of-00002.bin"), docs)


def megatrons_legacy(path, docs):
    formats.write_tntidx(path, docs, doc_idx=range(len(docs) + 1))


CASES = {
    "llmc": stream("llmc", "a.bin", write_llmc),
    "raw": stream("raw", "a.bin", write_raw, opens=False),
    "megatron": Case("megatron", "a.bin", write_megatron),
    "npy": stream("npy", "a.npy", formats.write_npy),
    "datatrove": Case("datatrove", "a.ds", masked),
    "olmo": Case("olmo", "a.npy", named),
    "fairseq": Case("fairseq", "a.bin", formats.write_fairseq),
    "litpkds": stream("litpkds", "a.bin", lambda *both: formats.write_litpkds(*both, 7200)),
    "automodel": Case(
        "llmc",
        "a.bin",
        lambda *both: formats.write_automodel(*both, in_bytes=False),
        opens=True,
        indexed=False,
    ),
    "slices": Case("megatron", "a-00000-of-00002.bin", sliced),
    "tntidx": Case("tntidx", "a.bin", formats.write_tntidx, repairable=False, bias=1),
    "tntidx-megatron": Case("tntidx", "a.bin", megatrons_legacy, repairable=False),
}
every_format = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def contents(folder):
    """With the slices joined and the table inflated, since neither has just one right form."""
    files = snapshot(folder)
    slices = [files.pop(name) for name in sorted(files) if "-of-" in name]
    assert len({*map(len, slices[:-1])}) <= 1
    assert all(slices)
    if files.pop("a.csv.gz", None):
        files["table"] = formats.read_table(f"{folder}/a.npy")
    return files, b"".join(slices), len(slices)


def check_repair(case, survivors, **options):
    """It must leave what the project's own writer makes of the survivors, and be undoable."""
    damaged = snapshot("data")
    plan = tokshard.repair("data", allow_loss=True, **STATED, **options)
    report = tokshard.repair("data", allow_loss=True, in_place=True, **STATED, **options)
    if not case.repairable:
        assert "does not write" in report.shards[0].declined[0].reason
        assert {finding.fix for finding in report.scan.findings} == {"none"}
        assert snapshot("data") == damaged
        return
    case.make(survivors, "expected")
    assert contents("data") == contents("expected")
    assert report.scan.findings == tokshard.scan("data", **STATED).findings == ()
    changed = {f"data/{name}" for name, data in snapshot("data").items() if data != damaged[name]}
    assert changed <= set(plan.shards[0].files)
    tokshard.undo(f"data/{case.name}")
    assert snapshot("data", hidden=True) == damaged


def test_every_format_is_here():
    """Or in test_every_container.py."""
    cases = *CASES.values(), *CONTAINERS.values()
    assert {case.format for case in cases} | {"llmc-eval"} == set(detect.FORMATS)


@every_format
def test_a_healthy_shard(case, cli):
    path, docs = case.make(), case.docs(TEXTS)
    report = tokshard.scan("data", vocab=VOCAB, strict=True)
    [shard] = report.shards
    assert (report.findings, shard.path, shard.format) == ((), path, case.format)
    assert (shard.tokens, shard.documents) == (len(flat(docs)), 200)
    assert (shard.min_token, shard.max_token) == (flat(docs).min(), EOT)
    with tokshard.open(path, eot=EOT) as opened:
        assert [document.tolist() for document in opened.documents] == docs
    shown = json.loads(cli("show", path, "--doc", 77, "--eot", EOT, "--json").out)
    assert shown["excerpts"][0]["ids"] == docs[77]
    stats = json.loads(cli("stats", path, "--vocab", VOCAB, "--json").out)
    assert (stats["documents"]["max"], stats["commonest"][0]["id"]) == (50, EOT)
    too_long = only(tokshard.scan(path, max_len=49, **STATED), "too-long")
    assert too_long.count == sum(len(doc) > 49 for doc in docs)


@every_format
def test_a_shard_is_plain_data_that_names_all_its_files(case):
    case.make()
    files = sorted(map(str, Path("data").iterdir()))
    for file in files:
        shard = open_one(file, Settings())
        assert sorted(each.path for each in shard.files) == files
        assert pickle.loads(pickle.dumps(shard)) == shard
    write(shard.path, b"<html>Not found, try again</html>")
    assert shard.path in [each.path for each in open_one("data", Settings()).files]


@every_format
@pytest.mark.usefixtures("_any_chunks")
def test_truncation(case):
    case.make()
    width, padding = 4 if case.format == "tntidx" else 2, 7200 - len(flat(case.docs(TEXTS)))
    cut(case.last_file, 5 * width + 1 + 2 * padding * (case.format == "litpkds"))
    only(tokshard.scan("data", **STATED), "truncated")
    check_repair(case, TEXTS[:-1])


@every_format
@pytest.mark.usefixtures("_any_chunks")
def test_a_bad_id(case):
    spoilt = [[*text] for text in TEXTS]
    spoilt[150][3] = 60_000
    case.make(spoilt)
    [example] = only(tokshard.scan("data", **STATED), "out-of-vocab").examples
    offset = start_of(case.docs(TEXTS), 150) + 3 + case.opens
    assert (example.token_offset, example.document, example.token) == (offset, 150, 60_000)
    file = example.file or f"data/{case.name}"
    assert np.fromfile(file, "<u2", 1, offset=example.byte_offset) == 60_000 + case.bias
    check_repair(case, TEXTS[:150] + TEXTS[151:])
    del spoilt[150][3]
    check_repair(case, spoilt, bad_tokens="drop-token")


@every_format
def test_a_zero_fill(case):
    spoilt = [*TEXTS[:60], [7, *[-case.bias] * 2048, 7, 7], *TEXTS[61:130]]
    case.make(spoilt)
    report = tokshard.scan("data", **STATED)
    example = only(report, "zero-fill").examples[0]
    assert (example.document, example.length) == (60, 2048)
    check_repair(case, spoilt[:60] + spoilt[61:])


@pytest.mark.parametrize("name", [name for name in CASES if name != "raw"])
def test_trailing_data(name):
    (case := CASES[name]).make()
    append(case.last_file, bytes(16))
    only(tokshard.scan("data", **STATED), "trailing-data")
    check_repair(case, TEXTS)


READERS = {
    "llmc": lambda path: texts(read_llmc(path), "start"),
    "npy": lambda path: texts(np.load(path).tolist(), "start"),
    "raw": lambda path: texts(read_raw(path), "end"),
    "megatron": lambda path: [doc[:-1] for doc in read_megatron(path)],
    "datatrove": lambda path: [doc[:-1] for doc in formats.read_datatrove(path)],
    "olmo": lambda path: [doc[:-1] for doc in formats.read_olmo(path)],
    "parquet": lambda path: [doc[:-1] for doc in read_parquet(path)["input_ids"].to_pylist()],
}


@pytest.mark.slow
@every_format
def test_a_round_trip_through_every_target(case):
    case.make()
    Path("data/a.ds.loss").unlink(missing_ok=True)
    assert sorted([*READERS, "jsonl"]) == detect.TARGETS  # which holds text, not ids
    for target, read in READERS.items():
        there = tokshard.convert("data", to=target, out=target, to_dtype="uint16", **STATED)
        assert read(there.shards[0].path) == TEXTS
        if case.format in READERS:
            back = tokshard.convert(target, to=case.format, out=f"{target}-back", **STATED)
            assert READERS[case.format](back.shards[0].path) == TEXTS


@pytest.mark.parametrize("name", ["datatrove", "olmo", "slices", "automodel"])
def test_a_repair_elsewhere_takes_every_file_along(name):
    case = CASES[name]
    case.make(folder="data/sound"), case.make([[60_000, 1], *TEXTS], "data/spoilt")
    assert tokshard.repair("data", out="out", allow_loss=True, **STATED).ok
    assert contents("out/spoilt") == contents("out/sound") == contents("data/sound")


def test_no_scan_imports_numpy():
    for name, case in CASES.items():
        case.make(folder=name)
    formats.write_eval("eval.bin", [TEXTS[:5]])
    script = (
        "import sys, tokshard; report = tokshard.scan('.', vocab=50257, ignore='duplicate-shard');"
        "print(report.ok, report.totals.shards, 'numpy' in sys.modules)"
    )
    assert python("-c", script).stdout == f"True {len(CASES) + 1} False\n"


def test_the_manual_has_a_row_for_each():
    page = (ROOT / "docs/formats.md").read_text()
    assert {*detect.FORMATS} <= {*re.findall(r"^\| \[?`([\w-]+)`", page.split("\n## ")[0], re.M)}
