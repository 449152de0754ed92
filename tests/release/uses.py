"""For each setting of the release: sensible values, and data on which they make a difference.

A setting has the same name here as its keyword, whether it is given as that, as a flag or as a key.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tokshard
from tests import format_writers
from tests.harm.sets import LAYOUTS
from tests.release.calls import BAD_ID, BYTES, GPT2, with_token
from tests.writers import (
    EOT,
    VOCAB,
    documents,
    flat,
    write,
    write_cache,
    write_json,
    write_llmc,
    write_megatron,
    write_raw,
    write_tokenizer,
)

SHARD = "data/a.bin"
DOCS = documents(30)
TOKENS = len(flat(DOCS))
LOSSY = GPT2 | {"allow_loss": True}

# What each command needs besides the setting under test.
NEEDED = {
    "convert": {"to": "megatron", "out": "out"},
    "manifest": {"out": "out.json"},
    "show": {"doc": 5},
    "tokenizer": {"paths": "tokenizer.bin"},
}


class Use(NamedTuple):
    write: Callable[[], object]
    values: list  # the first makes a difference; the others are its other types and forms
    others: dict = GPT2  # None takes away a setting that is otherwise needed


def pair(docs=DOCS, dtype="uint16"):
    return lambda: write_megatron(SHARD, docs, dtype)


def stream(docs=DOCS, dtype="uint16"):
    return lambda: write_raw(SHARD, flat(docs), dtype)


def llmc():
    write_llmc(SHARD, flat(documents(30, before=[EOT], after=[])))


def text():
    write_raw(SHARD, flat(documents(30, below=256, after=[256])))
    write_tokenizer("tokenizer.bin", [*BYTES, b"<|endoftext|>"], 256)


def with_model(write_shard):
    def write_them():
        write_shard()
        write_json("config.json", {"vocab_size": VOCAB, "max_position_embeddings": 32})

    return write_them


def with_labels():
    write_megatron(SHARD, [[-100] * 3 + doc[3:] for doc in DOCS], "int32")
    write_megatron("data/inputs.bin", DOCS, "int32")


def with_leak():
    write_megatron(SHARD, DOCS)
    write_megatron("data/b.bin", DOCS[:9])


def with_caches(*splits, stale=False, folder="cache", prefix="data/a"):
    def write_them():
        write_megatron(SHARD, DOCS[::-1] if stale else DOCS)
        for seed, split in enumerate(splits):
            write_cache(folder, prefix, [*map(len, DOCS)], 64, seed, split)

    return write_them


def with_files(**texts):
    def write_them():
        with_leak()
        for name, content in texts.items():
            Path(name.replace("_", ".")).write_text(content)

    return write_them


def with_manifest():
    pair()()
    header = {"kind": "tokshard-manifest", "version": 1, "hash": "xxh3-64", "block_bytes": 2**24}
    write_json("manifest.json", header | {"root": "data", "shards": []})


def with_scan_cache():
    pair()()
    tokshard.scan(SHARD, scan_cache="kept", **GPT2)


def repaired():
    damaged()
    tokshard.repair(SHARD, in_place=True, **LOSSY)
    write("list.txt", SHARD.encode())


damaged = pair(with_token(DOCS, BAD_ID))
SOURCES = (
    '[[source]]\nname = "a"\npaths = "data/a.bin"\n[[source]]\nname = "b"\npaths = "data/b.bin"'
)
FOLDER, SAMPLE = GPT2 | {"paths": "data"}, {"paths": None, "doc": None, "sample": "0:2"}
CACHED = SAMPLE | {"data_cache": "cache"}

# By name, or by command and name where a command needs its own.
USES = {
    "paths": Use(with_leak, ["data/b.bin", [SHARD, "data/b.bin"]]),
    "from_file": Use(with_files(list_txt="data/b.bin"), ["list.txt"], {"paths": None}),
    "vocab": Use(stream(), [VOCAB], {}),
    "jobs": Use(pair(), [2]),
    "eot": Use(stream(documents(30, after=[7])), [7], {"vocab": VOCAB}),
    "bos": Use(pair(documents(30, before=[EOT])), [EOT]),
    "pad": Use(pair([*DOCS[:-1], DOCS[-1] + [0] * 5000]), [0]),
    "allow_id": Use(damaged, [BAD_ID, [BAD_ID, 60001]]),
    "tokenizer": Use(text, ["tokenizer.bin"], {}),
    "model": Use(with_model(stream()), ["config.json"], {}),
    "labels": Use(with_labels, ["a.bin", ["a.bin", "data/a"]], FOLDER),
    "show labels": Use(with_labels, ["a.bin", ["a.bin", "data/a"]]),
    "val": Use(with_leak, ["b.bin", ["b.bin", "data/b"]], FOLDER | {"deep": True}),
    "max_len": Use(with_model(pair()), [30, "model"], {"model": "config.json"}),
    "trainer": Use(llmc, ["megatron"]),
    "run_dir": Use(llmc, ["data"], GPT2 | {"trainer": "llmc"}),
    "data_cache": Use(with_caches("100,0,0", stale=True), ["cache"]),
    "split": Use(pair(), ["999,1,0", [999, 1, 0]], GPT2 | {"trainer": "megatron"}),
    "min_shard_tokens": Use(llmc, [5000, "5k"]),
    "expect_shards": Use(pair(), [2]),
    "expect_tokens": Use(pair(), [TOKENS + 1, "10.3B"]),
    "format": Use(llmc, ["raw"], {"eot": EOT}),
    "dtype": Use(stream(documents(30, below=200, after=[255]), "uint8"), ["uint8"], {"eot": 255}),
    "ignore": Use(damaged, ["out-of-vocab", ["out-of-vocab", "zero-fill"]]),
    "per_file_ignores": Use(damaged, [{"a.bin": ["out-of-vocab"]}]),
    "quick": Use(damaged, [True]),
    "deep": Use(with_leak, [True], FOLDER),
    "strict": Use(pair(), [True], {}),
    "manifest": Use(with_manifest, ["manifest.json"]),
    "scan_cache": Use(pair(), ["kept"]),
    "recheck": Use(with_scan_cache, ["0", "7d"], GPT2 | {"scan_cache": "kept"}),
    "report": Use(pair(), ["r.html", ["r.xml", "r.md", "r.prom", "r.json"]]),
    "config": Use(with_files(my_toml='dtype = "int32"'), ["my.toml"], {}),
    "convert config": Use(with_files(my_toml='eot = "none"'), ["my.toml"], {"to": "llmc"}),
    "no_config": Use(with_files(tokshard_toml='dtype = "int32"'), [True]),
    "source": Use(with_files(my_toml=SOURCES), ["b"], {"config": "my.toml", "paths": None}),
    "show source": Use(with_files(my_toml=f"{SOURCES}\nvocab = 9"), ["b"], {"config": "my.toml"}),
    # repair and undo
    "in_place": Use(damaged, [True], LOSSY),
    "repair out": Use(damaged, ["out"], LOSSY),
    "allow_loss": Use(damaged, [True]),
    "fix": Use(pair([*DOCS, [EOT]]), ["empty-document", ["empty-document", "eot-missing"]]),
    "bad_tokens": Use(damaged, ["drop-token", "drop-document", "replace:13"], LOSSY),
    "max_loss": Use(pair(with_token(DOCS, BAD_ID, range(12))), ["90%", 0.9], LOSSY),
    "too_long": Use(pair(), ["split"], LOSSY | {"max_len": 48}),
    "discard": Use(repaired, [True], {}),
    "undo paths": Use(repaired, ["data", [SHARD]], {"paths": None}),
    "undo from_file": Use(repaired, ["list.txt"], {"paths": None}),
    # convert and manifest
    "to": Use(pair(), ["llmc"]),
    "out": Use(pair(), ["elsewhere"]),
    "shard_tokens": Use(pair(), [500, "0.5k"]),
    "name": Use(pair(), ["books"]),
    "to_dtype": Use(pair(), ["int32"]),
    "eot_position": Use(pair(), ["start"]),
    "shuffle": Use(pair(), [1]),
    "dedup": Use(pair(DOCS + DOCS[:3]), [True]),
    "exclude": Use(with_leak, ["data/b.bin", ["data/b.bin", "data/b"]]),
    "allow_errors": Use(damaged, [True]),
    # show, stats and tokenizer
    "doc": Use(pair(), [6]),
    "seq": Use(pair(), [6], {"doc": None}),
    "at": Use(pair(), [100, "1,000"], {"doc": None}),
    "context": Use(pair(), [3], {"doc": None, "at": 100}),
    "limit": Use(pair(), [3]),
    "sample": Use(with_caches("100,0,0"), ["1:3", 1], CACHED),
    "step": Use(with_caches("100,0,0"), [2], CACHED | {"sample": None, "global_batch": 2}),
    "global_batch": Use(with_caches("100,0,0"), [2], CACHED | {"sample": None, "step": 2}),
    "cache": Use(with_caches("100,0,0", "1,0,0"), ["16532ce6"], CACHED),  # one's MD5
    "show data_cache": Use(with_caches("100,0,0"), ["cache"], SAMPLE),
    "show run_dir": Use(with_caches("100,0,0", prefix="a"), ["data"], CACHED),
    "show split": Use(with_caches("100,0,0", "1,1,0"), ["100,0,0"], CACHED),
    "top": Use(pair(), [2]),
    "export_llmc": Use(text, ["exported.bin"], {}),
    # info and open
    "info format": Use(llmc, ["raw"], {}),
    "info dtype": Use(stream(), ["uint8"], {}),
    "info no_config": Use(with_files(tokshard_toml='dtype = "int32"'), [True], {}),
    "open path": Use(with_leak, ["data/b.bin"], {}),
}


def in_format(name):
    """Writes a shard, and returns its path."""
    if name == "llmc-eval":
        return format_writers.write_eval(SHARD, [DOCS[:5], DOCS[5:10]])
    if name == "tntidx":
        return format_writers.write_tntidx(SHARD, DOCS)
    if name == "litpkds":
        return format_writers.write_litpkds(SHARD, flat(documents(30, before=[EOT], after=[])))
    layout = LAYOUTS[name]
    path = f"data/{layout.name.format(0)}"
    layout.write(path, [[doc] for doc in DOCS] if layout.index else flat(DOCS), "uint16")
    return path
