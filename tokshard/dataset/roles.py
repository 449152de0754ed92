"""What a shard is for: validation, or labels that run row by row beside their inputs."""

import os
import re
from collections.abc import Collection, Iterator, Sequence

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.dataset.discovery import natural_order
from tokshard.dataset.model import Series
from tokshard.dataset.roots import common_folder

_LABEL_WORDS = (
    "labels",
    "label",
    "targets",
    "target",
    "loss_mask",
    "attention_mask",
    "masks",
    "mask",
)
_INPUT_WORDS = ("input_ids", "inputs", "input", "text", "tokens", "ids", "data")
_PART_STEP_BYTES = 1 << 20  # a part that is full has a round size
# The two sides of a translation set, such as train.de-en.de.bin and train.de-en.en.bin.
_LANGUAGE_PAIR = r".*\.(?P<source>\w+)-(?P<target>\w+)\.(?P<own>(?P=source)|(?P=target))\.bin"


def label_pairs(paths: Collection[str], settings: Settings) -> dict[str, str]:
    """From labels to inputs: by name, or with `--labels`, in order if they are as many."""
    labels = [path for path in paths if settings.holds_labels(path)]
    inputs = dict.fromkeys(path for path in paths if not settings.holds_labels(path))
    pairs = {}
    for path in labels:
        if partner := next(filter(inputs.__contains__, _as_inputs(path)), None):
            pairs[path] = partner
    taken = set(pairs.values())
    lone_labels = sorted((path for path in labels if path not in pairs), key=natural_order)
    lone_inputs = sorted((path for path in inputs if path not in taken), key=natural_order)
    if settings.label_globs and len(inputs) == 1:
        lone_inputs = [*inputs] * len(lone_labels)
    if settings.label_globs and len(lone_labels) == len(lone_inputs):
        pairs |= zip(lone_labels, lone_inputs, strict=True)
    return pairs


def parallel_names(path: str) -> Iterator[str]:
    """What a shard beside this one could be called, if it ran parallel to it."""
    yield from _as_inputs(path)
    yield from _replaced(path, _INPUT_WORDS, _LABEL_WORDS)
    stem, suffix = os.path.splitext(path)
    yield from (f"{stem}{mark}{word}{suffix}" for mark in "_.-" for word in _LABEL_WORDS)
    if match := re.fullmatch(_LANGUAGE_PAIR, path):
        language = match["target"] if match["own"] == match["source"] else match["source"]
        yield f"{path[: match.start('own')]}{language}.bin"


def _as_inputs(path: str) -> Iterator[str]:
    yield from _replaced(path, _LABEL_WORDS, _INPUT_WORDS)
    # As in train.bin beside train_labels.bin.
    yield from _replaced(path, [mark + word for mark in "_.-" for word in _LABEL_WORDS], [""])


def _replaced(path: str, words: Collection[str], others: Collection[str]) -> Iterator[str]:
    for match in reversed([*re.finditer("|".join(map(re.escape, words)), path, re.IGNORECASE)]):
        yield from (path[: match.start()] + other + path[match.end() :] for other in others)


def cut_rows(shard: Shard, *, is_last: bool) -> tuple[int, ...]:
    """The rows that may be parts of chats: OLMo's fine-tuning sets are cut at any token."""
    numbers = re.findall(r"\d+", os.path.basename(shard.path))
    follows = bool(numbers and numbers[-1].strip("0"))
    goes_on = not is_last or shard.byte_count % _PART_STEP_BYTES == 0
    last_row = shard.index.sequence_count - 1 if shard.index else 0
    return (*([0] if follows else []), *([last_row] if goes_on else []))


def held_out(series: Sequence[Series]) -> list[bool]:
    """For each shard that was read, whether it is for validation."""
    paths = [(member.shard.path, each.settings) for each in series for member in each.evidence]
    top = common_folder([path for path, _ in paths] or ["."], ())
    return [settings.is_validation(path, top) for path, settings in paths]
