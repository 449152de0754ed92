import json
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokshard
from tests.readers import read_llmc, read_megatron, read_raw, read_sentences, snapshot, texts
from tests.writers import (
    EOT,
    VOCAB,
    cut,
    documents,
    flat,
    start_of,
    words,
    write_llmc,
    write_megatron,
    write_raw,
)

DOCS, BARE = documents(), documents(after=[])
OPENED = documents(before=[EOT], after=[])
USUAL_POSITION = {"llmc": "start", "megatron": "end", "raw": "end"}


def convert(paths="in", out="out", **options):
    report = tokshard.convert(paths, out=out, **options)
    assert sorted(map(str, Path(out).glob("*.bin"))) == sorted(
        shard.path for shard in report.shards
    )
    return report, [shard.path for shard in report.shards]


def read_texts(report, position):
    if report.format == "megatron":
        docs = [doc for shard in report.shards for doc in read_megatron(shard.path)]
        assert all(doc[0 if position == "start" else -1] == EOT for doc in docs)
        return [[token for token in doc if token != EOT] for doc in docs]
    read = (
        read_llmc
        if report.format == "llmc"
        else lambda path: read_raw(path, report.shards[0].dtype)
    )
    return texts([token for shard in report.shards for token in read(shard.path)], position)


HOPS = st.fixed_dictionaries(
    {"to": st.sampled_from([*USUAL_POSITION])},
    optional={
        "shard_tokens": st.integers(8, 200),
        "eot_position": st.sampled_from(["start", "end"]),
        "shuffle": st.integers(0, 9),
        "wide": st.booleans(),
    },
)


@settings(max_examples=100)
@given(
    bare=st.lists(st.lists(st.integers(1, EOT - 1), max_size=30), min_size=1, max_size=12),
    hops=st.lists(HOPS, min_size=1, max_size=4),
    chunk=st.sampled_from([5, 64, 1 << 20]),
)
def test_round_trips_keep_every_document(bare, hops, chunk):
    # A stream that starts and ends with the delimiter does not show which side it is on.
    bare = [[7, *doc] if doc else doc for doc in bare]
    shutil.rmtree("work", ignore_errors=True)
    write_megatron("work/0/a.bin", [[*doc, EOT] for doc in bare])
    dtype = None
    with (
        mock.patch("tokshard.tokens.source.CHUNK_TOKENS", chunk),
        mock.patch("tokshard.core.rows.BATCH_DOCUMENTS", chunk),
    ):
        for number, hop in enumerate(map(dict, hops)):
            wide = {"megatron": "int32"}.get(hop["to"], "uint32")
            to_dtype = wide if hop.pop("wide", False) else "uint16"
            stated = {"eot": EOT, "dtype": dtype, "ignore": "eot-absent"}
            report, _ = convert(
                f"work/{number}", f"work/{number + 1}", to_dtype=to_dtype, **stated, **hop
            )
            result = read_texts(report, hop.get("eot_position", USUAL_POSITION[hop["to"]]))
            assert sorted(result) == sorted(bare) if "shuffle" in hop else result == bare
            assert report.documents == len(bare)
            bare, dtype = result, to_dtype
            if hop["to"] != "megatron" and [] in (bare[0], bare[-1]):
                return


