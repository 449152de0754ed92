"""Each format of `--report` is read back with a parser of that format."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import cmarkgfm
import jsonschema
import pytest
from junitparser import JUnitXml
from prometheus_client.parser import text_string_to_metric_families

import tokshard
from tests.conftest import ROOT, python
from tests.made_reports import (
    AWKWARD,
    NEXT_COMMAND,
    incomplete,
    large,
    publish,
    report_of,
    saying,
    shard_at,
)
from tests.writers import EOT, VOCAB, write
from tokshard.cli.report_files import require_report_paths
from tokshard.core.catalogue import RULES
from tokshard.core.findings import found
from tokshard.core.vocabulary import Model, Tokenizer
from tokshard.reports.markdown import MAX_BYTES

HEALTHY, DAMAGED = ROOT / "fixtures/healthy", ROOT / "fixtures/damaged"
FILES = ["r.json", "r.xml", "r.prom", "r.md", "r.html"]
SCHEMA = json.loads((ROOT / "tokshard/reports/schema.json").read_text())
LAST_SUCCESS = "tokshard_last_success_timestamp_seconds"
GOOD, BAD = report_of([shard_at("a.bin")]), large(3)

awkward = pytest.mark.parametrize(("text", "shown"), AWKWARD.items(), ids=range(len(AWKWARD)))


@pytest.fixture(scope="module")
def scans():
    """Every fixture, and every way to reach each exit status."""
    reports = [tokshard.scan(folder, vocab=VOCAB, eot=EOT) for folder in sorted(DAMAGED.iterdir())]
    reports += [
        tokshard.scan(HEALTHY, vocab=VOCAB),
        tokshard.scan(HEALTHY),
        tokshard.scan(HEALTHY, quick=True),
        tokshard.scan([HEALTHY, DAMAGED / "truncated", ROOT / "absent"], vocab=VOCAB),
        incomplete(),
    ]
    for severity in ("error", "warning", "note"):
        for path in (None, "gone.bin"):
            finding = found("truncated", path, "m", "a", severity=severity)
            reports.append(replace(GOOD, findings=(finding,)))
    return reports


def written(report, path, **options):
    publish(report, path, **options)
    return Path(path).read_text("utf-8")


class TestWriting:
    @pytest.mark.parametrize("report", [GOOD, BAD, report_of()], ids=["good", "bad", "empty"])
    def test_every_format_and_no_other_file(self, report):
        require_report_paths(FILES)
        assert os.listdir() == []
        publish(report, *FILES)
        assert sorted(os.listdir()) == sorted(FILES)
        assert all(map(os.path.getsize, FILES))

    def test_an_incomplete_scan(self):
        publish(incomplete(), *FILES)
        assert all("unreadable" in Path(path).read_text("utf-8") for path in FILES)

    def test_a_reader_keeps_the_whole_old_file(self):
        old = written(GOOD, "r.json")
        with open("r.json") as reader:
            assert written(BAD, "r.json") != old
            assert reader.read() == old

    @pytest.mark.parametrize(
        ("path", "message"),
        [
            ("r.txt", "r.txt: .* .json, .xml, .prom, .md, .html$"),
            ("json", "json: .* .json, .xml"),
            ("absent/r.md", "absent/r.md: cannot write"),
            ("folder.html", "folder.html: is a folder"),
        ],
    )
    def test_a_bad_path_is_refused_beforehand(self, path, message):
        os.mkdir("folder.html")
        with pytest.raises(tokshard.TokshardError, match=message):
            require_report_paths(["r.json", path])

    def test_a_failure_does_not_stop_the_others(self):
        with pytest.raises(tokshard.TokshardError, match=r"absent/r\.md.*absent/r\.xml"):
            publish(GOOD, "absent/r.md", "r.json", "absent/r.xml", "r.prom")
        assert sorted(os.listdir()) == ["r.json", "r.prom"]

    def test_nor_does_a_bug(self, monkeypatch):
        monkeypatch.setattr("tokshard.reports.markdown.render_markdown", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            publish(GOOD, "absent/r.xml", "r.md", "r.json")
        assert os.listdir() == ["r.json"]

    def test_no_library_is_imported_before_its_format_is_needed(self):
        code = "import sys, tokshard.cli.report_files; print(*sys.modules)"
        modules = set(python("-c", code, check=True).stdout.split())
        assert not modules & {"jinja2", "junitparser", "prometheus_client"}

    def test_a_real_file_with_an_awkward_name(self):
        name = b"<a>`|\n\x1b\xe2\x80\xae\xe9.bin"
        write(os.fsdecode(name), (DAMAGED / "truncated/train_000000.bin").read_bytes())
        publish(tokshard.scan(".", vocab=VOCAB), *FILES)
        [shard] = json.loads(Path("r.json").read_bytes())["shards"]
        assert os.fsencode(os.path.basename(shard["path"])) == name
        for path in ("r.xml", "r.md", "r.html"):
            assert r"`|\n\x1b\u202e\udce9.bin" in Path(path).read_text("utf-8")


def closed(schema):
    """The schema without its room for new fields, so that it must name every present one."""
    if not isinstance(schema, dict):
        return schema
    copy = {key: closed(value) for key, value in schema.items()}
    is_whole = "properties" in schema and "$ref" not in schema
    return copy | {"additionalProperties": False} if is_whole else copy


class TestJson:
    validator = jsonschema.Draft202012Validator(SCHEMA)

    def test_scans_fit_the_schema_which_names_every_field(self, scans):
        self.validator.check_schema(SCHEMA)
        exact = closed(SCHEMA)
        exact["$defs"]["totals"]["properties"]["name"] = {}  # a source's
        tokenizer = Tokenizer(name="t", size=9, base_size=8, codec=None)
        full = replace(saying("a"), tokenizer=tokenizer, model=Model(name="m", rows=9, positions=4))
        for report in (*scans, full):
            read = json.loads(written(report, "r.json"))
            assert read == report.to_dict()
            jsonschema.Draft202012Validator(exact).validate(read)

    @pytest.mark.parametrize(
        ("part", "change", "is_valid"),
        [
            ("shards", {"format": "new", "new": 1}, True),
            ("findings", {"rule": "new", "new": 1}, True),
            ("shards", {"status": "fine"}, False),
            ("shards", {"tokens": "7"}, False),
            ("findings", {"examples": [{}]}, False),
            ("sources", {"errors": -1}, False),
        ],
    )
    def test_the_schema_admits_additions_but_no_changes(self, part, change, is_valid):
        report = BAD.to_dict() | {"new": 1}
        report[part][0] |= change
        assert self.validator.is_valid(report) == is_valid

    @awkward
    def test_text_is_exact(self, text, shown):
        assert json.loads(written(saying(text), "r.json")) == saying(text).to_dict()


def cases(report):
    publish(report, "r.xml")
    [suite] = root = JUnitXml.fromfile("r.xml")
    cases = list(suite)
    for counts in (root, suite):
        assert (counts.tests, counts.time) == (len(cases), 12.5)
        assert counts.failures == sum(case.is_failure for case in cases)
        assert counts.errors == sum(case.is_error for case in cases)
    return cases


class TestJunit:
    @pytest.mark.parametrize("strict", [False, True])
    def test_it_fails_exactly_as_the_scan_does(self, scans, strict):
        statuses = set()
        for report in (replace(report, strict=strict) for report in scans):
            read = cases(report)
            statuses.add(status := max(2 * case.is_error + case.is_failure for case in read))
            assert status == report.exit_status, report
            shards = [case.name for case in read if case.classname == "tokshard.shards"]
            assert shards == [shard.path for shard in report.shards]
            text = Path("r.xml").read_text("utf-8")
            assert all(finding.rule in text for finding in report.findings)
        assert statuses == {0, 1, 2}

    def test_each_kind_of_case(self):
        os.symlink("nowhere", "dangling.bin")
        paths = [HEALTHY / "llmc", DAMAGED / "constant-run", DAMAGED / "truncated", "dangling.bin"]
        report = tokshard.scan(paths, vocab=VOCAB)
        by_name = {case.name: case for case in cases(report)}
        kinds = {s.status: by_name[s.path] for s in report.shards}
        assert {status: [type(r).__name__ for r in c.result] for status, c in kinds.items()} == {
            "ok": [],
            "warning": [],
            "error": ["Failure"],
            "unreadable": ["Error"],
            "skipped": ["Skipped"],
        }
        assert "constant-run" in kinds["warning"].system_out
        assert kinds["error"].result[0].type == "truncated"

    @awkward
    def test_text_stays_text(self, text, shown):
        *others, shard, skipped = cases(saying(text))
        assert [case.name for case in (*others, shard)] == [f"{shown}?", "the set", shown]
        assert shard.result[0].message == f"out-of-vocab: {shown}"
        assert f"\n  {shown}\n" in shard.result[0].text
        assert skipped.result[0].message == shown


def samples(report, **options):
    families = text_string_to_metric_families(written(report, "r.prom", **options))
    return {
        (sample.name, *(value for key, value in sample.labels.items() if key != "report")): (
            sample.value
        )
        for family in families
        for sample in family.samples
    }


class TestPrometheus:
    def test_every_scan_has_the_same_series(self, scans):
        series = samples(report_of()).keys()
        assert {key[1] for key in series if key[0] == "tokshard_findings"} == set(RULES)
        for report in (*scans, BAD):
            read = samples(report)
            assert read.keys() == series
            assert read["tokshard_exit_status",] == report.exit_status
            assert read["tokshard_tokens",] == report.totals.tokens
            assert read["tokshard_cached_shards",] == sum(each.cached for each in report.shards)
            assert all(read["tokshard_findings", f.rule, f.severity] for f in report.findings)
            for metric, things in (("findings", report.findings), ("shards", report.shards)):
                assert sum(read[k] for k in read if k[0] == f"tokshard_{metric}") == len(things)

    def test_the_last_success_survives_failed_nights(self):
        nights = [(BAD, 0), (GOOD, 2), (BAD, 2), (incomplete(), 2), (GOOD, 5)]
        for night, (report, success) in enumerate(nights, 1):
            read = samples(report, ended=night * 86400.25)
            assert read[LAST_SUCCESS,] == success * 86400.25
            assert read["tokshard_last_run_timestamp_seconds",] == night * 86400.25

    @pytest.mark.parametrize(
        "line", [" 77", " NaN", " +Inf", " 9e99", " -1", " x", '{a="', " 77 " + "9" * 400]
    )
    def test_a_damaged_file(self, line):
        write("r.prom", b'\xff\0{"\n' + (LAST_SUCCESS + line).encode() + b"\n# TYPE\n\xfe")
        assert samples(BAD)[LAST_SUCCESS,] == (77 if line == " 77" else 0)

    @awkward
    def test_the_only_text_is_the_name_of_the_file(self, text, shown):
        path = text.replace("/", "") + ".prom"
        publish(GOOD, path, ended=77)
        families = text_string_to_metric_families(written(saying(text), path))
        [sample] = next(family.samples for family in families if family.name == LAST_SUCCESS)
        assert (sample.labels, sample.value) == ({"report": shown.replace("/", "")}, 77)

    @pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
    def test_promtool_accepts_it_and_the_manuals_alerts(self):
        text = written(BAD, 'a"\\\n\udce9.prom')
        subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)
        manual = (ROOT / "docs/reports.md").read_text()
        write("alerts.yml", manual.split("```yaml\n")[-1].split("```")[0].encode())
        subprocess.run(["promtool", "check", "rules", "alerts.yml"], check=True)

    def test_the_manual_lists_every_metric(self):
        manual = (ROOT / "docs/reports.md").read_text()
        assert [key for key in samples(GOOD) if f"| `{key[0]}` |" not in manual] == []


def rendered(report, **options):
    """By GitHub's own parser."""
    html = cmarkgfm.github_flavored_markdown_to_html(written(report, "r.md", **options))
    return ElementTree.fromstring(f"<body>{html}</body>")


