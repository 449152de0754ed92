"""The loaders that read plain shards. Every token has an id of its own."""

import os
from itertools import accumulate, islice, pairwise

import numpy as np
import pytest

from tests.replay import loaders
from tests.writers import cut, patch, write, write_llmc, write_raw

# One ends on a slot's edge, and one has a single slot. By name, shard 10 comes before shard 9.
LENGTHS = {"10": 1000, "11": 577, "12": 576, "2": 131, "9": 1460}
SHARDS = [[*range(a, b)] for a, b in pairwise(accumulate(LENGTHS.values(), initial=1))]
PATHS = [f"data/train_{name}.bin" for name in LENGTHS]
T = 8
RUNS = {
    "llmc": (loaders.llmc, 3, 2, 12),
    "llmc, one rank": (loaders.llmc, 1, 4, 4),
    "llmc-python": (loaders.llmc_python, 3, 2, 12),
    "llmc-python, four ranks": (loaders.llmc_python, 4, 3, 12),
    "parameter-golf": (loaders.parameter_golf, 4, 3, 24),
    "parameter-golf, one rank": (loaders.parameter_golf, 1, 1, 8),
}


@pytest.fixture(autouse=True)
def _shards():
    for path, tokens in zip(PATHS, SHARDS, strict=True):
        write_llmc(path, tokens)


def flags(name):
    _, ranks, batch, total = RUNS[name]
    shape = f"--ranks {ranks} --micro-batch {batch} --seq-len {T} --global-batch {total}"
    return ["--loader", name.split(",")[0], *shape.split()]


def expected(name, steps):
    loader, ranks, batch, total = RUNS[name]
    return [*islice(loaders.rows_of(loader, SHARDS, ranks, batch, T), steps * total)]


def read(report):
    return [(each["rank"], each["ids"]) for each in report["excerpts"]]


