"""A suggested command runs as it stands, and leads somewhere."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.writers import EOT, VOCAB, write, write_llmc
from tokshard.core.catalogue import RULES

DAMAGED = ROOT / "fixtures/damaged"
FIXABLE = [
    name
    for name, rule in RULES.items()
    if rule.fix != "none" and rule.severity != "note" and (DAMAGED / name).exists()
]


def suggested(result, label):
    match = re.search(f"^{label}: tokshard (.*)", result.out, re.MULTILINE)
    return match and shlex.split(match[1], comments=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def bad_shards(*names):
    for number, name in enumerate(names):
        write_llmc(name, [EOT, number, EOT, 60000, EOT, 7])


@pytest.mark.parametrize("rule", FIXABLE)
def test_following_them_fixes_the_set_and_goes_back(cli, rule):
    shutil.copytree(DAMAGED / rule, "my data")
    config = Path("my data/tokshard.toml")
    flags = ["--config", config] if config.exists() else ["--vocab", VOCAB, "--eot", EOT]
    scan = cli("scan", "my data", *flags)
    if look := suggested(scan, "look"):
        assert cli(*look).status == 0
    plan = cli(*suggested(scan, "next"))
    assert contents("my data") == contents(DAMAGED / rule)
    repair = cli(*suggested(plan, "next"))
    assert "OK: 0 errors and 0 warnings" in cli("scan", "my data", *flags).out
    assert cli(*suggested(repair, "to go back")).status == 0
    assert contents("my data") == contents(DAMAGED / rule)


def test_the_look_shows_the_bad_id(cli):
    bad_shards("a.bin")
    assert "»⟦bad:60000⟧" in cli(*suggested(cli("scan", "a.bin", "--vocab", VOCAB), "look")).out
    document = cli("show", "a.bin", "--doc", 1, "--vocab", VOCAB)
    assert "1 bad id; --at 3 shows the first" in document.out


def test_a_withheld_fix_is_offered_as_a_plan_with_the_same_choices(cli):
    bad_shards("a.bin")
    typed = ["repair", "a.bin", "--vocab", "50257", "--no-config", "--bad-tokens", "replace:0"]
    assert suggested(cli(*typed, "--in-place"), "next") == [*typed, "--allow-loss"]


def test_many_paths_are_not_widened_to_their_folder_for_writing(cli):
    names = [f"data/train_{number}.bin" for number in range(5)]
    bad_shards(*names, "data/other.bin")
    plan = cli("repair", *names, "--vocab", VOCAB, "--allow-loss")
    assert "next: the same command with --in-place" in plan.out


@pytest.mark.parametrize("count", [1, 5])
def test_going_back_leaves_earlier_repairs(cli, count):
    names = [f"data/train_{number}.bin" for number in range(count)]
    bad_shards("data/a.bin", *names)
    flags = ["--vocab", VOCAB, "--allow-loss", "--in-place"]
    cli("repair", "data/a.bin", *flags)
    before = contents("data")
    cli(*suggested(cli("repair", *(names if count > 1 else ["data"]), *flags), "to go back"))
    assert contents("data") == before


def test_going_back_from_too_many_shards_to_name(cli):
    names = [f"train_{number}.bin" for number in range(51)]
    bad_shards(*names)
    repair = cli("repair", *names, "--vocab", VOCAB, "--allow-loss", "--in-place")
    assert "to go back: tokshard undo with the same paths" in repair.out


@pytest.mark.parametrize("listed_in", ["a list", "the config", "a source"])
def test_a_set_in_many_folders(cli, listed_in):
    names = [f"{folder}/a.bin" for folder in "abcde"]
    bad_shards(*names)
    write_llmc("good.bin", [EOT, 1])
    source = "[[source]]\nname = {!r}\npaths = {!r}\n".format
    file, text, *flags = {
        "a list": ("list.txt", " ".join(names), "--from", "list.txt"),
        "the config": ("tokshard.toml", f"paths = {names!r}"),
        "a source": ("tokshard.toml", source("good", ["good.bin"]) + source("bad", names)),
    }[listed_in]
    Path(file).write_text(text)
    plan = cli(*suggested(cli("scan", *flags, "--vocab", VOCAB), "next"))
    repair = cli(*suggested(plan, "next"))
    assert "repaired 5 shards" in repair.out
    assert cli(*suggested(repair, "to go back")).out.startswith("restored 5 files")


def test_a_url_is_not_repaired_in_place(cli, web):
    bad_shards("a.bin")
    url = web.put("a.bin", Path("a.bin").read_bytes())
    plan = cli("repair", url, "--vocab", VOCAB, "--allow-loss")
    assert cli(*suggested(plan, "next")).status == 0
    assert cli("scan", "repaired", "--vocab", VOCAB).status == 0


def test_the_scan_that_verifies_a_manifest(cli):
    write_llmc("data/a.bin", [EOT, 1, 2])
    verify = suggested(cli("manifest", "data", "--vocab", VOCAB, "--out", "m.json"), "to verify")
    assert cli(*verify, "--strict").status == 0
    write_llmc("data/a.bin", [EOT, 1, 3])
    assert "manifest-mismatch" in cli(*verify).out


@pytest.mark.parametrize("damaged", ["in", "lab"])
def test_a_look_at_a_set_with_labels(cli, damaged):
    write_llmc("data/in.bin", [EOT, 1, 2]), write_llmc("data/lab.bin", [EOT, 1, 2])
    write_llmc(f"data/{damaged}.bin", [EOT, 1, 60_000])
    flags = ["data", "--vocab", VOCAB, "--labels", "*lab.bin"]
    assert cli(*suggested(cli("scan", *flags), "look")).status == 0
    shortest = re.search("tokshard (show .*)", cli("stats", *flags).out)[1]
    assert cli(*shlex.split(shortest, comments=True)).status == 0


@pytest.mark.parametrize(
    ("folder", "config", "glob"),
    [(".", "conf/t.toml", "../data/lab.bin"), ("data", "t.toml", "data/lab.bin")],
)
def test_labels_from_a_config_in_another_folder(cli, monkeypatch, folder, config, glob):
    bad_shards("data/in.bin", "data/lab.bin")
    write(config, f"vocab = {VOCAB}\nlabels = {glob!r}".encode())
    flags = [Path("data").resolve(), "--config", Path(config).resolve()]
    monkeypatch.chdir(folder)
    assert cli(*suggested(cli("scan", *flags), "next")).status == 1


def test_a_list_from_a_pipe_is_not_named_again(cli):
    names = [f"data/{number}.bin" for number in range(5)]
    bad_shards(*names)
    reader, writer = os.pipe()
    os.write(writer, " ".join(names).encode()), os.close(writer)
    scan = cli("scan", "--from", f"/dev/fd/{reader}", "--vocab", VOCAB)
    os.close(reader)
    assert "plan: repair 5 shards" in cli(*suggested(scan, "next")).out


def test_a_manifest_of_several_sources_is_verified_with_their_settings(cli):
    write_llmc("a/s.bin", [EOT, 1, 2]), write_llmc("b/s.bin", [EOT, 1, 60_000])
    source = "[[source]]\nname = {0!r}\npaths = {0!r}\n".format
    write("tokshard.toml", f"{source('a')}{source('b')}allow-id = 60000".encode())
    verify = suggested(cli("manifest", "--vocab", VOCAB, "--out", "m.json"), "to verify")
    assert cli(*verify, "--strict").status == 0
