"""Every command, on Arrow, Parquet, litdata and MDS."""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import pytest

import tokshard
from tests import container_writers as stored
from tests import format_writers as formats
from tests.cluster import running_cluster
from tests.conftest import only, python, rules_of
from tests.container_cases import (
    CONTAINERS,
    DOCS,
    FLAGS,
    STATED,
    containers,
    declined,
    healthy_rows,
    refusal,
    repaired,
    scan,
    spoilt,
    without,
)
from tests.readers import read_llmc, read_megatron, snapshot, texts
from tests.text.corpus import PROSE, writer
from tests.writers import (
    EOT,
    VOCAB,
    cut,
    documents,
    flat,
    start_of,
    write,
    write_llmc,
    write_megatron,
)

every_container = containers()
every_format = containers("arrow", "parquet", "litdata", "mds-zstd")
from_parquet = CONTAINERS["parquet"].read
ZSTD = stored.zstd.__name__


@every_container
def test_a_healthy_set(container):
    paths = container.make()
    assert healthy_rows() == DOCS
    assert scan(deep=True).findings == tokshard.scan("data").findings == ()
    for report in scan(), scan(quick=True):
        described = [(each.path, each.format, each.dtype, each.documents) for each in report.shards]
        assert described == [(path, container.format, "int32", 30) for path in paths]
        assert (report.findings, report.totals.tokens) == ((), len(flat(DOCS)))
    with tokshard.open(paths[1]) as shard:
        assert shard.tokens.tolist() == flat(DOCS[30:60]).tolist()
        assert shard.documents[-1].tolist() == DOCS[59]


@every_container
def test_one_file_of_a_set_may_be_named_alone(container):
    paths = container.make(spoilt(DOCS, 40))
    assert healthy_rows(paths[2]) == DOCS[60:]
    assert tokshard.repair(paths[1], in_place=True, allow_loss=True, **STATED).ok
    assert container.read("data") == healthy_rows() == without(DOCS, 40)


@every_format
def test_a_pattern_that_matches_the_list_of_shards_too(container):
    container.make(spoilt(DOCS, 40))
    assert tokshard.repair("data/*", out="out", allow_loss=True, **STATED).ok
    assert container.read("out") == healthy_rows("out/*") == without(DOCS, 40)


@every_format
def test_the_working_folder(container, monkeypatch):
    container.make(spoilt(DOCS, 40))
    monkeypatch.chdir("data")
    assert tokshard.repair(".", in_place=True, allow_loss=True, **STATED).ok
    assert container.read(".") == healthy_rows(".") == without(DOCS, 40)


@every_container
def test_info_show_and_stats(container, cli):
    paths = container.make()
    info = cli("info", "data")
    assert (info.status, info.err) == (0, "")
    assert all(os.path.basename(path) in info.out for path in paths)
    assert container.format in info.out

    def shown(*options):
        excerpts = json.loads(cli("show", *options, "--json").out)["excerpts"]
        return [each["ids"] for each in excerpts]

    assert shown(paths[1], "--doc", "8:12") == DOCS[38:42]
    offset = start_of(DOCS, 10)
    [around] = shown(paths[0], "--at", offset, "--context", 3)
    assert around == flat(DOCS)[offset - 3 : offset + 4].tolist()
    assert [row in DOCS for row in shown("data", "--random", 5)] == [True] * 5
    stats = json.loads(cli("stats", "data", *FLAGS, "--json").out)
    assert (stats["documents"]["max"], stats["documents"]["min"]) == (50, 21)
    assert (stats["commonest"][0]["id"], stats["commonest"][0]["count"]) == (EOT, 90)


@every_container
@pytest.mark.usefixtures("_any_chunks")
def test_bad_ids(container):
    paths = container.make(spoilt(DOCS, 30, 39, 40, 59))
    finding = only(scan(), "out-of-vocab")
    places = [(each.document, each.token_offset, each.token) for each in finding.examples]
    assert finding.path == paths[1]
    assert places == [(n, start_of(DOCS[30:], n) + 1, 60_000) for n in (0, 9, 10, 29)]
    assert repaired(container.read) == without(DOCS, 30, 39, 40, 59)


@every_container
def test_a_byte_offset_is_true_or_absent(container):
    [path] = container.make(spoilt(DOCS, 44), files=1)
    [example] = only(scan(), "out-of-vocab").examples
    if example.byte_offset is not None:
        assert Path(path).read_bytes()[example.byte_offset :][:4] == (60_000).to_bytes(4, "little")
    assert example.document == 44


@every_format
def test_a_shard_whose_every_row_is_bad_is_kept(container):
    container.make(spoilt(DOCS, *range(30, 60)))
    assert declined()


@every_format
def test_a_zero_fill(container):
    container.make([*DOCS[:44], [7, *[0] * 2048, 7, EOT], *DOCS[45:]])
    [example] = only(scan(), "zero-fill").examples
    assert (example.document, example.length) == (14, 2048)
    assert repaired(container.read) == without(DOCS, 44)


