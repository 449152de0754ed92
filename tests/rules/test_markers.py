"""The BOS, the markers of different sources, and a chat tokenizer's two ends of text."""

from itertools import pairwise

import numpy as np
import pytest

import tokshard
from tests.conftest import only, rules_of
from tests.format_writers import write_datatrove
from tests.hub import GPT2, SMOLLM, hub_folder
from tests.readers import read_megatron, read_raw, snapshot
from tests.writers import (
    EOT,
    VOCAB,
    documents,
    flat,
    start_of,
    words,
    write,
    write_json,
    write_llmc,
    write_megatron,
    write_raw,
)

BOS = EOT - 1
STATED = {"vocab": VOCAB, "eot": EOT, "bos": BOS}
OPENED = documents(before=[BOS])
NO_TEXT = {"ignore": "tokenizer-mismatch"}  # these ids are random


@pytest.fixture(params=["indexed", "stream"])
def store(request):
    """Writes documents, and returns a test of whether the shard holds some documents."""

    def write_documents(docs, path="d/a.bin"):
        if request.param == "indexed":
            write_megatron(path, docs)
            return lambda expected: read_megatron(path) == expected
        write_raw(path, flat(docs))
        return lambda expected: read_raw(path) == flat(expected).tolist()

    return write_documents


@pytest.fixture
def llama():
    """A tokenizer with the BOS 1 and the EOS 2."""
    pieces = ["<unk>", "<s>", "</s>", *(f"w{n}" for n in range(3, 1000))]
    write("t/vocab.txt", "\n".join(pieces).encode())
    markers = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": None}
    write_json("t/special_tokens_map.json", markers)
    return {"tokenizer": "t", **NO_TEXT}


def llama_documents(before=(1,), after=(2,)):
    return documents(below=1000, before=before, after=after)


def changed(docs, numbers, change):
    return [change(doc) if n in numbers else doc for n, doc in enumerate(docs)]


def long_documents(after=(), seed=0):
    return [[*words(300 + 7 * n, 100 * seed + n, 49000).tolist(), *after] for n in range(30)]


@pytest.mark.usefixtures("_any_chunks")
class TestStatedBos:
    @pytest.mark.parametrize("numbers", [[7], [3, 20, 49], range(50)])
    def test_a_missing_one_is_added_only_on_request(self, store, numbers):
        holds = store(docs := changed(OPENED, numbers, lambda doc: doc[1:]))
        finding = only(tokshard.scan("d", **STATED), "bos-missing")
        assert finding.count == len(numbers)
        assert [(each.document, each.token_offset) for each in finding.examples] == [
            (n, start_of(docs, n)) for n in numbers[:5]
        ]
        tokshard.repair("d", in_place=True, **STATED)
        assert holds(docs)
        assert tokshard.repair("d", in_place=True, fix="bos-missing", **STATED).ok
        assert holds(OPENED)

    @pytest.mark.parametrize("extra", [1, 2])
    @pytest.mark.parametrize("numbers", [[0], [3, 20, 49], range(50)])
    def test_a_doubled_one_is_removed(self, store, numbers, extra):
        holds = store(docs := changed(OPENED, numbers, lambda doc: [BOS] * extra + doc))
        finding = only(tokshard.scan("d", **STATED), "bos-doubled")
        assert (finding.count, finding.fix) == (len(numbers), "lossless")
        assert [(each.document, each.token_offset) for each in finding.examples] == [
            (n, start_of(docs, n) + 1) for n in numbers[:5]
        ]
        assert tokshard.repair("d", in_place=True, **STATED).ok
        assert holds(OPENED)

    @pytest.mark.parametrize("length", [3, 12])
    def test_a_long_run_of_it_is_not_removed(self, store, length):
        holds = store(docs := changed(OPENED, [7], lambda doc: [BOS] * length + doc))
        assert not tokshard.repair("d", in_place=True, fix="bos-doubled", **STATED).ok
        assert holds(docs)

    def test_packed_rows_have_it_twice_in_each_document(self):
        docs = [[BOS, *doc] for doc in OPENED]
        write_megatron("d/a.bin", rows := [flat(docs[n : n + 5]).tolist() for n in range(0, 50, 5)])
        findings = tokshard.scan("d", **STATED).findings
        assert [each.fix for each in findings if each.rule == "bos-doubled"] == ["none"]
        tokshard.repair("d", in_place=True, **STATED)
        assert read_megatron("d/a.bin") == rows

    def test_a_chat_has_it_twice_only_at_its_start(self):
        chats = [flat(OPENED[n : n + 5]).tolist() for n in range(0, 50, 5)]
        write_megatron("d/a.bin", [[BOS, *chat] for chat in chats])
        tokshard.repair("d", in_place=True, **STATED)
        assert read_megatron("d/a.bin") == chats

    @pytest.mark.parametrize("room", [0, 1])
    def test_it_is_added_only_within_the_length_limit(self, store, room):
        holds = store(docs := documents())
        limit = max(map(len, docs)) + room
        tokshard.repair("d", in_place=True, fix="bos-missing", max_len=limit, **STATED)
        assert holds(OPENED if room else docs)

    def test_nor_to_rows_that_were_cut_at_a_cap(self):
        docs = [[*doc[:383], EOT] for doc in long_documents()]
        write_megatron("d/a.bin", docs)
        tokshard.repair("d", in_place=True, fix="bos-missing", **STATED)
        assert read_megatron("d/a.bin") == docs

    def test_both_faults_in_one_repair(self, store):
        docs = changed(OPENED, [4, 9], lambda doc: [BOS, *doc])
        holds = store(changed(docs, [5, 8], lambda doc: doc[1:]))
        assert tokshard.repair("d", in_place=True, fix="bos-missing", **STATED).ok
        assert holds(OPENED)

    @pytest.mark.parametrize("writer", [write_raw, write_llmc])
    def test_a_document_that_crosses_files_gets_one(self, writer):
        for number, part in enumerate(np.array_split(flat(documents()), 3)):
            writer(f"d/train_{number}.bin", part)
        report = tokshard.scan("d", ignore="short-shard", **STATED)
        assert sum(each.count for each in report.findings if each.rule == "bos-missing") == 50
        tokshard.repair("d", in_place=True, fix="bos-missing", **STATED)
        header = 512 * (writer is write_llmc)
        parts = [read_raw(f"d/train_{number}.bin")[header:] for number in range(3)]
        assert flat(parts).tolist() == flat(OPENED).tolist()


