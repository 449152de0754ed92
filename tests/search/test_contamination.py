# ruff: noqa: RUF001
import csv
import io
import json
import random
import re
import textwrap
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tokshard
from tests import container_writers as containers
from tests.conftest import only
from tests.readers import read_megatron, snapshot
from tests.text.corpus import ASIAN, NAMES, PROSE, writer
from tests.writers import EOT, flat, write, write_llmc, write_megatron

_WORDS = sorted({*re.findall(r"[a-z]{2,9}", " ".join(PROSE))})
_GERMAN = ["größer", "über", "Äpfel", "schön", "Straße", "müssen", "fünf", "zwölf", "Käse"] * 9
_CHARACTERS = sorted({each for each in "".join(ASIAN) if "一" <= each <= "鿿"})
_CYRILLIC = [*map(chr, range(0x430, 0x450))]
STATED = {"tokenizer": "gpt2", "ignore": ["tokenizer-mismatch", "serialized-text"]}


def question(rng, language="English"):
    """As long as those of GSM8K, and made of the words of the text around them."""
    if language == "Chinese":
        return "".join(
            "".join(rng.choices(_CHARACTERS, k=rng.randint(6, 14))) + rng.choice("，。？")
            for _ in range(5)
        )
    words = {
        "English": _WORDS,
        "German": _GERMAN + _WORDS[:200],
        "Russian": ["".join(rng.choices(_CYRILLIC, k=rng.randint(2, 9))) for _ in range(99)],
    }[language]
    sentences = (
        " ".join([*rng.choices(words, k=rng.randint(7, 14)), str(rng.randrange(99))])
        for _ in range(rng.randint(2, 5))
    )
    return (
        rng.choice([". ", ", ", '? "', ".\n"]).join(each.capitalize() for each in sentences) + "?"
    )


ALTERATIONS = {
    "upper case": str.upper,
    "lower case": str.lower,
    "spacing": lambda text: re.sub(r"([.,?，。])", r" \1", text).replace(" ", "  "),
    "punctuation": lambda text: re.sub(r"[.,?，。]", " —", text).replace('"', "“"),
    "a prefix": lambda text: f"Question 12:{text}",
    "JSON escapes": lambda text: json.dumps({"question": text}),
    "line breaks": lambda text: textwrap.fill(text, 30),
    "composition": lambda text: unicodedata.normalize("NFD", text),
}


def prose(rng):
    text = rng.choice(PROSE)
    return text[(start := rng.randrange(len(text) - 500)) : start + rng.randint(50, 500)]


def write_items(path, items):
    Path(path).write_text(
        "".join(json.dumps({"question": each, "answer": "42"}) + "\n" for each in items)
    )
    return path


def write_texts(path, texts, name="tiktoken"):
    return write_megatron(path, writer(name).documents(texts), "int32")


def places(path="p.jsonl"):
    lines = map(json.loads, Path(path).read_text().splitlines())
    return [line for line in lines if line["rule"] == "contamination"]


def found_items(paths, items, **stated):
    report = tokshard.scan(
        paths, benchmark=write_items("b.jsonl", items), places="p.jsonl", **STATED | stated
    )
    return report, [(each["document"], each["item"]) for each in places()]


def test_500_altered_items_are_found_and_500_others_are_not():
    rng, languages = random.Random(0), ["English"] * 4 + ["German", "Russian", "Chinese"]
    items = [question(rng, languages[n % 7]) for n in range(1000)]
    alterations = [*ALTERATIONS.values()]
    texts = [
        f"{prose(rng)} {alterations[n % 8](item)} {prose(rng)}"
        for n, item in enumerate(items[:500])
    ]
    write_llmc("a.bin", np.roll(flat(writer("tiktoken").documents(texts)), 1))
    report, pairs = found_items("a.bin", items)
    assert pairs == [(n, n) for n in range(500)]
    [totals] = report.to_dict()["benchmarks"]
    assert (totals["found"], totals["absent"], totals["too_short"]) == (500, 500, 0)
    assert only(report, "contamination").count == 500


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_family_of_tokenizers(name):
    rng = random.Random(1)
    items = [question(rng) for _ in range(6)]
    write_texts("a.bin", [prose(rng), prose(rng) + items[4].upper(), prose(rng)], name)
    assert found_items("a.bin", items, tokenizer=writer(name).name)[1] == [(1, 4)]


