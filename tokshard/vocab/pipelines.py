"""The files of the `tokenizers` library: tokenizer.json, vocab.json with merges, and vocab.txt.

Ids are read here, because the library renumbers added tokens. It is needed only for text.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tokshard.core.errors import UnreadableError
from tokshard.vocab.base import Base, Engine
from tokshard.vocab.files import (
    RESTORE,
    Json,
    blamed_on,
    checked_id,
    laid_out_as,
    read_json,
    read_lines,
)
from tokshard.vocab.lazy import import_extra
from tokshard.vocab.sidecars import Sidecars

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
_BERT_OWN = re.compile(r"\[(PAD|UNK|CLS|SEP|MASK|unused\d+)\]")


def read_tokenizer_json(path: str, _: Sidecars) -> Base:
    pipeline = read_json(path)
    with laid_out_as("a tokenizer.json", path):
        vocab = pipeline["model"]["vocab"]
        if isinstance(vocab, list):  # Unigram: pieces with their scores
            pieces = _pieces(path, ((piece, token) for token, (piece, _) in enumerate(vocab)))
        else:
            pieces = _pieces(path, vocab.items())
        added = {
            checked_id(path, entry["content"], entry["id"]): entry["content"]
            for entry in pipeline.get("added_tokens") or []
        }
        return replace(_base(pipeline, pieces, path), added=added)


def read_vocab_json(path: str, _: Sidecars) -> Base:
    merges_path = path.removesuffix("vocab.json") + "merges.txt"
    vocab = read_json(path)
    if not os.path.lexists(merges_path):
        cause = f"has no {os.path.basename(merges_path)} beside it"
        raise UnreadableError(path, cause, "put that there, or name a tokenizer.json")
    pieces = _pieces(path, vocab.items())
    model = {"type": "BPE", "vocab": vocab, "merges": list(_merges(merges_path, vocab))}
    pipeline = {"model": model, "pre_tokenizer": _BYTE_LEVEL, "decoder": _BYTE_LEVEL}
    return _base(pipeline, pieces, path, merges_path)


def _merges(path: str, vocab: Json) -> Iterator[list[str]]:
    lines = read_lines(path)
    if not any(lines):
        raise UnreadableError(path, "is empty", RESTORE)
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#version"):
            continue
        pair = line.split(" ")
        if len(pair) != 2 or any(piece not in vocab for piece in (*pair, "".join(pair))):
            cause = f"line {number:,}, {line!r:.40}, is not a merge of two tokens of its vocabulary"
            raise UnreadableError(path, cause, "download or save both files again")
        yield pair


def read_vocab_txt(path: str, sidecars: Sidecars) -> Base:
    # As in BERT, a line's number is its id, and a repeated token keeps only its last one.
    vocab = {line: token for token, line in enumerate(read_lines(path)) if line}
    unknowns = (sidecars.named.get("unk"), "[UNK]", "<unk>")
    unknown = next((piece for piece in unknowns if piece in vocab), None)
    if unknown is None:  # such as fairseq's words with counts, whose ids are shifted
        cause = "has no line [UNK], so it is not a WordPiece vocabulary"
        raise UnreadableError(path, cause, f"{RESTORE}, or name a tokenizer.json")
    pipeline = {
        "model": {
            "type": "WordPiece",
            "vocab": vocab,
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": sidecars.options.get("tokenize_chinese_chars", True),
            "strip_accents": sidecars.options.get("strip_accents"),
            "lowercase": sidecars.options.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }
    return _base(pipeline, _pieces(path, vocab.items()), path)


def _pieces(path: str, entries: Iterable[tuple[str, object]]) -> dict[int, str]:
    pieces = {checked_id(path, piece, token): piece for piece, token in entries}
    if not pieces:
        raise UnreadableError(path, "holds no tokens", RESTORE)
    return pieces


def _base(pipeline: Json, pieces: dict[int, str], *files: str) -> Base:
    decoder = pipeline.get("decoder") or {"type": None}
    steps = {step["type"] for step in decoder.get("decoders", [decoder])}
    return Base(
        pieces=pieces,
        files=files,
        engine=lambda: _engine(pipeline, files[0]),
        special=_special_ids(pipeline["model"], pieces),
        byte_level="ByteLevel" in steps,
        separator=" " if steps & {"WordPiece", None} else "",
    )


def _special_ids(model: Json, pieces: dict[int, str]) -> frozenset[int]:
    """The model's unknown token, and BERT's own, which a vocab.txt does not mark."""
    unknown_id, unknown = model.get("unk_id"), model.get("unk_token")
    is_wordpiece = "max_input_chars_per_word" in model  # old files state no type
    return frozenset(
        token
        for token, piece in pieces.items()
        if token == unknown_id or piece == unknown or (is_wordpiece and _BERT_OWN.fullmatch(piece))
    )


def _engine(pipeline: Json, path: str) -> Engine:
    tokenizers = import_extra("tokenizers", path)
    bare: Json = {"added_tokens": [], "post_processor": None, "padding": None, "truncation": None}
    with blamed_on(path, "tokenizers"):
        library = tokenizers.Tokenizer.from_str(json.dumps({"version": "1.0"} | pipeline | bare))
        if hasattr(library, "compile"):  # from 1.0
            library = library.compile()

    def decode(ids: list[int]) -> str:
        with blamed_on(path, "tokenizers"):
            return str(library.decode(ids, skip_special_tokens=False))

    def encode(text: str) -> list[int]:
        with blamed_on(path, "tokenizers"):
            return list(library.encode(text, add_special_tokens=False).ids)

    return Engine(decode, encode)
