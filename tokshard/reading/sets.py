"""Reading all the shards of a job."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain

from tokshard.core.delimiter import Expected, Position
from tokshard.core.errors import MisreadError
from tokshard.core.job import Job
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.dataset.members import Member, Unread, attempt
from tokshard.dataset.model import Dataset, Series
from tokshard.dataset.opening import open_dataset
from tokshard.dataset.series import Listing
from tokshard.dataset.sides import delimiter_side
from tokshard.formats.detect import open_shard
from tokshard.reading.guess import expected_delimiter
from tokshard.reading.reading import Reading
from tokshard.rules.convention import choose_delimiters, common_closer, usual_closer
from tokshard.scanner.shards import RANGE_BYTES
from tokshard.workers.pool import Workers


def read_dataset(job: Job, reading: Reading) -> Dataset:
    workers = reading.workers
    dataset = open_dataset(job, workers, reading.open)
    _load_kernels(dataset, workers)
    dataset = replace(dataset, series=workers.each(_with_expected, dataset.series))
    total = sum(shard.token_count for shard in dataset.shards)
    reading.progress.begin(0 if job.whole.quick else total)
    expected = {path: each.expected for each in dataset.series for path in each.members}
    opened = dataset.members

    def examine_all(wanted: Mapping[str, Expected | None]) -> dict[str, Member | Unread]:
        def examine_one(path: str) -> Member | Unread:
            shard, settings = opened[path].shard, dataset.settings_of(path)
            return attempt(shard.path, partial(_examine, reading, shard, wanted[path], settings))

        byte_count = sum(opened[path].shard.byte_count for path in wanted)
        are_large = len(wanted) > 1 and byte_count > RANGE_BYTES * len(wanted)
        return dict(zip(wanted, workers.each(examine_one, wanted, are_slow=are_large), strict=True))

    dataset = dataset.updated(examine_all(expected))
    again = dict(chain.from_iterable(map(_overlooked, dataset.series)))
    return with_delimiters(dataset.updated(examine_all(again)))


def _examine(
    reading: Reading, shard: Shard, expected: Expected | None, settings: Settings
) -> Member:
    try:
        return reading.examine(shard, expected, settings)
    except MisreadError:
        if not isinstance(reopened := open_shard(shard.path, settings, thoroughly=True), Shard):
            raise
    return reading.examine(reopened, expected, settings)


def with_delimiters(dataset: Dataset) -> Dataset:
    """Once the tokens have been read, or have changed."""
    chosen: dict[str, Member] = {}
    for series in dataset.series:
        chosen |= delimited_members(series, dataset.listing)
    return dataset.updated(chosen)


def delimited_members(
    series: Series, listing: Callable[[str], Listing] | None = None
) -> dict[str, Member]:
    read = {path: member for path, member in series.members.items() if member.summary}
    side: Position = "end"
    streams = [(s, runs) for s, seen, _ in series.evidence if s.is_stream and (runs := seen.runs)]
    if series.expected and streams:
        ends = {shard.path: (runs.head.token, runs.tail.token) for shard, runs in streams}
        side = delimiter_side(streams[0][0], ends, series.expected.id, series.settings, listing)
    delimiters = choose_delimiters(series.evidence, series.expected, series.settings.pad, side)
    return {
        path: Member(member.shard, member.summary, delimiter)
        for (path, member), delimiter in zip(read.items(), delimiters, strict=True)
    }


def _with_expected(series: Series) -> Series:
    return series._replace(expected=expected_delimiter(series.shards, series.settings))


def _overlooked(series: Series) -> Iterator[tuple[str, Expected]]:
    """A shard may be too damaged for its own probe to propose the delimiter of its siblings."""
    pad = series.settings.pad
    if series.settings.eot is None and (token := common_closer(series.evidence, pad)) is not None:
        for path, (shard, summary, _) in series.members.items():
            if (
                shard.index
                and summary
                and token not in summary.candidates
                and usual_closer(summary, pad) is None
            ):
                yield path, Expected(token, "index")


def _load_kernels(dataset: Dataset, workers: Workers) -> None:
    """Up front, so that on a first run they compile side by side."""
    libraries, settings = set(), dataset.job.sources[0].settings
    for shard in dataset.shards:
        if shard.index:
            libraries.add("index")
        if shard.dtype and shard.token_count and not settings.quick:
            libraries.add(shard.dtype.name + "-census" * settings.deep)
    if libraries:
        from tokshard.kernels.loader import load  # LLVM takes a while to import

        list(workers.spread_here(load, sorted(libraries, reverse=True)))
