"""The manual's examples run and show real output, and it leaves no command or flag out."""

import ast
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import tokshard
from tests.conftest import ROOT, python
from tests.manual import PAGES, execute, parsed, replayed
from tests.writers import cut, write
from tokshard.cli.main import tokshard as group
from tokshard.core.settings import options_of

BODIES = {page: parsed(page) for page in PAGES}
# The others are about the scripts, which have flags of their own.
USERS_PAGES = [
    page for page in PAGES if page.stem not in ("architecture", "development", "performance")
]
MEGATRONS_FLAGS = {"--append-eod", "--data-cache-path", "--dataloader-type"}
COMMANDS = {name: group.get_command(None, name) for name in group.list_commands(None)}
SHELL_LANGUAGES = ("sh", "crontab", "yaml")
# A server, a download, or a training run's files.
NEEDS_MORE = re.compile(r"://|tokenizer|--model|--step|--sample|\$")
A_RUN = "--loader parameter-golf --seq-len 16 --global-batch 8 --step 1"
STALE = "if the change is intended, run scripts/refresh-docs"


def blocks(*languages):
    return [
        pytest.param(block[0].text, id=page.name)
        for page, body in BODIES.items()
        for block in body.iter("pre")
        if block.get("lang") in languages
    ]


def spans(page):
    in_blocks = set(BODIES[page].iterfind(".//pre/code"))
    return [code.text for code in BODIES[page].iter("code") if code not in in_blocks]


def calls(script):
    """Each tokshard command line, also within a crontab, a workflow or another command."""
    script = re.sub(r"(?m)(^| )#.*", "", script)
    script = re.sub(r"\\?\n +(?=--)", " ", script)
    lines = re.findall(r"(?m)(?:^|[ /(])(tokshard [a-z]+\b.*?)(?: 2>| \||\)|$)", script)
    return [line.removesuffix("'") if line.count("'") % 2 else line for line in lines]


def flags_of(command):
    return {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)} - {
        each.name for each in command.params
    }


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(?:--[a-z][\w-]*|-[a-z]\b)", text))


def parse(line):
    _, name, *arguments = shlex.split(line)
    COMMANDS[name].make_context(name, arguments, **group.context_settings)


@pytest.fixture
def _data(_in_an_empty_folder):
    """What the examples take for granted."""
    shutil.copytree(ROOT / "fixtures", "fixtures")
    shutil.copytree("fixtures/healthy/llmc", "data")


@pytest.mark.usefixtures("_data")
class TestExamples:
    @pytest.mark.parametrize("transcript", blocks("console"))
    def test_console(self, transcript):
        assert replayed(transcript) == transcript, STALE

    @pytest.mark.parametrize("code", blocks("python"))
    def test_python(self, code):
        assert "assert " in code
        exec(code, {})

    @pytest.mark.parametrize("config", blocks("toml"))
    def test_config(self, config, cli):
        Path("tokshard.toml").write_text(config)
        assert (cli("scan").status, "from the scan cache" in cli("scan").out) == (0, True)

    @pytest.mark.parametrize("script", blocks("sh"))
    def test_shell(self, script):
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
        for line in script.splitlines():
            if line.startswith(("tokshard ", "cp ")) and not NEEDS_MORE.search(line):
                assert execute(line)[0] == 0, line

    def test_the_readmes_table(self):
        table = BODIES[ROOT / "README.md"].find("table")
        lines = [code.text for code in table.iter("code")]
        assert lines
        for line in lines:
            parse(line)
            assert NEEDS_MORE.search(line) or execute(line)[0] == 0, line


@pytest.mark.parametrize("script", blocks(*SHELL_LANGUAGES))
def test_command_lines_parse(script):
    lines = calls(script)
    assert len(lines) == len(re.findall(rf"tokshard ({'|'.join(COMMANDS)})\b", script))
    for line in lines:
        parse(line)


