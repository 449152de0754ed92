"""The fixes of the BOS in every format that tokshard writes to, against the true documents."""

import random

import pytest

import tokshard
from tests.harm import sets
from tests.readers import snapshot

BOS = 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("layout", sets.LAYOUTS)
@pytest.mark.parametrize(("rule", "opening"), [("bos-missing", []), ("bos-doubled", [BOS, BOS])])
def test_each_document_is_left_with_one(rule, opening, layout, seed, monkeypatch):
    make_texts = sets._texts

    def opened_texts(*given):  # a BOS is no word of the text
        return [opening + [n + (n == BOS) for n in text] for text in make_texts(*given)]

    monkeypatch.setattr(sets, "_texts", opened_texts)
    data = sets.make_set(random.Random(seed), layout, ("plain", "other side", "sentences"))
    before = snapshot("data")
    report = tokshard.repair("data", in_place=True, fix=rule, bos=BOS, **data.settings)
    texts = [piece.text for piece in sets.read_set(data, data.paths)]
    if layout == "litpkds" or (layout, rule) == ("masked", "bos-missing"):
        # A file of fixed size has no room, and a mask does not say whether to learn the BOS.
        assert snapshot("data") == before
        return
    assert texts == [[BOS, *text[len(opening) :]] for text in data.texts]
    assert rule not in {finding.rule for finding in report.scan.findings}
