"""Path lists for `--from`, as Megatron's --data-args-path and --per-split-data-args-path take."""

import os
import re
from collections.abc import Iterator
from itertools import islice

from tokshard.core import limits
from tokshard.core.errors import TokshardError
from tokshard.core.job import Blend
from tokshard.core.urls import is_url
from tokshard.formats.names import file_of_prefix

# In order: a comment, a word in quotes, a shell's mark for a continued line, and any other word.
_WORD = r"""#.*|"([^"]+)"(?!\S)|'([^']+)'(?!\S)|\\$|(\S+)"""
_MARKS = frozenset("#\"'\\")
_SHAPE = 'it should look like {"train": ["0.7", "a", "0.3", "b"], "valid": "c", "test": null}'


def read_blends(path: str) -> list[Blend]:
    """One list of paths, or one for each split."""
    text = _read(path)
    if re.search(r"^[ \t]*[{[]", text, re.MULTILINE):
        blends = [*_splits(path, text)]
    else:
        blends = [_plain(path, text)]
    paths = [entry for blend in blends for entry in blend.paths]
    limits.FILES.require(path, len(paths))
    # As a path, a comment mark of another language would send the scan over the whole machine.
    if marks := {"/", "//", "/*", "/**"}.intersection(paths):
        raise TokshardError(f"{path}: {min(marks)} is not a shard path; comments start with #")
    try:
        os.fsencode("".join(paths))
    except UnicodeEncodeError as error:  # JSON can spell half a character
        stray = ascii(error.object[error.start])
        raise TokshardError(f"{path}: no file name can hold {stray}; remove it") from error
    if not paths:
        raise TokshardError(
            f"{path}: the list is empty; put a shard, prefix or folder on each line"
        )
    return [blend._replace(paths=[*map(_from_home, blend.paths)]) for blend in blends]


def _read(path: str) -> str:
    """It may be a pipe, and its paths may hold any bytes."""
    from tokshard.storage.text import decode

    limit = limits.LIST_BYTES
    try:
        with open(path, "rb") as file:
            limit.require(path, os.fstat(file.fileno()).st_size)
            data = file.read(limit.most + 1)
    except OSError as error:
        raise TokshardError(f"{path}: {error.strerror}; check the path of the list") from error
    limit.require(path, len(data))
    # Lists that were joined have a byte-order mark each.
    return decode(path, data, "surrogateescape").replace("\n\ufeff", "\n")


def _plain(path: str, text: str) -> Blend:
    entries, is_one_a_line = list[str](), True
    for line in re.finditer(r"\S.*", text):
        words = _words(line[0].rstrip())
        if len(words) > 1 and words[0] == "*":  # as a glob, it would be the whole working folder
            raise TokshardError(f"{path}: a line begins with a bullet, *; remove the bullets")
        entries += words
        is_one_a_line &= len(words) < 2
        limits.FILES.require(path, len(entries) // 2)  # half may be weights
    return _weighted(path, entries, is_one_a_line=is_one_a_line)


def _words(line: str) -> list[str]:
    """A line may be one path with spaces, by itself or after its weight."""
    words = line.split(maxsplit=2)
    has_weight = len(words) > 1 and _is_number(words[0])
    if len(words) == 1 + has_weight:
        if _MARKS.isdisjoint(line):
            return words
    elif line[0] != "#":
        whole = line.split(maxsplit=int(has_weight))
        if _exists(whole[-1]):
            return whole
    found = filter(None, (word[1] or word[2] or word[3] for word in re.finditer(_WORD, line)))
    return list(islice(found, 2 * limits.FILES.most + 2))


def _splits(path: str, text: str) -> Iterator[Blend]:
    from tokshard.storage.text import parse_json

    splits = parse_json(path, text, _SHAPE, as_object=tuple)  # a dict would lose a repeated name
    if not isinstance(splits, tuple):
        raise TokshardError(f"{path}: not a JSON object; {_SHAPE}")
    for name, blend in splits:
        if isinstance(blend, str):
            yield _plain(path, blend)._replace(split_name=name)
        elif isinstance(blend, list) and all(type(each) in (str, int, float) for each in blend):
            yield _weighted(path, [str(each).strip() for each in blend])._replace(split_name=name)
        elif blend is not None:
            raise TokshardError(f"{path}: {name!r} is not a list of paths; {_SHAPE}")


def _weighted(path: str, blend: list[str], *, is_one_a_line: bool = False) -> Blend:
    weights, paths = blend[::2], blend[1::2]
    if len(weights) == len(paths) and all(map(_is_number, weights)):
        # Folders such as 2023 and 2024 look like weights.
        may_be_names = is_one_a_line or all(map(_is_number, paths))
        if may_be_names and all(map(_exists, weights)):
            return Blend(blend)
        return Blend(paths, [*map(float, weights)])
    for word in filter(re.compile(r"([0-9]*[.,])?[0-9]+%?").fullmatch, blend):
        if not _exists(word):
            raise TokshardError(
                f"{path}: {word} is neither a path nor a valid weight here; put a weight such as "
                "0.7 before every path, or before none"
            )
    return Blend(blend)


def _from_home(path: str) -> str:
    return os.path.expanduser(path) if path.startswith("~/") else path


def _exists(path: str) -> bool:
    path = _from_home(path)
    return not is_url(path) and bool(os.path.lexists(path) or file_of_prefix(path))


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
