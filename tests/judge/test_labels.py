"""Fine-tuning sets: labels against their inputs, and sequences that are too long."""

import numpy as np
import pytest

import tokshard
from tests.conftest import only, rules_of
from tests.readers import read_sentences
from tests.writers import EOT, VOCAB, documents, flat, words, write_megatron, write_raw

pytestmark = pytest.mark.usefixtures("_any_chunks")

PAD, WIDTH = 1, 64
DOCS = documents(60)
INPUTS = [[*doc, *[PAD] * (WIDTH - len(doc))] for doc in DOCS]
LABELS = [[-100] * 8 + doc[8:] + [-100] * (WIDTH - len(doc)) for doc in DOCS]


def scan(labels=LABELS, inputs=INPUTS, **stated):
    write_megatron("d/sft_text_document.bin", inputs, "int32")
    write_megatron("d/sft_label_document.bin", labels, "int32")
    return tokshard.scan("d", vocab=VOCAB, pad=PAD, **stated)


def changed(rows, number, row):
    return [*rows[:number], row, *rows[number + 1 :]]


def rows_in(finding):
    return finding.count, [example.sequence for example in finding.examples]


def test_a_padded_set_is_clean():
    assert scan(strict=True).findings == ()


def test_labels_that_were_shifted_in_advance_get_a_note():
    assert only(scan([[*row[1:], -100] for row in LABELS]), "labels-shifted", "note").count == 60


def test_and_labels_that_are_no_ids_of_the_input():
    tags = [[-100 if t == -100 else t % 9 for t in row] for row in LABELS]
    assert scan(tags).findings == ()
    assert scan(documents(61, seed=1)[1:]).findings == ()  # an encoder-decoder's


@pytest.mark.parametrize("step", [1, -1, 5])
def test_one_shifted_row(step):
    finding = only(scan(changed(LABELS, 17, np.roll(LABELS[17], step).tolist())), "label-mismatch")
    assert (finding.path, rows_in(finding)) == ("d/sft_label_document.bin", (1, [17]))
    assert finding.examples[0].token_offset == 17 * WIDTH


def test_rows_that_have_moved():
    report = scan([*LABELS[:50], *LABELS[51:], LABELS[50]])
    assert rows_in(only(report, "label-mismatch")) == (10, [50, 51, 52, 53, 54])
    assert only(scan([*LABELS[1:], LABELS[0]]), "label-mismatch").count == 60


@pytest.mark.parametrize(
    "labels",
    [[*LABELS[2:], *LABELS[:2]], [[-100, *row[:-1]] for row in LABELS]],
    ids=["rows", "late"],
)
def test_labels_that_are_all_astray(labels):
    assert only(scan(labels), "label-mismatch").count == 60


def test_rows_of_other_lengths_that_have_all_moved():
    assert only(scan([*DOCS[1:], DOCS[0]], DOCS), "label-mismatch").count == 60


def test_corrections_of_which_some_equal_their_source():
    others = [[*doc, *[-100] * (WIDTH - len(doc))] for doc in documents(60, seed=1)]
    assert scan([LABELS[n] if n % 3 == 0 else others[n] for n in range(60)]).findings == ()


def test_other_rows_or_lengths():
    assert "59 rows" in only(scan(LABELS[1:], quick=True), "label-mismatch").message
    moved = [*LABELS[:9], LABELS[9][:-1], [-100, *LABELS[10]], *LABELS[11:]]
    assert rows_in(only(scan(moved), "label-mismatch")) == (2, [9, 10])


def test_all_masked():
    finding = only(scan(changed(LABELS, 59, [-100] * WIDTH)), "all-masked", "warning")
    assert rows_in(finding) == (1, [59])


def test_labels_by_glob_pair_in_order():
    for number in (9, 10):
        write_megatron(f"x/{number}.bin", INPUTS[:number], "int32")
        write_megatron(f"y/{number}.bin", LABELS[: 9 if number == 9 else 8], "int32")
    report = tokshard.scan(["x", "y"], vocab=VOCAB, pad=PAD, labels="y/*")
    assert only(report, "label-mismatch").path == "y/10.bin"
    only(tokshard.scan("y/9", labels="y/*"), "label-mismatch", "note")


def test_labels_without_an_index():
    write_raw("train.bin", flat(DOCS)), write_raw("train_labels.bin", flat(DOCS)[:-1])
    assert tokshard.scan(".", vocab=VOCAB).findings == ()  # they may be one class a row
    assert "token" in only(tokshard.scan(".", labels="*_labels"), "label-mismatch").message


def test_a_repair_keeps_stated_labels_parallel():
    write_megatron("d/x.bin", changed(INPUTS, 4, [VOCAB, *INPUTS[4][1:]]), "int32")
    write_megatron("d/y.bin", LABELS, "int32")
    stated = {"vocab": VOCAB, "pad": PAD, "labels": "y.bin"}
    result = tokshard.repair("d", allow_loss=True, in_place=True, **stated)
    assert (result.scan.findings, tokshard.scan("d", **stated).findings) == ((), ())
    assert read_sentences("d/y.bin") == [[row] for row in LABELS[:4] + LABELS[5:]]


def shortened(how, limit, **stated):
    arguments = {"max_len": limit, "too_long": how, "allow_loss": True, "vocab": VOCAB}
    result = tokshard.repair("d", out="out", **arguments | stated)
    assert set(rules_of(result.scan)) <= {("labels-shifted", "note")}
    return result


def test_truncation_cuts_labels_where_it_cuts_inputs():
    scan()
    shortened("truncate", 32, pad=PAD)
    kept = [[*range(31), max(len(doc) - 1, 31)] for doc in DOCS]
    for name, rows in (("text", INPUTS), ("label", LABELS)):
        expected = [[[row[n] for n in places]] for row, places in zip(rows, kept, strict=True)]
        assert read_sentences(f"out/sft_{name}_document.bin") == expected


