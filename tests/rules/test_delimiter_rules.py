import numpy as np
import pytest

import tokshard
from tests.conftest import only, place, rules_of
from tests.writers import (
    EOT,
    VOCAB,
    documents,
    flat,
    start_of,
    words,
    write_llmc,
    write_megatron,
    write_raw,
)

OPENED = flat(documents(before=[EOT], after=[]))
CLOSED = flat(documents())
BARE = flat(documents(after=[]))


def indexed(docs, **settings):
    return tokshard.scan(write_megatron("a.bin", docs), **settings)


def series(write, streams, **settings):
    settings["ignore"] = "duplicate-shard", "short-shard"  # which these few streams cannot avoid
    paths = [write(f"train_{n}.bin", tokens) for n, tokens in enumerate(streams, 8)]
    return tokshard.scan(paths, **{"vocab": VOCAB} | settings)


def delimiter_of(report):
    eot = report.shards[0].eot
    return eot and (eot.id, eot.source, eot.position)


class TestWhichIdDelimits:
    def test_the_index_wins_over_the_vocabulary(self):
        report = indexed(documents(before=[EOT], after=[2]), vocab=VOCAB)
        assert (report.findings, delimiter_of(report)) == ((), (2, "index", "end"))

    def test_a_full_stop_is_no_delimiter(self):
        docs = documents(before=[5, 3, 5], after=[3])
        report = indexed([*docs * 4, [7, 8, 9]], vocab=VOCAB)
        assert (report.findings, delimiter_of(report)) == ((), None)

    def test_padding_is_no_delimiter(self):
        rows = [(doc + [0] * 64)[:64] for doc in documents()]
        assert indexed(rows, vocab=VOCAB).findings == indexed(rows, eot=EOT).findings == ()

    def test_without_a_vocabulary_there_is_none(self):
        report = tokshard.scan(write_llmc("a.bin", OPENED))
        assert (report.findings, report.shards[0].documents, delimiter_of(report)) == (
            (),
            None,
            None,
        )

    def test_none_can_be_stated(self):
        report = tokshard.scan(write_raw("a.bin", CLOSED[:-5]), vocab=VOCAB, eot="none")
        assert (report.findings, report.shards[0].documents) == ((), None)

    def test_50304_is_gpt2_where_no_id_is_higher(self):
        report = series(write_llmc, [[*OPENED, *[0, 7] * 99]], vocab=50304)
        assert (report.findings, delimiter_of(report)) == ((), (EOT, "guess", "start"))

    def test_50304_is_pythia_where_its_spaces_occur(self):
        report = series(
            write_raw, [flat(documents(before=[EOT, EOT, 50276], after=[0]))], vocab=50304
        )
        assert (report.findings, delimiter_of(report)) == ((), (0, "guess", "end"))

    def test_llama_3(self):
        path = write_llmc("a.bin", flat(documents(before=[128000], after=[])), "uint32")
        report = tokshard.scan(path, vocab=128256)
        assert (delimiter_of(report), report.totals.documents) == ((128000, "guess", "start"), 50)


class TestAbsent:
    def test_stated(self):
        only(series(write_llmc, [BARE], eot=EOT), "eot-absent")
        assert only(indexed(documents(after=[]), eot=EOT), "eot-absent").fix == "lossless"

    def test_stated_beyond_the_type_does_not_wrap(self):
        only(tokshard.scan(write_llmc("a.bin", OPENED), eot=EOT + 65536), "eot-absent")

    def test_a_warning_where_siblings_have_it(self):
        report = series(write_llmc, [OPENED, BARE, OPENED])
        assert only(report, "eot-absent", "warning").path == "train_9.bin"

    def test_a_note_where_none_has(self):
        assert rules_of(series(write_raw, [BARE, BARE])) == [("eot-absent", "note")] * 2

    def test_silent_where_an_index_marks_documents(self):
        assert indexed(documents(after=[]), vocab=VOCAB).findings == ()

    @pytest.mark.parametrize("eot", [None, EOT])
    def test_the_last_shard_may_lie_within_one_document(self, eot):
        assert series(write_llmc, [OPENED, OPENED, words(30)], eot=eot).findings == ()

    def cut_around(self, long_document, size):
        tokens = np.concatenate([OPENED, words(long_document), OPENED[::-1], [7]])
        return np.split(tokens, range(size, len(tokens), size))

    @pytest.mark.parametrize("write", [write_llmc, write_raw])
    @pytest.mark.parametrize(("eot", "severity"), [(EOT, "warning"), (None, "note")])
    def test_milder_where_one_long_document_may_span_a_shard(self, write, eot, severity):
        report = series(write, self.cut_around(2500, 1000), eot=eot)
        assert [(f.rule, f.severity, f.path) for f in report.findings] == [
            ("eot-absent", severity, "train_10.bin"),
            ("eot-absent", severity, "train_11.bin"),
        ]

    def test_shards_in_a_row_add_up_to_more_than_a_document(self):
        report = series(write_llmc, self.cut_around(9500, 1000), eot=EOT)
        assert rules_of(report) == [("eot-absent", "error")] * 9

    def test_no_document_spans_shards_of_whole_documents(self):
        report = series(write_raw, [CLOSED, words(len(CLOSED)), CLOSED, CLOSED], eot=EOT)
        only(report, "eot-absent")