@pytest.mark.usefixtures("_any_chunks")
class TestConventions:
    def test_to_llmc(self):
        write_megatron("in/web_text_document.bin", DOCS, "int32")
        _, paths = convert(to="llmc", vocab=VOCAB)
        assert paths == ["out/web_text_train_000000.bin"]
        assert Path(paths[0]).read_bytes() == write_llmc("expected", flat(OPENED)).read_bytes()

    def test_llmc_shards_are_cut_at_an_exact_count(self):
        write_raw("in/val.bin", flat(DOCS))
        _, paths = convert(to="llmc", vocab=VOCAB, shard_tokens="0.5k", name="web")
        assert paths == [f"out/web_val_{n:06}.bin" for n in range(4)]
        assert [*map(read_llmc, paths)] == [
            p.tolist() for p in np.split(flat(OPENED), [500, 1000, 1500])
        ]

    def test_to_megatron_joins_what_llmc_cut_and_keeps_validation_apart(self):
        names = "x_val_000000", "x_train_000001", "x_train_000002", "x_train_000003"
        for name, part in zip(names, np.split(flat(OPENED), [500, 1000, 1500]), strict=True):
            write_llmc(f"in/{name}.bin", part)
        report, paths = convert(to="megatron", vocab=VOCAB)
        assert (paths, report.joined, report.fragments) == (
            ["out/x_train.bin", "out/x_val.bin"],
            2,
            1,
        )
        n = next(n for n in range(50) if start_of(OPENED, n + 1) > 500)
        kept = 500 - start_of(OPENED, n) - 1
        write_megatron("expected/x_val.bin", [*DOCS[:n], [*BARE[n][:kept], EOT]])
        write_megatron("expected/x_train.bin", [DOCS[n][kept:], *DOCS[n + 1 :]])
        assert snapshot("out", hidden=True) == snapshot("expected")

    @pytest.mark.parametrize("mishap", ["gap", "repaired cut"])
    def test_a_fragment_is_never_glued_to_another_document(self, mishap):
        parts = np.split(flat(OPENED), [600, 1200])
        paths = [write_llmc(f"in/t_{n}.bin", part) for n, part in enumerate(parts)]
        if mishap == "gap":
            paths[1].unlink()
        else:
            cut(paths[1], 300)
            assert tokshard.repair(paths[1], vocab=VOCAB, allow_loss=True, in_place=True).ok
        report, [path] = convert(to="megatron", vocab=VOCAB)
        spelt = [" ".join(map(str, doc)) for doc in BARE]
        assert report.fragments == 1
        assert all(
            any(" ".join(map(str, doc[:-1])) in whole for whole in spelt)
            for doc in read_megatron(path)
        )

    @pytest.mark.parametrize("shuffle", [None, 1])
    def test_sentences_and_empty_documents_survive(self, shuffle):
        docs = [[doc[:3], doc[3:9], doc[9:]] if n % 9 else [] for n, doc in enumerate(BARE)]
        indices = np.cumsum([0, *map(len, docs)])
        write_megatron("in/a.bin", [part for doc in docs for part in doc], document_indices=indices)
        _, paths = convert(to="megatron", to_dtype="int32", shard_tokens=300, shuffle=shuffle)
        result = [doc for path in paths for doc in read_sentences(path)]
        assert (sorted(result), result == docs) == (sorted(docs), shuffle is None)
        assert all(0 < os.path.getsize(path) <= 4 * 300 for path in paths)

    def test_keep_leaves_the_stream_as_it_is(self):
        tokens = flat(OPENED)[5:]
        write_llmc("in/a.bin", tokens)
        _, [path] = convert(to="raw", eot_position="keep")
        assert read_raw(path) == tokens.tolist()
        _, [path] = convert(to="megatron", eot_position="keep", eot=EOT, out="pairs")
        assert read_megatron(path) == [OPENED[0][5:], *OPENED[1:]]

    def test_a_name_merges_series(self):
        write_megatron("in/a.bin", DOCS), write_llmc("in/b.bin", flat(OPENED), "uint32")
        assert len(convert(to="megatron", eot=EOT)[1]) == 2
        _, [path] = convert(to="megatron", eot=EOT, name="all", out="merged")
        assert (path, read_megatron(path)) == ("merged/all.bin", DOCS * 2)


