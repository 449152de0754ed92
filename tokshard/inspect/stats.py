"""`stats`: a scan that also takes a census."""

import logging
import threading
from collections.abc import Iterator
from functools import partial
from heapq import nsmallest

import numpy as np

from tokshard.core.delimiter import Expected
from tokshard.core.errors import TokshardError
from tokshard.core.findings import MAX_EXAMPLES
from tokshard.core.job import Job
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.stats import Distribution, Frequency, IdCounts, Order, Short, Stats, TrainedShare
from tokshard.core.summary import Spot
from tokshard.dataset.members import Evidence, Member, Unread, attempt
from tokshard.dataset.model import Dataset
from tokshard.dataset.seams import edge_documents
from tokshard.inspect.order import measure_order
from tokshard.inspect.sources import share_a_vocabulary, source_totals
from tokshard.judge.verdict import judge
from tokshard.reading.examine import examine
from tokshard.reading.reading import Reading
from tokshard.reading.sets import read_dataset
from tokshard.scanner.census import Census
from tokshard.scanner.lengths import Lengths, add_counts, measure_index
from tokshard.tokens.source import TokenSource
from tokshard.workers.progress import Progress

logger = logging.getLogger(__name__)


def run_stats(job: Job, top: int, progress: Progress) -> Stats:
    totals, ids_agree = _CountingReading(job.whole, progress), share_a_vocabulary(job)
    with totals:
        dataset = read_dataset(job, totals)
        report = judge(dataset, totals)
        order = (
            measure_order(dataset, totals.workers)
            if ids_agree
            else Order(reason="the sources have different vocabularies; pick one with --source")
        )
    shortest = [*totals.add_edges(dataset)]

    def the_shortest(are_sequences: bool) -> tuple[Short, ...]:
        chosen = (each for each in shortest if (each.sequence is not None) == are_sequences)
        return tuple(nsmallest(MAX_EXAMPLES, chosen, key=lambda each: each.tokens))

    return Stats(
        scan=report,
        documents=Distribution.of(totals.documents.counts(), the_shortest(False)),
        sequences=Distribution.of(totals.sequences.counts(), the_shortest(True)),
        ids=_id_counts(totals, job, top) if ids_agree else None,
        sources=source_totals(dataset, report),
        order=order,
        trained=_trained_share(dataset, totals),
    )


def _trained_share(dataset: Dataset, reading: Reading) -> TrainedShare | None:
    counts = []
    for shard in dataset.shards:
        if summary := reading.labels.get(shard.path):
            counts.append((summary.trained, summary.label_count))
        elif shard.mask and not shard.faults:  # of pre-training data, which the judge only samples
            ones = attempt(shard.path, partial(_ones_in_mask, shard))
            counts += [] if isinstance(ones, Unread) else [(ones, shard.token_count)]
    if not (counts := [each for each in counts if each[1]]):
        return None
    trained, total = map(sum, zip(*counts, strict=True))
    return TrainedShare(shards=len(counts), tokens=trained, out_of=total, share=trained / total)


def _ones_in_mask(shard: Shard) -> int:
    with TokenSource.of_masks(shard) as mask:
        return sum(int(np.count_nonzero(chunk)) for _, chunk in mask.chunks(0, mask.token_count))


def _id_counts(totals: "_CountingReading", job: Job, top: int) -> IdCounts:
    # Sources with one tokenizer may pad it to different sizes, and some may state only its size.
    settings = max(
        (source.settings for source in job.sources),
        key=lambda each: (each.vocab or 0, each.tokenizer is not None),
    )
    counts = totals.frequencies[: settings.vocab]
    commonest = np.argsort(-counts, kind="stable")[: min(top, np.count_nonzero(counts))].tolist()
    return IdCounts(
        vocab=settings.vocab,
        commonest=tuple(
            Frequency(id=token, count=int(counts[token]), text=text)
            for token, text in zip(commonest, _spellings(commonest, settings), strict=True)
        ),
        distinct=int(np.count_nonzero(counts)),
        other_tokens=totals.tokens - int(counts.sum()),
    )


def _spellings(ids: list[int], settings: Settings) -> list[str | None]:
    try:
        if tokenizer := settings.tokenizer:
            codec = tokenizer.codec()
            return [codec.piece(token) if tokenizer.has(token) else None for token in ids]
    except TokshardError as error:
        logger.info("the most common tokens are shown without their text: %s", error)
    return [None] * len(ids)


class _CountingReading(Reading):
    """Takes in each shard's census as soon as it is done, so that memory does not grow."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        super().__init__(settings, progress)
        self.frequencies, self.tokens = np.zeros(0, np.int64), 0
        self.documents, self.sequences = Lengths(), Lengths()
        self._shortest: dict[str, list[Spot]] = {}
        self._lock = threading.Lock()

    def examine(self, shard: Shard, expected: Expected | None, settings: Settings) -> Member:
        if shard.path in self._shortest:  # read again, for another delimiter
            return super().examine(shard, expected, settings)
        census = Census(count_ids=True, max_len=settings.max_len)
        spread, advance = self.workers.spread, self.progress.advance
        examined = examine(shard, expected, settings, spread, advance, census)
        documents, sequences = census.inner_lengths, Lengths()
        if examined.shard.index:
            documents, sequences = measure_index(examined.shard)
        elif examined.shard.index_is_lost:
            documents = Lengths()
        with self._lock:
            self.frequencies = add_counts(self.frequencies, census.frequencies)
            self.tokens += census.tokens
            self.documents.absorb(documents)
            self.sequences.absorb(sequences)
            self._shortest[shard.path] = documents.shortest + sequences.shortest
        return examined

    def add_edges(self, dataset: Dataset) -> Iterator[Short]:
        """Adds the documents at the shards' edges, and yields all candidates for the shortest."""
        lengths = []
        for series in (each.evidence for each in dataset.series):
            for evidence in series:
                yield from _shorts(evidence, self._shortest[evidence.shard.path])
            for spans in edge_documents(series):
                lengths.append(sum(span.stop - span.start for span in spans))
                evidence, start, _ = spans[0]
                yield from _shorts(evidence, [evidence.edge_spot(start, lengths[-1])])
        self.documents.add(np.array(lengths, np.int64))


def _shorts(evidence: Evidence, spots: list[Spot]) -> Iterator[Short]:
    for each in evidence.examples(spots):
        path, tokens = evidence.shard.path, each.length or 0
        yield Short(path=path, tokens=tokens, document=each.document, sequence=each.sequence)
