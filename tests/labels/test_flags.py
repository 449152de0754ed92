from itertools import takewhile

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tokshard.labels.flags import Flags


@given(st.lists(st.booleans(), max_size=24))
def test_runs_answer_as_a_loop_does(values):
    flags, places = Flags(np.array(values, bool)), range(len(values) + 1)
    offsets, ones = np.array(places), [n for n, value in enumerate(values) if value]
    assert flags.count(offsets // 2, offsets).tolist() == [sum(values[n // 2 : n]) for n in places]
    assert flags.first_from(offsets).tolist() == [
        min((one for one in ones if one >= n), default=len(values) + 1) for n in places
    ]
    assert flags.last_before(offsets).clip(-1).tolist() == [
        max((one for one in ones if one < n), default=-1) for n in places
    ]
    assert flags.run_from(offsets).tolist() == [sum(takewhile(bool, values[n:])) for n in places]
    assert flags.run_before(offsets).tolist() == [
        sum(takewhile(bool, values[:n][::-1])) for n in places
    ]
