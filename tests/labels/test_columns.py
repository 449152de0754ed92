"""A table's labels against its ids, and its packing."""

import pyarrow as pa
import pytest

from tests import container_writers
from tests.column_writers import write_parquet
from tests.conftest import python
from tests.format_writers import write_datatrove
from tests.labels.sets import (
    COUNT,
    EXAMPLES,
    Row,
    answer,
    example,
    findings,
    joined,
    prompt,
    rows_in,
    store,
    the,
    write_table_of,
)
from tests.writers import (
    EOT,
    VOCAB,
    as_bytes,
    documents,
    patch,
    start_of,
    write_json,
    write_megatron,
)

IDS, LABELS = [row.ids for row in EXAMPLES], [row.labels for row in EXAMPLES]
ALL = range(COUNT)


def changed(rows, number, place, value):
    row = [*rows[number]]
    row[place] = value
    return [*rows[:number], row, *rows[number + 1 :]]


@pytest.mark.usefixtures("_any_blocks")
class TestLabels:
    @pytest.mark.parametrize("keeps_last_input", [True, False])
    def test_shifted(self, keeps_last_input):
        ids = IDS if keeps_last_input else [row[:-1] for row in IDS]
        labels = [row[1:] + [-100] * keeps_last_input for row in LABELS]
        write_table_of(EXAMPLES, input_ids=ids, labels=labels)
        assert the("labels-shifted").count == COUNT

    def test_shifted_labels_are_still_judged(self):
        rows = [example(n, trains_end=0) for n in ALL]
        write_table_of(rows, labels=[[*row.labels[1:], -100] for row in rows])
        assert findings().keys() == {"labels-shifted", "eot-masked"}

    def test_one_label_has_changed(self):
        write_table_of(EXAMPLES, labels=changed(LABELS, 41, -3, LABELS[41][-3] ^ 4))
        finding = the("label-mismatch", "error")
        assert rows_in(finding) == (1, [41])
        assert finding.examples[0].token_offset == start_of(IDS, 42) - 3

    def test_one_row_has_slipped(self):
        write_table_of(EXAMPLES, labels=[*LABELS[:7], [*LABELS[7][1:], -100], *LABELS[8:]])
        assert rows_in(the("label-mismatch", "error")) == (1, [7])

    @pytest.mark.parametrize("row", [[], LABELS[7][:-1]], ids=["empty", "short"])
    def test_one_row_has_another_length(self, row):
        write_table_of(EXAMPLES, labels=[*LABELS[:7], row, *LABELS[8:]])
        assert rows_in(the("label-mismatch", "error")) == (1, [7])

    @pytest.mark.parametrize(
        "labels",
        [
            [row[:-1] for row in LABELS],
            [row[:-1] for row in IDS],
            [row[1:] for row in IDS],
            [[*answer(n), EOT] for n in ALL],
        ],
        ids=["no EOS", "unmasked", "shifted", "only the answer"],
    )
    def test_every_row_has_another_length(self, labels):
        write_table_of(EXAMPLES, labels=labels)
        assert the("label-mismatch", "error").count == COUNT

    @pytest.mark.parametrize("label", [VOCAB, -1, 1 << 40])
    def test_outside_the_vocabulary(self, label):
        write_table_of(EXAMPLES, labels=changed(LABELS, 41, -3, label))
        finding = the("out-of-vocab", "error")
        assert (rows_in(finding), finding.examples[0].token, finding.fix) == (
            (1, [41]),
            label,
            "none",
        )

    def test_a_bad_id_is_reported_once_although_its_label_repeats_it(self):
        write_table_of(
            EXAMPLES, input_ids=changed(IDS, 41, -3, VOCAB), labels=changed(LABELS, 41, -3, VOCAB)
        )
        assert the("out-of-vocab", "error").count == 1

    def test_another_id_that_masks(self):
        write_table_of(EXAMPLES, labels=[[max(label, -1) for label in row] for row in LABELS])
        assert the("out-of-vocab", "error").explained_by == "--allow-id -1"
        assert findings(allow_id=-1) == {}

    @pytest.mark.parametrize("masks_history", [False, True])
    @pytest.mark.parametrize("eot", [EOT, None])
    def test_efficient_eos(self, masks_history, eot):
        ids, labels = [], []
        for n in ALL:
            ids.append([]), labels.append([])
            for turn in range(3):
                source, target = prompt(n + turn), answer(n + turn)[: 1 + n % 9]
                ids[n] += source + target
                labels[n] += [EOT if turn else -100] + [-100] * (len(source) - 1)
                labels[n] += [-100] * len(target) if masks_history and turn < 2 else target
            ids[n].append(EOT), labels[n].append(EOT)
        write_table_of(EXAMPLES, input_ids=ids, labels=labels)
        assert findings(eot=eot, vocab=None) == {}
        write_table_of(EXAMPLES, input_ids=ids, labels=changed(labels, 8, -4, 7))
        assert rows_in(the("label-mismatch", "error", eot=eot, vocab=None)) == (1, [8])

    @pytest.mark.parametrize(
        "labels",
        [
            [row.padded(64, 0, side="left").labels for row in EXAMPLES],
            [Row.of(([*answer(n), EOT], 1)).padded(64, 0).labels for n in ALL],
            [EXAMPLES[7 * n % COUNT - 1].padded(64, 0).labels for n in ALL],
            [example(n + COUNT).padded(64, 0).labels for n in ALL],
        ],
        ids=["padded on the left", "without the prompt", "shuffled", "of another set"],
    )
    def test_labels_in_the_wrong_places(self, labels):
        write_table_of([row.padded(64, 0) for row in EXAMPLES], labels=labels)
        assert "do not line up" in the("label-mismatch", "error").message

    def test_one_shard_has_unrelated_labels(self):
        write_table_of(EXAMPLES, "d/a-0.arrow")
        path = write_table_of(EXAMPLES, "d/a-1.arrow", labels=[row[::-1] for row in IDS])
        assert the("label-mismatch", "error").path == str(path)

    @pytest.mark.parametrize("mask", [0, EOT - 1])
    def test_an_ordinary_id_as_the_mask(self, mask):
        write_table_of(EXAMPLES, labels=[[mask if t < 0 else t for t in row] for row in LABELS])
        assert the("label-mismatch", "error").explained_by == f"--allow-id {mask}"
        assert findings(allow_id=mask) == {}

    def test_masks_of_booleans(self):
        masks = [[*map(bool, row.trained)] for row in EXAMPLES]
        table = {"input_ids": IDS, "completion_mask": masks}
        container_writers.write_arrow("d/train.arrow", pa.table(table))
        assert findings() == {}
        masks[7] = [False] * len(masks[7])
        container_writers.write_arrow("d/train.arrow", pa.table(table))
        assert rows_in(the("all-masked")) == (1, [7])

    def test_targets_that_correct_their_inputs(self):
        write_table_of(EXAMPLES, labels=[row[n % 5 == 0 :] for n, row in enumerate(IDS)])
        assert "label-mismatch" in findings()
        write_json("m/config.json", {"vocab_size": VOCAB, "is_encoder_decoder": True})
        assert findings(model="m") == {}

    def test_targets_that_are_padded_with_their_stop(self):
        targets = [Row.of((answer(n + COUNT), 1)).padded(64, EOT).ids for n in ALL]
        write_table_of([row.padded(64, 0) for row in EXAMPLES], labels=targets)
        assert the("padding-trained").count == COUNT

    @pytest.mark.parametrize("width", [0, 64])
    def test_an_encoder_decoders_targets(self, width):
        def write(filler):
            sources = [Row.of((doc, 0)).padded(width, 0).ids for doc in documents(COUNT)]
            targets = [Row.of(([*answer(n), EOT], 1)).padded(width, filler).ids for n in ALL]
            write_table_of(EXAMPLES, input_ids=sources, labels=targets)

        write(-100)
        assert findings(pad=0) == findings(pad=0, quick=True) == {}
        write(0)
        assert [*findings(pad=0)] == ["padding-trained"] * bool(width)

    @pytest.mark.parametrize(
        "labels",
        [
            [[-100] + [t % 9 * (t % 5 == 0) for t in row[1:-4]] + [0] * 4 for row in IDS],
            [[t - 1 if k % 6 == 1 else -100 for k, t in enumerate(row)] for row in IDS],
        ],
        ids=["tags", "masked language model"],
    )
    def test_labels_of_other_tasks(self, labels):
        write_table_of(EXAMPLES, labels=labels)
        assert findings(pad=0) == {}


