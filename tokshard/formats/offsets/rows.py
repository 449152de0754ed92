"""Such an index as batches of rows, and rows as the ends that it stores."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tokshard.core.shard import Shard
from tokshard.formats.base import Clues, Mend, Recovery, Unmendable
from tokshard.formats.index_kernels import EACH_A_DOCUMENT
from tokshard.formats.offsets.index import OffsetIndex
from tokshard.formats.stream import BATCH_DOCUMENTS, Rows, Tape, delimited_rows, open_end


def stored_rows(shard: Shard) -> Iterator[Rows]:
    index = shard.index
    assert isinstance(index, OffsetIndex)
    with index.open() as reader:
        for first in range(0, index.document_count, BATCH_DOCUMENTS):
            stop = min(first + BATCH_DOCUMENTS, index.document_count)
            if index.documents_offset == EACH_A_DOCUMENT:
                sequences = np.arange(first, stop + 1, dtype=np.int64)
            else:
                at = index.documents_offset + 8 * first
                sequences = np.frombuffer(reader.file.read(at, 8 * (stop - first + 1)), "<i8")
            begin = int(sequences[0])
            ends = np.frombuffer(reader.ends(begin, int(sequences[-1])), "<i8")
            yield Rows(np.append(reader.edge(begin), ends), sequences - begin)


def recover_rows(shard: Shard, clues: Clues, mends: dict[str, Mend]) -> Recovery:
    """From the index if it can be trusted, and otherwise from the delimiters."""
    rules = ("missing-index", "bad-index", "bad-lengths", "bad-document-index")
    faults = [rule for rule in rules if rule in clues.rules]
    if not (faults or shard.index_is_lost):
        return Recovery(shard, mends, partial(stored_rows, shard) if shard.index else None)
    if clues.delimiter is None:
        raise Unmendable("only the delimiter can show the documents now; give it with --eot")
    tape = Tape.of(shard)
    rows, count, is_whole = delimited_rows(tape, clues.delimiter)
    description = f"rebuild the index from the delimiter {clues.delimiter}: {count:,} documents"
    mend = Mend("lossless", f"{description}, as many as it has entries")
    doubt = open_end(tape, clues.delimiter)
    if doubt and shard.has("truncated"):
        doubt, is_whole = None, False
    elif shard.index or shard.mask or shard.tokenizer_name:  # which confirm the size
        doubt = None
    if doubt or not (is_whole and count == shard.declared_documents):
        mend = Mend("lossy", f"{description}; no count survives to confirm that", doubt)
    mends = mends | dict.fromkeys(faults or ["wrong-width"], mend)
    return Recovery(shard, mends, rows, ends_in_fragment=not is_whole)
