"""Against the real megatron-core: it reads what tokshard writes, and writes the same bytes."""

import json
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tokshard
from tests.writers import EOT, VOCAB, documents, flat, patch, write_llmc
from tokshard.cli.main import run
from tokshard.core.settings import parse_settings
from tokshard.trainers.batches import Phase, batches_of_run
from tokshard.trainers.blend import WeightedIndex

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # about the GPU libraries that it would like
    from megatron.core import num_microbatches_calculator as calculators
    from megatron.core.datasets import helpers
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.blended_megatron_dataset_config import (
        convert_split_vector_to_split_matrix,
        parse_and_normalize_split,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
    from megatron.core.datasets.utils import normalize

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


class Numbers:
    """All that the datasets ask of a tokenizer."""

    vocab_size, eod, pad = VOCAB, EOT, -1

    @property
    def unique_identifiers(self):
        return {"class": "Numbers"}


def real_datasets(prefixes, weights, sizes, split="90,8,2", cache="cache"):
    config = GPTDatasetConfig(
        random_seed=1234,
        sequence_length=64,
        blend=(prefixes, weights),
        split=split,
        path_to_cache=cache,
        tokenizer=Numbers(),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        drop_last_partial_validation_sequence=False,
    )
    with mock.patch("torch.distributed.get_rank", return_value=0):  # no process group is running
        return BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()


def shown(capsys, *arguments):
    assert run(["show", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["excerpts"]


def ids_of(sample):
    return [*sample["tokens"].tolist(), int(sample["labels"][-1])]


@pytest.mark.parametrize("weights", [[0.5, 0.2, 0.3], None])
def test_the_samples_of_a_blend_equal_the_real_datasets(capsys, weights):
    prefixes = ["web", "books", "code"]
    build("web", DOCS), build("books", documents(100, seed=1), lengths=sentences)
    build("code", [[], *documents(200, seed=2)], "int32", lengths=sentences)
    train, _, _ = real_datasets(
        prefixes, weights, [800, 20, 4] if weights else [None] * 3, "80,10,10"
    )
    excerpts = shown(capsys, "--data-cache", "cache", "--sample", f"0:{len(train)}")
    assert len(excerpts) == len(train) > 250
    assert [each["ids"] for each in excerpts] == [ids_of(train[n]) for n in range(len(train))]
    assert [each["prefix"] for each in excerpts] == [prefixes[n] for n in train.dataset_index]
    step = shown(capsys, "--data-cache", "cache", "--step", 3, "--global-batch", 16)
    assert step == excerpts[32:48]

    assert tokshard.scan(prefixes, data_cache="cache", strict=True, vocab=VOCAB).ok
    patch("web.bin", 200, b"\xff\xfe")
    tokshard.repair("web", vocab=VOCAB, allow_loss=True, in_place=True)
    findings = tokshard.scan(prefixes, data_cache="cache").findings
    assert [(f.path, f.rule) for f in findings if f.severity == "error"] == [
        ("web.bin", "stale-cache")
    ]


def answer(capsys, *arguments):
    assert run([*map(str, arguments), "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("cache", ["cache", None])
@pytest.mark.parametrize(
    ("prefixes", "weights"),
    [
        (["web"], None),
        (["web"], [3.0]),
        (["web", "books", "code"], None),
        (["web", "books", "code"], [0.1, 0.7, 0.3]),
        (["web", "books", "web", "code"], [1.0, 1.0, 2.5, 0.02]),
    ],
)
def test_the_steps_of_a_run_equal_the_real_datasets(capsys, prefixes, weights, cache):
    build("web", DOCS), build("books", documents(100, seed=1), lengths=sentences)
    build("code", [[], *documents(200, seed=2)], "int32", lengths=sentences)
    steps = 200 if weights else 15
    train, _, _ = real_datasets(prefixes, weights, [16 * steps, 8, 4], "80,10,10", cache)
    words = zip(weights, prefixes, strict=True) if weights else zip(prefixes)
    Path("blend").write_text(" ".join(str(word) for pair in words for word in pair))
    given = "--from", "blend", "--global-batch", 16, *["--data-cache", cache] * bool(cache)
    real = [ids_of(train[n]) for n in range(16 * steps)]
    for more in ([], ["--train-samples", 16 * steps]):
        assert [e["ids"] for e in shown(capsys, *given, *more, "--step", f"1:{steps + 1}")] == real
        assert [e["ids"] for e in shown(capsys, *given, *more, "--step", steps)] == real[-16:]

    # No other document has these ids side by side.
    words, offset = DOCS[7][3:6], sum(map(len, DOCS[:7])) + 4
    holding = [
        n
        for n, ids in enumerate(real)
        if ids[:2] == words[1:] or ids[-2:] == words[:2] or str(words)[1:-1] in str(ids)
    ]
    found = answer(capsys, "triage", *given, "--find", f"web:{offset}", "--step", f"1:{steps + 1}")
    assert [row["sample"] for row in found["rows"]] == holding


@pytest.mark.parametrize("spread", [0, 1, 3])
def test_a_jump_into_a_large_blend_equals_the_real_index(spread):
    rng, size = np.random.default_rng(spread), 3_000_000
    weights = normalize(rng.lognormal(0, spread, 100).tolist())
    parts, turns = np.zeros(size, np.int16), np.zeros(size, np.int64)
    helpers.build_blending_indices(parts, turns, weights, 100, size, False)
    for start in rng.integers(size - 500, size=20).tolist():
        picks = WeightedIndex(weights, size).picks(range(start, start + 500))
        assert np.array_equal(picks, [parts[start:][:500], turns[start:][:500]])


@pytest.mark.parametrize(("ramp", "decreases"), [([8, 8, 1000], False), ([10, 6, 777], True)])
def test_a_ramp_up_equals_the_real_calculator(ramp, decreases):
    real = calculators.RampupBatchsizeNumMicroBatchesCalculator(64, 2, 2, decreases, 1, *ramp)
    shape = {"global_batch": 64, "ranks": 2, "micro_batch": 2, "rampup_batch_size": ramp}
    settings = parse_settings(shape | {"decrease_batch_size_if_needed": decreases})
    batches, used = batches_of_run(settings, 64, Phase()), 0
    for step in range(1, 100):
        real.update(used, consistency_check=True)
        assert batches.samples_of(range(step, step + 1)) == range(used, used + 4 * real.get())
        used += 4 * real.get()


def test_one_prefix_with_its_own_cache_folder(capsys):
    build("web", DOCS)
    train, _, _ = real_datasets(["web"], None, [500, 20, 4], cache=None)
    excerpts = shown(capsys, "web", "--sample", f"0:{len(train)}")
    assert [each["ids"] for each in excerpts] == [ids_of(train[n]) for n in range(len(train))]
    assert tokshard.scan("web", trainer="megatron").findings == ()


@pytest.mark.parametrize("count", [16, 17, 49, 50, 51, 150, 500, 501, 1500])
@pytest.mark.parametrize("split", ["969,30,1", "98,1,1", "99,1"])
def test_too_small_agrees_with_the_real_split(count, split):
    matrix = convert_split_vector_to_split_matrix(parse_and_normalize_split(split))
    is_empty = any(round(a * count) == round(b * count) for a, b in filter(None, matrix))
    build("a", [[5, 6, EOT]] * count)
    findings = tokshard.scan("a", split=split).findings
    assert [finding.rule for finding in findings] == ["too-small"] * is_empty
