"""The index.json of MDS shards, and the one that `merge_index` writes above several folders."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokshard.core.shard import Shard
from tokshard.formats.common.inventory import Inventory, Listed, folder_above
from tokshard.storage.compression import METHODS
from tokshard.storage.files import open_file
from tokshard.storage.local import File
from tokshard.storage.paths import abspath

SUFFIX = ".mds"
_NAME = "index.json"
_COLUMN_KEYS = ("column_names", "column_encodings", "column_sizes")
_BLOCK_BYTES = 1 << 18


def method_of(path: str) -> str | None:
    """Of its compression."""
    stem, suffix = os.path.splitext(path)
    return suffix[1:] if suffix[1:] in METHODS and stem.endswith(SUFFIX) else None


def unpacked(path: str) -> str:
    return os.path.splitext(path)[0] if method_of(path) else path


def columns_of(config: Any) -> str:
    """The loader decodes a shard by its entry's, and never looks at the shard's own."""
    columns = zip(*(config[key] for key in _COLUMN_KEYS), strict=True)
    return ", ".join(
        f"{name} {encoding}" + f" ({size} bytes)" * bool(size) for name, encoding, size in columns
    )


class ShardList(Inventory):
    LOADER = "streaming"

    def parse(self, document: Any) -> Iterator[Listed]:
        for entry in document["shards"]:
            raw, packed = entry["raw_data"], entry["zip_data"]
            facts = {
                "samples": entry["samples"],
                "bytes": raw["bytes"],
                "columns": columns_of(entry),
            }
            facts |= {"packed bytes": packed["bytes"]} if packed else {}
            for hashes in (each["hashes"] for each in (raw, packed) if each):
                if not all(isinstance(digest, str) for digest in hashes.values()):
                    raise TypeError("a hash is not text")
            yield Listed((packed or raw)["basename"], entry, facts, raw["basename"])

    def entry_for(self, name: str, content: str, shard: Shard) -> Any:
        from tokshard.formats.common.chunks import Unpacking
        from tokshard.formats.mds.samples import Layout

        method = method_of(name)
        with open_file(content) as file, Unpacking(method)(file.state) as contents:
            layout = Layout.read(contents)
            assert isinstance(layout, Layout)
            known = self.by_name.get(name)
            algorithms = [
                *(
                    known.stored["raw_data"]["hashes"]
                    if known
                    else layout.config.get("hashes") or ()
                )
            ]

            def described(data: File, basename: str) -> dict[str, Any]:
                return {
                    "basename": basename,
                    "bytes": data.size,
                    "hashes": digests(data, algorithms),
                }

            return layout.config | {
                "compression": layout.config.get("compression") if method else None,
                "samples": len(layout.offsets) - 1,
                "raw_data": described(contents, unpacked(name)),
                "zip_data": described(file, name) if method else None,
            }

    def document_with(self, entries: list[Any], shards: Sequence[Shard]) -> bytes:
        document = (self.document or {"version": 2}) | {"shards": entries}
        return json.dumps(document, sort_keys=True).encode()


def inventories(folder: str, names: Sequence[str]) -> Iterator[ShardList]:
    own, merged = ShardList.read(os.path.join(folder, _NAME)), None
    if (above := folder_above(folder)) is not None:
        merged = ShardList.read(os.path.join(above, _NAME))
    if merged and any("/" in each.name for each in merged.entries[:1]):
        yield merged
        group = os.path.basename(abspath(folder))
        if not own.state and any(f"{group}/{name}" in merged.by_name for name in names):
            return
    yield own


def entry_of(path: str) -> Listed | None:
    """From its folder's own index, or else from a merged one."""
    folder, name = os.path.split(path)
    for each in reversed([*inventories(folder, [name])]):
        if listed := each.by_name.get(os.path.relpath(abspath(path), abspath(each.folder or "."))):
            return listed
    return None


def digests(file: File, algorithms: Iterable[str]) -> dict[str, str]:
    """Those of them that hashlib or xxhash has."""
    import hashlib

    import xxhash

    running = {
        name: getattr(library, name)()
        for name in algorithms
        for library in (hashlib, xxhash)
        if name in getattr(library, "algorithms_guaranteed", library.algorithms_available)
        and not name.startswith("shake")
    }
    file.expect(0, file.size)
    block = memoryview(bytearray(_BLOCK_BYTES))
    for start in range(0, file.size if running else 0, _BLOCK_BYTES):
        data = block[: file.read_into(block, start)]
        for each in running.values():
            each.update(data)
    return {name: each.hexdigest() for name, each in running.items()}
