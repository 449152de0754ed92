"""`grep`: where the decoded text holds some texts."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from tokshard.core import limits
from tokshard.core.delimiter import Delimiter
from tokshard.core.errors import TokshardError
from tokshard.core.findings import MAX_EXAMPLES, Finding, as_finding
from tokshard.core.job import Job
from tokshard.core.options import whole_number
from tokshard.core.searches import GrepReport, Match
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.spread import Spread
from tokshard.dataset.members import Member, Unread, attempt
from tokshard.dataset.model import Dataset
from tokshard.dataset.opening import open_dataset
from tokshard.dataset.sides import delimiter_of
from tokshard.formats.detect import format_of
from tokshard.kernels.abi import COUNTED_IDS
from tokshard.reading.guess import expected_delimiter
from tokshard.records.places import writing_places
from tokshard.search.context import context_at
from tokshard.search.folding import Folding, fold
from tokshard.search.gaps import not_read
from tokshard.search.haystack import (
    Haystack,
    RangeHits,
    haystacks_of,
    markers_of,
    search_in_parts,
    search_range,
)
from tokshard.search.needles import NeedleTable, tables_for
from tokshard.search.searcher import Hits, TooManyHits
from tokshard.search.spelling import Spelling, spell_ids, spell_text
from tokshard.vocab.text import as_text
from tokshard.workers.pool import Workers
from tokshard.workers.progress import Progress

LISTED_MATCHES = 1000
_RULE = "grep"


class Wanted(NamedTuple):
    """Texts, or else one run of ids."""

    texts: Sequence[str]
    ids: Sequence[int]
    ignores_case: bool
    most: int | None  # matches, after which the search stops


def parse_wanted(
    texts: Iterable[str], ids: Iterable[int], *, ignore_case: bool, max_count: int | None
) -> Wanted:
    texts, ids = [*texts], [whole_number("an id", each, 0, COUNTED_IDS - 1) for each in ids]
    if bool(texts) == bool(ids):
        raise TokshardError("pass either a text to look for, or --ids")
    for text in texts:
        if not isinstance(text, str) or not text or not _is_unicode(text):
            raise TokshardError(
                f"cannot look for {text!r}; pass a text that is not empty, in UTF-8"
            )
    limits.PATTERN_BYTES.require(
        "a pattern", max([4 * len(ids), *(len(text.encode()) for text in texts)])
    )
    most = None if max_count is None else whole_number("max-count", max_count, 1, 2**62)
    return Wanted(texts, ids, ignore_case, most)


def _is_unicode(text: str) -> bool:
    """A command line's stray bytes arrive as halves of characters."""
    return len(text.encode(errors="ignore").decode()) == len(text)


def run_grep(
    job: Job,
    wanted: Wanted,
    places: str | None,
    *,
    lists: bool = True,
    progress: Progress | None = None,
) -> GrepReport:
    """Without `lists`, it only counts."""
    progress, settings = (
        progress or Progress(),
        job.common_settings(
            "bos",
            "stated_pad",
            "eot",
            "dtype",
            "format",
            "column",
            "stated_vocab",
            "label_globs",
            "allowed_ids",
        ),
    )
    if wanted.texts and settings.tokenizer is None:
        raise TokshardError("a search for text needs --tokenizer; or look for ids with --ids")
    with writing_places(places) as writer, Workers(job.whole.jobs, job.whole.scheduler) as workers:
        dataset = _with_documents(open_dataset(job, workers), workers)
        owners = {
            member.shard.path: dataset.settings_of(path) for path, member in dataset.members.items()
        }
        spelling, needles = _prepare(wanted, settings)
        haystacks = haystacks_of(
            [
                [m for m in series.members.values() if _is_searchable(m.shard, series.settings)]
                for series in dataset.series
            ],
            spelling,
            lambda member: _ends(member, owners[member.shard.path], wanted),
        )
        progress.begin(tokens := sum(each.shard.token_count for each in haystacks))
        failures = dict[str, Finding]()
        count, matches, most = 0, list[Match](), wanted.most or 2**62
        for haystack, hits in _all_hits(haystacks, needles, workers, progress, failures):
            hits = hits[: most - count]
            count += len(hits)
            room = ((wanted.most or LISTED_MATCHES) - len(matches)) * lists
            matches += _described(haystack, hits[:room], owners[haystack.shard.path])
            if writer:
                writer.write(_RULE, haystack.shard, _as_places(haystack, hits))
            if count == most:
                break
    return GrepReport(
        count=count,
        matches=tuple(matches),
        shards=len(haystacks),
        tokens=tokens,
        stopped_early=count == most,
        notes=() if count else tuple(islice(_hints(wanted, settings), MAX_EXAMPLES)),
        not_searched=(*not_read(dataset), *failures.values()),
    )


def _hints(wanted: Wanted, settings: Settings) -> Iterator[str]:
    """For the texts that this tokenizer's ids could never spell."""
    tokenizer = settings.tokenizer
    for text in wanted.texts[:LISTED_MATCHES] if tokenizer else ():
        assert tokenizer is not None
        for token, marker in tokenizer.spellings.items():
            if marker in text:
                yield f"{marker} as a token is no text; to find that, pass --ids {token}"
        ids = tokenizer.codec().encode_plainly(text)
        spelt = as_text(ids, tokenizer).strip()
        if (
            ids
            and len({*fold([spelt, text.strip()], "case" if wanted.ignores_case else "exact")}) > 1
        ):
            yield f"{tokenizer.name} would have changed {text[:80]!r}; look for {spelt[:80]!r}"


