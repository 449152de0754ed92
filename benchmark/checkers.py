"""The checks that people run today: datatrove's own, and a loop over Megatron's reader."""

import importlib.util
from pathlib import Path

from benchmark.commands import make, peer, scan
from benchmark.timing import report, take_turns

_CHECKERS = (
    ("datatrove", "datatrove_shard", "datatrove_check"),
    ("megatron", "long_documents", "megatron_loop"),
)


def checkers(folder: Path, scale: float, rounds: int) -> None:
    blocks = max(round(100 * scale), 1)
    print(f"Other checkers, on {10 * blocks:,} M tokens")
    for package, maker, program in _CHECKERS:
        if not importlib.util.find_spec(package):
            print(f"  {package} skipped: it needs scripts/setup {package}-test")
            continue
        large = make(folder / package, maker, blocks)
        small = make(folder / f"{package}-start", maker, 1)
        commands = {
            "tokshard": scan([str(folder / package)]),
            program: peer(program, large),
            "its start, with 10 M tokens": peer(program, small),
        }
        ours, theirs, start = take_turns(commands, min(rounds, 3)).values()
        report(f"tokshard / {program}", ours.ratio_to(theirs))
        report("  without its start, and with ours", ours.ratio_to(theirs.less(start)))
