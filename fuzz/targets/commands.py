"""Running tokshard as a user would, with every bug left to propagate."""

import io
from contextlib import redirect_stderr, redirect_stdout, suppress

from tokshard import TokshardError
from tokshard.cli.main import tokshard


def command(*arguments: object) -> None:
    sink = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with suppress(TokshardError), redirect_stdout(sink), redirect_stderr(sink):
        tokshard.main([*map(str, arguments)], "tokshard", standalone_mode=False)
