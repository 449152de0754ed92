"""What no single file shows."""

import os
import shutil
from itertools import product

import numpy as np
import pytest

import tokshard
from tests.conftest import only, rules_of
from tests.format_writers import write_datatrove, write_litpkds, write_olmo, write_tntidx
from tests.writers import (
    EOT,
    VOCAB,
    documents,
    flat,
    patch,
    words,
    write,
    write_llmc,
    write_megatron,
    write_raw,
)
from tokshard.reports.shard_map import cells_of, legend


def stream(count, seed):
    tokens = words(count, seed)
    tokens[3::40] = EOT
    return tokens


def series(sizes, pattern="d/train_{:06}.bin"):
    """`sizes` is by the shards' numbers."""
    for number, size in dict(sizes).items():
        write_llmc(pattern.format(number), stream(size, number))


def scan(paths="d", **stated):
    return tokshard.scan(paths, **{"vocab": VOCAB} | stated)


class TestGaps:
    def test_they_are_named(self):
        series(dict.fromkeys([1, 2, 4, 5, 9], 500))
        finding = only(scan(), "shard-gap", "warning")
        assert (finding.path, finding.count) == (None, 4)
        assert "train_000003.bin, train_000006.bin to train_000008.bin" in finding.message
        only(scan(quick=True), "shard-gap", "warning")

    def test_the_first_training_shard(self):
        series({2: 500, 3: 500}), series({0: 500}, "d/val_{:06}.bin")
        assert only(scan(), "shard-gap", "warning").message.endswith(": train_000001.bin")

    def test_names_with_a_total(self):
        series(dict.fromkeys(range(1, 6), 500), "d/t-{:05}-of-00005.bin")
        assert scan().findings == ()
        os.remove("d/t-00003-of-00005.bin"), os.remove("d/t-00004-of-00005.bin")
        assert only(scan(), "shard-gap", "warning").count == 2

    @pytest.mark.parametrize("numbers", [range(5), range(1, 6)])
    def test_an_end_is_missing_wherever_the_count_starts(self, numbers):
        series(dict.fromkeys(numbers, 500), "d/t-{:05}-of-00005.bin")
        assert scan().findings == scan("d/t-00002-of-00005.bin").findings == ()
        os.remove("d/t-00000-of-00005.bin" if 0 in numbers else "d/t-00005-of-00005.bin")
        finding = only(scan(), "shard-gap", "warning")
        assert finding.message.endswith(": t-00000-of-00005.bin or t-00005-of-00005.bin")
        assert finding.count == 1

    def test_a_stated_count_holds_however_few_are_there(self):
        series(dict.fromkeys((1, 2), 500), "d/part-{}-of-6.bin")
        assert only(scan(), "shard-gap", "warning").count == 4

    def test_a_selection_has_none(self):
        series(dict.fromkeys(range(5), 500))
        assert scan(["d/train_000000.bin", "d/train_000004.bin"]).findings == ()

    @pytest.mark.parametrize(
        "numbers", [(2013, 2019, 2024), (512, 1024), (0, 1000, 2000), (6, 14, 23, 40)]
    )
    def test_years_sizes_and_offsets_are_no_count(self, numbers):
        series(dict.fromkeys(numbers, 500), "d/web_{:02}.bin")
        assert scan().findings == ()

    @pytest.mark.parametrize(("numbers", "missing"), [((8, 9, 11), 10), ((0, 1000, 3000), 2000)])
    def test_without_padding(self, numbers, missing):
        series(dict.fromkeys(numbers, 500), "d/web_{}.bin")
        assert only(scan(), "shard-gap", "warning").message.endswith(f": web_{missing}.bin")

    @pytest.mark.parametrize(
        ("pattern", "numbers", "count", "missing"),
        [
            ("a_{:03}", (0, 2, 5), 3, ["a_001", "a_003", "a_004"]),
            ("a_{}", (0, 1000, 2000, 4000), 1, ["a_3000"]),
            ("a-{}-of-5", (1, 2, 4), 2, ["a-{0,5}-of-5", "a-3-of-5"]),
            ("a_{:012}", (0, 10**11), 10**11 - 1, [f"a_{n:012}" for n in range(1, 1001)]),
        ],
    )
    def test_the_missing_shards_are_listed(self, pattern, numbers, count, missing):
        series(dict.fromkeys(numbers, 500), f"d/{pattern}.bin")
        report = scan()
        finding = only(report, "shard-gap", "warning")
        assert (finding.count, finding.missing) == (count, tuple(f"d/{n}.bin" for n in missing))
        assert legend(cells_of(report))["missing"] == count


