"""Prompts, stops and padding, in every way to store them."""

import json

import pytest

from tests.format_writers import write_datatrove
from tests.labels.sets import (
    COUNT,
    EXAMPLES,
    STORAGES,
    Row,
    answer,
    example,
    findings,
    joined,
    prompt,
    rows_in,
    store,
    the,
    write_olmo_part,
    write_table_of,
)
from tests.writers import EOT, VOCAB, documents, start_of, words

pytestmark = pytest.mark.usefixtures("_any_blocks")

PAD, WIDTH = 1, 48
ALL, FIRST = range(COUNT), [0, 1, 2, 3, 4]
STREAM = joined(EXAMPLES)
HEALTHY = {
    "plain": (EXAMPLES, {}),
    "right padding": ([row.padded(WIDTH, PAD) for row in EXAMPLES], {"pad": PAD}),
    "left padding": ([row.padded(WIDTH, PAD, side="left") for row in EXAMPLES], {}),
    "pad is the EOS": ([row.padded(WIDTH, EOT) for row in EXAMPLES], {"pad": EOT}),
    "the EOS on the left": (
        [row.padded(WIDTH, EOT, side="left") for row in EXAMPLES],
        {"pad": EOT},
    ),
    "truncated": ([row.cut(0, 24).padded(24, EOT) for row in EXAMPLES], {"pad": EOT}),
    "truncated on the left": ([row.cut(-24, None) for row in EXAMPLES], {}),
    "wrapped": ([STREAM.cut(n, n + 20) for n in range(0, len(STREAM.ids) - 20, 20)], {}),
    "pre-training": ([Row.of((doc, 1)) for doc in documents()], {}),
    "pre-training, left padding": (
        [Row.of((doc, 1)).padded(40, PAD, side="left") for doc in documents()],
        {},
    ),
    "a doubled EOS": ([joined([row, Row([EOT], [1])]) for row in EXAMPLES], {"pad": EOT}),
    "a masked newline after the EOS": ([joined([row, Row([198], [0])]) for row in EXAMPLES], {}),
    "a trained newline after the EOS": (
        [Row.of((prompt(n), 0), ([198, *answer(n), EOT, 198], 1), ([PAD] * 2, 0)) for n in ALL],
        {},
    ),
    "one-word answers": ([Row.of((prompt(n), 0), ([7 + n, EOT], 1)) for n in ALL], {}),
    "text that ends in the pad id": (
        [Row.of((prompt(n), 0), ([*answer(n), 0], 1)) for n in ALL],
        {"pad": 0},
    ),
    "a chat's own stop, then the EOS": (
        [Row.of((prompt(n), 0), ([*answer(n), EOT + 2], 1), ([198, EOT], 0)) for n in ALL],
        {"vocab": VOCAB + 2},
    ),
}


@pytest.mark.parametrize("storage", STORAGES)
class TestEveryStorage:
    @pytest.mark.slow
    @pytest.mark.parametrize("kind", HEALTHY)
    def test_healthy(self, storage, kind):
        rows, stated = HEALTHY[kind]
        store(rows, storage)
        assert findings(**stated) == findings(eot=None, vocab=None) == {}

    def test_a_collator_that_masks_the_eos_with_the_padding(self, storage):
        store([example(n, trains_end=0).padded(WIDTH, EOT) for n in ALL], storage)
        finding = the("eot-masked", pad=EOT)
        assert rows_in(finding) == (COUNT, FIRST)
        assert finding.examples[1].token_offset == WIDTH + len(prompt(1) + answer(1))
        assert "never learn to stop" in finding.message
        assert "the pad id is the EOS" in finding.advice

    def test_one_source_that_masks_the_eos(self, storage):
        store([example(n, trains_end=n % 4) for n in ALL], storage)
        assert rows_in(the("eot-masked")) == (15, [0, 4, 8, 12, 16])

    def test_some_prompts_are_trained(self, storage):
        store([example(n, trains_prompt=n % 3 == 1) for n in ALL], storage)
        assert rows_in(the("nothing-masked")) == (20, [1, 4, 7, 10, 13])

    @pytest.mark.parametrize("pad", [0, EOT])
    @pytest.mark.parametrize("is_stated", [True, False])
    def test_trained_padding(self, storage, pad, is_stated):
        store([row.padded(WIDTH, pad, trained=1) for row in EXAMPLES], storage)
        finding = the("padding-trained", pad=pad if is_stated else None)
        assert rows_in(finding) == (COUNT, FIRST)
        assert finding.examples[0].token_offset == len(EXAMPLES[0].ids)

    def test_trained_padding_on_the_left(self, storage):
        rows = [row.padded(WIDTH, PAD, n == 7, "left") for n, row in enumerate(EXAMPLES)]
        store(rows, storage)
        assert rows_in(the("padding-trained", pad=PAD)) == (1, [7])

    @pytest.mark.parametrize(("masked", "severity"), [(1, "warning"), (31, "error"), (60, "error")])
    def test_rows_without_a_target(self, storage, masked, severity):
        store([Row.of((row.ids, 0)) for row in EXAMPLES[:masked]] + EXAMPLES[masked:], storage)
        finding = the("all-masked", severity)
        assert rows_in(finding) == (masked, FIRST[:masked])
        assert ("generation" in finding.advice) == ((storage, masked) == ("assistant_masks", 60))

    def test_quick_reads_no_tokens(self, storage, monkeypatch):
        store([Row.of((row.ids, 0)) for row in EXAMPLES], storage)
        monkeypatch.delattr("tokshard.tokens.source.TokenSource.array")
        assert findings(quick=True) == {}


