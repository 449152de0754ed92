import glob
import json
import os
from pathlib import Path

import pytest

import tokshard
from tests.conftest import only
from tests.writers import documents, llmc_header, words, write, write_llmc, write_megatron
from tokshard.dataset.discovery import discover


@pytest.fixture(autouse=True)
def _data(_in_an_empty_folder):
    names = "train_10.bin", "train_9.bin", "deep/er/x.bin", ".hidden.bin", ".git/y.bin"
    for seed, name in enumerate(names):
        write_llmc(f"data/{name}", words(99, seed))
    write_megatron("data/pair.bin", documents())
    write("data/pair/cache/notes.txt", b"a cache"), write("data/README.md", b"All about the data.")


def found(*paths, **options):
    report = tokshard.scan(paths, **options)
    assert report.findings == ()
    return [shard.path for shard in report.shards]


def test_a_folder_is_walked_without_dot_entries():
    assert found("data") == [
        "data/pair.bin",
        "data/train_9.bin",
        "data/train_10.bin",
        "data/deep/er/x.bin",
    ]


def test_globs():
    assert found("data/train_*.bin") == ["data/train_9.bin", "data/train_10.bin"]
    assert found("**/x.bin") == ["data/deep/er/x.bin"]
    assert found(write_llmc("odd[1].bin", words(9))) == ["odd[1].bin"]


@pytest.mark.parametrize("name", ["data/pair", "data/pair/", "data/pair.idx", "data/pair*"])
def test_a_pair_by_any_name(name):
    assert found(name) == ["data/pair.bin"]


def test_a_shard_named_twice_counts_once():
    os.symlink("data", "link"), os.symlink("data/train_9.bin", "nine.bin")
    names = "data/train_9.bin", "./data/../data/train_9.bin", "link/train_9.bin", "nine.bin"
    assert found(*names, Path(names[0]).absolute()) == ["data/train_9.bin"]


def test_shared_tokens_under_another_index_are_another_shard():
    os.symlink("data/pair.bin", "other.bin"), write("other.idx", b"")
    assert only(tokshard.scan(["data/pair", "other"]), "missing-index").path == "other.bin"


def test_a_loop_of_links_ends():
    os.symlink("..", "data/deep/up")
    assert len(found("data")) == 4


def test_a_file_named_outright_is_judged():
    assert found("data/.hidden.bin") == ["data/.hidden.bin"]
    only(tokshard.scan("data/README.md"), "not-token-data")


@pytest.mark.parametrize(
    "path", ["typo.bin", "typo/*.bin", "data/pair/cache", "others", "nosuch://a/b", ""]
)
def test_a_path_without_shards_is_never_a_pass(path):
    write("others/tokenizer.bin", llmc_header(20240328, 2, 1, 1) + b"\x02ab")
    report = tokshard.scan(["data/pair", path])
    assert (only(report, "unreadable").path, report.exit_status, report.totals.shards) == (
        path,
        2,
        1,
    )
    with pytest.raises(tokshard.TokshardError):
        tokshard.scan(path)


SPLITS = {
    "train": [0.7, "data/pair", "0.3", "data/train_9.bin"],
    "valid": "1 data/pair",
    "test": None,
}


@pytest.mark.parametrize(
    "text",
    [
        "data/pair\ndata/train_9.bin\n",
        "\ufeffdata/pair\r\n\r\ndata/train_9.bin",
        "# the blend\n0.7 data/pair\t3e-1 data/train_9.bin  # small",
        json.dumps(SPLITS),
        "\ufeff" + json.dumps(SPLITS, indent=2).replace("\n", "\r\n"),
    ],
)
def test_path_lists(text):
    assert found(from_file=write("list", text.encode())) == ["data/pair.bin", "data/train_9.bin"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\n", "empty"),
        ("data/pair".encode("utf-16"), "UTF-16"),
        (b'{"train": ', "not valid JSON"),
        (b'/* splits */\n{"train": "data/pair"}', "not valid JSON"),
        (b"// the blend\ndata/pair", "comments start with #"),
        (b'{"train": {"a": 1}}', "'train' is not a list"),
        (b"[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_path_lists(data, cause):
    with pytest.raises(tokshard.TokshardError, match=f"list: .*{cause}"):
        tokshard.scan(from_file=write("list", data))


@pytest.mark.parametrize("name", ["data/deep/", "data/de*"])
def test_a_lone_bin_does_not_hide_the_folder_of_its_name(name):
    write_llmc("data/deep.bin", words(9))
    assert "data/deep/er/x.bin" in found(name)


@pytest.mark.parametrize("pattern", ["data/**/*.bin", "data/**", "**/**/*.bin", "**/"])
def test_a_glob_ends_among_several_loops_of_links(pattern):
    for name in ("up", "back", "above"):
        os.symlink("..", f"data/deep/{name}")
    shards = [os.path.realpath(file) for file in discover([pattern]).files if file.endswith(".bin")]
    assert sorted(shards) == sorted(map(os.path.realpath, found("data")))


@pytest.mark.parametrize(
    "pattern",
    ["**", "**/*.bin", "data/**/", "d*/**/e?/*", "**/deep/**/x.bin", "data/**.bin", "data//**//t*"],
)
def test_two_stars_match_as_in_the_standard_library(pattern):
    write_llmc("data/odd[1]/y.bin", words(9))
    matches = glob.glob(pattern, recursive=True)
    ours, theirs = (map(os.path.normpath, discover(each).files) for each in ([pattern], matches))
    assert sorted(ours) == sorted(theirs) != []


@pytest.mark.parametrize(("how", "looks_per_file"), [("folder", 0), ("names", 1), ("glob", 1)])
def test_few_looks_at_the_disk(monkeypatch, how, looks_per_file):
    names = [str(write(f"many/{number}.bin", b"")) for number in range(200)]
    arguments, looks = {"folder": ["many"], "names": names, "glob": ["many/*.bin"]}[how], []
    for call in (os.stat, os.lstat):
        monkeypatch.setattr(
            os,
            call.__name__,
            lambda path, call=call, **how: looks.append(path) or call(path, **how),
        )
    assert discover(arguments).files == names
    assert len(looks) < 200 * looks_per_file + 50
