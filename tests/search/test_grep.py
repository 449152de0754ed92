"""The reference is a search of what each tokenizer's own library decodes."""

import functools
import json
import random
import re
from bisect import bisect_right
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor

import tokshard
from tests import container_writers as containers
from tests import format_writers as formats
from tests.cluster import running_cluster
from tests.text.corpus import ASIAN, CODE, NAMES, PROSE, tiktoken_gpt2, writer
from tests.writers import EOT, cut, documents, flat, write, write_llmc, write_megatron, write_raw

TEXTS = [
    *(text[:700] for text in (*PROSE[:6], *CODE[:3], *ASIAN[:5])),
    "a" * 301,
    "-" * 200 + " ÄÖÜ Straße ΣΟΦΟΣ " + "abab" * 40,
    "x",
]


@pytest.fixture
def small_pieces(monkeypatch):
    def choose(rng):
        for name, sizes in {
            "haystack.RANGE_TOKENS": (37, 400, 1 << 23),
            "haystack.CHUNK_TOKENS": (11, 150, 1 << 18),
            "searcher.WINDOW_TOKENS": (1, 3, 64, 4096),
            "haystack.RANGE_HITS": (20, 1 << 19),
            "searcher.MOST_HITS": (1, 5, 1 << 14),
        }.items():
            monkeypatch.setattr(f"tokshard.search.{name}", rng.choice(sizes))

    return choose


@functools.cache
def spelt(name):
    """Each document's ids, its text, and for each of its tokens the bytes up to its end."""
    docs = [writer(name).encode(text) for text in TEXTS]
    if name == "tiktoken":
        pieces = [tiktoken_gpt2().decode_tokens_bytes(ids) for ids in docs]
        return [
            (ids, b"".join(each), [*accumulate(map(len, each))])
            for ids, each in zip(docs, pieces, strict=True)
        ]
    model = SentencePieceProcessor(writer(name).name)
    docs = [[token for token in ids if token != model.unk_id()] for ids in docs]
    docs = [ids for ids in docs if model.id_to_piece(ids[:2]) != ["▁", "▁"] and len(ids) > 1]
    ends = ([len(model.decode(ids[: n + 1]).encode()) for n in range(len(ids))] for ids in docs)
    return [(ids, model.decode(ids).encode(), own) for ids, own in zip(docs, ends, strict=True)]


def lay_out(rng, docs, eot):
    """Returns the shards' paths and edges, where each text begins among all tokens, and flags."""
    layout, dtype = (
        rng.choice(["llmc", "raw", "megatron", "parquet"]),
        rng.choice(["uint16", "uint32"]),
    )
    rows = [[eot, *ids] if layout == "llmc" else [*ids, eot] for ids in docs]
    starts = [start + (layout == "llmc") for start in accumulate([0, *map(len, rows)])]
    if layout in ("llmc", "raw"):
        tokens = flat(rows)
        edges = [0, *sorted(rng.sample(range(300, len(tokens) - 300, 300), 3)), len(tokens)]
        put = write_llmc if layout == "llmc" else write_raw
        parts = [tokens[a:b] for a, b in pairwise(edges)]
        paths = [put(f"data/t_{n}.bin", part, dtype) for n, part in enumerate(parts)]
    else:
        groups = containers.parts_of(rows, 2)
        parts, paths = (
            [*map(flat, groups)],
            [f"data/t_{n}.{layout.replace('megatron', 'bin')}" for n in (0, 1)],
        )
        for path, group in zip(paths, groups, strict=True):
            if layout == "megatron":
                write_megatron(path, group, dtype.replace("uint32", "int64"))
            else:
                containers.write_parquet(path, containers.token_table(group), 3)
    return (
        [*map(str, paths)],
        [0, *accumulate(map(len, parts))],
        starts,
        {"format": "raw", "dtype": dtype} if layout == "raw" else {},
    )