class TestHealthyBos:
    def test_one_id_on_both_sides(self, store):
        store(documents(before=[EOT]))
        assert tokshard.scan("d", **STATED | {"bos": EOT}).findings == ()

    def test_a_stream_that_begins_in_mid_document(self):
        write_raw("d/a.bin", flat(OPENED)[9:])
        assert tokshard.scan("d", **STATED).findings == ()

    def test_padding_on_the_left(self):
        write_megatron("d/a.bin", [[0] * (64 - len(doc)) + doc for doc in OPENED])
        assert tokshard.scan("d", pad=0, **STATED).findings == ()

    def test_rows_cut_from_a_stream_are_judged_by_their_delimiters(self):
        write_megatron("d/a.bin", flat(OPENED)[:1700].reshape(-1, 100))
        assert tokshard.scan("d", **STATED).findings == ()
        assert tokshard.scan("d", bos=BOS).findings == ()
        docs = changed(OPENED, range(10, 20), lambda doc: doc[1:])
        write_megatron("d/a.bin", flat(docs)[:1700].reshape(-1, 100))
        finding = only(tokshard.scan("d", **STATED), "bos-missing")
        assert (finding.count, finding.fix) == (10, "none")

    @pytest.mark.parametrize("numbers", [[7], range(50)])
    @pytest.mark.parametrize("wrong", [1, 13])
    def test_nor_is_one_id_on_both_sides_doubled_by_a_wrong_delimiter(self, wrong, numbers):
        docs = changed(documents(before=[EOT]), numbers, lambda doc: [*doc[:-1], wrong, EOT])
        if len(numbers) > 1:  # as a full stop does, it also stands inside them
            docs = [[*doc[:3], wrong, *doc[3:5], wrong, *doc[5:]] for doc in docs]
        write_raw("d/a.bin", flat(docs))
        tokshard.repair("d", in_place=True, vocab=VOCAB, eot=wrong, bos=EOT)
        assert read_raw("d/a.bin") == flat(docs).tolist()

    def test_text_that_is_mistaken_for_it_is_not_removed(self, store):
        holds = store(docs := documents(before=[198, 198]))
        tokshard.repair("d", in_place=True, **STATED | {"bos": 198})
        assert holds(docs)


