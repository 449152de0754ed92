"""JUnit XML with a case for each shard. Some case fails exactly when the scan does."""

import io
import time

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from tokshard.core.report import Report
from tokshard.core.wording import printable
from tokshard.reports.news import change_counts
from tokshard.reports.outline import Subject, plain, subjects
from tokshard.reports.text import as_text, fault_paragraphs


def render_junit(report: Report, began: float, ended: float) -> str:
    suite = TestSuite("tokshard")
    suite.timestamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(began))
    if report.changes:
        for subject, counts in change_counts(report).items():
            for change, count in counts.items():
                suite.add_property(f"{subject}.{change}", str(count))
    # In one call, because each call counts all the cases again.
    suite.add_testcases([_case(subject, report) for subject in subjects(report)])
    root = JUnitXml("tokshard")
    root.add_testsuite(suite)
    root.update_statistics()  # type: ignore[no-untyped-call]
    root.time = suite.time = round(max(ended - began, 0), 3)
    xml = io.BytesIO()
    root.write(xml)
    return xml.getvalue().decode() + "\n"


def _case(subject: Subject, report: Report) -> TestCase:
    """All text goes through `printable`: XML cannot hold controls, even as references."""
    shard = subject.shard
    case = TestCase(printable(subject.name), "tokshard.shards" if shard else "tokshard.set")
    paragraphs = [lines for each in subject.findings for lines in fault_paragraphs([each], plain)]
    if shard and shard.not_checked:
        paragraphs.append([f"not checked: {', '.join(shard.not_checked)}"])
    details = as_text(*paragraphs)
    if fault := _fault(subject, report):
        fault.text = details
        case.result = [fault]
        return case
    if shard and shard.status == "skipped":
        case.result = [Skipped(printable(shard.reason or ""))]
    if details:
        case.system_out = details
    return case


def _fault(subject: Subject, report: Report) -> Error | Failure | None:
    if faults := [*filter(report.fails_on, subject.findings)]:
        kind = Error if subject.is_unreadable else Failure
        return kind(printable(f"{faults[0].rule}: {faults[0].message}"), faults[0].rule)
    if report.strict and subject.shard and subject.shard.is_unproven:
        return Failure(
            "--strict fails a shard whose ids or lengths were not checked", "not-checked"
        )
    return None