def letters(rng, count):
    return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=count))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(32))
def test_coverage_is_exact_wherever_the_shards_and_windows_are_cut(seed, monkeypatch):
    """Of 400 letters, one document has runs of 47, 153 and 46, and another has the other half."""
    rng = random.Random(seed)
    for name, sizes in {
        "haystack.RANGE_TOKENS": (50, 333),
        "haystack.RANGE_HITS": (3, 1 << 19),
        "haystack.CHUNK_TOKENS": (7, 99),
        "searcher.WINDOW_TOKENS": (1, 5, 4096),
    }.items():
        monkeypatch.setattr(f"tokshard.search.{name}", rng.choice(sizes))
    item = letters(rng, 400)
    texts = [letters(rng, seed), f"0{item[:47]}0{item[100:253]}0{item[300:346]}0", f"0{item[201:]}"]
    tokens = np.roll(flat(writer("tiktoken").documents(texts)), 1)
    for number, part in enumerate(np.split(tokens, sorted(rng.sample(range(20, 260, 20), 2)))):
        write_llmc(f"data/t_{number}.bin", part)
    report, _ = found_items("data", [item])
    assert ([each["coverage"] for each in places()], report.benchmarks[0].found) == ([0.5], 1)
    found_items("data", [item], benchmark_coverage="40%")
    assert [each["coverage"] for each in places()] == [0.5, 0.497]


def test_an_instruction_that_all_items_share_does_not_count():
    rng = random.Random(2)
    instruction = " ".join(question(rng) for _ in range(3))
    own = [question(rng) for _ in range(30)]
    write_texts("a.bin", [instruction, prose(rng) + own[7], f"{instruction} What is six?"])
    report, pairs = found_items(
        "a.bin", [f"{instruction}\n{each}" for each in [*own, "What is two and two?"]]
    )
    [totals] = report.benchmarks
    assert (pairs, totals.found, totals.absent, totals.too_short) == ([(1, 7)], 1, 29, 1)


def test_variants_of_one_question_do_not_hide_it():
    rng = random.Random(7)
    item = question(rng)
    write_texts("a.bin", [prose(rng), prose(rng) + item.upper() + prose(rng)])
    assert found_items("a.bin", [*(f"{item} Take {n} steps." for n in range(6)), item])[1] == [
        (1, 6)
    ]


def test_equal_items_are_all_found():
    rng = random.Random(3)
    item = question(rng)
    write_texts("a.bin", [prose(rng), item])
    assert found_items("a.bin", [item] * 9 + [question(rng)])[1] == [(1, n) for n in range(9)]


def test_a_benchmark_of_nothing_but_short_items_says_so(cli):
    write_texts("a.bin", ["What is two and two?"] * 3)
    write_items("b.jsonl", ["What is two and two?"])
    out = cli(
        "scan",
        "a.bin",
        "--tokenizer",
        "gpt2",
        "--benchmark",
        "b.jsonl",
        "--benchmark-field",
        "question",
    ).out
    assert "0 of 1 item found, 0 absent, 1 too short to judge" in out


