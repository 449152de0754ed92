"""What `repair` and `convert` say is what they leave."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import only
from tests.format_writers import write_litpkds
from tests.readers import read_llmc, read_megatron, read_raw, snapshot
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
    write_raw,
)

DOCS, OPENED = documents(100), documents(100, before=[EOT], after=[])
SPOILT = [*DOCS[:7], [60_000, EOT], *DOCS[7:]]
LOSSY = {"vocab": VOCAB, "allow_loss": True, "in_place": True}


class TestACutMiddleShard:
    EDGES = tuple(start_of(DOCS, number) + 10 for number in (25, 50, 75))

    def write_series(self, docs, store=write_llmc):
        parts = np.split(flat(docs), self.EDGES)
        return [store(f"t_{n}.bin", part) for n, part in enumerate(parts)]

    @pytest.mark.parametrize("docs", [OPENED, DOCS], ids=["delimiter first", "delimiter last"])
    @pytest.mark.parametrize("within", [0, 5])
    def test_takes_the_next_shards_piece_along(self, docs, within):
        paths = self.write_series(docs)
        missing = self.EDGES[1] - start_of(docs, 46) - within
        cut(paths[1], 2 * missing)
        last = paths[3].read_bytes()
        report = tokshard.repair(".", **LOSSY)
        # With the delimiter first, nothing shows that the document before the cut is whole.
        kept = docs[: 45 if docs is OPENED and not within else 46] + docs[51:]
        assert flat(map(read_llmc, paths)).tolist() == flat(kept).tolist()
        assert (paths[3].read_bytes(), report.shards[0].tokens_missing) == (last, missing)
        lost = sum(shard.tokens_dropped + shard.tokens_missing for shard in report.shards)
        assert lost == len(flat(docs)) - len(flat(kept))

    def test_says_so_if_the_next_shard_is_not_named(self, cli):
        paths = self.write_series(OPENED)
        cut(paths[1], 2 * 1000 // 10)
        result = cli("repair", paths[1], "--vocab", VOCAB, "--allow-loss", "--in-place")
        assert "the next shard still begins with a piece of a lost document" in result.out
        lost = self.EDGES[1] - self.EDGES[0] - len(read_llmc(paths[1]))
        assert f"100 tokens had already been cut off, so {lost} are lost in all" in result.out

    def test_shards_of_whole_documents_share_none(self):
        for number in range(3):
            write_raw(f"t_{number}.bin", flat(DOCS[30 * number :][:30]))
        cut("t_1.bin", 9)
        assert [shard.path for shard in tokshard.repair(".", **LOSSY).shards] == ["./t_1.bin"]
        assert read_raw("t_2.bin") == flat(DOCS[60:90]).tolist()


def test_padding_that_parts_a_document_is_admitted():
    tokens = flat([[EOT, 60_000], *OPENED])
    write_litpkds("t_0.bin", tokens[:2000]), write_litpkds("t_1.bin", tokens[2000:], 2000)
    assert "padding now separates" in tokshard.repair(".", **LOSSY).shards[0].notes[0]


class TestLinks:
    def link(self, name, target):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        for suffix in (".bin", ".idx"):
            os.symlink(os.path.abspath(target + suffix), name + suffix)

    @pytest.mark.parametrize("mix", ["a_mix", "z_mix"])
    def test_the_file_is_repaired_and_the_link_stays(self, mix):
        write_megatron("store/x.bin", SPOILT), self.link(f"{mix}/y", "store/x")
        before = snapshot()
        assert tokshard.repair(".", **LOSSY).ok
        assert tokshard.scan(".", vocab=VOCAB).ok
        assert (os.path.islink(f"{mix}/y.bin"), read_megatron("store/x.bin")) == (True, DOCS)
        tokshard.undo(".")
        assert snapshot() == before

    def test_a_second_link_to_a_file_outside_is_still_reported(self):
        write_megatron("store/x.bin", SPOILT)
        self.link("mixes/a/x", "store/x"), self.link("mixes/b/x", "store/x")
        assert only(tokshard.repair("mixes", **LOSSY).scan, "out-of-vocab").path == "mixes/b/x.bin"
        assert tokshard.repair("mixes", **LOSSY).ok
        assert read_megatron("store/x.bin") == SPOILT

    def test_a_pair_that_shares_the_index_stays_healthy(self):
        write_megatron("a.bin", SPOILT), write_raw("b.bin", flat([*DOCS[:7], [5, EOT], *DOCS[7:]]))
        os.symlink("a.idx", "b.idx")
        assert "b.idx" in tokshard.repair(".", **LOSSY).shards[0].declined[0].reason
        assert tokshard.scan("b.bin", vocab=VOCAB).ok

    def test_labels_that_only_the_links_pair(self):
        (
            write_megatron("store/p.bin", SPOILT),
            write_megatron("store/q.bin", [*DOCS[:7], [5, EOT], *DOCS[7:]]),
        )
        self.link("mix/a_text", "store/p"), self.link("mix/a_label", "store/q")
        tokshard.repair(".", **LOSSY)
        assert read_megatron("mix/a_text.bin") == read_megatron("mix/a_label.bin") == DOCS


class TestTheLoadersLimits:
    TOKENS = flat(OPENED)

    def test_a_repair_leaves_no_shard_too_small(self, cli):
        write_llmc("a.bin", [EOT, 60_000, *self.TOKENS])
        before, size = snapshot(), len(self.TOKENS)
        scan = cli(
            "scan", ".", "--vocab", VOCAB, "--trainer", "llmc", "--min-shard-tokens", size + 1
        )
        assert f"--trainer llmc --min-shard-tokens {size + 1}" in scan.out.splitlines()[-1]
        report = tokshard.repair(".", trainer="llmc", min_shard_tokens=size + 1, **LOSSY)
        assert (report.ok, snapshot()) == (False, before)
        assert f"the loader needs {size + 1:,}" in report.shards[0].declined[0].reason
        assert tokshard.repair(".", trainer="llmc", min_shard_tokens=size, **LOSSY).ok

    def test_a_repair_does_not_say_ok_to_a_type_that_the_loader_refuses(self):
        write_llmc("a.bin", [*self.TOKENS, 70_000], "uint32", (20240520, 1, len(self.TOKENS) + 1))
        report = tokshard.repair(".", trainer="llmc", in_place=True)
        assert (report.ok, "trainer-limit" in {f.rule for f in report.scan.findings}) == (
            False,
            True,
        )

    def test_a_conversion_is_refused_with_a_size_that_works(self):
        write_megatron("in/a.bin", DOCS)
        options = {"to": "llmc", "out": "out", "trainer": "llmc", "min_shard_tokens": 600}
        with pytest.raises(tokshard.TokshardError, match="too-small") as refusal:
            tokshard.convert("in", shard_tokens=1000, **options)
        assert not Path("out").exists()
        size = int(re.search("--shard-tokens ([0-9]+)", str(refusal.value))[1])
        shards = tokshard.convert("in", shard_tokens=size, **options).shards
        assert min(len(read_llmc(shard.path)) for shard in shards) >= 600

    @pytest.mark.parametrize(
        ("options", "cause"),
        [({"to": "npy"}, "--to llmc"), ({"to": "llmc", "to_dtype": "uint32"}, "trainer-limit")],
    )
    def test_a_conversion_that_the_trainer_cannot_load(self, options, cause):
        write_megatron("in/a.bin", DOCS)
        with pytest.raises(tokshard.TokshardError, match=cause):
            tokshard.convert("in", out="out", trainer="llmc", **options)

    def test_a_configs_trainer_does_not_forbid_other_formats(self):
        write_llmc("in/a.bin", self.TOKENS)
        write("c.toml", b'trainer = "llmc"\nmin-shard-tokens = 99999\nvocab = 50257')
        assert tokshard.convert("in", to="megatron", out="out", config="c.toml").documents == 100


def test_a_headerless_file_is_not_cut_to_the_start_of_a_header():
    write("d/a.npy", b"\x93N~")
    with pytest.raises(tokshard.TokshardError, match="ends inside its header"):
        tokshard.repair("d", in_place=True, allow_loss=True, max_loss="100%", dtype="uint16")
    assert Path("d/a.npy").read_bytes() == b"\x93N~"