@every_format
def test_rows_that_are_too_long(container):
    container.make()
    assert scan(max_len=50).findings == ()
    findings = scan(max_len=48).findings
    assert [(each.rule, each.count) for each in findings] == [("too-long", 2)] * 3
    kept = repaired(container.read, max_len=48, too_long="drop")
    assert kept == [doc for doc in DOCS if len(doc) <= 48]


@containers("arrow", "parquet", "mds")
def test_the_repair_that_is_suggested_for_long_rows_can_be_made(container, cli):
    container.make()
    last_line = cli("scan", "data", "--max-len", 48, *FLAGS).out.splitlines()[-1]
    command = last_line.removeprefix("next: tokshard ").partition("#")[0].split()
    assert cli(*command, "--in-place").status == 0
    assert max(map(len, container.read("data"))) <= 48


@containers("arrow", "parquet", "mds")
def test_a_row_of_a_table_is_never_edited(container):
    """Its other columns would no longer describe it."""
    container.make(spoilt(DOCS, 40))
    assert "row" in declined(bad_tokens="drop-token")
    container.make()
    assert "row" in declined(max_len=48, too_long="truncate")


@every_container
@pytest.mark.parametrize("range_bytes", [100, 4096])
def test_ranges_do_not_change_the_result(container, range_bytes, monkeypatch):
    docs = spoilt([*DOCS[:9], [7, *[0] * 2048, EOT], DOCS[3], DOCS[9][:-1], *DOCS[10:24]], 0, 12)
    container.make(docs, files=1)
    whole = scan(deep=True, max_len=40)
    assert {"out-of-vocab", "too-long"} <= {each.rule for each in whole.findings}
    monkeypatch.setattr("tokshard.scanner.shards.RANGE_BYTES", range_bytes)
    assert scan(deep=True, max_len=40) == whole


@pytest.mark.parametrize("write_table", [stored.write_arrow, stored.write_parquet])
def test_batches_do_not_change_the_result(write_table):
    docs = spoilt([*DOCS[:10], [], [], DOCS[3], DOCS[10][:-1], *DOCS[11:], []], 0, 20)
    results = []
    for rows in 1000, 1, 10, 11:
        report = scan(write_table("a.bin", stored.token_table(docs), rows), deep=True)
        places = [
            (each.rule, each.count, [(at.document, at.token_offset) for at in each.examples])
            for each in report.findings
        ]
        results.append((report.shards, places))
    assert {"out-of-vocab", "empty-document"} <= {rule for rule, *_ in places}
    assert results == results[:1] * 4


@every_format
def test_the_scan_cache(container):
    container.make(spoilt(DOCS, 40))
    for path in Path("data").iterdir():
        os.utime(path, (1e9, 1e9))
    first, second = (scan(scan_cache="cache") for _ in range(2))
    assert [each.cached for each in (*first.shards, *second.shards)] == [False] * 3 + [True] * 3
    assert first.findings == second.findings == scan().findings != ()
    container.make(spoilt(DOCS, 70))
    assert scan(scan_cache="cache").findings == scan().findings != first.findings


@every_format
def test_a_manifest(container, cli):
    container.make()
    assert cli("manifest", "data", "--out", "set.json", *FLAGS).status == 0
    assert scan(manifest="set.json").findings == ()
    paths = container.make([*DOCS[:40], [DOCS[40][0] ^ 1, *DOCS[40][1:]], *DOCS[41:]])
    assert scan().findings == ()
    assert [(each.path, each.severity) for each in scan(manifest="set.json").findings] == [
        (paths[1], "error")
    ]


@every_format
def test_copies_of_rows_and_of_shards(container):
    container.make([*DOCS[:60], *DOCS[:30]])
    assert "duplicate-shard" in dict(rules_of(scan()))
    container.make([*DOCS[:60], *DOCS[10:40]])
    assert [rule for rule, _ in rules_of(scan(deep=True))] == ["duplicate-documents"]
    assert tokshard.convert("data", to="parquet", out="out", dedup=True, **STATED).duplicates == 30
    assert from_parquet("out") == DOCS[:60]


@pytest.mark.slow
@every_format
def test_a_tokenizer_reads_the_rows(container, cli):
    gpt2 = writer("gpt2")
    [path] = container.make(gpt2.documents(PROSE[:12]), files=1)
    report = tokshard.scan("data", tokenizer=gpt2.name)
    assert (report.findings, report.texts_checked) == ((), 1)
    assert PROSE[3].splitlines()[0] in cli("show", path, "--doc", 3, "--tokenizer", gpt2.name).out


@every_format
@pytest.mark.usefixtures("_any_chunks")
def test_a_conversion(container):
    container.make()
    readers = {
        "parquet": lambda path: stored.read_parquet(path)["input_ids"].to_pylist(),
        "megatron": read_megatron,
        "llmc": lambda path: [[*text, EOT] for text in texts(read_llmc(path), "start")],
        "datatrove": formats.read_datatrove,
    }
    for target, read in readers.items():
        report = tokshard.convert("data", to=target, out=target, **STATED)
        assert [row for shard in report.shards for row in read(shard.path)] == DOCS
        others = ("text",) if container.format in ("arrow", "parquet") else ()
        assert (report.documents, report.left_behind) == (90, others)


