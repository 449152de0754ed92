import json
import os
from pathlib import Path

import pytest

import tokshard
from tests.readers import snapshot
from tests.writers import (
    VOCAB,
    cut,
    documents,
    flat,
    patch,
    write,
    write_llmc,
    write_megatron,
    write_raw,
)

CONFIG = """\
version = 1
strict = true
expect-shards = 3
report = ["out/scan.json", "out/scan.html"]
val = "val.bin"

[per-file-ignores]
"old/*" = ["truncated"]

[[source]]
name = "web"
paths = ["data/web/*.bin"]
vocab = 50257
expect_shards = 2

[[source]]
name = "code"
paths = "data/code/old/python"
vocab = 32000
eot = 2
"""


@pytest.fixture(autouse=True)
def _two_sources():
    (
        write_raw("data/web/train.bin", flat(documents())),
        write_raw("data/web/val.bin", flat(documents(9, 1))),
    )
    write_megatron("data/code/old/python.bin", documents(below=32000, after=[2]))
    write("tokshard.toml", CONFIG.encode()), os.mkdir("out")


@pytest.fixture
def report(cli):
    return lambda *arguments: json.loads(cli("scan", *arguments, "--json").out)


def test_a_bare_scan(cli):
    status, out, _ = cli("scan")
    assert (status, "source code: 1 shard, 1,675 tokens" in out) == (0, True)
    written = json.loads(Path("out/scan.json").read_text())
    assert [(each["name"], each["shards"], each["documents"]) for each in written["sources"]] == [
        ("web", 2, 59),
        ("code", 1, 50),
    ]
    assert [shard["source"] for shard in written["shards"]] == ["web", "web", "code"]
    assert "32 to 63" in Path("out/scan.html").read_text()


def test_each_source_has_its_own_settings_and_flags_win(cli, report):
    patch("data/code/old/python.bin", 10, (40000).to_bytes(2, "little"))
    assert [(each["name"], each["errors"]) for each in report()["sources"]] == [
        ("web", 0),
        ("code", 1),
    ]
    assert "next: tokshard repair data/code/old/python --vocab 32000 --eot 2 " in cli("scan").out
    assert report("--vocab", VOCAB)["ok"]


def test_totals_of_a_source_and_of_the_set(report):
    os.rename("data/web/train.bin", "train.bin")
    messages = [finding["message"] for finding in report()["findings"]]
    assert messages == ["the set has 2 shards, not 3", "the source web has 1 shard, not 2"]


def test_rules_are_ignored_by_glob(report):
    cut("data/code/old/python.bin", 1), cut("data/web/train.bin", 1)
    assert [(f["rule"], f["path"]) for f in report()["findings"]] == [
        ("truncated", "data/web/train.bin")
    ]


def test_named_paths_get_their_sources_settings_and_leave_the_reports(report):
    assert report("data/code")["vocab"]["size"] == 32000
    assert [shard["source"] for shard in report("data")["shards"]] == ["code", "web", "web"]
    assert (report("--source", "web")["ok"], os.listdir("out")) == (True, [])
    assert report("data/code", "--no-config")["vocab"] is None


def test_commands_with_one_set_of_settings(cli):
    status, out, _ = cli("stats")
    assert (status, "different vocabularies; pick one with --source" in out) == (0, True)
    assert "vocabulary's 32,000" in cli("stats", "--source", "code").out
    assert "total" in cli("info").out
    assert "⟦2⟧" in cli("show", "data/code/old/python", "--doc", 0).out


def test_paths_start_from_its_folder(report):
    os.renames("data", "pro[ject]/data"), os.renames("out", "pro[ject]/out")
    os.rename("tokshard.toml", "pro[ject]/nightly.toml")
    assert report("--config", "pro[ject]/nightly.toml")["totals"]["shards"] == 3
    assert "scan.json" in os.listdir("pro[ject]/out")
    assert tokshard.scan(config="pro[ject]/nightly.toml").ok


def test_its_globs_do_not_see_the_folders_above_it(report):
    cut("data/web/train.bin", 1), os.mkdir("old")
    for name in ("data", "out", "tokshard.toml"):
        os.rename(name, f"old/{name}")
    assert [each["rule"] for each in report("--config", "old/tokshard.toml")["findings"]] == [
        "truncated"
    ]


