"""Reads the README and docs/. As a program, it renews all the output and rules that they show.

The rules' entries are written in tokshard/core/rules.md. Their examples are renewed there, and
the end of docs/rules.md is then generated from that file.
"""

import contextlib
import io
import mmap
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import cmarkgfm

from tests.conftest import ROOT
from tests.make_fixtures import STATED, USUAL
from tokshard.cli.main import run
from tokshard.core.catalogue import RULES

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ENTRIES, RULES_PAGE = ROOT / "tokshard/core/rules.md", ROOT / "docs/rules.md"
_GENERATED = "<!-- scripts/refresh-docs generates the rest from tokshard/core/rules.md. -->\n"
_SETTINGS_THAT_ARE_PATHS = ("tokenizer", "model", "run_dir", "data_cache", "manifest", "benchmark")
_SHARD = "data/train_000000.bin"


def parsed(page: Path) -> ElementTree.Element:
    """As GitHub renders it."""
    html = cmarkgfm.github_flavored_markdown_to_html(page.read_text("utf-8"))
    return ElementTree.fromstring(f"<body>{html}</body>")


def execute(line: str) -> tuple[int, str]:
    """Its exit status and output. tokshard runs in this process, which is quicker."""
    program, *arguments = shlex.split(line, comments=True)
    if program != "tokshard":
        return 0, subprocess.check_output([program, *arguments], text=True)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return run(arguments), output.getvalue()


def replayed(transcript: str) -> str:
    lines = re.findall(r"^\$ (.*)", transcript, re.MULTILINE)
    examples = (f"$ {line}\n{execute(line)[1]}" for line in lines)
    # A blank line sets each output off from the next command.
    return "".join(each + "\n" * (each.count("\n") > 1) for each in examples).rstrip() + "\n"


@contextlib.contextmanager
def _in_an_empty_folder() -> Iterator[None]:
    before = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)


def example(rule: str) -> str:
    """A code block with a scan that trips this rule, and the finding that it prints."""
    with _in_an_empty_folder():
        line = _SITUATIONS[rule]() if rule in _SITUATIONS else _copy_fixture(rule)
        finding = execute(line)[1].partition("\n\n")[0]
    return f"```text\n$ {line}\n{finding}\n```"


def _copy_fixture(rule: str) -> str:
    """Like each of the situations below, it fills data/ and returns the command that scans it."""
    shutil.copytree(ROOT / "fixtures/damaged" / rule, "data")
    words = ["tokshard scan data"]
    for key, value in STATED.get(rule, USUAL).items():
        words.append("--" + key.replace("_", "-"))
        if key in _SETTINGS_THAT_ARE_PATHS:
            words.append(os.path.normpath(f"data/{value}"))
        elif value is not True:
            words.append(str(value))
    return " ".join(words)


def _interrupt_a_repair() -> str:
    """Renaming its journal is a repair's last step, so this is what a kill before that leaves."""
    line = _copy_fixture("bad-magic")
    execute(line.replace("scan", "repair") + " --in-place")
    [journal] = Path("data/.tokshard").glob("*/done.json")
    journal.rename(journal.with_name("pending.json"))
    return line


def _leave_a_dangling_link() -> str:
    os.mkdir("data")
    os.symlink("gone.bin", _SHARD)
    return "tokshard scan data --vocab 50257"


def _rot_a_bit() -> str:
    """Only the first write to a mapped page changes the file's times, until the page is flushed."""
    line, byte_offset = "tokshard scan data --vocab 50257 --scan-cache .scan-cache", 2048
    os.mkdir("data")
    shutil.copy(ROOT / "fixtures/healthy/llmc/train_000000.bin", _SHARD)
    with open(_SHARD, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        for _ in range(5):  # the system may flush it at any time
            mapped[byte_offset] = mapped[byte_offset]
            changed_ns = os.stat(_SHARD).st_ctime_ns
            with mock.patch("tokshard.storage.system.write_back"):  # as on tmpfs
                execute(line)
            mapped[byte_offset] ^= 1
            if os.stat(_SHARD).st_ctime_ns == changed_ns:
                return f"{line} --recheck 0"
    raise RuntimeError("this file system records every write; set TMPDIR to another")


# No file that git can hold shows these.
_SITUATIONS = {
    "interrupted-repair": _interrupt_a_repair,
    "unreadable": _leave_a_dangling_link,
    "bit-rot": _rot_a_bit,
}


def rules_page() -> str:
    """docs/rules.md as it should be: its own introduction, a table, and the entries."""
    introduction = RULES_PAGE.read_text("utf-8").partition(_GENERATED)[0]
    table = "## All rules\n\n| rule | severity | fix | finds |\n| --- | --- | --- | --- |\n"
    entries = "\n## " + ENTRIES.read_text("utf-8").partition("\n## ")[2]
    for name, severity, fix, summary in RULES.values():
        table += f"| [`{name}`](#{name}) | {severity} | {fix} | {summary} |\n"
        title = f"\n### {name}\n"
        entries = entries.replace(title, f"{title}\nSeverity: {severity}. Fix: {fix}.\n")
    return f"{introduction}{_GENERATED}\n{table}{entries}"


def _with_new_example(entry: re.Match[str]) -> str:
    return re.sub(r"(?s)```text\n.*?```", lambda _: example(entry[1]), entry[0])


def _with_new_output(block: re.Match[str]) -> str:
    with _in_an_empty_folder():
        shutil.copytree(ROOT / "fixtures", "fixtures")
        return f"```console\n{replayed(block[1])}```"


def renew() -> None:
    entry = r"(?s)\n### (\S+)\n.*?(?=\n### |\Z)"
    ENTRIES.write_text(re.sub(entry, _with_new_example, ENTRIES.read_text("utf-8")), "utf-8")
    RULES_PAGE.write_text(rules_page(), "utf-8")
    for page in PAGES:
        text = re.sub(r"(?s)```console\n(.*?)```", _with_new_output, page.read_text("utf-8"))
        page.write_text(text, "utf-8")


if __name__ == "__main__":
    renew()
