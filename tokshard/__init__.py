"""Inspect and validate the binary token shards that language models train from.

The names in `__all__` are the whole public interface; every submodule is private.
"""

from tokshard.api import open, scan
from tokshard.core.errors import TokshardError
from tokshard.core.findings import Finding
from tokshard.core.report import Report
from tokshard.core.version import VERSION

__version__ = VERSION

__all__ = ["Finding", "Report", "TokshardError", "__version__", "open", "scan"]