class TestMarkdown:
    def test_the_verdict_is_first_and_each_rule_has_a_row(self, scans):
        for report in scans:
            body = rendered(report)
            word = ("OK:", "FAILED:", "INCOMPLETE:")[report.exit_status]
            assert (body[0].tag, body[0].text.split()[0]) == ("h3", word)
            rows = {row[1][0].text: row[3].text for row in body.iterfind("table/tbody/tr")}
            assert rows == {f.rule: RULES[f.rule].summary for f in report.findings}

    @awkward
    def test_text_stays_text(self, text, shown):
        body, usual = rendered(saying(text), next_command=text), rendered(saying("a"))
        assert [element.tag for element in body.iter()] == [each.tag for each in usual.iter()]
        assert body.find("ul/li/code").text == shown
        blocks = "".join(block.text for block in body.iterfind("pre/code"))
        assert f"\n  {shown}: {shown}; " in blocks
        assert f"next: {shown} " in blocks

    def test_thousands_of_damaged_shards_fit(self):
        text = written(large(2000), "r.md")
        assert len(text.encode()) <= MAX_BYTES
        assert "did not fit" not in text

    def test_what_does_not_fit_is_left_out_whole(self):
        findings = [replace(finding, message="é" * 2000) for finding in large(50).findings]
        body = rendered(replace(large(50), findings=tuple(findings)))
        assert MAX_BYTES / 2 < os.path.getsize("r.md") <= MAX_BYTES
        assert NEXT_COMMAND in body.find("pre/code").text
        assert (body[-1].tag, "did not fit" in body[-1].text) == ("p", True)
