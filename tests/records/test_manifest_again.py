"""`manifest` on a file that exists: recording the set again, and `--update`."""

import json
import os
import shutil
from pathlib import Path

import pytest
import xxhash

import tokshard
from tests.conftest import only
from tests.writers import VOCAB, cut, documents, flat, patch, write, write_megatron, write_raw
from tokshard.judge import recording

NO_CHANGE = {"changed": [], "missing": [], "new": [], "left_out": []}
RECORDED = ["books.bin", "web/a.bin", "web/b.bin"]


def shard(path, seed):
    return write_raw(path, flat(documents(20, seed)))


def change(path):
    """To another legal id."""
    patch(path, 10, b"\x11\x11")


def records(path="m.json"):
    return {each["path"]: each for each in json.loads(Path(path).read_text())["shards"]}


def root():
    return json.loads(Path("m.json").read_text())["root"]


@pytest.fixture
def record(cli):
    def run(*arguments, out="m.json"):
        return cli("manifest", *arguments, "--vocab", VOCAB, "--out", out)

    return run


@pytest.fixture
def result(record):
    def run(*arguments, **options):
        status, out, _ = record(*arguments, "--json", **options)
        return status, json.loads(out)

    return run


@pytest.fixture(autouse=True)
def before(record):
    shard("data/web/a.bin", 1), shard("data/web/b.bin", 2)
    write_megatron("data/books.bin", documents())
    assert record("data").status == 0
    return Path("m.json").read_bytes()


def one_of_each():
    change("data/web/a.bin"), os.remove("data/web/b.bin"), shard("data/web/c.bin", 3)
    return NO_CHANGE | {
        "changed": ["data/web/a.bin"],
        "missing": ["data/web/b.bin"],
        "new": ["data/web/c.bin"],
    }


class TestRecordingAgain:
    def test_it_tells_each_change_and_accepts_it(self, result):
        changes = one_of_each()
        status, told = result("data")
        assert (status, told["ok"], told["findings"], told["changes"]) == (0, True, [], changes)
        assert tokshard.scan("data", manifest="m.json").findings == ()

    def test_in_text(self, record):
        one_of_each()
        lines = record("data/web").out.splitlines()
        assert lines[0] == "against the earlier m.json: 1 changed, 1 missing, 1 new, 1 left out"
        assert lines[1].startswith("  changed  data/web/a.bin: it differs")
        assert lines[2:5] == [
            "  missing  data/web/b.bin",
            "  new  data/web/c.bin",
            "  left out  data/books.bin",
        ]

    def test_every_changed_shard_is_named_as_escaped_text(self, record):
        paths = [shard(f"data/{letter}\x1b.bin", 5) for letter in "pqrstuv"]
        record("data")
        for path in paths:
            change(path)
        out = record("data").out
        assert ("\x1b" in out, out.count("\\x1b.bin: it differs")) == (False, 7)

    def test_no_change_and_no_earlier_file(self, record, result, before):
        assert "no change" in record("data").out
        assert (result("data")[1]["changes"], Path("m.json").read_bytes()) == (NO_CHANGE, before)
        told = result("data", out="first.json")[1]
        assert (told["changes"], told["not_compared"], told["added"]) == (None, None, None)

    def test_a_changed_index_counts(self, result):
        write_megatron("data/books.bin", documents(), document_indices=[0, *range(2, 51)])
        assert result("data")[1]["changes"]["changed"] == ["data/books.bin"]

    def test_a_damaged_manifest_is_replaced_but_not_silently(self, record, before):
        cut("m.json", 30)
        status, out, _ = record("data")
        assert (status, "are unknown: it is a damaged manifest" in out) == (0, True)
        assert Path("m.json").read_bytes() == before

    def test_skipped_files_are_named(self, record):
        write("data/model.bin", b"PK\3\4" + bytes(26) + b"a/data.pkl")
        for flags in ([], ["--update"]):
            assert "skipped data/model.bin" in record("data", *flags).out


