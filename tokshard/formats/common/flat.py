"""The writer of formats that have no index."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tokshard.formats.base import Writer

if TYPE_CHECKING:
    from tokshard.storage.output import Output


class FlatWriter(Writer):
    """Tokens after a header that depends on their number."""

    def __init__(self, output: "Output", width: int, header: Callable[[int], bytes]) -> None:
        self._output, self._width, self._header = output, width, header
        output.write(bytes(len(header(0))))
        self._header_bytes = output.size

    def add_tokens(self, data: memoryview) -> None:
        self._output.write(data)

    def finish(self) -> None:
        token_count = (self._output.size - self._header_bytes) // self._width
        self._output.overwrite(0, self._header(token_count))
        self._output.finish()