class TestMissingWorkers:
    def write_workers(self, pattern, workers, shards=2):
        for seed, (worker, number) in enumerate(product(workers, range(shards))):
            write_llmc(f"d/{pattern.format(worker, number)}.bin", stream(500, seed))

    @pytest.mark.parametrize(
        ("pattern", "workers", "shards", "missing"),
        [
            ("part-{:02}-{:05}", (0, 1, 2, 4), 2, "part-03-00000.bin"),
            ("part-{}-{:05}", (8, 9, 11), 2, "part-10-00000.bin"),
            ("web_{:05}_{:05}_shuffled", (1, 2, 5), 2, "00003_00000_shuffled.bin to web_00004_"),
            ("part-{:02}-{:05}", (0, 1, 3, 9), 2, "part-04-00000.bin to part-08-00000.bin"),
            ("{:05}_gpt2", (0, 1, 14, 15), 1, "00002_gpt2.bin to 00013_gpt2.bin"),
            ("{:03}_c4", (0, 2), 1, ": 001_c4.bin"),
            ("2024_rank{}_{}", (0, 2, 3), 2, "2024_rank1_0.bin"),
            ("rank{}part{}", (0, 2, 3), 2, "rank1part0.bin"),
            ("part{}of4_{}", (1, 3, 4), 2, "part2of4_0.bin"),
        ],
    )
    def test_they_are_named(self, pattern, workers, shards, missing):
        self.write_workers(pattern, workers, shards)
        finding = only(scan(quick=True), "shard-gap", "warning")
        assert missing in finding.message
        absent = sorted(set(range(workers[0], workers[-1])) - set(workers))
        assert finding.missing == tuple(f"d/{pattern.format(each, 0)}.bin" for each in absent)
        assert finding.count == len(absent)
        assert scan(ignore="shard-gap").findings == ()

    def test_a_name_that_is_not_known_is_a_pattern(self):
        for seed, name in enumerate(("part-0-170", "part-1-281", "part-3-392")):
            write_llmc(f"d/{name}.bin", stream(500, seed))
        assert only(scan(), "shard-gap", "warning").missing == ("d/part-2-*.bin",)

    @pytest.mark.parametrize(
        ("ours", "theirs"),
        [("part-{}-en-{}", "part-{}-de-{}"), ("node0_rank{}_{}", "node1_rank{}_{}")],
    )
    def test_workers_that_share_one_numbering(self, ours, theirs):
        self.write_workers(ours, (0, 2, 4, 6))
        self.write_workers(theirs, (1, 3, 5, 7))
        assert scan(quick=True).findings == ()
        assert scan(f"d/{ours.format('*', '*')}", quick=True).findings == ()
        for number in range(2):
            os.rename(name := f"d/{theirs.format(3, number)}.bin", f"{name}.tmp")
        gap = only(scan("d/*.bin", quick=True), "shard-gap", "warning")
        assert gap.missing == (f"d/{ours.format(3, 0)}.bin",)

    def test_another_language_does_not_stand_in(self):
        self.write_workers("part-{}-en-{}", (0, 1, 3))
        self.write_workers("part-{}-de-{}", range(4))
        assert only(scan(quick=True), "shard-gap", "warning").missing == ("d/part-2-en-0.bin",)

    def test_a_selection_has_none(self):
        self.write_workers("part-{}-{:05}", range(4))
        assert scan().findings == scan("d/part-[013]-*").findings == ()

    @pytest.mark.parametrize(
        ("pattern", "numbers"),
        [
            ("web_{}_{:05}", (2019, 2020, 2022)),
            ("2024-{:02}_{:05}", (1, 2, 4)),
            ("shard_{}_{:05}", (2019, 2020, 2022)),
            ("part-{}-{:05}", (20240104, 20240105, 20240108)),
            ("part-{}-{:05}", (202401, 202402, 202404)),
            ("crawl_2024_{:04}_{:05}", (104, 105, 108)),
            ("shard_{}k_{:05}", (1, 2, 4)),
            ("part_{}B_{:05}", (1, 2, 5)),
            ("CC-MAIN-2024-{:02}_{:05}", (10, 18, 22)),
            ("v{}_{:05}", (0, 1, 3)),
            ("mix_0.{}_{:05}", (0, 1, 3)),
            ("{}shot_{:05}", (0, 1, 3)),
            ("length_{:04}_{:05}", (512, 1024, 2048)),
            ("from_{:06}_{:05}", (0, 1234, 2511)),
            ("from_{:06}_{:05}", (0, 1000, 2000)),
            ("noise_{}_{:05}", (0, 1, 2, 4, 8, 16)),
            ("task_{}_{:05}", (7, 10**30)),
            ("task_{}_{:05}", (7, 8, 10**30)),
        ],
    )
    def test_dates_versions_lengths_and_offsets_are_no_workers(self, pattern, numbers):
        self.write_workers(pattern, numbers)
        assert scan().findings == ()


