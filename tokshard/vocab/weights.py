"""The input embedding's rows, from the headers of safetensors files.

A file starts with a u64, the length of the JSON that follows and gives each tensor's shape.
"""

import json
import os
import re
from glob import escape, glob

from tokshard.core.errors import UnreadableError
from tokshard.formats.common.foreign import LFS_POINTER
from tokshard.storage.files import open_file
from tokshard.vocab.files import MAX_FILE_BYTES, RESTORE, laid_out_as, read_json

_EMBEDDING = re.compile(
    r"(?!.*(audio|vision|visual|talker))(.+\.)?"
    r"(wte|embed_tokens|embed_in|shared|word_embeddings?|tok_embeddings|token_embedding"
    r"|backbone\.embeddings?)\.weight"
)


def embedding_rows(folder: str) -> int | None:
    """None if no weights are there, or if their embedding has a name that is not known here."""
    rows = {name: count for path in _files(folder) for name, count in _embeddings(path).items()}
    # Of several, the input is the encoder's, and the least nested.
    best = min(rows, key=lambda name: ("decoder" in name, name.count("."), name), default=None)
    return None if best is None else rows[best]


def _files(folder: str) -> list[str]:
    whole = os.path.join(folder, "model.safetensors")
    if os.path.exists(whole):
        return [whole]
    if not os.path.exists(index := f"{whole}.index.json"):
        return sorted(glob(os.path.join(escape(folder), "*.safetensors")))
    with laid_out_as("an index of safetensors files", index):
        homes = read_json(index)["weight_map"].items()
        paths = {os.path.join(folder, file) for name, file in homes if _EMBEDDING.fullmatch(name)}
    return sorted(filter(os.path.exists, paths))


def _embeddings(path: str) -> dict[str, int]:
    with open_file(path) as file:
        if file.head.startswith(LFS_POINTER):  # a clone without its weights
            return {}
        length = int.from_bytes(file.head[:8], "little")
        if not 0 < length <= min(file.size - 8, MAX_FILE_BYTES):
            raise UnreadableError(path, "has no complete safetensors header", RESTORE)
        header = file.read(8, length)
    with laid_out_as("a safetensors file", path):
        tensors = json.loads(header).items()
        shapes = {name: tensor["shape"] for name, tensor in tensors if _EMBEDDING.fullmatch(name)}
        # Flattened or packed weights say nothing about rows.
        return {name: int(s[0]) for name, s in shapes.items() if len(s) == 2 and min(s) > 1}
