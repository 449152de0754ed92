"""Times tokshard against other programs. The full size needs 17 GB of disk and of free memory."""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmark.checkers import checkers
from benchmark.cluster import cluster
from benchmark.containers import containers
from benchmark.formats import formats
from benchmark.nightly import cache, copies, crumbs, deep, manifest
from benchmark.reading import show, stats
from benchmark.remote import s3
from benchmark.rewrites import pointers, rewrite
from benchmark.scans import bad, brief, bulk, cold, growth, many, sentences, short, start, wide
from benchmark.search import diff, search
from benchmark.steps import steps
from benchmark.text import text

PARTS: dict[str, Callable[[Path, float, int], None]] = {
    part.__name__: part
    for part in (
        *(start, bulk, wide, brief, short, sentences, cold, bad, many, growth, checkers, formats),
        *(rewrite, pointers, stats, show, manifest, deep, cache, copies, text, cluster, s3),
        *(containers, search, diff, steps, crumbs),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="run just this part")
    parser.add_argument("--scale", type=float, default=1, help="the goals are for 1")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--dir", help="where to write the data, which is deleted afterwards")
    options = parser.parse_args()
    # pip compiles an installed package to bytecode, so a checkout must get to keep its own.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in options.only or PARTS:
        with tempfile.TemporaryDirectory(prefix="tokshard-", dir=options.dir) as folder:
            PARTS[name](Path(folder), options.scale, options.rounds)


if __name__ == "__main__":
    main()
