import json
import os
from collections import Counter
from hashlib import sha256
from itertools import permutations

import pytest

import tokshard
from tests.writers import EOT, VOCAB, documents, flat, write, write_llmc, write_megatron, write_raw
from tokshard.inspect.draws import draw
from tokshard.tokens.source import TokenSource

DOCS, OTHERS = documents(), documents(30, seed=1)


@pytest.fixture
def show(cli):
    def shown(*arguments):
        result = cli("show", *arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return shown


def ids_of(result):
    return [excerpt["ids"] for excerpt in result["excerpts"]]


@pytest.mark.usefixtures("_any_chunks")
@pytest.mark.parametrize("path", ["pair", "raw.bin", "lost_document"])
def test_a_range(show, cli, path):
    write_megatron("pair.bin", DOCS), write_raw("raw.bin", flat(DOCS))
    write_megatron("lost_document.bin", DOCS), os.remove("lost_document.idx")
    result = show(path, "--doc", "7:50", "--vocab", VOCAB)
    assert ids_of(result) == DOCS[7:]
    assert [each["parts"][0]["document"] for each in result["excerpts"]] == [*range(7, 50)]
    status, out, err = cli("show", path, "--doc", "7:51", "--vocab", VOCAB)
    assert (status, out, "there is no document 50" in err) == (2, "", True)


def test_a_range_searches_a_stream_once(show, monkeypatch):
    write_raw("a.bin", flat(DOCS))
    searches, find = [], TokenSource.find
    monkeypatch.setattr(TokenSource, "find", lambda *call: searches.append(1) or find(*call))
    assert (ids_of(show("a.bin", "--doc", "0:50", "--eot", EOT)), len(searches)) == (DOCS, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--doc 0:10001", "limit of 10,000 documents"),
        (f"--doc 0:{10**30}", "limit of 10,000 documents"),
        ("--random 10001", "limit of 10,000 documents"),
        ("--doc 5:5", "excludes B"),
        ("--doc 5:", "both sides"),
        ("--doc a:b", "not a whole number"),
        ("--random 0", "--random"),
        ("--doc 0 --seed 1", "only for --random"),
        ("--doc 0 --random 1", "Pass one of"),
        ("--random 1", "absent"),
    ],
)
def test_refusals(cli, arguments, words):
    status, _, err = cli("show", "absent", *arguments.split())
    assert (status, words in err) == (2, True), err


def test_the_draw_is_a_shuffle_by_sha256(show):
    write_megatron("d/a.bin", DOCS), write_raw("e/b.bin", flat(OTHERS))
    for seed, flags in ((0, []), (7, ["--seed", 7])):
        order = [*range(80)]
        for step in range(12):
            other = step + int(sha256(b"%d:%d" % (seed, step)).hexdigest(), 16) % (80 - step)
            order[step], order[other] = order[other], order[step]
        expected = [(DOCS + OTHERS)[number] for number in sorted(order[:12])]
        for paths in permutations("de"):
            assert ids_of(show(*paths, "--random", 12, *flags, "--vocab", VOCAB)) == expected


def test_every_draw_is_equally_likely():
    counts = Counter(tuple(draw(2, 4, seed)) for seed in range(12_000))
    assert set(counts) == set(permutations(range(4), 2))
    assert all(870 < count < 1130 for count in counts.values())


@pytest.mark.parametrize("opens", [True, False])
def test_a_document_that_crosses_files_is_drawn_once(show, opens):
    tokens = flat([EOT, *doc[:-1]] for doc in DOCS) if opens else flat(DOCS)
    for number, start in enumerate(range(0, len(tokens), 500)):
        write_llmc(f"d/train_{number}.bin", tokens[start : start + 500])
    drawn = show("d", "--random", 99, "--vocab", VOCAB)["excerpts"]
    assert len(drawn) == len(DOCS)
    assert [(each["path"], each["parts"][0]["document"]) for each in drawn] == [
        (shard.path, number)
        for shard in tokshard.scan("d", vocab=VOCAB).shards
        for number in range(shard.documents)
    ]
    for each in drawn:
        again = show(each["path"], "--doc", each["parts"][0]["document"], "--vocab", VOCAB)
        assert again["excerpts"] == [each]


def test_each_source_has_its_own_delimiter(show):
    code = documents(9, below=32000, after=[2])
    write_raw("code.bin", flat(code)), write_raw("web.bin", flat(DOCS))
    table = '[[source]]\nname = "{0}"\npaths = "{0}.bin"\neot = {1}\n'
    write("tokshard.toml", (table.format("web", EOT) + table.format("code", 2)).encode())
    assert ids_of(show("--random", 59)) == code + DOCS


def test_shards_without_documents_are_named(show, cli):
    write_megatron("d/a_document.bin", DOCS), os.remove("d/a_document.idx")
    write_raw("d/plain.bin", flat(doc[:-1] for doc in OTHERS))
    result = show("d", "--random", 50, "--vocab", VOCAB)
    assert (ids_of(result), "1 shard, such as d/plain.bin" in result["notes"][0]) == (DOCS, True)
    status, _, err = cli("show", "d/plain.bin", "--random", 1)
    assert (status, "--eot" in err) == (2, True)
