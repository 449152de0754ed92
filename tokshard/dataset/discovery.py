"""From what the user typed to the files that stand for shards."""

import functools
import glob
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from tokshard.core import limits
from tokshard.core.errors import RefusedError, UnreadableError
from tokshard.core.urls import is_url
from tokshard.formats.names import SUFFIXES, companions, file_of_prefix, is_candidate, token_file
from tokshard.storage.call import thread_pool
from tokshard.storage.local import unreadable
from tokshard.storage.paths import isdir, lexists, listdir, realpath
from tokshard.storage.system import folded

_LOOKUPS = 16
_SAMPLED_NAMES = 1000
_NUMBERS = re.compile("([0-9]+)")


@dataclass
class Discovery:
    files: list[str] = field(default_factory=list)
    # Folders and globs, with the files that each gave, to notice one that gives no shard.
    searches: dict[str, list[str]] = field(default_factory=dict)
    second_names: dict[str, str] = field(default_factory=dict)  # each to its name in `files`
    walked: list[str] = field(default_factory=list)
    failures: list[UnreadableError] = field(default_factory=list)

    @property
    def folders(self) -> list[str]:
        """All that were looked into, each once. In mid-repair, one may hold none of its shards."""
        paths = (*self.files, *(failure.path for failure in self.failures))
        heads = dict.fromkeys(path[: path.rfind("/") + 1] for path in paths)
        spellings = dict.fromkeys([*map(os.path.dirname, heads), *self.walked])
        by_real_path: dict[str, str] = {}
        for folder in spellings:
            if os.path.isdir(folder or "."):
                by_real_path.setdefault(os.path.realpath(folder), folder)
        return list(by_real_path.values())


class _AtUrl(NamedTuple):
    named: str | None  # the file, if the URL is not a folder or a glob
    files: list[str]
    failures: list[UnreadableError]


def discover(arguments: Iterable[str]) -> Discovery:
    found, identities = Discovery(), _Identities()
    arguments = dict.fromkeys(arguments)
    at_urls = _at_urls([*filter(is_url, arguments)])
    for argument in arguments:
        if argument in at_urls:
            file, files, failures = at_urls[argument]
            limits.FILES.require(argument, len(files))
            found.failures += failures
        elif file := identities.regular_file(argument) or _one_file(argument):
            files = [file]
        else:
            failed_before = len(found.failures)
            files = _at_most(argument, _search(argument, found, identities))
            if not files and len(found.failures) == failed_before:
                found.failures.append(_nothing_at(argument))
        files = [*map(identities.first_name, files)]
        limits.FILES.require(argument, len(identities.first_names))
        if files and not file:
            found.searches[argument] = files
    found.files, found.second_names = list(identities.first_names), identities.second_names
    return found


def files_at(arguments: Iterable[str]) -> list[str]:
    """Raises if any of them leads nowhere."""
    found = discover(arguments)
    for failure in found.failures:
        raise failure
    return found.files


class _Identities:
    """Tells which paths are one shard, with no look at the disk for most of them."""

    def __init__(self) -> None:
        self.first_names: dict[str, None] = {}  # in order
        self.second_names: dict[str, str] = {}
        self.unlinked: set[str] = set()  # known not to be symbolic links
        self._by_place: dict[str, str] = {}
        self._by_files: dict[tuple[object, ...], str] = {}
        self.real_folders: dict[str, str] = {}
        # One look at each file, since a FUSE driver may give it another number at the next.
        self._files_of = functools.cache(functools.partial(_files_of, functools.cache(_status)))

    def real_folder(self, folder: str) -> str:
        if folder not in self.real_folders:
            self.real_folders[folder] = os.path.realpath(folder)
        return self.real_folders[folder]

    def regular_file(self, path: str) -> str | None:
        """What `_one_file` gives for most paths, at one look."""
        if not ((status := _status(path)) and stat.S_ISREG(status.st_mode)):
            return None
        self.unlinked.add(path)
        return token_file(path)

    def first_name(self, path: str) -> str:
        if path not in self.first_names and not is_url(path):
            rival = self._by_place.setdefault(folded(self._place(path)), path)
            if rival != path:
                self._by_files.setdefault(self._files_of(rival), rival)
                if (first := self._by_files.setdefault(self._files_of(path), path)) != path:
                    self.second_names[path], path = first, first
        self.first_names[path] = None
        return path

    def _place(self, path: str) -> str:
        if path not in self.unlinked and os.path.islink(path):
            return os.path.realpath(path)
        head, slash, name = path.rpartition("/")
        return f"{self.real_folder(head or slash).rstrip('/')}/{name}"


def _files_of(status_of: Callable[[str], os.stat_result | None], path: str) -> tuple[object, ...]:
    """Two pairs may share their tokens and differ in their index, so companions count."""
    places = map(os.path.realpath, (path, *filter(os.path.lexists, companions(path))))
    statuses = ((folded(place), status_of(place)) for place in places)
    return tuple((place, status and (status.st_dev, status.st_ino)) for place, status in statuses)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (OSError, ValueError):
        return None


def real_path(path: str) -> str:
    """Of the folder only: a shard that is a link is replaced where the link is."""
    folder, name = os.path.split(path)
    return os.path.join(realpath(folder), name)


def natural_order(path: str) -> list[str | int]:
    """So that shard 10 follows shard 9."""
    parts: list[Any] = _NUMBERS.split(path)
    parts[1::2] = map(int, parts[1::2])
    return parts


