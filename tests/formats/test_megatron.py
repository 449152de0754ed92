import struct

import numpy as np
import pytest

import tokshard
from tests.conftest import only, place, rules_of
from tests.readers import snapshot
from tests.writers import (
    EOT,
    TYPE_CODES,
    VOCAB,
    append,
    as_bytes,
    cut,
    documents,
    flat,
    index_bytes,
    patch,
    words,
    write,
    write_megatron,
    write_raw,
)
from tokshard.formats.common import index_kernels

DOCS = documents()
N, COUNT = len(DOCS), len(flat(DOCS))
LENGTHS = np.array([len(doc) for doc in DOCS])
POINTERS = 2 * (np.cumsum(LENGTHS) - LENGTHS)
LENGTHS_AT, POINTERS_AT, DOCUMENTS_AT = 34, 34 + 4 * N, 34 + 12 * N


@pytest.fixture(autouse=True, params=[7, 1 << 21], ids=["many ranges", "one range"])
def _index_ranges(request, monkeypatch):
    monkeypatch.setattr(index_kernels, "RANGE_ENTRIES", request.param)


def changed(values, number, value):
    values = np.array(values)
    values[number] = value
    return values


def index_places(finding):
    assert {example.file for example in finding.examples} == {"a.idx"}
    return [example.byte_offset for example in finding.examples]


@pytest.mark.parametrize("dtype", TYPE_CODES)
def test_healthy_in_every_type(dtype):
    docs = documents(below=100, after=[127])
    report = tokshard.scan(write_megatron("a.bin", docs, dtype), vocab=128)
    [shard] = report.shards
    assert report.findings == ()
    assert (shard.format, shard.dtype, shard.tokens, shard.documents) == (
        "megatron",
        dtype,
        COUNT,
        N,
    )
    assert (shard.eot.id, shard.eot.source, shard.eot.position) == (127, "index", "end")


@pytest.mark.parametrize("after", [[], [EOT]])
def test_healthy_sentence_split(after):
    sentences = [part for doc in documents(after=after) for part in (doc[:7], doc[7:12], doc[12:])]
    path = write_megatron("a.bin", sentences, document_indices=range(0, 3 * N + 1, 3))
    report = tokshard.scan(path, vocab=VOCAB)
    assert (report.findings, report.totals.documents) == ((), N)


def multimodal(texts):
    image = [3, -(2**31), *[0] * 2000, 2**31 - 1]
    sequences = [part for text in texts for part in (text, image)]
    layout = {"document_indices": range(0, len(sequences) + 1, 2), "modes": [0, 1] * len(texts)}
    return write_megatron("a.bin", sequences, "int32", **layout)


@pytest.mark.parametrize("eod", [EOT, 0])
def test_images_and_the_padding_of_their_texts_are_no_fault(eod):
    report = tokshard.scan(multimodal([doc + [eod] * 2100 for doc in DOCS]), vocab=VOCAB, eot=eod)
    assert (report.findings, report.totals.documents, report.shards[0].max_token) == ((), N, EOT)


def test_a_bad_id_beside_an_image():
    report = tokshard.scan(multimodal([[5, 6, 7], [8, 9, 60000], [5, 5, 6]]), vocab=VOCAB)
    assert place(only(report, "out-of-vocab").examples[0]) == (2008, 4 * 2008, 1, 60000)


def test_images_are_not_scanned_when_the_index_cannot_say_where_they_are():
    multimodal(DOCS)
    patch("a.idx", 34 + 8 * N + 8, b"\x01")
    report = tokshard.scan("a", vocab=VOCAB)
    only(report, "bad-pointers")
    assert "range" in report.shards[0].not_checked


@pytest.mark.parametrize("name", ["a_text_document", "a_text_sentence", "a_text_document_07"])
def test_missing_index(name):
    report = tokshard.scan(write_raw(f"{name}.bin", flat(DOCS)), vocab=VOCAB)
    only(report, "missing-index")
    assert (report.shards[0].tokens, report.shards[0].not_checked) == (COUNT, ("delimiters",))


def test_an_empty_index_is_missing():
    write_megatron("a.bin", DOCS), write("a.idx", b"")
    only(tokshard.scan("a"), "missing-index")


def test_siblings_show_that_an_index_is_missing():
    write_megatron("part0.bin", DOCS), write_raw("part1.bin", flat(DOCS))
    assert only(tokshard.scan("."), "missing-index").path == "./part1.bin"


def test_a_file_merely_named_documents_is_raw():
    assert tokshard.scan(write_raw("my_documents.bin", flat(DOCS))).findings == ()


@pytest.mark.parametrize("argument", ["a", "a.idx", "."])
def test_missing_data(argument):
    write_megatron("a.bin", DOCS).unlink()
    assert only(tokshard.scan(argument), "missing-data").path.endswith("a.bin")


def test_an_empty_pair():
    only(tokshard.scan(write_megatron("a.bin", [])), "empty-shard")


