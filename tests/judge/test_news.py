"""What a scan says is new since the last run, and what it must not call gone or lost."""

import json
import os
import shutil
from pathlib import Path

import jsonschema
import pytest
from junitparser import JUnitXml

import tokshard
from tests.conftest import ROOT
from tests.morning import name, overwrite, write_shard
from tests.reports.test_report_files import SCHEMA, closed
from tests.writers import VOCAB, cut, documents, write, write_megatron
from tokshard.records.history import signed

NOTHING = {}


@pytest.fixture(autouse=True)
def _five_shards(_in_an_empty_folder):
    for number in range(5):
        write_shard(number)
    overwrite(1, 100, [60000])


def scan(paths="data", **more):
    return tokshard.scan(paths, **{"vocab": VOCAB, "scan_cache": "cache"} | more)


def news(report):
    told = {change: list(paths) for change, paths in report.changes.shards.items() if paths}
    for finding in report.findings:
        if finding.change:
            told.setdefault(finding.change, []).append((finding.rule, finding.path))
    if gone := [(each.rule, each.path) for each in report.changes.gone]:
        told["gone"] = gone
    return told


def a_bad_night():
    write_shard(1), write_shard(5), cut(name(2), 100), os.remove(name(3))


A_BAD_NIGHT = {
    "new": [("shard-gap", None), ("truncated", name(2))],
    "gone": [("out-of-vocab", name(1))],
    "added": [name(5)],
    "changed": [name(1), name(2)],
    "lost": [name(3)],
}


def test_the_first_run_has_nothing_to_compare_with():
    report = scan()
    assert (report.changes, report.findings[0].change) == (None, None)
    assert scan(scan_cache=None).changes is None


def test_each_kind_of_news_is_told_once():
    scan()
    assert news(scan()) == NOTHING
    a_bad_night()
    assert news(scan()) == A_BAD_NIGHT
    assert news(scan()) == NOTHING


def test_a_copy_with_the_same_bytes_is_no_change():
    scan()
    shutil.copy(name(0), "copy"), os.replace("copy", name(0))
    assert news(scan()) == NOTHING


def test_a_finding_that_grows_moves_or_shrinks():
    scan()
    overwrite(1, 200, [60000])
    assert news(scan())["worse"] == [("out-of-vocab", name(1))]
    overwrite(1, 100, [77])
    assert news(scan()) == {"changed": [name(1)]}
    overwrite(1, 200, [77, 60000])
    assert news(scan())["different"] == [("out-of-vocab", name(1))]


def test_the_findings_of_a_lost_shard_are_not_called_gone():
    scan()
    os.remove(name(1))
    assert news(scan()) == {"lost": [name(1)], "new": [("shard-gap", None)]}


def test_nor_is_a_gap_whose_far_side_is_lost():
    os.remove(name(3))
    scan()
    os.remove(name(4))
    assert news(scan()) == {"lost": [name(4)]}


def test_nor_are_those_that_worse_damage_hides():
    scan()
    os.truncate(name(1), 1100)
    assert news(report := scan()).keys() == {"changed", "new"}
    assert "out-of-vocab" not in [finding.rule for finding in report.findings]


def test_a_shard_that_became_another_kind_of_file():
    scan()
    shutil.copy(ROOT / "fixtures/healthy/llmc/byte_tokenizer.bin", name(4))
    assert news(scan()) == {"changed": [name(4)]}


def test_a_glob_that_the_shell_expands():
    def expanded():
        return scan(sorted(map(str, Path("data").iterdir())))

    expanded()
    write_shard(5)
    assert news(expanded()) == {"added": [name(5)]}
    os.remove(name(5))
    assert news(expanded()) == {"lost": [name(5)]}


@pytest.mark.parametrize(
    "other",
    [
        {"paths": [name(0), name(2)]},
        {"quick": True},
        {"vocab": 65000},
        {"ignore": "out-of-vocab"},
    ],
    ids=str,
)
def test_another_kind_of_run_calls_nothing_gone_and_takes_no_news_away(other):
    scan()
    a_bad_night()
    for _ in range(2):
        assert not scan(**other).changes.gone
    assert news(scan()) == A_BAD_NIGHT


def test_a_part_of_the_set_loses_no_shard():
    scan()
    os.remove(name(3)), cut(name(2), 100)
    report = scan(name(2))
    assert news(report) == {"changed": [name(2)], "new": [("truncated", name(2))]}
    assert not report.changes.whole


def test_one_source_while_the_other_is_not_mounted():
    shutil.copytree("data", "more")
    sources = "".join(f'[[source]]\nname = "{n}"\npaths = ["{n}"]\n' for n in ("data", "more"))
    write("t.toml", f'ignore = ["duplicate-shard"]\n{sources}'.encode())
    scan((), config="t.toml")
    os.rename("more", "away")
    assert news(scan((), config="t.toml", source="data")) == NOTHING
    os.rename("away", "more")
    assert news(scan((), config="t.toml")) == NOTHING


def test_other_settings_still_tell_of_the_shards():
    scan()
    a_bad_night()
    report = scan(quick=True)
    assert news(report) == {key: value for key, value in A_BAD_NIGHT.items() if key != "gone"}
    assert not report.changes.same_settings


def test_settings_that_bear_on_no_finding_are_not_other_settings():
    scan()
    assert scan(strict=True, jobs=1, recheck="0", places="p.jsonl").changes.same_settings


