"""grep, contamination and diff. As a program, it writes their data, or is their rival."""

import functools
import json
import random
import subprocess
import sys
from itertools import chain
from pathlib import Path

from benchmark.commands import TOKSHARD, failing, make, scan
from benchmark.text import EOT, TOKENIZER
from benchmark.timing import report, take_turns

_SHARDS, _PATTERNS, _ITEMS, _PLANTED = 10, 5000, 100_000, 100
_PATTERN, _ITEM_WORDS = "a mutable sequence", 45
_DECODED_TOKENS = 1 << 20


def search(folder: Path, scale: float, rounds: int) -> None:
    from huggingface_hub import snapshot_download

    tokenizer = snapshot_download(
        TOKENIZER, allow_patterns=["tokenizer*.json", "vocab.json"], ignore_patterns="*/*"
    )
    tokens = round(1e8 * scale)
    for name, size in (("large", tokens), ("tenth", tokens // 10), ("start", 2000)):
        _run("benchmark.search", "write_shards", tokenizer, folder / name, _SHARDS, size)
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


def _words() -> list[str]:
    from pydoc_data.topics import topics

    return [word for word in " ".join(topics.values()).split() if len(word) < 20]


def _items(count: int) -> list[str]:
    words, rng = _words(), random.Random(0)
    return [" ".join(rng.choices(words, k=_ITEM_WORDS)) for _ in range(count)]


def write_texts(folder: str, count: str) -> None:
    lines = (json.dumps({"question": each}) + "\n" for each in _items(int(count)))
    Path(folder, "items.jsonl").write_text("".join(lines))
    words, rng = _words(), random.Random(1)
    patterns = (" ".join(rng.choices(words, k=5)) for _ in range(_PATTERNS))
    Path(folder, "patterns.txt").write_text("\n".join(patterns))


def write_shards(tokenizer: str, folder: str, shards: str, shard_tokens: str) -> None:
    """Words in random order, since text that repeats would keep the filter in the CPU's cache."""
    import numpy as np

    from benchmark.data import BLOCK_TOKENS, llmc_header
    from tokshard.vocab.tokenizer import load_tokenizer

    encode, size = load_tokenizer(tokenizer).codec().encode_plainly, int(shard_tokens)
    words, rng = (
        [*map(functools.cache(encode), (f" {each}" for each in _words()))],
        random.Random(2),
    )
    block, planted = list[int](), _items(_PLANTED)
    while len(block) < min(size, BLOCK_TOKENS):
        block += [EOT, *chain.from_iterable(rng.choices(words, k=rng.randrange(20, 1000)))]
        block += encode(planted.pop()) if planted and rng.random() < 0.01 else []
    tokens = np.array(block, "<u2")
    Path(folder).mkdir()
    for number in range(int(shards)):
        with open(Path(folder, f"train_{number:06}.bin"), "wb") as file:
            file.writelines([llmc_header(size), np.resize(np.roll(tokens, 11 * number), size).data])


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
