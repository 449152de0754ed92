"""Changes one file of a case. Blind changes rarely get past a size, a checksum or JSON's syntax."""

import gzip
import json
import zlib
from contextlib import suppress
from random import Random
from typing import Any

import atheris

from fuzz.cases import Case

_EDGES = [0, 1, 2, 4, 8, *(2**bits + step for bits in (7, 15, 16, 31, 32, 63) for step in (-1, 0))]
_VALUES = [
    *(None, True, -1, 0.5, float("inf"), float("nan"), 10**30, *_EDGES),
    *("", ".", "..", "a", "0", "\0", "\ud800", "\n", "x" * 300, [], [0], [[]], ["a", 1], {}),
]


def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
    random, (options, files) = Random(seed), Case.decode(data)
    if random.random() < 0.3 or not files:
        options = random.getrandbits(32)
    if files and random.random() < 0.9:
        name = random.choice(sorted(files))
        files[name] = _changed(files[name], random)
        if len(files) > 1 and random.random() < 0.01:
            del files[name]
    encoded = Case(options, files).encode()
    return encoded if len(encoded) <= most_bytes else data


def _changed(content: bytes, random: Random) -> bytes:
    if random.random() < 0.7:
        with suppress(OSError, EOFError, zlib.error):
            if content.startswith(b"\x1f\x8b"):
                return gzip.compress(_changed(gzip.decompress(content), random), mtime=0)
        with suppress(ValueError, RecursionError):
            if content.startswith(b"{"):
                return json.dumps(_changed_value(json.loads(content), random)).encode() + b"\n"
        with suppress(ValueError, RecursionError):
            if content.startswith(b'{"', 8):  # safetensors: JSON after its length
                header = json.dumps(_changed_value(json.loads(content[8:]), random)).encode()
                return len(header).to_bytes(8, "little") + header
    return _changed_bytes(content, random)


def _changed_bytes(content: bytes, random: Random) -> bytes:
    at = random.randrange(min(len(content), random.choice([40, 130, len(content)])) + 1)
    width, kind = random.choice([1, 2, 4, 8]), random.random()
    if kind < 0.08:
        return content[: random.choice([at, max(len(content) - width, 0)])]
    if kind < 0.3:
        return atheris.Mutate(content, len(content) + 256)
    if kind < 0.6:
        old = content[at : at + 8 * width] or b"\0"
        new = atheris.Mutate(old, len(old))
    elif kind < 0.65:
        new = bytes(random.randrange(len(content) + 1))[: len(content) - at]
    else:
        at -= (at - len(content)) % width  # tables end with the file, whatever precedes them
        at = max(at, 0)
        stored = int.from_bytes(content[at : at + width], "little")
        near = [stored + random.randint(-4, 4), 2 * stored, stored // 2, -stored, -1]
        new = (random.choice(random.choice([near, _EDGES])) % 256**width).to_bytes(width, "little")
    return content[:at] + new + content[at + len(new) :]


def _changed_value(value: Any, random: Random) -> Any:
    if isinstance(value, dict | list) and value and random.random() < 0.9:
        key = random.choice([*value] if isinstance(value, dict) else range(len(value)))
        if (kind := random.random()) < 0.1:
            del value[key]
        elif kind < 0.15 and isinstance(value, list):
            value.append(value[key])
        else:
            value[key] = _changed_value(value[key], random)
        return value
    if isinstance(value, int) and random.random() < 0.4:
        return value + random.randint(-2, 2)
    if isinstance(value, str) and random.random() < 0.4:
        return atheris.Mutate(value.encode(errors="replace"), 400).decode("latin-1")
    return random.choice(_VALUES)