class TestUnstatedBos:
    def test_a_tokenizer_need_not_use_its_own(self, store, llama):
        store(llama_documents(before=()))
        assert tokshard.scan("d", **llama).findings == ()

    def test_but_then_not_for_a_part(self, store, llama):
        holds = store(changed(llama_documents(), range(30, 50), lambda doc: doc[1:]))
        assert only(tokshard.scan("d", **llama), "bos-missing", "warning").count == 20
        tokshard.repair("d", in_place=True, fix="bos-missing", **llama)
        assert holds(llama_documents())

    def test_the_turns_of_a_chat_have_none(self, store, llama):
        store(changed(llama_documents(), range(0, 50, 3), lambda doc: [*doc, 9, *doc[1:]]))
        assert "bos-missing" not in dict(rules_of(tokshard.scan("d", **llama)))

    @pytest.mark.parametrize("numbers", [range(50), [10, 30]], ids=["pairs", "spelt in the text"])
    def test_nor_has_other_text_after_the_delimiter(self, store, llama, numbers):
        store(changed(llama_documents(), numbers, lambda doc: [*doc, *doc[:0:-1][1:], 2]))
        assert "bos-missing" not in dict(rules_of(tokshard.scan("d", **llama)))

    def test_the_prefix_of_fill_in_the_middle_is_none(self, store):
        docs = documents(below=49000, after=[0])
        store(changed(docs, [0, 1, 3, *range(6, 50, 2)], lambda doc: [1, *doc]))
        assert tokshard.scan("d", vocab=49152, eot=0).findings == ()

    def test_the_tokenizers_twice(self, store, llama):
        holds = store(llama_documents(before=(1, 1)))
        assert only(tokshard.scan("d", **llama), "bos-doubled", "warning").count == 50
        tokshard.repair("d", in_place=True, fix="bos-doubled", **llama)
        assert holds(llama_documents())

    def test_twice_where_it_is_the_only_marker(self, store, llama):
        holds = store(llama_documents(before=(1, 1), after=()))
        assert "bos-doubled" in dict(rules_of(tokshard.scan("d", bos=1, **llama)))
        tokshard.repair("d", in_place=True, bos=1, **llama)
        assert holds(llama_documents(after=()))

    def test_padding_on_the_left_is_no_doubled_one(self):
        write_megatron("d/a.bin", [[0] * 9 + doc for doc in documents(after=[])])
        assert tokshard.scan("d", eot="none").findings == ()

    def test_a_guess_is_reported_and_not_repaired(self, store):
        store(documents(before=[BOS, BOS]))
        before = snapshot()
        finding = only(tokshard.scan("d", vocab=VOCAB), "bos-doubled", "warning")
        assert (finding.count, f"confirm with --bos {BOS}" in finding.advice) == (50, True)
        tokshard.repair("d", vocab=VOCAB, in_place=True, fix="bos-doubled")
        assert snapshot() == before


class TestSources:
    @pytest.mark.parametrize(
        ("marked", "bare"), [("d/books/a.bin", "d/web/a.bin"), ("d/val.bin", "d/train.bin")]
    )
    def test_one_lacks_the_bos(self, store, marked, bare):
        store(OPENED, marked), store(documents(seed=1), bare)
        assert only(tokshard.scan("d", vocab=VOCAB), "mixed-sources", "warning").path == bare

    @pytest.mark.parametrize(("after", "said"), [([2], "end in 2"), ([], "no delimiter")])
    def test_one_has_another_delimiter(self, after, said):
        for seed, name in enumerate("abc"):
            write_megatron(f"d/{name}.bin", long_documents(after if name == "b" else [EOT], seed))
        finding = only(tokshard.scan("d", vocab=VOCAB), "mixed-sources", "warning")
        assert (finding.path, said in finding.message) == ("d/b.bin", True)

    def test_a_tokenizer_knows_which_marker_is_its_bos(self, llama):
        write_megatron("d/chats.bin", llama_documents(before=(0,)))
        write_megatron("d/web.bin", documents(seed=1, below=1000, after=(2,)))
        assert "mixed-sources" not in dict(rules_of(tokshard.scan("d", **llama)))

    def test_a_low_id_is_text_in_a_vocabulary_that_has_its_marker_last(self):
        write_megatron("d/headings.bin", documents(before=[2], after=[]))  # GPT-2's "#"
        write_megatron("d/web.bin", documents(seed=1, after=[]))
        assert tokshard.scan("d", vocab=VOCAB).findings == ()

    def test_a_config_may_state_the_difference(self):
        write_megatron("books/a.bin", OPENED), write_megatron("web/a.bin", documents(seed=1))
        tables = '[[source]]\nname = "web"\npaths = ["web"]\n'
        tables += '[[source]]\nname = "books"\npaths = ["books"]\n'
        only(tokshard.scan(config=write("a.toml", tables.encode())), "mixed-sources", "warning")
        assert tokshard.scan(config=write("a.toml", f"{tables}bos = {BOS}".encode())).findings == ()

    @pytest.mark.parametrize(
        ("name", "docs"),
        [
            ("template", documents(seed=1, before=[24361])),
            ("sentences", documents(seed=1, after=[])),
            ("other_tokenizer", documents(seed=1, below=32000, before=[1], after=[2])),
            ("a_targets", documents(seed=1, before=[BOS])),
        ],
    )
    def test_differences_that_are_no_fault(self, name, docs):
        write_megatron("d/a_inputs.bin", documents()), write_megatron(f"d/{name}.bin", docs)
        assert tokshard.scan("d", vocab=VOCAB).findings == ()


