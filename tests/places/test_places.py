import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import ROOT
from tests.readers import read_megatron
from tests.writers import (
    EOT,
    VOCAB,
    documents,
    flat,
    patch,
    start_of,
    write,
    write_llmc,
    write_megatron,
)
from tokshard import TokshardError

HIT = [*range(3, 200, 17)]
BOS = 50255


def lines(path="p.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


# What happens to a document, the token in it that is the place, and the settings.
FAULTS = {
    "out-of-vocab": (lambda doc: [doc[0], 60000, *doc[1:]], 1, {}),
    "zero-fill": (lambda doc: [doc[0], *[0] * 2100, *doc[1:]], 1, {}),
    "constant-run": (lambda doc: [doc[0], *[50001] * 2100, *doc[1:]], 1, {}),
    "repetition": (lambda doc: [doc[0], *[50001, 50002] * 50, *doc[1:]], 1, {"deep": True}),
    "eot-missing": (lambda doc: doc[:-1], -1, {}),
    "eot-inside": (lambda doc: [doc[0], EOT, *doc[1:]], 1, {}),
    "empty-document": (lambda _: [EOT], 0, {}),
    "too-long": (lambda doc: doc[:-1] * 100 + [EOT], 0, {"max_len": 450}),
    "bos-missing": (lambda doc: doc[1:], 0, {"bos": BOS}),
    "bos-doubled": (lambda doc: [BOS, *doc], 1, {"bos": BOS}),
    "duplicate-documents": (lambda _: documents(200)[0], 0, {"deep": True}),
}


@pytest.mark.usefixtures("_any_chunks")
@pytest.mark.parametrize(
    ("rule", "is_indexed"),
    [(rule, True) for rule in FAULTS] + [(rule, False) for rule in FAULTS if "eot" not in rule],
)
def test_every_place_is_listed(rule, is_indexed):
    change, within, stated = FAULTS[rule]
    docs = documents(200, before=[BOS] * ("bos" in stated))
    docs = [change(doc) if number in HIT else doc for number, doc in enumerate(docs)]
    write_megatron("a.bin", docs) if is_indexed else write_llmc("a.bin", flat(docs))
    tokshard.scan("a.bin", vocab=VOCAB, eot=EOT, places="p.jsonl", **stated)
    listed = sorted(
        (each["document"], each["token_offset"]) for each in lines() if each["rule"] == rule
    )
    assert listed == [(n, start_of(docs, n) + within % len(docs[n])) for n in HIT]


def test_every_row_of_labels_is_listed():
    docs = documents(200)
    write_megatron("a_input_ids.bin", docs, "int32")
    labels = [[-100] * len(doc) if n in HIT else [-100, *doc[1:]] for n, doc in enumerate(docs)]
    write_megatron("a_labels.bin", labels, "int32")
    tokshard.scan(".", vocab=VOCAB, places="p.jsonl")
    assert [(each["rule"], each["document"]) for each in lines()] == [
        ("all-masked", n) for n in HIT
    ]
    tokshard.convert(".", to="megatron", out="out", drop="p.jsonl", vocab=VOCAB)
    assert read_megatron("out/a_input_ids.bin") == [d for n, d in enumerate(docs) if n not in HIT]


@pytest.mark.parametrize(
    "folder", sorted((ROOT / "fixtures/damaged").iterdir()), ids=lambda f: f.name
)
def test_each_rule_has_as_many_lines_as_it_counts(folder, cli, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, "set", symlinks=True))
    stated = [] if Path("tokshard.toml").exists() else [".", "--vocab", VOCAB, "--eot", EOT]
    findings = json.loads(cli("scan", *stated, "--json", "--places", "../p.jsonl").out)["findings"]
    for finding in findings:
        own = [
            e
            for e in lines("../p.jsonl")
            if (e["rule"], e["path"]) == (finding["rule"], finding["path"])
        ]
        shown = {each["token_offset"] for each in finding["examples"]}
        assert shown <= {each["token_offset"] for each in own}
        has_places = shown - {None} and finding["rule"] not in (
            "serialized-text",
            "tokenizer-mismatch",
        )
        assert len(own) == finding["count"] if has_places else own


