import json
import os
import struct
from pathlib import Path

import pytest

from tests.hub import BART, BERT, GPT2, SMOLLM, T5, XLMR, hub_folder
from tests.writers import llmc_header, write, write_llmc
from tokshard import TokshardError
from tokshard.vocab.model import load_model

LLAMA = {"model_type": "llama", "vocab_size": 32000, "max_position_embeddings": 4096}


def limits(name):
    model = load_model(str(name))
    return model.rows, model.positions


def write_json(path, value):
    Path(path).write_text(json.dumps(value))
    return path


def write_weights(path, shapes):
    """Only the header, since no more may be read."""
    tensors = {name: {"dtype": "F32", "shape": shape} for name, shape in shapes.items()}
    header = json.dumps({"__metadata__": {"format": "pt"}} | tensors).encode()
    write(path, struct.pack("<Q", len(header)) + header)


@pytest.mark.parametrize(
    ("repo_id", "rows", "positions"),
    [
        (GPT2, 50257, 1024),
        (BERT, 30522, 512),
        (XLMR, 250002, 512),
        (T5, 32128, None),
        (BART, 50264, 1024),  # one row fewer than its tokenizer has ids
        (SMOLLM, 49152, 8192),
    ],
)
def test_real_models(repo_id, rows, positions):
    folder = hub_folder(repo_id)
    for name in (repo_id, folder, folder / "config.json"):
        assert limits(name) == (rows, positions)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"vocab_size": 1, "text_config": LLAMA, "vision_config": {}}, (32000, 4096)),
        ({"vocab_size": 9, "text_config": {"max_position_embeddings": 77}}, (9, 77)),
        ({"thinker_config": {"text_config": LLAMA}}, (32000, 4096)),
        ({"encoder": {"model_type": "vit"}, "decoder": LLAMA}, (32000, 4096)),
        ({"encoder": {"vocab_size": 9, "n_positions": 8}, "decoder": LLAMA}, (9, 8)),
        ({"padded_vocab_size": 65024, "seq_length": 8192}, (65024, 8192)),
        ({"vocab_size": 50432, "max_seq_len": 2048}, (50432, 2048)),
        ({"model_type": "bloom", "vocab_size": 250880}, (250880, None)),
        (LLAMA | {"model_type": "xlnet", "max_position_embeddings": -1}, (32000, None)),
        (LLAMA | {"model_type": "deberta-v2", "position_biased_input": False}, (32000, None)),
        (LLAMA | {"model_type": "mpnet", "relative_attention_num_buckets": 32}, (32000, 4094)),
    ],
)
def test_spellings(config, expected):
    assert limits(write_json("config.json", config)) == expected


@pytest.mark.parametrize(
    ("model_type", "text", "expected"),
    [
        ("gemma3", {"model_type": "gemma3_text", "hidden_size": 2560}, (262208, 131072)),
        ("gemma3", {"hidden_size": 2560}, (262208, 131072)),
        ("gemma3", {"model_type": "gemma3_text", "vocab_size": 262144}, (262144, 131072)),
        ("llava", {"model_type": "llama", "max_position_embeddings": 4096}, (32000, 4096)),
        ("llava", {"model_type": "qwen3"}, (151936, 32768)),
        ("voxtral", {"model_type": "llama"}, (131072, 131072)),
    ],
)
def test_a_nested_config_omits_its_defaults(model_type, text, expected):
    """As transformers' AutoConfig reads them, which ignores the outer size."""
    config = {"model_type": model_type, "vocab_size": 7, "text_config": text}
    assert limits(write_json("config.json", config)) == expected


def test_unknown_defaults_are_not_guessed():
    write_json("config.json", {"model_type": "llava", "text_config": {"model_type": "novel"}})
    with pytest.raises(TokshardError, match=r"states no vocab_size.*--vocab"):
        load_model(".")


def test_a_config_saved_on_windows():
    write("config.json", json.dumps(LLAMA, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    assert limits(".") == (32000, 4096)


@pytest.mark.parametrize(
    ("shapes", "rows"),
    [
        ({"model.embed_tokens.weight": [32003, 8], "lm_head.weight": [7, 8]}, 32003),
        ({"wpe.weight": [1024, 8], "wte.weight": [50304, 8]}, 50304),
        ({"bert.embeddings.word_embeddings.weight": [99, 8]}, 99),
        ({"decoder.embed_tokens.weight": [5, 8], "encoder.embed_tokens.weight": [6, 8]}, 6),
        ({"audio.embed_tokens.weight": [5, 8], "text.model.embed_tokens.weight": [6, 8]}, 6),
        ({"model.embed_tokens.weight": [256000]}, 32000),
        ({"novel.weight": [5, 8]}, 32000),
    ],
)
def test_the_weights_win(shapes, rows):
    write_json("config.json", LLAMA)
    write_weights("model.safetensors", shapes)
    assert limits(".") == limits("config.json") == (rows, 4096)
    assert limits(write_json("other.json", LLAMA)) == (32000, 4096)


def test_sharded_weights():
    write_json("config.json", LLAMA)
    homes = {"lm_head.weight": "1.safetensors", "model.embed_tokens.weight": "2.safetensors"}
    write_json("model.safetensors.index.json", {"weight_map": homes})
    write_weights("stale.safetensors", {"model.embed_tokens.weight": [5, 8]})
    assert limits(".")[0] == 32000
    write("2.safetensors", b"version https://git-lfs.github.com/spec/v1\n")
    assert limits(".")[0] == 32000
    write_weights("2.safetensors", {"model.embed_tokens.weight": [32003, 8]})
    assert limits(".")[0] == 32003


def test_llmc_checkpoints():
    write("gpt2.bin", llmc_header(20240326, 5, 1024, 50257, 12, 12, 768, 50304))
    write("llama.bin", llmc_header(20240803, 5, 8192, 128256, 32, 32, 8, 4096))
    assert (limits("gpt2.bin"), limits("llama.bin")) == ((50257, 1024), (128256, 8192))


@pytest.mark.parametrize(
    ("file", "data", "words"),
    [
        ("config.json", b"{", "is not valid JSON"),
        ("config.json", b'{"model_type": "vit"}', "states no vocab_size"),
        ("config.json", b'{"vocab_size": "9"}', "vocab_size is '9'"),
        ("config.json", b'{"vocab_size": 0}', "vocab_size is 0"),
        ("config.json", b'{"vocab_size": 9, "n_positions": true}', "n_positions is True"),
        ("model.safetensors", b"", "has no complete safetensors header"),
        ("model.safetensors", b"\xff" * 99, "has no complete safetensors header"),
        ("model.safetensors", struct.pack("<Q", 2) + b"[]", "is not laid out as"),
        ("model.safetensors.index.json", b"{}", "is not laid out as"),
    ],
)
def test_damage(file, data, words):
    write_json("config.json", LLAMA)
    write(file, data)
    with pytest.raises(TokshardError, match=f"{file}: {words}.*; "):
        load_model(".")


def test_what_is_no_model():
    os.mkdir("empty")
    write_llmc("train.bin", [1, 2, 3])
    write("state.bin", llmc_header(20240803, 4, 64) + bytes(4096))
    write("cut.bin", llmc_header(20240326, 5, 1024, 50257, 12, 12, 768)[:100])
    for name, words in {
        "empty": "holds no config.json",
        "./absent": "no such file or folder",
        "train.bin": "is no llm.c checkpoint",
        "state.bin": "is no llm.c checkpoint",
        "cut.bin": "has a damaged header",
    }.items():
        with pytest.raises(TokshardError, match=f"{name}: {words}; "):
            load_model(name)
