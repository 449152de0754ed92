"""fairseq's pairs (fairseq/data/indexed_dataset.py).

The index has Megatron's magic and version, but neither its d nor its document_indices: the lengths
start at byte 26, and each sequence is a document.
"""

import struct

from tokshard.core.dtypes import INT32, INT64, UINT16, UINT32
from tokshard.core.shard import Traits
from tokshard.formats import megatron
from tokshard.formats.base import Rewriting
from tokshard.formats.megatron.index import HEADER, SHORT_HEADER, has_traces_of_magic
from tokshard.formats.megatron.pair import read_header
from tokshard.storage.local import File

TRAITS = Traits("fairseq", "end", declares_size=True, documents_cross_files=False)

_ZERO = bytes(8)
_LONGEST_PLAUSIBLE = 1 << 24


def _recognises(index: File) -> bool:
    """By where the first pointer, a 0, stands; or by two lengths in the place of Megatron's d."""
    if index.size < HEADER.size:
        return False
    count = SHORT_HEADER.unpack_from(index.head)[3]
    ours, theirs = (index.read(h.size + 4 * count, 8) == _ZERO for h in (SHORT_HEADER, HEADER))
    lengths = struct.unpack_from("<ii", index.head, SHORT_HEADER.size)
    if index.size == SHORT_HEADER.size + 12 * count and ours and not (theirs and lengths[0]):
        return True
    if not has_traces_of_magic(index.head):
        return False
    # If the count is damaged, the size still says where the first pointer stands.
    by_size, odd_bytes = divmod(index.size - SHORT_HEADER.size, 12)
    if lengths[1] and not odd_bytes and index.read(SHORT_HEADER.size + 4 * by_size, 8) == _ZERO:
        return True
    if theirs and index.size > HEADER.size + 12 * count:
        return False
    return all(0 < length < _LONGEST_PLAUSIBLE for length in lengths)


def _rewriting() -> Rewriting:
    return megatron.rewriting(lists_documents=False)._replace(
        types=(UINT16, UINT32, INT32, INT64), caches_beside=lambda _: []
    )


DIALECT = megatron.DIALECT._replace(
    traits=TRAITS,
    recognises=_recognises,
    read_index=lambda shard, file, settings: read_header(shard, file, settings, SHORT_HEADER),
    rewriting=_rewriting,
)
