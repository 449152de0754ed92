"""The manual's examples run, and show real output."""

import re
import shlex
import shutil

import pytest

from tests.conftest import ROOT
from tokshard.reports.catalogue import rules_markdown

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    pattern = re.compile(f"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in pattern.findall(page.read_text())
    ]


@pytest.fixture(autouse=True)
def _beside_the_fixtures(_in_an_empty_folder):
    shutil.copytree(ROOT / "fixtures", "fixtures")


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples(code):
    assert "assert " in code
    exec(code, {})


@pytest.mark.parametrize("transcript", blocks("console"))
def test_console_examples(transcript, cli):
    for example in re.split(r"^\$ tokshard ", transcript, flags=re.MULTILINE)[1:]:
        command, _, output = example.partition("\n")
        assert cli(*shlex.split(command)).out.strip() == output.strip()


def test_the_table_of_rules_is_the_catalogue():
    assert rules_markdown() in (ROOT / "docs/rules.md").read_text()