@pytest.mark.parametrize("stop", [2, EOT])
@pytest.mark.parametrize("full_stop", [[], [13]])
def test_a_masked_stop_is_found_without_any_setting(stop, full_stop):
    def write(is_trained):
        store(
            [
                Row.of(
                    (prompt(n), 0),
                    ((answer(n) + full_stop) * 2, 1),
                    ([stop], is_trained),
                    ([1, 198], 0),
                )
                for n in ALL
            ]
        )

    write(0)
    finding = the("eot-masked", eot=None, vocab=None)
    assert (finding.count, finding.examples[0].token) == (COUNT, stop)
    write(1)
    assert findings(eot=None, vocab=None) == {}


def test_an_answer_may_hold_ids_that_look_like_markers():
    store([Row.of((prompt(n), 0), ([2, *answer(n), 3, *answer(0)], 1), ([0], 0)) for n in ALL])
    assert the("eot-masked", eot=0).count == COUNT


def test_a_chunk_that_ends_in_indentation_after_an_eos_is_not_padding():
    rows = [Row.of((words(40, n).tolist(), 1)) for n in ALL]
    rows[9] = Row.of((rows[9].ids[:31], 1), ([EOT, *[220] * 8], 1))
    store(rows)
    assert findings() == {}


def test_the_attention_mask_shows_padding_of_an_unknown_id():
    attention = [Row.of((row.ids, 1)).padded(WIDTH, 0).trained for row in EXAMPLES]
    rows = [row.padded(WIDTH, PAD, n == 7) for n, row in enumerate(EXAMPLES)]
    write_table_of(rows, attention_mask=attention)
    assert rows_in(the("padding-trained", eot=None, vocab=None)) == (1, [7])


def test_an_attention_mask_that_also_hides_the_real_eos():
    rows = [row.padded(WIDTH, EOT) for row in EXAMPLES]
    write_table_of(rows, attention_mask=[[int(t != EOT) for t in row.ids] for row in rows])
    assert findings(pad=EOT) == {}


def test_a_whole_shard_that_masks_nothing_among_others_that_do():
    write_table_of(EXAMPLES, "d/part-0.arrow")
    write_table_of([example(n, trains_prompt=1) for n in range(60, 90)], "d/part-1.arrow")
    finding = the("nothing-masked")
    assert (finding.path, finding.count) == ("d/part-1.arrow", 30)


def test_a_target_needs_a_one_in_both_masks():
    ones = [[1] * len(row.ids) for row in EXAMPLES]
    completions = [*ones[:9], [0] * len(ones[9]), *ones[10:]]
    masks = [row.trained for row in EXAMPLES]
    write_table_of(EXAMPLES, labels=None, assistant_masks=masks, completion_mask=completions)
    assert rows_in(the("all-masked")) == (1, [9])


def test_labels_overrule_masks():
    write_table_of(EXAMPLES, assistant_masks=[[0] * len(row.ids) for row in EXAMPLES])
    assert findings() == {}


def test_an_olmo_chat_that_crosses_two_parts():
    crossing, cut = EXAMPLES[30], len(prompt(30))
    write_olmo_part([*EXAMPLES[:30], crossing.cut(0, cut)], 0)
    write_olmo_part([crossing.cut(cut, None), *EXAMPLES[31:]], 1)
    assert findings() == {}


def test_a_row_too_long_for_memory_is_still_counted(cli, monkeypatch):
    monkeypatch.setattr("tokshard.labels.blocks.BLOCK_TOKENS", 500)
    monkeypatch.setattr("tokshard.labels.measure.LONGEST_ROW", 1000)
    rows = [*EXAMPLES[:9], Row.of((STREAM.ids, 0)), STREAM, *EXAMPLES[9:]]
    store(rows)
    finding = the("all-masked")
    assert rows_in(finding) == (1, [9])
    assert finding.examples[0].token_offset == start_of([row.ids for row in rows], 9)
    assert json.loads(cli("stats", "d", "--json").out)["trained"]["tokens"] == 2 * sum(
        STREAM.trained
    )


class TestDatatrove:
    def write(self, rows):
        write_datatrove("d/a.ds", [row.ids for row in rows], masks=[row.trained for row in rows])

    @pytest.mark.parametrize("every", [3, 20])
    def test_masked_ranges_of_pre_training_text(self, every):
        rows = [example(n, trains_prompt=n % every) for n in ALL]
        self.write([*rows, Row.of((prompt(0), 0))])
        assert findings() == {}

    def test_prompts_and_answers_are_judged(self):
        self.write([example(n, trains_end=0) for n in ALL])
        assert the("eot-masked").count == COUNT

    def test_a_mask_of_zeros(self):
        self.write([Row.of((row.ids, 0)) for row in EXAMPLES])
        assert the("all-masked", "error").count == COUNT
