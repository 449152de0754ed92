import numpy as np
import pytest

import tokshard
from tests.conftest import only, place, rules_of
from tests.writers import (
    EOT,
    VOCAB,
    documents,
    flat,
    patch,
    start_of,
    words,
    write_llmc,
    write_megatron,
    write_raw,
)


def with_ids(where, ids, count=20_000):
    tokens = words(count)
    tokens[where] = ids
    return tokens


def scan(tokens, dtype="uint16", **settings):
    settings = {"vocab": VOCAB, "eot": "none"} | settings
    return tokshard.scan(write_llmc("a.bin", tokens, dtype), **settings)


def test_out_of_vocab_counts_all_and_lists_the_first():
    offsets = [0, 63, 64, 5000, 5001, 19_998, 19_999]
    finding = only(scan(with_ids(offsets, VOCAB)), "out-of-vocab")
    assert finding.count == 7
    assert [*map(place, finding.examples)] == [(n, 1024 + 2 * n, None, VOCAB) for n in offsets[:5]]


def test_the_highest_id_is_in_the_vocabulary():
    assert scan(with_ids(7, VOCAB - 1)).findings == ()
    assert scan(with_ids(7, 65535), vocab=65536).findings == ()


@pytest.mark.parametrize(
    ("write", "header_bytes", "markers"),
    [
        (lambda docs: write_llmc("a.bin", flat(docs)), 1024, {"before": [EOT], "after": []}),
        (lambda docs: write_raw("a.bin", flat(docs)), 0, {"before": [EOT], "after": []}),
        (lambda docs: write_raw("a.bin", flat(docs)), 0, {}),
        (lambda docs: write_megatron("a.bin", docs), 0, {}),
    ],
)
def test_out_of_vocab_names_the_document(write, header_bytes, markers):
    docs = documents(**markers)
    docs[17][3] = 60000
    offset = start_of(docs, 17) + 3
    finding = only(tokshard.scan(write(docs), vocab=VOCAB), "out-of-vocab")
    assert place(finding.examples[0]) == (offset, header_bytes + 2 * offset, 17, 60000)


def test_the_head_of_an_llmc_shard_is_none_of_its_documents():
    finding = only(scan([9, 60000, EOT, 9, 60000], eot=EOT), "out-of-vocab")
    assert [example.document for example in finding.examples] == [None, 0]


@pytest.mark.parametrize(
    ("where", "ids", "cause"),
    [
        (slice(0, None, 50), 65436, "-100 stored unsigned"),
        (slice(0, None, 50), 65535, "-1 stored unsigned"),
        ([5, 9000, 18000], [50257, 50258, 50259], "added tokens"),
        (slice(700, 900), np.arange(60000, 60200), "one burst of 200 tokens"),
        (slice(700, 4796), 65535, "one burst of 4,096 tokens"),
        ([5, 9000, 18000], [55000, 60000, 65000], "scattered"),
        (slice(0, None, 10), np.arange(60000, 62000), "another tokenizer"),
    ],
)
def test_out_of_vocab_names_the_likely_cause(where, ids, cause):
    assert cause in only(scan(with_ids(where, ids)), "out-of-vocab").message


def test_a_long_run_of_a_bad_id_is_one_finding():
    assert only(scan(with_ids(slice(100, 5100), 65535)), "out-of-vocab").count == 5000


def test_negative_ids_are_bad_without_a_vocabulary():
    report = tokshard.scan(write_megatron("a.bin", [[5, -100, 6], [7, 8]], "int32"))
    assert place(only(report, "out-of-vocab").examples[0]) == (1, 4, 0, -100)
    assert report.shards[0].not_checked == ("range",)


def test_allowed_ids_trip_no_rule():
    rows = [[-100] * 3000 + doc + [-1] for doc in documents(5)]
    path = write_megatron("a.bin", rows, "int32")
    assert tokshard.scan(path, vocab=VOCAB, allow_id=[-100, -1]).findings == ()
    assert only(tokshard.scan(path, vocab=VOCAB, allow_id=-100), "out-of-vocab").count == 5


