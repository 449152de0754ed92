"""Work grows no faster than the number of shards. It is counted in calls, and never timed."""

import cProfile
import os
import pstats

import pytest

import tokshard
from tests.writers import VOCAB, documents, flat, write_cache, write_megatron, write_raw
from tokshard.workers import pool as workers


def word(number):
    return "".join(chr(ord("a") + int(digit)) for digit in f"{number:03}")


def scan_series_that_begin_alike(count):
    for number in range(count):
        write_raw(f"d/2024_{word(number)}.bin", flat(documents(2, number)))
    return lambda: tokshard.scan("d", vocab=VOCAB)


def scan_moved_prefixes_of_one_name(count):
    for number in range(count):
        write_megatron(f"d/{word(number)}/a.bin", documents(2, number))
        write_cache("cache", f"gone/{word(number)}/a", [21, 22], 8)
    return lambda: tokshard.scan("d", vocab=VOCAB, data_cache="cache")


def repair_inputs_and_stated_labels(count):
    for number in range(count):
        docs = [*documents(2, number), [60000] if number == 0 else [7]]
        write_megatron(f"d/x_{number}.bin", docs), write_megatron(f"d/y_{number}.bin", docs)
    options = {"vocab": VOCAB, "eot": "none", "allow_loss": True, "labels": "y_*"}
    return lambda: tokshard.repair("d", in_place=True, **options)


@pytest.mark.parametrize(
    "prepare",
    [
        scan_series_that_begin_alike,
        scan_moved_prefixes_of_one_name,
        repair_inputs_and_stated_labels,
    ],
)
def test_ten_times_the_shards(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_QUICK_SECONDS", 1e9)  # a profile sees only its own thread
    calls = {}
    for count in (2, 8, 80):  # the first run imports
        os.mkdir(tmp_path / str(count)), monkeypatch.chdir(tmp_path / str(count))
        profile = cProfile.Profile()
        assert profile.runcall(prepare(count)).ok
        calls[count] = pstats.Stats(profile).total_calls
    assert 5 < calls[80] / calls[8] < 11
