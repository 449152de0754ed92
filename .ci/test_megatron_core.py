"""Against the real megatron-core: it reads what tokshard writes, and writes the same bytes."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.writers import EOT, VOCAB, documents, flat, patch, write_llmc

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # about the GPU libraries that it would like
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

DOCS = documents(300)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(prefix, docs, dtype="uint16", lengths=lambda doc: [len(doc)], modes=None):
    builder = IndexedDatasetBuilder(f"{prefix}.bin", np.dtype(dtype).type, modes is not None)
    for doc in docs:
        builder.add_document(doc, lengths(doc), modes)
    builder.finalize(f"{prefix}.idx")
    return both_files(prefix)


def both_files(prefix):
    return [Path(f"{prefix}{suffix}").read_bytes() for suffix in (".bin", ".idx")]


def sentences(doc):
    return [5, 6, len(doc) - 11] if doc else []


@pytest.mark.parametrize("dtype", ["uint16", "int32", "int64"])
def test_a_conversion_equals_the_builders_and_loads(dtype):
    write_llmc("web.bin", flat([EOT, *doc[:-1]] for doc in DOCS))
    tokshard.convert("web.bin", to="megatron", out="out", vocab=VOCAB, to_dtype=dtype)
    assert both_files("out/web") == build("real", DOCS, dtype)
    dataset = IndexedDataset("out/web")
    assert [dataset[n].tolist() for n in range(len(dataset))] == DOCS


@pytest.mark.parametrize(
    "layout", [{}, {"lengths": sentences}, {"lengths": sentences, "modes": [0, 0, 1]}]
)
def test_what_the_builder_writes_is_healthy_and_a_repair_equals_it(layout):
    original = build("a", DOCS, "int32", **layout)
    assert tokshard.scan("a", vocab=VOCAB, strict=True).findings == ()
    sequences = 3 * len(DOCS) if layout else len(DOCS)
    patch("a.idx", 34 + 4 * sequences + 80, bytes(8))
    assert tokshard.repair("a", in_place=True).ok
    assert both_files("a") == original

    patch("a.bin", 4 * len(DOCS[0]), b"\xff\xff\xff\x7f")
    assert tokshard.repair("a", vocab=VOCAB, allow_loss=True, in_place=True).ok
    assert both_files("a") == build("real", [DOCS[0], *DOCS[2:]], "int32", **layout)
    dataset = IndexedDataset("a", multimodal="modes" in layout)
    assert len(dataset.document_indices) == len(DOCS)


def test_empty_texts_and_merges():
    for prefix in ("part", "tail"):
        build(prefix, [[], *DOCS, []], lengths=sentences)
    builder = IndexedDatasetBuilder("merged.bin", np.uint16)
    builder.add_index("part"), builder.add_index("tail"), builder.finalize("merged.idx")
    report = tokshard.scan("merged", vocab=VOCAB, strict=True)
    assert [(finding.rule, finding.count) for finding in report.findings] == [("empty-document", 4)]
    tokshard.convert(["part", "tail"], to="megatron", name="merged", out="out")
    assert both_files("out/merged") == both_files("merged")
