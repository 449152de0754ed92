"""The totals of each source of a set, and whether their ids mean the same."""

import os
from collections import Counter
from collections.abc import Iterator

from tokshard.core.job import Job
from tokshard.core.report import Report, ShardReport
from tokshard.core.stats import SourceTotals
from tokshard.dataset.model import Dataset
from tokshard.dataset.seams import edge_documents


def share_a_vocabulary(job: Job) -> bool:
    """One tokenizer proves it, whatever the sizes. Otherwise equal sizes have to do."""
    settings = [source.settings for source in job.sources]
    names = {each.tokenizer.name for each in settings if each.tokenizer}
    if len(names) > 1:
        return False
    return all(each.tokenizer for each in settings) or len({each.vocab for each in settings}) == 1


def source_totals(dataset: Dataset, report: Report) -> tuple[SourceTotals, ...]:
    """Of each [[source]] table. Without any, of each folder if there are several."""
    has_tables = any(source.name for source in dataset.job.sources)
    groups: dict[str | None, list[ShardReport]] = {}
    for shard in report.shards:
        if shard.status != "skipped":
            folder = os.path.dirname(shard.path).removeprefix("./") or "."
            groups.setdefault(shard.source if has_tables else folder, []).append(shard)
    if not has_tables and len(groups) < 2:
        return ()
    documents, document_tokens = Counter[str](), Counter[str]()
    for path, count, tokens in _whole_documents(dataset):
        documents[path] += count
        document_tokens[path] += tokens
    all_tokens = report.totals.tokens

    def add_up(name: str | None, shards: list[ShardReport]) -> SourceTotals:
        tokens = sum(shard.tokens or 0 for shard in shards)
        counts = [shard.documents for shard in shards if shard.documents is not None]
        measured = sum(documents[shard.path] for shard in shards)
        measured_tokens = sum(document_tokens[shard.path] for shard in shards)
        return SourceTotals(
            name=name,
            kind="source" if has_tables else "folder",
            shards=len(shards),
            tokens=tokens,
            documents=sum(counts) if counts else None,
            share=tokens / all_tokens if all_tokens else 0.0,
            mean_length=measured_tokens / measured if measured else None,
        )

    return tuple(add_up(name, shards) for name, shards in groups.items())


def _whole_documents(dataset: Dataset) -> Iterator[tuple[str, int, int]]:
    """A path, a number of documents, and their tokens. A piece without a delimiter is none."""
    for series in (each.evidence for each in dataset.series):
        for each in series:
            shard, delimited = each.shard, each.summary.delimited
            if shard.index:
                yield shard.path, each.document_count, shard.token_count
            elif shard.is_stream and each.delimiter and delimited:
                yield shard.path, each.document_count - 1, delimited[-1] - delimited[0]
        for spans in edge_documents(series):
            yield spans[0].evidence.shard.path, 1, sum(span.stop - span.start for span in spans)
