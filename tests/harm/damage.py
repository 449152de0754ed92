"""What disks, downloads and scripts do to a set. Nothing here uses tokshard.

Damage that leaves another healthy set is left out,
since only a manifest shows it: an id that becomes another legal one, a hole of under 4,096 bytes
within a document, or a cut of a headerless file just where a document ends.
"""

import os
import random
import struct
from pathlib import Path

import numpy as np

from tests.readers import snapshot
from tests.writers import append, as_bytes, cut, patch, write

SECTOR = 512


class Inapplicable(Exception):
    """This kind of damage cannot happen to this shard."""


def _need(condition):
    if not condition:
        raise Inapplicable


def _room(path, start, byte_count):
    return os.path.getsize(path) - start - byte_count


def bad_id(data, path, rng):
    start = data.layout.header_bytes
    if (tokens := _room(path, start, 0) // data.width) < 1:
        raise Inapplicable
    token = rng.choice([60000, 65535] if data.width == 2 else [2**30, 2**31 - 1])
    patch(path, start + data.width * rng.randrange(tokens), as_bytes([token], data.dtype))


def _overwrite(data, path, rng, content):
    sectors = range(-(-data.layout.header_bytes // SECTOR), _room(path, 0, len(content)) // SECTOR)
    if not sectors:
        raise Inapplicable
    patch(path, SECTOR * rng.choice(sectors), content)


def hole(data, path, rng):
    _overwrite(data, path, rng, bytes(4096 + SECTOR * rng.randrange(3)))


def garbage(data, path, rng):
    _overwrite(data, path, rng, rng.randbytes(SECTOR))


def cut_short(data, path, rng):
    path = path.replace("00000-of", "00002-of")
    if (room := _room(path, data.layout.header_bytes, 0) // 2) < 2:
        raise Inapplicable
    # Nothing declares the size of a headerless file, so only part of a token shows the cut.
    cut(path, rng.randrange(1, room) | (data.layout.format == "raw"))


def surplus(data, path, rng):
    if data.layout.format == "raw":
        raise Inapplicable
    tokens = as_bytes(data.texts[0], data.dtype)
    junk = rng.choice([bytes(rng.randrange(1, 900)), b"<html>Bad gateway</html>\n", tokens])
    append(path.replace("00000-of", "00002-of"), junk)


def _flip(path, byte_offset, rng):
    if byte_offset >= os.path.getsize(path):
        raise Inapplicable
    patch(path, byte_offset, bytes([Path(path).read_bytes()[byte_offset] ^ 1 << rng.randrange(8)]))


def flipped_magic(data, path, rng):
    if data.layout.index == ".idx":
        _flip(data.index_path(path), rng.randrange(7), rng)
    else:
        _need(data.layout.header_bytes)
        _flip(path, rng.randrange(4), rng)


def flipped_count(data, path, rng):
    if data.layout.index == ".idx":
        _flip(data.index_path(path), rng.randrange(18, 26), rng)
    else:
        _need(at := {"llmc": 8, "litpkds": 16}.get(data.layout.format))
        _flip(path, at + rng.randrange(3), rng)


def uncounted(data, path, rng):
    if data.layout.format != "llmc":
        raise Inapplicable
    patch(path, 8, bytes(4))


def wiped_start(data, path, rng):
    if data.layout.format != "llmc" or len(data.paths) < 3 or os.path.getsize(path) < 5000:
        raise Inapplicable
    patch(path, 0, bytes(rng.choice([512, 1024, 1536, 4096])))


def _has_index(data, path):
    return data.layout.index in (".idx", ".ds.index") and os.path.exists(data.index_path(path))


def _tables(data, path):
    """Where the lengths, the pointers and the document index begin, and the sequences' number."""
    _need(data.layout.index == ".idx" and _has_index(data, path))
    index = Path(data.index_path(path)).read_bytes()
    start, [count] = 34 - 8 * (data.layout.format == "fairseq"), struct.unpack_from("<Q", index, 18)
    _need(count > 3 and start + 12 * count <= len(index))
    return start, start + 4 * count, start + 12 * count, count


def flipped_length(data, path, rng):
    lengths, _, _, count = _tables(data, path)
    _flip(data.index_path(path), lengths + rng.randrange(4 * count), rng)


def flipped_low_length(data, path, rng):
    lengths, _, _, count = _tables(data, path)
    _flip(data.index_path(path), lengths + 4 * rng.randrange(count), rng)


def flipped_pointer(data, path, rng):
    _, pointers, _, count = _tables(data, path)
    _flip(
        data.index_path(path), pointers + 8 * rng.randrange(count) + rng.choice([0, 0, 1, 4]), rng
    )


def flipped_end(data, path, rng):
    """Of a document. Only a delimiter shows a small change."""
    _need(data.layout.format in ("datatrove", "megatron") and _has_index(data, path))
    start = _tables(data, path)[2] if data.layout.index == ".idx" else 0
    entries = (os.path.getsize(data.index_path(path)) - start) // 8
    byte = rng.choice([0, 0, 1, 5]) if data.style in ("plain", "sentences") else 5
    _flip(data.index_path(path), start + 8 * rng.randrange(max(entries, 1)) + byte, rng)


def zeroed_index_sector(data, path, rng):
    if not _has_index(data, path) or (size := os.path.getsize(data.index_path(path))) < 1024:
        raise Inapplicable
    start = SECTOR * rng.randrange(1, size // SECTOR)
    patch(data.index_path(path), start, bytes(SECTOR))


def rolled_lengths(data, path, rng):
    """As after a bad merge. The pointers stay."""
    tables = _tables(data, path)
    lengths = np.fromfile(data.index_path(path), "<i4", tables[3], offset=tables[0])
    patch(data.index_path(path), tables[0], np.roll(lengths, 1).tobytes())


def cut_index(data, path, rng):
    if not _has_index(data, path) or (size := os.path.getsize(data.index_path(path))) < 60:
        raise Inapplicable
    os.truncate(data.index_path(path), rng.randrange(40, size))


def lost_index(data, path, rng):
    if not _has_index(data, path) or data.layout.format == "fairseq":
        raise Inapplicable
    os.unlink(data.index_path(path))


def stale_sidecar(data, path, rng):
    if data.layout.format == "datatrove":
        Path(f"{path}.metadata").write_text(f"gpt2|{data.width}\n99\n99.0 T")
    elif os.path.exists(table := Path(path).with_suffix(".bos.idx")) and table.stat().st_size > 8:
        cut(table, 4)
    else:
        raise Inapplicable


def widened(data, path, rng):
    """The tokens were written as uint32 under a header or an index that says uint16."""
    if data.width != 2 or data.layout.format not in ("llmc", "npy", "megatron", "fairseq"):
        raise Inapplicable
    if "-of-" in path or os.path.exists(Path(path).with_suffix(".bos.idx")):
        raise Inapplicable
    whole, start = Path(path).read_bytes(), data.layout.header_bytes
    tokens = np.frombuffer(whole, "<u2", (len(whole) - start) // 2, start)
    Path(path).write_bytes(whole[:start] + as_bytes(tokens, "uint32"))


IN_TOKENS = (cut_short, bad_id, garbage, hole, surplus)
IN_STRUCTURE = (
    *(rolled_lengths, flipped_length, flipped_low_length, flipped_pointer, flipped_end),
    *(zeroed_index_sector, flipped_magic, flipped_count, uncounted, wiped_start, cut_index),
    *(lost_index, stale_sidecar),
)


def inflict(data, rng, kinds, count):
    """Each kind once, and most in one shard. Returns their names, and the shards."""
    if widened in kinds and rng.random() < 0.1 and _try(widened, data, path := data.paths[0], rng):
        return [("widened", path)]
    usable = [kind for kind in kinds if kind is not widened and _applies(kind, data)]
    chosen = rng.sample(usable, min(count, len(usable)))
    done, usual = [], rng.choice(data.paths)
    # In this order, no damage hides part of another, which would leave it too small to be seen.
    for kind in sorted(chosen, key=kinds.index):
        path = rng.choice(data.paths) if rng.random() < 0.25 else usual
        if not _would_hide(kind, [name for name, at in done if at == path], data) and _try(
            kind, data, path, rng
        ):
            done.append((kind.__name__, path))
    return done


def _would_hide(kind, earlier, data):
    """Whether no sign of the earlier damage would be left."""
    if kind in (zeroed_index_sector, cut_index):  # the pointers are then the only other witness
        return "rolled_lengths" in earlier and data.style not in (
            "plain",
            "other side",
            "sentences",
        )
    # Junk that fills up a cut, or a count that has grown, passes for tokens.
    fills_up = {kind.__name__, *earlier} >= {"surplus", "flipped_count"} and not data.layout.index
    return fills_up or (kind is surplus and "cut_short" in earlier)


def _try(kind, data, path, rng):
    try:
        kind(data, path, rng)
    except Inapplicable:
        return False
    return True


def _applies(kind, data):
    """Tried on the first shard, which is then put back."""
    healthy = snapshot("data")
    applies = _try(kind, data, data.paths[0], random.Random(0))
    for name, content in healthy.items():
        write(f"data/{name}", content)
    return applies
