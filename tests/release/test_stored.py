"""Files as the release wrote them. Each is a copy, with new inodes and times, as in a checkout."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest

import tokshard
from tests.conftest import rules_of
from tests.release.calls import BAD_ID, BYTES, GPT2, HERE, with_token
from tests.writers import documents, patch, write, write_json, write_megatron, write_tokenizer

RECORD = json.loads((HERE / "record.json").read_text())
STATES = RECORD["files"]


def copy(name):
    return shutil.copytree(HERE / "stored" / name, name, copy_function=shutil.copyfile)


def hashes(folder):
    files = (path for path in Path(folder).iterdir() if path.is_file())
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def test_a_manifest_confirms_its_set():
    copy("recorded")
    assert tokshard.scan("recorded/data", manifest="recorded/manifest.json", **GPT2).findings == ()


@pytest.mark.parametrize(("shard", "offset"), [("a.bin", 10), ("more/b.bin", 1034)])
def test_a_manifest_shows_a_change_to_another_legal_id(shard, offset):
    copy("recorded")
    patch(f"recorded/data/{shard}", offset, b"\x07\x00")
    report = tokshard.scan("recorded/data", manifest="recorded/manifest.json", **GPT2)
    assert [(each.rule, each.path) for each in report.findings] == [
        ("manifest-mismatch", f"recorded/data/{shard}")
    ]


def test_undo_brings_back_the_exact_bytes_one_repair_at_a_time():
    folder = copy("repaired")
    assert tokshard.scan(folder, **GPT2).ok
    for state in ("after one undo", "before the first repair"):
        tokshard.undo(folder)
        assert hashes(folder) == STATES[state]


def test_the_kept_originals_can_be_discarded():
    folder = copy("repaired")
    repaired, originals = hashes(folder), [*Path(folder).rglob("*.old")]
    size = sum(path.stat().st_size for path in originals)
    assert tokshard.undo(folder, discard=True).bytes_freed == size > 0
    assert hashes(folder) == repaired
    assert not any(path.exists() for path in originals)


def test_a_new_repair_stacks_on_the_old_ones():
    folder = copy("repaired")
    before = hashes(folder)
    assert tokshard.repair(
        f"{folder}/bad_id.bin", max_len=25, too_long="split", in_place=True, **GPT2
    ).applied
    assert hashes(folder) != before
    tokshard.undo(f"{folder}/bad_id.bin")
    assert hashes(folder) == before
    tokshard.undo(folder)
    assert hashes(folder) == STATES["after one undo"]


def test_a_killed_repair_is_reported_and_undone():
    folder = copy("killed-repair")
    assert hashes(folder) != STATES["before the killed repair"]
    assert ("interrupted-repair", "error") in rules_of(tokshard.scan(folder, **GPT2))
    tokshard.undo(folder)
    assert hashes(folder) == STATES["before the killed repair"]


def test_the_next_repair_rolls_a_killed_one_back():
    folder = copy("killed-repair")
    report = tokshard.repair(folder, allow_loss=True, in_place=True, **GPT2)
    assert report.ok
    assert report.rolled_back
    tokshard.undo(folder)
    assert hashes(folder) == STATES["before the killed repair"]


def test_the_next_convert_rolls_a_killed_one_back():
    source, folder = f"{copy('recorded')}/data/a.bin", Path(copy("killed-convert"))
    # This journal knows its files by their times, which git does not keep and `cp -p` would.
    [journal] = folder.rglob("pending.json")
    for entry in json.loads(journal.read_text())["files"]:
        if (path := folder / entry["name"]).exists():
            os.utime(path, ns=(entry["modified_ns"],) * 2)
    assert len(hashes(folder)) == 1
    assert tokshard.convert(source, to="megatron", out=folder, **GPT2).documents == 8
    assert tokshard.scan(folder, **GPT2).findings == ()


@pytest.mark.parametrize("name", ["tokshard.toml", "pyproject.toml"])
def test_a_config_with_every_key(name, cli, cluster):
    text = (HERE / "stored/every-key.toml").read_text()
    top, web, _ = (
        set(re.findall(r"^\[?([a-z-]+)", part, re.M)) for part in text.split("[[source]]")
    )
    assert top | {"source"} == set(RECORD["config keys"])
    assert web == {"name", *RECORD["source keys"].split()}
    if name == "pyproject.toml":
        text = "[tool.tokshard]\n" + re.sub(r"^\[+", r"\g<0>tool.tokshard.", text, flags=re.M)
    write_data_for_every_key()
    recording = cli(
        "manifest",
        "loose",
        "val",
        "web",
        "extra",
        "chats",
        "--out",
        "manifest.json",
        "--allow-errors",
    )
    assert recording.status == 0
    Path(name).write_text(text.replace('"ADDRESS"', f'"{cluster.address}"'))

    status, out, err = cli("scan", "--json")
    assert status == 0, out + err
    report = json.loads(out)
    assert (report["totals"]["errors"], report["totals"]["warnings"]) == (0, 0)
    assert {each["name"]: each["shards"] for each in report["sources"]} == {"web": 2, "chats": 2}
    assert report["totals"]["shards"] == 7
    assert len([*Path().glob("scan.*")]) == 5
    assert os.listdir(".scan-cache")


def write_data_for_every_key():
    def small(seed):
        return documents(30, seed, below=256, before=[1], after=[256])

    def web(seed):
        return [[2, *doc[1:]] for doc in documents(30, seed)]

    write_tokenizer("tokenizer.bin", [*BYTES, b"<|endoftext|>"], 256)
    write_json("config.json", {"vocab_size": 257, "max_position_embeddings": 64})
    write_json("large/config.json", {"vocab_size": 50257})
    os.mkdir("cache")
    write_megatron("loose/a.bin", with_token(small(0), 300), "int32")
    write_megatron("loose/b.bin", small(1), "int32")
    write_megatron("val/c.bin", small(2), "int32")
    write("more.txt", b"val/c")
    write_megatron("chats/questions.bin", small(3), "int32")
    write_megatron("chats/answers.bin", [[-100] * 3 + doc[3:] for doc in small(3)], "int32")
    write_megatron("web/a.bin", with_token(web(4), BAD_ID))
    write_megatron("extra/b.bin", web(5))
    write("web.txt", b"extra/b")
