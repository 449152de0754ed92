import json

import pytest

from tests.writers import EOT, VOCAB, documents, flat, write, write_llmc, write_megatron, write_raw

WEB, CODE = documents(70), documents(20, seed=1, below=32000, after=[2])
WEB_TOKENS, CODE_TOKENS = len(flat(WEB)), len(flat(CODE))


@pytest.fixture(autouse=True)
def _two_folders():
    # The first five tokens end a document of a shard that is not there.
    tokens = [11] * 5 + flat([EOT, *doc[:-1]] for doc in WEB).tolist()
    for number, start in enumerate(range(0, len(tokens), 1000)):
        write_llmc(f"d/web/train_{number}.bin", tokens[start : start + 1000])
    write_megatron("d/code/a.bin", CODE)


def configure(code_vocab):
    table = '[[source]]\nname = "{0}"\npaths = "d/{0}"\nvocab = {1}\neot = {2}\n'
    text = table.format("code", code_vocab, 2) + table.format("web", VOCAB, EOT)
    write("tokshard.toml", text.encode())


def expected(kind, prefix=""):
    rows = [("code", 1, CODE_TOKENS, CODE), ("web", 3, WEB_TOKENS + 5, WEB)]
    return [
        {
            "name": prefix + name,
            "kind": kind,
            "shards": shards,
            "tokens": tokens,
            "documents": len(docs),
            "share": tokens / (CODE_TOKENS + WEB_TOKENS + 5),
            "mean_length": len(flat(docs)) / len(docs),
        }
        for name, shards, tokens, docs in rows
    ]


def test_folders(cli):
    result = json.loads(cli("stats", "d", "--vocab", VOCAB, "--json").out)
    assert result["sources"] == expected("folder", "d/")
    assert json.loads(cli("stats", "d/web", "--json").out)["sources"] == []
    rows = [line.split() for line in cli("stats", "d").out.splitlines()]
    share = f"{expected('folder')[0]['share']:.1%}"
    assert ["d/code", "1", str(CODE_TOKENS), share, "20", f"{CODE_TOKENS / 20:.1f}"] in rows


def test_sources_with_one_vocabulary(cli):
    configure(VOCAB)
    result = json.loads(cli("stats", "--json", "--top", 2).out)
    assert (result["sources"], result["vocabularies_differ"]) == (expected("source"), False)
    assert [(each["id"], each["count"]) for each in result["commonest"]] == [(EOT, 70), (2, 20)]


def test_sources_with_different_vocabularies(cli):
    configure(32000)
    result = json.loads(cli("stats", "--json").out)
    assert (result["sources"], result["documents"]["count"]) == (expected("source"), 90)
    assert (result["vocabularies_differ"], result["commonest"]) == (True, [])
    assert (set(result["vocab"].values()), result["order"]["shuffled"]) == ({None}, None)
    looks = [line for line in cli("stats").out.splitlines() if "tokshard show" in line]
    assert {("d/web" in line, f"--eot {EOT}" in line) for line in looks} == {
        (True, True),
        (False, False),
    }


def test_many_folders_and_odd_names(cli):
    for number in range(45):
        write_raw(f"many/\x1b[{number}m/a.bin", flat(documents(5, number)))
    out = cli("stats", "many", "--vocab", VOCAB).out
    assert ("\x1b" in out, "and 5 more folders" in out) == (False, True)
