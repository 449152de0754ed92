"""What each trainer's loader refuses, although the shard is sound."""

from collections.abc import Callable
from typing import NamedTuple

from tokshard.core.dtypes import INT32, UINT16, UINT32, UINT64
from tokshard.core.errors import TokshardError
from tokshard.core.shard import Shard
from tokshard.core.wording import unknown
from tokshard.formats import llmc
from tokshard.formats.megatron import pair


class Refusal(NamedTuple):
    cause: str
    advice: str


class Trainer(NamedTuple):
    format: str
    refuses: Callable[[Shard], Refusal | None]  # a shard of its format
    tokenizer_file: str | None = None  # that it opens in its working folder
    caches_samples: bool = False


def _llmc_refuses(shard: Shard) -> Refusal | None:
    """llmc/dataloader.h."""
    header = dict(shard.header)
    if llmc.VARIANTS.get((int(header["magic"]), int(header["version"]))) != UINT16:
        return Refusal(
            f"llm.c's C loader takes only magic 20240520 with uint16 tokens, not {header['magic']}",
            "train_llama3.py reads magic 20240801, so leave --trainer out for it; or, if the ids "
            "fit, use tokshard convert --to llmc --to-dtype uint16",
        )
    if llmc.HEADER_BYTES + 2 * shard.token_count > 2**31:
        return Refusal(
            "llm.c's C loader seeks with a 32-bit offset, so it cannot read past 2 GiB",
            "split the shard with tokshard convert --to llmc --shard-tokens 100M",
        )
    return None


def _megatron_refuses(shard: Shard) -> Refusal | None:
    """megatron/core/datasets/indexed_dataset.py and gpt_dataset.py."""
    if shard.dtype in (UINT32, UINT64):
        return Refusal(
            f"Megatron has no type code for {shard.dtype.name}",
            "use tokshard convert --to megatron --to-dtype int32",
        )
    if shard.index and shard.index.sequence_count > INT32.highest:
        return Refusal(
            f"Megatron numbers sequences in int32, but there are {shard.index.sequence_count:,}",
            "split the set with tokshard convert --to megatron --shard-tokens N, and blend it",
        )
    return None


TRAINERS = {
    "llmc": Trainer(llmc.TRAITS.name, _llmc_refuses, tokenizer_file="gpt2_tokenizer.bin"),
    "megatron": Trainer(pair.TRAITS.name, _megatron_refuses, caches_samples=True),
}


def find_trainer(name: str) -> Trainer:
    if name not in TRAINERS:
        raise TokshardError(unknown("trainer", name, TRAINERS))
    return TRAINERS[name]


def split_bounds(weights: tuple[float, ...], sequence_count: int) -> list[range]:
    """The sequences of training, validation and test, rounded as Megatron does."""
    edges = [0.0]
    for weight in weights:
        edges.append(edges[-1] + weight / sum(weights))
    cuts = [round(edge * sequence_count) for edge in edges]
    return list(map(range, cuts, cuts[1:]))
