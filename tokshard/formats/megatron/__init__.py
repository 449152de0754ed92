"""Megatron's pairs (megatron/core/datasets/indexed_dataset.py): a bare .bin, and its .idx."""

from functools import partial

from tokshard.core.dtypes import INT8, INT16, INT32, INT64, UINT8, UINT16
from tokshard.formats.base import Dialect, Rewriting
from tokshard.formats.megatron.checks import check_index, ends_agree
from tokshard.formats.megatron.pair import TRAITS, index_path, read_header


def rewriting(*, lists_documents: bool = True) -> Rewriting:
    # These import NumPy, which a scan does without.
    from tokshard.formats.megatron.recovery import recover
    from tokshard.formats.megatron.stale import caches_beside
    from tokshard.formats.megatron.writer import PairWriter

    writer = partial(PairWriter, lists_documents=lists_documents)
    return Rewriting(
        types=(UINT16, INT32, INT64, UINT8, INT8, INT16),  # those that megatron-core reads
        writer=partial(writer, with_tokens=True),
        recover=partial(recover, lists_documents=lists_documents),
        sidecars=lambda shard: [index_path(shard.path)],
        caches_beside=caches_beside,
        index_writer=partial(writer, with_tokens=False),
        holds_sequences=lists_documents,
    )


DIALECT = Dialect(TRAITS, lambda _: True, read_header, check_index, ends_agree, rewriting)