@pytest.mark.parametrize(
    ("sources", "options", "results"),
    [
        (("train/part", "val/part"), {"to": "megatron"}, ("part", "part_val")),
        (("train/0", "validation/0"), {"to": "raw", "name": "x"}, ("x", "x_val")),
        (("train/a/p", "test/a/p"), {"to": "llmc"}, ("p_train_000000", "p_test_000000")),
        (("x_train", "x_dev"), {"to": "llmc"}, ("x_train_000000", "x_dev_000000")),
        (("web", "web.eval"), {"to": "raw", "name": "all"}, ("all", "all_eval")),
        (("a/p", "dev/p"), {"to": "raw", "name": "dev"}, ("dev", "dev_dev")),
        (("web", "web.eval"), {"to": "raw"}, ("web", "web.eval")),
        (("train/dev_docs", "val/dev_docs"), {"to": "raw"}, ("dev_docs", "dev_docs_val")),
        (("val/eval", "test/eval"), {"to": "megatron"}, ("eval_val", "eval_test")),
        (("train/c_test", "test/c_test"), {"to": "raw"}, ("c_test_train", "c_test")),
        (("web/a", "unit_test/a"), {"to": "llmc"}, ("a_train_000000", "a_test_000000")),
        (("web/a", "unit_test/b"), {"to": "llmc"}, ("a_train_000000", "b_train_000000")),
        (("train/train", "val/val"), {"to": "llmc"}, ("train_train_000000", "val_val_000000")),
        (("a", "dev_docs"), {"to": "llmc"}, ("a_train_000000", "dev_docs_train_000000")),
    ],
)
def test_what_a_scan_takes_for_validation_is_not_merged_into_training(sources, options, results):
    for source, docs in zip(sources, (DOCS[:40], DOCS[40:]), strict=True):
        write_megatron(f"in/{source}.bin", docs)
    report, _ = convert(**options)
    assert {shard.path: shard.tokens for shard in report.shards} == {
        f"out/{results[0]}.bin": len(flat(DOCS[:40])),
        f"out/{results[1]}.bin": len(flat(DOCS[40:])),
    }


def test_a_document_that_spans_whole_shards():
    bare = [*BARE[:30], words(2000).tolist(), *BARE[30:]]
    tokens = flat([EOT, *doc] for doc in bare)
    for number, start in enumerate(range(0, len(tokens), 500)):
        write_llmc(f"in/t_{number}.bin", tokens[start : start + 500])
    _, [path] = convert(to="megatron", eot=EOT)
    assert read_megatron(path) == [[*doc, EOT] for doc in bare]


def test_a_seed_gives_one_order():
    write_megatron("in/a.bin", DOCS)
    orders = [
        read_megatron(convert(to="megatron", shuffle=seed, out=f"o{n}")[1][0])
        for n, seed in enumerate([1, 1, 2])
    ]
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (
            lambda: cut(write_llmc("in/a.bin", flat(OPENED)), 9),
            {"eot": EOT},
            "tokshard repair in --eot",
        ),
        (
            lambda: cut(write_llmc("in/a.bin", flat(OPENED)), 9),
            {"ignore": "truncated"},
            "truncated",
        ),
        (lambda: write_llmc("in/a.bin", flat(OPENED)), {"vocab": 50304}, "--eot ID"),
        (lambda: write_megatron("in/a.bin", BARE), {"to": "llmc"}, "--eot ID"),
        (lambda: write_megatron("in/a.bin", DOCS), {"to_dtype": "int16"}, "do not fit int16"),
        (lambda: write_megatron("in/a.bin", DOCS), {"to_dtype": "uint32"}, "not uint32"),
        (
            lambda: write_megatron("in/a_label.bin", [[-100, 7]], "int32"),
            {"to": "llmc", "eot": "none"},
            "do not fit",
        ),
        (lambda: write_megatron("in/a.bin", DOCS[:2], modes=[0, 1]), {"to": "raw"}, "image data"),
        (
            lambda: (
                write_megatron("in/a.bin", DOCS[:2], modes=[0, 1]),
                write_megatron("in/b.bin", [DOCS[0], [2**30]], "int32", modes=[0, 1]),
            ),
            {"name": "both"},
            "image data",
        ),
        (lambda: write_megatron("in/a.bin", DOCS), {"to": "llmc", "shard_tokens": "3G"}, "at most"),
        (lambda: write_megatron("in/a.bin", DOCS), {"shard_tokens": "lots"}, "such as 100M"),
        (lambda: write_megatron("in/a.bin", DOCS), {"name": "../x"}, "plain file name"),
        (lambda: write_megatron("in/a.bin", DOCS), {"out": "in"}, "never overwritten"),
        (lambda: write_megatron("in/a.bin", DOCS), {"out": "in/a.idx"}, "not a folder"),
    ],
)
def test_refusals_write_nothing(make, options, message):
    make()
    before = snapshot(hidden=True)
    with pytest.raises(tokshard.TokshardError, match=message):
        tokshard.convert("in", **{"to": "megatron", "out": "out"} | options)
    assert (snapshot(hidden=True), os.listdir()) == (before, ["in"])


