"""Megatron's pairs (megatron/core/datasets/indexed_dataset.py): a bare .bin, and its .idx."""

from tokshard.formats.base import Format
from tokshard.formats.megatron.checks import check_index, ends_agree
from tokshard.formats.megatron.pair import TRAITS, claims, open_pair

FORMAT = Format(TRAITS, claims, open_pair, check_index, ends_agree)
