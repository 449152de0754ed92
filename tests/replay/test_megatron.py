"""Blends, phases and older caches. The real megatron-core is compared in CI."""

import math
import os
from pathlib import Path

import numpy as np
import pytest

from tests.replay.loaders import blend
from tests.writers import documents, flat, write, write_cache, write_json, write_megatron

DOCS = {name: documents(60, seed) for seed, name in enumerate(["web", "books", "code"])}
WEIGHTS, T = {"web": 5, "books": 3, "code": 2}, 16


@pytest.fixture(autouse=True)
def _prefixes():
    for name, docs in DOCS.items():
        write_megatron(f"data/{name}.bin", docs)
    write("blend", "\n".join(f"{w} data/{name}" for name, w in WEIGHTS.items()).encode())


def build(name, wanted, order=0, seed=1):
    """A cache beside the prefix. Returns what it reads at each turn."""
    folder, docs = Path(f"data/{name}/cache/GPTDataset_indices"), DOCS[name]
    before = {*folder.glob("*")}
    lengths = [*map(len, docs)]
    write_cache(folder, f"data/{name}", lengths, T, order, num_samples=wanted, random_seed=seed)
    arrays = {path.stem.split("-")[-1]: path for path in {*folder.glob("*.npy")} - before}
    stream = flat(docs[n] for n in np.load(arrays["document_index"])).tolist()
    return [stream[T * row :][: T + 1] for row in np.load(arrays["shuffle_index"])]


def run_of(samples, order=0, seed=1):
    parts = [
        build(name, math.ceil(math.ceil(samples * weight / 10) * 1.005), order, seed)
        for name, weight in WEIGHTS.items()
    ]
    return [parts[part][turn] for part, turn in blend([0.5, 0.3, 0.2], samples)]


def ids(report):
    return [each["ids"] for each in report["excerpts"]]


def test_a_blend_that_was_never_cached(answer, cli):
    rows = run_of(400)
    step = "--step", 7, "--global-batch", 8
    shown = answer("show", "--from", "blend", *step, "--ranks", 2, "--micro-batch", 2)
    assert ids(shown) == rows[48:56]
    assert [each["rank"] for each in shown["excerpts"]] == [0, 0, 1, 1] * 2
    assert ids(answer("show", "--from", "blend", "--sample", "0:400")) == rows
    status, _, err = cli("show", "data", *step)
    assert (status, "pass its weights and prefixes with --from" in err) == (2, True)


def test_the_training_split_of_a_list_from_another_folder(answer):
    rows = run_of(400)
    train = [str(each) for name, w in WEIGHTS.items() for each in (w, f"data/{name}")]
    write_json("splits.json", {"valid": ["data/web"], "train": train})
    os.renames("data", "run/data")
    shown = answer("show", "--from", "splits.json", "--run-dir", "run", "--sample", "0:50")
    assert ids(shown) == rows[:50]


def test_sources_that_name_different_runs(cli):
    for name in ("web", "books"):
        write_cache(f"of-{name}", f"data/{name}", [*map(len, DOCS[name])], T)
    tables = (
        f'[[source]]\nname = "{name}"\npaths = ["data/{name}"]\ndata-cache = "of-{name}"\n'
        for name in ("web", "books")
    )
    write("run.toml", "".join(tables).encode())
    status, _, err = cli("show", "--config", "run.toml", "--sample", 0)
    assert (status, "pick one with --source" in err) == (2, True)
    assert cli("show", "--config", "run.toml", "--sample", 0, "--source", "books").status == 0


def test_a_blend_without_weights(answer):
    parts = [build(name, None) for name in DOCS]
    write("blend", b"data/web data/books data/code")
    total = sum(map(len, parts))
    rows = [parts[p][turn] for p, turn in blend([len(part) / total for part in parts], total)]
    assert ids(answer("show", "--from", "blend", "--sample", f"0:{total}")) == rows


@pytest.mark.parametrize(
    ("listed", "said"),
    [
        ("3 data/web 5 data/books 2 data/code", "not built for this blend"),
        ("data/web data/books data/code", "not built for this blend"),
        ("5 data/web 0 data/books 2 data/code", "weights above 0"),
        ("5 data/web nan data/books 2 data/code", "weights above 0"),
        ("5 data/web 3 data/other", "data/other: holds no"),
        ("5 data/web 3 data", "a blend lists prefixes"),
    ],
)
def test_a_list_that_is_not_the_runs(cli, listed, said):
    run_of(400), write("blend", listed.encode()), write_megatron("data/other.bin", DOCS["web"])
    status, out, err = cli("show", "--from", "blend", "--sample", 0)
    assert (status, out, said in err) == (2, "", True), err


def test_the_caches_of_several_runs(answer, cli):
    short, long, other = run_of(200), run_of(400, order=1), run_of(400, order=2, seed=2)
    show = "show", "--from", "blend", "--sample", "0:20"
    status, _, err = cli(*show)
    assert (status, "3 caches match" in err, "--train-samples" in err) == (2, True, True)
    assert ids(answer(*show, "--train-samples", 200)) == short[:20]
    assert ids(answer(*show, "--train-samples", 400, "--seed", 1)) == long[:20]
    assert ids(answer(*show, "--seed", 2)) == other[:20]


