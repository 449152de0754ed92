"""`--deep`: copies, leaks, repetitions and frequencies."""

from collections import Counter
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokshard
from tests.conftest import only, place, rules_of
from tests.guard_pages import guarded_buffers
from tests.hub import BERT, GPT2, SMOLLM, hub_folder
from tests.readers import read_llmc, read_megatron, read_raw, texts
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
from tokshard.records import ledger
from tokshard.scanner import census, deep, job, ranges, shards
from tokshard.vocab.tokenizer import load_tokenizer


@pytest.fixture(params=[False, True], ids=["at once", "in small pieces"])
def _any_pieces(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(job, "WINDOW_BYTES", 512)
        monkeypatch.setattr(shards, "RANGE_BYTES", 4 * 3000)
        monkeypatch.setattr(ledger, "BATCH_ENTRIES", 8)


def as_llmc(docs, pattern, size=700, first=0):
    tokens = flat([EOT, *doc[:-1]] for doc in docs)
    for number, start in enumerate(range(0, len(tokens), size), first):
        write_llmc(pattern.format(number), tokens[start : start + size])


def scan(paths="d", **stated):
    return tokshard.scan(paths, **{"vocab": VOCAB, "deep": True} | stated)


def total(report, rule):
    return sum(finding.count for finding in report.findings if finding.rule == rule)


@pytest.mark.usefixtures("_any_pieces")
class TestCopiesAndLeaks:
    def test_each_document_written_32_times(self):
        docs = documents(40)
        for rank in range(32):
            write_megatron(f"d/rank_{rank}.bin", [*docs[rank:], *docs[:rank]])
        report = scan()
        assert rules_of(report) == [("duplicate-documents", "warning")] * 31
        assert {finding.count for finding in report.findings} == {40}
        assert "the first is also in d/rank_0.bin" in report.findings[0].message
        assert scan(deep=False).findings == ()

    def test_most_validation_documents_are_also_in_training(self):
        train, own = documents(400), documents(20, seed=1)
        as_llmc(train, "d/train_{:06}.bin")
        as_llmc([*own[:10], *train[::5], *own[10:]], "d/val_{:06}.bin")
        report = scan()
        assert (set(rules_of(report)), total(report, "split-leak")) == (
            {("split-leak", "warning")},
            80,
        )
        assert all("val" in finding.path for finding in report.findings)
        assert set(rules_of(scan(val="val_*"))) == {("split-leak", "error")}

    @pytest.mark.slow
    def test_across_formats_widths_and_markers(self):
        docs = documents(30, after=[])
        as_llmc([[*doc, EOT] for doc in docs], "d/a_{}.bin", 300)
        write_raw("d/b.bin", flat([*doc, EOT] for doc in docs[1:]), "uint32")
        write_megatron("d/c.bin", [[7, *doc, EOT, 1, 1] for doc in docs[2:]], "int64")
        write_megatron(
            "d/d.bin",
            [part for doc in docs[3:] for part in (doc[:9], doc[9:])],
            document_indices=range(0, 55, 2),
        )
        report = scan(pad=1, bos=7, dtype=None, ignore=["wrong-width", "bos-missing"])
        assert {f.path: f.count for f in report.findings} == {
            "d/b.bin": 29,
            "d/c.bin": 28,
            "d/d.bin": 27,
        }

    def test_places(self):
        docs = documents(200)
        docs[77] = docs[150] = docs[3]
        write_raw("d/a.bin", flat(docs))
        finding = only(scan(), "duplicate-documents", "note")
        expected = [(start_of(docs, n), 2 * start_of(docs, n), n, None) for n in (77, 150)]
        assert [*map(place, finding.examples)] == expected

    def test_one_document_many_times(self):
        write_megatron("d/train.bin", documents(1) * 300), write_megatron("d/val.bin", documents(3))
        report = scan()
        assert (total(report, "duplicate-documents"), total(report, "split-leak")) == (299, 1)

    def test_tiny_documents_do_not_leak(self):
        tiny = [[*words(n, n), EOT] for n in (3, 9, 10)]
        write_megatron("d/train/a.bin", documents() + tiny), write_megatron("d/test/a.bin", tiny)
        assert [e.document for e in only(scan(), "split-leak", "warning").examples] == [2]

    def test_a_full_stop_is_no_marker(self):
        docs = documents(after=[13])
        write_megatron(
            "d/a.bin",
            [[*doc[:5], 13, *doc[5:]] for doc in docs] + [[*docs[0][:5], 13, *docs[0][5:-1]]],
        )
        assert scan().findings == ()


@pytest.mark.parametrize(
    ("train", "other", "rule"),
    [
        ("train/a", "fineweb_val/a", "split-leak"),
        ("a", "validation/en/a", "split-leak"),
        ("test/train_a", "test/b", "duplicate-documents"),
        ("a", "evaluation/interval", "duplicate-documents"),
    ],
)
def test_which_names_mark_the_split(train, other, rule):
    write_megatron(f"d/{train}.bin", documents(60)), write_megatron(f"d/{other}.bin", documents(50))
    only(scan(), rule, "warning")


def test_nothing_marks_the_documents():
    write_raw("d/a.bin", words(5000))
    assert "duplicates" in scan(eot="none").shards[0].not_checked


def test_hashes_tell_near_copies_apart():
    base = words(70_000).tolist()
    variants = [base[:n] for n in (*range(1, 40), 32767, 32768, 32769, 70_000)]
    for length in (8, 19, 70_000):
        for at in {0, 3, 7, length // 2, length - 1}:
            variants += [
                [*base[:at], base[at] ^ bit, *base[at + 1 : length]] for bit in (1, 1 << 16)
            ]
    variants += [[*base[8:16], *base[:8]], [*base[4:8], *base[:4]], [0], [0, 0], [0] * 8, [0] * 16]
    write_megatron("d/a.bin", variants, "int32")
    assert total(scan(vocab=1 << 17, eot="none"), "duplicate-documents") == 0
    write_megatron("d/b.bin", variants[::-1], "int64")
    assert total(scan(vocab=1 << 17, eot="none"), "duplicate-documents") == len(variants)


def repetitions_in(tokens, markers):
    found = []
    for period in range(1, 121):
        is_same = np.concatenate([[0], tokens[period:] == tokens[:-period], [0]])
        needed = 31 * period if period <= 13 else max(403, 7 * period)
        spans = np.flatnonzero(np.diff(is_same)).reshape(-1, 2)
        for start, _ in spans[spans[:, 1] - spans[:, 0] >= needed]:
            unit = tokens[start : start + period].tolist()
            is_shortest = all(unit != unit[n:] + unit[:n] for n in range(1, period))
            if is_shortest and markers.isdisjoint(unit):
                found.append((start, needed + period))
    return sorted(found)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint16", "int32"])
@settings(max_examples=60)
@given(data=st.data())
def test_against_a_reference_between_guard_pages(dtype, data):
    unit = st.lists(st.sampled_from([3, 5, 6, 7, 8, 9]), min_size=1, max_size=14)
    repeated = st.tuples(unit, st.sampled_from([1, 31, 32, 33, 70]), st.integers(0, 3))
    line = st.sampled_from([14, 40, 58, 64, 65, 120, 121]).map(lambda n: words(n, n, 14).tolist())
    repeated |= st.tuples(line, st.sampled_from([7, 8, 11, 12, 30]), st.integers(0, 3))
    piece = repeated.map(lambda drawn: drawn[0] * drawn[1] + drawn[0][: drawn[2]])
    pool = data.draw(st.lists(piece, min_size=1, max_size=5))
    pieces = data.draw(st.lists(st.sampled_from([*pool, [3], [3]]), min_size=1, max_size=25))
    tokens = np.array([token for each in pieces for token in each] + [3])
    if indexed := data.draw(st.booleans()):
        write_megatron("a.bin", [*pieces, [3]], dtype)
        edges = np.cumsum([0, *map(len, pieces), 1])
    else:
        write_raw("a.bin", tokens, dtype)
        edges = [0, *np.flatnonzero(tokens == 3) + 1]
    buffers = guarded_buffers(data.draw(st.sampled_from(["start", "end"])))

    def of_size(purpose, byte_count):
        return (census_buffer if purpose == "frequencies" else buffers)(purpose, byte_count)

    census_buffer = census.thread_buffer
    with (
        mock.patch.multiple(
            job, WINDOW_BYTES=data.draw(st.sampled_from([512, 4096])), thread_buffer=buffers
        ),
        mock.patch.object(shards, "RANGE_BYTES", data.draw(st.sampled_from([3000, 1 << 20]))),
        mock.patch.object(ranges, "DOCUMENTS_PER_CALL", 3),
        mock.patch.object(census, "thread_buffer", of_size),
        mock.patch.object(deep, "thread_buffer", buffers),
    ):
        report = tokshard.scan(
            "a.bin", eot=3, deep=True, dtype=dtype, format="megatron" if indexed else "raw"
        )
    by_rule = {finding.rule: finding for finding in report.findings}
    bare = Counter(bytes(tokens[a:b].tolist()).strip(b"\3") for a, b in pairwise(edges))
    assert total(report, "duplicate-documents") == sum(n - 1 for text, n in bare.items() if text)
    expected = repetitions_in(tokens, {3})
    if "constant-run" not in by_rule:
        assert total(report, "repetition") == len(expected)
        examples = by_rule["repetition"].examples if expected else ()
        assert [(each.token_offset, each.length) for each in examples] == expected[:5]


def test_a_long_run_is_not_also_a_repetition_or_a_flood():
    write_megatron("d/a.bin", [*documents(), [*[77] * 5000, EOT]])
    only(scan(), "constant-run", "warning")


@pytest.mark.parametrize(("repo", "spelling"), [(GPT2, "<|endoftext|>"), (SMOLLM, "<|im_end|>")])
def test_the_delimiter_spelt_out(repo, spelling):
    tokenizer = load_tokenizer(str(hub_folder(repo)))
    lines = [f"Ticket {n} is closed{end}{spelling}" for n in range(20) for end in (".", "\n", " ")]
    write_raw("d/a.bin", flat(map(tokenizer.codec().encode_plainly, lines)))
    stated = {"vocab": None, "tokenizer": hub_folder(repo), "ignore": "eot-absent"}
    assert only(scan(**stated), "eot-as-text", "warning").count >= 40
    write_raw(
        "d/a.bin", flat([*tokenizer.codec().encode_plainly(text), tokenizer.eos] for text in lines)
    )
    assert scan(**stated).findings == ()


class TestFloods:
    def flooded(self, token, share, below=30000, delimiter=EOT):
        tokens = words(20_000, below=below)
        tokens[np.random.default_rng(1).random(20_000) < share] = token
        tokens[199::200] = delimiter
        write_raw("d/a.bin", tokens)

    @pytest.mark.parametrize("sampled_above", [1000, 1 << 22])
    def test_any_id(self, monkeypatch, sampled_above):
        monkeypatch.setattr(deep, "SAMPLED_ABOVE_TOKENS", sampled_above)
        self.flooded(77, 0.25)
        assert scan().findings == ()
        self.flooded(77, 0.4)
        assert "the id 77 makes up 40%" in only(scan(), "dominant-token", "warning").message
        assert scan().findings[0].count == np.count_nonzero(np.fromfile("d/a.bin", "<u2") == 77)
        assert scan(pad=77).findings == ()

    def test_the_unknown_id(self):
        self.flooded(100, 0.07, delimiter=102)
        report = scan(
            vocab=None, tokenizer=hub_folder(BERT), ignore=["empty-document", "tokenizer-mismatch"]
        )
        assert "the unknown id 100" in only(report, "dominant-token", "warning").message

    def test_indented_code_and_dna(self):
        self.flooded(220, 0.5)
        assert scan().findings == ()
        self.flooded(10, 0.2, below=14)
        assert scan().findings == ()


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize(("documents_each", "is_outlier"), [(5, False), (100, True)])
def test_odd_documents_sway_a_shard_of_few(documents_each, is_outlier, indexed):
    """Either way, a third of one shard's tokens are from another range of ids."""
    for number in range(6):
        rows = words(10_000, number, 5000).reshape(documents_each, -1)
        rows.ravel()[:3500] += 20_000 * (number == 3)
        rows[:, -1] = EOT
        write_megatron(f"d/{number}.bin", rows) if indexed else write_raw(f"d/{number}.bin", rows)
    expected = [("outlier-shard", "d/3.bin")] * is_outlier
    assert [(finding.rule, finding.path) for finding in scan().findings] == expected


def test_an_outlier():
    def text(seed, low, high):
        tokens = np.exp(np.random.default_rng(seed).uniform(np.log(low), np.log(high), 30_000))
        tokens[::500] = EOT
        return tokens

    for number in range(4):
        write_llmc(f"d/{number}.bin", text(number, 10, 50000))
    write_llmc("d/4.bin", text(4, 10, 50000)[:1200])
    assert scan().findings == ()
    write_llmc("d/1.bin", text(1, 200, 32000))
    assert only(scan(), "outlier-shard", "warning").path == "d/1.bin"


@pytest.mark.usefixtures("_any_pieces", "_any_chunks")
@pytest.mark.parametrize("to", ["llmc", "megatron"])
class TestConvertingWithout:
    def converted(self, to, split):
        [path] = Path("out").glob(f"*{split}*.bin" if split else "*.bin")
        if to == "megatron":
            return read_megatron(path)
        return [[*text, EOT] for text in texts(read_llmc(path), "start")]

    @pytest.mark.parametrize("indexed", [False, True])
    def test_copies(self, to, indexed):
        docs = documents(60)
        order = np.random.default_rng(0).integers(0, 60, 200).tolist()
        repeated = [docs[n] for n in order]
        write_megatron("d/train.bin", repeated) if indexed else as_llmc(repeated, "d/train_{}.bin")
        write_raw("d/val.bin", flat(docs[:5] * 2))
        report = tokshard.convert("d", to=to, out="out", vocab=VOCAB, dedup=True)
        assert self.converted(to, "train") == [docs[n] for n in dict.fromkeys(order)]
        assert (self.converted(to, "val"), report.duplicates) == (docs[:5], 205 - len(set(order)))

    def test_leaks(self, to):
        docs, tiny = documents(100), [11, 12, EOT]
        as_llmc([tiny, *docs, docs[7], docs[50]], "d/train_{}.bin")
        write_megatron("d/val.bin", [tiny, *docs[::7]], "int32")
        report = tokshard.convert("d", to=to, out="out", vocab=VOCAB, exclude="d/val", dedup=True)
        assert self.converted(to, "") == [tiny, *(doc for n, doc in enumerate(docs) if n % 7)]
        assert (report.excluded, report.duplicates) == (16, 1)


@pytest.mark.parametrize(
    ("other", "stated", "said"),
    [
        ("d/b.bin", {"dedup": True}, "pass the delimiter"),
        ("d/a_labels.bin", {"dedup": True, "eot": EOT}, "runs parallel"),
        ("d/b.bin", {"exclude": "nowhere", "eot": EOT}, "no such file"),
    ],
)
def test_what_cannot_be_deduplicated(other, stated, said):
    write_raw("d/a.bin", flat(documents())), write_raw(other, flat(documents()))
    with pytest.raises(tokshard.TokshardError, match=said):
        tokshard.convert("d", to="raw", out="out", **stated)


@pytest.mark.usefixtures("_any_pieces")
def test_repetitions_are_dropped_on_request():
    docs = documents(80)
    docs[5], docs[70] = [*docs[5][:9], *[7, 8, 9] * 50, *[4] * 40, EOT], [*[6, 5] * 32, EOT]
    path = write_raw("d/a.bin", flat(docs))
    assert tokshard.repair("d", vocab=VOCAB, allow_loss=True).shards == ()
    assert tokshard.repair("d", vocab=VOCAB, allow_loss=True, fix="repetition", in_place=True).ok
    assert read_raw(path) == flat(docs[:5] + docs[6:70] + docs[71:]).tolist()


@pytest.mark.parametrize("length", [14, 50, 100, 120])
def test_a_repeated_line_is_found_and_dropped(length):
    docs = documents(400)
    docs[70] = [*docs[70][:9], *words(length).tolist() * 40, EOT]
    docs[90] = [*words(length, 1).tolist() * 7, EOT]
    path = write_raw("d/a.bin", flat(docs))
    [example] = only(scan(), "repetition", "note").examples
    assert (example.token_offset, example.document) == (start_of(docs, 70) + 9, 70)
    tokshard.repair("d", vocab=VOCAB, allow_loss=True, fix="repetition", in_place=True, max_loss=1)
    assert read_raw(path) == flat(docs[:70] + docs[71:]).tolist()


@pytest.mark.parametrize("has_tokenizer", [False, True])
def test_indentation_is_no_repetition(has_tokenizer):
    stated = {"tokenizer": hub_folder(GPT2)} if has_tokenizer else {}
    docs, space = documents(400), 220
    docs[5][3:3] = [198, *[space] * 255]
    docs[70][3:3] = [198, *[space] * 256]
    path = write_raw("d/a.bin", flat(docs))
    stated["ignore"] = "tokenizer-mismatch"
    assert [e.document for e in only(scan(**stated), "repetition", "note").examples] == [70]
    tokshard.repair("d", vocab=VOCAB, allow_loss=True, fix="repetition", in_place=True, **stated)
    assert read_raw(path) == flat(docs[:70] + docs[71:]).tolist()
