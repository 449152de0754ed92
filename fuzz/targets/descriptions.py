"""The files that describe a job: tokenizers, models, the config and lists of paths."""

import json
import os
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from random import Random
from unittest import mock

import tokshard
from fuzz.cases import FOLDER, Target
from fuzz.targets.commands import command
from fuzz.targets.records import is_in_scratch, steady_set
from tests.writers import llmc_header, write, write_json, write_tokenizer
from tokshard import TokshardError
from tokshard.config.file import read_config
from tokshard.config.lists import read_blends
from tokshard.vocab.files import read_json
from tokshard.vocab.model import load_model
from tokshard.vocab.tokenizer import load_tokenizer

# With "./", no missing file is taken for a name on Hugging Face.
_HERE = f"./{FOLDER}"
_LLMC, _CHECKPOINT = f"{_HERE}/gpt2_tokenizer.bin", f"{_HERE}/model.bin"
_WEIGHT_INDEX = f"{_HERE}/model.safetensors.index.json"
_CONFIG, _LIST = f"{_HERE}/tokshard.toml", f"{_HERE}/list"
_VOCAB = {"a": 0, "b": 1, "ab": 2, "[UNK]": 3, "<|endoftext|>": 4}
_MODEL = {"model_type": "roberta", "max_position_embeddings": 9, "pad_token_id": 1}
_GEMMA_3 = {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text"}}
_TOML = """version = 1
vocab = 50257
eot = 50256
allow-id = [-100]
max-len = 4096
split = "98,1,1"
trainer = "megatron"
min-shard-tokens = "1k"
expect-tokens = "1.5M"
ignore = ["too-small"]
recheck = "30d"
val = "val*"
[per-file-ignores]
"*.bin" = ["repetition"]
[[source]]
name = "web"
paths = ["web/*.bin"]
dtype = "uint16"
"""
# The keys that name no file, host or model.
_PLAIN_KEYS = {
    *("vocab", "eot", "bos", "pad", "allow_id", "max_len", "split", "trainer", "ignore"),
    *("min_shard_tokens", "expect_shards", "expect_tokens", "format", "dtype", "quick", "strict"),
}


def _check_llmc_tokenizer(random: Random) -> None:
    with suppress(TokshardError):
        tokenizer = load_tokenizer(_LLMC)
        tokenizer.codec().decode(range(tokenizer.size))
        command("tokenizer", _LLMC, "--export-llmc", "exported.bin")
        assert Path(_LLMC).read_bytes()[1024:].startswith(Path("exported.bin").read_bytes()[1024:])
    if random.random() < 0.2:
        tokshard.scan(f"{steady_set()}/b.bin", trainer="llmc", run_dir=FOLDER, jobs=1)


def _seed_tokenizer_json() -> None:
    added = [{"id": 5, "content": "<s>"}]
    pipeline = {"model": {"vocab": _VOCAB}, "added_tokens": added, "decoder": {"type": "ByteLevel"}}
    write_json(f"{FOLDER}/tokenizer.json", pipeline)
    options = {"eos_token": "<s>", "added_tokens_decoder": {"6": {"content": "<pad>"}}}
    write_json(f"{FOLDER}/tokenizer_config.json", options | {"tokenizer_class": "GPT2Tokenizer"})
    write_json(f"{FOLDER}/config.json", {"text_config": {"bos_token_id": [1]}})


def _seed_unigram() -> None:
    decoder = {"type": "Sequence", "decoders": [{"type": "Metaspace"}]}
    pipeline = {"model": {"vocab": [[piece, -1.0] for piece in _VOCAB]}, "decoder": decoder}
    write_json(f"{FOLDER}/tokenizer.json", pipeline)


def _seed_merges() -> None:
    write_json(f"{FOLDER}/vocab.json", _VOCAB), write(f"{FOLDER}/merges.txt", b"#version\na b\n")
    write_json(f"{FOLDER}/added_tokens.json", {"<new>": 5})


def _seed_wordpiece() -> None:
    write(f"{FOLDER}/vocab.txt", "\n".join(_VOCAB).encode())
    specials = {"unk_token": {"content": "[UNK]"}, "additional_special_tokens": ["<x>"]}
    write_json(f"{FOLDER}/special_tokens_map.json", specials)


def _check_vocabulary(_: Random) -> None:
    """Only its ids: text is the business of the tokenizers library."""
    with suppress(TokshardError):
        tokenizer = load_tokenizer(_HERE)
        markers = {tokenizer.eos, tokenizer.bos, tokenizer.pad, tokenizer.unk} - {None}
        assert all(0 <= token < tokenizer.size for token in (*markers, *tokenizer.added))
        assert all(0 <= token < tokenizer.base_size for token in tokenizer.special_ids)


def _seed_ranks(*, tekken: bool, lists_specials: bool = False) -> None:
    tokens = [*(bytes([byte]) for byte in range(256)), b"ab", b" ab", b"\xc3\xa9"]
    entries = [
        {"rank": rank, "token_bytes": b64encode(data).decode()} for rank, data in enumerate(tokens)
    ]
    if not tekken:
        write_json(f"{FOLDER}/vocab.json", entries)
        return
    sizes = {"default_vocab_size": 278, "default_num_special_tokens": 20}
    config = sizes | {"pattern": r" ?\p{L}+|\s+|.", "version": "v3"}
    specials = [{"rank": 0, "token_str": "<s>"}, {"rank": 1, "token_str": "</s>"}]
    content = {"config": config, "special_tokens": specials if lists_specials else None}
    write_json(f"{FOLDER}/tekken.json", content | {"vocab": entries})


def _check_ranks(random: Random) -> None:
    _check_vocabulary(random)
    with suppress(TokshardError):
        tokenizer = load_tokenizer(_HERE)
        codec = tokenizer.codec()
        codec.decode(range(tokenizer.size))
        ids = codec.encode_plainly("ab ab é\n你</s>")
        assert all(map(tokenizer.has, ids)), "text encodes to an id without a token"
        assert tokenizer.special_ids.isdisjoint(ids), "text encodes to a special token"


def _seed_weights(*, indexed: bool) -> None:
    write_json(f"{FOLDER}/config.json", {"text_config": _MODEL | {"vocab_size": 5}})
    header = json.dumps({"wte.weight": {"shape": [8, 4]}, "decoder.shared.weight": {"shape": [9]}})
    name = "part.safetensors" if indexed else "model.safetensors"
    write(f"{FOLDER}/{name}", len(header).to_bytes(8, "little") + header.encode())
    if indexed:
        write_json(_WEIGHT_INDEX, {"weight_map": {"wte.weight": name}})


def _check_model(_: Random) -> None:
    with suppress(TokshardError, AttributeError, LookupError):  # then no path can be read from it
        homes = read_json(_WEIGHT_INDEX)["weight_map"].values()
        if not all(is_in_scratch(str(home)) for home in homes):
            return
    with suppress(TokshardError):
        model = load_model(_CHECKPOINT if Path(_CHECKPOINT).exists() else _HERE)
        assert model.rows > 0, "an embedding without rows"
        assert model.positions is None or model.positions > 0, "a model without positions"
        tokshard.scan(f"{steady_set()}/a", model=model.name, quick=True, jobs=1)


def _check_config(_: Random) -> None:
    """Its paths are parsed, and never looked at."""
    with suppress(TokshardError):
        with mock.patch.multiple("os.path", lexists=lambda _: False, expanduser=str):
            config = read_config(_CONFIG)
        for table in (config.values, *config.sources.values()):
            stated = {key: table[key] for key in table.keys() & _PLAIN_KEYS}
            tokshard.scan(f"{steady_set()}/a", jobs=1, **stated)


def _check_list(_: Random) -> None:
    """Its paths are parsed, and never looked at."""
    with suppress(TokshardError):
        paths = [path for blend in read_blends(_LIST) for path in blend.paths]
        assert paths, "an empty list"
        os.fsencode("".join(paths))  # as every use of them will


TARGETS = {
    "llmc-tokenizer": Target(
        [lambda: write_tokenizer(_LLMC, [b"a", b"bc", b"\xff", b"<|endoftext|>"], 3)],
        _check_llmc_tokenizer,
        share=0.5,
    ),
    "vocabulary": Target(
        [_seed_tokenizer_json, _seed_unigram, _seed_merges, _seed_wordpiece], _check_vocabulary
    ),
    "ranks": Target(
        [
            lambda: _seed_ranks(tekken=True),
            lambda: _seed_ranks(tekken=True, lists_specials=True),
            lambda: _seed_ranks(tekken=False),
        ],
        _check_ranks,
        share=0.5,
    ),
    "model": Target(
        [
            lambda: write_json(f"{FOLDER}/config.json", _GEMMA_3),
            lambda: _seed_weights(indexed=False),
            lambda: _seed_weights(indexed=True),
            lambda: write_json(f"{FOLDER}/config.json", _MODEL | {"vocab_size": 50257}),
            lambda: write(_CHECKPOINT, llmc_header(20240326, 3, 8, 50, 1, 1, 4, 128) + bytes(8)),
        ],
        _check_model,
    ),
    "config": Target([lambda: write(_CONFIG, _TOML.encode())], _check_config),
    "path-list": Target(
        [
            lambda: write(_LIST, b"# blend\n0.7 a/b 0.3 c*.bin\n"),
            lambda: write_json(_LIST, {"train": ["7", "a", 0.3, "b"], "valid": "c", "test": None}),
        ],
        _check_list,
        share=0.3,
    ),
}
