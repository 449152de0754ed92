"""Reads the README and docs/. As a program, it renews their console output and table of rules."""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from xml.etree import ElementTree

import cmarkgfm

from tests.conftest import ROOT
from tokshard.cli.main import run
from tokshard.core.catalogue import RULES

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def parsed(page):
    """As GitHub renders it."""
    html = cmarkgfm.github_flavored_markdown_to_html(page.read_text("utf-8"))
    return ElementTree.fromstring(f"<body>{html}</body>")


def execute(line):
    """Its exit status and output. tokshard runs in this process, which is quicker."""
    program, *arguments = shlex.split(line, comments=True)
    if program != "tokshard":
        return 0, subprocess.check_output([program, *arguments], text=True)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return run(arguments), output.getvalue()


def replayed(transcript):
    lines = re.findall(r"^\$ (.*)", transcript, re.MULTILINE)
    examples = (f"$ {line}\n{execute(line)[1]}" for line in lines)
    # A blank line sets each output off from the next command.
    return "".join(each + "\n" * (each.count("\n") > 1) for each in examples).rstrip() + "\n"


def rules_table():
    rows = [
        f"| `{r.name}` | {r.severity} | {r.fix} | {r.summary} | {r.explanation} |\n"
        for r in RULES.values()
    ]
    return "".join(["| rule | severity | fix | when | details |\n", "| --- " * 5 + "|\n", *rows])


def _renewed(block):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        shutil.copytree(ROOT / "fixtures", "fixtures")
        transcript = replayed(block[1])
        os.chdir(ROOT)
    return f"```console\n{transcript}```"


if __name__ == "__main__":
    for page in PAGES:
        text = re.sub(r"(?s)```console\n(.*?)```", _renewed, page.read_text("utf-8"))
        text = re.sub(r"\| rule \| severity .*\n(\|.*\n)*", lambda _: rules_table(), text)
        page.write_text(text, "utf-8")
