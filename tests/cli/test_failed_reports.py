"""A scan that stops without a result leaves no green report, and harms no other file."""

import json
import os
import shlex
import signal
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.conftest import ROOT, python
from tests.readers import snapshot
from tests.writers import documents, flat, write, write_raw
from tokshard.reports import markdown

FILES = ["r.json", "r.xml", "r.prom", "r.md", "r.html"]
FLAGS = " ".join(f"--report {path}" for path in FILES)
REPORT = f"report = {json.dumps(FILES)}\n"
CONFIG = f'paths = ["data"]\n{REPORT}'


@pytest.fixture
def scan(cli):
    return lambda line="": cli("scan", *shlex.split(line))


@pytest.fixture(autouse=True)
def green(scan):
    write_raw("data/a.bin", flat(documents()))
    assert scan(f"data {FLAGS}").status == 0
    assert verdicts() == ["ok"] * 5
    return snapshot()


def metric(name):
    families = text_string_to_metric_families(Path("r.prom").read_text())
    return next(family.samples[0].value for family in families if family.name == name)


def verdicts():
    are_failed = (
        not json.loads(Path("r.json").read_text())["ok"],
        ElementTree.parse("r.xml").find(".//error") is not None,
        metric("tokshard_exit_status") == 2,
        Path("r.md").read_text().startswith("### INCOMPLETE"),
        "<title>INCOMPLETE" in Path("r.html").read_text("utf-8"),
    )
    return ["failed" if is_failed else "ok" for is_failed in are_failed]


def assert_all_say(cause):
    assert verdicts() == ["failed"] * 5
    report = json.loads(Path("r.json").read_text())
    jsonschema.validate(report, json.loads((ROOT / "tokshard/reports/schema.json").read_text()))
    [finding] = report["findings"]
    assert cause in finding["message"]


def are_untouched(green):
    return all(Path(path).read_bytes() == green[path] for path in FILES)


MISTAKES = {
    "--tokenizer ./gone.json": "gone.json",
    "--vocab many": "not a whole number",
    "--vocab 0": "vocab",
    "--vocab": "",  # as after an empty shell variable
    "--vocb 50257": "--vocb",
    "--frobnicate 7": "--frobnicate",
    "--strict=yes": "does not take a value",
    "-j4 --format nope": "nope",
    "-j x": "'x'",
    "--ignore nope": "unknown rule",
    "--recheck 7d": "--scan-cache",
    "--val nothing": "nothing",
}


@pytest.mark.slow
@pytest.mark.parametrize(("mistake", "cause"), MISTAKES.items())
@pytest.mark.parametrize("named_by", ["flags", "config"])
def test_a_mistake_on_the_command_line(scan, mistake, cause, named_by):
    if named_by == "config":
        write("tokshard.toml", CONFIG.encode())
    assert scan(f"data {mistake} {FLAGS}" if named_by == "flags" else mistake).status == 2
    assert_all_say(cause)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"--from gone.txt {FLAGS}", "gone.txt"),
        (f"--config gone.toml data {FLAGS}", "gone.toml"),
        (f"--source web data {FLAGS}", "unknown source"),
        (FLAGS, "no paths"),
        (f"data --report nowhere/r.md {FLAGS}", "nowhere/r.md"),
        (f"data {FLAGS.replace('t r', 't=r')} --report r.txt", "r.txt"),
        (f"data {FLAGS} --report", "requires an argument"),
    ],
)
def test_other_ways_not_to_start(scan, green, line, cause):
    assert scan(line).status == 2
    assert_all_say(cause)
    assert snapshot(hidden=True).keys() == green.keys()


def test_a_flag_before_the_command(cli):
    assert cli("--json", "scan", "data", *FLAGS.split()).status == 2
    assert_all_say("--json")


def test_reports_that_do_not_exist_yet(scan):
    for path in FILES:
        os.remove(path)
    write("r.md", b"")
    scan(f"data --vocab x {FLAGS}")
    assert_all_say("whole number")