class TestFiles:
    ITEMS = tuple(question(random.Random(n)).replace("\n", " ") for n in range(4))

    @pytest.fixture(autouse=True)
    def _data(self):
        write_texts("a.bin", ["Nothing.", f"It is asked: {self.ITEMS[2]}", "No more."])

    def records(self):
        return [{"id": f"q{n}", "question": each, "answer": 7} for n, each in enumerate(self.ITEMS)]

    def table(self, separator, before=""):
        text = io.StringIO(before)
        text.seek(len(before))
        csv.writer(text, delimiter=separator).writerows(
            [["id", "question", "answer"], *map(dict.values, self.records())]
        )
        return text.getvalue()

    def found(self, path, **stated):
        report = tokshard.scan("a.bin", benchmark=path, places="p.jsonl", **STATED, **stated)
        return report.benchmarks[0].items, [each["item"] for each in places()]

    def test_as_people_save_them(self):
        lines = "\r\n\r\n".join(map(json.dumps, self.records()))
        files = {
            "lines.jsonl": f"\ufeff{lines}",
            "lines.json": lines,
            "lines.txt": lines,
            "list.json": json.dumps(self.records(), indent=2),
            "texts.json": json.dumps(self.ITEMS),
            "wrapped.json": json.dumps({"version": "1", "data": self.records()}),
            "named.json": json.dumps({"name": "quiz", "questions": self.ITEMS}),
            "columns.json": json.dumps({"question": self.ITEMS, "answer": [7] * 4}),
            "pandas.json": json.dumps({"question": dict(enumerate(self.ITEMS))}),
            "nested.jsonl": "\n".join(
                json.dumps({"turns": [{"text": each}]}) for each in self.ITEMS
            ),
            "comma.csv": self.table(","),
            "excel.CSV": "\ufeff" + self.table(";", "sep=;\r\n") + ";;\r\n",
            "tabs.tsv": self.table("\t"),
            "plain.txt": "\r\n\r\n".join(self.ITEMS),
        }
        for name, text in files.items():
            assert self.found(write(name, text.encode())) == (4, [2]), name
        assert self.found(
            containers.write_parquet("b/b.parquet", pa.Table.from_pylist(self.records()))
        ) == (4, [2])

    def test_an_unclear_field_is_asked_for(self):
        records = [
            {"ask": a, "reply": b} for a, b in zip(self.ITEMS, reversed(self.ITEMS), strict=True)
        ]
        path = write("b.json", json.dumps(records).encode())
        for stated in ({}, {"benchmark_field": "question"}):
            with pytest.raises(
                tokshard.TokshardError,
                match=r"b\.json: .*choose from ask, reply with --benchmark-field",
            ):
                self.found(path, **stated)
        assert self.found(path, benchmark_field="reply") == (4, [1])
        assert self.found(path, benchmark_field=["reply", "ask"]) == (4, [1, 2])
        with pytest.raises(tokshard.TokshardError, match="no benchmark has the field aks"):
            self.found(path, benchmark_field=["reply", "aks"])

    def test_one_line_is_one_item(self):
        record = {"question": self.ITEMS[2], "choices": [{"text": "a"}, {"text": "b"}]}
        assert self.found(write("b.jsonl", json.dumps(record).encode())) == (1, [0])

    @pytest.mark.parametrize(
        ("name", "data", "cause"),
        [
            ("b.jsonl", b'{"q": "a"}\n{"q": ', "line 2"),
            ("b.csv", b"id,q\n1,two,three\n", "line 2"),
            ("b.csv", b"My questions,\nid,q\n1,two\n", "title"),
            ("b.tsv", b'q\n"open\nand two\nmore\n', "end of data"),
            ("b.csv", b"a question " * 9 + b"\nanother\n", "an item in the place"),
            ("b.jsonl.gz", b"", "unpack"),
            ("b.txt", "text".encode("utf-16"), "UTF-8"),
            ("b.txt", b"\n", "no items"),
            ("b.parquet", b"PAR1", "not valid Parquet"),
        ],
    )
    def test_a_bad_one_is_named(self, name, data, cause):
        with pytest.raises(tokshard.TokshardError, match=rf"{name}: .*{cause}"):
            self.found(write(f"b/{name}", data))

    def test_in_the_config_and_the_cache(self, cli):
        write_items("b.jsonl", self.ITEMS)
        Path("tokshard.toml").write_text(
            'paths = "a.bin"\ntokenizer = "gpt2"\nbenchmark = ["b.jsonl"]\nscan-cache = "cache"'
        )
        first, second = (json.loads(cli("scan", "--json").out) for _ in range(2))
        assert (second["shards"][0]["cached"], second["findings"]) == (True, first["findings"])
        assert second["benchmarks"][0]["found"] == 1
        write_items("b.jsonl", self.ITEMS[:2])
        assert cli("scan").status == 0