class TestDropping:
    @pytest.fixture(autouse=True)
    def _listed(self):
        self.docs = documents(200)
        for number in HIT:
            self.docs[number][1] = 60000
        tokens = np.roll(flat(self.docs), 1)
        cut = start_of(self.docs, HIT[8]) + 2  # that document begins in the first shard
        write_llmc("data/t_0.bin", tokens[:cut])
        write_llmc("data/t_1.bin", tokens[cut:])
        tokshard.scan("data", vocab=VOCAB, places="p.jsonl")

    def convert(self, folder="data"):
        report = tokshard.convert(folder, to="megatron", out="out", drop="p.jsonl", vocab=VOCAB)
        return report.dropped, read_megatron("out/t.bin")

    @pytest.mark.parametrize("folder", ["data", "moved"])
    def test_the_list_takes_out_the_damage_that_it_names(self, folder):
        Path("data").rename(folder)
        assert self.convert(folder) == (
            len(HIT),
            [d for n, d in enumerate(self.docs) if n not in HIT],
        )

    def test_a_changed_copy_is_refused(self):
        shutil.copytree("data", "copy")
        patch("copy/t_1.bin", 2000, b"\1\1")
        with pytest.raises(TokshardError, match=r"other bytes: copy/t_1\.bin differs"):
            self.convert("copy")

    def test_damage_that_stays_is_refused(self):
        write("p.jsonl", "".join(Path("p.jsonl").read_text().splitlines(True)[1:]).encode())
        with pytest.raises(TokshardError, match="out-of-vocab"):
            self.convert()

    def test_a_list_from_other_bytes_is_refused(self):
        patch("data/t_1.bin", 2000, b"\1\1")
        with pytest.raises(TokshardError, match=r"other bytes: data/t_1\.bin has changed"):
            self.convert()
        assert not Path("out").exists()

    @pytest.mark.parametrize(
        ("line", "cause"),
        [
            ('{"path": "data/t_0.bin", "document": 150}', "has no document 150"),
            ('{"path": "data/t_0.bin", "token_offset": 99999999}', "has no token"),
            ('{"path": "data/t_0.bin", "document": "1"}', "line 13 is not a place"),
            ('{"path": "gone.bin", "document": 1}', "gone.bin is not here"),
            ('{"path": "data/t_0.bin", "document": 1, "version": 2}', "newer tokshard"),
        ],
    )
    def test_a_bad_line_is_named(self, line, cause):
        write("p.jsonl", Path("p.jsonl").read_bytes() + line.encode())
        with pytest.raises(TokshardError, match=cause):
            self.convert()

    def test_a_line_by_hand_needs_only_a_document(self):
        write(
            "p.jsonl", Path("p.jsonl").read_bytes() + b'\r\n{"path": "data/t_0.bin", "document": 1}'
        )
        assert self.convert()[1] == [d for n, d in enumerate(self.docs) if n not in (1, *HIT)]


@pytest.mark.parametrize("opens", [0, 1])
@pytest.mark.parametrize("shard", [0, 1, 2])
def test_a_document_is_dropped_whole_from_shards_of_any_size(opens, shard):
    docs = documents(30)
    start, tokens = start_of(docs, 5), np.roll(flat(docs), opens)
    for number, part in enumerate(np.split(tokens, [start + 5, start + 12])):
        write_llmc(f"data/t_{number}.bin", part)
    place = {"path": f"data/t_{shard}.bin", "token_offset": 2 + start * (shard == 0)}
    tokshard.convert(
        "data", to="megatron", out="out", drop=write("p", json.dumps(place).encode()), vocab=VOCAB
    )
    assert read_megatron("out/t.bin") == docs[:5] + docs[6:]


def test_equal_shards_of_a_moved_set_are_both_cleaned():
    docs = documents(9)
    for folder in "xy":
        write_megatron(f"data/{folder}/a.bin", docs)
    tokshard.grep(paths="data", ids=docs[4][:5], places="p.jsonl")
    Path("data").rename("moved")
    report = tokshard.convert("moved", to="megatron", out="out", drop="p.jsonl")
    assert (report.documents, report.dropped_places) == (16, {"grep": 2})