@pytest.mark.parametrize("name", RUNS)
def test_three_epochs_equal_the_loaders(answer, name):
    total = RUNS[name][3]
    steps = 3 * sum(LENGTHS.values()) // (T * total)
    rows = expected(name, steps)
    assert read(answer("show", "data", *flags(name), "--step", f"1:{steps + 1}")) == rows
    for step in (1, 2, steps // 2, steps):
        shown = answer("show", *reversed(PATHS), *flags(name), "--step", step)
        assert read(shown) == rows[(step - 1) * total : step * total]
    assert read(answer("show", "data", *flags(name), "--sample", "701:704")) == rows[701:704]


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize(
    ("shard", "place"),
    [
        (0, "0"),
        (0, "48"),
        (0, "999"),
        (1, "576"),
        (2, "0"),
        (2, "575"),
        (4, "1,003"),
        (4, "90:150"),
    ],
)
def test_find_lists_every_row_that_holds_a_token(answer, name, shard, place):
    start, *stop = map(int, place.replace(",", "").split(":"))
    wanted, total = set(SHARDS[shard][start : stop[0] if stop else start + 1]), RUNS[name][3]
    found = answer(
        "triage", "data", *flags(name), "--find", f"./{PATHS[shard]}:{place}", "--step", "3:250"
    )
    assert [(row["step"], row["sample"], row["rank"]) for row in found["rows"]] == [
        (sample // total + 1, sample, rank)
        for sample, (rank, ids) in enumerate(expected(name, 249))
        if wanted.intersection(ids) and sample >= 2 * total
    ]


def test_find_names_the_last_clean_checkpoint(cli):
    first = next(n for n, (_, ids) in enumerate(expected("llmc", 99)) if 501 in ids) // 12 + 1
    out = cli("triage", "data", *flags("llmc"), "--find", "data/train_10.bin:500").out
    assert f"step {first} is the first" in out
    assert f"a checkpoint after step {first - 1} or earlier" in out
    assert "not read" in cli("triage", "data", *flags("llmc"), "--find", f"{PATHS[0]}:999").out


def test_a_row_that_crosses_shards_names_both(answer):
    shown = answer("show", "data", *flags("parameter-golf"), "--step", "1:40")["excerpts"]
    crossing = [each for each in shown if len(each["parts"]) > 1]
    assert [(each["path"], each["parts"][1]["path"]) for each in crossing][:2] == [
        (PATHS[1], PATHS[2]),
        (PATHS[2], PATHS[3]),
    ]


def test_the_shape_may_stand_in_the_config(answer):
    shape = "ranks = 3\nmicro-batch = 2\nseq-len = 8\nglobal-batch = 12\n"
    write("tokshard.toml", f'paths = ["data"]\nloader = "llmc"\nseed = 7\n{shape}'.encode())
    shown = answer("show", "--step", 5)
    assert read(shown) == expected("llmc", 5)[48:]
    assert "--loader llmc has no use for --seed" in shown["notes"]
    assert answer("scan")["totals"]["shards"] == len(PATHS)


def test_validation_shards_are_left_out_unless_listed(answer):
    write_llmc("data/a_val_0.bin", range(5000, 5500))
    shown = answer("show", "data", *flags("llmc-python"), "--step", 1)
    assert read(shown) == expected("llmc-python", 1)
    assert any("left out 1 validation shard" in note for note in shown["notes"])
    write("list", "\n".join([*PATHS, "data/a_val_0.bin"]).encode())
    for paths in (["--from", "list"], ["data/a_val_0.bin"]):
        assert read(answer("show", *paths, *flags("llmc-python"), "--step", 1))[0][1][0] == 5000


def test_a_shard_with_two_names_is_read_twice(answer):
    os.symlink("train_10.bin", "data/train_10_again.bin")
    rows = loaders.rows_of(loaders.llmc, [SHARDS[0], *SHARDS], 3, 2, T)
    assert read(answer("show", "data", *flags("llmc"), "--step", "1:100")) == [
        *islice(rows, 99 * 12)
    ]
    rows = loaders.rows_of(loaders.parameter_golf, [SHARDS[0], *SHARDS], 4, 3, T)
    found = answer(
        "triage", "data", *flags("parameter-golf"), "--find", f"{PATHS[0]}:3", "--step", "1:20"
    )
    samples = [n for n, (_, ids) in enumerate(islice(rows, 19 * 24)) if 4 in ids]
    assert [row["sample"] for row in found["rows"]] == samples
    assert len(samples) > 1


def test_a_truncated_shard_keeps_the_length_that_the_run_saw(answer):
    cut(PATHS[0], 600)
    found = answer("triage", "data", *flags("llmc"), "--find", f"{PATHS[0]}:901", "--step", "1:99")
    rows = enumerate(expected("llmc", 98))
    assert [row["sample"] for row in found["rows"]] == [n for n, (_, ids) in rows if 902 in ids]
    assert any(
        "truncated: the run is taken to have seen it whole, with 1,000" in note
        for note in found["notes"]
    )


@pytest.mark.parametrize(
    ("name", "said"),
    [("llmc", "add 1 to a step of its main.log"), ("llmc-python", "or of build-nanogpt")],
)
def test_it_says_how_the_log_counts(cli, name, said):
    assert said in cli("show", "data", *flags(name), "--step", 1).out


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--loader llmc --seq-len 8", "depends on --ranks, --micro-batch, --global-batch"),
        ("--loader olmo-core --seq-len 8 --global-batch 4", "depends on --seed"),
        ("--loader olmo-core --seq-len 8 --global-batch 4 --seed 0", "only bare tokens"),
        ("--loader parameter-golf --seq-len 8 --global-batch 12", "8 micro-batches"),
        ("--loader parameter-golf --seq-len 8 --global-batch 24 --ranks 3", "8 micro-batches"),
        ("--loader llmc --ranks 3 --micro-batch 2 --seq-len 8 --global-batch 8", "no multiple"),
        (
            "--loader llmc --ranks 3 --micro-batch 2 --seq-len 32 --global-batch 6",
            "train_2.bin: has",
        ),
        ("--global-batch 4", "or --loader"),
    ],
)
def test_nothing_is_guessed(cli, arguments, said):
    status, out, err = cli("show", "data", "--step", 1, *arguments.split())
    assert (status, out, said in err) == (2, "", True), err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("", "Pass --step"),
        ("--step 0", "not in the range"),
        ("--step 99999999999999", "above the limit"),
        ("--step 99999999", "100,000 epochs"),
        ("--step 1:99999999", "ask for fewer"),
        ("--find data/train_2.bin", "a shard and a token"),
        ("--find data/train_2.bin:131", "no token 131"),
        ("--find data/train_2.bin:5 --places p", "leave --find out"),
        ("--find other.bin:5", "not one of this run's"),
        ("--find nowhere.bin:5", "no such file"),
    ],
)
def test_what_triage_refuses(cli, arguments, said):
    write_llmc("other.bin", SHARDS[0])
    status, out, err = cli("triage", "data", *flags("llmc"), *arguments.split())
    assert (status, out, said in err) == (2, "", True), err


