"""Repairing a table: its rows are copied with all their columns, or else left out."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import TokenType
from tokshard.core.errors import DamagedDataError, MisreadError
from tokshard.core.shard import Shard
from tokshard.formats.base import Create, Origin, Writer
from tokshard.formats.common.recovery import Clues, Recovery, Remedy

Kept = NDArray[np.bool_]
CopyRows = Callable[[Shard, Kept, Create, str], None]  # writes and finishes the file of that name

_SALVAGES = {
    "truncated": "keep the rows that are whole",
    "trailing-data": "cut off what follows the last row",
    "missing-data": "drop the rows with nulls",
    "bad-magic": "keep the rows that can be read",
    "bad-index": "keep the rows that can be read",
    "bad-checksum": "drop the row groups that fail their checksum",
}
_BESIDE_DAMAGE = "any document beside the damage may be changed too, as may its other columns"


def salvage(shard: Shard, _: Clues) -> Recovery:
    """Opening the shard has already set apart what can be read."""
    remedies = {
        rule: Remedy("lossy", description, _BESIDE_DAMAGE if rule == "bad-index" else None)
        for rule, description in _SALVAGES.items()
        if shard.has(rule)
    }
    return Recovery(shard, remedies, shard.index.rows if shard.index else None)


class RowCopier(Writer):
    """It needs only to know which rows stay."""

    def __init__(
        self, copy: CopyRows, create: Create, name: str, _: TokenType, origin: Origin
    ) -> None:
        assert origin.shard is not None
        self._copy = partial(copy, origin.shard)
        self._create, self._name, self._kept = create, name, [np.zeros(0, bool)]

    def add_tokens(self, data: memoryview) -> None:
        """They are copied from the original, as the other columns are."""

    def keep_documents(self, kept: Kept) -> None:
        self._kept.append(kept.copy())

    def finish(self) -> None:
        try:
            self._copy(np.concatenate(self._kept), self._create, self._name)
        except MisreadError as error:
            raise DamagedDataError(
                f"{error.path}: a column that the scan does not read {error.cause}, so no file "
                "was changed; restore this file, or leave it out to go on with the others"
            ) from error
