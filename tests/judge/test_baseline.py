"""A baseline accepts the damage that it lists, and no other."""

import json
import os
import shutil
from pathlib import Path

import pytest
from junitparser import JUnitXml

import tokshard
from tests.conftest import ROOT
from tests.container_writers import write_mds
from tests.morning import name, overwrite, write_shard
from tests.writers import EOT, VOCAB, append, cut, documents, write

SCAN = "scan", "data", "--vocab", VOCAB


@pytest.fixture(autouse=True)
def _a_damaged_set(_in_an_empty_folder):
    for number in (0, 1, 2, 3, 4, 5, 6, 9, 10):
        write_shard(number)
    overwrite(1, 100, [60000, 7, 60000])
    overwrite(2, 100, [0] * 2100)
    cut(name(3), 100)
    append(name(4), b"\7" * 10)
    write_shard(5, 3000)
    accept()


def accept(paths="data", **more):
    Path("b.json").write_text(json.dumps(tokshard.scan(paths, vocab=VOCAB, **more).to_dict()))


def scan(paths="data", **more):
    return tokshard.scan(paths, **{"vocab": VOCAB, "strict": True, "baseline": "b.json"} | more)


def refused(report):
    rules = [finding.rule for finding in report.findings if not finding.in_baseline]
    assert report.ok == (not rules)
    return rules


def test_known_findings_are_listed_but_do_not_fail(cli):
    report = scan()
    assert (len(report.findings), report.totals.errors, refused(report)) == (6, 4, [])
    status, out, _ = cli(*SCAN, "--baseline", "b.json", "--report=r.xml", "--report=r.prom")
    assert (status, out.count("(in the baseline)")) == (0, 6)
    assert "OK: 4 errors and 2 warnings in 9 shards; all in the baseline;" in out
    assert JUnitXml.fromfile("r.xml").failures == 0
    assert 'tokshard_baseline_findings{report="r"} 6.0' in Path("r.prom").read_text()


def test_what_is_new_comes_first_and_fails(cli):
    overwrite(9, 50, [60000])
    status, out, _ = cli(*SCAN, "--baseline", "b.json", "--report=r.xml")
    assert (status, JUnitXml.fromfile("r.xml").failures) == (1, 1)
    assert out.startswith(f"{name(9)}  error  out-of-vocab  (not in the baseline)")
    assert "; 1 not in the baseline;" in out
    assert f"look: tokshard show {name(9)}" in out


GROWTH = {
    "more ids": ("out-of-vocab", lambda: overwrite(1, 900, [60000])),
    "as many elsewhere": ("out-of-vocab", lambda: overwrite(1, 100, [7, 60000])),
    "fewer elsewhere": ("out-of-vocab", lambda: overwrite(1, 100, [7, 7, 7, 60000])),
    "a longer run": ("zero-fill", lambda: overwrite(2, 2200, [0] * 50)),
    "cut again": ("truncated", lambda: cut(name(3), 2)),
    "more appended": ("trailing-data", lambda: append(name(4), b"\7\7")),
    "shorter still": ("short-shard", lambda: write_shard(5, 2000)),
    "a wider gap": ("shard-gap", lambda: os.remove(name(6))),
    "another gap": ("shard-gap", lambda: os.rename(name(6), name(7))),
}


@pytest.mark.parametrize(("rule", "harm"), GROWTH.values(), ids=GROWTH)
def test_damage_that_grew_or_moved_fails(rule, harm):
    harm()
    assert refused(scan()) == [rule]


@pytest.mark.parametrize(
    "change",
    [
        lambda: overwrite(1, 100, [7]),
        lambda: write_shard(3),
        lambda: write_shard(7),
        lambda: write_shard(11),
    ],
    ids=["fewer ids", "restored", "a narrower gap", "a larger set"],
)
def test_damage_that_shrank_passes(change):
    change()
    assert refused(scan()) == []


def test_fewer_places_pass_only_if_the_baseline_lists_them():
    overwrite(9, 100, [60000] * 7)
    accept()
    overwrite(9, 106, [7])
    assert refused(scan()) == []
    write_shard(9)
    overwrite(9, 4000, [60000] * 6)
    assert refused(scan()) == ["out-of-vocab"]


def test_runs_that_grew_into_one_are_not_fewer():
    write_shard(10, 40000)
    for number in range(7):
        overwrite(10, 3000 * number + 100, [0] * 2100)
    accept()
    overwrite(10, 15100, [0] * 20000)
    assert refused(scan()) == ["zero-fill"]


def test_another_file_missing_from_an_inventory():
    write_mds("mds", [documents(20)])
    index = json.loads(Path("mds/index.json").read_text())
    entry = index["shards"][0]

    def also_listing(*names):
        more = [entry | {"raw_data": entry["raw_data"] | {"basename": n}} for n in names]
        write("mds/index.json", json.dumps(index | {"shards": index["shards"] + more}).encode())

    also_listing("a", "b", "c", "d")
    accept("mds")
    assert refused(scan("mds")) == []
    also_listing("a", "b", "c", "e")
    assert refused(report := scan("mds")) == ["missing-data"]
    assert report.findings[0].missing == ("mds/a", "mds/b", "mds/c", "mds/e")


