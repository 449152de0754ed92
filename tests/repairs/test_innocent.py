"""What a setting or a convention explains gets no repair, and a large loss needs --max-loss."""

from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import only, rules_of
from tests.format_writers import write_npy
from tests.readers import read_llmc, read_megatron, read_raw, snapshot
from tests.writers import (
    EOT,
    VOCAB,
    append,
    cut,
    documents,
    flat,
    patch,
    words,
    write_llmc,
    write_megatron,
    write_raw,
    write_tokenizer,
)
from tokshard.core.catalogue import INSERTING_RULES

DOCS, OPENED = documents(200), documents(200, before=[EOT], after=[])
STATED = {"vocab": VOCAB, "eot": EOT}
LOSSY = {"allow_loss": True, "in_place": True}


def is_left_alone(**options):
    before = snapshot()
    tokshard.repair(".", **LOSSY | options)
    return snapshot() == before


def with_fives(docs):
    return [[*doc[:4], 5, *doc[4:]] if n % 50 == 9 else doc for n, doc in enumerate(docs)]


class TestAMistypedDelimiter:
    @pytest.mark.parametrize("vocab", [VOCAB, None])
    @pytest.mark.parametrize(
        "store",
        [
            lambda: write_raw("a.bin", flat(with_fives(DOCS))),
            lambda: write_raw("a.bin", flat(with_fives(OPENED))),
            lambda: write_llmc("a.bin", flat(with_fives(OPENED))),
        ],
    )
    def test_the_likely_one_is_named(self, store, vocab, cli):
        store()
        finding = only(tokshard.scan(".", vocab=vocab, eot=5), "eot-mismatch", "warning")
        assert (finding.fix, finding.explained_by) == ("none", f"--eot {EOT}")
        assert f"{EOT} is the likely delimiter" in finding.message
        assert "repair" not in cli("scan", ".", "--eot", 5).out
        assert is_left_alone(vocab=vocab, eot=5, fix=["unfinished-document", "eot-mismatch"])
        with pytest.raises(tokshard.TokshardError, match=f"--eot {EOT}"):
            tokshard.convert(".", to="megatron", out="o", vocab=vocab, eot=5)

    def test_it_is_not_added_to_indexed_documents(self):
        write_megatron("a.bin", DOCS)
        assert only(tokshard.scan(".", vocab=VOCAB, eot=5), "eot-mismatch").fix == "none"
        assert is_left_alone(vocab=VOCAB, eot=5, fix="eot-mismatch")

    @pytest.mark.parametrize("name", ["a.bin", "a_document.bin"])
    def test_real_damage_is_not_cut_out_along_it(self, name):
        patch(write_raw(name, flat(with_fives(DOCS))), 9000, b"\x60\xea")
        assert is_left_alone(vocab=VOCAB, eot=5, max_loss=1)

    @pytest.mark.parametrize(("vocab", "bos", "eot"), [(32000, 1, 2), (128256, 128000, 128009)])
    def test_a_bos_is_no_rival(self, vocab, bos, eot):
        docs, dtype = documents(200, 0, 31999, [bos], [eot]), "uint16" if eot == 2 else "uint32"
        write_raw("a.bin", flat(docs)[:-7], dtype)
        only(tokshard.scan(".", vocab=vocab, eot=eot), "unfinished-document", "warning")

    def test_nor_is_that_of_a_wrong_tokenizer_acted_on(self):
        write_tokenizer("t.bin", [b"%d" % n for n in range(50265)], 5)
        write_raw("d/a.bin", flat(with_fives(DOCS)))
        finding = only(tokshard.scan("d", tokenizer="t.bin"), "unfinished-document", "warning")
        assert finding.explained_by == f"--eot {EOT}"

    def test_an_unusual_one_that_ends_the_file_is_believed(self):
        write_raw(
            "a.bin", flat([*doc[:-1], *[EOT] * (n % 70 == 3), 198] for n, doc in enumerate(DOCS))
        )
        assert tokshard.scan(".", vocab=VOCAB, eot=198).findings == ()


