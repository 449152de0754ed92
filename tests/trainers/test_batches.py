import pytest

from tokshard.core.settings import parse_settings
from tokshard.trainers.batches import Phase, batches_of_run


def ramp(start, increment, samples, full=64):
    def batch(used):
        per_increment = samples / ((full - start) // increment)
        return full if used > samples else start + int(used / per_increment) * increment

    return batch


@pytest.mark.parametrize(
    ("stated", "batch_after"),
    [
        ({}, lambda used: 64),
        ({"rampup_batch_size": "8 8 1000"}, ramp(8, 8, 1000)),
        ({"rampup_batch_size": [16, 16, 480]}, ramp(16, 16, 480)),
        ({"rampup_batch_size": "1,1,100"}, ramp(1, 1, 100)),  # it skips sizes
        (
            {"rampup_batch_size": "14,10,900", "decrease_batch_size_if_needed": True}
            | {"ranks": 2, "micro_batch": 3},
            lambda used: ramp(14, 10, 900)(used) // 6 * 6,
        ),
        (
            {"step_batch_size_schedule": "0:7 20K:3, 1.5K:32"},
            lambda used: 3 if used >= 20_000 // 16 else 32 if used >= 1500 // 16 else 7,
        ),
    ],
)
def test_steps_add_up_as_in_the_training_loop(stated, batch_after):
    batches = batches_of_run(parse_settings({"global_batch": 64} | stated), 16, Phase())
    used = 0
    for step in range(1, 200):
        samples = range(used, used + batch_after(used))
        assert batches.samples_of(range(step, step + 1)) == samples
        assert {*map(batches.step_of, samples)} == {step}
        used = samples.stop