def test_an_allowed_id_does_not_wrap():
    only(scan(with_ids(7, 65436), allow_id=[-100, 65436 + 65536]), "out-of-vocab")


@pytest.mark.parametrize(
    ("name", "dtype", "ok"),
    [
        ("a_label_document", "int32", True),
        ("a_label_document", "uint16", False),
        ("a_text_document", "int32", False),
        ("unlabeled_text_document", "int32", False),
    ],
)
def test_minus_100_is_allowed_in_signed_label_shards(name, dtype, ok):
    path = write_megatron(f"{name}.bin", documents(before=[-100], after=[]), dtype)
    report = tokshard.scan(path, vocab=VOCAB, eot=EOT if ok else None)
    assert rules_of(report) == ([] if ok else [("out-of-vocab", "error")])


def test_vocab_overflow():
    tokens = with_ids(slice(0, None, 500), 128000)
    finding = only(scan(tokens, vocab=128256, eot=128000), "vocab-overflow")
    assert finding.fix == "none"
    only(scan(tokens, vocab=65537, quick=True), "vocab-overflow")
    assert scan(tokens, "uint32", vocab=128256, eot=128000).findings == ()


def test_vocab_overflow_of_int16_is_reversible():
    report = tokshard.scan(write_megatron("a.bin", documents(), "int16"), vocab=VOCAB)
    assert only(report, "vocab-overflow").fix == "lossless"


@pytest.mark.parametrize(("dtype", "width"), [("uint16", 2), ("uint32", 4)])
@pytest.mark.parametrize("misalignment", [0, 1])
def test_zero_fill_starts_at_4096_bytes(dtype, width, misalignment):
    def scan_hole(byte_count):
        path = write_llmc("a.bin", np.arange(20_000) % 200 + 0x1111, dtype)
        patch(path, 1024 + 999 * width, b"\x11" * 4200)
        patch(path, 1024 + 1000 * width + misalignment, bytes(byte_count))
        return tokshard.scan(path)

    example = only(scan_hole(4096), "zero-fill").examples[0]
    first = 1000 + misalignment
    assert place(example) == (first, 1024 + first * width, None, 0)
    assert example.length == 4096 // width - misalignment
    assert scan_hole(4095).findings == ()


def test_zero_fill_is_padding_if_stated():
    tokens = with_ids(slice(100, 9000), 0)
    assert scan(tokens, pad=0).findings == scan(tokens, allow_id=0).findings == ()
    only(scan(tokens, pad=1), "zero-fill")


def test_a_preallocated_tail_is_not_also_an_unfinished_document():
    path = write_raw("a.bin", [*flat(documents()), 11, 12, *[0] * 3000])
    assert "never written" in only(tokshard.scan(path, vocab=VOCAB), "zero-fill").message


def test_a_file_of_zeros():
    report = tokshard.scan(write_raw("a.bin", [0] * 5000), vocab=VOCAB, eot=EOT)
    assert only(report, "zero-fill").examples[0].length == 5000


def test_a_hole_is_not_also_missing_delimiters():
    patch(write_megatron("a.bin", documents(300)), 4096, bytes(4096))
    only(tokshard.scan("a", vocab=VOCAB, eot=EOT), "zero-fill")


@pytest.mark.parametrize("start", [0, 777, 20_000 - 2048])
def test_constant_run_starts_at_2048(start):
    finding = only(scan(with_ids(slice(start, start + 2048), 7)), "constant-run", "warning")
    assert place(finding.examples[0]) == (start, 1024 + 2 * start, None, 7)
    assert (finding.count, finding.examples[0].length) == (1, 2048)
    assert scan(with_ids(slice(start, start + 2047), 7)).findings == ()
    assert scan(with_ids(slice(start, start + 2048), 7), pad=7).findings == ()