def test_a_pointer_file_in_place_of_the_index():
    write_megatron("a.bin", DOCS), write("a.idx", b"version https://git-lfs.github.com/spec/v1\n")
    assert index_places(only(tokshard.scan("a"), "not-token-data")) == [0]


@pytest.mark.parametrize("byte_offset", [0, 8, 9, 16])
def test_bad_magic(byte_offset):
    write_megatron("a.bin", DOCS), patch("a.idx", byte_offset, b"\x55")
    assert index_places(only(tokshard.scan("a"), "bad-magic")) == [9 * (byte_offset >= 9)]


@pytest.mark.parametrize("size", [5, 33, 34, 100, 26 + 12 * N, DOCUMENTS_AT, DOCUMENTS_AT + 8 * N])
def test_an_index_cut_short(size):
    write_megatron("a.bin", DOCS), write("a.idx", index_bytes(LENGTHS)[:size])
    assert index_places(only(tokshard.scan("a", vocab=VOCAB, eot=EOT), "bad-index")) == [size]


@pytest.mark.parametrize("code", [0, 6, 7, 11, 255])
def test_an_index_of_no_integer_type(code):
    write_megatron("a.bin", DOCS), patch("a.idx", 17, bytes([code]))
    assert index_places(only(tokshard.scan("a", vocab=VOCAB), "bad-index")) == [17]


@pytest.mark.parametrize("byte_offset", [18, 26])
@pytest.mark.parametrize("count", [2**64 - 1, 2**63, 2**40, 0])
def test_impossible_counts(byte_offset, count):
    write_megatron("a.bin", DOCS), patch("a.idx", byte_offset, struct.pack("<Q", count))
    only(tokshard.scan("a", vocab=VOCAB), "bad-index")


def test_negative_lengths():
    write_megatron("a.bin", DOCS, lengths=changed(LENGTHS, [7, 20], -5), pointers=POINTERS)
    finding = only(tokshard.scan("a", vocab=VOCAB), "bad-index")
    assert (finding.count, index_places(finding)) == (2, [LENGTHS_AT + 28, LENGTHS_AT + 80])


@pytest.mark.parametrize("sequence", [0, 6, 7, 8, N - 1])
@pytest.mark.parametrize("error", [2, 1, -(2**32), 2**62])
def test_one_bad_pointer(sequence, error):
    write_megatron("a.bin", DOCS, pointers=changed(POINTERS, sequence, POINTERS[sequence] + error))
    finding = only(tokshard.scan("a", vocab=VOCAB, eot=EOT), "bad-pointers")
    assert (finding.count, finding.examples[0].sequence) == (1, sequence)
    assert index_places(finding) == [POINTERS_AT + 8 * sequence]
    assert ("wrapped" in finding.message) == (error % 2**32 == 0)


def test_pointers_that_start_again_after_a_merge():
    pointers = np.concatenate([POINTERS[:21], POINTERS[21:] - POINTERS[21]])
    finding = only(tokshard.scan(write_megatron("a.bin", DOCS, pointers=pointers)), "bad-pointers")
    assert (finding.count, finding.examples[0].sequence) == (N - 21, 21)


def test_bad_pointers_and_truncation_together():
    cut(write_megatron("a.bin", DOCS, pointers=changed(POINTERS, 7, 1)), 500)
    assert rules_of(tokshard.scan("a")) == [("truncated", "error"), ("bad-pointers", "error")]


@pytest.mark.parametrize("sequence", [0, 7, N - 1])
@pytest.mark.parametrize("error", [-3, 1, 70000])
def test_one_bad_length(sequence, error):
    lengths = changed(LENGTHS, sequence, LENGTHS[sequence] + error)
    write_megatron("a.bin", DOCS, lengths=lengths, pointers=POINTERS)
    finding = only(tokshard.scan("a", vocab=VOCAB, eot=EOT), "bad-lengths")
    assert (finding.count, index_places(finding)) == (1, [LENGTHS_AT + 4 * sequence])


@pytest.mark.parametrize("pointers", [None, POINTERS], ids=["pointers follow", "pointers right"])
def test_lengths_that_leave_out_the_delimiter(pointers):
    write_megatron("a.bin", DOCS, lengths=LENGTHS - 1, pointers=pointers)
    finding = only(tokshard.scan("a", vocab=VOCAB), "bad-lengths")
    assert (finding.count, index_places(finding)[0]) == (N, LENGTHS_AT)


def test_lengths_that_add_up_but_are_shifted_against_the_pointers():
    write_megatron("a.bin", DOCS, lengths=np.roll(LENGTHS, 1), pointers=POINTERS)
    only(tokshard.scan("a"), "bad-lengths")


