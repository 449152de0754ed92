"""What each fix does. The expected files come from the test's own writers."""

import json
import os
import shutil
import struct
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tokshard
from tests.conftest import ROOT
from tests.format_writers import write_litpkds, write_slices
from tests.readers import read_llmc, read_megatron, read_raw, read_sentences, snapshot, texts
from tests.writers import (
    EOT,
    VOCAB,
    append,
    cut,
    documents,
    flat,
    index_bytes,
    patch,
    start_of,
    words,
    write,
    write_cache,
    write_llmc,
    write_megatron,
    write_raw,
)
from tokshard.core.catalogue import RULES
from tokshard.dataset import discovery

pytestmark = pytest.mark.usefixtures("_any_chunks")

DOCS, BARE = documents(), documents(after=[])
OPENED = documents(before=[EOT], after=[])
N = len(DOCS)
LENGTHS = np.array([len(doc) for doc in DOCS])
POINTERS = 2 * (np.cumsum(LENGTHS) - LENGTHS)
LOSSY = {"vocab": VOCAB, "allow_loss": True}


def repaired(paths=".", **options):
    """Repairs in place, and checks all that holds for every repair. The repair stays."""
    before = snapshot(hidden=True)
    plan = tokshard.repair(paths, **options)
    assert snapshot(hidden=True) == before, "a plan writes nothing"
    report = tokshard.repair(paths, in_place=True, **options)
    assert [s.changes for s in report.shards] == [s.changes for s in plan.shards]
    assert any(shard.changes for shard in report.shards), report.shards
    choices = "allow_loss", "fix", "bad_tokens", "max_loss", "too_long"
    stated = {key: value for key, value in options.items() if key not in choices}
    assert tokshard.scan(paths, **stated).findings == report.scan.findings == ()
    after = snapshot(hidden=True)
    assert tokshard.repair(paths, in_place=True, **options).shards == ()
    assert snapshot(hidden=True) == after, "a second repair does nothing"
    tokshard.undo(paths)
    assert snapshot(hidden=True) == before
    return tokshard.repair(paths, in_place=True, **options)


def declined(paths=".", **options):
    before = snapshot(hidden=True)
    report = tokshard.repair(paths, in_place=True, **options)
    assert snapshot(hidden=True) == before
    return " ".join(each.reason for shard in report.shards for each in shard.declined)


def without(docs, *numbers):
    return [doc for number, doc in enumerate(docs) if number not in numbers]


def spoilt(docs, *numbers):
    return [[*doc[:5], 60000, *doc[6:]] if n in numbers else doc for n, doc in enumerate(docs)]


@pytest.mark.parametrize(
    "rule", [rule.name for rule in RULES.values() if rule.fix != "none"] + ["vocab-overflow"]
)
def test_every_fixable_rule(rule):
    shutil.copytree(ROOT / "fixtures/damaged" / rule, "data")
    more = {"max_len": 96, "too_long": "split"} if rule == "too-long" else {}
    more |= {"bos": EOT - 1} if rule.startswith("bos-") else {}
    if rule == "contamination":
        more |= {"tokenizer": "data/vocab.json", "benchmark": "data/questions.jsonl", "eot": None}
    [shard] = repaired("data", **{"eot": EOT, "fix": rule} | LOSSY | more).shards
    assert [change.rule for change in shard.changes] == [rule]


def test_a_healthy_set_is_never_touched():
    shutil.copytree(ROOT / "fixtures/healthy", "data")
    assert declined("data", fix=RULES, **LOSSY) == ""


def entry(number, value):
    return lambda: patch("a.idx", 34 + 12 * N + 8 * number, struct.pack("<q", value))