def _with_documents(dataset: Dataset, workers: Workers) -> Dataset:
    """With checked indexes, and the delimiter of each series. No other token is read."""
    changes: dict[str, Member | Unread] = {}
    for series in dataset.series:
        expected, settings = expected_delimiter(series.shards, series.settings), series.settings
        streams = [shard for shard in series.shards if shard.token_count and not shard.index]
        delimiter = expected and Delimiter(id=expected.id, source=expected.source, position="end")
        if expected and streams:
            placed = attempt(streams[0].path, partial(delimiter_of, streams[0], expected, settings))
            delimiter = delimiter if isinstance(placed, Unread) else placed
        check = partial(
            _checked,
            settings=replace(settings, quick=True),
            delimiter=delimiter,
            spread=workers.spread,
        )
        changes |= zip(series.members, workers.each(check, series.shards), strict=True)
    return dataset.updated(changes)


def _checked(
    shard: Shard, settings: Settings, delimiter: Delimiter | None, spread: Spread
) -> Member | Unread:
    def check() -> Member:
        return Member(format_of(shard).check_index(shard, settings, spread), None, delimiter)

    return attempt(shard.path, check)


def _is_searchable(shard: Shard, settings: Settings) -> bool:
    """Labels repeat their inputs."""
    return bool(shard.token_count) and shard.is_scannable and not settings.holds_labels(shard.path)


def _prepare(wanted: Wanted, settings: Settings) -> tuple[Spelling, list[NeedleTable]]:
    if wanted.ids:
        spelling, needle = spell_ids(wanted.ids)
        return spelling, tables_for([needle])
    assert settings.tokenizer is not None
    folding: Folding = "case" if wanted.ignores_case else "exact"
    needles = fold(wanted.texts, folding)
    limits.NEEDLE_BYTES.require("the patterns", sum(map(len, needles)) + len(needles))
    return spell_text(settings.tokenizer, folding), tables_for(needles)


def _ends(member: Member, settings: Settings, wanted: Wanted) -> frozenset[int]:
    """The markers, which are no text. Within an indexed row, a pattern may ask for one by name."""
    markers = markers_of(member, settings)
    if wanted.ids or not (member.shard.index and settings.tokenizer):
        return markers - {*wanted.ids}
    spellings = {marker: (settings.tokenizer.spelling(marker) or "").strip() for marker in markers}
    return frozenset(
        m
        for m, name in spellings.items()
        if not (name and any(name in text for text in wanted.texts))
    )


def _all_hits(
    haystacks: Sequence[Haystack],
    needles: list[NeedleTable],
    workers: Workers,
    progress: Progress,
    failures: dict[str, Finding],
) -> Iterator[tuple[Haystack, Hits]]:
    """In order, with their documents counted through each shard, and none overlapping another."""
    tasks = [(haystack, tokens) for haystack in haystacks for tokens in haystack.ranges]
    results = workers.spread(partial(_search, needles), tasks)
    taken_bytes = delimiters = 0
    for (haystack, tokens), result in zip(tasks, results, strict=True):
        progress.advance(len(tokens))
        delimiters *= tokens.start > 0
        if isinstance(result, Unread):
            failures.setdefault(result.path, as_finding(*result))
        elif haystack.shard.path not in failures:  # after one, the documents' numbers are unknown
            for part in [result] if result else search_in_parts(haystack, needles, tokens):
                hits = _apart(part.hits, taken_bytes)
                reached = int((hits["position"] + hits["length"]).max(initial=taken_bytes))
                hits["document"] += delimiters
                taken_bytes, delimiters = reached - part.text_bytes, delimiters + part.delimiters
                yield haystack, hits


def _search(needles: list[NeedleTable], task: tuple[Haystack, range]) -> RangeHits | Unread | None:
    """None if the hits are too many to hand over at once."""
    haystack, tokens = task
    with suppress(TooManyHits):
        return attempt(haystack.shard.path, lambda: search_range(haystack, needles, tokens))
    return None


def _apart(hits: Hits, first_free: int) -> Hits:
    """From the left, and the longest where several begin at one place, as grep -o takes them."""
    starts = hits["position"]
    if (starts[1:] <= starts[:-1]).any():
        hits = hits.take(np.lexsort((-hits["length"], starts)))
    hits = hits[hits["position"].searchsorted(first_free) :]
    starts, stops = np.ascontiguousarray(hits["position"]), hits["position"] + hits["length"]
    if (starts[1:] >= stops[:-1]).all():
        return hits
    following, kept, place = starts.searchsorted(stops).tolist(), [], 0
    while place < len(hits):
        kept.append(place)
        place = following[place]
    return hits.take(kept)


def _as_places(haystack: Haystack, hits: Hits) -> Iterator[dict[str, int | None]]:
    for document, offset in hits[["document", "token_offset"]].tolist():
        yield {"document": haystack.document_number(document), "token_offset": offset}


def _described(haystack: Haystack, hits: Hits, settings: Settings) -> Iterator[Match]:
    shard, markers = haystack.shard, [haystack.delimiter.id] if haystack.delimiter else []
    for document, offset in hits[["document", "token_offset"]].tolist():
        context = context_at(
            shard, offset, settings.tokenizer, markers, following=haystack.following[:1]
        )
        yield Match(
            path=shard.path,
            document=haystack.document_number(document),
            token_offset=offset,
            context=context,
        )
