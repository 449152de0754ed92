"""Three promises about repairs, on seeded random sets. `python -m tests.harm` runs more seeds."""

import os
from collections import Counter
from itertools import product

import pytest

from tests.container_sets import CONTAINERS
from tests.harm.promises import CASES, CONTAINER_CASES, lossless_is_the_original
from tests.harm.sets import LAYOUTS
from tokshard.formats.detect import FORMATS

SEEDS = range(12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("promise", "layout"), CASES, ids=[f"{promise.__name__}-{layout}" for promise, layout in CASES]
)
def test_a_promise(promise, layout, tmp_path):
    outcomes = Counter()
    for seed in SEEDS:
        os.mkdir(folder := tmp_path / str(seed))
        os.chdir(folder)
        outcomes[promise(layout, seed)] += 1
    # A tool that never repaired anything would keep the promises too.
    if promise.__name__ == "every_document_is_true":
        assert outcomes["all true"] > len(SEEDS) / 4
    if promise.__name__ == "lossless_is_the_original" and layout in ("llmc", "megatron", "fairseq"):
        assert outcomes["lossless"]


@pytest.mark.slow
@pytest.mark.parametrize("promise", dict(CONTAINER_CASES), ids=lambda promise: promise.__name__)
def test_a_promise_in_containers(promise, tmp_path):
    outcomes = Counter()
    for layout, seed in product(CONTAINERS, range(3)):
        os.mkdir(folder := tmp_path / f"{layout}-{seed}")
        os.chdir(folder)
        outcomes[promise(layout, seed)] += 1
    if promise.__name__ == "every_document_is_true":
        assert outcomes["all true"] > outcomes.total() / 3
    if promise.__name__ == "lossless_is_the_original":
        assert outcomes["lossless"]


def test_every_format_that_is_written_to_has_a_layout():
    written = {name for name, format in FORMATS.items() if format.rewriting}
    assert {layout.format for layout in (LAYOUTS | CONTAINERS).values()} == written


@pytest.mark.parametrize(
    ("layout", "seed"),
    [("fairseq", 7046), ("megatron", 7214)],
    ids=["a wrong pointer into padding", "a surplus that ends in a full stop"],
)
def test_a_chance_match_confirms_no_boundary(layout, seed):
    assert lossless_is_the_original(layout, seed) == "no lossless fix"