def _one_file(path: str, *, may_be_prefix: bool = True) -> str | None:
    if lexists(path) and not isdir(path):
        return token_file(path)
    # A prefix wins over the folder of that name, in which Megatron keeps its cache.
    prefix = path.rstrip("/")
    file = file_of_prefix(prefix) if os.path.basename(prefix) and not _is_host(prefix) else None
    if file and isdir(path) and (path != prefix or not may_be_prefix):
        return file if any(map(lexists, companions(file))) else None
    return file


def _at_most(argument: str, files: Iterable[str]) -> list[str]:
    """Stops the search as soon as it has found too many."""
    first = list(islice(files, limits.FILES.most + 1))
    limits.FILES.require(argument, len(first))
    return first


def _search(argument: str, found: Discovery, identities: _Identities) -> Iterator[str]:
    is_folder = os.path.isdir(argument)
    matches = [argument] if is_folder else _at_most(argument, _glob(argument, identities))
    visited: set[str] = set()
    for match in sorted(matches, key=natural_order):
        if file := identities.regular_file(match) or _one_file(match, may_be_prefix=False):
            yield file
            continue
        for folder, files in _walk(match, identities, visited, found.failures):
            found.walked.append(folder)
            identities.unlinked.update(each.path for each in files if not each.is_symlink())
            yield from (token_file(each.path) for each in sorted(files, key=_by_name))


def _glob(pattern: str, identities: _Identities) -> Iterator[str]:
    """The library's `**` follows loops of links, and takes exponential time over two of them."""
    if not (stars := re.search(r"(?<![^/])\*\*(/+|$)", pattern)):
        with suppress(ValueError):  # a character that no name can hold
            yield from glob.iglob(pattern)
        return
    above, below = pattern[: stars.start()], pattern[stars.end() :] if stars[1] else "*"
    visited: set[str] = set()
    for top in _glob(above, identities) if above else [""]:
        if top and not stars[1]:
            yield top
        for folder, _ in _walk(top, identities, visited, []):
            yield from _glob(os.path.join(glob.escape(folder), below), identities)


def _walk(
    top: str, identities: _Identities, visited: set[str], failures: list[UnreadableError]
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder once, with its files that may be shards. `os.walk` forgets which are links."""
    waiting = [top]
    while waiting:
        if (real := identities.real_folder(folder := waiting.pop())) in visited:
            continue
        visited.add(real)
        subfolders, files = [], []
        try:
            with os.scandir(folder or ".") as entries:
                for entry in entries:
                    if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                        if entry.name[0] != ".":
                            subfolders.append(entry)
                    elif is_candidate(entry.name):
                        files.append(entry)
        except OSError as error:
            failures.append(unreadable(folder, error))
            continue
        yield folder, files
        for entry in sorted(subfolders, key=_by_name, reverse=True):
            waiting.append(path := os.path.join(folder, entry.name))
            if not entry.is_symlink():
                identities.real_folders[path] = os.path.join(real, entry.name)


def _by_name(entry: os.DirEntry[str]) -> list[str | int]:
    return natural_order(entry.name)


def _is_host(path: str) -> bool:
    """With a suffix, its name would be that of another bucket or host."""
    return is_url(path) and path.count("/") < 3


def _at_urls(urls: list[str]) -> dict[str, _AtUrl]:
    """Side by side, since each takes a few requests."""
    if len(urls) < 2:
        return {url: _at_url(url) for url in urls}
    pool = thread_pool(_LOOKUPS, "tokshard-look")
    try:
        return dict(zip(urls, pool.map(_at_url, urls), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)


def _at_url(url: str) -> _AtUrl:
    from tokshard.storage.remote import search

    files: list[str] = []
    try:
        matches = sorted(search.glob(url), key=natural_order) if search.has_wildcard(url) else []
        if not matches and (file := _one_object(url)):
            return _AtUrl(file, [file], [])
        for match in matches or filter(isdir, [url]):
            if matches and (file := _one_file(match, may_be_prefix=False)):
                files.append(file)
            else:
                inside = search.walk(match, natural_order, depth=1 if matches else 0)
                shards = (token_file(each) for each in inside if is_candidate(each))
                files += islice(shards, limits.FILES.most + 1)  # a failure keeps those before it
            if len(files) > limits.FILES.most:
                break
        return _AtUrl(None, files, [] if files else [_nothing_at(url)])
    except UnreadableError as error:
        return _AtUrl(None, files, [error])


def _one_object(url: str) -> str | None:
    try:
        return _one_file(url)
    except RefusedError:  # access may end at the folder, and not reach the names beside it
        if listdir(url):
            return None
        raise


def _no_shard_in(folder: str) -> UnreadableError:
    cause = f"the folder holds no {', '.join(SUFFIXES)} file"
    if is_url(folder):
        names: Iterable[str] = listdir(folder)
    else:
        names = (name for _, _, files in os.walk(folder) for name in files)
    suffixes = Counter(os.path.splitext(name)[1] for name in islice(names, _SAMPLED_NAMES))
    if not (kinds := [suffix for suffix, _ in suffixes.most_common(3) if suffix]):
        return UnreadableError(folder, cause, "check the path, and that the volume is mounted")
    advice = "check the path; if those hold bare tokens, name them with a glob"
    return UnreadableError(folder, f"{cause}, but {' and '.join(kinds)} files", advice)


def _nothing_at(argument: str) -> UnreadableError:
    from tokshard.core import slips

    if isdir(argument):
        return _no_shard_in(argument)
    remedy = slips.in_path(argument)
    if re.search(r"[*?[]", argument):
        advice = remedy or "check the pattern and the working folder"
        return UnreadableError(argument, "matches nothing", advice)
    try:
        os.lstat(argument)
    except PermissionError as error:
        return unreadable(argument, error)
    except (OSError, ValueError):
        pass
    advice = remedy or "check the path"
    return UnreadableError(argument, "no such file, folder or Megatron prefix", advice)
