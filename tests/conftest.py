import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest

from tests.cloud_stores import gcs, hub  # noqa: F401
from tests.servers import loopback, s3, s3_port, store, web  # noqa: F401
from tokshard.cli.main import run

ROOT = Path(__file__).parent.parent

hypothesis.settings.register_profile("seeded", deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("seeded")

# A script's background job ignores Ctrl-C, and the processes that tests interrupt would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    def invoke(*arguments):
        return Result(run([str(argument) for argument in arguments]), *capsys.readouterr())

    return invoke


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def rules_of(report):
    return [(finding.rule, finding.severity) for finding in report.findings]


def only(report, rule, severity="error"):
    """The report's one finding: a cause, and none of its consequences."""
    assert rules_of(report) == [(rule, severity)], report.findings
    return report.findings[0]


def place(example):
    return example.token_offset, example.byte_offset, example.document, example.token


@pytest.fixture(params=[(1 << 20, 1 << 16), (53, 7)], ids=["whole", "in small pieces"])
def _any_chunks(request, monkeypatch):
    """So that documents and edits cross the edges of chunks and batches."""
    tokens, documents = request.param
    monkeypatch.setattr("tokshard.tokens.source.CHUNK_TOKENS", tokens)
    monkeypatch.setattr("tokshard.core.rows.BATCH_DOCUMENTS", documents)
