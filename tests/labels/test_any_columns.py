"""Whatever the columns hold, a scan ends in a report, and counts as a loop does."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.column_writers import write_arrow
from tests.labels.sets import CHATML

_PIECES = ["<|im_start|>user", "<|im_start|>assistant\n", "<|im_end|>", "<|endoftext|>", "a", " "]
_ROWS = st.lists(st.lists(st.sampled_from(_PIECES), max_size=6), min_size=1, max_size=5)
_OTHERS = "assistant_masks", "attention_mask", "position_ids", "seq_lengths"


@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(_ROWS.filter(any), st.sets(st.sampled_from(_OTHERS)), st.randoms(use_true_random=True))
def test_any_columns(cli, pieces, others, random):
    def length_of(row):
        return len(row) if random.random() < 0.9 else random.randrange(4)

    ids = [CHATML.encode("".join(row)) for row in pieces]
    shift, share = random.choice([0, 0, 1, 3]), random.choice([0.1, 0.5, 1])
    labels = [
        [t if random.random() < share else -100 for t in (row + [9] * 6)[shift:][: length_of(row)]]
        for row in ids
    ]
    columns = {
        name: [random.choices([-1, 0, 1, 2], [1, 20, 20, 1], k=length_of(row)) for row in ids]
        for name in sorted(others)
    }
    path = write_arrow("a.arrow", input_ids=ids, labels=labels, **columns)
    stated = "--tokenizer", CHATML.tokenizer(), "--pad", 256, "--json"
    result = cli("stats", path, *stated)
    assert result.status in (0, 1), result.err
    report = json.loads(result.out)
    live = [sum(label != -100 for label in row) for row in labels]
    assert (report["trained"] or {"tokens": 0})["tokens"] == sum(live)
    counts = {each["rule"]: each["count"] for each in report["findings"]}
    assert counts.get("all-masked", 0) == sum(
        bool(r) and not n for r, n in zip(labels, live, strict=True)
    )
    assert cli("show", path, "--doc", f"0:{len(ids)}", *stated).status == 0
