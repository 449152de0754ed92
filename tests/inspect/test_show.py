import json
import os
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import only
from tests.hub import GPT2, hub_folder
from tests.writers import (
    EOT,
    VOCAB,
    cut,
    documents,
    flat,
    patch,
    start_of,
    write,
    write_cache,
    write_described,
    write_llmc,
    write_megatron,
    write_raw,
)

DOCS = documents()
LENGTHS = [len(doc) for doc in DOCS]


@pytest.fixture
def shown(cli):
    def excerpts(*arguments):
        result = cli("show", *arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)["excerpts"]

    return excerpts


def test_text_with_marks(cli):
    write_megatron("a.bin", [[15496, 60000, 995, 198, 0, EOT]])
    assert cli("show", "a", "--doc", 0, "--tokenizer", hub_folder(GPT2)).out.splitlines() == [
        "a.bin  document 0: 6 tokens from token 0, byte 0",
        "text:",
        "  | Hello⟦bad 60000⟧ world",
        "  | !⟦<|endoftext|>⟧",
        "ids:",
        "  15496 ⟦bad:60000⟧ 995 198 0 ⟦50256⟧",
        "1 bad id; --at 1 shows the first",
    ]


@pytest.mark.parametrize("number", [0, 17, 49])
def test_documents_in_each_format(shown, number):
    write_megatron("pair.bin", DOCS), write_raw("raw.bin", flat(DOCS))
    write_llmc("llmc.bin", [7, 8, 9, *flat([EOT, *doc[:-1]] for doc in DOCS)])
    for path in ("pair", "raw.bin"):
        [excerpt] = shown(path, "--doc", number)
        assert (excerpt["ids"], excerpt["text"]) == (DOCS[number], None)
        assert excerpt["parts"][0]["token_offset"] == start_of(DOCS, number)
    assert shown("llmc.bin", "--doc", number)[0]["ids"] == [EOT, *DOCS[number][:-1]]


def test_it_shows_the_place_that_a_finding_names(shown, cli):
    tokens = flat([EOT, *doc[:-1]] for doc in DOCS)[5:]
    tokens[1234] = 60000
    write_llmc("a.bin", tokens)
    [example] = only(tokshard.scan("a.bin", vocab=VOCAB), "out-of-vocab").examples
    assert shown("a.bin", "--doc", example.document, "--vocab", VOCAB)[0]["bad_ids"] == [60000]
    assert shown("a.bin", "--at", "1,234", "--context", 2)[0]["ids"] == tokens[1232:1237].tolist()
    assert "»⟦bad:60000⟧" in cli("show", "a.bin", "--at", 1234, "--vocab", VOCAB).out


@pytest.mark.parametrize(
    "damage",
    [
        lambda: patch("a_document.idx", 34 + 4 * 50 + 8 * 17, b"\xff" * 8),
        lambda: patch("a_document.idx", 34 + 4 * 17, b"\x01"),
        lambda: cut("a_document.idx", 500),
        lambda: os.remove("a_document.idx"),
        lambda: cut("a_document.bin", 101),
    ],
)
def test_damaged_pairs(shown, cli, damage):
    write_megatron("a_document.bin", DOCS)
    damage()
    assert shown("a_document", "--doc", 17, "--vocab", VOCAB)[0]["ids"] == DOCS[17]
    assert "note: a_document.bin: " in cli("show", "a_document", "--doc", 17, "--vocab", VOCAB).out


def test_the_document_that_a_cut_has_hit(shown):
    cut(write_megatron("a.bin", DOCS), 11)
    assert shown("a", "--doc", 49)[0]["ids"] == DOCS[49][:-6]
    assert shown("a", "--at", sum(LENGTHS) - 6, "--context", 1)[0]["ids"] == [DOCS[49][-7]]


def test_an_indexed_document_costs_a_few_reads_at_any_size(shown, monkeypatch):
    def bytes_read(count):
        write_megatron("a.bin", [[5, 6, EOT]] * count)
        sizes, pread = [], os.pread
        with monkeypatch.context() as patched:
            patched.setattr(os, "pread", lambda *call: sizes.append(call[1]) or pread(*call))
            patched.setattr("tokshard.kernels.calls.Input.bind", None)
            assert shown("a", "--doc", count - 2)[0]["ids"] == [5, 6, EOT]
        return sum(sizes)

    assert bytes_read(200_000) < 1.5 * bytes_read(20_000)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("a --doc 50", "it has 50 documents"),
        ("raw.bin --doc 50 --eot 50256", "it has 50 documents"),
        ("raw.bin --doc 0 --eot none", "nothing marks its documents"),
        ("raw.bin --seq 0", "use --doc"),
        ("a --at 99999", "no token 99,999"),
        ("a", "Pass one of"),
        ("a --doc 1 --at 1", "Pass one of"),
        ("a raw.bin --doc 1", "Name one shard"),
        ("a --step 1", "depends on --global-batch"),
        ("a --sample 5:5", "not in the range"),
        ("a --sample 0", "tokshard: a: holds no sample cache"),
        ("nowhere --doc 0", "no such file"),
    ],
)
def test_what_cannot_be_shown(cli, arguments, said):
    write_megatron("a.bin", DOCS), write_raw("raw.bin", flat(DOCS))
    status, out, err = cli("show", *arguments.split())
    assert (status, out, said in err) == (2, "", True), err