class TestForgottenDelimiter:
    def scan(self, path):
        return tokshard.scan(path, tokenizer=hub_folder(GPT2), **NO_TEXT)

    def test_long_documents_need_one(self):
        path = write_megatron("a.bin", long_documents())
        assert (
            f"--eot {EOT} --fix eot-absent" in only(self.scan(path), "eot-absent", "warning").advice
        )
        tokshard.repair(path, eot=EOT, fix="eot-absent", in_place=True)
        assert read_megatron(path) == long_documents([EOT])

    def test_sentences_and_prompts_do_not(self):
        sentences = documents(600, after=[])
        write_megatron("d/a.bin", sentences, document_indices=range(0, 601, 20))
        write_megatron("d/prompts.bin", long_documents())
        assert self.scan("d").findings == ()


@pytest.mark.parametrize(("after", "delimiter"), [([0], 0), ([2, 198], 2), ([2, *[0] * 9], 2)])
def test_a_chat_tokenizer_has_two_delimiters(after, delimiter):
    write_raw("a.bin", flat(documents(below=49000, after=after)))
    report = tokshard.scan(
        "a.bin", tokenizer=hub_folder(SMOLLM), pad=0 if len(after) > 2 else None, **NO_TEXT
    )
    assert (report.findings, report.shards[0].eot.id) == ((), delimiter)


@pytest.mark.parametrize(
    ("name", "reshuffled"),
    [("0_chunk_shuffled.ds", False), ("0_chunk_shuffled.ds", True), ("0_merged.ds", False)],
)
@pytest.mark.parametrize("chunk_tokens", [16, 64, 256, 1024])
def test_shuffled_chunks_do_not_ask_for_the_delimiter(name, chunk_tokens, reshuffled):
    rng, tokens = np.random.default_rng(0), flat(documents(500))
    chunks = rng.permutation(
        tokens[: len(tokens) - len(tokens) % chunk_tokens].reshape(-1, chunk_tokens)
    )
    rows = [
        chunk[start:stop].tolist()
        for chunk in chunks
        for start, stop in pairwise(sorted({0, *np.flatnonzero(chunk == EOT) + 1, chunk_tokens}))
    ]
    if reshuffled:  # as the merger does
        rng.shuffle(rows)
    findings = tokshard.scan(write_datatrove(name, rows), vocab=VOCAB).findings
    assert [each for each in findings if each.rule == "eot-missing"] == []


def test_nor_do_chunks_that_the_merger_has_shuffled_again():
    tokens = flat(long_documents([EOT]))
    chunks = tokens[: len(tokens) - len(tokens) % 256].reshape(-1, 256)
    rows = [
        row for chunk in chunks for row in np.split(chunk, np.flatnonzero(chunk[:-1] == EOT) + 1)
    ]
    np.random.default_rng(0).shuffle(rows)
    path = write_datatrove("merged.ds", [row.tolist() for row in rows])
    assert tokshard.scan(path).findings == tokshard.scan(path, eot=EOT).findings == ()