class TestRowsThatWereCut:
    @pytest.mark.parametrize(("shortest", "longest"), [(60, 64), (10, 11)])
    def test_from_a_packed_stream(self, shortest, longest):
        ends = np.cumsum(np.random.default_rng(0).integers(shortest, longest + 1, 900))
        write_megatron("a.bin", np.split(flat(DOCS), ends[ends < len(flat(DOCS))]))
        report = tokshard.scan(".", strict=True, **STATED)
        assert (report.ok, only(report, "eot-missing", "note").fix) == (True, "none")
        assert is_left_alone(fix=INSERTING_RULES, **STATED)

    def test_an_index_of_other_documents_is_still_an_error(self):
        docs = documents(200, before=[EOT])
        write_megatron("a.bin", docs[77:] + docs[:77], lengths=[*map(len, docs)])
        assert only(tokshard.scan(".", bos=EOT, **STATED), "eot-missing").fix == "none"

    def test_at_limits_below_the_longest_document(self):
        long = [[*words(300 + n, n), EOT] for n in range(21)]
        write_megatron(
            "a.bin", [*DOCS, *(doc[: 128 if n % 2 else 200] for n, doc in enumerate(long)), long[0]]
        )
        assert "128 or 200" in only(tokshard.scan(".", **STATED), "length-cap", "warning").message
        assert is_left_alone(fix=INSERTING_RULES, **STATED)

    def test_from_a_stream_with_as_many_documents(self):
        ends = np.sort(np.random.default_rng(0).choice(len(flat(DOCS)), 199, replace=False))
        write_megatron("a.bin", np.split(flat(DOCS), ends))
        assert is_left_alone(fix=[*INSERTING_RULES, "bad-lengths"], **STATED)

    @pytest.mark.parametrize("pad", [None, 1])
    def test_at_a_length_limit(self, pad):
        write_megatron("a.bin", [(doc + [pad] * 40 * bool(pad))[:40] for doc in DOCS])
        finding = only(tokshard.scan(".", pad=pad, **STATED), "length-cap", "warning")
        assert (finding.count, finding.fix) == (sum(len(doc) > 40 for doc in DOCS), "none")
        assert is_left_alone(fix=INSERTING_RULES, pad=pad, **STATED)

    @pytest.mark.parametrize("forgotten", [range(3), range(200)], ids=["some", "all"])
    def test_get_no_delimiter_where_others_do(self, forgotten):
        bare = [doc[:-1] if n in forgotten else doc for n, doc in enumerate(DOCS)]
        write_megatron("a.bin", [doc[:40] for doc in bare])
        report = tokshard.repair(".", fix=INSERTING_RULES, in_place=True, **STATED)
        assert read_megatron("a.bin") == [doc[:40] for doc in DOCS]
        assert rules_of(report.scan) == [("length-cap", "warning")]

    @pytest.mark.parametrize("instead", [0, EOT ^ 1024])
    def test_an_overwritten_delimiter_is_not_put_back_behind_the_damage(self, instead):
        write_megatron("a.bin", [*DOCS[:9], [*DOCS[9][:-1], instead], *DOCS[10:]])
        assert only(tokshard.scan(".", **STATED), "eot-missing").fix == "none"


def padded(pad, size=2200):
    return [doc + [pad] * (size - len(doc)) for doc in DOCS[:8]]


EXPLAINED = {
    "--allow-id -100": lambda: write_megatron("a.bin", padded(-100, 60), "int32"),
    "--pad 0": lambda: write_megatron("a.bin", padded(0)),
    "--pad 1": lambda: write_megatron("a.bin", padded(1)),
    "--vocab 50259": lambda: write_megatron("a.bin", [[*[50257, 50258] * 9, *DOCS[0]], *DOCS]),
    f"--bos {EOT}": lambda: write_raw("a.bin", flat(documents(before=[EOT]))),
    "--eot none": lambda: write_megatron("a.bin", documents(after=[])),
    "--dtype uint32": lambda: write_raw("a.bin", flat(DOCS), "uint32"),
}


@pytest.mark.parametrize("setting", EXPLAINED)
def test_a_setting_that_explains_a_finding_is_named_and_is_right(setting, cli):
    EXPLAINED[setting]()
    report, flags = tokshard.scan(".", **STATED), ["--vocab", VOCAB, "--eot", EOT]
    assert (
        report.findings[0].explained_by
        == report.to_dict()["findings"][0]["explained_by"]
        == setting
    )
    for command in ("scan", "repair"):
        assert "next: tokshard repair" not in cli(command, ".", *flags).out
    assert is_left_alone(**STATED)
    assert cli("scan", ".", *flags, *setting.split(), "--strict").status == 0


@pytest.mark.parametrize("asking", [{"fix": "out-of-vocab"}, {"max_loss": "5%"}])
def test_whoever_knows_better_can_still_ask(asking):
    EXPLAINED["--vocab 50259"]()
    assert tokshard.repair(".", **STATED, **LOSSY, **asking).ok
    assert read_megatron("a.bin") == DOCS


