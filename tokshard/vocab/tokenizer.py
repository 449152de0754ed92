"""From what the user names to a tokenizer."""

import difflib
import os

from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.vocabulary import Tokenizer
from tokshard.storage.local import unreadable
from tokshard.vocab import hub, sidecars
from tokshard.vocab.encodings import ENCODINGS, load_encoding
from tokshard.vocab.huggingface import assemble
from tokshard.vocab.llmc import is_tokenizer_file, read_tokenizer_file
from tokshard.vocab.pipelines import read_tokenizer_json, read_vocab_json, read_vocab_txt
from tokshard.vocab.ranks import is_rank_list, read_rank_list, read_tekken
from tokshard.vocab.spiece import FAIRSEQ_NAME, read_sentencepiece

# By the end of the file's name. In a folder, the first that is present wins.
_READERS = {
    "tokenizer.json": read_tokenizer_json,
    "vocab.json": read_vocab_json,
    "vocab.txt": read_vocab_txt,
    "tokenizer.model": read_sentencepiece,
    "spiece.model": read_sentencepiece,
    FAIRSEQ_NAME: read_sentencepiece,
    ".model": read_sentencepiece,
}
_TEKKEN = "tekken.json"
_KINDS = "tokenizer.json, tekken.json, vocab.json, vocab.txt or SentencePiece .model"


def load_tokenizer(name: str) -> Tokenizer:
    """A local path wins over a name, but an encoding yields only to a folder with a tokenizer."""
    if name in ENCODINGS and not (os.path.isdir(name) and _vocabularies(name)):
        return load_encoding(name)
    if os.path.isdir(name):
        return _from_folder(name, name)
    if not os.path.lexists(name):
        return _from_folder(name, _download(name))
    if name.endswith(tuple(_READERS)) or _is_tekken(os.path.basename(name)):
        return _from_vocabulary(name, name)
    if name.endswith(".json") and is_rank_list(name):  # Megatron takes any name
        return read_rank_list(name, name)
    if is_tokenizer_file(name) or name.endswith("tokenizer.bin"):
        return read_tokenizer_file(name)
    advice = f"name a tokenizer's folder, its {_KINDS}, or llm.c's tokenizer file"
    raise UnreadableError(name, "is no tokenizer", advice)


def _download(name: str) -> str:
    nearest = difflib.get_close_matches(name, ENCODINGS, n=1)
    hint = f"did you mean {nearest[0]}?" if nearest else "check the name"
    folder = hub.download(name, ["tokenizer.json", *sidecars.NAMES], hint)
    if os.path.exists(os.path.join(folder, "tokenizer.json")):
        return folder
    return hub.download(name, [*_READERS, "merges.txt", "spm.model", _TEKKEN, *sidecars.NAMES])


def _vocabularies(folder: str) -> list[str]:
    """The files of the best kind that the folder holds."""
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise unreadable(folder, error) from error
    for ending in _READERS:
        if matches := [name for name in names if name.endswith(ending)]:
            return [ending] if ending in matches else matches
    return [_TEKKEN] if _TEKKEN in names else list(filter(_is_tekken, names))


def _is_tekken(file: str) -> bool:
    """Mistral's own test, which allows for names such as tekken_240911.json."""
    return "tekken" in file and file.endswith(".json")


def _from_folder(name: str, folder: str) -> Tokenizer:
    files = _vocabularies(folder)
    if not files:
        raise TokshardError(f"{name}: holds no {_KINDS}; name the tokenizer's own folder or file")
    if len(files) > 1:
        raise TokshardError(f"{name}: holds both {files[0]} and {files[1]}; name one file")
    return _from_vocabulary(name, os.path.join(folder, files[0]), "")


def _from_vocabulary(name: str, path: str, *other_prefixes: str) -> Tokenizer:
    """Settings belong to a file that is named outright only if they share its prefix."""
    folder, file = os.path.split(path)
    ending = next((ending for ending in _READERS if file.endswith(ending)), None)
    # Neither Mistral nor Megatron reads Hugging Face's settings.
    if ending in (None, "vocab.json") and is_rank_list(path):
        return read_rank_list(name, path)
    if ending is None:
        return read_tekken(name, path)
    settings = sidecars.read_sidecars(folder, [*other_prefixes, file.removesuffix(ending)])
    return assemble(name, _READERS[ending](path, settings), settings)
