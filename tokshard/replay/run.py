"""A training run, as far as its data goes: its loader's order, its steps, and their tokens."""

import importlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np

from tokshard.core import limits
from tokshard.core.errors import TokshardError
from tokshard.core.excerpts import Excerpt, Part
from tokshard.core.job import Job
from tokshard.core.settings import OPTIONS, Settings
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.inspect.show import ShardViewer
from tokshard.reading.examine import check_structure
from tokshard.replay.megatron_run import megatron_order
from tokshard.replay.shards import few_of_each_rule, shards_of_run
from tokshard.tokens.offsets import Offsets
from tokshard.tokens.source import TokenSource
from tokshard.trainers.batches import Batches, batches_of_run, phase_of
from tokshard.trainers.loaders import DEFAULT_LOADER, LOADERS
from tokshard.trainers.order import ReadingOrder, Row, TokenRange

_BEFORE, _AFTER = 8, 56  # tokens
_SHAPE = {name for loader in LOADERS.values() for name in (*loader.needs, *loader.takes)}


class Replay:
    """`steps` are those that will be asked for, if that is known. They count from 1."""

    def __init__(self, job: Job, steps: range | None, key: str | None, limit: int) -> None:
        """`key` is part of the name of Megatron's cache. `limit` is the tokens of an excerpt."""
        stated = job.settings_of_the_run()
        self._name = stated.loader or DEFAULT_LOADER
        self.is_megatron = self._name == DEFAULT_LOADER
        self._loader, self._limit = LOADERS[self._name], limit
        self.settings, self._remarks = self._shape_of(stated)
        self.phase = phase_of(steps, self.settings)
        if steps:  # before the caches are checked, which takes a while
            batches_of_run(self.settings, 1, self.phase)
        self._viewers, self._delimiters = dict[str, ShardViewer](), dict[str, int | None]()
        paths, blend = job.training, job.blend
        if job.paths and not paths:
            raise TokshardError('the list of --from has no "train" split; name the training data')
        self.order: ReadingOrder
        if self.is_megatron:
            self.order = megatron_order(paths, blend, self.settings, key, self.phase.samples)
        else:
            shards, notes = shards_of_run(paths, self._loader, self.settings, is_listed=bool(blend))
            module = importlib.import_module(f"tokshard.trainers.{self._loader.module}")
            self.order = module.order_of(shards, self.settings)
            self._remarks += notes

    @cached_property
    def batches(self) -> Batches:
        batches = batches_of_run(self.settings, self.order.row_tokens - 1, self.phase)
        self._remarks += [*self._assumptions_of_steps(), self._loader.numbering]
        return batches

    @property
    def notes(self) -> list[str]:
        of_findings, others = list[tuple[str, str]](), list[str]()
        for viewer in self._viewers.values():  # whose notes begin with one for each finding
            rules = [finding.rule for finding in viewer.shard.findings]
            of_findings += zip(rules, viewer.notes, strict=False)
            others += viewer.notes[len(rules) :]
        shown = [*few_of_each_rule(of_findings), *others]
        return [*dict.fromkeys([*self.order.notes, *self._remarks, *shown])]

    def rows(self, samples: range) -> Iterator[Row]:
        if (count := self.order.row_count) is not None and samples.stop > count:
            raise TokshardError(
                f"this order holds {counted(count, 'sample')}, so there is no sample "
                f"{samples[-1]:,}; check --step and --global-batch, or --sample"
            )
        self.require_reach(samples)
        return self.order.rows(samples)

    def require_reach(self, samples: range) -> None:
        limits.REPLAYED_ROWS.require(last := f"sample {samples[-1]:,}", samples.stop)
        limits.REPLAYED_EPOCHS.require(last, samples.stop // self.order.epoch_rows)

    def rank_of(self, sample: int) -> int | None:
        return self.order.rank_of(sample, self.settings)

    def viewer(self, shard: Shard) -> ShardViewer:
        if shard.path not in self._viewers:
            self._viewers[shard.path] = ShardViewer(shard, self.settings, self._limit)
        return self._viewers[shard.path]

    def ids(self, ranges: Sequence[TokenRange]) -> Offsets:
        pieces = []
        for shard, own in groupby(ranges, lambda each: each.shard):
            with TokenSource.of(shard) as source:
                pieces += [source.array(start, stop) for _, start, stop, _ in own]
        return np.concatenate(pieces).astype(np.int64)

    def delimiter_of(self, shard: Shard) -> int | None:
        """One shard answers for its folder, since a guess reads a part of it."""
        folder = os.path.dirname(shard.path)
        if folder not in self._delimiters and shard.index and not shard.index.document_count:
            # OLMo's table shows it, but is not read when the shard is opened.
            checked = check_structure(shard, self.settings, map)
            self._delimiters[folder] = ShardViewer(checked, self.settings, self._limit).delimiter
        if self._delimiters.get(folder) is None:
            self._delimiters[folder] = self.viewer(shard).delimiter
        return self._delimiters[folder]

    def glimpse(self, shard: Shard, offset: int) -> Excerpt:
        """A few lines from an offset on."""
        viewer = self.viewer(shard)
        start, stop = max(offset - _BEFORE, 0), min(offset + _AFTER, shard.token_count)
        return viewer.excerpt([viewer.part(start, stop, document=None)], at=offset)

    def excerpt(self, row: Row) -> Excerpt:
        """A row may run on into another shard."""
        first, *others = (
            self.viewer(shard).excerpt([self._part(each) for each in ranges])
            for shard, ranges in groupby(row.ranges, lambda each: each.shard)
        )
        return replace(
            first,
            parts=(*first.parts, *(p._replace(path=e.path) for e in others for p in e.parts)),
            stretches=tuple(stretch for each in (first, *others) for stretch in each.stretches),
            sample=row.sample,
            prefix=row.prefix,
            rank=self.rank_of(row.sample),
        )

    def _part(self, tokens: TokenRange) -> Part:
        shard, start, stop, sequence = tokens
        document = None
        if sequence is not None and shard.index:
            with shard.index.open() as boundaries:
                document = boundaries.document_of(sequence)
        return self.viewer(shard).part(start, stop, document=document, sequence=sequence)

    def _shape_of(self, stated: Settings) -> tuple[Settings, list[str]]:
        """Without what the loader does not depend on, and a note on that."""
        loader = self._loader
        if lacking := [name for name in loader.needs if getattr(stated, name) is None]:
            raise TokshardError(
                f"the order of --loader {self._name} depends on {_flags(lacking)}; pass the run's"
            )
        unused = sorted(
            name
            for name in _SHAPE.difference(loader.needs, loader.takes)
            if getattr(stated, name) is not getattr(stated.without(name), name)
        )
        note = f"--loader {self._name} has no use for {_flags(unused)}"
        return stated.without(*unused), [note] if unused else []

    def _assumptions_of_steps(self) -> Iterator[str]:
        settings = self.settings
        if not (settings.rampup_batch_size or settings.step_batch_size_schedule):
            yield "assumes a constant global batch size from the first step"
        if not self.is_megatron:
            yield "assumes that the run kept its shape, and its place in the data, when resumed"
            return
        yield "assumes the default --dataloader-type single" + (
            "" if settings.phase_transition_iterations else ", and no phases"
        )
        if settings.phase_transition_iterations and self.phase.samples is None:
            yield "assumes that this is the last phase's data; pass --train-samples to check that"
        if settings.rampup_batch_size:
            yield (
                "assumes that the ramp-up was applied; since April 2026 Megatron accepts it and "
                'ignores it, so compare with "consumed samples" in the log'
            )
            if not (settings.ranks and settings.micro_batch):
                yield "assumes no --decrease-batch-size-if-needed"


def _flags(names: Sequence[str]) -> str:
    return ", ".join(f"--{OPTIONS[name].key}" for name in names)
