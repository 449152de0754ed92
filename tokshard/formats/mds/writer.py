"""Writes a repaired shard. Each sample that stays is copied byte for byte, and never decoded."""

from functools import partial
from itertools import chain

import numpy as np

from tokshard.core.shard import Shard
from tokshard.formats.base import Create, Rewriting
from tokshard.formats.common.blocks import as_ranges
from tokshard.formats.common.chunks import Unpacking, table_for, write_chunk
from tokshard.formats.common.copying import Kept, RowCopier, salvage
from tokshard.formats.common.recovery import Clues, Recovery
from tokshard.formats.mds.inventory import entry_of, method_of
from tokshard.formats.mds.samples import SampleTable

_BLOCK_BYTES = 1 << 22
_UNCONFIRMED = "any document may be changed too: the old hash confirms none, nor will the new one"


def _copy_rows(shard: Shard, kept: Kept, create: Create, name: str) -> None:
    with Unpacking(method_of(name), thoroughly=True)(shard.extents[0].file) as contents:
        layout = SampleTable.read(contents)
        assert isinstance(layout, SampleTable)
        offsets, numbers = layout.offsets, np.flatnonzero(kept)
        config = contents.read(start := 4 * len(offsets) + 4, int(offsets[0]) - start)
        spans = (range(offsets[rows.start], offsets[rows.stop]) for rows in as_ranges(numbers))
        samples = (
            contents.read(at, min(_BLOCK_BYTES, span.stop - at))
            for span in spans
            for at in span[::_BLOCK_BYTES]
        )
        table = table_for(np.diff(offsets)[numbers], len(config))
        write_chunk(create, name, method_of(name), chain([table, config], samples))


def _recover(shard: Shard, clues: Clues) -> Recovery:
    recovery, listed = salvage(shard, clues), entry_of(shard.path)
    if listed and listed.stored["raw_data"]["hashes"]:
        for rule, remedy in recovery.remedies.items():
            recovery.remedies[rule] = remedy._replace(doubt=_UNCONFIRMED)
    return recovery


REWRITING = Rewriting((), partial(RowCopier, _copy_rows), _recover, holds_rows=True)
