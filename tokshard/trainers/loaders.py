"""The trainers and their loaders: what each refuses in a sound shard, and what its order needs."""

from collections.abc import Callable
from typing import NamedTuple

from tokshard.core.dtypes import INT32, UINT16, UINT32, UINT64, TokenType
from tokshard.core.errors import TokshardError
from tokshard.core.shard import Shard
from tokshard.core.wording import unknown
from tokshard.formats import llmc, npy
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


class Loader(NamedTuple):
    module: str  # of `trainers`. Its `order_of` takes the shards and the settings.
    needs: tuple[str, ...]  # the settings without which its order is not known
    takes: tuple[str, ...]  # the others that it depends on
    numbering: str  # of the steps in its log
    formats: tuple[str, ...] = ()  # that it reads, if its module does not check that
    dtype: TokenType | None = None  # if it reads only one
    sorts_paths: bool = True  # if not, it reads them as listed, and only each glob is sorted


_BATCH = ("seq_len", "global_batch")
_LAYOUT = ("ranks", "micro_batch")
DEFAULT_LOADER = "megatron"
LOADERS = {
    "megatron": Loader(
        "megatron",
        (),
        (
            *(*_BATCH, *_LAYOUT, "seed", "train_samples", "phase_transition_iterations"),
            *("rampup_batch_size", "decrease_batch_size_if_needed", "step_batch_size_schedule"),
        ),
        "--step counts from 1, as Megatron's log does",
    ),
    "llmc": Loader(
        "llmc",
        (*_LAYOUT, *_BATCH),
        (),
        "--step counts from 1, as train_gpt2.cu's console does; add 1 to a step of its main.log, "
        "or of train_gpt2.c",
        (llmc.TRAITS.name,),
        UINT16,
    ),
    "llmc-python": Loader(
        "llmc_python",
        (*_LAYOUT, *_BATCH),
        (),
        "--step counts from 1, as llm.c's console does; add 1 to a step of its main.log, or of "
        "build-nanogpt",
        (llmc.TRAITS.name, npy.TRAITS.name),
    ),
    "parameter-golf": Loader(
        "parameter_golf",
        _BATCH,
        _LAYOUT,
        "--step counts from 1, as the log's train_loss lines do; warm-up steps do not count",
        (llmc.TRAITS.name,),
    ),
    "olmo-core": Loader(
        "olmo_core",
        (*_BATCH, "seed"),
        ("ranks", "micro_batch", "max_target_sequence_length", "source_permutation_seed"),
        "--step counts from 1, as OLMo-core's log does",
        sorts_paths=False,
    ),
}


def find_loader(name: str) -> Loader:
    if name not in LOADERS:
        raise TokshardError(unknown("loader", name, LOADERS))
    return LOADERS[name]


def split_bounds(weights: tuple[float, ...], sequence_count: int) -> list[range]:
    """The sequences of training, validation and test, rounded as Megatron does."""
    edges = [0.0]
    for weight in weights:
        edges.append(edges[-1] + weight / sum(weights))
    cuts = [round(edge * sequence_count) for edge in edges]
    return list(map(range, cuts, cuts[1:]))
