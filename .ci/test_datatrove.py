"""Against the real datatrove: what it writes is healthy, and it reads what tokshard writes."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from datatrove.data import Document
from datatrove.pipeline.tokens.context_shuffler import DocumentTokenizerContextShuffler
from datatrove.pipeline.tokens.merger import DocumentTokenizerMerger
from datatrove.pipeline.tokens.tokenizer import DocumentTokenizer, TokenizedFile
from datatrove.utils.dataset import DatatroveFolderDataset

import tokshard
from tests.readers import snapshot
from tests.writers import EOT, VOCAB, documents, flat, patch, write_llmc

DOCS = documents(300)
STATED = {"vocab": VOCAB, "eot": EOT}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def at(folder):
    """fsspec would remember a relative name from one test to the next."""
    return str(Path(folder).absolute())


def tokenise(folder, vocab=VOCAB, metadata=None, docs=DOCS, rank=0, **options):
    """All of the step is real but its tokenizer, to which a character is the token of its code."""

    def encode(text):
        return SimpleNamespace(
            ids=[*map(ord, text)], char_to_token=lambda at: at if at < len(text) else None
        )

    step = DocumentTokenizer(at(folder), "/scratch/tokenizer.json", seed=1, **options)
    step.tokenizer = SimpleNamespace(
        get_vocab_size=lambda: vocab, encode_batch=lambda texts: map(encode, texts)
    )
    texts = ("".join(map(chr, doc)) for doc in docs)
    data = [Document(text, str(n), metadata=metadata or {}) for n, text in enumerate(texts)]
    step.run(data, rank)


def build(folder, docs, token_size=2, masks=None):
    file = TokenizedFile(
        at(folder),
        "web.ds",
        save_loss_metadata=masks is not None,
        tokenizer_name_or_path="gpt2",
        save_final_metadata=True,
        token_size=token_size,
    )
    for doc in docs:
        file.write(doc, masks and masks(doc))
    file.close()
    return snapshot(folder)


def require_healthy(folder, notes=(), **stated):
    report = tokshard.scan(folder, strict=True, **stated)
    assert {(f.rule, f.severity) for f in report.findings} <= {(rule, "note") for rule in notes}
    assert {shard.format for shard in report.shards} == {"datatrove"}
    return report


@pytest.mark.parametrize(
    ("options", "notes"),
    [
        ({}, ()),
        ({"vocab": 70_000}, ()),
        ({"shuffle_documents": False, "save_loss_metadata": True}, ()),
        ({"save_final_metadata": False}, ()),
        ({"save_index": False}, ["missing-index"]),
        ({"max_tokens_per_file": 3000}, ()),
        ({"max_tokens_per_file": len(flat(DOCS)) - 1}, ["empty-shard"]),
    ],
    ids=str,
)
def test_what_the_tokenizer_writes_is_healthy(options, notes):
    tokenise("out", **options)
    totals = require_healthy("out", notes, vocab=options.get("vocab", VOCAB), eot=EOT).totals
    assert (totals.tokens, totals.documents) == (len(flat(DOCS)), 300)
    require_healthy("out", notes, tokenizer="gpt2")


@pytest.mark.parametrize(
    "options", [{}, {"max_tokens_per_file": 3000}, {"save_filename": "c4"}], ids=str
)
def test_a_lost_rank_is_missing_and_an_idle_one_is_not(options):
    for rank in range(5):
        tokenise("out", docs=[] if rank == 1 else documents(200, rank), rank=rank, **options)
    require_healthy("out", ["empty-shard"], **STATED)
    for file in Path("out").glob("*00003_*"):
        file.unlink()
    [finding] = (f for f in tokshard.scan("out", **STATED).findings if f.severity != "note")
    assert (finding.rule, finding.count, "00003_" in finding.message) == ("shard-gap", 1, True)


def test_no_delimiter_and_masked_tails():
    tokenise("bare", docs=[doc[:-1] for doc in DOCS])
    assert require_healthy("bare", vocab=VOCAB).totals.tokens == len(flat(DOCS)) - 300
    docs = [DOCS[29], *(doc for doc in DOCS if len(doc) < 45)]
    tokenise("cut", docs=docs, save_loss_metadata=True, metadata={"no_loss_ranges": [(45, 99)]})
    require_healthy("cut", ["eot-missing"], vocab=VOCAB, ignore="all-masked")
    # datatrove masks the whole of a document that ends before the range begins.
    [loss] = Path("cut").glob("*.loss")
    assert sum(loss.read_bytes()) == 45
    findings = tokshard.scan("cut", vocab=VOCAB).findings
    assert [each.count for each in findings if each.rule == "all-masked"] == [len(docs) - 1]


@pytest.mark.parametrize("chunk", [16, 65, 1025])
@pytest.mark.parametrize("stated", [STATED, {"vocab": 60_000}], ids=["stated", "not stated"])
def test_shuffled_and_merged_sets_are_healthy(chunk, stated):
    tokenise("chunks", shuffle_chunk_size=chunk)
    tokenise("parts")
    for size in (None, chunk):
        options = {"max_tokens_per_file": 4000, "shuffle_chunk_size": size, "progress": False}
        DocumentTokenizerMerger(at("parts"), at(f"merged-{size}"), "web", seed=1, **options).run()
    DocumentTokenizerContextShuffler(at("parts"), at("windows"), window_size=chunk, seed=1).run()
    for folder in ("chunks", "merged-None", f"merged-{chunk}"):
        require_healthy(folder, ["empty-document"], **stated)
    require_healthy("windows", ["missing-index", "empty-document"], **stated)


@pytest.mark.parametrize("token_size", [2, 4])
def test_a_conversion_equals_the_writers_and_loads(token_size):
    write_llmc("web.bin", flat([EOT, *doc[:-1]] for doc in DOCS))
    dtype = f"uint{8 * token_size}"
    tokshard.convert("web.bin", to="datatrove", out="out", tokenizer="gpt2", to_dtype=dtype)
    assert snapshot("out") == build("real", DOCS, token_size)
    dataset = DatatroveFolderDataset(
        at("out"), 99, "*.ds", token_size=token_size, return_positions=True
    )
    windows = [dataset[n] for n in range(len(dataset))]
    tokens = np.concatenate([window["input_ids"].numpy() for window in windows])
    assert tokens.tolist() == flat(DOCS)[: len(flat(DOCS)) // 100 * 100].tolist()
    positions = [position for doc in DOCS for position in range(len(doc))]
    assert windows[0]["positions"].tolist() == positions[:100]


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_a_conversion_without_a_tokenizer_merges(dtype):
    write_llmc("web.bin", flat([EOT, *doc[:-1]] for doc in DOCS))
    tokshard.convert("web.bin", to="datatrove", out="out", to_dtype=dtype, **STATED)
    DocumentTokenizerMerger(at("out"), at("merged"), "a", shuffle=False).run()
    assert np.fromfile("merged/000_a.ds", dtype).tolist() == flat(DOCS).tolist()


def test_a_repair_equals_the_writers_and_merges():
    def masks(doc):
        return [token % 2 for token in doc]

    build("data", DOCS, masks=masks)
    patch("data/web.ds", 2 * len(DOCS[0]), b"\xff\xff")
    assert tokshard.repair("data", allow_loss=True, in_place=True, **STATED).ok
    assert snapshot("data") == build("real", [DOCS[0], *DOCS[2:]], masks=masks)
    tokshard.undo("data", discard=True)
    DocumentTokenizerMerger(
        at("data"), at("merged"), "a", shuffle=False, save_loss_metadata=True
    ).run()
    assert Path("merged/000_a.ds.loss").read_bytes() == Path("real/web.ds.loss").read_bytes()