@every_format
def test_the_splits_of_a_conversion_are_named_alike(container):
    container.make(DOCS[:80], "data/train"), container.make(DOCS[80:], "data/test", files=1)
    test, train = sorted(
        each.path for each in tokshard.convert("data", to="parquet", out="out", **STATED).shards
    )
    assert test.replace("_test_", "_train_") == train
    assert from_parquet("out") == DOCS[80:] + DOCS[:80]


@every_format
def test_a_shuffle(container):
    container.make()
    for out in "once", "again":
        tokshard.convert("data", to="parquet", out=out, shuffle=3, shard_tokens=1000, **STATED)
    assert from_parquet("once") == from_parquet("again") != DOCS
    assert Counter(map(tuple, from_parquet("once"))) == Counter(map(tuple, DOCS))


@every_format
def test_damage_is_not_converted(container):
    cut(container.make()[1], 10)
    with pytest.raises(tokshard.TokshardError, match="truncated"):
        tokshard.convert("data", to="parquet", out="out", **STATED)
    assert snapshot("out") == {}


@every_container
def test_an_empty_file_and_an_error_page(container):
    paths = container.make()
    write(paths[0], b""), write(paths[2], b"<html>Not found, try again</html>")
    findings = [(each.path, each.rule, each.severity) for each in scan().findings]
    assert findings == [(paths[0], "empty-shard", "error"), (paths[2], "not-token-data", "error")]


@pytest.mark.slow
@every_format
def test_at_a_url(container, store, cli):
    paths = container.make(spoilt(DOCS, 40))
    cut(paths[2], 10)
    url = store.upload("data")
    here, there = scan().to_dict(), scan(url).to_dict()
    assert [each["rule"] for each in here["findings"]] == ["out-of-vocab", "truncated"]
    assert json.dumps(there).replace(url, "data") == json.dumps(here)
    shown = cli("show", paths[0].replace("data", url, 1), "--doc", 17, "--json")
    assert json.loads(shown.out)["excerpts"][0]["ids"] == DOCS[17]


@every_format
def test_a_conversion_from_a_url(container, web):
    container.make()
    tokshard.convert(web.upload("data"), to="parquet", out="out", **STATED)
    assert from_parquet("out") == DOCS


@containers("arrow", "litdata", "mds-zstd")
def test_a_file_that_was_not_uploaded(container, web):
    os.remove(lost := container.make()[1])
    assert os.path.basename(lost) in only(scan(web.upload("data")), "missing-data").message


@pytest.mark.slow
def test_on_a_cluster(tmp_path_factory, monkeypatch):
    for seed, (name, container) in enumerate(CONTAINERS.items()):
        cut(container.make(spoilt(documents(90, seed), 40), f"data/{name}")[2], 10)
    monkeypatch.setattr("tokshard.scanner.shards.RANGE_BYTES", 2048)
    with running_cluster(tmp_path_factory.mktemp("dask"), workers=1) as cluster:
        report = scan(client=cluster.client)
    assert Counter(each.rule for each in report.findings) == {"out-of-vocab": 7, "truncated": 7}
    assert report == scan()


def test_other_formats_import_no_pyarrow():
    write_llmc("data/a/a.bin", flat(DOCS)), write_megatron("data/b/b.bin", documents(seed=1))
    script = (
        "import sys, tokshard; report = tokshard.scan('data', vocab=50257, deep=True);"
        "print(report.totals.shards, [name for name in sys.modules if 'pyarrow' in name])"
    )
    assert python("-c", script).stdout == "2 []\n"


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("arrow", "pyarrow", "arrow"),
        ("feather", "pyarrow", "arrow"),
        ("parquet", "pyarrow", "arrow"),
        ("litdata-zstd", ZSTD, "zstd"),
        ("mds-zstd", ZSTD, "zstd"),
    ],
)
def test_a_missing_extra_is_named(name, module, extra, monkeypatch, cli):
    CONTAINERS[name].make(), write_llmc("data/train.bin", flat(documents(seed=1)))
    monkeypatch.setitem(sys.modules, module, None)
    report = scan()
    assert (len(report.passed_over), report.totals.shards) == (3, 1)
    assert f"pip install '.[{extra}]'" in cli("scan", "data", *FLAGS).out
    assert not scan(strict=True).ok
    os.remove("data/train.bin")
    assert f"pip install '.[{extra}]'" in refusal()


@containers("litdata", "mds")
def test_plain_chunks_need_no_extra(container, monkeypatch):
    container.make(spoilt(DOCS, 40))
    for module in "pyarrow", ZSTD:
        monkeypatch.setitem(sys.modules, module, None)
    assert repaired(container.read) == without(DOCS, 40)
    with pytest.raises(tokshard.TokshardError, match=r"needs pyarrow.*\[arrow\]"):
        tokshard.convert("out", to="parquet", out="converted", vocab=VOCAB)
