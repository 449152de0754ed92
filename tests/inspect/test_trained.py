"""What `show` and `stats` say about the tokens that are trained."""

import json

import click
import pytest

from tests.format_writers import write_datatrove
from tests.labels.sets import (
    CHATML,
    EXAMPLES,
    STORAGES,
    answer,
    prompt,
    store,
    write_table_of,
)
from tests.writers import EOT, documents, start_of, write_megatron

IDS, LABELS = [row.ids for row in EXAMPLES], [row.labels for row in EXAMPLES]
CHAT = CHATML.chat([("user", "Hi"), ("assistant", "One\ntwo\x1b[2J")])


def shown(cli, *arguments):
    result = json.loads(cli("show", *arguments, "--json").out)
    return result["excerpts"][0]["trained"], " ".join(result["notes"])


@pytest.mark.parametrize("storage", STORAGES)
class TestEveryStorage:
    def test_a_row(self, cli, storage):
        path = store(EXAMPLES, storage)
        assert shown(cli, path, "--doc", 31)[0] == [[len(prompt(31)), len(IDS[31])]]
        words = ["⟦masked⟧", *prompt(31), "⟦trained⟧", *answer(31), f"⟦{EOT}⟧"]
        out = " ".join(cli("show", path, "--doc", 31, "--eot", EOT).out.split())
        assert " ".join(map(str, words)) in out
        assert f"trained: {len(answer(31)) + 1} of {len(IDS[31])} tokens" in out

    def test_a_place_between_two_rows(self, cli, storage):
        path = store(EXAMPLES, storage)
        assert shown(cli, path, "--at", start_of(IDS, 25), "--context", 3)[0] == [[0, 3]]

    def test_the_share(self, cli, storage):
        store(EXAMPLES, storage)
        trained, total = sum(len(answer(n)) + 1 for n in range(60)), start_of(IDS, 60)
        expected = {"shards": 1, "tokens": trained, "out_of": total, "share": trained / total}
        assert json.loads(cli("stats", "d", "--json").out)["trained"] == expected
        assert f"trained: {trained / total:.1%}, or {trained:,} of" in cli("stats", "d").out


def test_text_without_colour(cli):
    out = cli("show", store([CHAT]), "--doc", 0, "--tokenizer", CHATML.tokenizer()).out
    assert out.splitlines()[2:7] == [
        "  | ⟦masked⟧<|im_start|>user",
        "  | Hi<|im_end|>",
        "  | <|im_start|>assistant",
        "  | ⟦trained⟧One",
        "  | two\\x1b[2J<|im_end|>⟦masked⟧",
    ]


def test_text_in_colour(cli, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr("tokshard.cli.terminal.show", print)  # as to a terminal
    out = cli("show", store([CHAT]), "--doc", 0, "--tokenizer", CHATML.tokenizer()).out
    one, two = (click.style(text, "green", bold=True) for text in ("One", "two\\x1b[2J<|im_end|>"))
    assert f"  | Hi<|im_end|>\n  | <|im_start|>assistant\n  | ⟦trained⟧{one}\n  | {two}" in out


def test_shifted_labels_mark_the_tokens_that_they_teach(cli):
    path = write_table_of(EXAMPLES, labels=[[*row[1:], -100] for row in LABELS])
    trained, notes = shown(cli, path, "--doc", 5)
    assert (trained, "one token ahead" in notes) == ([[len(prompt(5)), len(IDS[5])]], True)
    assert shown(cli, path, "--at", len(IDS[0]) - 3, "--context", 1)[0] == [[0, 3]]


def test_a_row_after_one_of_another_length(cli):
    path = write_table_of(EXAMPLES, labels=[LABELS[0][2:], *LABELS[1:]])
    assert shown(cli, path, "--doc", 1)[0] == [[len(prompt(1)), len(IDS[1])]]
    trained, notes = shown(cli, path, "--doc", 0)
    assert (trained, "differ in length" in notes) == (None, True)


def test_labels_that_are_not_the_ids(cli):
    path = write_table_of(EXAMPLES, labels=[[token % 9 for token in row] for row in IDS])
    trained, notes = shown(cli, path, "--doc", 0)
    assert (trained, "not copies" in notes) == (None, True)


def test_a_shard_of_labels_points_to_its_inputs(cli):
    inputs = store(EXAMPLES, "pair")
    trained, notes = shown(cli, "d/sft_label_document.bin", "--doc", 0)
    assert (trained, str(inputs) in notes) == ([[len(prompt(0)), len(IDS[0])]], True)


def test_data_without_labels(cli):
    path = write_megatron("a.bin", documents())
    assert shown(cli, path, "--doc", 0)[0] is None
    assert json.loads(cli("stats", path, "--json").out)["trained"] is None
    assert "trained" not in cli("show", path, "--doc", 0).out + cli("stats", path).out


def test_a_pre_training_mask_is_counted_exactly(cli):
    masks = [[int((n, k) != (7, 3)) for k in range(len(row))] for n, row in enumerate(IDS)]
    path = write_datatrove("a.ds", IDS, masks=masks)
    assert (
        json.loads(cli("stats", path, "--json").out)["trained"]["tokens"] == start_of(IDS, 60) - 1
    )
    assert "⟦trained⟧" not in cli("show", path, "--doc", 0).out
    assert shown(cli, path, "--doc", 7)[0] == [[0, 3], [4, len(IDS[7])]]