def test_a_short_validation_shard_in_a_source_of_its_own(report):
    for number, name in enumerate(("val", "train", "train")):
        write_llmc(f"s/{name}_{number}.bin", flat(documents(50 if number else 10, number)))
    sources = (f'[[source]]\nname = "{name}"\npaths = "s/{name}*"\n' for name in ("train", "val"))
    write("tokshard.toml", "".join(sources).encode())
    assert [each["rule"] for each in report()["findings"]] == ["short-shard"]


def test_the_suggested_repair_reads_no_config_either(cli):
    cut("data/web/train.bin", 1)
    assert "tokshard repair data/web --no-config " in cli("scan", "data/web", "--no-config").out


def test_the_library_reads_none_unless_told():
    assert tokshard.scan("data/code").vocab is None


def test_pyproject(report):
    os.remove("tokshard.toml")
    write("pyproject.toml", b'[project]\nname = "x"\n')
    assert report("data/web")["vocab"] is None
    write("pyproject.toml", b'[tool.tokshard]\npaths = ["data/web"]\nvocab = 50257\nquick = true\n')
    assert (report()["vocab"]["size"], report()["shards"][0]["max_token"]) == (VOCAB, None)
    assert (
        report("--deep")["shards"][0]["max_token"]
        == report("--no-quick")["shards"][0]["max_token"]
        == VOCAB - 1
    )


def test_saved_on_windows(report):
    expected = report()
    write("tokshard.toml", b"\xef\xbb\xbf" + CONFIG.replace("\n", "\r\n").encode())
    assert report() == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("vocabb = 5", "did you mean vocab?"),
        ('ignore = ["zerofill"]', "did you mean zero-fill?"),
        ('[per-file-ignores]\n"*" = "truncate"', "did you mean truncated?"),
        ('[per-file-ignores]\n"*" = ["unreadable"]', "cannot be ignored"),
        ('[per-file-ignores]\n"*" = [[1]]', "unknown rule"),
        ('vocab = "50257"', "must be a whole number"),
        ("vocab = 0", "at least 1"),
        ('deep = "yes"', "true or false"),
        ("paths = [1]", "must be text"),
        ('manifest = "a\\u0000"', "NUL"),
        ("version = 2", "upgrade tokshard"),
        ("vocab = 50,257\n", "line 1"),
        ("max-len = 5\nmax_len = 6", "twice"),
        ('[[source]]\npaths = "data"', "needs a name"),
        ('[[source]]\nname = "a"\npaths = "data"\ndeep = true', "move it above"),
        ('[source]\nname = "a"', "must be a list"),
        ('trainer = "megatorn"', "did you mean megatron?"),
        ("vocab = 5".encode("utf-16"), "not UTF-8"),
    ],
)
def test_mistakes_are_named(cli, text, said):
    write("tokshard.toml", text if isinstance(text, bytes) else text.encode())
    status, out, err = cli("scan", "data")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert ("tokshard.toml" in err, said in err) == (True, True), err


@pytest.mark.parametrize("line", ["allow-loss = true", "in_place = true", 'fix = ["constant-run"]'])
def test_a_file_cannot_choose_a_repair(cli, line):
    patch("data/web/train.bin", 10, b"\xff\xfe")
    write("tokshard.toml", f"vocab = 50257\n{line}".encode())
    before = snapshot(hidden=True)
    status, _, err = cli("repair", "data/web", "--in-place")
    assert (status, "cannot choose a repair" in err, snapshot(hidden=True)) == (2, True, before)


def test_a_glob_that_matches_nothing_never_passes(cli):
    write(
        "tokshard.toml",
        CONFIG.replace('"data/web/*.bin"', '"data/web/*.bin", "new/*.bin"').encode(),
    )
    assert cli("scan").status == 2
    assert json.loads(Path("out/scan.json").read_text())["findings"][0]["rule"] == "unreadable"
    write("tokshard.toml", CONFIG.replace("val.bin", "valid.bin").encode())
    assert "matches none" in cli("scan").err


def test_a_shard_in_two_sources(cli):
    write("tokshard.toml", CONFIG.replace("data/code/old/python", "data").encode())
    assert "leave it in one of them" in cli("scan").err
    assert json.loads(Path("out/scan.json").read_text())["ok"] is False
    assert "leave it in one of them" in Path("out/scan.html").read_text()


def test_a_report_that_cannot_be_written_fails_before_the_scan(cli, monkeypatch):
    monkeypatch.setattr("tokshard.cli.scan.run_scan", None)
    for path in ("nowhere/a.json", "out/a.txt", "out", f"out/{'x' * 300}.json"):
        status, _, err = cli("scan", "--report", path)
        assert (status, path in err, "bug" in err) == (2, True, False)
