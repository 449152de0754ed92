import pytest

import tokshard
from tests.conftest import rules_of
from tests.container_writers import save_to_disk, token_table
from tests.writers import EOT, VOCAB, documents


def padded(pad, *, on_the_left=False):
    rows, masks = [], []
    for doc in documents(12):
        parts = [(doc, [1] * len(doc)), ([pad] * (2400 - len(doc)), [0] * (2400 - len(doc)))]
        first, second = parts[:: -1 if on_the_left else 1]
        rows.append(first[0] + second[0])
        masks.append(first[1] + second[1])
    return rows, masks


def scan(rows, masks):
    save_to_disk("data", token_table(rows, attention_mask=masks))
    return rules_of(tokshard.scan("data", vocab=VOCAB))


@pytest.mark.parametrize("on_the_left", [False, True])
@pytest.mark.parametrize("pad", [0, 1, EOT])
def test_runs_that_the_attention_mask_calls_padding_are_healthy(pad, on_the_left):
    assert scan(*padded(pad, on_the_left=on_the_left)) == []


def test_one_run_under_ones_is_damage():
    rows, masks = padded(0)
    masks[9] = [1] * 2400
    assert ("zero-fill", "error") in scan(rows, masks)


def test_so_is_a_hole_that_took_the_mask_too():
    rows = documents(60)
    masks = [[1] * len(row) for row in rows]
    for number in range(20, 60):
        rows[number] = [0] * len(rows[number])
    for number in range(15, 60):
        masks[number] = [0] * len(masks[number])
    assert ("zero-fill", "error") in scan(rows, masks)
