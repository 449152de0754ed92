"""The table of settings. Every flag, config key and library keyword for them comes from here."""

# ruff: noqa: RUF009  (`_setting` returns a dataclass field)
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Literal

from tokshard.core import options as kinds
from tokshard.core.dtypes import TokenType
from tokshard.core.errors import TokshardError
from tokshard.core.names import is_held_out, matches
from tokshard.core.options import Kind, Option, Scope
from tokshard.core.vocabulary import Model, Tokenizer

IGNORE_INDEX = -100  # PyTorch's mark for a label that adds no loss
_EMBEDDING_PADDING = 1024  # the most rows that are usually added to make a round size
_LABELS = re.compile(r"(?<!un)label(?!l?ed)", re.IGNORECASE)

VocabSource = Literal["stated", "tokenizer", "model"]

# The commands that take a setting. Each group holds the one before it.
_SCAN = ("scan",)
_CACHING = (*_SCAN, "manifest")
_CHECKING = (*_CACHING, "stats", "repair")
_JUDGING = (*_CHECKING, "convert")
_SEARCHING = ("grep", "diff")
_REPLAYING = ("show", "triage")
_READING = (*_JUDGING, *_REPLAYING, *_SEARCHING)
_ALL = (*_READING, "info")


def _setting(
    name: str, kind: Kind, commands: tuple[str, ...], help: str | None, **more: Any
) -> Any:
    default = kind.parse(name, {}) if kind.is_repeatable or dict in kind.types else None
    option = Option(name, kind, commands, help, **more)
    return field(default=False if kind is kinds.SWITCH else default, metadata={"option": option})


# For a setting under which the same tokens are read in the same way.
_judged = partial(_setting, changes_reading=False)
_depth = partial(_setting, scope=Scope.JOB)
_total, _of_job, _record = (
    partial(_judged, scope=s) for s in (Scope.TOTAL, Scope.JOB, Scope.RECORD)
)


def _of_run(name: str, kind: Kind, help: str) -> Any:
    """The shape of a training run. Its field has the same name."""
    return _of_job(name, kind, _REPLAYING, help)