def test_each_phase_begins_again_with_its_own_caches(answer, cli):
    first, second, third = run_of(80), run_of(160, order=1), run_of(240, order=2)
    run = "--from", "blend", "--global-batch", 8, "--phase-transition-iterations", "30,10"
    assert ids(answer("show", *run, "--step", 10)) == first[72:]
    assert ids(answer("show", *run, "--step", "11:31")) == second
    assert ids(answer("show", *run, "--step", 32, "--train-samples", 480)) == third[8:16]
    assert "last phase's data" not in cli("show", *run, "--step", 10).out
    assert "3 caches match" in cli("show", *run, "--step", 32).err
    assert "a phase ends with step 10" in cli("show", *run, "--step", "9:12").err
    assert "--step A:B" in cli("triage", *run, "--find", "data/web:5").err


def test_nothing_ties_a_cache_to_the_last_phase_but_its_size(cli):
    run_of(80)
    run = "--from", "blend", "--global-batch", 8, "--phase-transition-iterations", 10, "--step", 11
    assert "last phase's data" in cli("show", *run).out
    assert cli("show", *run, "--train-samples", 480).status == 2


def test_a_ramp_up_says_what_it_assumes(answer):
    rows = run_of(400)
    run = "--from", "blend", "--global-batch", 8, "--rampup-batch-size", "2 2 12"
    shown = answer("show", *run, "--step", 4)  # after batches of 2, 2 and 4
    assert ids(shown) == rows[8:14]
    assert any("April 2026" in note for note in shown["notes"])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--global-batch 8 --rampup-batch-size 2,4,12", "cannot go from 2 to 8"),
        ("--global-batch 8 --rampup-batch-size 2,2", "START,INCREMENT,SAMPLES"),
        ("--global-batch 8 --decrease-batch-size-if-needed", "depends on --ranks"),
        ("--global-batch 8 --ranks 3", "--decrease-batch-size-if-needed"),
        ("--step-batch-size-schedule 5:8", "from 0 on"),
        ("--step-batch-size-schedule 0:8,x", "from 0 on"),
        ("--step-batch-size-schedule 0:8 --phase-transition-iterations 5", "one batch size"),
        ("--global-batch 8 --seq-len 99", "no training cache that matches"),
    ],
)
def test_a_shape_that_cannot_be(cli, arguments, said):
    run_of(400)
    status, out, err = cli("show", "--from", "blend", "--step", 1, *arguments.split())
    assert (status, out, said in err) == (2, "", True), err


@pytest.mark.parametrize("place", ["0", "20", "21", "700", "1000:1100", "2129"])
def test_find_in_a_blend(answer, place):
    run_of(400)
    run = "--from", "blend", "--global-batch", 8, "--train-samples", 400
    start, *stop = map(int, place.split(":"))
    wanted = range(start, stop[0] if stop else start + 1)
    samples = [
        each["sample"]
        for each in answer("show", *run, "--sample", "0:400")["excerpts"]
        if each["prefix"] == "data/web"
        if any(p["token_offset"] + n in wanted for p in each["parts"] for n in range(p["tokens"]))
    ]
    found = answer("triage", *run, "--find", f"data/web:{place}")["rows"]
    assert [(row["step"], row["sample"]) for row in found] == [(n // 8 + 1, n) for n in samples]
    assert samples


def test_a_folder_holds_its_cache_only_once(answer):
    write_megatron("alone/web.bin", DOCS["web"])
    write_cache("alone/web/cache/GPTDataset_indices", "alone/web", [*map(len, DOCS["web"])], T)
    step = "--step", 2, "--global-batch", 4
    assert ids(answer("show", "alone", *step)) == ids(answer("show", "alone/web", *step))


@pytest.mark.parametrize("ending", ["", "_packedpi", "_packedpi_ac"])
def test_the_caches_of_gpt_neox(answer, ending):
    rows = run_of(400)
    for number, (name, weight) in enumerate(WEIGHTS.items()):
        stem = f"data/{name}_train_{number}_indexmap_{math.ceil(40 * weight * 1.005)}ns_16sl_1s"
        for path in Path("data", name, "cache/GPTDataset_indices").iterdir():
            array = path.stem.split("-")[-1].replace("document", "doc").replace("index", "idx")
            path.rename(f"{stem}{ending}_{array}.npy") if path.suffix == ".npy" else path.unlink()
    show = "show", "--from", "blend", "--sample", "0:400"
    assert ids(answer(*show)) == ids(answer(*show, "--train-samples", 400)) == rows


def test_find_searches_no_step_after_the_last(answer, cli):
    run_of(400)
    find = "triage", "--from", "blend", "--global-batch", 8, "--train-samples", 400, "--find"
    assert answer(*find, "data/web:5", "--step", "40:999")["searched_steps"] == [40, 51]
    status, out, err = cli(*find, "data/web:5", "--step", 51)
    assert (status, out, "ends with step 50" in err) == (2, "", True)


def test_find_in_a_part_that_cannot_be_read(cli):
    run_of(400), write("data/web.bin", b"")
    status, _, err = cli("triage", "--from", "blend", "--global-batch", 8, "--find", "data/web:5")
    assert (status, "data/web.bin: empty-shard" in err) == (1, True), err
