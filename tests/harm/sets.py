"""Healthy sets in every format that tokshard writes to. Nothing here uses tokshard."""

import os
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests import format_writers as formats
from tests import loaders
from tests.writers import flat, write_llmc, write_megatron, write_raw


class Tokenizer(NamedTuple):
    vocab: int
    eot: int
    text: range  # the ids of ordinary text


TOKENIZERS = (
    *[Tokenizer(50257, 50256, range(50256))] * 3,  # GPT-2
    Tokenizer(32000, 2, range(3, 32000)),  # Llama 2
    Tokenizer(128256, 128001, range(128000)),  # Llama 3
    Tokenizer(5000, 4999, range(4999)),  # none that tokshard knows
)


class Layout(NamedTuple):
    format: str
    name: str  # with a place for the shard's number
    write: Callable  # takes the path, the tokens or else the rows, and the type
    header_bytes: int = 0
    index: str | None = None  # its suffix
    opens: bool = False  # the delimiter comes first
    wide: str | None = "uint32"  # the type for a large vocabulary


def _pair(path, rows, dtype):
    firsts = np.cumsum([0, *map(len, rows)])
    write_megatron(path, [each for row in rows for each in row], dtype, document_indices=firsts)


def _of_documents(write):
    return lambda path, rows, dtype: write(path, [flat(row).tolist() for row in rows], dtype)


def _slices(path, docs, _):
    formats.write_slices(path.removesuffix("-00000-of-00002.bin"), docs)


def _masked(path, docs, dtype):
    formats.write_datatrove(path, docs, dtype, [[token % 2 for token in doc] for doc in docs])


def _nemo(path, tokens, dtype):
    starts = np.flatnonzero(tokens == tokens[0])
    formats.write_automodel(path, [doc.tolist() for doc in np.split(tokens, starts[1:])], dtype)


LAYOUTS = {
    "llmc": Layout("llmc", "t_{:06}.bin", write_llmc, 1024, opens=True),
    "nemo": Layout("llmc", "t_{:06}.bin", _nemo, 1024, opens=True),
    "npy": Layout("npy", "t_{:06}.npy", formats.write_npy, 128, opens=True),
    "litpkds": Layout("litpkds", "t_{:06}.bin", None, 24, opens=True, wide=None),
    "raw": Layout("raw", "t_{:06}.bin", write_raw),
    "megatron": Layout("megatron", "t{}_document.bin", _pair, index=".idx", wide="int32"),
    "fairseq": Layout("fairseq", "t{}.bin", _of_documents(formats.write_fairseq), index=".idx"),
    "slices": Layout(
        "megatron",
        "t{}_document-00000-of-00002.bin",
        _of_documents(_slices),
        index=".idx",
        wide=None,
    ),
    "datatrove": Layout(
        "datatrove", "{:05}_t.ds", _of_documents(formats.write_datatrove), index=".ds.index"
    ),
    "masked": Layout("datatrove", "{:05}_t.ds", _of_documents(_masked), index=".ds.index"),
    "olmo": Layout("olmo", "part-{:05}.npy", _of_documents(formats.write_olmo), index=".csv.gz"),
}


class Set(NamedTuple):
    layout: Layout
    tokenizer: Tokenizer
    dtype: str
    style: str
    texts: list[list[int]]  # the true documents, without markers
    paths: list[str]
    settings: dict  # the right ones

    @property
    def width(self):
        return np.dtype(self.dtype).itemsize

    def index_path(self, path):
        stem = path.removesuffix("-00000-of-00002.bin")
        return (stem if stem != path else str(Path(path).with_suffix(""))) + self.layout.index


# How writers differ. The documents of the first few are whole, and can be told apart.
PLAIN_STYLES = ("plain", "plain", "plain", "other side", "no delimiter", "sentences")
ODD_STYLES = ("packed", "capped", "padded", "both sides", "added tokens", "chats", "quirks")