class TestShortShards:
    def test_a_validation_shard_of_a_fifth_of_the_right_size(self):
        series({1: 5000, 2: 5000, 3: 1234}, "d/fineweb_train_{:06}.bin")
        series({0: 5000}, "d/fineweb_val_{:06}.bin")
        assert scan().findings == ()
        series({0: 1000}, "d/fineweb_val_{:06}.bin")
        assert only(scan(), "short-shard", "warning").path == "d/fineweb_val_000000.bin"
        only(scan("d/*val*", expect_tokens=5000), "unexpected-total")

    def test_a_validation_set_that_was_written_apart(self):
        series({0: 5000, 1: 5000, 2: 5000}), write_llmc("d/val_000000.bin", stream(1000, 9))
        assert scan().findings == ()

    def test_shards_of_whole_documents_have_no_usual_size(self):
        series(enumerate([5000, 4990, 3000, 5000, 4980, 4985, 700]))
        assert scan().findings == ()

    def test_a_repair_makes_it_a_note(self):
        series(dict.fromkeys(range(4), 5000))
        patch("d/train_000001.bin", 3000, b"\xff\xfe")
        tokshard.repair("d", vocab=VOCAB, allow_loss=True, in_place=True)
        only(scan(), "short-shard", "note")


@pytest.mark.parametrize(
    ("stated", "fits"),
    [
        ({"expect_shards": 2, "expect_tokens": 10_340}, True),
        ({"expect_shards": 3}, False),
        ({"expect_tokens": "10,341"}, False),
        ({"expect_tokens": "10k"}, True),
        ({"expect_tokens": "10.3k"}, True),
        ({"expect_tokens": "10.4k"}, False),
    ],
)
def test_totals(stated, fits):
    series({0: 10_000, 1: 340})
    assert rules_of(scan(**stated)) == [("unexpected-total", "error")] * (not fits)


def test_a_decimal_comma_is_not_taken_for_a_separator():
    series({0: 10_000, 1: 340})
    with pytest.raises(tokshard.TokshardError, match="is a count such as"):
        scan(expect_tokens="10,3k")


class TestMixedShards:
    @pytest.mark.parametrize("indexed", [True, False])
    @pytest.mark.parametrize("kept", [1, 3])
    def test_shards_that_have_lost_their_bos(self, indexed, kept):
        for number in range(4):
            docs = documents(50, number, 32000, before=[1] * (number < kept), after=[2])
            write_megatron(f"d/{number}.bin", docs) if indexed else write_raw(
                f"d/{number}.bin", flat(docs)
            )
        report = scan(vocab=32000)
        assert [(f.rule, f.path) for f in report.findings] == [
            ("mixed-shards", f"d/{n}.bin") for n in range(kept, 4)
        ]
        assert "lack the BOS 1" in report.findings[0].message

    def test_a_well_known_bos_that_is_far_from_the_delimiter(self):
        for number in range(3):
            docs = documents(50, number, before=[128000] * (number < 2), after=[128009])
            write_megatron(f"d/{number}.bin", docs, "int32")
        assert only(scan(vocab=128256), "mixed-shards", "warning").path == "d/2.bin"

    def test_a_template_is_no_bos(self):
        for number in range(3):
            write_megatron(f"d/{number}.bin", documents(50, number, before=[24361] * (number < 2)))
        assert scan().findings == ()

    @pytest.mark.parametrize(
        ("odd", "said"),
        [
            (lambda path: write_megatron(path, documents(seed=5), "int32"), "int32 tokens"),
            (lambda path: write_llmc(path, stream(900, 1)), "the format llmc"),
            (lambda path: write_megatron(path, documents(seed=5, after=[0])), "the delimiter 0"),
            (lambda path: write_megatron(path, documents(seed=5, after=[])), "no delimiter"),
            (lambda path: write_megatron(path, documents(seed=5, before=[EOT], after=[])), "start"),
        ],
    )
    def test_the_odd_one_is_named(self, odd, said):
        for number in (0, 2, 3):
            write_megatron(f"d/{number}.bin", documents(seed=number))
        odd("d/1.bin")
        finding = only(scan(ignore="short-shard"), "mixed-shards", "warning")
        assert (finding.path, said in finding.message) == ("d/1.bin", True)


