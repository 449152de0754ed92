import json
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.text.conftest import _quick_tokenizers  # noqa: F401
from tests.text.corpus import ASIAN, CODE, writer
from tests.writers import EOT, flat, write_llmc, write_megatron

TEXTS = [*ASIAN[:9], *CODE[:4], "", 'a "line"\u2028 break\x85\x00\n']


def written(report):
    files = (Path(shard.path).read_text("utf-8") for shard in report.shards)
    return [json.loads(line)["text"] for text in files for line in text.splitlines()]


@pytest.mark.usefixtures("_any_chunks")
def test_documents_that_cross_shards_come_back_whole():
    tokens = np.roll(flat(writer("tiktoken").documents(TEXTS)), 1)
    for number, part in enumerate(np.split(tokens, range(1001, len(tokens), 1001))):
        write_llmc(f"data/t_{number}.bin", part)
    report = tokshard.convert("data", to="jsonl", out="out", tokenizer="gpt2", shard_tokens=3000)
    assert (written(report), len(report.shards) > 1) == (TEXTS, True)


@pytest.mark.parametrize(("name", "before"), [("spiece", []), ("bart", [0])])
def test_without_the_markers_on_either_side(name, before):
    texts = ["The ferry leaves at six.", "Bees dance.", "Rain is expected."]
    write_megatron("a.bin", [[*before, *doc] for doc in writer(name).documents(texts)])
    assert (
        written(tokshard.convert("a.bin", to="jsonl", out="out", tokenizer=writer(name).name))
        == texts
    )


def test_it_needs_a_text_for_every_id():
    write_megatron("a.bin", [[464, -100, 11, EOT]] * 3, "int32")
    for stated, cause in (({}, "needs --tokenizer"), ({"tokenizer": "gpt2"}, "-100 has no text")):
        with pytest.raises(tokshard.TokshardError, match=cause):
            tokshard.convert("a.bin", to="jsonl", out="out", allow_id=-100, **stated)
    assert not Path("out").exists()


def test_a_full_stop_that_ends_every_document_stays():
    texts = [f"Sentence number {n} ends here." for n in range(20)]
    write_megatron("a.bin", [doc[:-1] for doc in writer("tiktoken").documents(texts)])
    assert written(tokshard.convert("a.bin", to="jsonl", out="out", tokenizer="gpt2")) == texts


def test_packed_rows_are_split_at_their_delimiters():
    texts = [f"Sentence number {n} ends here" + " and here" * (n % 5) for n in range(90)]
    tokens = flat(writer("tiktoken").documents(texts))
    write_megatron("a.bin", np.split(tokens, range(64, len(tokens), 64)))
    lines = written(tokshard.convert("a.bin", to="jsonl", out="out", tokenizer="gpt2"))
    assert ("".join(lines), len({*lines} & {*texts}) > 70) == ("".join(texts), True)