def test_one_id_just_above_a_known_vocabulary_is_damage():
    write_megatron("a.bin", [[VOCAB, EOT], *DOCS])
    assert tokshard.repair(".", **STATED, **LOSSY).ok


def test_one_id_far_above_any_vocabulary_is_damage():
    write_megatron("a.bin", [[49_768, 102], *documents(200, below=30_000, after=[102])])
    assert tokshard.repair(".", vocab=30_522, **LOSSY).ok


class TestJoinedArrays:
    def join(self, *parts):
        data = [write_npy("part", *part).read_bytes() for part in parts]
        Path("part").unlink(), Path("a.npy").write_bytes(b"".join(data))

    @pytest.mark.parametrize("dtype", ["uint16", "int32"])
    def test_lose_nothing(self, dtype):
        self.join(*((flat(docs), dtype) for docs in (DOCS[:1], DOCS[1:90], DOCS[90:])))
        assert only(tokshard.scan(".", vocab=VOCAB), "trailing-data").fix == "lossless"
        assert tokshard.repair(".", vocab=VOCAB, in_place=True).ok
        assert Path("a.npy").read_bytes() == write_npy("b", flat(DOCS), dtype).read_bytes()

    @pytest.mark.parametrize("vocab", [VOCAB, None])
    def test_lengths_are_not_joined_on_as_tokens(self, vocab):
        self.join((flat(DOCS), "int64"), ([*map(len, DOCS)], "int64"))
        assert is_left_alone(vocab=vocab)

    def test_that_cannot_be_joined_are_not_cut_down_to_the_first(self):
        self.join((flat(DOCS[:2]), "uint16"), (flat(DOCS[2:]), "uint32"))
        assert is_left_alone(vocab=VOCAB)


class TestTheGuardCountsTokens:
    def spoilt(self, lengths, bad):
        return [[*words(size, n), 60_000 if n in bad else 7, EOT] for n, size in enumerate(lengths)]

    @pytest.mark.parametrize(
        ("lengths", "bad", "share"),
        [([900] * 6 + [20], range(6), 100), ([40_000] + [2000] * 50, [0], 29)],
    )
    def test_a_few_large_documents(self, lengths, bad, share):
        docs = self.spoilt(lengths, bad)
        write_llmc("a.bin", flat(docs))
        [shard] = tokshard.repair(".", **STATED, **LOSSY).shards
        assert (shard.changes, f"--max-loss {share}%" in shard.declined[0].reason) == ((), True)
        assert tokshard.repair(".", max_loss=f"{share}%", **STATED, **LOSSY).ok
        assert read_llmc("a.bin") == flat(docs[len(bad) :]).tolist()

    def test_a_small_repair_goes_ahead(self):
        docs = self.spoilt([5000] * 7, [2, 3])
        write_raw("a.bin", flat(docs))
        assert tokshard.repair(".", **STATED, **LOSSY).ok
        assert read_raw("a.bin") == flat(docs[:2] + docs[4:]).tolist()

    @pytest.mark.parametrize(
        ("store", "fix"),
        [
            (lambda tokens: write_raw("a.bin", tokens), "unfinished-document"),
            (lambda tokens: cut(write_raw("a.bin", tokens), 1), ()),
            (lambda tokens: write_raw("a_document.bin", tokens), ()),
            (lambda tokens: write_llmc("a.bin", tokens, header=(20240520, 1, 43)), ()),
        ],
        ids=["unfinished", "truncated", "missing index", "surplus"],
    )
    def test_every_lossy_fix(self, store, fix):
        store(flat([*DOCS[:2], words(9000)]))
        assert is_left_alone(fix=fix, **STATED)
        assert not is_left_alone(fix=fix, max_loss=1, **STATED)

    def test_zeros_are_no_loss(self):
        append(write_llmc("a.bin", flat(OPENED)), bytes(99_000))
        write_raw("b.bin", [*flat(DOCS), *[0] * 99_000])
        assert tokshard.repair(".", **STATED, **LOSSY).ok

    def test_too_long_is_limited_only_on_request(self):
        write_megatron("a.bin", DOCS)
        assert is_left_alone(max_len=22, too_long="drop", max_loss="5%")
        assert not is_left_alone(max_len=22, too_long="drop")

    @pytest.mark.parametrize(("typed", "share"), [("1", "100%"), ("1.5", "1.5%"), ("0.2", "20%")])
    def test_the_plan_prints_the_share_that_it_understood(self, typed, share, cli):
        write_raw("a.bin", flat(DOCS))
        assert f"--max-loss is read as {share}\n" in cli("repair", ".", "--max-loss", typed).out
