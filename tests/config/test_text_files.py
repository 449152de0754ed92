"""Configs, lists, vocabularies and manifests, as people and their editors save them."""

import json
import os
from pathlib import Path

import pytest

import tokshard
from tests.conftest import only
from tests.writers import words, write, write_llmc
from tokshard.config.file import find_config, read_config
from tokshard.config.lists import read_blends
from tokshard.vocab.model import load_model
from tokshard.vocab.tokenizer import load_tokenizer

TABLE = '[tool.tokshard]\npaths = "café"\nvocab = 50_257\n'


def saved(name, text):
    return str(write(name, text if isinstance(text, bytes) else text.encode()))


def refusal(read, name, text):
    with pytest.raises(tokshard.TokshardError, match=name) as caught:
        read(saved(name, text))
    return str(caught.value)


class TestLists:
    @pytest.fixture(autouse=True)
    def _files(self, _in_an_empty_folder, monkeypatch):
        monkeypatch.setenv("HOME", "/home/me")
        for name in ("my data/a.bin", "run #2/b.idx", "run/c", "2023/d", "2024/e", "1"):
            write(name, b"")

    @pytest.mark.parametrize(
        ("text", "paths"),
        [
            ("a\rb\r", ["a", "b"]),
            ("\ufeffa\r\n\ufeffb\r\n", ["a", "b"]),
            ("a\xa0b\u3000c", ["a", "b", "c"]),
            ("my data/a.bin \r\nrun #2/b\n", ["my data/a.bin", "run #2/b"]),
            ("0.7 my data/a\n0.3\trun #2/b\n", ["my data/a", "run #2/b"]),
            ("run #3\n# my data", ["run"]),
            (
                "\"my data/*.bin\" 'a b' it's \"it's #1\"",
                ["my data/*.bin", "a b", "it's", "it's #1"],
            ),
            ("0.7 a \\\r\n  0.3 b\\c \\\n", ["a", "b\\c"]),
            ("~/a", ["/home/me/a"]),
            ("2023\n2024\n", ["2023", "2024"]),
            ("2023 2024", ["2023", "2024"]),
            ("2023\nrun\n", ["2023", "run"]),
            ("0.5 2023 0.5 2024", ["2023", "2024"]),
            ("0.7\na\n0.3\nb\n", ["a", "b"]),
            ("1 a\n1 b\n", ["a", "b"]),
            ('{"train": ["2023", "2024"]}', ["2023", "2024"]),
            ('{"train": "a", "train": "1 my data/a"}', ["a", "my data/a"]),
        ],
    )
    def test_read_as_meant(self, text, paths):
        assert [p for blend in read_blends(saved("list", text)) for p in blend.paths] == paths

    @pytest.mark.parametrize(
        ("text", "said"),
        [
            ("a\r\nb\r\n".encode("utf-16"), "save it as UTF-8"),
            ("data/a".encode("utf-16-le"), "save it as UTF-8"),
            ("* a\n* b\n", "remove the bullets"),
            ("0,7 a\n0,3 b\n", "0,7 is neither a path"),
            ("70% a\n30% b\n", "70% is neither a path"),
            ("a 0.7\nb 0.3\n", "before every path"),
            ("0.7 a\nb\n", "before every path"),
            ('{"train": ["a",]}', "remove the comma"),
            ('{"train": "a",\n}', "remove the comma"),
            ("{“train”: “a”}", "curly quotes"),
            ("{'train': 'a'}", "double quotes"),
            ('{"train": "a", "test": None}', "leave out what is None"),
            ('{"train": "data\\web"}', "not a backslash"),
            ('```json\n{"train": "a"}\n```', "backticks"),
            ('{"train": ["a\\ud800"]}', "no file name can hold"),
            ('{"train": [true, "a"]}', "not a list of paths"),
        ],
    )
    def test_refused_with_the_cause(self, text, said):
        assert said in refusal(read_blends, "list", text)

    @pytest.mark.parametrize(
        ("text", "said"),
        [
            ("data\\web\\*.bin", "not a backslash"),
            ('{"train": ["data\\train"]}', "not a backslash"),
            ("“run”", "curly quotes"),
            ("\u202arun", "invisible"),
            ("café".encode("cp1252"), "UTF-8"),
            ("cafe\u0301", "accents"),
            ("$DATA/a", "only a shell"),
            ("a{1,2}", "only a shell"),
            ("0.7,run", "commas"),
            ('"run', "quote"),
        ],
    )
    def test_a_path_that_leads_nowhere_says_why(self, text, said):
        with pytest.raises(tokshard.TokshardError, match=said):
            tokshard.scan(from_file=saved("list", text))


