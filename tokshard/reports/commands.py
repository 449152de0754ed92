"""Commands to suggest, which a shell reads back as meant."""

import os
from collections.abc import Sequence

from tokshard.core.settings import Settings
from tokshard.core.wording import shell_word

_SPELT_OUT = 4


def repair_command(paths: Sequence[str], settings: Settings) -> str:
    stated = {
        "vocab": settings.vocab,
        "eot": settings.eot,
        "bos": settings.bos,
        "pad": settings.pad,
        "format": settings.format,
        "dtype": settings.dtype.name if settings.dtype else None,
    }
    flags = [f"--{name} {value}" for name, value in stated.items() if value is not None]
    flags += [f"--allow-id {token}" for token in sorted(settings.allowed_ids)]
    flags += [f"--ignore {rule}" for rule in sorted(settings.ignored_rules)]
    return " ".join(["tokshard repair", path_words(paths), *flags])


def path_words(paths: Sequence[str]) -> str:
    """Many files are named by their folders."""
    if len(paths) > _SPELT_OUT:
        paths = list(dict.fromkeys(os.path.dirname(path.rstrip("/")) or "." for path in paths))
    return " ".join(map(shell_word, paths)) if len(paths) <= _SPELT_OUT else "PATHS"