class TestMissing:
    @pytest.mark.parametrize(("eot", "severity"), [(EOT, "error"), (None, "warning")])
    @pytest.mark.parametrize("lacking", [[0], [17, 18], [299]])
    def test_fires(self, eot, severity, lacking):
        docs = [doc[:-1] if n in lacking else doc for n, doc in enumerate(documents(300))]
        finding = only(indexed(docs, eot=eot), "eot-missing", severity)
        last = start_of(docs, lacking[0] + 1) - 1
        assert place(finding.examples[0]) == (last, 2 * last, lacking[0], docs[lacking[0]][-1])
        assert finding.count == len(lacking)

    def test_a_merge_of_parts_with_and_without(self):
        report = indexed(documents(20) + documents(80, after=[]), vocab=VOCAB)
        assert only(report, "eot-missing", "warning").count == 80

    def test_where_the_delimiter_opens_documents(self):
        docs = documents(before=[EOT], after=[])
        assert indexed(docs, eot=EOT).findings == ()
        del docs[9][0]
        example = only(indexed(docs, eot=EOT), "eot-missing").examples[0]
        assert (example.token_offset, example.document) == (start_of(docs, 9), 9)

    def test_in_documents_of_one_length(self):
        docs = [[*words(30, n), EOT] for n in range(20)]
        docs[4][-1] = 77
        assert only(indexed(docs, eot=EOT), "eot-missing").examples[0].document == 4

    @pytest.mark.parametrize("pad", [1, EOT])
    def test_trailing_padding_is_ignored(self, pad):
        docs = [doc + [pad] * n for n, doc in enumerate(documents())]
        assert indexed(docs, eot=EOT, pad=pad).findings == indexed(docs, pad=pad).findings == ()

    @pytest.mark.parametrize("eot", [None, EOT])
    def test_packed_rows_are_silent(self, eot):
        rows = [CLOSED[start : start + 128] for start in range(0, len(CLOSED), 128)]
        assert indexed(rows, vocab=VOCAB, eot=eot).findings == ()


class TestMismatch:
    def test_fires(self):
        finding = only(indexed(documents(after=[2]), eot=EOT), "eot-mismatch")
        assert (finding.count, place(finding.examples[0])) == (50, (20, 40, 0, 2))
        assert "--eot 2" in finding.advice

    def test_not_for_an_id_that_is_common_elsewhere(self):
        only(indexed(documents(before=[5, 2, 5], after=[2]), eot=EOT), "eot-absent")

    def test_not_where_the_stated_id_opens_every_document(self):
        assert indexed(documents(before=[1], after=[2]), eot=1).findings == ()


class TestDoubled:
    @pytest.mark.parametrize(
        "write", [write_megatron, lambda path, docs: write_raw(path, flat(docs))]
    )
    def test_fires(self, write):
        report = tokshard.scan(write("a.bin", documents(after=[EOT, EOT])), vocab=VOCAB)
        finding = only(report, "eot-doubled", "warning")
        assert (finding.count, place(finding.examples[0])[:2]) == (50, (21, 42))

    @pytest.mark.parametrize(
        "write", [write_megatron, lambda path, docs: write_llmc(path, flat(docs))]
    )
    def test_on_both_sides_unless_it_is_the_bos(self, write):
        path = write("a.bin", documents(before=[EOT]))
        assert only(tokshard.scan(path, vocab=VOCAB), "eot-doubled", "warning").count == 49
        assert tokshard.scan(path, vocab=VOCAB, bos=EOT).findings == ()


class TestUnfinished:
    def test_fires(self):
        finding = only(series(write_raw, [CLOSED[:-5]]), "unfinished-document", "warning")
        last = len(CLOSED) - 6
        assert place(finding.examples[0]) == (last, 2 * last, 49, CLOSED[last])

    @pytest.mark.parametrize("cut", [0, 1, 2])
    def test_in_a_series(self, cut):
        report = series(write_raw, [CLOSED[:-5] if n == cut else CLOSED for n in range(3)])
        assert only(report, "unfinished-document", "warning").path == f"train_{8 + cut}.bin"

    @pytest.mark.parametrize("write", [write_raw, write_llmc])
    @pytest.mark.parametrize("stream", [OPENED, CLOSED], ids=["first", "last"])
    @pytest.mark.parametrize("size", [500, 1000])
    def test_silent_where_documents_cross_files(self, write, stream, size):
        report = series(write, np.split(stream, range(size, len(stream), size)), eot=EOT)
        assert (report.findings, report.totals.documents) == ((), 50)

    def test_silent_where_the_delimiter_comes_first(self):
        assert series(write_raw, [OPENED]).findings == ()

    def test_silent_before_padding(self):
        assert series(write_raw, [[*CLOSED, 1, 1, 1]], pad=1).findings == ()

    def test_only_a_note_on_a_guess(self):
        only(series(write_raw, [CLOSED[:-5]], vocab=50304), "unfinished-document", "note")


