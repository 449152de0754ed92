import numpy as np
import pytest

import tokshard
from tests.conftest import only, place, rules_of
from tests.writers import (
    EOT,
    VOCAB,
    append,
    as_bytes,
    cut,
    documents,
    flat,
    llmc_header,
    patch,
    words,
    write,
    write_llmc,
    write_raw,
)

TOKENS = flat(documents(before=[EOT], after=[]))
COUNT = len(TOKENS)


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_healthy(dtype):
    report = tokshard.scan(write_llmc("a.bin", TOKENS, dtype), vocab=VOCAB)
    [shard] = report.shards
    assert report.findings == ()
    assert (shard.format, shard.dtype, shard.tokens, shard.documents) == ("llmc", dtype, COUNT, 50)
    assert (shard.min_token, shard.max_token, shard.not_checked) == (TOKENS.min(), EOT, ())


def test_nemo_variant_has_its_width_in_the_header():
    path = write_llmc("a.bin", TOKENS, "uint32", header=(278895051, 1, COUNT, 4))
    report = tokshard.scan(path, vocab=VOCAB)
    assert (report.findings, report.shards[0].tokens) == ((), COUNT)


@pytest.mark.parametrize("data", [b"", llmc_header(20240520, 1, 0)])
def test_empty_shard(data):
    only(tokshard.scan(write("a.bin", data), vocab=VOCAB, eot=EOT), "empty-shard")


def test_one_token_is_not_empty():
    assert tokshard.scan(write_llmc("a.bin", [EOT]), vocab=VOCAB).findings == ()


