"""From what the user names to a model's limits. No weights are loaded or downloaded."""

import os

from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.vocabulary import Model
from tokshard.formats.llmc import LlmcHeader
from tokshard.storage.files import open_file
from tokshard.vocab import hub
from tokshard.vocab.config import stated_positions, stated_rows, text_config
from tokshard.vocab.files import RESTORE, read_json
from tokshard.vocab.weights import embedding_rows

_CONFIG = "config.json"
_CHECKPOINT_MAGICS = (20240326, 20240803)  # llm.c's GPT-2 and Llama 3


def load_model(name: str) -> Model:
    """A local path wins over a name on Hugging Face."""
    if os.path.lexists(name) and not os.path.isdir(name):
        return _from_config(name, name) if name.endswith(".json") else _from_checkpoint(name)
    path = os.path.join(name if os.path.isdir(name) else hub.download(name, [_CONFIG]), _CONFIG)
    if not os.path.lexists(path):
        raise TokshardError(f"{name}: holds no {_CONFIG}; name the model's own folder or file")
    return _from_config(name, path)


def _from_config(name: str, path: str) -> Model:
    config = text_config(read_json(path))
    folder, file = os.path.split(path)
    # A config of another name need not describe the weights beside it.
    rows = (embedding_rows(folder) if file == _CONFIG else None) or stated_rows(path, config)
    if rows is None:
        advice = "name a language model's config.json, or pass the size with --vocab"
        raise UnreadableError(path, "states no vocab_size", advice)
    has_encoder = config.get("is_encoder_decoder") is True
    return Model(name, rows, stated_positions(path, config), is_encoder_decoder=has_encoder)


def _from_checkpoint(path: str) -> Model:
    with open_file(path) as file:
        header = LlmcHeader.read(file)
    positions, rows = header.token_count, header.more[0]
    # Llama 3's debug state has its checkpoint's magic, but none of the model's sizes.
    if header.magic not in _CHECKPOINT_MAGICS or min(positions, *header.more[:4]) < 1:
        advice = f"name one, or a Hugging Face model's folder or {_CONFIG}"
        raise UnreadableError(path, "is no llm.c checkpoint", advice)
    if not 1 <= header.version <= 5 or header.payload_bytes < 0:
        raise UnreadableError(path, "has a damaged header", RESTORE)
    return Model(name=path, rows=rows, positions=positions)