class TestConfigs:
    @pytest.mark.parametrize(
        "text",
        [
            TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
            TABLE.replace("\n", "\r"),
            TABLE.replace("tool.tokshard", ' tool . "tokshard" '),
            '[tool]\nblack = {}\ntokshard = {paths = "café", vocab = 50257}',
        ],
    )
    def test_read_as_meant(self, text):
        saved("pyproject.toml", text)
        assert find_config().values == {"paths": ["café"], "vocab": 50257}

    @pytest.mark.parametrize(
        ("text", "said"),
        [
            (TABLE.encode("utf-16"), "save it as UTF-8"),
            (TABLE.encode("cp1252"), "not UTF-8 text in line 2"),
            (f'{TABLE}[[source]]\nname = "a"\npaths = "a"', "write tool.tokshard.source"),
            (f'{TABLE}[per-file-ignores]\n"a" = "truncated"', "outside [tool.tokshard]"),
        ],
    )
    def test_a_table_is_never_passed_over(self, text, said):
        assert said in refusal(lambda _: find_config(), "pyproject.toml", text)

    def test_what_belongs_to_other_programs_is_left_to_them(self):
        values = {"paths": ["café"], "vocab": 50257}
        assert read_config(saved("train.toml", f"jobs = 8\n{TABLE}")).values == values
        assert read_config(saved("pyproject.toml", f"[model]\nsize = 7\n{TABLE}")).values == values
        saved("pyproject.toml", b"[tool]\n# caf\xe9")
        assert find_config() is None

    @pytest.mark.parametrize(
        ("line", "said"),
        [
            ("vocab = 50,257", "digits only"),
            ('vocab = "50257"', "remove the quotes"),
            ('version = "1"', "remove the quotes"),
            ("vocab =\xa050257", "invisible"),
            ("paths = “data”", "curly quotes"),
            ("paths = data/web", "double quotes"),
            ("expect-tokens = 10.3B", "double quotes"),
            ("strict = True", "lower case"),
            ("vocab: 50257", "not a colon"),
            ("// the set", "comment"),
            ("<<<<<<< HEAD", "merge conflict"),
            ('paths = "data\\web"', "not a backslash"),
            ('paths = "C:\\Users\\me"', "not a backslash"),
            ('paths = "data\\train"', "not a backslash"),
            ('report = "out\\report.json"', "not a backslash"),
            ("scan-cache = 'out\\cache'", "not a backslash"),
            ("per-file-ignores = {'old\\*' = 'truncated'}", "not a backslash"),
        ],
    )
    def test_refused_with_the_cause(self, line, said):
        assert said in refusal(read_config, "a.toml", f"# nightly\r\n\r\n{line}\r\n")

    def test_a_name_may_hold_a_backslash(self):
        write("a\\b/c", b"")
        assert read_config(saved("a.toml", "paths = 'a\\b'")).values == {"paths": ["a\\b"]}

    def test_an_empty_path_is_not_the_folder_of_the_file(self):
        config = read_config(saved("project/a.toml", 'paths = ""\nscan-cache = ""'))
        assert config.values == {"paths": [""], "scan_cache": ""}


class TestTokenizersAndModels:
    @pytest.mark.parametrize(
        ("text", "said"),
        [
            ('{"vocab_size": 50,257}', "digits only"),
            ('{"vocab_size": 50_257}', "digits only"),
            ('{"vocab_size": 50257, // padded\n}', "comment"),
            ('{"vocab_size": 50257}'.encode("utf-16"), "save it as UTF-8"),
            ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
            ("\n<!DOCTYPE html>", "web page"),
            (
                '{"vocab_size": 9, "model_type": "roberta", "max_position_embeddings": 4, '
                '"pad_token_id": 3}',
                "leaves no position",
            ),
            ('{"a": "“\\\\", "b', "download or save it again"),
        ],
    )
    def test_a_config_json(self, text, said):
        assert said in refusal(load_model, "config.json", text)

    @pytest.mark.parametrize("eos", [1, 1.0, "1", ["1"]])
    def test_a_marker_in_another_spelling(self, eos):
        saved("vocab.txt", "[UNK]\n<end>\n[SEP]\n")
        saved("config.json", json.dumps({"eos_token_id": eos}))
        assert load_tokenizer(".").eos == 1

    def test_nul_as_a_token_and_as_what_a_crash_leaves(self):
        assert load_tokenizer(saved("vocab.txt", "[UNK]\n\0\n##\0\n")).size == 3
        words = "".join(f"w{number}\n" for number in range(100))
        assert load_tokenizer(saved("vocab.txt", f"[UNK]\n{words}\0\n##\0\n\0\0\n")).size == 104
        assert "NUL" in refusal(read_blends, "print0.txt", "a.bin\0")
        assert "NUL" in refusal(load_tokenizer, "vocab.txt", "[UNK]\na\n" + "\0" * 4096)


class TestManifests:
    @pytest.fixture
    def text(self, cli):
        write_llmc("café/a.bin", words(99))
        assert cli("manifest", "café", "--out", "m.json").status == 0
        return Path("m.json").read_text()

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_one_that_was_saved_again(self, cli, text, encoding):
        text = json.dumps(json.loads(text), indent=4, sort_keys=True, ensure_ascii=False)
        saved("m.json", f"\n{text}".replace("\n", "\r\n").encode(encoding))
        assert tokshard.scan("café", manifest="m.json").findings == ()
        os.rename(write_llmc("b.bin", words(99, 1)), "café/a.bin")
        only(tokshard.scan("café", manifest="m.json"), "manifest-mismatch")
        assert cli("manifest", "café", "--out", "m.json").status == 0

    @pytest.mark.parametrize(
        ("new", "said"),
        [('"version": "1"', "$.version"), ('\n<<<<<<< HEAD\n"version": 1', "merge")],
    )
    def test_refused_with_the_cause(self, cli, text, new, said):
        saved("m.json", text.replace('"version": 1', new))
        status, out, _ = cli("scan", "café", "--manifest", "m.json")
        assert (status, said in out, "upgrade" in out) == (2, True, False)
