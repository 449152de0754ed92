"""python -m tests.harm FIRST STOP [LAYOUT...]: every promise for these seeds, with a tally."""

import os
import sys
import tempfile
import traceback
from collections import Counter

from tests.harm.promises import CASES, CONTAINER_CASES


def main(first, stop, *layouts):
    tally = Counter()
    cases = [case for case in CASES + CONTAINER_CASES if case[1] in layouts or not layouts]
    for seed in range(int(first), int(stop)):
        for promise, layout in cases:
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                try:
                    outcome = promise(layout, seed)
                except Exception as error:
                    outcome = "BROKEN"
                    cause = traceback.format_exception_only(error)[-1][:900].strip()
                    print(promise.__name__, layout, seed, cause, flush=True)
            tally[promise.__name__, outcome] += 1
    for (name, outcome), count in sorted(tally.items()):
        print(f"{name}: {outcome}: {count:,}")
    return any(outcome == "BROKEN" for _, outcome in tally)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
