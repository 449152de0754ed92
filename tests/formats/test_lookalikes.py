"""Files that share a name or a magic, and what is peculiar to one format."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import only, rules_of
from tests.format_writers import (
    write_eval,
    write_fairseq,
    write_litpkds,
    write_npy,
    write_slices,
    write_tntidx,
)
from tests.loaders import REFUSALS
from tests.readers import read_megatron, read_sentences, snapshot
from tests.writers import (
    EOT,
    VOCAB,
    append,
    as_bytes,
    cut,
    documents,
    flat,
    patch,
    words,
    write,
    write_llmc,
    write_megatron,
    write_raw,
)

DOCS, OPENED = documents(), documents(before=(EOT,), after=())
TOKENS = flat(OPENED)
LOSSY = {"vocab": VOCAB, "allow_loss": True, "in_place": True}


def reason_for_skipping(path, **options):
    write_llmc("other.bin", TOKENS)
    return tokshard.scan([path, "other.bin"], **options).shards[0].reason


class TestNpy:
    @pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
    @pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
    def test_what_numpy_writes_is_clean_and_what_we_write_is_numpys(self, dtype, version):
        tokens = words(3000, below=min(np.iinfo(dtype).max, VOCAB)).astype(dtype)
        with open("a.npy", "wb") as file:
            np.lib.format.write_array(file, tokens, version)
        report = tokshard.scan("a.npy")
        assert (report.findings, report.shards[0].dtype) == ((), tokens.dtype.name)
        [shard] = tokshard.convert("a.npy", to="npy", out="out", eot="none").shards
        assert Path(shard.path).read_bytes() == write_npy("b.npy", tokens, dtype).read_bytes()

    @pytest.mark.parametrize("format", [None, "npy", "olmo", "raw"])
    @pytest.mark.parametrize(
        ("dtype", "kind"), [("f2", "floats"), ("O", "objects"), ("?", "bool"), ("i4,i4", "records")]
    )
    def test_only_integers_are_tokens(self, dtype, kind, format, monkeypatch):
        np.save("a.npy", np.ones(99, dtype))
        monkeypatch.delattr(pickle, "load"), monkeypatch.delattr(pickle, "loads")
        assert kind in reason_for_skipping("a.npy", format=format)

    @pytest.mark.parametrize(
        "cache",
        [
            np.random.default_rng(0).permutation(9000).astype("u4"),
            np.cumsum(words(9000, below=30)),
            np.arange(9000).reshape(-1, 2),
        ],
        ids=["an order", "offsets", "pairs"],
    )
    def test_a_cache_is_known_by_its_contents(self, cache):
        np.save("train.npy", cache)
        assert "--format npy" in reason_for_skipping("train.npy")
        assert tokshard.scan("train.npy", format="npy").totals.tokens == 9000

    @pytest.mark.parametrize(
        ("text", "is_sound"),
        [
            ("{'shape':(9, ),'fortran_order':False,'descr':'<u2'}", True),
            ("{'descr': '<u2', 'fortran_order': False, 'shape': (9L,), }", True),
            ("{'descr': '<u2'- 'fortran_order': False, 'shape': (9,), }", False),
            ("{'descr': '<u2', 'fortran_order': False, 'shape': (9), }", False),
            ("{'descr': '<u2', 'fortran_order': False, 'shape': (09,), }", False),
            ("{'descr': '<u2', 'descr': '<u2', 'shape': (9,), }", False),
            ("{'descr': '<u2', 'fortran_order': False, 'shape': (" + "1" * 60 + "!", False),
        ],
    )
    @pytest.mark.filterwarnings("ignore:Reading `.npy`")
    def test_a_header_is_sound_if_numpy_reads_it(self, text, is_sound):
        patch(write_npy("a.npy", words(9)), 10, text.encode().ljust(117))
        if is_sound:
            assert (len(np.load("a.npy")), tokshard.scan("a.npy").findings) == (9, ())
        else:
            with pytest.raises(REFUSALS):
                np.load("a.npy")
            only(tokshard.scan("a.npy"), "bad-magic")

    def test_a_header_that_says_bytes_costs_no_half_of_the_tokens(self):
        healthy = write_npy("a.npy", TOKENS).read_bytes()
        only(tokshard.scan(write("a.npy", healthy.replace(b"<u2", b"<u1"))), "wrong-width")
        assert tokshard.repair(".", **LOSSY).ok
        assert snapshot() == {"a.npy": healthy}

    def test_a_lost_header_among_siblings(self):
        write_npy("a_0.npy", TOKENS), patch(write_npy("a_1.npy", TOKENS), 0, bytes(128))
        assert "--format olmo" in only(tokshard.scan("."), "bad-magic").advice

    def test_a_document_that_crosses_files_goes_from_both(self):
        tokens = flat([*OPENED[:9], [EOT, 60_000, 5, 6], *OPENED[9:]])
        edge = len(flat(OPENED[:9])) + 3
        write_npy("a_0.npy", tokens[:edge]), write_npy("a_1.npy", tokens[edge:])
        assert tokshard.repair(".", **LOSSY).ok
        assert [*np.load("a_0.npy"), *np.load("a_1.npy")] == TOKENS.tolist()


@pytest.mark.parametrize("write_pair", [write_megatron, write_fairseq, write_tntidx])
class TestIndexes:
    def test_a_cut_index_keeps_its_format(self, write_pair):
        write_pair("a.bin", DOCS[:6])
        for size in reversed(range(34, os.path.getsize("a.idx"))):
            os.truncate("a.idx", size)
            report = tokshard.scan("a", vocab=VOCAB)
            only(report, "bad-index")
            assert f"write_{report.shards[0].format}" == write_pair.__name__, size

    @pytest.mark.parametrize("docs", [[[5, EOT]], [[5, EOT], []], [[], [], *DOCS]], ids=len)
    def test_tiny_and_empty_documents(self, write_pair, docs):
        report = tokshard.scan(write_pair("a.bin", docs), vocab=VOCAB, strict=True)
        assert (report.ok, f"write_{report.shards[0].format}") == (True, write_pair.__name__)

    def test_a_wrong_flag_never_costs_a_whole_index(self, write_pair):
        write_pair("a.bin", DOCS)
        healthy, other = snapshot(), "megatron" if write_pair is write_fairseq else "fairseq"
        report = tokshard.repair(".", format=other, **LOSSY).scan
        assert ("--format" in only(report, "bad-index").advice, snapshot()) == (True, healthy)


class TestFairseq:
    def test_too_little_to_tell(self):
        write_fairseq("a.bin", DOCS)
        healthy = snapshot()
        os.truncate("a.idx", 30)
        assert "fairseq's: choose with --format" in only(tokshard.scan("a"), "bad-index").message
        assert tokshard.repair("a", format="fairseq", vocab=VOCAB, in_place=True).ok
        assert snapshot() == healthy

    @pytest.mark.parametrize(
        "damage",
        [
            lambda: patch("a.idx", 0, b"m"),
            lambda: patch("a.idx", 18, b"\7"),
            lambda: patch("a.idx", 18, bytes([len(DOCS) - 2])),
            lambda: patch("a.idx", 66, b"\7"),
            lambda: patch("a.idx", 306, bytes(80)),
            lambda: cut("a.idx", 101),
            lambda: append("a.idx", b"\n"),
            lambda: write_raw("a.bin", flat(DOCS), "uint32"),
        ],
        ids=["magic", "count", "count less 2", "length", "pointers", "cut", "longer", "width"],
    )
    def test_lossless_fixes(self, damage):
        write_fairseq("a.bin", DOCS)
        healthy = snapshot()
        damage()
        assert tokshard.repair("a", in_place=True).scan.findings == ()
        assert snapshot() == healthy

    def test_both_sides_of_a_translation_lose_the_same_rows(self):
        targets = documents(51, seed=1)
        write_fairseq("train.de-en.de.bin", [*DOCS, [60_000, EOT]])
        write_fairseq("train.de-en.en.bin", targets)
        assert not tokshard.repair("train.de-en.de", **LOSSY).ok
        assert tokshard.repair(".", **LOSSY).ok
        with tokshard.open("train.de-en.en") as shard:
            assert [doc.tolist() for doc in shard.documents] == targets[:50]

    def test_huffman_is_named(self):
        write("a.idx", b"HUFFIDX\0\0" + bytes(30)), write_raw("a.bin", TOKENS)
        assert "Huffman" in reason_for_skipping("a")


def test_legacy_sentences_survive_a_conversion():
    halves = [[doc[:5], doc[5:]] for doc in DOCS]
    write_tntidx("a.bin", [half for doc in halves for half in doc], range(0, 101, 2))
    tokshard.convert("a", to="megatron", out="out")
    assert read_sentences("out/a.bin") == halves
    with pytest.raises(tokshard.TokshardError, match="reads tntidx, but does not write it"):
        tokshard.convert("a", to="tntidx", out="again")


class TestSlices:
    def test_any_name_leads_to_the_one_shard(self):
        paths = write_slices("document", DOCS)
        report = tokshard.scan([".", "document", "document.idx", *paths, "*.bin"], vocab=VOCAB)
        assert (report.findings, report.totals.shards, report.totals.documents) == ((), 1, 50)
        assert tokshard.convert(".", to="megatron", out="o").shards[0].path == "o/document.bin"
        assert read_megatron("o/document.bin") == DOCS

    @pytest.mark.parametrize(
        ("number", "damage", "rule"),
        [
            (0, os.unlink, "missing-data"),
            (4, os.unlink, "missing-data"),
            (2, lambda path: cut(path, 3), "truncated"),
            (2, lambda path: append(path, b"abc"), "trailing-data"),
            (3, lambda path: write(path, b"version https://git-lfs"), "not-token-data"),
        ],
    )
    def test_the_slice_at_fault_is_named_and_left_alone(self, number, damage, rule):
        damage(path := write_slices("a", DOCS, 5)[number])
        damaged = snapshot()
        assert str(path) in only(tokshard.repair(".", **LOSSY).scan, rule).message
        assert snapshot() == damaged

    def test_a_lost_index_is_rebuilt_without_touching_a_slice(self):
        write_slices("document", DOCS)
        healthy = snapshot()
        os.unlink("document.idx")
        [shard] = tokshard.repair(".", **LOSSY).shards
        assert (shard.files, snapshot()) == (("./document.idx",), healthy)

    def test_shards_that_are_merely_named_so(self):
        write_raw("a-00000-of-00002.bin", TOKENS), write_megatron("a-00001-of-00002.bin", DOCS)
        write_llmc("a-00002-of-00002.bin", TOKENS)
        alone = [tokshard.scan(f"a-0000{n}-of-00002.bin").shards for n in range(3)]
        assert [shard.format for [shard] in alone] == ["raw", "megatron", "llmc"]


class TestLitpkds:
    @pytest.mark.parametrize("marker", [0, 1, 2, EOT])
    def test_padding_is_no_fault_and_no_token(self, marker):
        report = tokshard.scan(write_litpkds("a.bin", TOKENS, 9000, marker))
        assert (report.findings, report.totals.tokens) == ((), len(TOKENS))

    @pytest.mark.parametrize(
        ("tail", "rule"), [(0, "zero-fill"), (220, "constant-run"), (65535, "out-of-vocab")]
    )
    def test_other_tails_are_not_padding(self, tail, rule):
        write_litpkds("a.bin", TOKENS[: (2048 - 24) // 2], 9000, tail)
        assert [found for found, _ in rules_of(tokshard.scan(".", vocab=VOCAB))] == [rule]

    def test_a_doubtful_count_is_not_padded_up_to(self):
        cut(write_litpkds("a_1.bin", TOKENS, 9000), 16_000)
        assert "confirm the size" in tokshard.repair(".", **LOSSY).shards[0].declined[0].reason
        write_litpkds("a_0.bin", TOKENS, 9000)
        assert tokshard.repair(".", **LOSSY).ok
        assert os.path.getsize("a_1.bin") == os.path.getsize("a_0.bin")

    def test_a_full_file_keeps_its_size_or_stays(self):
        write_litpkds("a.bin", [EOT, 60_000, *TOKENS])
        report = tokshard.repair(".", bad_tokens="drop-token", **LOSSY | {"vocab": 55_000})
        assert "pass --eot" in report.shards[0].declined[0].reason
        assert tokshard.repair(".", **LOSSY).ok
        expected = write_litpkds("b.bin", TOKENS, len(TOKENS) + 2)
        assert Path("a.bin").read_bytes() == expected.read_bytes()


class TestEval:
    EXAMPLES = tuple([doc[:9], *([token] for token in doc[9:13])] for doc in documents(300))

    def test_only_tokens_are_judged(self, monkeypatch):
        monkeypatch.setattr("tokshard.formats.llmc_eval._BLOCK_BYTES", 101)
        examples = [[[token % 40 + 50 for token in part] for part in e] for e in self.EXAMPLES]
        stated = {"vocab": 90, "eot": 1, "trainer": "llmc", "min_shard_tokens": 9999}
        report = tokshard.scan(write_eval("a.bin", examples), **stated)
        [shard] = report.shards
        assert (shard.format, shard.status, shard.min_token) == ("llmc-eval", "ok", 50)
        assert (shard.tokens, shard.documents) == (3900, 300)

    @pytest.mark.parametrize(
        ("damage", "rule", "offset"),
        [
            (lambda path: cut(path, 3), "truncated", 1024 + 300 * 46 - 3),
            (lambda path: cut(path, 46), "truncated", 1024 + 299 * 46),
            (lambda path: append(path, b"\0"), "trailing-data", 1024 + 300 * 46),
            (lambda path: patch(path, 1082, b"\xff\xff"), "out-of-vocab", 1082),
            (lambda path: patch(path, 1100, bytes(4096)), "bad-index", 1070),
            *((lambda p, n=n: patch(p, 1070 + n, b"\7"), "bad-index", 1070) for n in range(11)),
            (lambda path: patch(path, 12, b"\x20"), "bad-index", 1024),
            (lambda path: patch(path, 14, b"\1"), "bad-index", 12),
            (lambda path: patch(path, 0, b"\x08"), "bad-magic", 0),
        ],
    )
    def test_damage(self, damage, rule, offset):
        finding = only(tokshard.scan(damage(write_eval("a.bin", self.EXAMPLES)), vocab=VOCAB), rule)
        assert (finding.examples[0].byte_offset, finding.fix) == (offset, "none")

    def test_a_conversion_leaves_it_out(self):
        write_eval("hellaswag_val.bin", self.EXAMPLES), write_llmc("train.bin", TOKENS)
        [shard] = tokshard.convert(".", to="raw", out=".out", vocab=VOCAB).shards
        assert Path(shard.path).read_bytes() == as_bytes(flat(DOCS), "uint16")
        with pytest.raises(tokshard.TokshardError, match="no tokens to train on"):
            tokshard.convert("hellaswag_val.bin", to="raw", out="refused")