def packed(*, neat=False, width=128, make=example):
    """As LLaMA-Factory packs them."""
    rows, positions, attention, lengths = [], [], [], []
    for first in range(0, COUNT, 3):
        parts = [make(n) for n in range(first, first + 3)]
        lengths.append([len(part.ids) for part in parts])
        rest = [0] * (width - sum(lengths[-1]))
        rows.append(joined(parts).padded(width, EOT))
        positions.append([k for length in lengths[-1] for k in range(length)] + rest)
        numbered = [n for n, length in enumerate(lengths[-1], 1) for _ in range(length)] + rest
        attention.append(numbered if neat else [1] * len(numbered))
    return rows, {"position_ids": positions, "attention_mask": attention}, lengths


@pytest.mark.usefixtures("_any_blocks")
class TestPacking:
    @pytest.mark.parametrize("neat", [False, True])
    def test_llama_factory(self, neat):
        rows, columns, _ = packed(neat=neat)
        write_table_of(rows, **columns)
        assert findings(pad=EOT) == {}

    def test_a_truncated_example_and_its_one_token_of_padding(self):
        rows, columns, _ = packed()
        rows[4] = Row.of((prompt(0), 0), (list(range(10, 129)), 1), ([EOT], 0))
        columns["position_ids"][4] = [*range(127), 0]
        write_table_of(rows, **columns)
        assert findings(pad=EOT) == {}

    @pytest.mark.parametrize("column", ["position_ids", "seq_lengths"])
    def test_a_later_example_trains_on_its_prompt(self, column):
        rows, columns, lengths = packed(width=0, make=lambda n: example(n, trains_prompt=n == 13))
        write_table_of(rows, **{column: (columns | {"seq_lengths": lengths})[column]})
        assert rows_in(the("nothing-masked")) == (1, [4])

    @pytest.mark.parametrize("labels", [{}, {"labels": None}], ids=["labels", "no labels"])
    def test_trl(self, labels):
        rows, _, lengths = packed(width=0)
        write_table_of(rows, seq_lengths=lengths, **labels)
        assert findings() == {}
        for wrong in ([*lengths[5][:2]], [], [-1, 1, *lengths[5]], [*lengths[5], 1 << 62] * 4):
            write_table_of(rows, seq_lengths=[*lengths[:5], wrong, *lengths[6:]], **labels)
            assert rows_in(the("bad-packing", "error")) == (1, [5])

    def test_positions_against_lengths(self):
        rows, columns, lengths = packed(width=0)
        write_table_of(rows, seq_lengths=lengths, **columns)
        assert findings() == {}
        lengths[5].reverse()
        write_table_of(rows, seq_lengths=lengths, **columns)
        assert "disagree with seq_lengths" in the("bad-packing", "error").message

    @pytest.mark.parametrize(
        ("column", "damage"),
        [
            ("position_ids", lambda row: row[:-1]),
            ("position_ids", lambda row: [0] * len(row)),
            ("position_ids", lambda row: [*row[:6], row[6] ^ 64, *row[7:]]),
            ("position_ids", lambda row: [0, *row[:-1]]),
            ("attention_mask", lambda row: [*row, 0]),
            ("attention_mask", lambda row: [0] * len(row)),
            ("attention_mask", lambda row: [*row[:6], 3, *row[7:]]),
            ("attention_mask", lambda row: [*row[:6], -1, *row[7:]]),
            ("assistant_masks", lambda row: [*row[:-1], 2]),
            ("assistant_masks", lambda row: row[1:]),
        ],
    )
    def test_damage(self, column, damage):
        rows, columns, _ = packed(neat=True)
        columns["assistant_masks"] = [row.trained for row in rows]
        columns[column][17] = damage(columns[column][17])
        write_table_of(rows, labels=None, **columns)
        finding = the("bad-packing", "error")
        assert (rows_in(finding), column in finding.message) == ((1, [17]), True)

    @pytest.mark.parametrize(
        "positions",
        [
            lambda length: [1] * (48 - length) + [*range(length)],
            lambda length: [-1] * (48 - length) + [*range(length)],
            lambda length: [1] * (48 - length) + [*range(2, length + 2)],
            lambda _: [*range(24), *range(1000, 1024)],
        ],
        ids=["transformers", "cumulative sum", "RoBERTa", "PoSE"],
    )
    def test_healthy_positions_under_left_padding(self, positions):
        rows = [row.padded(48, 1, side="left") for row in EXAMPLES]
        write_table_of(rows, position_ids=[positions(len(row)) for row in IDS])
        assert findings() == {}