class TestUpdate:
    def test_it_adds_what_a_fresh_recording_has(self, record, result):
        data = shard("data/web/c.bin", 3).read_bytes()
        status, told = result("data", "--update")
        assert (status, told["findings"], told["added"]) == (0, [], ["data/web/c.bin"])
        assert records()["web/c.bin"]["files"][0]["blocks"] == [xxhash.xxh3_64_hexdigest(data)]
        record("data", out="fresh.json")
        assert Path("m.json").read_bytes() == Path("fresh.json").read_bytes()

    def test_nothing_new_writes_nothing(self, result):
        inode = os.stat("m.json").st_ino
        status, told = result("data", "--update")
        assert (status, told["changes"], told["manifest"]) == (0, NO_CHANGE, None)
        assert os.stat("m.json").st_ino == inode

    @pytest.mark.parametrize("flags", [[], ["--allow-errors"], ["--scan-cache", "cache"]])
    def test_changed_and_missing_shards_keep_their_records(self, result, flags):
        assert result("data", "--update", *flags)[0] == 0
        old, changes = records(), one_of_each()
        status, told = result("data", "--update", *flags)
        assert (status, told["ok"], told["changes"]) == (1, False, changes)
        assert {each["path"] for each in told["findings"]} == {"data/web/a.bin", "data/web/b.bin"}
        assert records() == old | {"web/c.bin": records()["web/c.bin"]}
        assert result("data", "--update", *flags)[0] == 1

    def test_an_ignored_mismatch_is_still_not_accepted(self, record, before):
        change("data/web/a.bin")
        out = record("data", "--update", "--ignore", "manifest-mismatch").out
        assert ("changed  data/web/a.bin" in out, Path("m.json").read_bytes()) == (True, before)

    def test_the_scan_cache_spares_the_recorded_shards(self, result):
        result("data", "--update", "--scan-cache", "cache"), shard("data/web/c.bin", 3)
        told = result("data", "--update", "--scan-cache", "cache")[1]
        assert [s["path"] for s in told["shards"] if not s["cached"]] == told["added"] != []

    @pytest.mark.parametrize("has_manifest", [True, False])
    def test_a_new_shard_with_an_error(self, record, has_manifest):
        if not has_manifest:
            os.remove("m.json")
        shard("data/good.bin", 3), cut(write_megatron("data/bad.bin", documents(seed=4)), 10)
        status, out, _ = record("data", "--update")
        assert (status, "not added: data/bad.bin;" in out) == (1, True)
        assert records().keys() == {*RECORDED, "good.bin"}
        assert record("data", "--update", "--allow-errors").status == 0
        assert "bad.bin" in records()

    def test_without_a_manifest_it_starts_one(self, record, before):
        os.remove("m.json")
        assert "a new manifest" in record("data", "--update").out
        assert Path("m.json").read_bytes() == before

    @pytest.mark.parametrize(
        "damage",
        [
            lambda data: data[:-30],
            lambda data: b"",
            lambda data: b"my notes",
            lambda data: data.replace(b'"version": 1', b'"version": 2'),
        ],
    )
    def test_a_damaged_manifest_is_left_alone(self, record, before, damage):
        write("m.json", damage(before))
        status, _, err = record("data", "--update", "--allow-errors")
        assert (status, "m.json" in err, Path("m.json").read_bytes()) == (2, True, damage(before))

    def test_an_incomplete_scan_writes_nothing(self, record, before):
        shard("data/c.bin", 3), os.symlink("nowhere", "data/link.bin")
        assert (record("data", "--update").status, Path("m.json").read_bytes()) == (2, before)

    def test_shards_outside_the_paths_keep_their_records(self, result):
        old = records()
        status, told = result(shard("data/web/c.bin", 3), "--update")
        assert (status, len(told["changes"]["left_out"])) == (0, 3)
        assert (records().items() > old.items(), root()) == (True, "data")

    @pytest.mark.parametrize("paths", [["more"], ["more", "data"], ["."]])
    @pytest.mark.parametrize("names", ["xyz", "abc"], ids=["other names", "the same names"])
    def test_new_shards_move_the_root_up(self, record, paths, names):
        for seed, name in enumerate(names, 10):
            shard(f"more/web/{name}.bin", seed)
        assert record(*paths, "--update").status == 0
        record("data", "more", out="fresh.json")
        assert (root(), Path("m.json").read_bytes()) == (".", Path("fresh.json").read_bytes())

    def test_a_second_set_with_the_same_names_hides_no_missing_shard(self, result):
        for seed, name in enumerate(RECORDED, 10):
            shard(f"more/{name}", seed)
        os.remove("data/web/b.bin")
        changes = result("data", "more", "--update")[1]["changes"]
        assert (changes["missing"], changes["changed"]) == (["data/web/b.bin"], [])

    @pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
    def test_a_moved_or_copied_set(self, result, carry):
        old = records()
        carry("data", "other/place"), shard("other/place/c.bin", 3)
        change("other/place/web/a.bin")
        status, told = result("other", "--update")
        assert (status, told["changes"]["changed"]) == (1, ["other/place/web/a.bin"])
        assert (root(), records()) == ("other/place", old | {"c.bin": records()["c.bin"]})

    @pytest.mark.parametrize(("carry", "place"), [(shutil.move, "new"), (shutil.copytree, "data")])
    def test_only_a_move_changes_the_root_by_itself(self, record, carry, place):
        carry("data", "new")
        assert (record("new", "--update").status, root(), [*records()]) == (0, place, RECORDED)

    @pytest.mark.parametrize("carry", [shutil.move, os.symlink])
    def test_another_name_hides_no_change(self, result, carry):
        carry("data", "alias")
        for name in RECORDED:
            change(f"alias/{name}")
        status, told = result("alias", "--update")
        assert (status, len(told["changes"]["changed"]), told["added"]) == (1, 3, [])

    def test_two_jobs_lose_no_record(self, record, monkeypatch):
        shard("data/c.bin", 3), record("data", out="theirs.json"), shard("data/d.bin", 4)
        real = recording._scan_and_hash

        def overtaken(*arguments):
            shutil.copy("theirs.json", "m.json")
            return real(*arguments)

        monkeypatch.setattr(recording, "_scan_and_hash", overtaken)
        assert "changed during the scan" in record("data", "--update").err
        assert records() == records("theirs.json")

    def test_urls(self, web, record, result):
        assert record(web.upload("data")).status == 0
        old = records()
        changed = web.put("web/a.bin", shard("a.tmp", 7).read_bytes())
        new = web.put("web/c.bin", shard("c.tmp", 3).read_bytes())
        status, told = result(f"{web.url}/web", "--update")
        assert (status, told["changes"]["changed"], told["added"]) == (1, [changed], [new])
        assert (root(), records()) == (web.url, old | {"web/c.bin": records()["web/c.bin"]})
        written = Path("m.json").read_bytes()
        status, _, err = record(shard("local/x.bin", 9), "--update")
        assert (status, "one bucket or host" in err) == (2, True)
        assert Path("m.json").read_bytes() == written

    def test_scan_points_to_it_for_a_new_shard(self):
        shard("data/c.bin", 3)
        finding = only(tokshard.scan("data", manifest="m.json"), "manifest-mismatch")
        assert "tokshard manifest --update" in finding.advice