def test_a_shard_of_unknown_length_is_refused(cli, answer):
    patch(PATHS[1], 0, bytes(16))  # the size of the file still shows it
    assert read(answer("show", "data", *flags("llmc"), "--step", "1:51")) == expected("llmc", 50)
    write(PATHS[1], b"")
    status, out, err = cli("show", "data", *flags("llmc"), "--step", 1)
    assert (status, out, PATHS[1] in err) == (1, "", True), err


def test_a_shard_that_the_loader_cannot_read_is_refused(cli):
    write_raw("data/other.bin", SHARDS[0])
    status, _, err = cli("show", "data", *flags("llmc"), "--step", 1)
    assert (status, "data/other.bin: is in the format raw" in err) == (2, True), err


class TestOlmoCore:
    """The real loader is compared in CI."""

    FLAGS = "--loader olmo-core --seq-len 8 --global-batch 12 --ranks 3 --seed 7 --dtype uint32"
    LISTED = (3, 0, 4, 0)

    @pytest.fixture(autouse=True)
    def _mix(self):
        for number in self.LISTED:
            write_raw(f"olmo/{number}.npy", SHARDS[number], "uint32")
        write("mix", "\n".join(f"olmo/{number}.npy" for number in self.LISTED).encode())

    def rows(self, chunk, epochs=3):
        whole = [
            tokens[start : start + chunk * T]
            for tokens in map(SHARDS.__getitem__, self.LISTED)
            for start in range(0, len(tokens) - chunk * T + 1, chunk * T)
        ]
        for epoch in range(1, epochs + 1):
            order = np.arange(len(whole), dtype=np.uint32)
            np.random.default_rng(7 + epoch).shuffle(order)
            rows = [whole[n][k * T : k * T + T] for n in order for k in range(chunk)]
            yield from ((n % 3, rows[n]) for n in range(len(rows) // 12 * 12))

    @pytest.mark.parametrize("chunk", [1, 5])
    def test_rows_and_find(self, answer, chunk):
        run = ["--from", "mix", *self.FLAGS.split(), "--max-target-sequence-length", chunk * T]
        rows = [*self.rows(chunk)]
        assert read(answer("show", *run, "--step", f"1:{len(rows) // 12 + 1}")) == rows
        for offset in (0, 7, 8, 999):
            found = answer("triage", *run, "--find", f"olmo/0.npy:{offset}")["rows"]
            samples = [n for n, (_, ids) in enumerate(rows) if offset + 1 in ids]
            assert [row["sample"] for row in found] == samples

    def test_a_saved_order_wins(self, answer, cli):
        saved = "work/global_indices_dataset_size448_epoch1_seed7_v1.npy"
        write_raw(saved, range(448), "uint32")
        run = "show", "--from", "mix", *self.FLAGS.split(), "--data-cache", "work", "--step", 1
        assert read(answer(*run))[1] == (1, SHARDS[3][8:16])
        write_raw(saved, range(1, 449), "uint32")
        assert "is not an order" in cli(*run).err

    def test_a_work_folder_shows_that_a_file_is_missing(self, cli):
        write_raw("work/global_indices_dataset_size448_epoch1_seed7_v1.npy", range(448), "uint32")
        run = *self.FLAGS.split(), "--data-cache", "work"
        status, out, err = cli("show", "olmo/[34].npy", *run, "--step", 1)
        assert (status, out, "but it has global_indices_dataset_size448" in err) == (2, "", True)
        assert cli("show", "--from", "mix", *run, "--step", 50).status == 0  # in the next epoch

    def test_what_holds_for_every_file_is_said_briefly(self, answer):
        for number in range(20):
            write_raw(f"many/{number}.npy", SHARDS[0][:96], "uint32")
        notes = answer("show", "many", *self.FLAGS.split(), "--step", "1:21")["notes"]
        [*_, last] = told = [note for note in notes if "missing-index" in note]
        assert (len(told), "17 more shards" in last) == (4, True)


def test_a_gap_is_refused_unless_the_shards_are_listed(cli):
    for number in (0, 1, 3):
        write_llmc(f"more/train_{number:03}.bin", SHARDS[0])
        write_llmc(f"data/val_{number:03}.bin", SHARDS[0])
    step = *flags("llmc"), "--step", 1
    status, _, err = cli("show", "more", *step)
    assert (status, "lacks 1 shard of a series: train_002.bin" in err) == (2, True)
    write("list", b"more/train_000.bin more/train_001.bin more/train_003.bin")
    assert cli("show", "--from", "list", *step).status == 0
    assert cli("show", "data", *step).status == 0
    write_llmc("more/train_002.bin", SHARDS[0])
    assert cli("show", "more/train_00[013].bin", *step).status == 0


def test_a_gap_is_refused_in_a_run_whose_shards_all_have_validation_names(cli):
    for number in (0, 1, 3):
        write_llmc(f"more/val_{number:03}.bin", SHARDS[0])
    status, _, err = cli("show", "more", *flags("llmc"), "--step", 1)
    assert (status, "lacks 1 shard of a series: val_002.bin" in err) == (2, True)


def test_a_stray_shard_is_pointed_out(cli):
    assert "series" not in cli("show", "data", *flags("llmc"), "--step", 1).out
    write_llmc("data/old/train_9.bin", SHARDS[0])
    assert (
        "also that of data/old/train_9.bin" in cli("show", "data", *flags("llmc"), "--step", 1).out
    )


@pytest.mark.parametrize(("name", "status"), [("llmc", 2), ("llmc-python", 0)])
def test_the_c_loader_reads_no_wide_tokens(cli, name, status):
    write_llmc("wide/train_0.bin", SHARDS[0], "uint32")
    result = cli("show", "wide", *flags(name), "--step", 1)
    assert (result.status, "has uint32 tokens" in result.err) == (status, bool(status))


def test_triage_goes_on_past_the_rows_that_were_cut_off(answer, cli):
    cut(PATHS[0], 2 * 400)
    rows = expected("llmc-python", 14)
    whole = [n for n, (_, ids) in enumerate(rows) if set(ids).isdisjoint(SHARDS[0][600:])]
    report = answer("triage", "data", *flags("llmc-python"), "--step", "1:15")
    assert sorted(row["sample"] for row in report["rows"]) == whole
    assert report["notes"][0].startswith(f"{len(rows) - len(whole)} rows could not be checked")
    status, _, err = cli("triage", "data", *flags("llmc-python"), "--step", 9)
    assert (status, "every row of these steps" in err) == (1, True)