class TestWhatIsRead:
    @pytest.mark.parametrize("kind", ["arrow", "parquet"])
    def test_pre_training_data_has_only_its_lengths_compared(self, kind, monkeypatch):
        def write(attention):
            if kind == "arrow":
                write_table_of(EXAMPLES, labels=None, attention_mask=attention)
            else:
                write_parquet("d/a.parquet", {"input_ids": IDS, "attention_mask": attention})

        monkeypatch.delattr("tokshard.labels.blocks.RowBlock.read")
        write([[1] * len(row) for row in IDS])
        assert findings() == {}
        write([[1] * (len(row) - (n == 7)) for n, row in enumerate(IDS)])
        assert "attention_mask" in the("bad-packing", "error").message

    def test_a_page_of_labels_that_fails_its_checksum(self):
        options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
        path = write_parquet("d/a.parquet", {"input_ids": IDS, "labels": LABELS}, **options)
        patch(path, path.read_bytes().index(as_bytes(LABELS[9], "int64")), b"\7")
        assert "labels" in the("bad-checksum", "error").message

    @pytest.mark.parametrize("storage", ["labels", "parquet", "pair", "olmo"])
    def test_the_scan_cache(self, storage, monkeypatch):
        store(EXAMPLES, storage)
        assert findings(scan_cache="cache") == {}
        store([example(n, trains_end=0) for n in ALL], storage)
        first = the("eot-masked", scan_cache="cache")
        monkeypatch.delattr("tokshard.labels.measure.measure_labels")
        assert the("eot-masked", scan_cache="cache") == first

    @pytest.mark.parametrize(
        ("path", "unwanted"), [("a.bin", {"numpy", "tokshard.labels"}), ("a.ds", {"numpy"})]
    )
    def test_pre_training_shards_do_without_numpy(self, path, unwanted):
        write_megatron("a.bin", IDS)
        write_datatrove("a.ds", IDS, masks=[[1] * len(row) for row in IDS])
        python("-m", "tokshard", "scan", path, "--vocab", VOCAB)  # which may have to compile
        result = python("-X", "importtime", "-m", "tokshard", "scan", path, "--vocab", VOCAB)
        imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
        assert (result.returncode, "click" in imported, imported & unwanted) == (0, True, set())