def array(name, folder="cache"):
    [path] = Path(folder).rglob(f"*-{name}.npy")
    return path


def expected_sample(number, folder="cache", docs=DOCS):
    stream = flat(docs[n] for n in np.load(array("document_index", folder)))
    start = 64 * int(np.load(array("shuffle_index", folder))[number])
    return stream[start : start + 65].tolist()


other_lengths = pytest.mark.parametrize(
    "today",
    [DOCS[:-1], [*DOCS, DOCS[0]], DOCS[::-1], [*DOCS[:9], DOCS[9][1:], *DOCS[10:]]],
    ids=["fewer", "more", "reordered", "one token less"],
)
ONE_PREFIX = "only if this prefix was the whole run"


class TestSampleCaches:
    @pytest.fixture(autouse=True)
    def _run(self):
        write_megatron("data/a.bin", DOCS)
        self.description = write_cache("cache", "data/a", LENGTHS, 64)

    def scan(self, **stated):
        return tokshard.scan("data", **{"data_cache": "cache"} | stated)

    def test_a_step_counts_from_one(self, shown, cli):
        step = "--data-cache", "cache", "--step", 3, "--global-batch", 4
        excerpts = shown(*step)
        assert [each["ids"] for each in excerpts] == [*map(expected_sample, range(8, 12))]
        assert excerpts == shown("--data-cache", "cache", "--sample", "8:12")
        assert "constant global batch size" in cli("show", *step).out

    def test_a_run_on_mock_data_is_passed_over(self, shown):
        mock = self.description | {"class": "MockGPTDataset", "dataset_path": None}
        write_described("cache", mock, {})
        assert shown("--data-cache", "cache", "--sample", 0)[0]["ids"] == expected_sample(0)

    def test_a_blend(self, shown):
        others = documents(30, seed=1)
        write_megatron("data/b.bin", others)
        member = write_cache("apart", "data/b", [*map(len, others)], 64)
        expected = [expected_sample(5), expected_sample(0, "apart", others)]
        for file in Path("apart").iterdir():
            file.rename(Path("cache", file.name))
        blend = {"class": "BlendedDataset", "datasets": [self.description, member]}
        write_described("cache", blend, {"dataset_index": [0, 1], "dataset_sample_index": [5, 0]})
        excerpts = shown("--data-cache", "cache", "--sample", "0:2")
        assert [each["ids"] for each in excerpts] == expected
        assert [each["prefix"] for each in excerpts] == ["data/a", "data/b"]

    def test_several_caches_are_listed(self, cli, shown):
        key, expected = array("sample_index").name[:32], expected_sample(0)
        write_cache("cache", "data/a", LENGTHS, 32, seed=2)
        status, out, err = cli("show", "--data-cache", "cache", "--sample", 0)
        assert (status, out, len(err.splitlines())) == (2, "", 3)
        assert (key in err, "sequence length 32, seed 2" in err) == (True, True)
        assert (
            shown("--data-cache", "cache", "--sample", 0, "--cache", key[:8])[0]["ids"] == expected
        )

    def test_data_that_has_moved(self, cli, shown):
        os.renames("data", "run/data")
        sample = "--data-cache", "cache", "--sample", 0
        assert "--run-dir" in cli("show", *sample).err
        for hint in (["--run-dir", "run"], ["run/data"]):
            assert shown(*sample, *hint)[0]["ids"] == expected_sample(0)

    def test_caches_beside_the_prefix(self, shown):
        expected = expected_sample(7)
        for new, old in (("document", "doc"), ("sample", "sample"), ("shuffle", "shuffle")):
            name = f"data/a_train_indexmap_50ns_64sl_1234s_{old}_idx.npy"
            write(name, array(f"{new}_index").read_bytes())
        assert shown("data/a", "--sample", 7)[0]["ids"] == expected
        os.renames("cache", "data/a/cache/GPTDataset_indices")
        write_megatron("data/a.bin", DOCS[::-1])
        report = self.scan(data_cache=None, trainer="megatron")
        assert only(report, "stale-cache").count == 2

    def test_age_alone_is_a_note(self):
        assert self.scan().findings == ()
        os.utime(array("sample_index"), (1, 1))
        only(self.scan(), "stale-cache", "note")

    @pytest.mark.parametrize("batch", [7, 1 << 20])
    @other_lengths
    def test_other_lengths_are_an_error(self, today, batch, monkeypatch):
        monkeypatch.setattr("tokshard.trainers.megatron_cache._BATCH", batch)
        assert self.scan().findings == ()
        write_megatron("data/a.bin", today)
        assert only(self.scan(), "stale-cache").path == "data/a.bin"

    @other_lengths
    @pytest.mark.parametrize("as_json", [[], ["--json"]])
    def test_show_refuses_every_sample_of_a_stale_cache(self, cli, today, as_json):
        write_megatron("data/a.bin", today)
        places = [["--step", 2, "--global-batch", 2], *(["--sample", n] for n in range(0, 50, 7))]
        for place in places:
            status, out, err = cli("show", "--data-cache", "cache", *place, *as_json)
            assert (status, out, "data/a.bin: stale-cache" in err) == (1, "", True)

    def test_show_only_notes_a_cache_that_is_older_than_the_data(self, cli, shown):
        sample = "--data-cache", "cache", "--sample", 3
        assert "stale-cache" not in cli("show", *sample).out
        os.utime(array("sample_index"), (1, 1))
        assert shown(*sample)[0]["ids"] == expected_sample(3)
        assert "the lengths still agree" in cli("show", *sample).out

    def test_a_stale_cache_of_another_run_is_not_in_the_way(self, shown):
        key, expected = array("sample_index").name[:32], expected_sample(0)
        write_cache("cache", "data/a", LENGTHS[::-1], 64, seed=2)
        only(self.scan(), "stale-cache")
        assert shown("--data-cache", "cache", "--sample", 0, "--cache", key)[0]["ids"] == expected

    @pytest.mark.parametrize("entry", [4 * 17, 4 * 50 + 8 * 17, 12 * 50 + 8 * 17])
    def test_a_damaged_index_is_not_blamed_on_the_cache(self, cli, entry):
        patch("data/a.idx", 34 + entry, b"\xff\x7f")
        status, out, err = cli("show", "--data-cache", "cache", "--sample", 0)
        assert (status, out, "stale" in err, "tokshard repair" in err) == (1, "", False, True)

    def test_one_prefix_may_have_been_part_of_a_blend(self, cli):
        sample = "show", "--data-cache", "cache", "--sample", 0
        assert ONE_PREFIX in cli(*sample).out
        assert any(ONE_PREFIX in note for note in json.loads(cli(*sample, "--json").out)["notes"])
        key = array("sample_index").name[:32]
        self.blend()
        assert ONE_PREFIX not in cli(*sample).out
        assert ONE_PREFIX in cli(*sample, "--cache", key).out

    def blend(self):
        """Its samples 0 and 1 are from a, and 2 is from b."""
        write_megatron("data/b.bin", DOCS)
        members = [self.description, write_cache("cache", "data/b", LENGTHS, 64, seed=2)]
        arrays = {"dataset_index": [0, 0, 1], "dataset_sample_index": [0, 1, 0]}
        write_described("cache", {"class": "BlendedDataset", "datasets": members}, arrays)

    @other_lengths
    @pytest.mark.parametrize("samples", ["0", "0:3"])
    def test_a_blend_with_a_stale_member(self, cli, today, samples):
        self.blend(), write_megatron("data/b.bin", today)
        status, out, err = cli("show", "--data-cache", "cache", "--sample", samples)
        assert (status, out, "data/b.bin: stale-cache" in err) == (1, "", True)

    def test_a_blend_whose_other_member_is_not_here(self, cli, shown):
        expected = expected_sample(1)
        self.blend(), os.remove("data/b.bin")
        sample = "--data-cache", "cache", "--sample"
        assert shown(*sample, 1)[0]["ids"] == expected
        assert "could not be checked, such as data/b" in cli("show", *sample, 1).out
        assert cli("show", *sample, "0:3")[:2] == (2, "")

    @pytest.mark.parametrize(
        "damage",
        [
            lambda: cut(array("sample_index"), 9),
            lambda: write(array("sample_index"), b""),
            lambda: array("document_index").unlink(),
            lambda: np.save(array("sample_index"), np.array([{}]), allow_pickle=True),
            lambda: np.save(array("sample_index"), np.arange(3)),
            lambda: write(next(Path("cache").glob("*.txt")), b"{}"),
        ],
    )
    def test_a_damaged_cache_is_named(self, cli, damage):
        damage()
        status, _, err = cli("show", "--data-cache", "cache", "--sample", 0)
        assert (status, err.count("\n"), "cache/" in err) == (2, 1, True)
        assert self.scan().exit_status == 2


@pytest.mark.parametrize(
    ("tokens", "dtype", "eot", "position", "tokenizers"),
    [
        (flat(DOCS), "uint16", EOT, "end", ["GPT-2"]),
        (flat(documents(below=32000, before=[1], after=[])), "uint16", 1, "start", ["Llama 2"]),
        (flat(documents(below=128000, after=[128001])), "uint32", 128001, "end", ["Llama 3"]),
        (flat(documents(below=4999, after=[4999])), "uint16", 4999, "end", []),
        (flat(documents(below=65, after=[])), "uint16", None, None, []),
    ],
)
def test_info_guesses_what_a_headerless_file_is(cli, tokens, dtype, eot, position, tokenizers):
    write_raw("a.bin", tokens, dtype)
    [shard] = json.loads(cli("info", "a.bin", "--json").out)["shards"]
    guess = {"max_token": tokens.max(), "eot": eot, "position": position, "tokenizers": tokenizers}
    assert (shard["dtype"], shard["guess"]) == (dtype, guess)
    assert "a guess for a.bin" in cli("info", "a.bin").out
