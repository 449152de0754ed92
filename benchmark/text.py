"""What --tokenizer adds to a scan. As a program, it writes shards of real text."""

import subprocess
import sys
from pathlib import Path

from benchmark.commands import TOKSHARD, scan
from benchmark.timing import report, take_turns

TOKENIZER, EOT = "openai-community/gpt2", 50256


def text(folder: Path, scale: float, rounds: int) -> None:
    from huggingface_hub import snapshot_download

    tokenizer = snapshot_download(
        TOKENIZER, allow_patterns=["tokenizer*.json"], ignore_patterns="*/*"
    )
    sets = {
        "start": (1, 2000),
        "large": (40, round(1e8 * scale)),
        "small": (round(1e4 * scale), 10_000),
    }
    commands = {}
    for name, sizes in sets.items():
        place = folder / name
        subprocess.run(
            [sys.executable, "-m", "benchmark.text", tokenizer, place, *map(str, sizes)], check=True
        )
        commands[name] = scan([str(place)])
        commands[f"{name}, with text"] = [
            TOKSHARD,
            "scan",
            str(place),
            "--tokenizer",
            tokenizer,
            "--strict",
        ]
    print("--tokenizer on 40 large shards, and on 10,000 small ones")
    timings = take_turns(commands, rounds)
    loading, large = (
        timings[f"{n}, with text"].median - timings[n].median for n in ("start", "large")
    )
    report("seconds to load the tokenizer", loading)
    report("seconds more on the large shards", large - loading, 1)
    report(
        "small shards, with text / without",
        timings["small, with text"].ratio_to(timings["small"]),
        2,
    )


def _write(tokenizer: str, folder: Path, shards: int, shard_tokens: int) -> None:
    from pydoc_data.topics import topics

    import numpy as np

    from benchmark.data import llmc_header
    from tokshard.vocab.tokenizer import load_tokenizer

    encode = load_tokenizer(tokenizer).codec().encode_plainly
    # Pieces of many lengths, so that they do not look truncated.
    texts = (t[a : a + 1500 + a % 1009] for t in topics.values() for a in range(0, len(t), 2500))
    tokens = np.concatenate([[EOT, *encode(each)] for each in texts]).astype("<u2")
    stream = np.resize(tokens, shard_tokens + len(tokens))
    folder.mkdir()
    for number in range(shards):  # each from another place, since equal shards would be reported
        start = number * 11 % len(tokens)
        with open(folder / f"train_{number:06}.bin", "wb") as file:
            file.write(llmc_header(shard_tokens))
            file.write(stream[start : start + shard_tokens].data)


if __name__ == "__main__":
    _write(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