@pytest.mark.parametrize("bit", range(64))
def test_any_flipped_bit_of_magic_or_version_is_bad_magic(bit):
    path = write_llmc("a.bin", TOKENS)
    patch(path, bit // 8, bytes([path.read_bytes()[bit // 8] ^ 1 << bit % 8]))
    report = tokshard.scan(path, vocab=VOCAB)
    finding = only(report, "bad-magic")
    assert (finding.examples[0].byte_offset, finding.fix) == (bit // 32 * 4, "lossless")
    assert (report.shards[0].format, report.shards[0].tokens) == ("llmc", COUNT)


@pytest.mark.parametrize("magic", [20240522, 20240328, 20240326, 20240327, 20240527, 20240803])
def test_a_shard_with_a_neighbours_magic_is_not_skipped(magic):
    only(tokshard.scan(write_llmc("a.bin", TOKENS, header=(magic, 1, COUNT))), "bad-magic")


def test_bad_magic_and_truncation_together():
    path = cut(write_llmc("a.bin", TOKENS, header=(20240522, 1, COUNT)), 10)
    assert rules_of(tokshard.scan(path)) == [("bad-magic", "error"), ("truncated", "error")]


def test_a_zeroed_header_is_not_raw():
    finding = only(tokshard.scan(patch(write_llmc("a.bin", TOKENS), 0, bytes(1024))), "bad-magic")
    assert finding.fix == "none"


def test_siblings_show_that_a_header_was_overwritten():
    paths = [write_llmc(f"train_{n}.bin", [*TOKENS, 11 + n]) for n in range(3)]
    patch(paths[1], 0, as_bytes(words(512), "uint16"))
    assert only(tokshard.scan(paths, vocab=VOCAB), "bad-magic").path == "train_1.bin"


def test_a_raw_file_beside_another_series_is_raw():
    (
        write_llmc("train_0.bin", TOKENS),
        write_llmc("train_1.bin", TOKENS[:-1]),
        write_raw("val.bin", TOKENS[:-2]),
    )
    assert tokshard.scan(".", vocab=VOCAB).findings == ()


@pytest.mark.parametrize("missing", [1, 2, 1001, COUNT, 2 * COUNT])
def test_truncated(missing):
    report = tokshard.scan(cut(write_llmc("a.bin", TOKENS), missing), vocab=VOCAB, eot=EOT)
    finding, held = only(report, "truncated"), (2 * COUNT - missing) // 2
    assert place(finding.examples[0])[:2] == (held, 1024 + 2 * COUNT - missing)
    assert f"{missing:,} byte" in finding.message
    assert report.shards[0].tokens == held


@pytest.mark.parametrize("size", [4, 12, 1023])
def test_truncated_inside_the_header(size):
    finding = only(tokshard.scan(write("a.bin", llmc_header(20240520, 1, 9)[:size])), "truncated")
    assert (finding.examples[0].byte_offset, finding.fix) == (size, "none")


def test_what_is_left_of_a_truncated_shard_is_scanned():
    path = cut(patch(write_llmc("a.bin", TOKENS), 1024 + 14, b"\xff\xfe"), 100)
    assert rules_of(tokshard.scan(path, vocab=VOCAB)) == [
        ("truncated", "error"),
        ("out-of-vocab", "error"),
    ]


@pytest.mark.parametrize(
    ("surplus", "looks_like", "fix"),
    [
        (bytes(5000), "zeros", "lossy"),
        (b"\x07", "stray bytes", "lossy"),
        (b"<html>Gateway timeout</html>", "a web page", "lossy"),
        (as_bytes(TOKENS, "uint16"), f"more tokens ({COUNT:,})", "lossy"),
        (2 * (llmc_header(20240520, 1, 1) + b"ab"), "appended with cat", "lossless"),
        (llmc_header(20240520, 1, 2) + b"ab", "appended with cat", "lossy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_trailing_data(surplus, looks_like, fix):
    report = tokshard.scan(append(write_llmc("a.bin", TOKENS), surplus), vocab=VOCAB)
    finding = only(report, "trailing-data")
    assert place(finding.examples[0])[:2] == (COUNT, 1024 + 2 * COUNT)
    assert looks_like in finding.message
    assert (finding.fix, report.shards[0].tokens) == (fix, COUNT)


def test_unfinished_header():
    report = tokshard.scan(write_llmc("a.bin", TOKENS, header=(20240520, 1, 0)), vocab=VOCAB)
    assert only(report, "unfinished-header").examples[0].byte_offset == 8
    assert report.shards[0].tokens == COUNT


@pytest.mark.parametrize(("real", "header"), [("uint32", (20240520, 1)), ("uint16", (20240801, 7))])
@pytest.mark.parametrize("vocab", [VOCAB, None])
def test_wrong_width(real, header, vocab):
    report = tokshard.scan(write_llmc("a.bin", TOKENS, real, (*header, COUNT)), vocab=vocab)
    assert place(only(report, "wrong-width").examples[0])[:2] == (0, 1024)
    assert (report.shards[0].dtype, report.shards[0].tokens) == (real, COUNT)


def test_wrong_width_from_statistics_alone_is_a_warning():
    path = write_llmc("a.bin", TOKENS, "uint32", header=(20240520, 1, 2 * COUNT))
    only(tokshard.scan(path, vocab=VOCAB), "wrong-width", "warning")


def test_half_the_size_alone_is_truncated():
    only(tokshard.scan(cut(write_llmc("a.bin", TOKENS, "uint32"), 2 * COUNT)), "truncated")


@pytest.mark.parametrize("vocab", [2, 4, 16, 65, 256, 1024])
@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_a_tiny_vocabulary_is_not_a_wrong_width(vocab, dtype):
    path = write_llmc("a.bin", np.random.default_rng(0).integers(0, vocab, 5000), dtype)
    assert tokshard.scan(path, vocab=vocab).findings == tokshard.scan(path).findings == ()


def test_a_stated_width_that_the_header_contradicts():
    only(tokshard.scan(write_llmc("a.bin", TOKENS), dtype="uint32"), "wrong-width")


@pytest.mark.parametrize(
    ("reason", "header", "payload"),
    [
        ("tokenizer", (20240328, 2, 3, 2), b"\x01a\x01b\x02cd"),
        ("tokenizer", (20240328, 2, 2, 1), b"\x01a\x01b"),
        ("tokenizer", (20240328, 1, 50257), b"\x03abc" * 50256 + b"\x01a"),
        ("GPT-2 checkpoint", (20240326, 3, 8, 50, 1, 1, 4, 128), bytes(4 * 796)),
        ("Llama 3 checkpoint", (20240803, 5, 8, 50, 1, 1, 1, 4), bytes(2000)),
        ("debug state", (20240327, 2, 4, 64), bytes(9000)),
        ("debug state", (20240803, 4, 64), bytes(9000)),
        ("optimiser state", (20240527, 1, 8, 0, 1, 1), bytes(9000)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("format", [None, "llmc"])
def test_neighbours_are_skipped(reason, header, payload, format):
    write_llmc("a.bin", TOKENS), write("b.bin", llmc_header(*header) + payload)
    report = tokshard.scan("*.bin", vocab=VOCAB, format=format)
    assert (report.shards[1].status, report.shards[1].reason) == ("skipped", f"an llm.c {reason}")
    assert (report.ok, report.totals.shards, report.totals.tokens) == (True, 1, COUNT)


@pytest.mark.parametrize("wiped", [bytes(1536), bytes(3584), as_bytes(words(8), "uint16")], ids=len)
def test_a_header_lost_with_its_sectors_or_its_first_words_is_not_raw(wiped):
    only(tokshard.scan(patch(write_llmc("a.bin", TOKENS), 0, wiped), vocab=VOCAB), "bad-magic")


@pytest.mark.parametrize("real", ["uint32", "int64"])
@pytest.mark.parametrize("missing", [0, 80])
def test_wrong_width_at_any_size(real, missing):
    data = llmc_header(20240520, 1, COUNT) + as_bytes(TOKENS, real)
    report = tokshard.scan(write("a.bin", data[: len(data) - missing]), vocab=VOCAB)
    assert [finding.rule for finding in report.findings] == ["truncated"] * bool(missing) + [
        "wrong-width"
    ]
