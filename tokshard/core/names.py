"""What a shard's path says: its number, its split, and which globs it fits."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from tokshard.core.errors import TokshardError

# As Hugging Face names them, train-00003-of-00010 is shard 3.
_NUMBERED = re.compile(r"(.*?)([0-9]+)((?:-of-[0-9]+)?[^0-9]*)", re.DOTALL)
HELD_OUT = frozenset(("val", "valid", "validation", "dev", "eval", "test"))


class Numbered(NamedTuple):
    before: str
    digits: str
    after: str

    @property
    def number(self) -> int:
        return int(self.digits)

    @property
    def name(self) -> str:
        return "".join(self)

    def at(self, number: int) -> str:
        """The name of another shard of the series."""
        return (
            f"{self.before}{number:0{len(self.digits) * self.digits.startswith('0')}}{self.after}"
        )


class Glob(str):
    """One from a config file. It does not see the folders above that file."""

    folder = "."


def numbered(name: str) -> Numbered | None:
    match = _NUMBERED.fullmatch(name)
    return match and Numbered(*match.groups())


def words_of(name: str) -> set[str]:
    return set(re.split("[^a-z]+", name.lower()))


def splits_named(path: str, top: str) -> Iterator[str]:
    """By its name, and then by each folder up to `top`."""
    for name in reversed(os.path.relpath(path, top).split("/")):
        if splits := words_of(name) & {"train", "training", *HELD_OUT}:
            yield min(splits) if splits <= HELD_OUT else "train"


def is_held_out(path: str, top: str) -> bool:
    return next(splits_named(path, top), "train") != "train"


def matches(path: str, globs: Iterable[str]) -> bool:
    """Whether a glob fits the end of the path, of its Megatron prefix, or of one of its folders."""
    for glob in globs:
        text, folder = os.path.abspath(path), glob.folder if isinstance(glob, Glob) else "."
        if glob.startswith(("/", "../")):
            pattern = os.path.abspath(os.path.join(folder, glob))
        else:
            # So that *val* does not match every shard of a project named evaluation.
            text = text.removeprefix(os.path.join(os.path.abspath(folder), ""))
            text, pattern = f"/{text}", f"*/{os.path.normpath(glob)}"
        if any(fnmatch.fnmatchcase(text, pattern + rest) for rest in ("", ".bin", "/*")):
            return True
    return False


def as_typed_here(glob: str) -> str:
    """A config's glob as a flag, which starts from the working folder."""
    if not isinstance(glob, Glob) or glob.startswith("/"):
        return glob
    folder = os.path.abspath(glob.folder)
    if glob.startswith("../"):
        return os.path.normpath(os.path.join(folder, glob))
    # A flag does not see the folders between the config and here.
    is_below = os.getcwd().startswith(os.path.join(folder, ""))
    return f"{folder}*/{os.path.normpath(glob)}" if is_below else glob


def require_matches(name: str, globs: Iterable[str], paths: Collection[str]) -> None:
    for glob in globs:
        if paths and not any(matches(path, [glob]) for path in paths):
            raise TokshardError(f"--{name} {glob!r} matches none of the shards; check the pattern")