@pytest.mark.parametrize("stated", [{"val": "val.bin", "deep": True}, {"benchmark": "./val.bin"}])
def test_a_validation_question_inside_a_training_document(stated):
    rng = random.Random(4)
    items = [question(rng) for _ in range(8)]
    write_texts("val.bin", items)
    write_texts("train.bin", [prose(rng) + items[5] * (n == 3) + prose(rng) for n in range(9)])
    report = tokshard.scan(".", **STATED, **stated)
    finding = only(report, "contamination")
    assert (finding.path, finding.examples[0].document, report.benchmarks[0].absent) == (
        "./train.bin",
        3,
        7,
    )


class TestTakingThemOut:
    @pytest.fixture
    def kept(self):
        rng = random.Random(5)
        items = [question(rng) for _ in range(5)]
        docs = writer("tiktoken").documents(
            f"{n} {prose(rng)}" + items[n % 5] * (n in (2, 9)) for n in range(30)
        )
        write_megatron("data/t_input_ids.bin", docs, "int32")
        write_megatron("data/t_labels.bin", [[-100, -100, *doc[2:]] for doc in docs], "int32")
        write_items("b.jsonl", items)
        return [doc for n, doc in enumerate(docs) if n not in (2, 9)]

    def require(self, folder, kept):
        assert read_megatron(f"{folder}/t_input_ids.bin") == kept
        assert read_megatron(f"{folder}/t_labels.bin") == [[-100, -100, *doc[2:]] for doc in kept]

    def test_by_a_repair_that_is_asked_for(self, kept):
        before, stated = snapshot("data"), {"benchmark": "b.jsonl", "in_place": True, **STATED}
        for choices in ({"allow_loss": True}, {"fix": "contamination"}):
            assert not tokshard.repair("data", **stated, **choices).ok
            assert snapshot("data") == before
        assert tokshard.repair("data", fix="contamination", allow_loss=True, **stated).ok
        self.require("data", kept)
        tokshard.undo("data")
        assert snapshot("data") == before

    def test_by_a_conversion(self, kept):
        tokshard.scan("data", benchmark="b.jsonl", places="p.jsonl", **STATED)
        tokshard.convert("data", to="megatron", out="out", drop="p.jsonl", eot=EOT)
        self.require("out", kept)
        with pytest.raises(tokshard.TokshardError, match="runs parallel"):
            tokshard.convert("data/t_input_ids.bin", to="megatron", out="alone", drop="p.jsonl")

    def test_from_a_table_with_all_its_columns(self):
        rng = random.Random(6)
        items = [question(rng) for _ in range(3)]
        docs = writer("tiktoken").documents([prose(rng), items[1], prose(rng)])
        [path] = containers.save_to_disk(
            "data", containers.token_table(docs, labels=docs, url=["a", "b", "c"])
        )
        tokshard.repair(
            "data",
            benchmark=write_items("b.jsonl", items),
            fix="contamination",
            allow_loss=True,
            in_place=True,
            **STATED,
        )
        assert containers.read_arrow(path).to_pydict() == {
            "input_ids": docs[::2],
            "labels": docs[::2],
            "url": ["a", "c"],
        }


def test_what_was_not_searched_is_not_called_absent():
    item = question(random.Random(8))
    write_texts("data/val.bin", [item, "Yes.", "No."])
    assert found_items("data", [item], val="val.bin")[1] == [(0, 0)]
    with pytest.raises(tokshard.TokshardError, match="every shard is a benchmark"):
        tokshard.scan("data", benchmark="data", **STATED)
    report = tokshard.scan("data", benchmark="b.jsonl", quick=True, **STATED)
    assert (only(report, "contamination", "note").path, report.benchmarks) == (None, ())
