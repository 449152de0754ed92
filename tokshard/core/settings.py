"""What the user stated, checked once."""

import operator
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from tokshard.core.catalogue import find_rule
from tokshard.core.dtypes import INT64, TOKEN_TYPES, UINT64, TokenType
from tokshard.core.errors import TokshardError
from tokshard.core.names import is_held_out, matches
from tokshard.core.vocabulary import Model, Tokenizer
from tokshard.core.wording import unknown

MAX_JOBS = 1024
IGNORE_INDEX = -100  # PyTorch's mark for a label that adds no loss
_EMBEDDING_PADDING = 1024  # the most rows that are usually added to make a round size
_LABELS = re.compile(r"(?<!un)label(?!l?ed)", re.IGNORECASE)
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9, "t": 10**12}

StrPath = str | os.PathLike[str]
VocabSource = Literal["stated", "tokenizer", "model"]


@dataclass(frozen=True)
class Settings:
    """For one source. None and empty values mean that nothing was stated."""

    stated_vocab: int | None = None
    eot: int | Literal["none"] | None = None
    bos: int | None = None
    stated_pad: int | None = None
    allowed_ids: frozenset[int] = frozenset()
    tokenizer: Tokenizer | None = None
    model: Model | None = None
    max_len: int | None = None
    trainer: str | None = None
    run_dir: str | None = None
    data_cache: str | None = None
    split: tuple[float, ...] | None = None
    min_shard_tokens: int | None = None
    label_globs: tuple[str, ...] = ()
    val_globs: tuple[str, ...] = ()
    expect_shards: int | None = None
    expect_tokens: range | None = None
    format: str | None = None
    dtype: TokenType | None = None
    quick: bool = False
    deep: bool = False
    strict: bool = False
    ignored_rules: frozenset[str] = frozenset()
    ignored_by_glob: tuple[tuple[str, frozenset[str]], ...] = ()
    jobs: int | None = None
    # Not stated, but needed by something that is.
    hashes_blocks: bool = False
    measures_lengths: bool = False

    @cached_property
    def _limit(self) -> tuple[int | None, VocabSource]:
        if self.stated_vocab or not (self.tokenizer or self.model):
            return self.stated_vocab, "stated"
        size = self.tokenizer.size if self.tokenizer else 0
        rows = self.model.rows if self.model else 0
        return (rows, "model") if rows > size else (size, "tokenizer")

    @property
    def vocab(self) -> int | None:
        """The ids that tokenizer or model knows. Those that only one knows have their own rules."""
        return self._limit[0]

    @property
    def vocab_source(self) -> VocabSource:
        return self._limit[1]

    @property
    def written_ids(self) -> int | None:
        """How many ids a writer must have had room for, without an embedding's padding."""
        if self.vocab is None or self.vocab_source != "model":
            return self.vocab
        return self.tokenizer.size if self.tokenizer else max(self.vocab - _EMBEDDING_PADDING, 1)

    @property
    def pad(self) -> int | None:
        if self.stated_pad is None and self.tokenizer:
            return self.tokenizer.pad
        return self.stated_pad

    @property
    def padding(self) -> frozenset[int]:
        """The ids that may follow a document's end."""
        return self.allowed_ids if self.pad is None else self.allowed_ids | {self.pad}

    def holds_labels(self, path: str) -> bool:
        is_named_so = "label" in path.lower() and _LABELS.search(os.path.basename(path))
        return bool(is_named_so or (self.label_globs and matches(path, self.label_globs)))

    def is_validation(self, path: str, top: str) -> bool:
        """`top` is the folder that holds the whole set."""
        return matches(path, self.val_globs) if self.val_globs else is_held_out(path, top)

    def ignores(self, rule: str, path: str | None) -> bool:
        return rule in self.ignored_rules or any(
            rule in rules and path is not None and matches(path, [glob])
            for glob, rules in self.ignored_by_glob
        )

    def allowed_in(self, path: str) -> frozenset[int]:
        return self.allowed_ids | {IGNORE_INDEX} if self.holds_labels(path) else self.allowed_ids


