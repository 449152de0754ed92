"""litdata's index.json. No chunk says what type its tokens have, or for which loader it is."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tokshard.core.dtypes import INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, TokenType
from tokshard.core.shard import Shard
from tokshard.formats.common.inventory import Inventory, Listed, require_keys
from tokshard.storage.paths import listdir

NAME = re.compile(r"(?s)(?:.*/)?chunk-(?P<rank>[0-9]+)-[0-9]+(?P<zstd>\.zstd[^./]*)?\.bin")
FRAMED_MAGIC = b"LDFZ01"
TOKENS_LOADER = "TokensLoader"
# From litdata/constants.py. A new index takes the first that fits, as litgpt's would have.
_TYPES = {
    **{
        f"no_header_tensor:{code}": dtype
        for code, dtype in {
            16: INT32,
            18: INT64,
            14: INT16,
            20: UINT16,
            11: UINT8,
            12: INT8,
            15: INT32,
            17: INT64,
            13: INT16,
        }.items()
    },
    **{
        f"no_header_numpy:{code}": dtype
        for code, dtype in enumerate((INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64))
    },
}
_ONE_LEAF = '[1, {"type": null, "context": null, "children_spec": []}]'


class ChunkList(Inventory):
    LOADER = "litdata"

    @property
    def config(self) -> dict[str, Any]:
        return self.document["config"] if self.document else {}

    @property
    def dtype(self) -> TokenType | None:
        """None unless each item is one array of integers."""
        formats = self.config.get("data_format") or []
        return _TYPES.get(formats[0]) if len(formats) == 1 else None

    def parse(self, document: Any) -> Iterator[Listed]:
        require_keys(config := document["config"], ("compression", "data_format", "data_spec"))
        formats = config["data_format"] or []
        if not (isinstance(formats, list) and all(isinstance(each, str) for each in formats)):
            raise TypeError("its data_format is not a list of names")
        for chunk in document["chunks"]:
            if (method := _compression_of(chunk["filename"])) not in (None, config["compression"]):
                raise ValueError(f"its compression is not {method}, which that of its chunks is")
            facts = {"bytes": chunk["chunk_bytes"], "items": chunk["chunk_size"]}
            if config.get("item_loader") != "PyTreeLoader":
                facts["tokens"] = chunk["dim"]
            yield Listed(chunk["filename"], chunk, facts, unpacked(chunk["filename"]))

    def why_missing(self) -> str:
        if any(re.fullmatch(r"[0-9]+[.-]index\.json", name) for name in listdir(self.folder)):
            return "only its workers' own are there, so optimize did not finish"
        return "optimize writes it last, so that may not have finished"

    def why_not_rebuilt(self, shards: Sequence[Shard]) -> str | None:
        if reason := next((each.why_read_only for each in shards if each.why_read_only), None):
            return reason
        are_alike = len({(each.dtype, each.decoder is None) for each in shards}) == 1
        return None if are_alike else "its chunks differ in their type or compression"

    def entry_for(self, name: str, content: str, shard: Shard) -> Any:
        facts = dict(shard.header)
        counts = {
            "chunk_bytes": facts["bytes"],
            "chunk_size": facts["items"],
            "dim": facts["tokens"],
        }
        known = self.by_name.get(name)
        return (known.stored if known else {"filename": name}) | counts

    def document_with(self, entries: list[Any], shards: Sequence[Shard]) -> bytes:
        # The loader's cache of downloaded chunks goes by this time.
        document = (self.document or {"config": _config_for(shards[0], entries)}) | {
            "chunks": entries
        }
        return json.dumps(document | {"updated_at": str(time.time())}, sort_keys=True).encode()


def read(folder: str) -> ChunkList:
    return ChunkList.read(os.path.join(folder, "index.json"))


def unpacked(path: str) -> str:
    """The name under which the loader unpacks a chunk."""
    match = NAME.fullmatch(path)
    return f"{path[: match.start('zstd')]}.bin" if match and match["zstd"] else path


def _compression_of(path: str) -> str | None:
    match = NAME.fullmatch(path)
    return match["zstd"][1:] if match and match["zstd"] else None


def _config_for(shard: Shard, entries: list[Any]) -> dict[str, Any]:
    return {
        "chunk_bytes": None,
        "chunk_size": max(entry["dim"] for entry in entries),
        "compression": _compression_of(shard.path),
        "data_format": [next(name for name, dtype in _TYPES.items() if dtype == shard.dtype)],
        "data_spec": _ONE_LEAF,
        "encryption": None,
        "item_loader": TOKENS_LOADER,
    }
