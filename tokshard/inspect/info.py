"""What headers and indexes say, without reading the tokens."""

from collections.abc import Sequence
from functools import partial

from tokshard.core.job import Job
from tokshard.core.report import Info
from tokshard.core.shard import Shard
from tokshard.core.text import Candidate
from tokshard.dataset.members import Member, attempt
from tokshard.dataset.model import Dataset
from tokshard.dataset.opening import glance, open_dataset
from tokshard.judge.report import make_report
from tokshard.reading.examine import check_structure
from tokshard.reading.guess import guess_origin
from tokshard.workers.pool import Workers

_TRIED_SHARDS, _TRIED_WINDOWS = 16, 128


def describe(job: Job, try_tokenizers: Sequence[str] = ()) -> Info:
    settings, guesses = job.common_settings(), {}

    def look(shard: Shard) -> Member:
        if shard.token_count and not shard.traits.declares_size:
            guesses[shard.path] = guess_origin(shard)
        return Member(glance(shard, settings, workers.spread))

    with Workers(settings.jobs) as workers:
        dataset = open_dataset(job, workers)
        looked = workers.each(lambda s: attempt(s.path, partial(look, s)), dataset.shards)
    dataset = dataset.updated(dict(zip(dataset.members, looked, strict=True)))
    findings = [finding for shard in dataset.shards for finding in shard.findings]
    headers = {shard.path: dict(shard.header) for shard in dataset.shards}
    return Info(make_report(dataset, findings), headers, guesses, _ranked(dataset, try_tokenizers))


def _ranked(dataset: Dataset, names: Sequence[str]) -> dict[str, list[Candidate]]:
    """For a few shards that are spread over the set."""
    if not names:
        return {}
    from tokshard.text.candidates import rank  # `info` is quick without these
    from tokshard.vocab.tokenizer import load_tokenizer

    tokenizers, settings = [*map(load_tokenizer, dict.fromkeys(names))], dataset.job.whole
    shards = [s for s in dataset.shards if s.token_count and s.traits.is_for_training]
    shards = shards[:: -(-len(shards) // _TRIED_SHARDS) or 1]
    checked = (check_structure(shard, settings, map) for shard in shards)
    return {
        shard.path: rank(shard, tokenizers, _TRIED_WINDOWS)
        for shard in checked
        if shard.is_scannable and (shard.index is None or shard.index.text_only)
    }
