"""Writes fixtures/: healthy shards, and for each rule a shard that trips it and no other.

They hold GPT-2 ids, one for each byte of text, so no tokenizer has to be downloaded.
"""

import json
import shutil
from base64 import b64encode
from pathlib import Path

import numpy as np
import xxhash

from tests.column_writers import write_arrow, write_parquet
from tests.format_writers import write_automodel, write_datatrove
from tests.writers import (
    EOT,
    append,
    as_bytes,
    cut,
    flat,
    patch,
    start_of,
    write,
    write_cache,
    write_json,
    write_llmc,
    write_megatron,
    write_raw,
    write_tokenizer,
)

TEXTS = """\
The ferry leaves at six. If the fog has not lifted by then, it leaves anyway, only slower.
Soak the beans overnight. Boil them hard for ten minutes, then let them simmer until noon.
A lighthouse needs no opinion about ships. It only has to be where the chart says it is.
The orchard was planted in rows of nine. Nobody remembers why, and the tractor fits eight.
Moss grows on every side of this tree. Walkers who trust the old saying go round and round.
To mend a bicycle tube, first find the hole. A bucket of water will show it as bubbles.
The night train has four cars. One is for sleeping, and three are for people who cannot.
Salt lowers the freezing point of water. That is why the harbour stays open after the pond shuts.
The library lends ladders on Saturdays. They come back late, and speckled with paint.
Bees dance to give directions. The angle tells the way, and the length tells how far.
Our clock gains a minute every week. We stop it each spring and wait for the town to catch up.
Rain is expected after dark. Bring in the washing, and leave the seedlings out.
""".splitlines()

# GPT-2 numbers the visible bytes first, then the others.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_ORDER = _VISIBLE + [byte for byte in range(256) if byte not in _VISIBLE]
BYTES = [bytes([byte]) for byte in _BYTE_ORDER]


def encode(text):
    return [_BYTE_ORDER.index(byte) for byte in text.encode()]


BARE = [encode(text) for text in TEXTS] * 5
CLOSED = [[*text, EOT] for text in BARE]
OPENED = flat([EOT, *text] for text in BARE)
BOS = EOT - 1
WITH_BOS = [[BOS, *doc] for doc in CLOSED]
LENGTHS = np.array([len(doc) for doc in CLOSED])
POINTERS = 2 * (np.cumsum(LENGTHS) - LENGTHS)
SHARD, PAIR = "train_000000.bin", "corpus_text_document.bin"


def healthy(folder):
    for number, start in enumerate(range(0, len(OPENED), 2000)):
        write_llmc(folder / f"llmc/train_{number:06}.bin", OPENED[start : start + 2000])
    write_tokenizer(folder / "llmc/byte_tokenizer.bin", BYTES, 0)
    write_llmc(folder / "llmc/wide.bin", OPENED, "uint32")
    write_megatron(folder / "megatron" / PAIR, CLOSED)
    sentences = [encode(part) for text in TEXTS for part in text.replace(". ", ".\n").split("\n")]
    write_megatron(
        folder / "megatron/corpus_text_sentence.bin",
        sentences,
        "int32",
        document_indices=range(0, len(sentences) + 1, 2),
    )
    write_raw(folder / "nanogpt/val.bin", flat(CLOSED[::-1]))


def replaced(values, number, value):
    return [*values[:number], value, *values[number + 1 :]]


def pair(folder, sequences=CLOSED, *arguments, **index):
    return write_megatron(folder / PAIR, sequences, *arguments, **index)


def shard(folder, tokens=OPENED, *arguments, **header):
    return write_llmc(folder / SHARD, tokens, *arguments, **header)


def with_tokenizer(folder, more_tokens=(), rows=None, last=None):
    """Its ids are the bytes and then the delimiter. The text of document 7 ends in `last`."""
    write_tokenizer(folder / "tokenizer.bin", [*BYTES, b"<|endoftext|>", *more_tokens], 256)
    if rows:
        write_json(folder / "config.json", {"vocab_size": rows})
    texts = replaced(BARE, 7, [*BARE[7], last]) if last else BARE
    return pair(folder, [[*text, 256] for text in texts])


