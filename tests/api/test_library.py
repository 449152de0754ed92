import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tokshard
from tests.conftest import ROOT
from tests.format_writers import write_litpkds
from tests.writers import (
    EOT,
    TYPE_CODES,
    VOCAB,
    cut,
    documents,
    flat,
    patch,
    write_llmc,
    write_megatron,
    write_raw,
)
from tokshard.scanner import shards
from tokshard.workers import pool as workers

DOCS = documents()


def lists(arrays):
    return [array.tolist() for array in arrays]


@pytest.mark.parametrize("dtype", TYPE_CODES)
def test_open_a_pair(dtype):
    docs = documents(below=100, after=[127])
    write_megatron("a.bin", docs, dtype)
    with tokshard.open("a") as shard:
        assert (shard.format, shard.dtype, shard.tokens.dtype) == ("megatron", dtype, dtype)
        assert shard.tokens.tolist() == flat(docs).tolist()
        assert lists(shard.documents) == docs
        assert lists([shard.documents[-1], *shard.documents[3:5]]) == [docs[-1], *docs[3:5]]


def test_sentences_make_documents():
    write_megatron("a.bin", [[1, 2], [3], [4, 5]], document_indices=[0, 2, 2, 3])
    with tokshard.open("a.idx") as shard:
        assert lists(shard.documents) == [[1, 2, 3], [], [4, 5]]


def test_documents_from_delimiters():
    with tokshard.open(write_raw("a.bin", flat(DOCS)), vocab=VOCAB) as shard:
        assert lists(shard.documents) == DOCS
    with tokshard.open(write_llmc("b.bin", [7, 8, 1, 9, 1, 6, 5]), eot=1) as shard:
        assert lists(shard.documents) == [[1, 9], [1, 6, 5]]
    with tokshard.open("b.bin") as shard, pytest.raises(tokshard.TokshardError, match="eot=ID"):
        _ = shard.documents


@pytest.mark.parametrize(
    ("store", "docs"), [(write_raw, [[1], [7, 1], [8, 1]]), (write_llmc, [[1, 7], [1, 8], [1]])]
)
def test_a_delimiter_at_both_ends_is_on_the_side_that_the_format_has_it(store, docs, cli):
    with tokshard.open(store("a.bin", [1, 7, 1, 8, 1]), eot=1) as shard:
        assert lists(shard.documents) == docs
    shown = json.loads(cli("show", "a.bin", "--doc", 1, "--eot", 1, "--json").out)
    assert shown["excerpts"][0]["ids"] == docs[1]


def test_a_file_that_is_all_padding_has_no_documents():
    write_litpkds("a.bin", [], 100, 2)
    with tokshard.open("a.bin", eot=2) as shard:
        assert (len(shard.tokens), len(shard.documents)) == (0, 0)


def test_views_are_mapped_read_only_and_outlive_the_shard():
    with tokshard.open(write_megatron("a.bin", DOCS)) as shard:
        tokens, document = shard.tokens, shard.documents[1]
    assert np.shares_memory(tokens, document)
    patch("a.bin", 0, b"\x07\x00")
    assert (tokens[0], document.tolist()) == (7, DOCS[1])
    with pytest.raises(ValueError, match="WRITEABLE"):
        tokens.flags.writeable = True
    with pytest.raises(tokshard.TokshardError, match="closed"):
        shard.documents[0]


def test_open_refuses_a_damaged_structure():
    for path in cut(write_llmc("a.bin", flat(DOCS)), 2), cut(write_megatron("b.bin", DOCS), 2):
        with pytest.raises(tokshard.TokshardError, match="truncated"):
            tokshard.open(path)
    for path in ("typo.bin", "."):
        with pytest.raises(tokshard.TokshardError):
            tokshard.open(path)


def test_a_wrong_pointer_never_gives_wrong_tokens():
    write_megatron("a.bin", [[1, 2], [3, 4], [5, 6], [7]], pointers=[0, 2, 8, 12])
    with tokshard.open("a") as shard, pytest.raises(tokshard.TokshardError, match="document 1"):
        shard.documents[1]


@pytest.mark.parametrize(
    "stated",
    [
        {"vocab": -1},
        {"vocab": "50257"},
        {"eot": 1.5},
        {"pad": 2**64},
        {"format": "npz"},
        {"dtype": "float32"},
        {"ignore": ["typo"]},
        {"jobs": 10**6},
    ],
    ids=str,
)
def test_bad_settings_raise(stated):
    with pytest.raises(tokshard.TokshardError):
        tokshard.scan(write_raw("a.bin", [1]), **stated)


def test_numpy_values_are_settings():
    path = write_raw("a.bin", flat(DOCS))
    report = tokshard.scan(
        path, vocab=np.int64(VOCAB), eot=np.uint16(EOT), dtype=np.dtype("uint16")
    )
    assert (report.ok, report.totals.documents) == (True, 50)


def test_one_answer_from_any_threads_and_no_side_effects(capfd, monkeypatch):
    def scan(jobs):
        return tokshard.scan(ROOT / "fixtures", vocab=VOCAB, jobs=jobs).to_dict()

    before = dict(os.environ), [*map(signal.getsignal, signal.valid_signals())]
    expected = scan(1)
    monkeypatch.setattr(shards, "RANGE_BYTES", 1000)
    monkeypatch.setattr(workers, "_QUICK_SECONDS", 0)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scan, [1, 2, 3, 16])) == [expected] * 4
    assert (dict(os.environ), [*map(signal.getsignal, signal.valid_signals())]) == before
    assert capfd.readouterr() == ("", "")


def test_an_open_shard_does_not_need_its_path():
    with tokshard.open(write_raw("in/a.bin", flat(DOCS)), eot=EOT) as shard:
        os.remove("in/a.bin")
        os.chdir("in")
        assert lists(shard.documents) == DOCS


def test_a_repair_into_a_folder_that_is_named_by_a_detour():
    cut(write_llmc("in/a.bin", flat(DOCS)), 10)
    assert tokshard.repair("in", vocab=VOCAB, allow_loss=True, out="new/x/../y").ok
    assert tokshard.scan("new/y", vocab=VOCAB).ok
