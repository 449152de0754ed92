"""The files that `save_to_disk` writes beside its data (datasets/arrow_dataset.py).

state.json lists a data set's files, and dataset_dict.json the splits of a DatasetDict.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tokshard.core.shard import Shard
from tokshard.formats.common.inventory import Inventory, Listed, folder_above, require_keys
from tokshard.storage.paths import abspath, is_offered

SUFFIX = ".arrow"
_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"
_DATA_NAME = r"data-[0-9]{5,}-of-[0-9]{5,}\.arrow"
_KEYS = (
    *("_fingerprint", "_split", "_output_all_columns"),
    *("_format_columns", "_format_kwargs", "_format_type"),
)


class _State(Inventory):
    LOADER = "load_from_disk"
    WHY_MISSING = "it is written last, so save_to_disk may not have finished"
    CAN_BE_REBUILT = False  # nothing else says how the data set was formatted

    def parse(self, document: Any) -> Iterator[Listed]:
        require_keys(document, _KEYS)
        return (Listed(each["filename"], each) for each in document["_data_files"])

    def leaves_out(self, name: str) -> bool:
        return is_a_cache(os.path.join(self.folder, name))

    def is_of_another_run(self, name: str) -> bool:
        totals = {each.rpartition("-of-")[2] for each in self.by_name}
        return bool(re.fullmatch(_DATA_NAME, name)) and name.rpartition("-of-")[2] not in totals

    def entry_for(self, name: str, content: str, shard: Shard) -> Any:
        return {"filename": name}

    def document_with(self, entries: list[Any], shards: Sequence[Shard]) -> bytes:
        # `map` finds its caches by the fingerprint, and would serve the old rows from them.
        changed = {"_data_files": entries, "_fingerprint": os.urandom(8).hex()}
        return json.dumps(self.document | changed, indent=2, sort_keys=True).encode()


class _DatasetInfo(Inventory):
    LOADER, WHY_MISSING = _State.LOADER, _State.WHY_MISSING
    CONTENT = "the description of this data set"
    LISTS_SHARDS = CAN_BE_REBUILT = False

    def parse(self, document: Any) -> Iterator[Listed]:
        if not isinstance(document, dict):
            raise TypeError("it is no JSON object")
        return iter(())


class _Splits(Inventory):
    LOADER = _State.LOADER
    CONTENT = "the list of this data set's splits"
    LISTS_SHARDS = CAN_BE_REBUILT = False

    def parse(self, document: Any) -> Iterator[Listed]:
        for split in document["splits"]:
            state = _State.read(os.path.join(self.folder, split, _STATE))
            # No shard leads to the state of a split that has lost them all.
            is_bare = not any(is_offered(os.path.join(state.folder, n)) for n in state.by_name)
            for name in [*state.by_name] if is_bare and state.entries else [_STATE]:
                yield Listed(f"{split}/{name}", split)

    def split_in(self, folder: str) -> str | None:
        name = os.path.basename(abspath(folder))
        return name if any(each.stored == name for each in self.entries) else None


def is_a_cache(path: str) -> bool:
    """`map` keeps its results beside the data set that it started from."""
    folder, name = os.path.split(path)
    if not name.startswith("cache-"):
        return False
    state = _State.read(os.path.join(folder, _STATE))
    return state.document is not None and name not in state.by_name


def inventories(folder: str, names: Sequence[str]) -> Iterator[Inventory]:
    state = _State.read(os.path.join(folder, _STATE))
    if state.state or any(re.fullmatch(_DATA_NAME, name) for name in names):
        yield state
        info = _DatasetInfo.read(os.path.join(folder, _INFO))
        yield from [info] if state.state or info.state else []
    if (above := folder_above(folder)) is not None:
        splits = _Splits.read(os.path.join(above, _SPLITS))
        yield from [splits] if splits.state else []
