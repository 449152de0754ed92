"""What nanotron makes of a .metadata (NanosetDatasetsArgs, in src/nanotron/config/config.py).

If the first line is NAME|WIDTH, it hands NAME to transformers' AutoTokenizer, and fails if that
does. It passes over a line that has only a name, and takes the tokenizer from its own config.
datatrove's merger takes such a line for 2 bytes a token, so any other width has to be stated.
"""

import os
import re

from tokshard.core.dtypes import TokenType
from tokshard.formats.base import Origin
from tokshard.formats.datatrove.sidecars import UNKNOWN_TOKENIZER, Metadata

_ASSUMED_WIDTH = 2
_CONFIGS = "tokenizer_config.json", "config.json"
# The placeholder, the encodings of tiktoken, and the files of tokenizers.
_NOT_FOR_TRANSFORMERS = re.compile(
    rf"{UNKNOWN_TOKENIZER}|[a-z]+[0-9]+k_[a-z]+|.*\.(json|model|tiktoken|bin)"
)


def loadable_metadata(origin: Origin, dtype: TokenType) -> Metadata:
    if pretrained := _pretrained_name_of(origin):
        return Metadata(pretrained, dtype.width, 0)
    name = _plain(origin.tokenizer_name or UNKNOWN_TOKENIZER)
    return Metadata(name, None if dtype.width == _ASSUMED_WIDTH else dtype.width, 0)


def what_to_configure(origin: Origin, dtype: TokenType) -> str | None:
    if _pretrained_name_of(origin):
        return None
    delete = "delete the .metadata files and " * (dtype.width != _ASSUMED_WIDTH)
    return (
        "the metadata names no tokenizer that transformers can load; for nanotron, convert with "
        f"such a --tokenizer, or {delete}set the dataset's tokenizer_name, vocab_size and "
        f"token_size_in_bytes: {dtype.width}"
    )


def _plain(name: str) -> str:
    return re.split("[|\r\n]", name)[0]


def _pretrained_name_of(origin: Origin) -> str | None:
    names = origin.tokenizer_name or "", origin.tokenizer.name if origin.tokenizer else ""
    loadable = filter(None, (_pretrained_name(_plain(name)) for name in names))
    return min(loadable, key=_is_of_another_machine, default=None)


def _is_of_another_machine(name: str) -> bool:
    return os.path.isabs(name) and not os.path.lexists(name)


def _pretrained_name(name: str) -> str | None:
    folder = os.path.dirname(name) if os.path.basename(name) == "tokenizer.json" else name
    if name and any(os.path.isfile(os.path.join(folder, config)) for config in _CONFIGS):
        return os.path.abspath(folder)  # the trainer has another working folder
    is_here = os.path.lexists(name) and name != "gpt2"  # which may also be a folder of shards
    return None if is_here or _NOT_FOR_TRANSFORMERS.fullmatch(name) else name
