"""datatrove's, OLMo's and NeMo's files beside the tokens."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import only, rules_of
from tests.format_writers import (
    cut_at,
    ends_of,
    read_datatrove,
    read_olmo,
    read_table,
    write_automodel,
    write_datatrove,
    write_npy,
    write_olmo,
    write_table,
)
from tests.readers import read_raw, snapshot
from tests.writers import (
    EOT,
    VOCAB,
    append,
    as_bytes,
    cut,
    documents,
    flat,
    patch,
    write,
    write_megatron,
    write_raw,
)

DOCS, BARE = documents(), documents(after=())
OPENED = documents(before=(EOT,), after=())
COUNT = len(flat(DOCS))
LOSSY = {"vocab": VOCAB, "allow_loss": True, "in_place": True}


def masks_of(docs):
    return [[int(token % 3 > 0) for token in doc] for doc in docs]


def repairs_to_what_it_was(damage, rule, severity="error", **options):
    healthy = snapshot()
    damage()
    finding = only(tokshard.scan(".", vocab=VOCAB), rule, severity)
    assert tokshard.repair(".", vocab=VOCAB, in_place=True, **options).scan.findings == ()
    assert snapshot() == healthy
    return finding


def stays_as_it_is(rule):
    damaged = snapshot()
    finding = only(tokshard.repair(".", **LOSSY).scan, rule)
    assert (finding.fix, snapshot()) == ("none", damaged)
    return finding


class TestDatatrove:
    @pytest.mark.parametrize("width", [b"3", b"\x12", b"\n"])
    def test_metadata_with_no_width_after_its_bar(self, width):
        write_datatrove("a.ds", DOCS), patch("a.ds.metadata", len("gpt2|"), width)
        stays_as_it_is("bad-sidecar")

    @pytest.mark.parametrize("dtype", ["uint16", "uint32"])
    @pytest.mark.parametrize("first_line", [None, "gpt2", "a|b|{}", "Unknown Tokenizer|{0}|{0}"])
    def test_the_width_with_any_metadata(self, dtype, first_line):
        write_datatrove("a.ds", BARE, dtype), os.unlink("a.ds.metadata")
        if first_line:
            text = f"{first_line.format(np.dtype(dtype).itemsize)}\n{len(flat(BARE))}\n1.62 kT"
            write("a.ds.metadata", text.encode())
        report = tokshard.scan(".", vocab=VOCAB)
        assert (report.findings, report.shards[0].dtype, report.totals.documents) == ((), dtype, 50)

    def test_a_cut_to_half_is_not_a_narrower_type(self):
        cut(write_datatrove("a.ds", DOCS, "uint32"), 2 * COUNT), os.unlink("a.ds.metadata")
        only(tokshard.scan(".", vocab=VOCAB), "truncated")

    @pytest.mark.parametrize("text", ["gpt2|2\n99\n99.0 T", f"gpt2|4\n{COUNT}\n1.68 kT"])
    def test_stale_metadata(self, text):
        write_datatrove("a.ds", DOCS, masks=masks_of(DOCS))
        inode = os.stat("a.ds").st_ino
        finding = repairs_to_what_it_was(
            lambda: write("a.ds.metadata", text.encode()), "bad-sidecar"
        )
        assert (finding.fix, os.stat("a.ds").st_ino) == ("lossless", inode)

    @pytest.mark.parametrize(
        ("damage", "offset"),
        [
            (lambda: cut("a.ds.loss", 9), COUNT - 9),
            (lambda: patch("a.ds.loss", 1003, b"\2"), 1003),
            (lambda: patch("a.ds.loss", COUNT - 1, b"\xff"), COUNT - 1),
        ],
    )
    def test_a_bad_mask_outweighs_a_stale_count(self, damage, offset):
        write_datatrove("a.ds", DOCS, masks=masks_of(DOCS)), damage()
        write("a.ds.metadata", b"gpt2|2\n99\n99.0 T")
        [example] = stays_as_it_is("bad-sidecar").examples
        assert (os.path.basename(example.file), example.byte_offset) == ("a.ds.loss", offset)

    @pytest.mark.parametrize(
        ("damage", "rule", "options"),
        [
            (lambda: patch("a.ds.index", 80, bytes(16)), "bad-index", {}),
            (lambda: patch("a.ds.index", 399, b"\1"), "bad-index", {}),
            (lambda: cut("a.ds.index", 80), "bad-index", {"allow_loss": True}),
            (lambda: write("a.ds.index", b""), "missing-index", {"allow_loss": True}),
        ],
    )
    def test_the_index_is_rebuilt_from_delimiters(self, damage, rule, options):
        write_datatrove("a.ds", DOCS, masks=masks_of(DOCS))
        repairs_to_what_it_was(damage, rule, **options)

    def test_no_index_is_a_note_and_a_repair_makes_one_only_on_request(self):
        write_datatrove("a.ds", DOCS)
        healthy = snapshot()
        write_datatrove("a.ds", [[60_000, EOT], *DOCS]), os.unlink("a.ds.index")
        only(tokshard.repair(".", **LOSSY).scan, "missing-index", "note")
        assert sorted(snapshot()) == ["a.ds", "a.ds.metadata"]
        assert tokshard.repair(".", fix="missing-index", **LOSSY).scan.findings == ()
        assert snapshot() == healthy
        tokshard.undo("."), tokshard.undo(".")
        assert read_raw("a.ds")[:2] == [60_000, EOT]

    def test_a_killed_job_shows_among_its_siblings(self):
        write_raw("1_a.ds", flat(DOCS)[:-3])
        only(tokshard.scan(".", vocab=VOCAB), "missing-index", "note")
        write_datatrove("0_a.ds", DOCS)
        only(tokshard.scan(".", vocab=VOCAB), "missing-index", "warning")

    def test_an_empty_last_file_is_a_note_only_if_it_was_closed(self):
        write_datatrove("0_a.ds", DOCS), write_datatrove("1_a.ds", [])
        only(tokshard.scan(".", vocab=VOCAB), "empty-shard", "note")
        assert tokshard.convert(".", to="npy", out=".out", vocab=VOCAB).tokens == COUNT
        write("1_a.ds.metadata", b"")
        only(tokshard.scan(".", vocab=VOCAB), "empty-shard")

    def test_an_index_without_its_tokens(self):
        write_datatrove("a.ds", DOCS).unlink()
        assert only(tokshard.scan("."), "missing-data").path == "./a.ds"

    def test_only_the_edges_of_chunks_may_lack_the_delimiter(self):
        tokens = flat(DOCS)[:1600].tolist()
        ends = sorted({*range(100, 1601, 100), *(end for end in ends_of(DOCS) if end < 1600)})
        write_datatrove("a.ds", cut_at(tokens, ends))
        assert tokshard.scan(".", eot=EOT).ok
        write_megatron("b.bin", cut_at(tokens, ends))
        assert ("eot-missing", "error") in rules_of(tokshard.scan("b.bin", eot=EOT))
        write_datatrove("a.ds", [*DOCS[:9], DOCS[9][:-1], *DOCS[10:]])
        only(tokshard.scan("a.ds", eot=EOT), "eot-missing")

    def test_a_mask_follows_inserted_and_replaced_tokens(self):
        spoilt = [[60_001, *BARE[0]], *BARE[1:]]
        write_datatrove("a.ds", spoilt, masks=masks_of(spoilt))
        assert tokshard.repair(".", eot=EOT, fix="eot-absent", bad_tokens="replace:3", **LOSSY).ok
        assert read_datatrove("a.ds") == [[3, *DOCS[0]], *DOCS[1:]]
        assert read_datatrove("a.ds", ".loss") == [[*mask, 1] for mask in masks_of(spoilt)]

    @pytest.mark.usefixtures("_any_chunks")
    def test_a_conversion_carries_the_mask_or_refuses(self):
        write_datatrove("a.ds", DOCS, masks=masks_of(DOCS), tokenizer="me/mine")
        options = {"shuffle": 1, "shard_tokens": 500, "eot_position": "start"}
        paths = [s.path for s in tokshard.convert(".", to="datatrove", out="o", **options).shards]
        docs = [doc for path in paths for doc in read_datatrove(path)]
        assert sorted(docs) == sorted(OPENED) != docs
        masks = [mask for path in paths for mask in read_datatrove(path, ".loss")]
        assert masks == [[1, *mask[1:]] for mask in masks_of(docs)]
        assert Path(f"{paths[3]}.metadata").read_text().startswith("me/mine|2\n")
        with pytest.raises(tokshard.TokshardError, match=r"loss mask.*move a\.ds\.loss away"):
            tokshard.convert("a.ds", to="llmc", out="refused")
        write("a.ds.loss", b"\1" * COUNT)
        assert tokshard.convert("a.ds", to="llmc", out="nothing-masked").tokens == COUNT

    def test_sentences_become_one_document_and_none_is_split(self):
        halves = [part for doc in DOCS for part in (doc[:5], doc[5:])]
        write_megatron("a.bin", halves, document_indices=range(0, 101, 2))
        tokshard.convert("a", to="datatrove", out="out")
        assert read_datatrove("out/a.ds") == DOCS
        [shard] = tokshard.repair("out", max_len=30, too_long="split").shards
        assert "truncate or drop" in shard.declined[0].reason

    @pytest.mark.parametrize(
        ("named", "is_other"),
        [
            ("openai-community/gpt2", False),
            ("/scratch/tokenizer.json", False),
            ("someone/their-gpt2", False),
            ("meta-llama/Llama-2-7b-hf", True),
            ("EleutherAI/gpt-neox-20b", True),
        ],
    )
    def test_another_tokenizer_only_where_it_is_certain(self, named, is_other):
        write_datatrove("a.ds", DOCS, tokenizer=named)
        expected = [("tokenizer-mismatch", "warning")] * is_other
        assert rules_of(tokshard.scan(".", tokenizer="gpt2")) == expected


class TestOlmo:
    def test_wide_ids_and_a_table_of_many_blocks_and_streams(self, monkeypatch):
        monkeypatch.setattr("tokshard.formats.olmo.table._BLOCK_BYTES", 7)
        docs = documents(below=100_000, after=(100_257,))
        write_olmo("a.npy", docs, "uint32", ids=['"a",\n0,5,b'] * 50)
        text = gzip.decompress(Path("a.csv.gz").read_bytes())
        write("a.csv.gz", gzip.compress(text[:99]) + gzip.compress(text[99:].rstrip()))
        report = tokshard.scan(".", vocab=100_278)
        [shard] = report.shards
        assert (report.findings, shard.dtype, shard.documents) == ((), "uint32", 50)

    @pytest.mark.parametrize(
        ("damage", "told"),
        [
            (lambda: cut("a.csv.gz", 3), "cut short"),
            (lambda: write("a.csv.gz", b"version https://git-lfs"), "not a gzip"),
            (
                lambda: write_table("a.npy", read_table("a.npy")[1:]),
                "row 0, but should have those from 0",
            ),
            (lambda: write_table("a.npy", read_table("a.npy") * 2), "row 50"),
            (lambda: write_table("a.npy", [*read_table("a.npy"), ["junk"]]), "two offsets"),
            (lambda: write_table("a.npy", [["junk"], *read_table("a.npy")]), "two offsets"),
            (lambda: write_table("a.npy", []), "no documents"),
            (lambda: write("a.csv.gz", b""), "cut short"),
            # Every later line break then seems to be within quotes.
            (lambda: write("a.csv.gz", gzip.compress(b'"' + b'0,0,"a"\n' * 400_000)), "offsets"),
        ],
    )
    def test_a_bad_table(self, damage, told):
        write_olmo("a.npy", DOCS), damage()
        assert told in stays_as_it_is("bad-sidecar").message

    def test_zeros_after_the_table_are_padding_as_for_gzip(self):
        write_olmo("a.npy", DOCS), append("a.csv.gz", bytes(512))
        assert (read_olmo("a.npy"), tokshard.scan(".").findings) == (DOCS, ())

    def test_room_that_was_never_filled(self):
        write_olmo("a.npy", []), write("a.npy", bytes(9000))
        only(tokshard.scan("."), "empty-shard")

    def test_shifted_rows_keep_their_ids(self):
        ends = [end + (5 < n < 49) for n, end in enumerate(ends_of(DOCS))]
        write_olmo("a.npy", cut_at(flat(DOCS), ends))
        assert tokshard.repair(".", eot=EOT, in_place=True).scan.findings == ()
        assert (read_olmo("a.npy"), read_table("a.npy")[40][2]) == (DOCS, "doc-40")

    def test_a_numpy_header_is_taken_off(self):
        write_olmo("a.npy", DOCS)
        table = read_table(write_npy("a.npy", flat(DOCS)))
        only(tokshard.scan("."), "bad-magic", "warning")
        assert tokshard.scan(".", format="npy").findings == ()
        assert tokshard.repair(".", format="olmo", in_place=True).scan.findings == ()
        assert (read_olmo("a.npy"), read_table("a.npy")) == (DOCS, table)

    def test_without_a_table_the_note_names_both_candidates(self):
        write_raw("a.npy", flat([[60_000, EOT], *DOCS]))
        note = only(tokshard.repair(".", **LOSSY).scan, "missing-index", "note")
        assert ("--format olmo" in note.advice, "--format npy" in note.advice) == (True, True)
        assert snapshot() == {"a.npy": as_bytes(flat(DOCS), "uint16")}
        assert tokshard.scan(".", format="olmo").findings == ()
        only(tokshard.scan(".", format="npy"), "bad-magic")


@pytest.mark.parametrize("in_bytes", [True, False])
@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
class TestAutomodel:
    @pytest.mark.parametrize("missing", [0, 20, 43])
    def test_a_table_from_before_a_rewrite(self, dtype, in_bytes, missing):
        write_automodel("a.bin", OPENED, dtype, in_bytes)
        stale = Path("a.bos.idx").read_bytes()
        write_automodel("a.bin", OPENED[:missing] + OPENED[missing + 1 :], dtype, in_bytes)
        repairs_to_what_it_was(lambda: write("a.bos.idx", stale), "bad-sidecar")

    @pytest.mark.parametrize("damage", [lambda path: cut(path, 40), lambda p: append(p, b"\0")])
    def test_a_table_of_the_wrong_length(self, dtype, in_bytes, damage):
        write_automodel("a.bin", OPENED, dtype, in_bytes)
        repairs_to_what_it_was(lambda: damage("a.bos.idx"), "bad-sidecar")

    def test_its_header_comes_back_as_its_own(self, dtype, in_bytes):
        write_automodel("a.bin", OPENED, dtype, in_bytes)
        repairs_to_what_it_was(lambda: patch("a.bin", 1, b"\0"), "bad-magic")

    @pytest.mark.slow
    @pytest.mark.parametrize("entry", [0, 1, 777, 2999])
    @pytest.mark.parametrize("error", [-4, 1, 4, 1 << 30])
    def test_every_entry_counts(self, dtype, in_bytes, entry, error, monkeypatch):
        monkeypatch.setattr("tokshard.formats.automodel._WINDOW_BYTES", 1000)
        write_automodel(
            "a.bin", [[EOT, *range(11, 18 + n % 9)] for n in range(3000)], dtype, in_bytes
        )
        wrong = as_bytes([int(np.fromfile("a.bos.idx", "<i4")[entry]) + error], "int32")
        finding = repairs_to_what_it_was(
            lambda: patch("a.bos.idx", 4 * entry, wrong), "bad-sidecar"
        )
        assert finding.examples[0].byte_offset == 4 * entry

    @pytest.mark.parametrize("lists_them", [True, False])
    def test_a_bos_inside_a_document(self, dtype, in_bytes, lists_them):
        docs = [*OPENED[:9], [EOT, 5, EOT, 6, 7, EOT, 8], *OPENED[9:]]
        docs += [[EOT, 5] * 12] * lists_them
        write_automodel("a.bin", docs, dtype, in_bytes)
        starts = np.fromfile("a.bos.idx", "<i4")
        if lists_them:  # as NeMo's writer does, whatever the unit of the starts
            places = (np.flatnonzero(np.array(doc) == EOT) for doc in docs)
            write_raw("a.bos.idx", np.concatenate([*map(np.add, starts, places)]), "int32")
        for quick in (False, True):
            assert (
                rules_of(tokshard.scan(".", quick=quick)) == [("bos-in-bytes", "note")] * in_bytes
            )

    def test_only_bytes_get_a_note(self, dtype, in_bytes):
        # In tokens, its first entry is that of a table in bytes.
        write_automodel("a.bin", [range(1, 1025), *OPENED], dtype, in_bytes)
        write("a.bos.idx", Path("a.bos.idx").read_bytes()[4:])
        before, report = snapshot(), tokshard.repair(".", **LOSSY)
        assert rules_of(report.scan) == [("bos-in-bytes", "note")] * in_bytes
        assert (report.ok, snapshot()) == (True, before)

    def test_a_hole_is_not_the_tables_fault(self, dtype, in_bytes):
        write_automodel("a.bin", documents(300, before=[EOT], after=[]), dtype, in_bytes)
        patch("a.bin", 4096, bytes(8192))
        only(tokshard.scan(".", vocab=VOCAB, ignore="bos-in-bytes"), "zero-fill")

    @pytest.mark.parametrize("lost", [range(1), range(20, 21), range(20, 23), range(43, 44)])
    def test_a_sound_table_is_kept_as_the_record_of_a_lost_bos(self, dtype, in_bytes, lost):
        write_automodel("a.bin", OPENED[:44], dtype, in_bytes)
        for document in lost:
            place = 1024 + np.dtype(dtype).itemsize * sum(map(len, OPENED[:document]))
            patch("a.bin", place, as_bytes([7], dtype))
        before = snapshot()
        assert only(tokshard.repair(".", in_place=True).scan, "bad-sidecar").fix == "lossy"
        assert snapshot() == before
        assert tokshard.repair(".", **LOSSY).scan.findings == ()

    def test_an_empty_table_needs_a_stated_marker_to_be_wrong(self, dtype, in_bytes):
        write_automodel("a.bin", OPENED, dtype, in_bytes), write("a.bos.idx", b"")
        assert tokshard.scan(".").findings == ()
        assert only(tokshard.scan(".", bos=EOT), "bad-sidecar").fix == "none"

    def test_quick_looks_at_the_last_entry_only(self, dtype, in_bytes):
        write_automodel("a.bin", OPENED, dtype, in_bytes), patch("a.bos.idx", 41, b"\x7f")
        assert tokshard.scan(".", quick=True, ignore="bos-in-bytes").findings == ()
        only(tokshard.scan(cut("a.bos.idx", 4), quick=True), "bad-sidecar")
