"""Each limit lets through as much as it says, and refuses more before the costly work."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tokshard
from tests.conftest import ROOT
from tests.format_writers import write_olmo
from tests.writers import EOT, documents, flat, words, write, write_llmc, write_megatron, write_raw
from tokshard.config.lists import read_blends
from tokshard.core import limits
from tokshard.dataset.discovery import discover
from tokshard.storage.call import as_one_call
from tokshard.storage.local import File
from tokshard.vocab.tokenizer import load_tokenizer

FLAGS = {
    "--config": "16 MiB for a config",
    "--from": "256 MiB for a path list",
    "--manifest": "1,024 MiB for a manifest",
    "--tokenizer": "128 MiB for a tokenizer's or model's file",
    "--model": "128 MiB for a tokenizer's or model's file",
}


@pytest.fixture(autouse=True)
def _three_shards(_in_an_empty_folder):
    for number in range(3):
        write_llmc(f"data/t_{number}.bin", words(99, number))


@pytest.fixture
def lower(monkeypatch):
    def to(name, most):
        monkeypatch.setattr(limits, name, getattr(limits, name)._replace(most=most))

    return to


@pytest.fixture
def refusal(cli):
    def said(*arguments):
        status, out, err = cli(*arguments)
        assert (status, "bug" in err) == (2, False)
        return out + err

    return said


def test_the_manual_has_each_limit():
    every = [each for each in vars(limits).values() if isinstance(each, limits.Limit)]
    page = (ROOT / "docs/limits.md").read_text().partition("\n## ")[0]
    rows = [line.split(" | ")[:2] for line in page.splitlines() if line.startswith("| ")][2:]
    assert rows == [[f"| {each.scope}", each.amount] for each in every]


@pytest.mark.parametrize(("flag", "limit"), FLAGS.items())
def test_a_huge_file_is_not_read(refusal, monkeypatch, flag, limit):
    with open("tokenizer.json", "wb") as file:
        file.truncate(1 << 36)
    read = File._read

    def only_shards(file, *span):
        assert file.path != "tokenizer.json"
        return read(file, *span)

    monkeypatch.setattr(File, "_read", only_shards)
    said = refusal("scan", "data", flag, "tokenizer.json")
    assert ("tokenizer.json" in said, f"is above the limit of {limit}" in said) == (True, True)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--config", "binary"), ("--from", "binary"), ("--manifest", "is not a manifest")],
)
def test_a_shard_in_place_of_a_text_file(refusal, flag, cause):
    assert cause in refusal("scan", "data", flag, "data/t_0.bin")


@pytest.mark.parametrize("flag", FLAGS)
def test_an_endless_device(refusal, lower, flag):
    lower("LIST_BYTES", 1000)
    os.symlink("/dev/zero", "tokenizer.json")
    cause = "limit of 1,000 bytes" if flag == "--from" else "not a regular file"
    assert cause in refusal("scan", "data", flag, "tokenizer.json")


def test_a_list_may_be_a_pipe_but_no_endless_one(lower):
    def piped(code):
        command = [sys.executable, "-c", code]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as writer:
            return read_blends(f"/dev/fd/{writer.stdout.fileno()}")

    lower("LIST_BYTES", 5)
    assert [blend.paths for blend in piped("print('data')")] == [["data"]]
    with pytest.raises(tokshard.TokshardError, match="limit of 5 bytes"):
        piped("while True: print('data')")


@pytest.mark.parametrize(
    "paths",
    [
        ["data"],
        ["data/*.bin"],
        ["**/*.bin"],
        ["data/t_0.bin", "data/t_[12].bin"],
        ["--from", "plain"],
        ["--from", "weighted"],
        ["--from", "splits"],
    ],
    ids=" ".join,
)
def test_files(cli, refusal, lower, monkeypatch, paths):
    write("plain", b"data/t_0 data/t_1 data/t_2")
    write("weighted", b"1 data/t_0\n1 data/t_1\n1 data/t_2")
    write("splits", b'{"train": ["data/t_0", "data/t_1"], "valid": "data/t_2"}')
    lower("FILES", 3)
    assert cli("scan", "--quick", *paths).status == 0
    lower("FILES", 2)
    monkeypatch.delattr(File, "__init__")
    assert f"{paths[-1]}: is above the limit of 2 files" in refusal("scan", *paths)


@pytest.mark.parametrize("path", ["data", "data/**/*.bin"])
def test_a_search_stops_at_the_limit(lower, monkeypatch, path):
    write("data/further/a.bin", b"")
    lower("FILES", 2)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    with pytest.raises(tokshard.TokshardError, match="limit of 2 files"):
        discover([path])
    assert {os.path.normpath(folder) for folder in listed} == {"data"}


@pytest.mark.parametrize(
    ("name", "most", "said"),
    [
        ("FILES", 2, "2 files"),
        ("URL_DEPTH", 1, "1 levels"),
        ("INDEX_PAGE_BYTES", 20, "20 bytes for a web server's index page"),
    ],
)
@pytest.mark.parametrize("pattern", ["", "/**/*.bin"])
def test_urls(cli, refusal, lower, web, name, most, said, pattern):
    os.renames("data", "set/a/b")
    url = web.upload("set") + pattern
    assert cli("scan", "--quick", url).status == 0
    lower(name, most)
    assert f"is above the limit of {said}" in refusal("scan", "--quick", url)


def test_a_manifest_that_could_not_be_read_is_not_written(cli, refusal, lower):
    assert cli("manifest", "data", "--out", "m.json").status == 0
    lower("MANIFEST_BYTES", size := os.path.getsize("m.json"))
    assert cli("scan", "data", "--manifest", "m.json").status == 0
    lower("MANIFEST_BYTES", size - 1)
    assert "n.json: is above the limit" in refusal("manifest", "data", "--out", "n.json")
    assert not Path("n.json").exists()


def test_the_lines_of_a_vocabulary(lower):
    write("vocab.txt", b"[UNK]\na\nb\n")
    lower("TOKENIZER_IDS", 3)
    assert load_tokenizer("vocab.txt").size == 3
    lower("TOKENIZER_IDS", 2)
    with pytest.raises(tokshard.TokshardError, match=r"vocab\.txt: is above the limit of 2 ids"):
        load_tokenizer("vocab.txt")


@pytest.mark.parametrize(
    ("name", "write_set", "path"),
    [
        ("TABLE_ROWS", write_olmo, "a.npy"),
        ("HASHED_DOCUMENTS", write_megatron, "a.bin"),
        ("HASHED_DOCUMENTS", lambda path, docs: write_raw(path, flat(docs)), "a.bin"),
    ],
)
def test_documents(cli, refusal, lower, name, write_set, path):
    write_set(path, documents(50))
    lower(name, 50)
    assert cli("scan", path, "--deep", "--eot", EOT).status == 0
    lower(name, 49)
    assert "is above the limit of 49" in refusal("scan", path, "--deep", "--eot", EOT)


def test_the_shards_of_a_conversion(refusal, lower):
    lower("WRITTEN_SHARDS", 2)
    flags = "--to", "raw", "--eot", "none", "--shard-tokens", 99, "--out", "out"
    assert "out: is above the limit of 2 shards" in refusal("convert", "data", *flags)
    assert not Path("out").exists()


def test_a_description_in_a_sample_cache(refusal, lower):
    lower("DESCRIPTION_BYTES", 20)
    cache = ROOT / "fixtures/damaged/stale-cache/cache"
    said = refusal("show", "--data-cache", cache, "--sample", "0:1")
    assert "description.txt: is above the limit of 20 bytes" in said


def test_indexes_without_their_tokens_do_not_each_list_the_folder(monkeypatch):
    names = [str(write(f"indexes/{number}.idx", b"")) for number in range(20)]
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    assert (as_one_call(discover)(["indexes"]).files, len(listed)) == (names, 1)
