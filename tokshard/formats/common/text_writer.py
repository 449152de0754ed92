"""Writes each document's text as a line of JSON."""

import json
import re
from itertools import pairwise

import numpy as np

from tokshard.core.dtypes import TokenType
from tokshard.core.errors import DamagedDataError
from tokshard.formats.base import Origin
from tokshard.formats.common.rows import RowWriter
from tokshard.storage.output import Output
from tokshard.tokens.offsets import Offsets, Tokens
from tokshard.tokens.texts import stripped

_BATCH_TOKENS = 1 << 18
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")  # JSON allows them, but `splitlines` breaks there


class TextWriter(RowWriter):
    def __init__(self, output: Output, name: str, dtype: TokenType, origin: Origin) -> None:
        super().__init__(dtype, _BATCH_TOKENS)
        assert origin.tokenizer is not None
        self._output, self._name, self._markers = output, name, origin.markers
        self._separator = origin.separator
        self._tokenizer, self._decode = origin.tokenizer, origin.tokenizer.codec().decode

    def write_rows(self, edges: Offsets, ids: Tokens) -> None:
        has_no_text = {token for token in np.unique(ids).tolist() if not self._tokenizer.has(token)}
        if self._separator is not None:
            edges = np.union1d(edges, np.flatnonzero(ids == self._separator) + 1)
        lines = []
        for start, stop in pairwise(edges.tolist()):
            text_ids = stripped(ids[start:stop].tolist(), self._markers)
            if has_no_text and (unknown := has_no_text.intersection(text_ids)):
                raise DamagedDataError(
                    f"{self._name}: the id {min(unknown)} has no text in {self._tokenizer.name}; "
                    "nothing was written; leave out the shards of labels, and check --tokenizer"
                )
            lines.append(json.dumps({"text": self._decode(text_ids)}, ensure_ascii=False) + "\n")
        text = _LINE_BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", "".join(lines))
        self._output.write(text.encode(errors="backslashreplace"))

    def finish(self) -> None:
        self.flush()
        self._output.finish()