def make_set(rng, layout_name, styles):
    layout = LAYOUTS[layout_name]
    tokenizer = rng.choice([t for t in TOKENIZERS if layout.wide or t.vocab < 2**16])
    dtype = "uint16" if tokenizer.vocab < 2**16 else layout.wide
    style = rng.choice([each for each in styles if _can_hold(layout_name, each)])
    texts = _texts(rng, tokenizer)
    settings = {"vocab": tokenizer.vocab, "eot": tokenizer.eot}
    rows = _rows(rng, texts, layout, style, tokenizer, settings, dtype)
    count = rng.choice([1, 1, 2, 3, 4])
    paths = [f"data/{layout.name.format(n)}" for n in range(count)]
    cuts = [len(rows) * n // count for n in range(count + 1)]
    parts = [rows[start:stop] for start, stop in pairwise(cuts)]
    if layout.index is None:
        parts = [flat(flat(row) for row in part) for part in parts]
        if layout_name != "nemo" and (layout_name != "raw" or (count > 2 and rng.random() < 0.5)):
            tokens = np.concatenate(parts)
            size = len(tokens) // count + rng.randrange(1, 60)
            parts = np.split(tokens, range(size, size * count, size))
    for path, part in zip(paths, parts, strict=True):
        if layout.write:
            layout.write(path, part, dtype)
        else:
            formats.write_litpkds(path, part, len(parts[0]) + 9 * (count == 1), tokenizer.eot)
    return Set(layout, tokenizer, dtype, style, texts, paths, settings)


def _can_hold(layout_name, style):
    if LAYOUTS[layout_name].index:
        return style != "sentences" or layout_name == "megatron"
    if layout_name in ("nemo", "litpkds"):
        return style in ("plain", "added tokens")
    return style in ("plain", "other side", "both sides", "added tokens", "quirks")


def _texts(rng, tokenizer):
    """Low ids are the common ones, as in language. No two texts are equal."""
    numbers = np.random.default_rng(rng.getrandbits(32))
    count, typical = rng.choice([(24, 300), (60, 120), (200, 40), (400, 20)])
    lengths = 4 + numbers.exponential(typical, count + rng.randrange(count)).astype(int)
    ranks = len(tokenizer.text) ** numbers.random(lengths.sum())
    ids = tokenizer.text.start + np.maximum(ranks.astype(int), 1) % len(tokenizer.text)
    texts = [text.tolist() for text in np.split(ids, np.cumsum(lengths)[:-1])]
    return [
        [1000 + number, *text, rng.choice([13, 13, 30, text[0]])]
        for number, text in enumerate(texts)
    ]


def _rows(rng, texts, layout, style, tokenizer, settings, dtype):
    """Each as a list of its sequences. Adds the settings that the style needs."""
    eot, opens = tokenizer.eot, layout.opens != (style == "other side")
    docs = [[eot, *text] if opens else [*text, eot] for text in texts]
    if style == "no delimiter":
        docs, settings["eot"] = texts, "none"
    elif style == "sentences":
        return [[doc[:3], doc[3:]] if rng.random() < 0.7 else [doc] for doc in docs]
    elif style == "packed":
        tokens, longest = flat(docs).tolist(), rng.choice([64, 128, 200])
        shortest = longest - rng.choice([0, 4, 30])
        edges = np.cumsum([0, *(rng.randint(shortest, longest) for _ in range(len(tokens) // 30))])
        docs = [tokens[a:b] for a, b in pairwise(edges) if a < len(tokens)]
    elif style == "capped":
        cap = sorted(map(len, docs))[-rng.choice([2, 5, 12])] - 1
        docs = [doc[:cap] for doc in docs]
    elif style == "padded":
        pad, docs = rng.choice([0, 1, eot, np.array(-100).astype(dtype).item()]), docs[:24]
        size = max(map(len, docs)) + rng.choice([1, 2100])
        docs = [doc + [pad] * (size - len(doc)) for doc in docs]
        settings["pad" if 0 <= pad < tokenizer.vocab else "allow_id"] = pad
    elif style == "both sides":
        docs, settings["bos"] = [[eot, *text, eot] for text in texts], eot
    elif style == "added tokens":
        settings["vocab"] += 8
        for doc in docs[:: rng.choice([1, 9])]:
            doc[2:2] = [tokenizer.vocab + rng.randrange(8) for _ in range(12)]
    elif style == "chats":
        docs = [[*doc[:3], eot, 198, *doc[3:], 198] for doc in docs]
    elif style == "quirks":  # an empty text, and one that spells the delimiter
        docs[3], docs[-5][2] = [eot], eot
    return [[doc] for doc in docs]


class Piece(NamedTuple):
    """A document as the set's loader reads it."""

    text: list[int]
    places: set  # the shards that it lies in, each with "first", "last" or "any"


def read_set(data, paths):
    """`paths` follow each other."""
    load, eot = loaders.LOADERS[data.layout.format], data.tokenizer.eot
    pieces = [Piece([], set())]
    for path in paths:
        rows = load(path, data.dtype)
        if data.layout.index and os.path.exists(data.index_path(path)):
            own = [Piece([token for token in row if token != eot], set()) for row in rows]
            pieces += own
        else:
            pieces += [Piece([], set())] if data.layout.index else []
            own = pieces[-1:]
            for token in rows[0]:
                own.append(Piece([], set())) if token == eot else own[-1].text.append(token)
            pieces += own[1:]
        own = [piece for piece in own if piece.text]
        for piece in own:
            piece.places.add((path, "any"))
        for piece, where in zip(own[:1] + own[-1:], ("first", "last"), strict=False):
            piece.places.add((path, where))
    return [piece for piece in pieces if piece.text]