@pytest.mark.parametrize(("eot", "severity"), [(EOT, "error"), (None, "warning")])
def test_a_consistent_index_that_is_shifted_against_the_delimiters(eot, severity):
    lengths = changed(LENGTHS, [10, 13], [LENGTHS[10] + 2, LENGTHS[13] - 2])
    report = tokshard.scan(write_megatron("a.bin", DOCS, lengths=lengths), vocab=VOCAB, eot=eot)
    finding = only(report, "bad-lengths", severity)
    assert [example.document for example in finding.examples] == [10, 11, 12]
    assert finding.examples[0].token_offset == lengths[:11].sum() - 1


@pytest.mark.parametrize(
    ("entries", "entry"),
    [
        ([], 0),
        ([0], 0),
        (range(1, N + 1), 0),
        (range(N), N - 1),
        (changed(range(N + 1), 7, 5), 7),
        (changed(range(N + 1), 14, -1), 14),
        (changed(range(N + 1), 20, 2**40), 20),
    ],
)
def test_bad_document_index(entries, entry):
    write_megatron("a.bin", DOCS, document_indices=entries)
    finding = only(tokshard.scan("a", vocab=VOCAB, eot=EOT), "bad-document-index")
    assert (finding.count, index_places(finding)) == (1, [DOCUMENTS_AT + 8 * entry])


@pytest.mark.parametrize("missing", [1, 2, 2 * LENGTHS[-1], COUNT, 2 * COUNT - 2])
def test_truncated(missing):
    cut(write_megatron("a.bin", DOCS), missing)
    finding = only(tokshard.scan("a", vocab=VOCAB, eot=EOT), "truncated")
    assert place(finding.examples[0])[:2] == ((2 * COUNT - missing) // 2, 2 * COUNT - missing)


@pytest.mark.parametrize("surplus", [DOCS[:1], DOCS, [words(N)]], ids=["one", "double", "n tokens"])
def test_trailing_data(surplus):
    append(write_megatron("a.bin", DOCS), as_bytes(flat(surplus), "uint16"))
    finding = only(tokshard.scan("a", vocab=VOCAB, eot=EOT), "trailing-data")
    assert place(finding.examples[0])[:2] == (COUNT, 2 * COUNT)


@pytest.mark.parametrize(("real", "declared"), [("int32", "uint16"), ("uint16", "int32")])
def test_an_index_written_for_another_width(real, declared):
    write_megatron("a.bin", DOCS, declared), write_raw("a.bin", flat(DOCS), real)
    report = tokshard.scan("a", vocab=VOCAB, eot=EOT)
    only(report, "wrong-width")
    assert (report.shards[0].dtype, report.shards[0].tokens) == (real, COUNT)


@pytest.mark.parametrize("code", [1, 4, 5])
def test_a_damaged_type_code_is_a_wrong_width(code):
    write_megatron("a.bin", DOCS), patch("a.idx", 17, bytes([code]))
    report = tokshard.scan("a", vocab=VOCAB, eot=EOT)
    only(report, "wrong-width")
    assert (report.shards[0].dtype, report.shards[0].not_checked) == ("uint16", ())


def test_quick_checks_the_whole_index_and_no_token():
    write_megatron("a.bin", [[60000], *DOCS], pointers=changed([0, *(POINTERS + 2)], 30, 0))
    report = tokshard.scan("a", vocab=VOCAB, quick=True)
    only(report, "bad-pointers")
    assert report.shards[0].not_checked == ("range", "runs", "delimiters")


def test_a_cut_in_padding_is_not_a_wrong_length():
    cut(write_megatron("a.bin", [(doc + [EOT] * 99)[:99] for doc in DOCS]), 20)
    only(tokshard.scan("a", vocab=VOCAB, pad=EOT), "truncated")


def test_a_zeroed_block_across_lengths_and_pointers_proves_neither():
    write_megatron("a.bin", DOCS), patch("a.idx", POINTERS_AT - 80, bytes(200))
    only(tokshard.scan("a", vocab=VOCAB), "bad-index")


def test_wrong_width_and_truncation_together():
    write_megatron("a.bin", DOCS), cut(write_raw("a.bin", flat(DOCS), "int32"), 400)
    assert rules_of(tokshard.scan("a", vocab=VOCAB)) == [
        ("truncated", "error"),
        ("wrong-width", "error"),
    ]


@pytest.mark.parametrize("byte_offset", [18, 19, 26, 27])
def test_a_damaged_count_costs_no_modes(byte_offset):
    multimodal(DOCS)
    healthy = snapshot()
    patch("a.idx", byte_offset, bytes([healthy["a.idx"][byte_offset] ^ 1]))
    assert only(tokshard.scan("a", vocab=VOCAB), "bad-index").fix == "lossless"
    assert tokshard.repair("a", vocab=VOCAB, in_place=True).ok
    assert snapshot() == healthy


def test_modes_that_are_cut_short():
    multimodal(DOCS), cut("a.idx", 10)
    only(tokshard.scan("a", vocab=VOCAB), "bad-index")


def test_a_set_of_nothing_but_images_has_no_range_checked():
    write_megatron("a.bin", DOCS, modes=[1] * N)
    assert not tokshard.scan("a", vocab=VOCAB, strict=True).ok