@dataclass(frozen=True)
class Settings:
    """For one source, or for the whole job. None and empty values mean that nothing was stated."""

    stated_vocab: int | None = _setting(
        "vocab", kinds.COUNT, _READING, "Valid ids are 0 to N-1; 50257 for GPT-2."
    )
    tokenizer: Tokenizer | None = _setting(
        "tokenizer",
        kinds.NAME_OR_PATH,
        _READING,
        "A name such as gpt2, or a path. It supplies the vocabulary, markers and text.",
    )
    model: Model | None = _setting(
        "model",
        kinds.NAME_OR_PATH,
        _READING,
        "A Hugging Face name, or a path. It supplies embedding rows and positions.",
    )
    eot: int | Literal["none"] | None = _setting(
        "eot",
        kinds.ID_OR_NONE,
        _READING,
        "The document delimiter (EOT, EOD or EOS); by default inferred.",
    )
    bos: int | None = _setting(
        "bos", kinds.TOKEN_ID, _READING, "A second marker that opens documents."
    )
    stated_pad: int | None = _setting(
        "pad", kinds.TOKEN_ID, _READING, "The id that pads documents."
    )
    format: str | None = _setting("format", Kind("FORMAT"), _ALL, "Overrule detection.")
    dtype: TokenType | None = _setting("dtype", kinds.TOKEN_TYPE, _ALL, "The tokens' type.")
    column: str | None = _setting(
        "column", Kind("NAME"), _ALL, "A table's column of token ids; by default input_ids."
    )
    allowed_ids: frozenset[int] = _setting(
        "allow_id", kinds.TOKEN_ID.repeated(frozenset), _READING, "A legal marker, such as -100."
    )
    label_globs: tuple[str, ...] = _setting(
        "labels", kinds.GLOBS, _READING, "Shards of labels that run parallel to inputs."
    )
    max_len: int | None = _setting(
        "max_len", kinds.LENGTH, _CHECKING, "Each sequence goes to the model whole, and must fit."
    )
    trainer: str | None = _judged(
        "trainer", Kind("NAME"), _JUDGING, "Check that this trainer can load the set."
    )
    min_shard_tokens: int | None = _judged(
        "min_shard_tokens",
        kinds.TOKEN_COUNT,
        _JUDGING,
        "The fewest tokens that a shard must hold; for llm.c, ranks * B * T + 1.",
    )
    run_dir: str | None = _judged(
        "run_dir", kinds.EXISTING_FOLDER, (*_CHECKING, *_REPLAYING), "Where the trainer runs."
    )
    data_cache: str | None = _judged(
        "data_cache",
        kinds.EXISTING_FOLDER,
        (*_CHECKING, *_REPLAYING),
        "Megatron's --data-cache-path.",
    )
    split: tuple[float, ...] | None = _judged(
        "split", kinds.WEIGHTS, (*_CHECKING, *_REPLAYING), "Megatron's --split, such as 969,30,1."
    )
    val_globs: tuple[str, ...] = _judged(
        "val",
        kinds.GLOBS,
        (*_SCAN, "repair", *_REPLAYING),
        "The validation shards, if their names do not show it.",
    )
    benchmarks: tuple[str, ...] = _judged(
        "benchmark",
        kinds.FILE.repeated(),
        (*_SCAN, "repair"),
        "Texts that must not be in the data: JSON, CSV, Parquet, lines of text or shards.",
    )
    benchmark_fields: tuple[str, ...] = _judged(
        "benchmark_field",
        Kind("NAME").repeated(),
        (*_SCAN, "repair"),
        "The field of each item to look for.",
    )
    benchmark_coverage: float | None = _judged(
        "benchmark_coverage",
        kinds.SHARE,
        (*_SCAN, "repair"),
        "How much of an item one document must hold; by default 50%.",
    )
    expect_shards: int | None = _total(
        "expect_shards", kinds.COUNT, _JUDGING, "The shards that the set should have."
    )
    expect_tokens: range | None = _total(
        "expect_tokens",
        kinds.ROUNDED_COUNT,
        _JUDGING,
        "The tokens that it should have: exactly, or rounded, as 10.3B.",
    )
    ignored_rules: frozenset[str] = _judged(
        "ignore", kinds.RULE_NAMES, _JUDGING, "Skip this rule; tokshard rules lists them."
    )
    ignored_by_glob: tuple[tuple[str, frozenset[str]], ...] = _of_job(
        "per_file_ignores", kinds.RULES_BY_GLOB, _JUDGING, None
    )
    quick: bool = _depth("quick", kinds.SWITCH, _SCAN, "Check headers, sizes and indexes only.")
    deep: bool = _depth(
        "deep", kinds.SWITCH, _SCAN, "Add the costly rules: duplicates, leaks and frequencies."
    )
    strict: bool = _of_job(
        "strict", kinds.SWITCH, _SCAN, "Fail on warnings, and if the range is unchecked."
    )
    manifest: str | None = _record(
        "manifest", kinds.FILE, _SCAN, "Verify the set against a file that tokshard manifest wrote."
    )
    baseline: str | None = _record(
        "baseline", kinds.FILE, _SCAN, "An earlier JSON report; only findings that it lacks fail."
    )
    reports: tuple[str, ...] = _record(
        "report",
        kinds.FILE.repeated(),
        _SCAN,
        "Also write a .json, .xml (JUnit), .prom, .md or .html file.",
    )
    places: str | None = _record(
        "places",
        kinds.FILE,
        (*_SCAN, *_SEARCHING, "triage"),
        "Also write every place to this file, as JSON lines.",
    )
    scan_cache: str | None = _of_job(
        "scan_cache",
        kinds.FOLDER,
        _CACHING,
        "Cache results there, and read only what has changed.",
    )
    recheck_seconds: float | None = _of_job(
        "recheck",
        kinds.AGE,
        _CACHING,
        "With --scan-cache, also reread what was last read this long ago, such as 7d.",
    )
    jobs: int | None = _of_job(
        "jobs", kinds.THREADS, (*_JUDGING, *_SEARCHING), "Threads; by default, one a core."
    )
    # The library also takes a Dask client.
    scheduler: Any = _of_job(
        "scheduler",
        Kind("ADDRESS"),
        (*_CACHING, "stats", *_SEARCHING),
        "Read on a Dask cluster, such as tcp://node0:8786.",
    )
    loader: str | None = _of_run(
        "loader", Kind("NAME"), "Whose order to replay, by default Megatron's."
    )
    ranks: int | None = _of_run("ranks", kinds.ROWS, "The run's data-parallel ranks.")
    micro_batch: int | None = _of_run("micro_batch", kinds.ROWS, "The rows in a micro-batch.")
    seq_len: int | None = _of_run("seq_len", kinds.ROW_LENGTH, "The tokens in a row.")
    global_batch: int | None = _of_run("global_batch", kinds.ROWS, "The rows in a step.")
    seed: int | None = _of_run("seed", kinds.SEED, "The run's data seed; also for show --random.")
    train_samples: int | None = _of_run(
        "train_samples", kinds.COUNT, "Megatron: --train-samples, or --train-iters times the batch."
    )
    rampup_batch_size: tuple[int, ...] | None = _of_run(
        "rampup_batch_size", kinds.RAMPUP, "Megatron: as in the run."
    )
    decrease_batch_size_if_needed: bool = _of_run(
        "decrease_batch_size_if_needed", kinds.SWITCH, "Megatron: as in the run."
    )
    step_batch_size_schedule: tuple[tuple[int, int], ...] | None = _of_run(
        "step_batch_size_schedule", kinds.SCHEDULE, "Megatron: as in the run."
    )
    phase_transition_iterations: tuple[int, ...] | None = _of_run(
        "phase_transition_iterations", kinds.ITERATIONS, "Megatron: as in the run."
    )
    max_target_sequence_length: int | None = _of_run(
        "max_target_sequence_length", kinds.ROW_LENGTH, "OLMo-core: as in the run."
    )
    source_permutation_seed: int | None = _of_run(
        "source_permutation_seed", kinds.SEED, "OLMo-core: as in the run."
    )
    # Not stated, but needed by a command.
    records_hashes: bool = False
    measures_lengths: bool = False

    def without(self, *fields: str) -> "Settings":
        """As if these had not been stated."""
        return replace(self, **{name: getattr(_NOTHING_STATED, name) for name in fields})

    @property
    def hashes_blocks(self) -> bool:
        return bool(self.records_hashes or self.manifest or self.scan_cache)

    @property
    def looks_for_items(self) -> bool:
        """Those of a benchmark, or the validation documents."""
        return bool(self.benchmarks or (self.val_globs and self.deep and self.tokenizer))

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

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(self.model and self.model.is_encoder_decoder)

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


_NOTHING_STATED = Settings()
# By the field of `Settings`.
OPTIONS: dict[str, Option] = {
    each.name: each.metadata["option"] for each in fields(Settings) if each.metadata
}


def options_of(command: str) -> list[Option]:
    return [option for option in OPTIONS.values() if command in option.commands]


def parse_settings(stated: Mapping[str, Any]) -> Settings:
    """From values by keyword. A tokenizer and a model have been loaded already."""
    values = {
        name: option.kind.parse(option.key, stated[option.name])
        for name, option in OPTIONS.items()
        if stated.get(option.name) is not None
    }
    if values.get("max_len") == "model":
        values["max_len"] = _positions_of(values.get("model"))
    settings = Settings(**values)
    if settings.quick and settings.deep:
        raise TokshardError("--quick reads no tokens, and --deep reads more; use only one of them")
    if settings.recheck_seconds is not None and not settings.scan_cache:
        raise TokshardError("--recheck needs --scan-cache; without one, every shard is read")
    return settings


def _positions_of(model: Model | None) -> int:
    if model is None:
        raise TokshardError("--max-len model needs --model; name it, or pass a number")
    if model.positions is None:
        raise TokshardError(f"{model.name}: states no position limit; pass a number as --max-len")
    return model.positions
