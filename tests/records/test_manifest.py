import json
import os
import shutil
from pathlib import Path

import pytest
import xxhash

import tokshard
from tests.conftest import only
from tests.writers import (
    EOT,
    VOCAB,
    append,
    cut,
    documents,
    flat,
    patch,
    write,
    write_llmc,
    write_megatron,
    write_raw,
)

BLOCK = 2048


@pytest.fixture(autouse=True)
def _a_recorded_set(cli, monkeypatch):
    monkeypatch.setattr("tokshard.core.summary.BLOCK_BYTES", BLOCK)
    monkeypatch.setattr("tokshard.scanner.job.WINDOW_BYTES", 512)
    monkeypatch.setattr("tokshard.scanner.shards.RANGE_BYTES", 4 * BLOCK)
    monkeypatch.setattr("tokshard.scanner.ranges.DOCUMENTS_PER_CALL", 7)
    for number in (9, 10):
        write_llmc(
            f"data/web/train_{number}.bin", flat([EOT, *d[:-1]] for d in documents(200, number))
        )
    write_megatron("data/books.bin", documents(200), "int32")
    write_megatron("data/images.bin", documents(60, 3), modes=[0, 1] * 30)
    write_raw("data/val.bin", flat(documents(30, 2)))
    assert cli("manifest", "data", "--vocab", VOCAB, "--out", "m.json").status == 0


def verify(paths="data", **stated):
    return tokshard.scan(paths, vocab=VOCAB, manifest="m.json", **stated)


def test_it_holds_plain_xxh3_of_the_files():
    shards = json.loads(Path("m.json").read_text())["shards"]
    names = ["books.bin", "images.bin", "val.bin", "web/train_9.bin", "web/train_10.bin"]
    assert [shard["path"] for shard in shards] == names
    assert (shards[0]["documents"], shards[0]["tokens"]) == (200, len(flat(documents(200))))
    files = [file for shard in shards for file in shard["files"]]
    assert len(files) == 7
    for file in files:
        data, head = Path("data", file["path"]).read_bytes(), file["head_bytes"]
        blocks = [
            xxhash.xxh3_64_hexdigest(data[n : n + BLOCK]) for n in range(head, len(data), BLOCK)
        ]
        expected = len(data), xxhash.xxh3_64_hexdigest(data[:head]), blocks
        assert (file["bytes"], file["head"], file["blocks"]) == expected


@pytest.mark.parametrize("jobs", [1, 5])
def test_it_is_the_same_for_any_number_of_threads(cli, jobs):
    cli("manifest", os.path.abspath("data"), "--vocab", VOCAB, "--out", "again.json", "-j", jobs)
    assert Path("again.json").read_bytes() == Path("m.json").read_bytes()


@pytest.mark.parametrize("stated", [{}, {"deep": True}, {"quick": True}])
def test_a_copy_elsewhere_verifies(stated):
    shutil.move("data", "other/machine")
    assert verify("other", **stated).findings == ()


def test_a_legal_id_that_changed_is_located():
    patch("data/web/train_9.bin", 1024 + 3 * BLOCK + 10, b"\x11\x11")
    assert tokshard.scan("data", vocab=VOCAB).findings == ()
    finding = only(verify(), "manifest-mismatch")
    [example] = finding.examples
    assert finding.path == "data/web/train_9.bin"
    assert (example.byte_offset, example.token_offset, example.length) == (
        1024 + 3 * BLOCK,
        3 * 1024,
        1024,
    )


@pytest.mark.parametrize(
    ("change", "path", "said"),
    [
        (lambda: os.remove("data/val.bin"), "data/val.bin", "is missing"),
        (lambda: shutil.rmtree("data/web") or write_raw("data/x.bin", [5]), "data/x.bin", "not in"),
        (lambda: append("data/val.bin", bytes([9, 0, 80, 196])), "data/val.bin", "bytes, not"),
        (
            lambda: patch("data/web/train_9.bin", 600, b"x"),
            "data/web/train_9.bin",
            "bytes 0 to 1,023",
        ),
        (
            lambda: patch("data/web/train_9.bin", 0, bytes(12)),
            "data/web/train_9.bin",
            "bytes 0 to 1,023",
        ),
        (lambda: patch("data/books.idx", 3000, b"x"), "data/books.bin", "books.idx differs"),
        (
            lambda: write("data/val.bin", b"PK\3\4" + bytes(26) + b"a/data.pkl"),
            "data/val.bin",
            "PyTorch",
        ),
        (lambda: os.remove("data/books.idx"), "data/books.bin", "books.idx is missing"),
        (lambda: patch("data/images.bin", 44, b"x"), "data/images.bin", "1 block"),
        (lambda: write("data/val.bin", b"<html>Not found</html>"), "data/val.bin", "22 bytes"),
    ],
)
def test_other_changes(change, path, said):
    change()
    told = {f.path: f.message for f in verify().findings if f.rule == "manifest-mismatch"}
    assert said in told[path]


def test_a_part_of_the_set_is_verified_with_a_note():
    assert only(verify("data/web"), "manifest-mismatch", "note").count == 3


def test_a_set_with_errors_is_recorded_only_when_asked(cli):
    before, record = Path("m.json").read_bytes(), ("manifest", "data", "--out", "m.json")
    cut("data/web/train_9.bin", 101)
    assert (cli(*record).status, Path("m.json").read_bytes()) == (1, before)
    assert cli(*record, "--allow-errors").status == 0
    only(verify(), "truncated")
    os.symlink("nowhere", "data/link.bin")
    assert cli(*record, "--allow-errors").status == 2


def test_it_replaces_only_a_manifest(cli):
    before = Path("data/val.bin").read_bytes()
    assert cli("manifest", "data", "--out", "data/val.bin").status == 2
    assert cli("scan", "data", "--manifest", "m.json", "--report", "./m.json").status == 2
    assert (Path("data/val.bin").read_bytes(), verify().findings) == (before, ())


def edited(old, new):
    return lambda: write("m.json", Path("m.json").read_bytes().replace(old, new, 1))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda: os.remove("m.json"), "No such file"),
        (lambda: cut("m.json", 30), "damaged"),
        (lambda: write("m.json", b"[]"), "is not a manifest"),
        (edited(b'"version": 1', b'"version": 2'), "upgrade tokshard"),
        (edited(b'"head_bytes": 0', b'"head_bytes": "0"'), "head_bytes"),
        (edited(b'"blocks": [', b'"blocks": ["00",'), "blocks of books.bin"),
    ],
)
def test_a_bad_manifest_is_named(cli, damage, said):
    damage()
    status, out, _ = cli("scan", "data", "--manifest", "m.json", "--report", "r.md")
    assert (status, "m.json  error  unreadable" in out, said in out) == (2, True, True), out
    assert "INCOMPLETE" in Path("r.md").read_text()


def test_the_hash_of_a_head_of_no_bytes_says_nothing():
    edited(xxhash.xxh3_64_hexdigest(b"").encode(), b"0" * 16)()
    assert "0" * 16 in Path("m.json").read_text()
    assert verify().findings == ()


def test_one_that_went_through_windows():
    write("m.json", b"\xef\xbb\xbf" + Path("m.json").read_bytes().replace(b"\n", b"\r\n"))
    assert verify().findings == ()
