"""Megatron's pairs (megatron/core/datasets/indexed_dataset.py): a bare .bin, and its .idx."""

from tokshard.core.dtypes import INT8, INT16, INT32, INT64, UINT8, UINT16
from tokshard.formats.base import Format, Rewriting
from tokshard.formats.megatron.checks import check_index, ends_agree
from tokshard.formats.megatron.pair import TRAITS, claims, open_pair


def _rewriting() -> Rewriting:
    # These import NumPy, which a scan does without.
    from tokshard.formats.megatron.recovery import recover, sound_rows, stale_caches
    from tokshard.formats.megatron.writer import PairWriter

    return Rewriting(
        types=(UINT16, INT32, INT64, UINT8, INT8, INT16),  # those that megatron-core reads
        writer=lambda create, name, dtype, _: PairWriter(create, name, dtype, with_tokens=True),
        recover=recover,
        rows=sound_rows,
        index_writer=lambda create, name, dtype, _: PairWriter(
            create, name, dtype, with_tokens=False
        ),
        after_new_rows=stale_caches,
    )


FORMAT = Format(TRAITS, claims, open_pair, check_index, ends_agree, _rewriting)
