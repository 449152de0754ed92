"""python -m tests.harm FIRST STOP: every promise and layout for these seeds, with a tally."""

import os
import sys
import tempfile
import traceback
from collections import Counter

from tests.harm.promises import CASES


def main(first, stop):
    tally = Counter()
    for seed in range(first, stop):
        for promise, layout in CASES:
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
    sys.exit(main(*map(int, sys.argv[1:])))