def parse_settings(
    *,
    vocab: int | None = None,
    eot: int | Literal["none"] | None = None,
    bos: int | None = None,
    pad: int | None = None,
    allow_id: int | Iterable[int] = (),
    tokenizer: Tokenizer | None = None,
    model: Model | None = None,
    max_len: int | Literal["model"] | None = None,
    trainer: str | None = None,
    run_dir: StrPath | None = None,
    data_cache: StrPath | None = None,
    split: str | Iterable[float] | None = None,
    min_shard_tokens: int | str | None = None,
    labels: StrPath | Iterable[StrPath] = (),
    val: StrPath | Iterable[StrPath] = (),
    expect_shards: int | None = None,
    expect_tokens: int | str | None = None,
    format: str | None = None,
    dtype: str | None = None,
    quick: bool = False,
    deep: bool = False,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    per_file_ignores: Mapping[str, str | Iterable[str]] | None = None,
    jobs: int | None = None,
) -> Settings:
    """Settings from values under the names of the flags."""
    if dtype is not None and str(dtype) not in TOKEN_TYPES:
        raise TokshardError(unknown("dtype", dtype, TOKEN_TYPES))
    if quick and deep:
        raise TokshardError("--quick reads no tokens, and --deep reads more; give one of them")
    return Settings(
        stated_vocab=None if vocab is None else whole_number("vocab", vocab, 1, INT64.highest),
        eot=eot if eot is None or eot == "none" else _token_id("eot", eot),
        bos=None if bos is None else _token_id("bos", bos),
        stated_pad=None if pad is None else _token_id("pad", pad),
        allowed_ids=frozenset(_token_id("allow-id", value) for value in several(allow_id)),
        tokenizer=tokenizer,
        model=model,
        max_len=_max_len(max_len, model),
        trainer=trainer,
        run_dir=_folder("run-dir", run_dir),
        data_cache=_folder("data-cache", data_cache),
        split=None if split is None else parse_split(split),
        min_shard_tokens=token_count("min-shard-tokens", min_shard_tokens),
        label_globs=tuple(map(os.fsdecode, several(labels))),
        val_globs=tuple(map(os.fsdecode, several(val))),
        expect_shards=None
        if expect_shards is None
        else whole_number("expect-shards", expect_shards, 1, 2**62),
        expect_tokens=_expected_tokens(expect_tokens),
        format=format,
        dtype=None if dtype is None else TOKEN_TYPES[str(dtype)],
        quick=quick,
        strict=strict,
        deep=deep,
        ignored_rules=_ignorable(ignore),
        ignored_by_glob=tuple(
            (glob, _ignorable(rules)) for glob, rules in (per_file_ignores or {}).items()
        ),
        jobs=None if jobs is None else whole_number("jobs", jobs, 1, MAX_JOBS),
    )


def _ignorable(names: str | Iterable[str]) -> frozenset[str]:
    rules = frozenset(find_rule(name).name for name in several(names))
    for rule in rules & {"unreadable", "interrupted-repair"}:
        raise TokshardError(f"{rule} cannot be ignored; leave those paths out instead")
    return rules


def _expected_tokens(value: int | str | None) -> range | None:
    """10.3B is all that rounds to it."""
    if (count := token_count("expect-tokens", value)) is None:
        return None
    number, unit = str(value)[:-1], _UNITS.get(str(value)[-1].lower(), 1)
    half = unit // 10 ** len(number.partition(".")[2]) // 2
    return range(count - half, count + max(half, 1))


def _max_len(value: int | Literal["model"] | None, model: Model | None) -> int | None:
    if value != "model":
        return None if value is None else whole_number("max-len", value, 1, INT64.highest)
    if model is None:
        raise TokshardError("--max-len model needs --model; name it, or give a number")
    if model.positions is None:
        raise TokshardError(f"{model.name}: states no position limit; give --max-len a number")
    return model.positions


def _folder(name: str, path: StrPath | None) -> str | None:
    if path is not None and not os.path.isdir(path):
        raise TokshardError(f"{os.fsdecode(path)}: no such folder; check --{name}")
    return None if path is None else os.fsdecode(path)


def parse_split(value: str | Iterable[float]) -> tuple[float, ...]:
    """Three weights, as Megatron's --split."""
    words = re.split(r"[,/ ]+", value.strip()) if isinstance(value, str) else several(value)
    try:
        weights = [float(word) for word in words]
    except (TypeError, ValueError):
        weights = []
    if not (0 < sum(weights) < 1e300 and min(weights) >= 0 and len(weights) <= 3):
        raise TokshardError(f"split is up to three weights, as in 969,30,1, not {value!r}")
    return (*weights, 0.0, 0.0)[:3]


def token_count(name: str, value: int | str | None, highest: int = 2**62) -> int | None:
    """Also takes text such as 100M, 1.5B or 5,000."""
    if isinstance(value, str):
        # A decimal comma stays, to be refused: 10,3B is not 103B.
        text = re.sub("_|,(?![0-9]{1,2}[a-z]?$)", "", value.lower())
        if not (match := re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]+)?)([kmgbt]?)", text)):
            raise TokshardError(f"{name} is a count such as 100M or 5000, not {value!r}")
        value = round(float(match[1]) * _UNITS[match[2]])
    return None if value is None else whole_number(name, value, 1, highest)


def several(values: Any) -> Iterable[Any]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _token_id(name: str, value: Any) -> int:
    return whole_number(name, value, INT64.lowest, UINT64.highest)


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TokshardError(f"{name} must be a whole number, not {value!r}")
    if value < lowest:
        raise TokshardError(f"{name} must be at least {lowest}, not {value}")
    if value > highest:
        raise TokshardError(f"{name} must be at most {highest}, not {value}")
    return operator.index(value)
