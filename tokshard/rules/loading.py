"""Rules about whether a trainer's loader takes a shard. They need no tokens."""

from collections.abc import Iterator

from tokshard.core.findings import Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.trainers.loaders import Refusal, find_trainer, split_bounds

_PARTS = ("training", "validation", "test")


def judge_loading(shard: Shard, settings: Settings) -> Iterator[Finding]:
    is_loaded = shard.traits.is_for_training and shard.token_count
    if not is_loaded or shard.has("bad-magic", "truncated"):
        return
    if settings.trainer and (refusal := _refusal(shard, settings.trainer)):
        yield found("trainer-limit", shard.path, *refusal)
    if shard.token_count < (settings.min_shard_tokens or 0):
        yield found(
            "too-small",
            shard.path,
            f"it has {counted(shard.token_count, 'token')}, and the loader needs "
            f"{settings.min_shard_tokens:,}",
            "lower the batch size, leave the shard out, or merge it with tokshard convert",
        )
    elif settings.split and shard.index:
        count = shard.index.sequence_count
        parts = zip(_PARTS, settings.split, split_bounds(settings.split, count), strict=True)
        if empty := [name for name, weight, sequences in parts if weight and not sequences]:
            yield found(
                "too-small",
                shard.path,
                f"--split leaves {' and '.join(empty)} none of its {counted(count, 'sequence')}",
                "raise that weight, or merge small prefixes with tokshard convert --name",
            )


def _refusal(shard: Shard, name: str) -> Refusal | None:
    trainer = find_trainer(name)
    if shard.traits.name == trainer.format:
        return trainer.refuses(shard)
    return Refusal(
        f"it is in the format {shard.traits.name}, which --trainer {name} does not read",
        f"use tokshard convert --to {trainer.format}",
    )
