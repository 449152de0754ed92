"""The three ways to store what is trained, as one: columns that run beside the ids.

A scan that finds its answer in the cache uses this too, so it does without NumPy.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from tokshard.core.dtypes import UINT8
from tokshard.core.settings import IGNORE_INDEX, Settings
from tokshard.core.shard import Extent, Shard
from tokshard.tokens.source import TokenSource

INPUTS, LABELS, MASK_FILE = "input_ids", "labels", "the loss mask"
ATTENTION, POSITIONS, EXAMPLE_LENGTHS = "attention_mask", "position_ids", "seq_lengths"
ASSISTANT_MASKS = "assistant_masks"
LOSS_MASKS = (ASSISTANT_MASKS, "completion_mask", MASK_FILE)

_WINDOWS, _WINDOW_BYTES = 16, 4096
_SHORT_PROMPT = bytes(8)


class Targets(NamedTuple):
    kind: Literal["table", "pair", "mask"]
    shard: Shard  # that findings are about: of a pair, the labels
    columns: Mapping[str, Shard]  # with `INPUTS`, except for labels that have none

    @classmethod
    def within(cls, shard: Shard) -> "Targets | None":
        """From its own columns or its mask file."""
        if shard.mask:
            flags = Extent(shard.mask, 0, min(shard.token_count, shard.mask.size))
            mask = Shard(shard.path, shard.traits, UINT8, extents=(flags,), index=shard.index)
            return cls("mask", shard, {INPUTS: shard, MASK_FILE: mask})
        columns = {name: each for name, each in shard.columns if each.index and each.dtype}
        return cls("table", shard, {INPUTS: shard, **columns}) if columns and shard.index else None

    @classmethod
    def of_pair(cls, labels: Shard, inputs: Shard | None) -> "Targets":
        return cls("pair", labels, {LABELS: labels} | ({INPUTS: inputs} if inputs else {}))

    @property
    def deciding(self) -> list[str]:
        """A token is trained if all these columns say so. As in TRL, labels overrule masks."""
        if LABELS in self.columns:
            return [LABELS]
        return [name for name in LOSS_MASKS if name in self.columns]

    @property
    def is_for_pretraining(self) -> bool:
        """Whether the columns alone show that every token is trained, and nothing is packed."""
        return self.columns.keys() <= {INPUTS, ATTENTION}

    @property
    def may_mask_any_text(self) -> bool:
        """datatrove masks ranges of pre-training text, and cuts its rows at any token."""
        return self.kind == "mask" and self.shard.traits.cuts_into_chunks

    def masking_ids(self, settings: Settings) -> list[int]:
        holds = self.columns[LABELS].token_type.holds
        return sorted(filter(holds, settings.allowed_ids | {IGNORE_INDEX}))

    def masks_little(self) -> bool:
        """From a sample of the mask file: less than any set of prompts and answers does."""
        with TokenSource.of(self.columns[MASK_FILE]) as source:
            step = max(source.size // _WINDOWS, _WINDOW_BYTES)
            sample = b"".join(source.read(at, _WINDOW_BYTES) for at in range(0, source.size, step))
        return 20 * len(_SHORT_PROMPT) * sample.count(_SHORT_PROMPT) < len(sample)