def write_byte_tokenizer(folder, added=()):
    """One that can encode: each byte is a token, in GPT-2's alphabet. 256 is the EOS."""
    pieces = [*map(chr, _VISIBLE), *(chr(256 + n) for n in range(256 - len(_VISIBLE)))]
    write_json(
        folder / "vocab.json", {piece: n for n, piece in enumerate([*pieces, "<|endoftext|>"])}
    )
    write(folder / "merges.txt", b"#version: 0.2\n")
    if added:
        write_json(folder / "added_tokens.json", {text: n for n, text in enumerate(added, 257)})


def with_benchmark(folder):
    with_text(folder, TEXTS[:10])
    items = TEXTS[7].upper(), TEXTS[11], "Why is that?"
    write(
        folder / "questions.jsonl",
        "".join(json.dumps({"question": q}) + "\n" for q in items).encode(),
    )


def with_text(folder, texts):
    write_byte_tokenizer(folder)
    pair(folder, [[*encode(text), 256] for text in texts])


def of_a_larger_tokenizer(folder):
    write_tokenizer(folder / "tokenizer.bin", [*BYTES, *(b"%d" % n for n in range(768))], 1023)
    pair(folder, BARE)


def with_old_cache(folder):
    write_cache(folder / "cache", PAIR.removesuffix(".bin"), LENGTHS, 512)
    pair(folder, [*CLOSED[1:], CLOSED[0]])


def with_labels(folder, row):
    labels = [[-100] * 20 + doc[20:] for doc in CLOSED]
    pair(folder, CLOSED, "int32")
    write_megatron(folder / "corpus_label_document.bin", replaced(labels, 7, row), "int32")


def with_all_labels(folder, labels_of, rows=CLOSED):
    pair(folder, rows, "int32")
    write_megatron(folder / "corpus_label_document.bin", [*map(labels_of, rows)], "int32")


def with_inverted_mask(folder):
    write_byte_tokenizer(folder)
    prompt = encode("<|user|>\nTell me something.\n<|assistant|>\n")
    chats = [[*prompt, *encode(text), 256] for text in TEXTS]
    write_arrow(
        folder / "chats.arrow",
        input_ids=chats,
        assistant_masks=[[int(n < len(prompt)) for n in range(len(chat))] for chat in chats],
    )


def with_flipped_bit(folder):
    path = folder / "train.parquet"
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    write_parquet(path, {"input_ids": CLOSED[:24]}, row_group_size=8, **options)
    place = path.read_bytes().index(as_bytes(CLOSED[9], "int32"))
    patch(path, place, bytes([CLOSED[9][0] ^ 1]))


def series(folder, sizes, dtypes=("uint16",) * 4):
    """Consecutive pieces of the text. `sizes` has None for a shard that is left out."""
    for number, size in enumerate(sizes):
        if size:
            tokens = OPENED[1300 * number :][:size]
            write_llmc(folder / f"train_{number:06}.bin", tokens, dtypes[number])


def numbered(count, first=0):
    """Documents of which no two are equal."""
    return [[*encode(f"{n}. "), *CLOSED[n % 12]] for n in range(first, first + count)]


def with_outlier(folder):
    for number in range(4):
        docs = numbered(200, 200 * number)
        if number == 2:
            docs = [[*(token + 1000 for token in doc[:-1]), EOT] for doc in docs]
        write_megatron(folder / f"part_{number}.bin", docs)


def with_leak(folder):
    write_megatron(folder / "train.bin", numbered(50))
    write_megatron(folder / "val.bin", numbered(10, 42))


def with_other_manifest(folder):
    data = shard(folder).read_bytes()
    head, tokens = map(xxhash.xxh3_64_hexdigest, (data[:1024], data[1024:]))
    file = {"path": SHARD, "bytes": len(data), "head_bytes": 1024, "head": head, "blocks": [tokens]}
    counts = {"format": "llmc", "dtype": "uint16", "tokens": len(OPENED), "documents": 60}
    manifest = {"kind": "tokshard-manifest", "version": 1, "hash": "xxh3-64", "block_bytes": 2**24}
    shards = [{"path": SHARD, **counts, "files": [file]}]
    write_json(folder / "manifest.json", manifest | {"root": ".", "shards": shards})
    patch(folder / SHARD, 2048, b"\x07")


