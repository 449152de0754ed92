"""The most that tokshard takes of each thing. Past it, a job is refused before its costly part."""

from typing import NamedTuple

from tokshard.core.errors import UnreadableError

_MIB = 1 << 20


class Limit(NamedTuple):
    most: int
    unit: str
    scope: str
    remedy: str

    @property
    def amount(self) -> str:
        if self.unit == "bytes" and self.most % _MIB == 0:
            return f"{self.most // _MIB:,} MiB"
        return f"{self.most:,} {self.unit}"

    def require(self, path: str, count: int) -> None:
        if count > self.most:
            cause = f"is above the limit of {self.amount} for {self.scope}"
            raise UnreadableError(path, cause, self.remedy)


_CHECK = "check that this is the right file"

FILES = Limit(
    2_000_000, "files", "one set of paths", "check the path, or scan the set in several parts"
)
CONFIG_BYTES = Limit(
    16 * _MIB, "bytes", "a config", f"{_CHECK}; many paths belong in a list, named with from ="
)
LIST_BYTES = Limit(
    256 * _MIB, "bytes", "a path list", f"{_CHECK}; a list may name folders and globs"
)
MANIFEST_BYTES = Limit(
    1024 * _MIB, "bytes", "a manifest", f"{_CHECK}; record a larger set in several parts"
)
BASELINE_BYTES = Limit(1024 * _MIB, "bytes", "a baseline", _CHECK)
TOKENIZER_BYTES = Limit(128 * _MIB, "bytes", "a tokenizer's or model's file", _CHECK)
TOKENIZER_IDS = Limit(1 << 24, "ids", "a tokenizer", f"{_CHECK}, or pass the size with --vocab")
INDEX_PAGE_BYTES = Limit(
    256 * _MIB, "bytes", "a web server's index page", "name the shards with --from"
)
URL_DEPTH = Limit(
    32, "levels", "the folders below a URL", "remove the link that makes a loop of folders"
)
DESCRIPTION_BYTES = Limit(
    256 * _MIB,
    "bytes",
    "a description in a sample cache",
    "delete this cache, and Megatron will build it again",
)
TABLE_ROWS = Limit(
    100_000_000, "rows", "a .csv.gz table of documents", "write the set again in smaller shards"
)
INFLATED_BYTES = Limit(
    1024 * _MIB,
    "bytes",
    "a compressed shard, once it is unpacked",
    f"{_CHECK}; if it is, unpack it beside the original",
)
DECODED_BYTES = Limit(
    2048 * _MIB,
    "bytes",
    "a column of one row group or compressed batch, once it is decoded",
    "write the table again with smaller row groups",
)
PATTERN_BYTES = Limit(1 << 16, "bytes", "one pattern", "look for a part of it")
NEEDLE_BYTES = Limit(
    128 * _MIB,
    "bytes",
    "the patterns or benchmarks of one search",
    "search for them in several parts",
)
INVENTORY_BYTES = Limit(256 * _MIB, "bytes", "an index.json or state.json", _CHECK)
# A document's hash is kept with 32 bits of its number.
HASHED_DOCUMENTS = Limit(
    (1 << 32) - 1,
    "documents",
    "a shard whose documents are compared",
    "split it first with tokshard convert --shard-tokens",
)
WRITTEN_SHARDS = Limit(1_000_000, "shards", "one conversion", "raise --shard-tokens")
REPLAYED_ROWS = Limit(
    1 << 33, "rows", "a run that is replayed", "check the step and the batch size"
)
REPLAYED_EPOCHS = Limit(
    100_000, "epochs", "a run that is replayed", "check the step, and that all shards are named"
)
TRIAGED_ROWS = Limit(1 << 20, "rows", "one call of triage", "ask for fewer steps or tokens")
SHOWN_DOCUMENTS = Limit(
    10_000, "documents", "one call of show", "ask for fewer, or read them with tokshard.open"
)
