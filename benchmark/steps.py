"""`show --step` late in a long run. As a program, it writes the run's data, as sparse files."""

import math
import subprocess
import sys
from pathlib import Path

from benchmark.commands import TOKSHARD
from benchmark.timing import report, take_turns

_SHARD_TOKENS, _PARTS, _PART_ROWS, _BATCH = 100_000_000, 100, 1000, 512
_LAYOUT = "--ranks 8 --micro-batch 64"
_LOADERS = {
    "llmc": _LAYOUT,
    "llmc-python": _LAYOUT,
    "parameter-golf": "--ranks 8",
    "olmo-core": "--seed 0 --dtype uint16",
}


def steps(folder: Path, scale: float, rounds: int) -> None:
    shards, samples = max(round(1000 * scale), 1), round(1.001e8 * scale)
    subprocess.run([sys.executable, "-m", __name__, folder, str(shards), str(samples)], check=True)
    print(f"A step of {_BATCH} rows over {shards:,} shards of 100 M tokens, or {_PARTS} parts")
    runs = {
        name: (
            [f"{folder}/{'raw' if name == 'olmo-core' else 'llmc'}", "--loader", name],
            f"{flags} --seq-len 1024",
            round(300_000 * scale),
        )
        for name, flags in _LOADERS.items()
    }
    runs["blend"] = ["--from", f"{folder}/blend"], "", round(1e8 * scale) // _BATCH + 1
    for name, (data, flags, late) in runs.items():
        show = [TOKSHARD, "show", *data, *flags.split(), f"--global-batch={_BATCH}", "--eot=none"]
        commands = {f"{name}, step {n:,}": [*show, "--json", f"--step={n}"] for n in (1, late)}
        first, last = take_turns(commands, min(rounds, 5)).values()
        report(f"{name}, late / first", last.ratio_to(first), 3)
        report(f"{name}, peak MB", max(first.peak_megabytes, last.peak_megabytes), 1000)


def _sparse(path: Path, head: bytes, tokens: int) -> None:
    path.parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        file.write(head)
        file.truncate(len(head) + 2 * tokens)


def _write(folder: Path, shards: int, samples: int) -> None:
    import numpy as np

    from benchmark.data import llmc_header
    from tests.writers import index_bytes, write, write_described

    for number in range(shards):
        _sparse(folder / f"llmc/train_{number:06}.bin", llmc_header(_SHARD_TOKENS), _SHARD_TOKENS)
        _sparse(folder / f"raw/part-{number:05}.npy", b"", _SHARD_TOKENS)
    rng, lines = np.random.default_rng(0), []
    weights = rng.lognormal(0, 1.5, _PARTS)
    for number, weight in enumerate(weights):
        wanted = math.ceil(math.ceil(samples * weight / weights.sum()) * 1.005)
        prefix, sequences = folder / f"parts/{number}", wanted // _PART_ROWS + 2
        write(f"{prefix}.idx", index_bytes([1024 * _PART_ROWS] * sequences))
        _sparse(Path(f"{prefix}.bin"), b"", 1024 * _PART_ROWS * sequences)
        rows = np.arange(sequences * _PART_ROWS)
        arrays = {
            "document_index": rng.permutation(sequences),
            "sample_index": np.stack([rows // _PART_ROWS, rows % _PART_ROWS * 1024], axis=1),
            "shuffle_index": rng.permutation(len(rows) - 1),
        }
        description = {"class": "GPTDataset", "dataset_path": str(prefix), "num_samples": wanted}
        description |= {"random_seed": 0, "sequence_length": 1024, "split": None}
        write_described(prefix / "cache/GPTDataset_indices", description, arrays)
        lines.append(f"{weight} {prefix}")
    (folder / "blend").write_text("\n".join(lines))


if __name__ == "__main__":
    _write(Path(sys.argv[1]), *map(int, sys.argv[2:]))