class TestDuplicateShards:
    def test_in_any_format_and_type(self):
        tokens = flat(documents())
        write_raw("d/a.bin", tokens), write_megatron("d/b.bin", documents(), "int64")
        finding = only(scan(), "duplicate-shard", "warning")
        assert (finding.path, finding.message) == ("d/b.bin", "it holds the same tokens as d/a.bin")

    def test_one_other_token_is_enough(self):
        shutil.copy(write_llmc("d/a.bin", stream(9000, 0)), "d/b.bin")
        patch("d/b.bin", 9000, b"\x11\x11")
        assert scan().findings == ()

    def test_labels_may_equal_their_inputs(self):
        write_megatron("d/x_text.bin", documents()), write_megatron("d/x_label.bin", documents())
        assert scan(deep=True).findings == ()

    def test_a_blend_that_names_one_twice(self):
        write_megatron("a.bin", documents()), write_megatron("b.bin", documents(seed=1))
        os.symlink("a.bin", "link.bin"), os.symlink("a.idx", "link.idx")
        assert scan(["a", "a.bin", "link", "b"]).findings == ()
        report = scan([], from_file=write("blend.txt", b"0.5 a 0.2 b 0.3 ./a"))
        assert only(report, "duplicate-shard", "warning").path == "a.bin"
        splits = write("splits.json", b'{"train": ["a", "b"], "valid": ["a"]}')
        assert scan([], from_file=splits).findings == ()


class TestOtherFormats:
    @pytest.mark.parametrize(("filler", "rule"), [(0, "zero-fill"), (5, "constant-run")])
    def test_only_the_last_packed_file_is_padded(self, filler, rule):
        for number in range(3):
            tokens = flat(documents(300, number, 32000, before=[1], after=[]))
            write_litpkds(f"d/t_0_{number:04}.bin", tokens[: 9000 if number < 2 else 500], 9000, 2)
        assert scan(vocab=32000).findings == ()
        patch("d/t_0_0001.bin", 1000, bytes([filler, 0]) * (9012 - 500))
        assert [finding.rule for finding in scan(vocab=32000).findings] == [rule]

    def test_ids_that_are_stored_plus_one(self):
        write_datatrove("d/train.ds", documents()), write_tntidx("d/valid.bin", documents())
        assert {f.rule: f.count for f in scan(deep=True).findings} == {
            "duplicate-shard": 1,
            "split-leak": 50,
        }

    def test_a_table_whose_tokens_are_gone(self):
        for number in range(3):
            write_olmo(f"d/part-0-{number:05}.npy", documents(seed=number))
        os.remove("d/part-0-00002.npy")
        assert only(scan(), "missing-data").path == "d/part-0-00002.npy"
        assert scan("d/part-0-00000.npy").findings == ()

    def test_a_workers_first_file(self):
        for worker, number in [(0, 0), (0, 1), (1, 1), (2, 0)]:
            write_olmo(f"d/part-{worker}-{number:05}.npy", documents(seed=2 * worker + number))
        assert only(scan(), "shard-gap", "warning").message.endswith("part-1-00000.npy")

    def test_a_lost_mask_and_an_idle_rank(self):
        for number in range(3):
            docs = documents(seed=number)
            write_datatrove(f"d/{number:03}_x.ds", docs, masks=[[1] * len(doc) for doc in docs])
        write_datatrove("d/003_x.ds", [])
        assert scan(strict=True, deep=True).ok
        os.remove("d/001_x.ds.loss")
        assert only(scan(ignore="empty-shard"), "mixed-shards", "warning").path == "d/001_x.ds"

    def test_chunks_keep_their_tokens(self):
        tokens = flat(documents(200))[: 50 * 129]
        ends = sorted(
            {*(np.flatnonzero(tokens == EOT) + 1).tolist(), *range(129, len(tokens) + 1, 129)}
        )
        assert 1 in np.diff(ends), "a chunk begins with a delimiter"
        write_datatrove("d/a.ds", [tokens], ends=ends)
        assert scan(eot=EOT).findings == ()
        tokshard.convert("d", to="datatrove", out="out", eot=EOT)
        assert np.fromfile("out/a.ds", "<u2").tolist() == tokens.tolist()