INDEX_DAMAGE = {
    "magic": lambda: patch("a.idx", 2, b"X"),
    "type code": lambda: patch("a.idx", 17, b"\x63"),
    "other type code": lambda: patch("a.idx", 17, b"\x04"),
    "document count": lambda: patch("a.idx", 26, struct.pack("<Q", 2**40)),
    "sequence count": lambda: patch("a.idx", 18, struct.pack("<Q", N + 1)),
    "pointers": lambda: write("a.idx", index_bytes(LENGTHS, pointers=POINTERS % 1024)),
    "one length": lambda: patch("a.idx", 34 + 4 * 9, b"\x01"),
    "last length": lambda: patch("a.idx", 34 + 4 * (N - 1), b"\x01"),
    "negative length": lambda: patch("a.idx", 37, b"\xff"),
    "lengths without delimiters": lambda: write("a.idx", index_bytes(LENGTHS - 1)),
    "rolled lengths": lambda: write("a.idx", index_bytes(np.roll(LENGTHS, 1), pointers=POINTERS)),
    "just [0]": lambda: write("a.idx", index_bytes(LENGTHS, document_indices=[0])),
    "falling entry": entry(9, 3),
    "cut in the lengths": lambda: os.truncate("a.idx", 60),
    "cut in the pointers": lambda: os.truncate("a.idx", 34 + 5 * N),
    "cut in the documents": lambda: cut("a.idx", 20),
    "appended to": lambda: append("a.idx", b"junk"),
    "zeroed block": lambda: patch("a.idx", 34 + 4 * N - 80, bytes(200)),
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", INDEX_DAMAGE)
@pytest.mark.parametrize("stated", [{}, {"vocab": VOCAB, "eot": EOT}], ids=["", "stated"])
def test_an_index_comes_back_exactly_and_alone(damage, stated):
    data = write_megatron("a.bin", DOCS)
    original, identity = snapshot(), (data.stat().st_ino, data.stat().st_mtime_ns)
    INDEX_DAMAGE[damage]()
    repaired(**stated)
    assert (snapshot(), (data.stat().st_ino, data.stat().st_mtime_ns)) == (original, identity)


def test_an_index_that_is_shifted_against_the_delimiters():
    write_megatron("a.bin", DOCS, lengths=np.roll(LENGTHS, 1))
    repaired(eot=EOT)
    assert read_megatron("a.bin") == DOCS


SENTENCES = [[doc[:7], doc[7:]] for doc in DOCS]


def write_sentences(docs=SENTENCES, **index):
    index = {"document_indices": np.cumsum([0, *map(len, docs)])} | index
    return write_megatron("a.bin", [sentence for doc in docs for sentence in doc], **index)


@pytest.mark.parametrize(
    "damage",
    [
        lambda: write_sentences(pointers=[0] * 2 * N),
        lambda: write_sentences(lengths=[n for doc in DOCS for n in (7, len(doc) - 8)]),
        lambda: (write_sentences(), cut("a.idx", 99)),
    ],
)
def test_sentences_survive(damage):
    damage()
    repaired()
    assert read_sentences("a.bin") == SENTENCES


@pytest.mark.parametrize(
    ("table", "promised", "fix"),
    [(0, "lossy", "lossy"), (8, "lossy", "lossless"), (24, "lossless", "lossless")],
    ids=["lengths", "pointers", "documents"],
)
def test_bytes_lost_from_an_index_are_no_damaged_count(table, promised, fix):
    halves = [half for doc in DOCS for half in (doc[:3], doc[3:])]
    write_megatron("a.bin", halves, document_indices=range(0, 2 * N + 1, 2))
    index, place = Path("a.idx").read_bytes(), 34 + table * N + 80
    write("a.idx", index[:place] + index[place + 8 :])
    [finding] = tokshard.scan(".", vocab=VOCAB).findings
    [change] = repaired(**LOSSY).shards[0].changes
    assert (finding.fix, change.fix) == (promised, fix)
    assert fix == "lossy" or Path("a.idx").read_bytes() == index


def test_sentences_regrouped_without_a_count_are_lossy():
    write_sentences(document_indices=[0])
    assert "--allow-loss" in declined(eot=EOT)
    repaired(eot=EOT, allow_loss=True)
    assert read_sentences("a.bin") == SENTENCES


def test_a_missing_index_is_lossy_and_needs_a_sure_delimiter():
    write_raw("a_document.bin", flat(DOCS)[:-3])
    assert "--eot" in declined(allow_loss=True)
    assert "--allow-loss" in declined(eot=EOT)
    repaired(eot=EOT, allow_loss=True)
    assert read_megatron("a_document.bin") == DOCS[:-1]


def test_images_survive_the_drop_of_another_document():
    image = [-5, 2**31 - 1, *[0] * 1500]
    sequences = [part for doc in spoilt(DOCS[:4], 2) for part in (doc, image)]
    layout = {"document_indices": range(0, 9, 2), "modes": [0, 1] * 4}
    write_megatron("a.bin", sequences, "int32", **layout)
    repaired(**LOSSY)
    layout = {"document_indices": range(0, 7, 2), "modes": [0, 1] * 3}
    write_megatron("b.bin", sequences[:4] + sequences[6:], "int32", **layout)
    assert [Path(f"a{s}").read_bytes() == Path(f"b{s}").read_bytes() for s in (".bin", ".idx")] == [
        True
    ] * 2


class TestHeaders:
    TOKENS = flat(OPENED)

    def test_a_version_needs_a_sibling(self):
        patch(write_llmc("a_1.bin", self.TOKENS), 4, b"\x03")
        assert "healthy shard of its series" in declined()
        good = write_llmc("a_2.bin", self.TOKENS).read_bytes()
        repaired(ignore="duplicate-shard")
        assert Path("a_1.bin").read_bytes() == good

    def test_a_header_is_never_written_over_tokens(self):
        write_llmc("a_1.bin", self.TOKENS), write_raw("a_2.bin", self.TOKENS)
        assert "too little of the header" in declined(**LOSSY)

    @pytest.mark.parametrize(("highest", "dtype"), [(65535, "uint16"), (65536, "uint32")])
    def test_narrows_only_if_every_id_fits(self, highest, dtype):
        tokens = [*self.TOKENS, highest]
        write_llmc("a.bin", tokens, "uint32", header=(20240520, 1, len(tokens)))
        repaired()
        assert Path("a.bin").read_bytes() == write_llmc("b", tokens, dtype).read_bytes()

    def test_a_pair_is_narrowed_to_what_its_index_says(self):
        write_megatron("a.bin", DOCS)
        original = snapshot()
        write_raw("a.bin", flat(DOCS), "int32")
        repaired()
        assert snapshot() == original

    def test_a_variant_keeps_its_header(self):
        write_llmc("a.bin", self.TOKENS, header=(278895051, 1, 0, 2))
        repaired(allow_loss=True)
        assert np.fromfile("a.bin", "<i4", 4).tolist() == [278895051, 1, len(self.TOKENS), 2]

    def test_joined_shards_with_a_fault_in_the_second(self):
        second = write_llmc("a.bin", flat(spoilt(OPENED, 3))).read_bytes()
        append(write_llmc("a.bin", self.TOKENS), second)
        repaired(**LOSSY)
        assert read_llmc("a.bin") == flat(OPENED + without(OPENED, 3)).tolist()

    def test_an_incomplete_file_is_not_made_to_look_complete(self):
        cut(patch(write_llmc("a.bin", self.TOKENS), 0, b"\0"), 99)
        assert "truncated must be fixed first" in declined(vocab=VOCAB)
        assert "must be fixed first" in declined(ignore="truncated", **LOSSY)


FORMATS = {
    "llmc": (OPENED, lambda docs: write_llmc("a.bin", flat(docs)), lambda: read_llmc("a.bin")),
    "raw": (DOCS, lambda docs: write_raw("a.bin", flat(docs)), lambda: read_raw("a.bin")),
    "megatron": (
        DOCS,
        lambda docs: write_megatron("a.bin", docs),
        lambda: flat(read_megatron("a.bin")).tolist(),
    ),
}


@pytest.mark.parametrize(("docs", "store", "load"), FORMATS.values(), ids=FORMATS)
class TestInEveryFormat:
    def test_drop_document(self, docs, store, load):
        store(spoilt(docs, 0, 17, 18, N - 1))
        assert "4 documents dropped" in declined(vocab=VOCAB)
        [shard] = repaired(**LOSSY).shards
        assert load() == flat(without(docs, 0, 17, 18, N - 1)).tolist()
        logged = [json.loads(line) for line in Path(shard.log).read_text().splitlines()]
        expected = [(start_of(docs, n), len(docs[n]), n) for n in (0, 17, 18, N - 1)]
        assert [(d["token_offset"], d["tokens"], d["document"]) for d in logged] == expected
        assert [(d.token_offset, d.tokens, d.document) for d in shard.drops] == expected
        assert (shard.documents_dropped, shard.tokens_dropped) == (
            4,
            sum(n for _, n, _ in expected),
        )

    @pytest.mark.parametrize(("how", "instead"), [("drop-token", []), ("replace:7", [7])])
    def test_other_choices(self, docs, store, load, how, instead):
        store(spoilt(docs, 3, 40))
        repaired(bad_tokens=how, **LOSSY)
        fixed = [[*d[:5], *instead, *d[6:]] if n in (3, 40) else d for n, d in enumerate(docs)]
        assert load() == flat(fixed).tolist()

    def test_truncated_keeps_whole_documents(self, docs, store, load):
        cut(store(docs), 2 * len(docs[-1]) + 11)
        repaired(**LOSSY)
        assert load() == flat(docs[:-2]).tolist()

    def test_a_hole_takes_the_documents_that_it_touches(self, docs, store, load):
        docs = docs * 3
        header = store(docs).stat().st_size - 2 * len(flat(docs))
        patch(
            "a.bin",
            header + 2 * start_of(docs, 20) + 6,
            bytes(2 * (start_of(docs, 90) - start_of(docs, 20))),
        )
        repaired(**LOSSY)
        assert load() == flat(docs[:20] + docs[91:]).tolist()

    def test_several_faults_in_one_run(self, docs, store, load):
        damaged = spoilt(docs, 9)
        damaged[20], damaged[30] = [EOT], [*docs[30][:4], *[77] * 2100, *docs[30][4:]]
        cut(store(damaged), 7)
        repaired(fix=["empty-document", "constant-run"], **LOSSY)
        assert load() == flat(without(docs, 9, 20, 30, N - 1)).tolist()

    def test_doubled(self, docs, store, load):
        store([[*doc, EOT] for doc in docs])
        assert "--fix eot-doubled" in declined(**LOSSY)
        repaired(vocab=VOCAB, fix="eot-doubled")
        assert load() == flat(docs).tolist()

    def test_a_wrong_vocabulary_is_refused(self, docs, store, load):
        store(spoilt(docs, *range(11)))
        assert "--max-loss 22%" in declined(**LOSSY)
        assert "wrong setting" in declined(bad_tokens="replace:0", max_loss=0.21, **LOSSY)
        repaired(max_loss="22%", **LOSSY)
        assert load() == flat(docs[11:]).tolist()

    @pytest.mark.parametrize(("copies", "bad"), [(1, 10), (6, 15)])
    def test_up_to_10_documents_or_5_percent_may_go(self, docs, store, load, copies, bad):
        store(spoilt(docs * copies, *range(bad)))
        assert repaired(**LOSSY).shards[0].documents_dropped == bad

    def test_never_leaves_nothing(self, docs, store, load):
        store(spoilt(docs[:3], 0, 1, 2))
        assert "no token would be left" in declined(**LOSSY)


@pytest.mark.parametrize(("vocab", "cause"), [(50300, "nothing marks"), (50304, "only a guess")])
def test_no_document_is_cut_without_a_sure_delimiter(vocab, cause):
    write_llmc("a.bin", flat(spoilt(OPENED, 3)))
    reason = declined(vocab=vocab, allow_loss=True)
    assert all(word in reason for word in (cause, "--eot", "drop-token", "replace:ID"))
    repaired(vocab=vocab, allow_loss=True, bad_tokens="drop-token")
    assert read_llmc("a.bin") == [token for token in flat(spoilt(OPENED, 3)) if token != 60000]


def test_lossless_fixes_go_ahead_while_lossy_ones_wait():
    write_megatron("a.bin", spoilt(DOCS, 3), pointers=POINTERS[::-1])
    report = tokshard.repair("a", vocab=VOCAB, in_place=True)
    assert (report.exit_status, read_megatron("a.bin")) == (1, spoilt(DOCS, 3))


def test_faults_that_the_index_hid_are_fixed_too():
    write_megatron("a.bin", spoilt(DOCS[:9] + BARE[9:10] + DOCS[10:], 3), pointers=[0] * N)
    repaired(eot=EOT, fix="eot-missing", **LOSSY)
    assert read_megatron("a.bin") == without(DOCS, 3)


class TestDelimiters:
    def test_one_mistyped_eot_rewrites_nothing(self):
        write_megatron("a.bin", DOCS), write_megatron("b.bin", BARE)
        reasons = declined(eot=50265, allow_loss=True)
        assert ("--fix eot-mismatch" in reasons, "--fix eot-absent" in reasons) == (True, True)
        assert "not a valid id" in declined(
            eot=50265, vocab=VOCAB, fix=["eot-mismatch", "eot-absent"]
        )

    def test_appended_to_the_last_sentence(self):
        write_sentences([[doc[:7], doc[7:]] for doc in BARE])
        repaired(eot=EOT, fix="eot-absent")
        assert read_sentences("a.bin") == SENTENCES

    def test_added_before_padding(self):
        write_megatron("a.bin", [doc + [1] * n for n, doc in enumerate(DOCS[:-1] + BARE[-1:])])
        repaired(eot=EOT, pad=1, fix="eot-missing")
        assert read_megatron("a.bin") == [doc + [1] * n for n, doc in enumerate(DOCS)]

    def test_added_in_front_where_the_others_have_it(self):
        write_megatron("a.bin", OPENED[:9] + BARE[9:11] + OPENED[11:])
        repaired(eot=EOT, fix="eot-missing")
        assert read_megatron("a.bin") == OPENED

    def test_added_in_front_where_a_bad_index_hid_the_side(self):
        write_megatron("a.bin", OPENED[:9] + BARE[9:11] + OPENED[11:], pointers=[0] * N)
        repaired(eot=EOT, fix="eot-missing")
        assert read_megatron("a.bin") == OPENED

    @pytest.mark.parametrize(("last", "ending"), [(128001, [128000]), (13, [13, 128000])])
    def test_only_a_known_special_id_is_replaced(self, last, ending):
        write_megatron("a.bin", documents(after=[last]), "int32")
        repaired(vocab=128256, eot=128000, fix="eot-mismatch")
        assert read_megatron("a.bin") == documents(after=ending)


class TestDocumentsThatCrossShards:
    def write_series(self, docs, write, names=("train_0", "train_1", "train_2")):
        parts = np.split(flat(docs), [start_of(docs, 20) + 10, start_of(docs, 40) + 10])
        return [write(f"{name}.bin", part) for name, part in zip(names, parts, strict=True)]

    @pytest.mark.parametrize("place", [3, 15], ids=["tail", "head"])
    @pytest.mark.parametrize("first", ["x_train_0", "x_val_0"])
    def test_both_pieces_go(self, place, first):
        docs = [list(doc) for doc in OPENED]
        docs[20][place] = 60000
        paths = self.write_series(docs, write_llmc, (first, "x_train_1", "x_train_2"))
        untouched = paths[2].stat().st_ino
        repaired(**LOSSY)
        assert texts(flat(map(read_llmc, paths)), "start") == without(BARE, 20)
        assert paths[2].stat().st_ino == untouched
        tokshard.undo(paths[0])
        assert flat(map(read_llmc, paths)).tolist() == flat(docs).tolist()

    @pytest.mark.parametrize("place", [3, 15], ids=["tail", "head"])
    def test_where_the_delimiter_comes_last(self, place):
        docs = [list(doc) for doc in DOCS]
        docs[20][place] = 60000
        paths = self.write_series(docs, write_llmc)
        repaired(**LOSSY)
        assert texts(flat(map(read_llmc, paths)), "end") == without(BARE, 20)

    def test_a_neighbour_that_was_not_named_is_not_glued_on(self):
        paths = self.write_series(spoilt(OPENED, 20), write_llmc)
        [shard] = tokshard.repair(paths[0], in_place=True, **LOSSY).shards
        assert "next shard" in shard.notes[0]
        assert texts(flat(map(read_llmc, paths)), "start") == [*BARE[:20], BARE[20][9:], *BARE[21:]]

    def test_a_delimiter_at_the_very_end_is_no_empty_document(self):
        (
            write_llmc("t_0.bin", [EOT, 5, EOT, EOT, 6, EOT]),
            write_llmc("t_1.bin", [7, 8, EOT, 9, 9, 9]),
        )
        repaired(eot=EOT, fix="empty-document")
        assert read_llmc("t_0.bin") == [EOT, 5, EOT, 6, EOT]


@pytest.mark.parametrize("kinds", [("inputs", "targets"), ("text", "label")])
class TestParallelSets:
    def write_both(self, kinds):
        labels = documents(seed=1, after=[])
        names = [f"a_{word}_document.bin" for word in kinds]
        write_megatron(names[0], spoilt(DOCS, 7)), write_megatron(names[1], spoilt(labels, 9))
        return names, labels

    def test_rows_go_from_both(self, kinds):
        names, labels = self.write_both(kinds)
        repaired(**LOSSY)
        assert [*map(read_megatron, names)] == [without(DOCS, 7, 9), without(labels, 7, 9)]

    def test_never_from_just_one(self, kinds):
        names, _ = self.write_both(kinds)
        assert names[1] in declined(names[0], **LOSSY)
        assert names[0] in declined(bad_tokens="drop-token", **LOSSY)
        repaired(names[0], bad_tokens="replace:0", **LOSSY)


@pytest.mark.parametrize("labels", ["d/labels/a.bin", "d/labels/b.bin"])
def test_parallel_sets_in_two_folders(labels):
    write_megatron("d/inputs/a.bin", spoilt(DOCS, 7)), write_megatron(labels, DOCS)
    names = set(snapshot())
    repaired(labels=labels, **LOSSY)
    assert set(snapshot()) == names
    assert read_megatron("d/inputs/a.bin") == read_megatron(labels) == without(DOCS, 7)


@pytest.mark.parametrize("how", [{"in_place": True}, {"out": "o"}], ids=str)
def test_labels_are_compared_with_their_inputs_as_repaired(how):
    labels = [*DOCS[:20], [-100] * len(DOCS[20]), *DOCS[21:]]
    write_megatron("d/x.bin", spoilt(DOCS, 7)), write_megatron("d/y.bin", labels, "int32")
    [finding] = tokshard.repair("d", labels="d/y.bin", **LOSSY, **how).scan.findings
    assert (finding.rule, finding.path, finding.examples[0].document) == (
        "all-masked",
        "d/y.bin",
        19,
    )


def test_a_repair_in_place_walks_its_paths_once():
    write_megatron("d/a.bin", spoilt(DOCS, 7))
    with mock.patch.object(discovery, "_walk", wraps=discovery._walk) as walk:
        assert tokshard.repair("d", in_place=True, **LOSSY).ok
    assert walk.call_count == 1


def test_a_drop_names_the_slice_that_it_begins_in():
    first, _, last = write_slices("a", spoilt(DOCS, 1, 48))
    size = os.path.getsize(first)
    [shard] = tokshard.repair("a", in_place=True, **LOSSY).shards
    places = [(None, 2 * start_of(DOCS, 1)), (str(last), 2 * start_of(DOCS, 48) - 2 * size)]
    assert [(drop.file, drop.byte_offset) for drop in shard.drops] == places
    logged = [json.loads(line) for line in Path(shard.log).read_text().splitlines()]
    assert [(line["file"], line.get("slice")) for line in logged] == [
        (str(first), None),
        (str(first), str(last)),
    ]


def test_a_bad_id_in_a_last_chunk_of_nothing_but_padding():
    write_litpkds("a_000000.bin", flat(OPENED)[:1000]), write_litpkds("a_000001.bin", [], 1000)
    healthy = snapshot()
    patch("a_000001.bin", 1024, b"\x60\xea")
    tokshard.repair(".", in_place=True, **LOSSY)
    assert snapshot() == healthy


def test_a_document_of_nothing_but_a_bad_id_becomes_empty():
    write_megatron("a.bin", [*DOCS, [EOT], [60_000, EOT], *DOCS[::-1]])
    tokshard.repair(".", in_place=True, bad_tokens="drop-token", fix="empty-document", **LOSSY)
    assert read_megatron("a.bin") == [*DOCS, [EOT], *DOCS[::-1]]


def test_labels_lose_a_row_under_the_rule_that_took_it_from_the_inputs():
    docs = [*DOCS, [*words(300).tolist(), EOT]]
    cut(write_megatron("a_text_document.bin", docs, "int32"), 4)
    write_megatron("a_label_document.bin", [[-100, *doc[1:]] for doc in docs], "int32")
    plan = tokshard.repair(".", max_len=200, too_long="drop", **LOSSY)
    assert [[drop.rule for drop in shard.drops] for shard in plan.shards] == [["truncated"]] * 2


def test_says_when_megatrons_caches_go_stale():
    write_megatron("a.bin", DOCS, pointers=POINTERS[::-1]), write("a/cache/x-description.txt", b"")
    assert tokshard.repair("a").shards[0].notes == ()
    write_megatron("a.bin", spoilt(DOCS, 3))
    assert "stale: delete a/cache; " in tokshard.repair("a", **LOSSY).shards[0].notes[0]
    assert tokshard.repair("a", out="copy", **LOSSY).shards[0].notes == ()


def test_says_nothing_of_a_cache_that_is_not_there():
    def notes(**stated):
        return tokshard.repair("a", **LOSSY, **stated).shards[0].notes

    write_megatron("a.bin", spoilt(DOCS, 3)), Path("a/cache").mkdir(parents=True)
    write_cache("run", "b", [*map(len, DOCS)], 16)
    assert notes() == notes(data_cache="run") == ()
    write_cache("run", "a", [*map(len, DOCS)], 16)
    assert "stale: delete its files in run; " in notes(data_cache="run")[0]


@pytest.mark.parametrize(
    "options",
    [
        {"bad_tokens": "drop"},
        {"bad_tokens": "replace:50257"},
        {"max_loss": "lots"},
        {"fix": "typo"},
        {"out": "o"},
    ],
    ids=str,
)
def test_bad_choices(options):
    with pytest.raises(tokshard.TokshardError):
        tokshard.repair(write_llmc("a.bin", words(9)), vocab=VOCAB, in_place=True, **options)


def test_the_command(cli):
    write_llmc("a\x1b.bin", flat(spoilt(OPENED, 3)))
    arguments = "repair", ".", "--vocab", VOCAB, "--allow-loss"
    plan = cli(*arguments)
    assert (plan.status, "nothing was written" in plan.out, "\x1b" in plan.out) == (1, True, False)
    done = cli(*arguments, "--in-place", "--json")
    report = json.loads(done.out)
    assert (done.status, report["applied"], report["shards"][0]["documents_dropped"]) == (
        0,
        True,
        1,
    )
    assert cli("undo", ".")[:2] == (0, "restored ./a\\x1b.bin\n")
    assert cli("undo", ".").out.startswith("nothing to undo")
    assert cli("undo", "typo").status == 2


def test_validation_does_not_run_into_training_that_has_its_own_start():
    write_llmc("x_val_0.bin", flat(spoilt(OPENED, N - 1)))
    (
        write_llmc("x_train_0.bin", flat(OPENED)[:1000]),
        write_llmc("x_train_1.bin", flat(OPENED)[1000:]),
    )
    assert [shard.path for shard in repaired(**LOSSY).shards] == ["./x_val_0.bin"]
    assert read_llmc("x_val_0.bin") == flat(OPENED[:-1]).tolist()


def test_losing_the_places_of_empty_documents_is_lossy():
    write_megatron("a.bin", DOCS, document_indices=[0, 1, 1, *range(1, N + 1)]), cut("a.idx", 16)
    assert "2 empty documents" in declined(eot=EOT)


def test_extra_data_is_not_taken_into_the_last_document():
    write_megatron("a.bin", DOCS), cut("a.idx", 16), append("a.bin", b"\7\0" * 15)
    assert repaired(eot=EOT, **LOSSY).shards[0].tokens_dropped == 15
    assert read_megatron("a.bin") == DOCS


def test_a_wrong_width_beside_another_fault():
    cut(write_megatron("a.bin", DOCS, "int32"), 40), patch("a.idx", 17, b"\x08")
    write_llmc("b.bin", flat(OPENED), "uint32", header=(20240520, 1, 0))
    repaired(fix="wrong-width", **LOSSY)
    assert (read_megatron("a.bin"), read_llmc("b.bin")) == (DOCS[:-1], flat(OPENED).tolist())


def test_a_table_of_nemos_that_cannot_be_renewed_holds_a_repair_up():
    cut(write_llmc("a.bin", flat(OPENED)), 9), write("a.bos.idx", bytes(range(1, 81)))
    assert (
        "a.bos.idx does not match" in tokshard.repair("a.bin", **LOSSY).shards[0].declined[0].reason
    )
