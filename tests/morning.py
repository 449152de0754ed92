"""A made-up set after a bad night: 1,500 shards, of which 63 are damaged and one is missing."""

import contextlib
import io
import os

import numpy as np

from tests.writers import EOT, VOCAB, cut, patch, write_llmc
from tokshard.cli.main import run

TOKENS = 6000
BAD_IDS = [n for n in range(17, 1500, 30) if n != 737]  # 49 alike
HALVED, ZEROED, CONSTANT = [412, 1290], [88, 610, 611, 612, 1104], [250, 251, 903, 904, 1333, 1334]
SHORT, MISSING, MENDED = 1021, 745, 300


def name(number):
    return f"data/train_{number:06}.bin"


def write_shard(number, count=TOKENS):
    draw = np.random.default_rng(number)
    tokens = draw.integers(10, 50000, count)
    tokens[[0, *draw.integers(1, count // 3, 12) * 3 - 1]] = EOT
    write_llmc(name(number), tokens)


def overwrite(number, token_offset, ids):
    patch(name(number), 1024 + 2 * token_offset, np.array(ids, "<u2").tobytes())


def scan(*more):
    with contextlib.redirect_stdout(io.StringIO()):
        return run(["scan", "data", "--vocab", str(VOCAB), "--scan-cache", "cache", *more])


def two_nights(*more):
    """In the working folder. The last scan also gets these arguments."""
    for number in range(1499):
        write_shard(number)
    for number in [*BAD_IDS, MENDED]:
        overwrite(number, 3 * number + 1, [60000])
    for number in CONSTANT:
        overwrite(number, 2 * number, [220] * 2100)
    for number in ZEROED:
        overwrite(number, 3 * number, [0] * 2200)
    write_shard(SHORT, TOKENS // 3)
    scan()

    write_shard(1499)
    write_shard(MENDED)
    os.remove(name(MISSING))
    for number in HALVED:
        cut(name(number), TOKENS)
    overwrite(BAD_IDS[0], 5000, [60001])
    return scan(*more)