SPELT_OUT = [27, 91, 437, 1659, 5239, 91, 29]  # <|endoftext|>
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize 11844\n" % (
    b"4d" * 32
)
DAMAGE = {
    "empty-shard": lambda at: shard(at, []),
    "not-token-data": lambda at: write(at / SHARD, LFS_POINTER),
    "bad-magic": lambda at: patch(shard(at), 0, b"\x89"),
    "truncated": lambda at: cut(shard(at), 3000),
    "trailing-data": lambda at: append(shard(at), (at / SHARD).read_bytes()),
    "unfinished-header": lambda at: shard(at, header=(20240520, 1, 0)),
    "wrong-width": lambda at: shard(at, OPENED, "uint32", header=(20240520, 1, len(OPENED))),
    "missing-index": lambda at: pair(at).with_suffix(".idx").unlink(),
    "missing-data": lambda at: pair(at).unlink(),
    "bad-index": lambda at: cut(pair(at).with_suffix(".idx"), 100),
    "bad-pointers": lambda at: pair(at, pointers=replaced(POINTERS, 7, POINTERS[7] - 2**32)),
    "bad-lengths": lambda at: pair(at, lengths=LENGTHS - 1),
    "bad-document-index": lambda at: pair(at, document_indices=[0]),
    "bos-in-bytes": lambda at: write_automodel(at / "a.bin", [[EOT, *text] for text in BARE]),
    "bad-sidecar": lambda at: (
        write_datatrove(at / "a.ds", CLOSED),
        write(at / "a.ds.metadata", b"gpt2|2\n99\n99.0 T"),
    ),
    "bad-checksum": with_flipped_bit,
    "out-of-vocab": lambda at: shard(at, replaced(OPENED, 512, 65436)),
    "vocab-overflow": lambda at: pair(at, CLOSED, "int16"),
    "zero-fill": lambda at: patch(shard(at), 4096, bytes(4096)),
    "constant-run": lambda at: patch(shard(at), 4096, as_bytes(encode(" " * 2500), "uint16")),
    "eot-absent": lambda at: shard(at, flat(BARE)),
    "eot-missing": lambda at: pair(at, replaced(CLOSED, 7, BARE[7])),
    "eot-mismatch": lambda at: pair(at, [[*text, 2] for text in BARE]),
    "length-cap": lambda at: pair(at, [doc[:90] for doc in CLOSED]),
    "eot-doubled": lambda at: pair(at, [[*doc, EOT] for doc in CLOSED]),
    "bos-missing": lambda at: pair(at, replaced(WITH_BOS, 7, CLOSED[7])),
    "bos-doubled": lambda at: pair(at, [[BOS, *doc] for doc in WITH_BOS]),
    "unfinished-document": lambda at: write_raw(at / "train.bin", flat(CLOSED)[:-40]),
    "eot-inside": lambda at: patch(
        pair(at), 2 * start_of(CLOSED, 7) + 20, as_bytes([EOT], "uint16")
    ),
    "empty-document": lambda at: pair(at, replaced(CLOSED, 7, [EOT])),
    "tokenizer-exceeds-model": lambda at: with_tokenizer(at, [b"<|user|>"], rows=257, last=257),
    "unassigned-id": lambda at: with_tokenizer(at, rows=320, last=300),
    "eot-out-of-vocab": lambda at: pair(at, BARE),
    "tokenizer-mismatch": of_a_larger_tokenizer,
    "serialized-text": lambda at: with_text(at, [json.dumps({"text": text}) for text in TEXTS]),
    "garbage-document": lambda at: with_text(at, [*TEXTS, b64encode(bytes(range(256))).decode()]),
    "too-long": pair,
    "too-small": shard,
    "trainer-limit": shard,
    "tokenizer-file": shard,
    "stale-cache": with_old_cache,
    "label-mismatch": lambda at: with_labels(at, [-100] * 21 + CLOSED[7][20:-1]),
    "all-masked": lambda at: with_labels(at, [-100] * len(CLOSED[7])),
    "eot-masked": lambda at: with_all_labels(at, lambda doc: [-100] * 20 + doc[20:-1] + [-100]),
    "nothing-masked": lambda at: with_labels(at, CLOSED[7]),
    "wrong-turns": with_inverted_mask,
    "padding-trained": lambda at: with_all_labels(
        at, lambda row: [-100] * 20 + row[20:], [doc + [0] * (104 - len(doc)) for doc in CLOSED]
    ),
    "labels-shifted": lambda at: write_arrow(
        at / "train.arrow",
        input_ids=CLOSED[:12],
        labels=[[-100] * 19 + doc[20:] + [-100] for doc in CLOSED[:12]],
    ),
    "bad-packing": lambda at: write_arrow(
        at / "train.arrow",
        input_ids=[CLOSED[n] + CLOSED[n + 1] for n in range(0, 12, 2)],
        seq_lengths=[[len(CLOSED[n]), len(CLOSED[n + 1]) + 9 * (n == 4)] for n in range(0, 12, 2)],
    ),
    "eot-as-text": lambda at: pair(at, [[*doc[:-1], *SPELT_OUT] for doc in numbered(60)]),
    "repetition": lambda at: pair(at, [*numbered(60), [*encode("Ha, " * 40), EOT]]),
    "dominant-token": lambda at: pair(
        at, [[*flat([token, 3] for token in doc[:-1]), EOT] for doc in numbered(60)]
    ),
    "shard-gap": lambda at: series(at, [1300, 1300, None, 1300]),
    "short-shard": lambda at: series(at, [1300, 260, 1300, 1300]),
    "unexpected-total": lambda at: series(at, [1300, 1300]),
    "mixed-shards": lambda at: series(at, [1300] * 3, ["uint16", "uint32", "uint16"]),
    "mixed-sources": lambda at: (pair(at / "books", WITH_BOS), pair(at / "web")),
    "duplicate-shard": lambda at: (shard(at), write_llmc(at / "train_000001.bin", OPENED)),
    "duplicate-documents": pair,
    "split-leak": with_leak,
    "contamination": with_benchmark,
    "outlier-shard": with_outlier,
    "manifest-mismatch": with_other_manifest,
}
# What has to be stated for a fixture, if not just GPT-2's vocabulary and delimiter.
USUAL = {"vocab": EOT + 1, "eot": EOT}
STATED = {
    "tokenizer-exceeds-model": {"tokenizer": "tokenizer.bin", "model": "config.json"},
    "unassigned-id": {"tokenizer": "tokenizer.bin", "model": "config.json"},
    "eot-out-of-vocab": {"vocab": EOT, "eot": EOT},
    "tokenizer-mismatch": {"tokenizer": "tokenizer.bin"},
    "serialized-text": {"tokenizer": "vocab.json"},
    "contamination": {"tokenizer": "vocab.json", "benchmark": "questions.jsonl"},
    "garbage-document": {"tokenizer": "vocab.json", "deep": True},
    "bos-missing": USUAL | {"bos": BOS},
    "bos-doubled": USUAL | {"bos": BOS},
    "wrong-turns": {"tokenizer": "vocab.json"},
    "padding-trained": USUAL | {"pad": 0},
    "bad-packing": USUAL | {"eot": "none"},
    "too-long": USUAL | {"max_len": 96},
    "too-small": USUAL | {"min_shard_tokens": 8193},
    "trainer-limit": USUAL | {"trainer": "megatron"},
    "tokenizer-file": USUAL | {"trainer": "llmc", "run_dir": "."},
    "stale-cache": USUAL | {"data_cache": "cache"},
    "eot-as-text": {"vocab": EOT + 1, "deep": True},
    "unexpected-total": USUAL | {"expect_shards": 3},
    "manifest-mismatch": USUAL | {"manifest": "manifest.json"},
}
DEEP = "repetition", "dominant-token", "duplicate-documents", "split-leak", "outlier-shard"
STATED |= dict.fromkeys(DEEP, USUAL | {"deep": True})


def write_fixtures(folder):
    healthy(folder / "healthy")
    spam = [EOT, *encode("Buy now! " * 25)]
    shard(folder / "spike", flat([OPENED, spam, OPENED]))
    for rule, damage in DAMAGE.items():
        damage(folder / "damaged" / rule)
    for rule, stated in STATED.items():
        lines = (
            f"{key} = {json.dumps(value)}\n" for key, value in {"paths": ".", **stated}.items()
        )
        write(folder / "damaged" / rule / "tokshard.toml", "".join(lines).encode())


if __name__ == "__main__":
    fixtures = Path(__file__).parent.parent / "fixtures"
    for kind in ("healthy", "damaged", "spike"):
        shutil.rmtree(fixtures / kind, ignore_errors=True)
    write_fixtures(fixtures)
