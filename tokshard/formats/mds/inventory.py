"""The index.json of MDS shards, and the one that `merge_index` writes above several folders."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from tokshard.core.shard import FileState, Shard
from tokshard.formats.common.inventory import Inventory, Listed, folder_above, require_keys
from tokshard.storage.compression import METHODS
from tokshard.storage.files import open_file
from tokshard.storage.local import File
from tokshard.storage.paths import abspath, listdir

SUFFIX = ".mds"
_NAME = "index.json"
_COLUMN_KEYS = ("column_names", "column_encodings", "column_sizes")
_OPENING = b'{"shards": [{"column_'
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


def _require_loadable(entry: Any) -> None:
    require_keys(entry, ("compression", "hashes", "size_limit"))
    if (entry["format"], entry["version"]) != ("mds", 2):
        raise ValueError("an entry is not of the format mds, version 2")
    if packed := entry["zip_data"]:
        method = str(entry["compression"]).partition(":")[0]
        if method != (method_of(packed["basename"]) or method) or method not in METHODS:
            raise ValueError(f"{packed['basename']} is not compressed with {method}")


class ShardList(Inventory):
    LOADER = "streaming"

    def __init__(self, path: str, state: FileState | None, text: bytes | None) -> None:
        super().__init__(path, state, text)
        self._is_alike = text is not None and (
            _OPENING.startswith(text[: len(_OPENING)].rstrip(b"\0")) or b'.mds"' in text
        )

    @cached_property
    def is_merged(self) -> bool:
        """Of one that is damaged, only its looks tell, and that no shard lies beside it."""
        if self.document or not self._is_alike:
            return any("/" in each.name for each in self.entries)
        return not any(unpacked(name).endswith(SUFFIX) for name in listdir(self.folder))

    def why_not_rebuilt(self, shards: Sequence[Shard]) -> str | None:
        return "delete it and run merge_index again" if self.is_merged else None

    def parse(self, document: Any) -> Iterator[Listed]:
        if document["version"] != 2:
            raise ValueError("its version is not 2")
        for entry in document["shards"]:
            _require_loadable(entry)
            raw, packed = entry["raw_data"], entry["zip_data"]
            facts = {"bytes": raw["bytes"]} | ({"packed bytes": packed["bytes"]} if packed else {})
            facts |= {"columns": columns_of(entry), "samples": entry["samples"]}
            for hashes in (each["hashes"] for each in (raw, packed) if each):
                if not all(isinstance(digest, str) for digest in hashes.values()):
                    raise TypeError("a hash is not text")
            yield Listed((packed or raw)["basename"], entry, facts, raw["basename"])

    def entry_for(self, name: str, content: str, shard: Shard) -> Any:
        from tokshard.formats.common.chunks import Unpacking
        from tokshard.formats.mds.samples import SampleTable

        method = method_of(name)
        with open_file(content) as file, Unpacking(method)(file.state) as contents:
            layout = SampleTable.read(contents)
            assert isinstance(layout, SampleTable)
            known = self.by_name.get(name)
            algorithms = [
                *(
                    known.stored["raw_data"]["hashes"]
                    if known
                    else layout.config.get("hashes") or ()
                )
            ]

            size_limit = layout.config.get("size_limit")

            def described(data: File, basename: str) -> dict[str, Any]:
                return {
                    "basename": basename,
                    "bytes": data.size,
                    "hashes": digests(data, algorithms),
                }

            # The loader never reads the shard's copy of these, so that may be damaged unnoticed.
            stored = known.stored if known else {"hashes": algorithms, "size_limit": size_limit}
            return stored | {
                **{key: layout.config[key] for key in _COLUMN_KEYS},
                "compression": known.stored["compression"]
                if known and known.stored["zip_data"]
                else method,
                "format": "mds",
                "version": 2,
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
    if merged and merged.is_merged:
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
