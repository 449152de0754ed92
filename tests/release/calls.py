"""One way to call a command or its function, and calls that fill every field of the results."""

import contextlib
import dataclasses
import io
import json
from pathlib import Path
from typing import NamedTuple

import tokshard
from tests.writers import (
    EOT,
    VOCAB,
    cut,
    documents,
    flat,
    write_cache,
    write_json,
    write_llmc,
    write_megatron,
    write_raw,
    write_tokenizer,
)
from tokshard.cli.main import run

HERE = Path(__file__).parent
BYTES = [bytes([byte]) for byte in range(256)]
BAD_ID = 60000


class Result(NamedTuple):
    status: int
    out: str
    err: str


def command_line(*words):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run([*map(str, words)])
    return Result(status, *(stream.buffer.getvalue().decode() for stream in (out, err)))


def as_words(settings):
    """From keywords to a command's arguments. A key that starts with a dash is spelt as it is."""
    for key, value in settings.items():
        flag = key if key[0] == "-" else "--" + key.replace("_", "-").removesuffix("-file")
        for each in value if isinstance(value, list) else [value]:
            yield from [each] if key == "paths" else [flag] if each is True else [flag, each]


def with_token(docs, token, numbers=(5,)):
    return [[doc[0], token, *doc[2:]] if n in numbers else doc for n, doc in enumerate(docs)]


def write_samples():
    docs = documents(30)
    write_llmc("healthy/a.bin", flat(documents(30, before=[EOT], after=[])))
    write_raw("healthy/b.bin", flat(docs))
    write_megatron("bad/a.bin", with_token(docs, BAD_ID))
    write_megatron("bad/b.bin", [*docs[:9], [0] * 5000 + [EOT], *docs[9:]])
    cut(write_megatron("bad/c.bin", docs).with_suffix(".idx"), 9)
    write_llmc("bad/d.bin", flat(with_token(docs, 50300, range(30))))
    write_megatron("split.bin", documents(30, after=[]), document_indices=range(0, 31, 2))
    write_megatron("text.bin", with_token(documents(30, below=256, after=[256]), 300))
    write_tokenizer("tokenizer.bin", [*BYTES, b"<|endoftext|>"], 256)
    write_json("config.json", {"vocab_size": 257, "max_position_embeddings": 64})
    write_megatron("run.bin", docs)
    write_cache("cache", "run", [*map(len, docs)], 64)
    write_cache("bad/a/cache", "bad/a", [*map(len, docs)], 64)  # for a repair's note
    Path("sources.toml").write_text('[[source]]\nname = "web"\npaths = "healthy"\n')


GPT2 = {"vocab": VOCAB, "eot": EOT}
TEXT = {"paths": "text.bin", "tokenizer": "tokenizer.bin", "model": "config.json"}
# In this order, on the files above.
SAMPLE_CALLS = [
    ("scan", {"paths": "bad", **GPT2}),
    ("scan", TEXT),
    ("scan", {"config": "sources.toml"}),
    ("info", {"paths": ["healthy", "bad"]}),
    ("show", {**TEXT, "at": 9}),
    ("show", {"data_cache": "cache", "sample": 1}),
    ("stats", {"paths": ["bad", "split.bin"], **GPT2}),
    ("stats", TEXT),
    ("manifest", {"paths": "bad", "out": "manifest.json", "allow_errors": True, **GPT2}),
    ("tokenizer", {"paths": "tokenizer.bin", "export_llmc": "exported.bin"}),
    ("convert", {"paths": "run.bin", "to": "llmc", "out": "converted", **GPT2}),
    ("repair", {"paths": "bad", "allow_loss": True, **GPT2}),
    ("repair", {"paths": "bad/a.bin", "allow_loss": True, "in_place": True, **GPT2}),
    ("undo", {"paths": "bad"}),
]
# Calls that end in each way, on the files above.
ENDINGS = [
    *(
        f"{command} {path} --vocab {VOCAB}"
        for command in (
            *("scan", "stats", "repair", "manifest --out manifest.json"),
            "convert --to raw --out converted",
        )
        for path in ("bad/a.bin", "absent.bin", "run.bin")
    ),
    "scan healthy --strict",
    "scan bad absent.bin",
    "scan healthy --no-such-flag",
    "info healthy",
    "info bad",
    "show run.bin --doc 30",
    "undo healthy",
    "rules no-such-rule",
    "tokenizer run.bin",
]


def json_fields():
    """For each command, such as "shards[].eot.id: int"."""
    fields = {}
    for command, settings in SAMPLE_CALLS:
        printed = json.loads(command_line(command, *as_words(settings), "--json").out)
        fields.setdefault(command, set()).update(_fields(printed))
    return fields


def _fields(value, path=""):
    if isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}.{key}".lstrip(".")
            yield from _fields(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from _fields(each, f"{path}[]")
    elif value is not None:
        yield f"{path[1:]}: {type(value).__name__}"


def library_results():
    yield "open", tokshard.open("run.bin")
    for name, settings in SAMPLE_CALLS:
        if name in tokshard.__all__:
            yield name, getattr(tokshard, name)(**settings)


def attributes(value, path):
    """Such as "scan.shards[].eot.id", or with "()" for a method."""
    for name in dir(value):
        if name.startswith("_"):
            continue
        each = getattr(value, name)
        yield f"{path}.{name}{'()' * callable(each)}"
        if name in ("tokenizer", "model"):  # the manual promises only the JSON report's fields
            documented = ["name", "size", "base_size", "rows", "positions"]
            yield from (f"{path}.{name}.{key}" for key in documented if hasattr(each, key))
        elif isinstance(each, tuple | list | dict):
            for item in each.values() if isinstance(each, dict) else each:
                if dataclasses.is_dataclass(item):
                    yield from attributes(item, f"{path}.{name}[]")
        elif dataclasses.is_dataclass(each) and name != "scan":
            yield from attributes(each, f"{path}.{name}")
