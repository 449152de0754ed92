"""Journals, logs of drops and Megatron's sample caches that parse, but hold nonsense."""

import json
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import only
from tests.readers import snapshot
from tests.writers import (
    EOT,
    VOCAB,
    cut,
    documents,
    flat,
    patch,
    write,
    write_cache,
    write_json,
    write_llmc,
    write_megatron,
)

DOCS = documents()
LOSSY = {"vocab": VOCAB, "allow_loss": True, "in_place": True}


@pytest.mark.parametrize("state", ["done.json", "pending.json"])
@pytest.mark.parametrize(
    "damage",
    [
        *(
            lambda files, name=name: files[0].update(name=name)
            for name in ("", ".", "..", "a\0", "\ud800", 7)
        ),
        lambda files: files[0].update(name=files[1]["name"]),
        lambda files: files[0].update(original=["a", 1]),
        lambda files: files[0].update(original=None),
        lambda files: files[0].update(size=None),
        lambda files: files.pop(),
    ],
)
def test_a_damaged_journal_costs_no_original(damage, state):
    cut(write_megatron("a.bin", DOCS), 9), tokshard.repair(".", **LOSSY)
    path = Path(".tokshard/000001/done.json").rename(f".tokshard/000001/{state}")
    damage((journal := json.loads(path.read_text()))["files"])
    write_json(path, journal)
    before = snapshot(hidden=True)
    for discard in (False, True):
        with pytest.raises(tokshard.TokshardError, match="damaged journal"):
            tokshard.undo(".", discard=discard)
    assert tokshard.repair(".", vocab=VOCAB).exit_status == (2 if state == "pending.json" else 0)
    assert snapshot(hidden=True) == before


def test_what_macos_leaves_beside_an_original_is_none():
    cut(write_megatron("a.bin", DOCS), 9)
    before = snapshot(hidden=True)
    tokshard.repair(".", **LOSSY), write(".tokshard/000001/._0.old", bytes(82))
    tokshard.undo(".")
    assert snapshot(hidden=True) == before


@pytest.mark.parametrize(
    "drop",
    [["truncated"], {"rule": "truncated"}, {"rule": "truncated", "file": [], "token_offset": 1}],
)
def test_a_damaged_log_of_drops(drop):
    for number in range(3):
        write_llmc(f"a_{number}.bin", flat(documents(9, number, before=[EOT], after=[])))
    write(".tokshard/000001.drops.jsonl", json.dumps(drop).encode() + b"\n")
    assert tokshard.scan(".", vocab=VOCAB).ok
    with pytest.raises(tokshard.TokshardError, match="damaged log"):
        tokshard.convert(".", to="raw", out="out", vocab=VOCAB)


class TestSampleCache:
    @pytest.fixture(autouse=True)
    def _cache(self):
        write_megatron("a.bin", DOCS)
        self.description = write_cache("cache", "a", [*map(len, DOCS)], 64)

    def file(self, ending):
        [path] = Path("cache").glob(f"*{ending}*")
        return path

    def is_refused(self, cli):
        only(tokshard.scan("a", trainer="megatron", data_cache="cache"), "unreadable")
        shown = cli("show", "--data-cache", "cache", "--sample", "0:1")
        return (shown.status, "delete this cache" in shown.err) == (2, True)

    @pytest.mark.parametrize(
        "field",
        [
            *({"sequence_length": value} for value in (float("inf"), 10**30, 0)),
            *({"dataset_path": value} for value in ("a\0", "\ud800")),
            {"random_seed": []},
            {"split": []},
        ],
    )
    def test_its_description(self, field, cli):
        write_json(self.file("description"), self.description | field)
        assert self.is_refused(cli)

    @pytest.mark.parametrize(
        "damage",
        [lambda path: patch(path, 10, b"("), lambda path: np.save(path, 5), lambda p: cut(p, 1)],
    )
    def test_its_arrays(self, damage, cli):
        damage(self.file("document_index"))
        assert self.is_refused(cli)

    def test_a_negative_number_does_not_count_from_the_end(self, cli):
        patch(self.file("shuffle_index"), 128, (-3).to_bytes(4, "little", signed=True))
        assert "do not fit together" in cli("show", "--data-cache", "cache", "--sample", "0:1").err