def some_patterns(rng, texts):
    def one():
        text = rng.choice(texts).decode()
        start = rng.choice([0, rng.randrange(len(text)), max(len(text) - 9, 0)])
        return text[start : start + rng.choice([1, 2, 3, 5, 9, 20, 70, 300])]

    seam = texts[0].decode()[-5:] + texts[1].decode()[:5]
    odd = ["aa", "abab", "--", seam, " " + texts[2].decode()[:8], "endoftext", "nowhere at all"]
    return [
        rng.choice(odd) if rng.random() < 0.25 else one() for _ in range(rng.choice([1, 1, 2, 40]))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tiktoken", "spiece"])
@pytest.mark.parametrize("seed", range(30))
def test_it_equals_a_search_of_the_decoded_text(name, seed, small_pieces):
    rng = random.Random(f"{name} {seed}")
    small_pieces(rng)
    docs, eot = rng.sample(spelt(name), len(spelt(name))), writer(name).eos
    paths, edges, starts, stated = lay_out(rng, [ids for ids, _, _ in docs], eot)
    for _ in range(3):
        patterns = some_patterns(rng, [text for _, text, _ in docs])
        longest_first = sorted((each.encode() for each in patterns), key=len, reverse=True)
        expected = []
        for (_, text, ends), start in zip(docs, starts, strict=False):
            for match in re.finditer(b"|".join(map(re.escape, longest_first)), text):
                offset = start + bisect_right(ends, match.start())
                shard = bisect_right(edges, offset) - 1
                expected.append((paths[shard], offset - edges[shard]))
        report = tokshard.grep(
            patterns,
            "data",
            tokenizer=writer(name).name,
            eot=eot,
            jobs=rng.choice([1, 2, 5]),
            places="p.jsonl",
            **stated,
        )
        places = [json.loads(line) for line in Path("p.jsonl").read_text().splitlines()]
        assert [(each["path"], each["token_offset"]) for each in places] == expected, patterns
        assert [(each.path, each.token_offset) for each in report.matches] == expected[:1000]
        assert (report.count, report.exit_status) == (len(expected), int(not expected))


@pytest.mark.parametrize("seed", range(8))
def test_ignoring_case_equals_a_search_of_the_folded_text(seed, small_pieces):
    rng = random.Random(seed)
    small_pieces(rng)
    docs = spelt("tiktoken")
    *_, stated = lay_out(rng, [ids for ids, _, _ in docs], EOT)
    for pattern in (
        "äöü STRASSE σοφος",
        "СОЛЬ",
        "THE",
        "灯塔",
        *some_patterns(rng, [t for _, t, _ in docs])[:2],
    ):
        expected = sum(text.decode().casefold().count(pattern.casefold()) for _, text, _ in docs)
        assert (
            tokshard.grep(pattern, "data", tokenizer="gpt2", ignore_case=True, **stated).count
            == expected
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_family_of_tokenizers(name):
    texts = ["the ferry leaves at six, in fog", "nothing here", "a ferry leaves at six, too"]
    write_megatron("a.bin", writer(name).documents(texts), "int32")
    report = tokshard.grep("erry leaves at six, ", "a.bin", tokenizer=writer(name).name)
    assert [match.document for match in report.matches] == [0, 2]


def gpt2(texts):
    return writer("tiktoken").documents(texts)


def test_documents_have_the_numbers_that_show_takes(cli):
    tokens = np.roll(flat(gpt2([f"text number {n} ends here" for n in range(40)])), 1)
    write_llmc("t_0.bin", tokens[:122])
    write_llmc("t_1.bin", tokens[122:])
    for number in (0, 19, 21, 39):
        [match] = tokshard.grep(f"number {number} ends", ".", tokenizer="gpt2").matches
        assert (
            f"number {number} ends"
            in cli("show", match.path, "--doc", match.document, "--tokenizer", "gpt2").out
        )
    [match] = tokshard.grep("20 ends", ".", tokenizer="gpt2").matches
    assert (match.path, match.document) == ("./t_1.bin", None)


def test_a_match_goes_on_from_the_validation_shard():
    tokens = np.roll(flat(gpt2(["one two three four five six"])), 1)
    write_llmc("web_val_000000.bin", tokens[:4])
    write_llmc("web_train_000001.bin", tokens[4:])
    assert tokshard.grep("three four", ".", tokenizer="gpt2").count == 1


def test_ids_need_no_tokenizer():
    docs = documents()
    docs[3][5:8] = docs[9][1:4] = [7, 60000, 7]
    docs[20][-2:], docs[21][0] = [7, 60000], 7
    formats.write_tntidx("a.bin", docs)  # which stores each id plus 1
    report = tokshard.grep(paths="a.bin", ids=[7, 60000, 7])
    assert [(each.document, each.context.split("»")[1][:9]) for each in report.matches] == [
        (3, "7 60000 7"),
        (9, "7 60000 7"),
    ]


def test_a_marker_inside_a_row_can_be_asked_for():
    [first, second] = gpt2(["a question", "an answer"])
    write_megatron("a.bin", [first + second] * 3)
    counts = [
        tokshard.grep(text, "a.bin", tokenizer="gpt2").count
        for text in ("questionan", "question<|endoftext|>an", "text")
    ]
    assert counts == [0, 3, 0]


class TestTheCommand:
    @pytest.fixture(autouse=True)
    def _data(self):
        write_megatron("a b.bin", gpt2(["one \x1b[31mred\x1b[0m\nfish", "two fish", "no more"]))

    def test_text_from_the_data_is_escaped(self, cli):
        status, out, _ = cli("grep", "red", "a b.bin", "--tokenizer", "gpt2")
        assert (status, "\x1b" in out) == (0, False)
        assert out.splitlines()[0].startswith("a b.bin  document 0, token ")
        assert r"red\x1b[0m\nfish" in out
        assert re.search(
            r"^look: tokshard show 'a b.bin' --at \d+ --tokenizer gpt2$", out, re.MULTILINE
        )

    @pytest.mark.parametrize(
        ("flags", "status", "out"),
        [
            (["fish"], 0, "2\n"),
            (["FISH"], 1, "0\n"),
            (["FISH", "-i"], 0, "2\n"),
            (["fish", "-m", 1], 0, "1\n"),
            (["-f", "f.txt"], 0, "3\n"),
        ],
    )
    def test_counts(self, cli, flags, status, out):
        write("f.txt", "\ufefffish\r\n\r\nno more\r\nfish\r\n".encode())
        assert cli("grep", *flags, "a b.bin", "-c", "--tokenizer", "gpt2")[:2] == (status, out)

    @pytest.mark.parametrize(
        ("arguments", "advice"),
        [
            (["fish", "."], "needs --tokenizer"),
            (["", ".", "--tokenizer", "gpt2"], "not empty"),
            (["--ids", "1,x", "."], "such as 1,2,3"),
            (["-f", "e.txt", "."], "holds no pattern"),
        ],
    )
    def test_refusals(self, cli, arguments, advice):
        write("e.txt", b"\n")
        status, _, err = cli("grep", *arguments)
        assert (status, advice in err) == (2, True)

    @pytest.mark.parametrize(
        "harm", [lambda: cut("a b.bin", 2), lambda: write("c.pbin", bytes(99))]
    )
    def test_what_was_not_searched_is_never_called_absent(self, cli, harm):
        harm()
        status, out, _ = cli("grep", "whale", ".", "--tokenizer", "gpt2")
        assert (status, "INCOMPLETE" in out) == (2, True)

    def test_places_replace_only_an_earlier_list(self, cli):
        before = Path("a b.idx").read_bytes()
        status, _, err = cli("grep", "fish", ".", "--tokenizer", "gpt2", "--places", "a b.idx")
        assert (status, "no list of places" in err, Path("a b.idx").read_bytes()) == (
            2,
            True,
            before,
        )


def test_on_a_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr("tokshard.search.haystack.RANGE_TOKENS", 500)
    texts = [text[:900] for text in PROSE[:20]]
    write_megatron("a.bin", gpt2(texts))
    Path("items.txt").write_text(" ".join(texts[7].split()[20:60]))
    with running_cluster(tmp_path, 1) as cluster:
        stated = {"tokenizer": "gpt2", "scheduler": cluster.address}
        assert tokshard.grep(["the ", "of a"], "a.bin", **stated).count == sum(
            len(re.findall("the |of a", t)) for t in texts
        )
        assert tokshard.scan("a.bin", benchmark="items.txt", **stated).benchmarks[0].found == 1


def test_at_a_url(store):
    tokens = np.roll(flat(gpt2([f"text number {n} ends here" for n in range(40)])), 1)
    write_llmc("data/t_0.bin", tokens[:122])
    write_llmc("data/t_1.bin", tokens[122:])
    url = store.upload("data")
    assert tokshard.grep(["number 20 ends", "text number 3 "], url, tokenizer="gpt2").count == 2
    assert tokshard.diff(url, "data").same_order


def test_a_text_that_the_tokenizer_changes_gets_a_hint():
    write_megatron("a.bin", writer("bert").documents(["Hello, World"] * 3))
    report = tokshard.grep("Hello, World", "a.bin", tokenizer=writer("bert").name)
    assert (report.count, report.notes[0].endswith("look for 'hello, world'")) == (0, True)