def test_a_gap_in_a_report_that_does_not_list_the_missing():
    earlier = json.loads(Path("b.json").read_text())
    for finding in earlier["findings"]:
        finding.pop("missing", None)
    write("b.json", json.dumps(earlier).encode())
    assert refused(scan()) == []
    os.rename(name(6), name(7))
    assert refused(scan()) == ["shard-gap"]


def test_a_warning_that_became_an_error():
    Path("b.json").write_text(Path("b.json").read_text().replace('"error"', '"warning"'))
    assert len(refused(scan())) == 4


def test_a_changed_block_that_changes_again_and_then_vanishes(cli):
    assert cli("manifest", "data", "--allow-errors", "--out", "m.json").status == 0
    overwrite(10, 50, [7])
    accept(manifest="m.json")
    overwrite(10, 60, [8] * 40)
    assert refused(scan(manifest="m.json")) == ["manifest-mismatch"]
    os.remove(name(10))
    assert refused(scan(manifest="m.json")) == ["manifest-mismatch"]


def test_the_same_damage_in_another_folder_is_new():
    shutil.copytree("data", "more")
    report = scan(["data", "more"], ignore="duplicate-shard")
    assert len(refused(report)) == 6
    assert all("more" in (f.path or f.message) for f in report.findings if not f.in_baseline)
    assert len(refused(scan("more"))) == 6


def test_an_incomplete_scan_never_passes():
    os.symlink("nowhere", "data/dangling.bin")
    accept()
    assert (scan().exit_status, refused(scan())) == (2, ["unreadable"])


def test_nor_does_an_unchecked_range_under_strict():
    assert (scan(quick=True, strict=False).ok, scan(quick=True).ok) == (True, False)


@pytest.mark.parametrize("then", [".", "data", "else/where"])
@pytest.mark.parametrize("now", [".", "data", "else/where", "absolute"])
def test_any_working_folder(then, now, monkeypatch, tmp_path):
    os.makedirs("else/where")
    monkeypatch.chdir(then)
    accept(os.path.relpath(tmp_path / "data"))
    baseline = os.path.abspath("b.json")
    monkeypatch.chdir(tmp_path / now.replace("absolute", "."))
    data = tmp_path / "data" if now == "absolute" else os.path.relpath(tmp_path / "data")
    assert refused(scan(data, baseline=baseline)) == []


def test_every_rule_accepts_itself_from_another_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    options = {"vocab": VOCAB, "eot": EOT, "deep": True}
    earlier = tokshard.scan("fixtures/damaged", **options)
    write(tmp_path / "b.json", json.dumps(earlier.to_dict()).encode())
    monkeypatch.chdir(tmp_path)
    report = tokshard.scan(ROOT / "fixtures/damaged", baseline="b.json", **options)
    assert (len({finding.rule for finding in report.findings}) > 30, refused(report)) == (True, [])


def test_a_report_of_the_first_release():
    baseline = Path(__file__).with_name("report-0.1.0.json")
    earlier = json.loads(baseline.read_text())
    paths = [ROOT / shard["path"] for shard in earlier["shards"]]
    accepted = [f.rule for f in scan(paths, baseline=baseline).findings if f.in_baseline]
    assert sorted(accepted) == sorted(finding["rule"] for finding in earlier["findings"])
    assert len(accepted) >= 6


def test_a_report_that_used_a_baseline_is_one_too(cli):
    overwrite(9, 50, [60000])
    assert cli(*SCAN, "--baseline", "b.json", "--report", "next.json").status == 1
    assert refused(scan(baseline="next.json")) == []


@pytest.mark.parametrize("way", ["flags", "link", "config", "broken config", "mistyped flag"])
def test_the_baseline_is_never_overwritten(cli, way):
    before, flags = Path("b.json").read_bytes(), ["--baseline=b.json", "--report=b.json"]
    if "config" in way:
        text = 'baseline = "b.json"\nreport = ["b.json", "r.md"]\n' + "[" * ("broken" in way)
        write("tokshard.toml", text.encode())
        flags = []
    elif way == "link":
        os.symlink("b.json", "link.json")
        flags[1] = "--report=link.json"
    status, _, err = cli(*SCAN, *flags, *["--vocb"] * ("mistyped" in way))
    assert (status, Path("b.json").read_bytes()) == (2, before)
    assert " " in way or "is the baseline; give the report another name" in err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such baseline; scan once without it"),
        (b"", "the baseline is empty"),
        (b'{"schema": 1, "shards": [', "is not valid JSON"),
        (b"[]", "is not the report of a scan"),
        (b'{"kind": "tokshard-manifest", "shards": []}', "is not the report of a scan"),
        (b'{"schema": 2}', "is from a newer tokshard"),
    ],
)
def test_a_bad_baseline_is_refused_before_the_scan(content, message, monkeypatch):
    monkeypatch.setattr("tokshard.judge.verdict.read_dataset", None)
    os.remove("b.json") if content is None else write("b.json", content)
    with pytest.raises(tokshard.TokshardError, match=f"b.json: {message}"):
        scan()
