"""Headerless files, and the many things that look like them."""

import bz2
import gzip
import io
import lzma
import pickle
import zipfile

import numpy as np
import pytest

import tokshard
from tests.conftest import only, place
from tests.writers import (
    EOT,
    VOCAB,
    as_bytes,
    cut,
    documents,
    flat,
    words,
    write,
    write_llmc,
    write_raw,
)

TOKENS = flat(documents())
DATA = as_bytes(TOKENS, "uint16")


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, DATA)
    return buffer.getvalue()


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def test_healthy():
    report = tokshard.scan(write_raw("val.bin", TOKENS), vocab=VOCAB)
    [shard] = report.shards
    assert report.findings == ()
    assert (shard.format, shard.dtype, shard.tokens, shard.documents) == (
        "raw",
        "uint16",
        len(TOKENS),
        50,
    )


def test_truncated_inside_a_token():
    finding = only(tokshard.scan(cut(write_raw("a.bin", TOKENS), 1), vocab=VOCAB), "truncated")
    assert place(finding.examples[0])[:2] == (len(TOKENS) - 1, len(DATA) - 1)


@pytest.mark.parametrize("dtype", ["uint32", "int64"])
@pytest.mark.parametrize("vocab", [128256, None])
def test_wide_tokens_are_detected(dtype, vocab):
    report = tokshard.scan(
        write_raw("a.bin", words(999, below=128000), dtype), vocab=vocab, eot="none"
    )
    assert (report.findings, report.shards[0].dtype, report.shards[0].tokens) == ((), dtype, 999)


def test_wide_tokens_of_a_small_vocabulary_need_confirming():
    path = write_raw("a.bin", TOKENS, "uint32")
    assert (
        "--dtype uint32" in only(tokshard.scan(path, vocab=VOCAB), "wrong-width", "warning").advice
    )
    assert tokshard.scan(path, vocab=VOCAB, dtype="uint32").findings == ()


@pytest.mark.parametrize(
    ("real", "stated", "severity"), [("uint32", "uint16", "warning"), ("uint16", "uint32", "error")]
)
def test_a_wrong_stated_width_is_one_finding(real, stated, severity):
    report = tokshard.scan(write_raw("a.bin", TOKENS, real), vocab=VOCAB, dtype=stated)
    only(report, "wrong-width", severity)


STAND_INS = {
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "web page": b"\n<!DOCTYPE html><title>Sign in</title>",
    "JSON": b'\xef\xbb\xbf{"error": "Repository not found"}\r\n',
    "text": "Entrée not found\n".encode() * 1000,
    "gzip": gzip.compress(DATA),
    "bzip2": bz2.compress(DATA),
    "xz": lzma.compress(DATA),
    "zip": zipped("a.bin"),
}


@pytest.mark.parametrize("kind", STAND_INS)
@pytest.mark.parametrize("name", ["a.bin", "a_text_document.bin"])
def test_not_token_data(kind, name):
    finding = only(tokshard.scan(write(name, STAND_INS[kind]), vocab=VOCAB), "not-token-data")
    assert kind in finding.message
    assert finding.examples[0].byte_offset == 0


@pytest.mark.parametrize(
    "start", [b"\x1f\x8b\x08\x00", b"{\x00", b"<html>", b"PK", b"BZh9", b"version "], ids=repr
)
def test_tokens_that_start_like_something_else(start):
    assert tokshard.scan(write("a.bin", start + DATA), vocab=VOCAB).findings == ()


def test_byte_tokens_may_be_text():
    path = write("a.bin", b"Plain text is what a byte-level model reads.")
    assert tokshard.scan(path, vocab=256, dtype="uint8").findings == ()


NEIGHBOURS = {
    "pytorch_model.bin": ("PyTorch", zipped("pytorch_model/data.pkl")),
    "old_model.bin": ("PyTorch", pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2) + DATA),
    "a_train_indexmap_9ns_8sl_1s_doc_idx.npy": ("Megatron sample cache", npy(np.arange(9))),
    "a/cache/0f-GPTDataset-train-sample_index.npy": ("Megatron sample cache", npy(np.arange(9))),
    "chunk-0-0.bin": ("litdata pytree", as_bytes([1, 12, 28, 4, 4, 7, 7], "uint32")),
    "lines.jsonl.idx": ("not a Megatron index", b"0\n12\n"),
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_neighbours_are_skipped(name):
    reason, data = NEIGHBOURS[name]
    write(name, data), write_raw("val.bin", TOKENS)
    report = tokshard.scan(".", vocab=VOCAB)
    [skipped] = [shard for shard in report.shards if shard.status == "skipped"]
    assert reason in skipped.reason
    assert (report.ok, report.totals.shards) == (True, 1)


def test_format_overrules_detection():
    [shard] = tokshard.scan(write_llmc("a.bin", TOKENS), format="raw").shards
    assert (shard.format, shard.tokens) == ("raw", 512 + len(TOKENS))
    only(tokshard.scan(write_raw("b.bin", TOKENS), format="megatron", eot=EOT), "missing-index")
    only(tokshard.scan("b.bin", format="llmc"), "bad-magic")
