import numpy as np
import pytest

from tests.replay.loaders import blend
from tokshard.trainers.blend import WeightedIndex, normalised

RNG = np.random.default_rng(0)
WEIGHTS = {
    "one": [1],
    "ties": [1] * 7,
    "round": [0.5, 0.3, 0.2],
    "ties and a rare part": [30, 30, 30, 9.99, 0.01],
    "even": RNG.random(20),
    "skewed": RNG.lognormal(0, 2.5, 20),
    "one that is never due": [0.6, 0.4, 1e-12],
}


@pytest.fixture(params=WEIGHTS, scope="module")
def known(request):
    weights = normalised(WEIGHTS[request.param])
    return weights, [*blend(weights, 30_000)]


@pytest.mark.parametrize("run_up", [1, 1024])
def test_a_jump_lands_where_every_step_would(known, run_up, monkeypatch):
    monkeypatch.setattr("tokshard.trainers.blend._FIRST_RUN_UP", run_up)
    weights, picks = known
    reused = WeightedIndex(weights, len(picks))
    for start in [0, 1, 2, *np.random.default_rng(1).integers(29_900, size=300).tolist()]:
        for index in (reused, WeightedIndex(weights, len(picks))):
            parts, turns = index.picks(range(start, start + 60))
            assert [*zip(parts, turns, strict=True)] == picks[start : start + 60]


def test_the_samples_of_a_parts_turns(known):
    weights, picks = known
    for part in range(len(weights)):
        expected = [sample for sample, pick in enumerate(picks) if pick[0] == part]
        turns = np.arange(0, len(expected) + 200, 97)
        assert [*WeightedIndex(weights, len(picks)).samples_of(part, turns)] == expected[::97]


def test_a_far_sample_needs_only_a_short_run_up(monkeypatch):
    from tokshard.trainers import blend as module

    steps, run = [], module.run_in_memory
    monkeypatch.setattr(
        module, "run_in_memory", lambda *a: (steps.append(a[2].stop - a[2].sample), run(*a))
    )
    weights = normalised(np.random.default_rng(2).random(100))
    parts, turns = WeightedIndex(weights, 2**40).picks(range(10**9, 10**9 + 8))
    assert sum(steps) < 10**6
    assert np.abs(turns - np.array(weights)[parts] * 10**9).max() < 2
