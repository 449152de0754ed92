import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import termios

import pytest

import tokshard
from tests.conftest import python
from tests.writers import (
    EOT,
    VOCAB,
    cut,
    documents,
    flat,
    llmc_header,
    write,
    write_llmc,
    write_megatron,
    write_raw,
)
from tokshard.core.catalogue import RULES
from tokshard.core.wording import shell_word

TOKENS = flat(documents(before=[EOT], after=[]))


@pytest.fixture(autouse=True)
def _data(_in_an_empty_folder):
    write_llmc("good.bin", TOKENS)
    write_llmc("bad.bin", [EOT, 5, EOT, 65436, 7])
    write_raw("warned.bin", flat(documents())[:-3])
    write("tokenizer.bin", llmc_header(20240328, 2, 1, 1) + b"\x02ab")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("good.bin tokenizer.bin --vocab 50257 --strict", 0),
        ("bad.bin", 0),
        ("bad.bin --vocab 50257", 1),
        ("bad.bin --vocab 65,436", 1),
        ("bad.bin --vocab 65,437", 0),
        ("bad.bin --vocab 50257 --quick", 0),
        ("bad.bin --vocab 50257 --allow-id 65436 --allow-id -100", 0),
        ("bad.bin --vocab 50257 --ignore out-of-vocab", 0),
        ("warned.bin --vocab 50257", 0),
        ("warned.bin --vocab 50257 --strict", 1),
        ("warned.bin --vocab 50257 --strict --eot none", 0),
        ("good.bin --strict", 1),
        ("good.bin --vocab 50257 --strict --quick", 1),
        ("bad.bin typo.bin --vocab 50257", 2),
        ("tokenizer.bin", 2),
    ],
)
def test_exit_status(cli, arguments, status):
    assert cli("scan", *arguments.split()).status == status
    as_json = cli("scan", *arguments.split(), "--json")
    assert (as_json.status, json.loads(as_json.out)["ok"]) == (status, status == 0)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("scan", "name files"),
        ("scan good.bin --vocab 0", "at least 1"),
        ("scan good.bin --jobs 0", "at least 1"),
        ("scan good.bin --eot eos", "not a whole number or 'none'"),
        ("scan good.bin --ignore zero-fil", "did you mean zero-fill?"),
        ("scan good.bin --ignore unreadable", "cannot be ignored"),
        ("scan --from typo.txt", "typo.txt"),
        ("scan good.bin --vocb 5", "--vocab"),
        ("rules truncate", "did you mean truncated?"),
        ("rules oov", "tokshard rules lists them"),
        ("", "Usage"),
        ("good.bin", "did you mean tokshard scan good.bin?"),
        ("export good.bin", "did you mean tokshard convert?"),
        ("scan good.bin --eod 2", "the document delimiter is --eot"),
        ("scan good.bin --vocab gpt2", "goes after --tokenizer"),
        ("show good.bin --doc 1,2", "'1,2' is not a whole number"),
        ("repair good.bin --dry-run", "repair writes nothing"),
        ("convert good.bin --out new", "datatrove, jsonl, llmc, megatron"),
    ],
)
def test_usage_errors(cli, arguments, hint):
    result = cli(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert hint in result.err


def test_json_has_the_fixed_fields(cli):
    report = json.loads(cli("scan", "bad.bin", "--vocab", VOCAB, "--json").out)
    assert report == tokshard.scan("bad.bin", vocab=VOCAB).to_dict()
    assert (report["schema"], report["ok"]) == (1, False)
    assert report["totals"] == {
        "shards": 1,
        "tokens": 5,
        "documents": 2,
        "errors": 1,
        "warnings": 0,
    }
    shard = {"path": "bad.bin", "format": "llmc", "dtype": "uint16", "status": "error", "tokens": 5}
    shard |= {"documents": 2, "min_token": 5, "max_token": 65436, "not_checked": []}
    assert shard.items() <= report["shards"][0].items()
    [finding] = report["findings"]
    assert finding.pop("message")
    assert finding.pop("advice")
    assert finding == {
        "rule": "out-of-vocab",
        "severity": "error",
        "path": "bad.bin",
        "count": 1,
        "fix": "lossy",
        "examples": [{"token_offset": 3, "byte_offset": 1030, "document": 1, "token": 65436}],
    }


def test_a_report_on_1000_shards_fits_a_screen(cli):
    for number in range(1000):
        path = write_llmc(f"data/train_{number:04}.bin", [*TOKENS, number])
        if number % 10 == 3:
            cut(path, number)
    lines = cli("scan", "warned.bin", "data", "--vocab", VOCAB).out.splitlines()
    assert len(lines) <= 20
    assert lines[0] == "100 shards  error  truncated"
    assert "warned.bin  warning  unfinished-document" in lines
    assert sum(line.startswith("900 healthy shards") for line in lines) == 1
    assert lines[-3].startswith("FAILED: 100 errors and 1 warning in 1,001 shards")
    assert lines[-1].startswith("next: tokshard ")


def test_the_verdict_says_when_the_range_was_not_checked(cli):
    assert "range was not checked" in cli("scan", "good.bin").out.splitlines()[-1]
    assert "range was not checked" in cli("scan", "good.bin", "--vocab", VOCAB, "--quick").out
    assert "range was not checked" not in cli("scan", "good.bin", "--vocab", VOCAB).out


def test_nothing_is_called_healthy_unchecked(cli):
    assert "healthy" not in cli("scan", "bad.bin").out
    assert "0 warnings in 1 shard, under --strict; " in cli("scan", "bad.bin", "--strict").out


NASTY = "a\x1b]0;x\x07\n\r\x9b\x7f\u202e'$(b) !\\" + ("\udcff" if sys.platform == "linux" else "")


@pytest.mark.parametrize(
    "arguments",
    [
        ["scan", "data"],
        ["scan", "data", "--json"],
        ["info", "data"],
        ["scan", NASTY],
        ["scan", "--from", NASTY],
        ["scan", "--" + NASTY],
        ["rules", NASTY],
    ],
)
def test_names_cannot_drive_the_terminal(cli, arguments):
    for number in range(5):
        write(f"data/{NASTY}{number}.bin", b"")
    write(f"data/{NASTY}t.bin", llmc_header(20240328, 2, 1, 1) + b"\x02ab")
    cut(write_megatron(f"data/{NASTY}m.bin", documents()).with_suffix(".idx"), 9)
    result = cli(*arguments)
    lines = (result.out + result.err).split("\n")
    assert any("]0;x" in line for line in lines)
    assert all(line.isprintable() for line in lines)
    assert "bug" not in result.err


@pytest.mark.parametrize("name", [NASTY, "-rf", "a b", "naïve"])
def test_suggested_paths_survive_the_shell(name):
    write(name, b"found")
    result = subprocess.run(["bash", "-c", f"cat {shell_word(name)}"], capture_output=True)
    assert (result.stdout, shell_word(name).isprintable()) == (b"found", True)


def test_a_name_that_the_locale_cannot_spell():
    write("naïve.bin", b"")
    result = python(
        "-m", "tokshard", "scan", "naïve.bin", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (result.returncode, result.stdout.split()[0]) == (1, "na\\xefve.bin")


def test_info(cli):
    write_megatron("pair.bin", documents())
    result = cli("info", "good.bin", "pair", "tokenizer.bin")
    rows = [line.split() for line in result.out.splitlines()]
    assert rows[1][:5] == ["good.bin", "llmc", "uint16", f"{len(TOKENS):,}", "-"]
    assert rows[2][:5] == ["pair.bin", "megatron", "uint16", f"{len(TOKENS):,}", "50"]
    assert (result.status, rows[-1][:2]) == (0, ["skipped", "tokenizer.bin:"])
    assert rows[3] == ["total", f"{2 * len(TOKENS):,}", "-"]
    cut("pair.bin", 10)
    result = cli("info", "pair", "--json")
    assert (result.status, json.loads(result.out)["findings"][0]["rule"]) == (1, "truncated")


def test_rules(cli):
    assert [line.split()[0] for line in cli("rules").out.splitlines()] == list(RULES)
    assert "--pad 0" in cli("rules", "zero-fill").out


def test_version(cli):
    assert cli("--version") == (0, f"tokshard {tokshard.__version__}\n", "")


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("--help", "numpy numba llvmlite tqdm tiktoken"),
        ("info good.bin", "numpy numba llvmlite tqdm tiktoken"),
        ("scan good.bin --vocab 50257", "numpy numba tqdm tiktoken"),
    ],
)
def test_heavy_modules_stay_unimported(arguments, unwanted):
    result = python("-X", "importtime", "-m", "tokshard", *arguments.split())
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "click" in imported) == (0, True)
    assert not imported & set(unwanted.split())


def test_a_bug_is_not_bad_data(cli, monkeypatch):
    monkeypatch.setattr("tokshard.cli.scan.run_scan", lambda *_: 1 / 0)
    result = cli("scan", "good.bin")
    assert (result.status, "ZeroDivisionError" in result.err) == (2, True)


def test_a_closed_pipe_keeps_the_verdict():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tokshard", "scan", "good.bin"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


def test_progress_on_a_terminal_and_ctrl_c():
    os.truncate(write("huge.bin", b""), 1 << 40)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from tokshard.__main__ import main; main()"
    )
    command = [sys.executable, "-c", script, "scan", "huge.bin"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        seen = b""
        while b"G tokens/s" not in seen and b"M tokens/s" not in seen:
            seen += os.read(ours, 999)
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stdout.read()) == (130, b"")
    os.close(ours)
    assert b"<" in seen  # before the time that is left
