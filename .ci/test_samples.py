"""Real files that other projects' tools wrote, with the figures that their README gives."""

import os
from pathlib import Path

import pytest

import tokshard

SAMPLES = Path(os.environ["TOKSHARD_SAMPLES"])
OPENWEBTEXT = "megatron/meg-gpt2-openwebtext_text_document"


@pytest.mark.parametrize(
    ("name", "vocab", "expected"),
    [
        (OPENWEBTEXT, 5000, ("megatron", "uint16", 1_361_845, 1000, 4999)),
        (
            "megatron/ag_news_prompt_inputs_document",
            250_628,
            ("megatron", "int32", 5945, 100, None),
        ),
        ("nanogpt/val.bin", 50257, ("raw", "uint16", 1_203_184, 1000, 50256)),
        ("llmc/fineweb_val_000000.bin", 1024, ("llmc", "uint16", 4097, None, None)),
    ],
)
def test_counts(name, vocab, expected):
    report = tokshard.scan(SAMPLES / name, vocab=vocab, strict=True)
    [shard] = report.shards
    assert (report.ok, report.findings) == (True, ())
    eot = shard.eot and shard.eot.id
    assert (shard.format, shard.dtype, shard.tokens, shard.documents, eot) == expected


def test_the_whole_folder_without_settings():
    report = tokshard.scan(SAMPLES)
    assert report.findings == ()
    assert max(shard.max_token or 0 for shard in report.shards) == 250_627


def test_documents():
    with tokshard.open(SAMPLES / OPENWEBTEXT) as shard:
        lengths = [len(document) for document in shard.documents]
    assert (sum(length > 512 for length in lengths), max(lengths)) == (752, 21_809)
    with tokshard.open(SAMPLES / "nanogpt/val.bin", eot=50256) as shard:
        assert len({document.tobytes() for document in shard.documents}) == 1000