def test_the_time_of_the_last_success_survives(scan):
    before = metric("tokshard_last_success_timestamp_seconds")
    scan(f"data --vocab x {FLAGS}")
    assert metric("tokshard_last_success_timestamp_seconds") == before > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        f"vocabb = 5\n{CONFIG}",
        f'{CONFIG}vocab = "many"',
        f"{CONFIG}version = 2",
        f'{CONFIG}tokenizer = "./gone.json"',
        f'from = "gone.txt"\n{REPORT}',
        f'[[source]]\nname = "a"\n{CONFIG}',
        CONFIG.replace('["r.json"', '[7, "r.json"'),
        f"strict = True\n{CONFIG}",
        f"{CONFIG}<<<<<<< HEAD\n",
        CONFIG.replace('["data"]', '["data"'),
        CONFIG.replace(", ", ",\n  ") + "oops\n",
        f"# caf\udce9\n{CONFIG}",
    ],
)
@pytest.mark.parametrize("place", ["tokshard.toml", "pyproject.toml", "etc/other.toml"])
def test_a_faulty_config(scan, text, place):
    if place == "pyproject.toml":
        text = text.replace("[[source]]", "[[tool.tokshard.source]]")
        text = f'[tool.other]\nreport = "other.json"\n[tool.tokshard]\n{text}'
    if place == "etc/other.toml":
        text = text.replace('"r.', '"../r.')
    write(place, text.encode(errors="surrogateescape"))
    status, _, err = scan(f"--config {place}" if "/" in place else "")
    assert (status, "bug" in err, os.path.exists("other.json")) == (2, False, False)
    assert_all_say("")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["", "vocabb = 5\n", "strict = True\n"])
@pytest.mark.parametrize(
    "line",
    [
        "data --vocab x",
        "--vocab x -- data",
        "--dep data",
        "--frobnicate data",
        "--from gone.txt",
        "--source web",
        "--no-config",
        "--report other.md --vocab x",
        "--help",
        "--vocb 5 -h",
    ],
)
def test_runs_that_do_not_speak_for_the_config(scan, green, line, fault):
    write("tokshard.toml", (fault + CONFIG).encode())
    scan(line)
    assert are_untouched(green)


def test_a_config_without_paths_has_no_partial_runs(scan):
    write("tokshard.toml", REPORT.encode())
    scan("data --vocab x")
    assert_all_say("whole number")


@pytest.mark.parametrize(
    "line", [f"scan --help {FLAGS}", "stats --vocab x", "rules scan", f"info scan {FLAGS}"]
)
def test_only_a_scan_writes_them(cli, green, line):
    write("tokshard.toml", CONFIG.encode())
    cli(*line.split())
    assert are_untouched(green)


@pytest.mark.parametrize("mistake", ["", "--vocab x"])
@pytest.mark.parametrize(
    "line",
    [
        "--manifest m.json --report ./m.json",
        "--manifest gone.json --report gone.json",
        "--report m.json",
        "--config c.json --report c.json",
        "--report link.md",
        "--from list.json --report list.json",
    ],
)
def test_what_is_no_report_is_never_overwritten(cli, scan, line, mistake):
    cli("manifest", "data", "--out", "m.json")
    write("c.json", b""), write("list.json", b'{"train": ["data/a.bin"]}')
    os.symlink(write("tokshard.toml", b"vocab = 50257"), "link.md")
    before = snapshot()
    assert scan(f"data {line} {mistake} --report r.md").status == 2
    assert [name for name, data in snapshot().items() if data != before.get(name)] == ["r.md"]


@pytest.mark.parametrize("path", FILES)
def test_a_garbled_command_replaces_only_a_report(scan, path):
    write(path, b'{"schema": "notes on tokshard"}')
    scan(f"data --vocab x --report {path}")
    assert Path(path).read_bytes() == b'{"schema": "notes on tokshard"}'


@pytest.mark.parametrize("place", ["cli.options.make_job", "cli.scan.run_scan"])
@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [(ZeroDivisionError, 2, "ZeroDivisionError"), (KeyboardInterrupt, 130, "interrupted")],
)
def test_a_crash_or_an_interrupt(scan, monkeypatch, place, error, status, cause):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(f"tokshard.{place}", fail)
    assert scan(f"data {FLAGS}").status == status
    assert_all_say(cause)


def test_sigterm():
    script = (
        "import os, tokshard.cli.scan as scan, tokshard.__main__ as process;"
        f"scan.run_scan = lambda *_: os.kill(os.getpid(), {signal.SIGTERM:d}); process.main()"
    )
    assert python("-c", script, "scan", "data", *FLAGS.split()).returncode == 130
    assert_all_say("interrupted")


def test_a_report_that_has_the_result_keeps_it(scan, monkeypatch):
    real = markdown.render_markdown
    monkeypatch.setattr(markdown, "render_markdown", lambda r, c: 1 / 0 if r.ok else real(r, c))
    assert scan(f"data {FLAGS}").status == 2
    assert verdicts() == ["ok", "ok", "ok", "failed", "ok"]


def test_a_report_that_cannot_be_replaced_is_named(scan, monkeypatch):
    monkeypatch.setattr("tokshard.reports.markdown.render_markdown", None)
    assert "r.md: still shows an earlier scan" in scan(f"data --vocab x {FLAGS}").err
    assert verdicts() == ["failed", "failed", "failed", "ok", "failed"]


def test_no_secret_reaches_a_report(scan):
    scan(f"data --vocab https://me:hush@example.invalid/a?key=hush {FLAGS}")
    assert_all_say("example.invalid")
    assert not any(b"hush" in data for data in snapshot().values())
