"""A repository on Hugging Face, as a local folder of the files that were asked for."""

import logging
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tokshard.core.errors import TokshardError
from tokshard.core.wording import first_line
from tokshard.vocab.lazy import import_extra

PATIENCE_SECONDS = 10

_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".json", ".txt", ".model", ".bin", ".safetensors")
_LOCK = threading.Lock()


def download(name: str, files: Sequence[str], hint: str = "check the name") -> str:
    """For a name that is no local path. Files that the repository lacks are left out."""
    if not _REPOSITORY.fullmatch(name) or name.endswith(_FILE_SUFFIXES):
        raise TokshardError(f"{name or repr(name)}: no such file or folder; check the path")
    hub = import_extra(
        "huggingface_hub", f"{name} (no such file or folder, so a Hugging Face name)"
    )
    with _quiet():
        failure = None
        try:
            about = hub.model_info(name, timeout=PATIENCE_SECONDS)
        except Exception as error:
            failure = error
        try:
            if failure is None:
                return _fetch(hub, name, about, files)
            return str(hub.snapshot_download(name, allow_patterns=files, local_files_only=True))
        except Exception as error:  # their classes vary with the HTTP client that the hub uses
            raise TokshardError(f"{name}: {_explain(failure or error, hint)}") from error


def _fetch(hub: Any, name: str, about: Any, files: Sequence[str]) -> str:
    """File by file, since the requests with which `snapshot_download` begins have no time limit."""
    cached = f"models--{name.replace('/', '--')}"
    folder = os.path.join(hub.constants.HF_HUB_CACHE, cached, "snapshots", about.sha)
    for file in about.siblings:
        if file.rfilename in files:
            path = hub.hf_hub_download(name, file.rfilename, etag_timeout=PATIENCE_SECONDS)
            folder = os.path.dirname(path)
    return folder


def _explain(error: Exception, hint: str) -> str:
    if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
        return (
            f"is not a file or folder, and you cannot access it on Hugging Face; {hint} (for a "
            "gated or private model, set HF_TOKEN)"
        )
    return (
        f"is not a file or folder, and cannot be fetched from Hugging Face ({first_line(error)}); "
        "check the name and the network, or name a local copy"
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """The hub's switches are global, so they are put back for the program that called us."""
    from huggingface_hub import constants
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    logger = logging.getLogger("huggingface_hub")
    with _LOCK, ExitStack() as restore:
        bars_are_forced = constants.HF_HUB_DISABLE_PROGRESS_BARS is not None
        if not bars_are_forced and not are_progress_bars_disabled():
            disable_progress_bars()
            restore.callback(enable_progress_bars)
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        yield