def test_an_incomplete_run_is_not_the_last_run():
    scan()
    a_bad_night()
    os.symlink("nowhere", "data/dangling.bin")
    report = scan()
    assert (report.exit_status, report.changes.gone, report.changes.lost) == (2, (), ())
    os.remove("data/dangling.bin")
    assert news(scan()) == A_BAD_NIGHT


def test_nor_is_one_that_crashed(monkeypatch):
    scan()
    a_bad_night()
    with monkeypatch.context() as patched:
        patched.setattr("tokshard.places.scan._list_all", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            scan(places="p.jsonl")
    assert news(scan()) == A_BAD_NIGHT


def test_another_working_folder(monkeypatch, cli):
    assert cli("manifest", "data", "--out", "m.json").status == 0
    os.remove(name(3))
    scan(manifest="m.json")
    monkeypatch.chdir("data")
    report = scan(".", scan_cache="../cache", manifest="../m.json")
    assert (news(report), report.changes.same_settings) == (NOTHING, True)
    assert len(report.findings) == 3
    os.remove("train_000004.bin")
    assert news(scan(".", scan_cache="../cache", manifest="../m.json"))["lost"] == [
        "train_000004.bin"
    ]


def test_two_sets_share_a_cache():
    shutil.copytree("data", "more")
    scan()
    assert scan("more").changes is None
    assert news(scan()) == NOTHING


def test_a_name_that_is_not_utf8():
    odd = os.fsdecode(b"data/caf\xe9.bin")
    os.rename(name(1), odd)
    scan()
    os.remove(odd)
    assert news(scan()) == {"lost": [odd]}


@pytest.mark.parametrize(
    "harm",
    [
        lambda data: data.replace(b"train_000002", b"train_000009"),
        lambda data: data[:100],
        lambda data: signed(data.partition(b"\n")[2].replace(b'"version": 1', b'"version": 2')),
    ],
    ids=["a letter", "cut", "newer"],
)
def test_a_record_that_cannot_be_trusted_is_replaced(harm):
    scan()
    [record] = Path("cache/runs").iterdir()
    record.write_bytes(harm(record.read_bytes()))
    assert scan().changes is None
    assert news(scan()) == NOTHING


def test_a_record_that_cannot_be_written_does_not_fail_the_scan():
    write("cache/runs", b"")
    assert (scan().exit_status, scan().changes) == (1, None)


def test_only_the_latest_records_are_kept(monkeypatch):
    monkeypatch.setattr("tokshard.records.history._KEPT_RUNS", 2)
    for number in range(4):
        scan(name(number))
    assert len(os.listdir("cache/runs")) == 2


def test_every_report_tells(cli):
    scan()
    a_bad_night()
    files = [f"--report=r.{suffix}" for suffix in ("json", "md", "xml", "prom", "html")]
    out = cli("scan", "data", "--vocab", VOCAB, "--scan-cache", "cache", *files).out
    for text in (out, Path("r.md").read_text()):
        assert "): 2 findings new, 1 gone; 1 shard added, 2 changed, 1 lost\n" in text
        assert f"{name(2)}  error  truncated  (new)\n" in text
        assert f"  gone: out-of-vocab in {name(1)}\n" in text
        assert f"  lost: {name(3)}\n" in text
    read = json.loads(Path("r.json").read_text())
    jsonschema.validate(read, closed(SCHEMA))
    assert (read["changes"]["lost"], read["findings"][0]["missing"]) == ([name(3)], [name(3)])
    assert [finding["change"] for finding in read["findings"]] == ["new", "new"]
    [suite] = JUnitXml.fromfile("r.xml")
    properties = {each.name: each.value for each in suite.properties()}
    assert (properties["findings.new"], properties["shards.changed"]) == ("2", "2")
    assert 'tokshard_changed_shards{change="lost",report="r"} 1.0' in Path("r.prom").read_text()
    assert "1 shard lost" in Path("r.html").read_text()
    again = cli("scan", "data", "--vocab", VOCAB, "--scan-cache", "cache", files[0])
    assert "): nothing new\n" in again.out


@pytest.mark.parametrize("by_day", [["data", "more"], [*map(name, range(5))]], ids=str)
def test_a_scan_of_other_paths_leaves_the_nightly_record(by_day):
    write("more/a.bin", Path(name(0)).read_bytes())
    scan(), scan(by_day)
    a_bad_night()
    scan([path for path in by_day if os.path.exists(path)])
    assert news(scan()) == A_BAD_NIGHT


def test_a_scan_without_report_files_takes_no_news_from_them(cli):
    nightly = "scan", "data", "--vocab", VOCAB, "--scan-cache", "cache", "--report", "r.json"
    cli(*nightly)
    a_bad_night()
    assert news(scan()) == A_BAD_NIGHT
    cli(*nightly)
    assert json.loads(Path("r.json").read_text())["changes"]["lost"] == [name(3)]


@pytest.mark.parametrize("is_mended", [False, True])
def test_a_leak_is_not_gone_with_the_index_of_the_other_side(is_mended):
    docs = documents(60)
    write_megatron("set/train.bin", docs[:40]), write_megatron("set/val.bin", docs[38:])
    assert [each.rule for each in scan("set", deep=True).findings] == ["split-leak"]
    write_megatron("set/train.bin", docs[:38]) if is_mended else os.remove("set/train.idx")
    assert ("gone" in news(scan("set", deep=True))) == is_mended
