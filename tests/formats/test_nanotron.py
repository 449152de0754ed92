"""The first line of a .metadata, which nanotron hands to AutoTokenizer if it has a width."""

import os
from pathlib import Path

import pytest
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

import tokshard
from tests.format_writers import write_datatrove
from tests.writers import EOT, VOCAB, documents, patch, write_json, write_megatron

DOCS = documents()


def first_line(folder):
    [path] = Path(folder).glob("*.metadata")
    return path.read_text().splitlines()[0]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("gpt2", "gpt2|2"),
        ("org/model-0.5", "org/model-0.5|2"),
        ("/elsewhere/tokenizer.json", "/elsewhere/tokenizer.json"),
        ("cl100k_base", "cl100k_base"),
        ("Unknown Tokenizer|2", "Unknown Tokenizer"),
    ],
)
def test_only_a_name_that_loads_has_a_width(name, line):
    write_datatrove("a.ds", DOCS, tokenizer=name)
    report = tokshard.convert("a.ds", to="datatrove", out="out", vocab=VOCAB)
    assert (first_line("out"), bool(report.notes)) == (line, "|" not in line)


@pytest.mark.parametrize("width", [2, 4])
def test_no_tokenizer_and_then_a_repair(cli, width):
    write_megatron("a.bin", DOCS)
    flags = "--to", "datatrove", "--out", "out", "--to-dtype", f"uint{8 * width}"
    assert f"token_size_in_bytes: {width}" in cli("convert", "a.bin", *flags).out
    report = tokshard.scan("out", vocab=VOCAB)
    assert (report.findings, report.shards[0].dtype) == ((), f"uint{8 * width}")
    patch("out/a.ds", 4, b"\xff\xff")
    assert tokshard.repair("out", vocab=VOCAB, allow_loss=True, in_place=True).ok
    assert first_line("out") == {2: "Unknown Tokenizer", 4: "Unknown Tokenizer|4"}[width]
    tokshard.convert("out", to="datatrove", out="named", tokenizer="gpt2", to_dtype="uint16")
    assert first_line("named") == "gpt2|2"


@pytest.mark.parametrize("named", ["tok", "tok/tokenizer.json"])
def test_a_local_tokenizer_loads_from_its_folder_if_that_has_a_config(named):
    write_datatrove("a.ds", DOCS, tokenizer=named), write_json("tok/tokenizer.json", {})
    tokshard.convert("a.ds", to="datatrove", out="bare", vocab=VOCAB)
    write_json("tok/tokenizer_config.json", {})
    tokshard.convert("a.ds", to="datatrove", out="whole", vocab=VOCAB)
    assert (first_line("bare"), first_line("whole")) == (named, f"{os.path.abspath('tok')}|2")


def test_a_path_of_another_machine_yields_to_the_stated_tokenizer():
    write_datatrove("a.ds", DOCS, tokenizer="/elsewhere/tok")
    vocab = {str(token): token for token in range(VOCAB)}
    Path("tok").mkdir(), Tokenizer(WordLevel(vocab, "0")).save("tok/tokenizer.json")
    write_json("tok/tokenizer_config.json", {})
    tokshard.convert("a.ds", to="datatrove", out="kept", vocab=VOCAB)
    stated = {"tokenizer": "tok", "eot": EOT, "ignore": "tokenizer-mismatch"}
    tokshard.convert("a.ds", to="datatrove", out="out", **stated)
    assert first_line("kept") == "/elsewhere/tok|2"
    assert first_line("out") == f"{os.path.abspath('tok')}|2"
