"""What happens to sets in containers, and to their inventories. Nothing here uses tokshard.

Bytes are overwritten only from within the ids, and only where those are plain or have a checksum.
Elsewhere that may leave another healthy set.
"""

import json
import os
import struct
from pathlib import Path

import pyarrow.parquet as pq

from tests.harm.damage import SECTOR, _flip, _need
from tests.writers import append, as_bytes, cut, patch

_ENTRIES = {"arrow": "_data_files", "litdata": "chunks", "mds": "shards"}


def _place_of_ids(data, path, rng):
    if data.name == "parquet-checked":
        footer = pq.read_metadata(path)
        chunk = footer.row_group(rng.randrange(footer.num_row_groups)).column(0)
        return chunk.dictionary_page_offset + rng.randrange(chunk.total_compressed_size)
    _need(not data.layout.is_packed)
    ids = rng.choice(data.parts[data.paths.index(path)])
    return Path(path).read_bytes().index(as_bytes(ids, "int32")) + 4 * rng.randrange(len(ids))


def bad_id(data, path, rng):
    _need(not data.layout.is_packed)
    patch(path, _place_of_ids(data, path, rng), as_bytes([2**30], "int32"))


def _overwrite(data, path, rng, content):
    start = _place_of_ids(data, path, rng)
    _need(start + len(content) <= os.path.getsize(path))
    patch(path, start, content)


def hole(data, path, rng):
    _overwrite(data, path, rng, bytes(4096 + SECTOR * rng.randrange(3)))


def garbage(data, path, rng):
    _overwrite(data, path, rng, rng.randbytes(SECTOR))


def cut_short(data, path, rng):
    cut(path, rng.choice([8, rng.randrange(1, os.path.getsize(path) // 2)]))


def surplus(data, path, rng):
    append(path, rng.choice([bytes(rng.randrange(1, 900)), b"<html>Bad gateway</html>\n"]))


def _count(data, path):
    _need(data.layout.format in ("litdata", "mds") and not data.layout.is_packed)
    return struct.unpack_from("<I", Path(path).read_bytes())[0]


def flipped_offset(data, path, rng):
    _flip(path, 4 + 4 * rng.randrange(_count(data, path) + 1) + rng.choice([0, 0, 1, 3]), rng)


def flipped_count(data, path, rng):
    _count(data, path)
    _flip(path, rng.randrange(2), rng)


def zeroed_message(data, path, rng):
    """Of Arrow. Its loader takes these eight bytes for the end."""
    _need(data.layout.format == "arrow")
    content = Path(path).read_bytes()
    marks = [at for at in range(16, len(content) - 8, 8) if content[at : at + 4] == b"\xff" * 4]
    starts = [at for at in marks if content[at + 8 : at + 12] == b"\x14\0\0\0"]
    _need(starts)
    patch(path, rng.choice(starts), bytes(8))


def cut_sidecar(data, path, rng):
    _need(data.layout.format == "olmo")
    others = path.replace("token_ids", "labels_mask"), path.replace(".npy", ".csv.gz")
    cut(rng.choice(others), rng.randrange(1, 20))


def _inventory(data, path, rng):
    """Its own folder's, or the one that is merged above it."""
    name = "state.json" if data.layout.format == "arrow" else "index.json"
    inventory = Path(rng.choice([os.path.dirname(path), "data"]), name)
    _need(inventory.exists())
    return inventory


def _edit_entries(data, path, rng, edit):
    inventory = _inventory(data, path, rng)
    document = json.loads(inventory.read_text())
    entries = document[_ENTRIES[data.layout.format]]
    edit(entries, rng.randrange(len(entries)))
    inventory.write_text(json.dumps(document, sort_keys=True))


def wrong_entry(data, path, rng):
    keys = {"litdata": ["chunk_size", "chunk_bytes", "dim"], "mds": ["samples"]}
    _need(data.layout.format in keys)

    def edit(entries, number):
        entries[number][rng.choice(keys[data.layout.format])] += rng.choice([-1, 1, 64])

    _edit_entries(data, path, rng, edit)


def listed_twice(data, path, rng):
    _edit_entries(data, path, rng, lambda entries, number: entries.append(entries[number]))


def unlisted(data, path, rng):
    def edit(entries, number):
        _need(len(entries) > 1)
        del entries[number]

    _edit_entries(data, path, rng, edit)


def cut_inventory(data, path, rng):
    inventory = _inventory(data, path, rng)
    os.truncate(inventory, rng.randrange(inventory.stat().st_size))


def lost_inventory(data, path, rng):
    _need(data.name != "mds-merged")  # which is healthy without one of the two
    _inventory(data, path, rng).unlink()


def lost_shard(data, path, rng):
    _need(len(data.paths) > 1 and _inventory(data, path, rng))
    os.unlink(path)


# In an order in which none needs what an earlier one has ruined.
OVERWRITING = (bad_id, garbage, hole)
IN_SHARDS = (*OVERWRITING, zeroed_message, flipped_offset, flipped_count, cut_short, surplus)
IN_INVENTORIES = (wrong_entry, unlisted, listed_twice, cut_inventory, lost_inventory)
KINDS = (*IN_SHARDS, cut_sidecar, *IN_INVENTORIES, lost_shard)
