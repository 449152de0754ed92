"""grep, contamination and diff. As a program, it writes their data, or is their rival."""

import json
import subprocess
import sys
from pathlib import Path

from benchmark.commands import TOKSHARD, failing, make, scan
from benchmark.text import EOT, TOKENIZER
from benchmark.timing import report, take_turns

_SHARDS, _PATTERNS, _ITEMS, _PLANTED = 10, 5000, 100_000, 100
_PATTERN = "a mutable sequence"
_DECODED_TOKENS = 1 << 20


def search(folder: Path, scale: float, rounds: int) -> None:
    from huggingface_hub import snapshot_download

    tokenizer = snapshot_download(
        TOKENIZER, allow_patterns=["tokenizer*.json", "vocab.json"], ignore_patterns="*/*"
    )
    tokens = round(1e8 * scale)
    for name, size in (("large", tokens), ("tenth", tokens // 10), ("start", 200)):
        _run("benchmark.text", tokenizer, folder / name, _SHARDS if size > 200 else 1, size)
    _run("benchmark.search", "write_texts", folder, round(_ITEMS * scale))

    def grep(name: str, *wanted: str) -> list[str]:
        words = [TOKSHARD, "grep", *wanted, str(folder / name), "--tokenizer", tokenizer, "-c"]
        return ["sh", "-c", '"$@"; [ $? -lt 2 ]', "sh", *words]

    def items(name: str) -> list[str]:
        words = [TOKSHARD, "scan", str(folder / name), "--tokenizer", tokenizer]
        return [
            "sh",
            "-c",
            '"$@"; [ $? -lt 2 ]',
            "sh",
            *words,
            "--benchmark",
            str(folder / "items.jsonl"),
        ]

    print(f"Searching {_SHARDS * tokens / 1e6:,.0f} M tokens of English")
    rival = [
        sys.executable,
        "-m",
        "benchmark.search",
        "decode_and_count",
        tokenizer,
        str(folder / "large"),
    ]
    [decoding] = take_turns({"tiktoken, then bytes.count": rival}, 1).values()
    commands = {
        "-f": grep("large", "-f", str(folder / "patterns.txt")),
        "-i": grep("large", "-i", _PATTERN),
    }
    for name in ("large", "tenth", "start"):
        commands |= {f"grep, {name}": grep(name, _PATTERN), f"items, {name}": items(name)}
    times = take_turns(commands, rounds)
    for name, goal in (
        ("grep, large", 1 / 25),
        ("-i", None),
        ("-f", None),
        ("items, large", 1 / 15),
    ):
        report(f"{name} / decoding", times[name].median / decoding.median, goal)
    report("items, peak MB", times["items, large"].peak_megabytes, 1000)
    for job in ("grep", "items"):
        large, tenth, start = (times[f"{job}, {name}"] for name in ("large", "tenth", "start"))
        report(f"{job}, ten times the tokens", large.ratio_to(tenth), 10)
        report("  start-up aside", large.less(start).median / max(tenth.less(start).median, 1e-3))


def diff(folder: Path, scale: float, rounds: int) -> None:
    blocks = max(round(10 * scale), 1)
    print(f"diff of two sets of {10 * _SHARDS * blocks:,} M tokens")
    for name in "ab":
        make(folder / name, "distinct_documents", _SHARDS, blocks, 700)
    make(folder / "other", "distinct_documents", _SHARDS, blocks, 701)
    a, b, other = (str(folder / name) for name in ("a", "b", "other"))
    commands = {
        "diff, the same": [TOKSHARD, "diff", a, b, "--vocab", "50257"],
        "diff, nothing in common": failing([TOKSHARD, "diff", a, other, "--vocab", "50257"]),
        "--deep on both": [*scan([a, other]), "--deep", "--no-strict"],
    }
    same, unlike, deep = take_turns(commands, rounds).values()
    report("diff of equal sets / --deep", same.ratio_to(deep), 1.25)
    report("diff of unlike sets / --deep", unlike.ratio_to(deep), 1.25)


def _run(module: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True)


def write_texts(folder: str, count: str) -> None:
    """Questions of 45 of the data's own words, and a few that are in the data, many times."""
    import random
    from pydoc_data.topics import topics

    words, rng = " ".join(topics.values()).split(), random.Random(0)
    items = [" ".join(rng.choices(words, k=45)) for _ in range(int(count) - _PLANTED)]
    items += [" ".join(words[at : at + 45]) for at in rng.sample(range(len(words) - 45), _PLANTED)]
    Path(folder, "items.jsonl").write_text(
        "".join(json.dumps({"question": each}) + "\n" for each in items)
    )
    patterns = (" ".join(rng.choices(words, k=5)) for _ in range(_PATTERNS))
    Path(folder, "patterns.txt").write_text("\n".join(patterns))


def decode_and_count(tokenizer: str, folder: str) -> None:
    """On one thread, a million tokens at a time."""
    import numpy as np
    import tiktoken

    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    hidden = [byte for byte in range(256) if byte not in visible]
    byte_of = {chr(b): b for b in visible} | {chr(256 + n): b for n, b in enumerate(hidden)}
    vocab = json.loads(Path(tokenizer, "vocab.json").read_text("utf-8"))
    ranks = {bytes(map(byte_of.__getitem__, piece)): n for piece, n in vocab.items() if n < EOT}
    encoding = tiktoken.Encoding(
        "gpt2", pat_str=".", mergeable_ranks=ranks, special_tokens={"<|endoftext|>": EOT}
    )
    count = 0
    for path in Path(folder).iterdir():
        tokens = np.memmap(path, "<u2", "r", offset=1024)
        for start in range(0, len(tokens), _DECODED_TOKENS):
            text = encoding.decode_bytes(tokens[start : start + _DECODED_TOKENS].tolist())
            count += text.count(_PATTERN.encode())
    print(count)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
