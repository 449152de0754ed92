"""Thousands of mapped scans, while a thread cuts or rewrites the file at a random moment.

As a program, it runs them, since a process keeps its handler for SIGBUS.
"""

import json
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
SCANS = 3000


def test_no_scan_crashes_or_reports_what_was_never_there(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, __file__], cwd=tmp_path, env=environment)
    outcomes = json.loads(output)
    assert outcomes["scans"] == SCANS
    assert outcomes["faults"] > SCANS // 100, outcomes


def main():
    import tokshard
    from tests.writers import EOT, VOCAB, words, write_llmc, write_megatron
    from tokshard.scanner import job
    from tokshard.storage import guarded_maps, memory

    outcomes, rng, recover = Counter(), random.Random(0), memory.replace_with_zeros
    memory.replace_with_zeros = lambda *a: outcomes.update(["faults"]) or recover(*a)
    job.WINDOW_BYTES, guarded_maps.SMALLEST_BYTES = 1 << 14, 1
    guarded_maps.guard_this_process()
    rows = np.insert(words(1_000_000).reshape(-1, 20), 20, EOT, axis=1)
    write_llmc("a.bin", np.roll(rows.ravel(), 1)), write_megatron("b.bin", rows)
    whole = {name: Path(name).read_bytes() for name in ("a.bin", "b.bin", "b.idx")}

    def scan(name):
        return tokshard.scan(name, vocab=VOCAB, eot=EOT, jobs=1)

    def interfere(name, delay, size, noise):
        time.sleep(delay)
        with open(name, "r+b", buffering=0) as file:
            file.seek(size)
            file.write(noise) if noise else file.truncate()

    seconds = {}
    for name in [*whole] * 3:  # the first rounds load the kernels
        began = time.perf_counter()
        assert scan(name).ok
        seconds[name] = min(seconds.get(name, 1), time.perf_counter() - began)
    for _ in range(SCANS):
        name = rng.choice([*whole])
        size = rng.randrange(2000, len(whole[name]) - 50_000)
        noise = rng.choice([b"", b"", b"", bytes(50_000), rng.randbytes(50_000)])
        delay = rng.uniform(0, seconds[name])
        (thread := threading.Thread(target=interfere, args=(name, delay, size, noise))).start()
        report = scan(name)
        thread.join()
        rules = {finding.rule for finding in report.findings}
        # The zeros that stand in for a lost page must never be reported.
        assert noise or not rules & {"zero-fill", "constant-run", "out-of-vocab"}, report.findings
        outcomes.update(["scans", f"exit {report.exit_status}"])
        with open(name, "r+b") as file:
            file.seek(size)
            file.write(whole[name][size:])
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()
