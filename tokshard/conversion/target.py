"""What a conversion is to write, and under which names."""

import os
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tokshard.core.delimiter import Position
from tokshard.core.dtypes import TokenType
from tokshard.core.errors import TokshardError
from tokshard.core.names import HELD_OUT, splits_named, words_of
from tokshard.core.options import token_count, whole_number
from tokshard.core.shard import Traits
from tokshard.core.wording import unknown
from tokshard.formats.base import Rewriting
from tokshard.formats.detect import TARGETS, find_format
from tokshard.formats.jsonl import TEXT_FORMAT
from tokshard.formats.names import stem_of
from tokshard.storage.paths import abspath
from tokshard.trainers.loaders import find_trainer

_SPLITS = {"train": "train", "test": "test"} | dict.fromkeys(("val", "valid", "validation"), "val")


class Target(NamedTuple):
    traits: Traits
    suffix: str
    rewriting: Rewriting
    shard_tokens: int | None
    name: str | None
    dtype: TokenType | None
    position: Position | Literal["keep"] | None
    seed: int | None
    dedup: bool
    exclude: list[str]  # paths, whose documents are left out
    drop: list[str]  # lists of places, likewise

    @property
    def is_text(self) -> bool:
        return self.traits == TEXT_FORMAT.traits

    @property
    def is_indexed(self) -> bool:
        return self.rewriting.holds_rows or self.rewriting.index_writer is not None


class Label(NamedTuple):
    """The name of a series of the result. Sources with the same one are merged."""

    usual: str
    apart: str  # with every hint of a split, for where the usual one would merge two


def parse_target(
    *,
    to: str,
    shard_tokens: int | str | None,
    name: str | None,
    to_dtype: str | None,
    eot_position: str | None,
    shuffle: int | None,
    dedup: bool,
    exclude: Iterable[str],
    drop: Iterable[str],
    trainer: str | None,
) -> Target:
    """`trainer` is one that was given as a flag. That of a config may describe the sources."""
    format = TEXT_FORMAT if to == TEXT_FORMAT.traits.name else find_format(to)
    if format.rewriting is None or not format.is_target:
        raise TokshardError(
            f"convert reads {to}, but does not write it; choose from {', '.join(TARGETS)}"
        )
    if trainer is not None and (wanted := find_trainer(trainer).format) != to:
        raise TokshardError(f"--trainer {trainer} does not read {to}; pass --to {wanted}")
    rewriting = format.rewriting()
    if format is TEXT_FORMAT and (to_dtype or eot_position):
        raise TokshardError(f"{to} holds text, so --to-dtype and --eot-position do not apply")
    if not rewriting.converts_masks:
        rewriting = rewriting._replace(mask_writer=None)
    types = {dtype.name: dtype for dtype in rewriting.types}
    if to_dtype is not None and str(to_dtype) not in types:
        raise TokshardError(f"{to} holds {', '.join(types)}, and not {to_dtype}")
    if eot_position not in (None, "start", "end", "keep"):
        raise TokshardError(unknown("eot-position", eot_position, ("start", "end", "keep")))
    if name is not None and not re.fullmatch(r"[^./\0][^/\0]*", name):
        raise TokshardError(
            f"the name {name!r} must be a plain file name; pass the folder as --out"
        )
    if shuffle is not None and eot_position == "keep":
        raise TokshardError("--eot-position keep leaves the stream as it is, so it cannot shuffle")
    return Target(
        format.traits,
        format.naming.suffix,
        rewriting,
        token_count("shard-tokens", shard_tokens, rewriting.most_tokens or 2**62)
        or rewriting.shard_tokens,
        name,
        None if to_dtype is None else types[str(to_dtype)],
        eot_position,  # type: ignore[arg-type]
        None if shuffle is None else whole_number("shuffle", shuffle, 0, 2**64 - 1),
        dedup,
        [*exclude],
        [*drop],
    )


def label_of(path: str, top: str, target: Target, *, numbered: bool, split: str | None) -> Label:
    """`top` holds the set. `split` is one that the set itself declares, under any name."""
    folder, stem = os.path.split(stem_of(abspath(path)))
    if numbered:
        stem = re.sub(r"[._-]?[0-9]+(-of-[0-9]+)?(?=[^0-9]*$)", "", stem)
    words = re.split(r"([._-]+)", stem)
    stem = "".join(word for word in words if word.lower() not in _SPLITS)
    if not target.is_indexed:  # this ending announces an index
        stem = re.sub(r"_(document|sentence)[._-]*$", "", stem)
    stem = re.sub(r"([._-])[._-]+", r"\1", stem).strip("._-")
    name = target.name or stem or os.path.basename(folder).lstrip(".") or "data"
    if split and split.lower() not in {"train", "training", *HELD_OUT}:
        return Label(f"{name}_{split}", f"{name}_{split}")

    def with_splits(*splits: str) -> str:
        said = words_of(name) if target.name is None else ()
        return "_".join([name, *(each for each in dict.fromkeys(splits) if each not in said)])

    # Within a longer name, as in dev_docs and unit_test, such a word may only be the subject.
    wholes = map(str.lower, (words[-1], *reversed(os.path.relpath(folder, top).split("/"))))
    whole = next((word for word in wholes if word in {"train", "training", *HELD_OUT}), "train")
    if stated := next(filter(None, (_SPLITS.get(word.lower()) for word in words)), None):
        usual = f"{name}_{stated}"
    elif whole in HELD_OUT:
        usual = with_splits(_SPLITS.get(whole, whole))
    else:
        usual = f"{name}_train" if target.rewriting.shard_tokens else name
    hints = [_SPLITS.get(word, word) for word in splits_named(path, top)]
    return Label(usual, usual if set(hints) <= {"train"} else with_splits(*hints))


def file_name(label: str, number: int, target: Target) -> str:
    return (f"{label}_{number:06}" if target.shard_tokens else label) + target.suffix