def test_the_command(cli):
    write_megatron("in/a.bin", DOCS)
    result = cli(
        "convert", "in", "--to", "llmc", "--out", "out", "--shard-tokens", "100M", "--json"
    )
    assert (result.status, json.loads(result.out)["documents"]) == (0, 50)
    cut("in/a.bin", 2)
    assert cli("convert", "in", "--to", "llmc", "--out", "other").status == 1


@pytest.mark.parametrize("how", [{"in_place": True}, {"out": "fixed"}])
def test_a_repaired_cut_in_the_largest_shard(how):
    (
        write_llmc("in/t_2.bin", flat(OPENED)[1200:]),
        cut(write_llmc("in/t_1.bin", flat(OPENED)[:1200]), 200),
    )
    tokshard.repair("in/t_1.bin", vocab=VOCAB, allow_loss=True, **how)
    source = how.get("out", "in")
    write_llmc(f"{source}/t_2.bin", flat(OPENED)[1200:])
    report, _ = convert(source, to="megatron", vocab=VOCAB)
    assert (report.joined, report.fragments) == (0, 1)
    with pytest.raises(tokshard.TokshardError, match="--eot ID"):
        tokshard.convert(source, to="llmc", out="unsure", vocab=50304)


def test_an_unfinished_document_is_not_joined_to_the_next_shard():
    for number, tokens in enumerate([flat(DOCS)[:-7], flat(DOCS[:40]), flat(DOCS[:30])]):
        write_raw(f"in/p_{number}.bin", tokens)
    report, _ = convert(to="megatron", vocab=VOCAB)
    assert (report.documents, report.joined, report.fragments) == (120, 0, 1)


def test_a_delimiter_on_both_sides_stays_so():
    docs = documents(before=[EOT])
    write_megatron("in/a.bin", docs)
    assert read_llmc(convert(to="llmc", eot=EOT, bos=EOT)[1][0]) == flat(docs).tolist()


@pytest.mark.parametrize("to", ["megatron", "datatrove", "olmo"])
def test_without_a_delimiter_a_shard_is_one_document(to):
    write_llmc("a.bin", np.arange(5000) % 997)
    tokshard.convert("a.bin", to=to, out="out", eot="none")
    with tokshard.open("out") as shard:
        assert [*map(len, shard.documents)] == [5000]


class TestLabelsStayInStep:
    INPUTS = ([EOT], *([EOT, 5 + n, 6, 7, 8, 9][: 4 + n % 3] for n in range(30)))

    def write_set(self, labels):
        write_megatron("in/a_text_document.bin", self.INPUTS, "int32")
        write_megatron("in/a_label_document.bin", labels, "int32")

    def test_their_delimiter_moves_with_that_of_the_inputs(self):
        self.write_set(self.INPUTS)
        tokshard.convert("in", to="megatron", out="out", eot=EOT)
        moved = [[*row[1:], EOT] for row in self.INPUTS]
        assert read_megatron("out/a_label_document.bin") == moved
        assert read_megatron("out/a_text_document.bin") == moved

    @pytest.mark.parametrize("masked", [range(3, 4), range(31)], ids=["one row", "every row"])
    def test_a_masked_one_cannot_move(self, masked):
        labels = [[-100, *row[1:]] if n in masked else row for n, row in enumerate(self.INPUTS)]
        self.write_set(labels)
        with pytest.raises(tokshard.TokshardError, match="--eot-position keep"):
            tokshard.convert("in", to="megatron", out="out", eot=EOT)
        tokshard.convert("in", to="megatron", out="out", eot=EOT, eot_position="keep")
        assert read_megatron("out/a_label_document.bin") == labels
