"""What headers and indexes say, without reading the tokens."""

from functools import partial

from tokshard.core.job import Job
from tokshard.core.report import Info
from tokshard.core.shard import Shard
from tokshard.dataset.members import Member, attempt
from tokshard.dataset.opening import glance, open_dataset
from tokshard.judge.report import make_report
from tokshard.reading.guess import guess_origin
from tokshard.workers.pool import Workers


def describe(job: Job) -> Info:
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
    return Info(make_report(dataset, findings), headers, guesses)