def test_truncation_takes_left_padding_first():
    left = [[*[PAD] * (WIDTH - len(doc)), *doc] for doc in DOCS]
    scan([[-100 if token == PAD else token for token in row] for row in left], left)
    shortened("truncate", 32, pad=PAD)
    for name, mask in (("text", PAD), ("label", -100)):
        rows = [[*[mask] * (32 - len(doc)), *doc[:-1][:31], EOT] for doc in DOCS]
        assert read_sentences(f"out/sft_{name}_document.bin") == [[row] for row in rows]


@pytest.mark.parametrize("shift", [0, 1])
def test_a_cut_row_still_teaches_the_model_to_stop(shift):
    def padded(docs, width):
        inputs = [[*doc, *[EOT] * (width - len(doc))] for doc in docs]
        return inputs, [[*doc[shift:], *[-100] * (width - len(doc) + shift)] for doc in docs]

    inputs, labels = padded(DOCS, WIDTH)
    scan(labels, inputs)
    shortened("truncate", 32, pad=EOT, eot=EOT)
    for name, rows in zip(
        ("text", "label"), padded([[*d[:-1][:31], EOT] for d in DOCS], 32), strict=True
    ):
        assert read_sentences(f"out/sft_{name}_document.bin") == [[row] for row in rows]


@pytest.mark.parametrize("how", ["split", "truncate", "drop"])
@pytest.mark.parametrize("labels", ["train_labels", "train_loss_mask", "train_input_ids_labels"])
def test_inputs_are_not_shortened_without_the_labels_beside_them(how, labels):
    write_megatron("d/train_input_ids.bin", DOCS), write_megatron(f"d/{labels}.bin", DOCS)
    [shard] = tokshard.repair("d/train_input_ids", max_len=32, too_long=how, allow_loss=True).shards
    assert (shard.changes, labels in shard.declined[0].reason) == ((), True)


def test_nor_are_labels_without_their_inputs():
    scan(inputs=changed(INPUTS, 4, [VOCAB, *INPUTS[4][1:]]))
    stated = {"max_len": 32, "too_long": "truncate", "bad_tokens": "replace:13", "vocab": VOCAB}
    changes = [s.changes for s in tokshard.repair("d", allow_loss=True, **stated).shards]
    assert "too-long" not in {change.rule for each in changes for change in each}


def test_every_member_of_a_group_loses_the_same_rows():
    write_megatron("d/a_input_ids.bin", changed(INPUTS, 4, [VOCAB, *INPUTS[4][1:]]), "int32")
    write_megatron("d/a_labels.bin", changed(LABELS, 9, [VOCAB, *LABELS[9][1:]]), "int32")
    write_megatron("d/a_loss_mask.bin", [[int(t != -100) for t in row] for row in LABELS], "uint8")
    tokshard.repair(
        "d", vocab=VOCAB, pad=PAD, allow_loss=True, in_place=True, ignore="vocab-overflow"
    )
    assert len(read_sentences("d/a_input_ids.bin")) == 60  # the mask's fault holds all back
    write_megatron("d/a_loss_mask.bin", [[int(t != -100) for t in row] for row in LABELS], "int32")
    tokshard.repair("d", vocab=VOCAB, pad=PAD, allow_loss=True, in_place=True)
    assert [len(read_sentences(f"d/a_{n}.bin")) for n in ("input_ids", "labels", "loss_mask")] == [
        58
    ] * 3


@pytest.mark.parametrize("how", ["split", "drop"])
def test_other_ways_keep_them_parallel_too(how):
    labels = [[-100] * 8 + doc[8:] for doc in DOCS]
    scan(labels, DOCS)
    shortened(how, 40)
    for name, rows in (("text", DOCS), ("label", labels)):
        split = [[row[n : n + 40] for n in range(0, len(row), 40)] for row in rows]
        expected = split if how == "split" else [each for each in split if len(each) == 1]
        assert read_sentences(f"out/sft_{name}_document.bin") == expected


def test_shortening_sentences_and_undo():
    a, b, c, d = (words(n, n).tolist() for n in (25, 10, 20, 11))
    docs = [[a, [*b, EOT]], [], [[*c, EOT]], [d[:3], [*d[3:], EOT]]]
    sequences = [sequence for doc in docs for sequence in doc]
    path = write_megatron("d/a.bin", sequences, document_indices=[0, 2, 2, 3, 5])
    before = path.with_suffix(".idx").read_bytes()
    expected = {
        "split": [[a[:10], a[10:20], a[20:], b, [EOT]], [], [c[:10], c[10:], [EOT]], docs[3]],
        "truncate": [[a[:10], [*b[:9], EOT]], [], [[*c[:9], EOT]], docs[3]],
        "drop": [[], docs[3]],
    }
    for how, result in expected.items():
        report = tokshard.repair(
            "d", eot=EOT, max_len=10, too_long=how, allow_loss=True, in_place=True
        )
        assert (report.ok, read_sentences(path)) == (True, result)
        assert report.shards[0].tokens_dropped == {"split": 0, "truncate": 27, "drop": 57}[how]
        tokshard.undo("d")
        assert (read_sentences(path), path.with_suffix(".idx").read_bytes()) == (docs, before)


def test_nothing_is_shortened_unless_the_way_is_named():
    write_megatron("d/a.bin", DOCS)
    [shard] = tokshard.repair("d", max_len=30, allow_loss=True, fix="too-long").shards
    assert (shard.changes, "--too-long" in shard.declined[0].reason) == ((), True)
    with pytest.raises(tokshard.TokshardError, match="--max-len"):
        tokshard.repair("d", too_long="drop")