class TestInside:
    @pytest.mark.parametrize(("spoilt", "severity"), [(3, "note"), (4, "warning")])
    def test_fires(self, spoilt, severity):
        docs = documents(300)
        for doc in docs[40 : 40 + spoilt]:
            doc[3] = doc[9] = EOT
        finding = only(indexed(docs), "eot-inside", severity)
        first = start_of(docs, 40) + 3
        assert (finding.count, place(finding.examples[0])) == (
            2 * spoilt,
            (first, 2 * first, 40, EOT),
        )

    def test_a_set_without_delimiters_whose_text_spells_one(self):
        docs = documents(300, after=[])
        docs[5][5] = EOT
        only(indexed(docs, vocab=VOCAB), "eot-inside", "note")

    def test_silent_where_it_also_opens_documents(self):
        docs = documents(before=[EOT, 5, EOT, 6])
        assert indexed(docs, eot=EOT, bos=EOT).findings == ()


class TestEmpty:
    def test_a_document_of_no_sequences(self):
        docs = documents()
        write_megatron("a.bin", docs, document_indices=[0, *range(8), *range(7, 51), 50])
        finding = only(tokshard.scan("a", eot=EOT), "empty-document", "note")
        assert [(each.document, each.token_offset) for each in finding.examples] == [
            (0, 0),
            (8, start_of(docs, 7)),
            (52, len(CLOSED)),
        ]

    @pytest.mark.parametrize("empty", [[], [EOT], [1, EOT]])
    def test_a_document_of_markers(self, empty):
        docs = documents(before=[1])
        docs[7] = empty
        example = only(indexed(docs, eot=EOT, bos=1), "empty-document", "note").examples[0]
        assert (example.document, example.token_offset) == (7, start_of(docs, 7))

    @pytest.mark.parametrize("markers", [{}, {"before": [EOT], "after": []}])
    def test_without_an_index(self, markers):
        docs = documents(**markers)
        docs[7] = [EOT]
        finding = only(series(write_raw, [flat(docs)]), "empty-document", "note")
        second = start_of(docs, 7) + bool(markers)
        assert (finding.count, place(finding.examples[0])) == (1, (second, 2 * second, 7, EOT))

    def test_one_token_is_text(self):
        assert indexed([*documents(), [9, EOT]], eot=EOT).findings == ()

    def test_trailing_delimiters_are_padding(self):
        assert series(write_raw, [[*CLOSED, *[EOT] * 99]]).findings == ()


class TestLargerDamageInAnIndexedSet:
    def test_a_sibling_supplies_the_delimiter_that_the_probe_cannot(self):
        docs = documents(after=[2])
        write_megatron("p0.bin", docs)
        write_megatron("p1.bin", docs[::-1], lengths=[len(doc) for doc in docs])
        assert only(tokshard.scan("."), "bad-lengths", "warning").path == "./p1.bin"

    def test_a_sibling_whose_text_merely_has_that_id(self):
        (
            write_megatron("p0.bin", documents(after=[2])),
            write_megatron("p1.bin", documents(before=[5, 2, 5], after=[])),
        )
        assert "no delimiter" in only(tokshard.scan("."), "mixed-shards", "warning").message

    def test_too_many_lack_it_to_infer_it(self):
        report = indexed(documents(90, after=[2]) + documents(10, after=[]))
        assert "--eot 2" in only(report, "eot-missing", "note").advice

    def test_bytes_lost_in_mid_file_are_not_the_fault_of_the_index(self):
        write_megatron("a.bin", documents()), write_raw("a.bin", np.delete(CLOSED, range(500, 507)))
        report = tokshard.scan("a", eot=EOT)
        assert [(f.rule, f.fix) for f in report.findings] == [
            ("truncated", "lossy"),
            ("eot-missing", "none"),
        ]

    def test_one_missing_and_one_inside_far_apart_are_no_shift(self):
        docs = documents(300)
        docs[10][-1], docs[200][5] = 77, EOT
        assert rules_of(indexed(docs, eot=EOT)) == [
            ("eot-missing", "error"),
            ("eot-inside", "note"),
        ]

    def test_doubled_in_packed_rows(self):
        stream = flat(documents(after=[EOT, EOT]))
        only(
            indexed(np.split(stream, range(128, len(stream), 128)), eot=EOT),
            "eot-doubled",
            "warning",
        )

    def test_packed_rows_of_merged_parts(self):
        rows = np.split(CLOSED, range(32, len(CLOSED), 32))
        assert indexed([rows[-1], *rows, *rows, *rows], eot=EOT).findings == ()


def test_one_short_shard_does_not_make_its_siblings_unfinished():
    parts = np.split(CLOSED, range(250, len(CLOSED), 250))
    parts[2] = parts[2][:200]
    assert series(write_raw, parts).findings == ()


def test_a_cut_pair_whose_rows_open_with_the_delimiter_and_hold_more():
    docs = documents(before=[EOT, 5, EOT], after=[])
    write_megatron("a.bin", docs), write_raw("a.bin", flat(docs)[:-7])
    only(tokshard.scan("a", eot=EOT), "truncated")