@pytest.mark.parametrize("crontab", blocks("crontab"))
def test_scheduled_lines_tell_of_damage(crontab):
    shutil.copytree(ROOT / "fixtures/healthy/llmc", "data")
    write("tokshard.toml", b'paths = ["data"]\nvocab = 50257')
    write(".venv/bin/tokshard", f'#!/bin/sh\nexec "{sys.executable}" -m tokshard "$@"'.encode())
    os.chmod(".venv/bin/tokshard", 0o755)
    line = crontab.splitlines()[-1].split(maxsplit=5)[5].replace("/data/corpus", ".")
    cut("data/train_000001.bin", 10)
    assert "truncated" in subprocess.run(["sh", "-c", line], capture_output=True, text=True).stdout


@pytest.mark.parametrize("code", blocks("py"))
def test_python_that_needs_a_cluster_uses_real_keywords(code):
    [scan] = [
        node
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "tokshard.scan"
    ]
    known = {*inspect.signature(tokshard.scan).parameters, *(o.name for o in options_of("scan"))}
    assert {keyword.arg for keyword in scan.keywords} <= known


def test_no_block_escapes_these_tests():
    languages = {block.get("lang") for body in BODIES.values() for block in body.iter("pre")}
    assert languages <= {"console", "python", "py", "toml", *SHELL_LANGUAGES, "text", None}


@pytest.mark.parametrize("page", USERS_PAGES, ids=lambda page: page.name)
def test_commands_and_flags_in_the_text_exist(page):
    every_flag = {flag for each in (group, *COMMANDS.values()) for flag in flags_of(each)}
    for span in spans(page):
        if match := re.match(r"tokshard ([a-z]+)", span):
            assert flags_in(span) <= flags_of(COMMANDS[match[1]]), span
        elif span.startswith(("--", *COMMANDS)):
            assert flags_in(span) <= {"--help", *every_flag, *MEGATRONS_FLAGS}, span


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_flag_is_documented(name):
    command = COMMANDS[name]
    assert any(span.startswith(f"tokshard {name}") for span in spans(ROOT / "docs/commands.md"))
    manual = "\n".join(
        "".join(code.itertext()) for p in USERS_PAGES for code in BODIES[p].iter("code")
    )
    assert flags_of(command) - flags_in(manual) == set()
    assert all(each.help for each in command.params if isinstance(each, click.Option))


@pytest.mark.usefixtures("_data")
@pytest.mark.parametrize(
    "line",
    [
        "scan fixtures/damaged/out-of-vocab --vocab 50257",
        "repair fixtures/damaged/out-of-vocab --vocab 50257 --allow-loss",
        "undo data",
        "convert data --vocab 50257 --to raw --out new",
        "info fixtures/healthy/nanogpt",
        "show data/wide.bin --at 0",
        f"show data/wide.bin {A_RUN}",
        f"triage data/wide.bin {A_RUN}",
        f"triage data/wide.bin {A_RUN} --find data/wide.bin:0",
        "stats data --vocab 50257",
        "manifest data --out m.json",
        "grep --ids 50256 data",
        "diff fixtures/healthy/nanogpt fixtures/damaged/out-of-vocab",
        "tokenizer data/byte_tokenizer.bin",
    ],
)
def test_every_json_field_is_documented(line):
    fields = set()
    json.loads(execute(f"tokshard {line} --json")[1], object_hook=fields.update)
    words = {word for page in USERS_PAGES for span in spans(page) for word in re.split(r"\W", span)}
    assert "schema" in fields
    assert {field for field in fields - words if not field.isdigit()} == set()


def anchors(page):
    headings = (each for each in BODIES[page] if re.fullmatch("h[1-6]", each.tag))
    titles = ("".join(heading.itertext()).lower() for heading in headings)
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def links(page):
    addresses = (link.get("href").partition("#") for link in BODIES[page].iter("a"))
    return [
        ((page.parent / file).resolve() if file else page, anchor)
        for file, _, anchor in addresses
        if "://" not in file
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


def test_completion():
    words = {
        "_TOKSHARD_COMPLETE": "bash_complete",
        "COMP_WORDS": "tokshard scan --de",
        "COMP_CWORD": "2",
    }
    assert python("-m", "tokshard", env=os.environ | words).stdout == "plain,--deep\n"
