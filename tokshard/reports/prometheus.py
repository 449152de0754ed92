"""A text file for node_exporter's textfile collector. Every scan writes the same series."""

from collections import Counter
from dataclasses import dataclass
from itertools import product
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from tokshard.core.catalogue import RULES, Severity
from tokshard.core.report import Report, Status
from tokshard.core.wording import printable
from tokshard.reports.news import change_counts

_LAST_SUCCESS = "tokshard_last_success_timestamp_seconds"


@dataclass(frozen=True)
class _Collector:
    """A `Gauge` would write files of its own wherever $PROMETHEUS_MULTIPROC_DIR is set."""

    families: list[GaugeMetricFamily]

    def collect(self) -> list[GaugeMetricFamily]:
        return self.families


def render_prometheus(report: Report, name: str, previous: str, began: float, ended: float) -> str:
    """`previous` is the text that this replaces. `name` keeps the series of two jobs apart.

    Help texts must stay as they are: node_exporter rejects files that disagree about one.
    """
    families, label, totals = [], printable(name), report.totals

    def gauge(metric: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        families.append(GaugeMetricFamily(metric, meaning, labels=["report", *labels]))
        return families[-1]

    last_success = ended if report.ok else _last_success(previous, ended)
    cached = sum(shard.cached for shard in report.shards)
    accepted = sum(bool(finding.in_baseline) for finding in report.findings)
    for metric, meaning, value in (
        ("tokshard_exit_status", "0 if all is well, 1 bad data, 2 incomplete.", report.exit_status),
        ("tokshard_last_run_timestamp_seconds", "When the last scan ended.", ended),
        (_LAST_SUCCESS, "When a scan last ended with status 0; 0 if none is known.", last_success),
        ("tokshard_duration_seconds", "How long the last scan took.", max(ended - began, 0)),
        ("tokshard_tokens", "Tokens in the set.", totals.tokens),
        ("tokshard_documents", "Documents that could be counted.", totals.documents or 0),
        ("tokshard_cached_shards", "Shards that came from the scan cache.", cached),
        ("tokshard_baseline_findings", "Findings that the baseline accepts.", accepted),
    ):
        gauge(metric, meaning).add_metric([label], value)

    shards = gauge("tokshard_shards", "Files, by status.", "status")
    statuses = Counter(shard.status for shard in report.shards)
    for status in get_args(Status):
        shards.add_metric([label, status], statuses[status])

    findings = gauge("tokshard_findings", "Findings, by rule and severity.", "rule", "severity")
    kinds = Counter((finding.rule, finding.severity) for finding in report.findings)
    for rule, severity in product(RULES, get_args(Severity)):
        findings.add_metric([label, rule, severity], kinds[rule, severity])

    for subject, counts in change_counts(report).items():
        meaning = f"How the {subject} differ from those of the last run."
        changed = gauge(f"tokshard_changed_{subject}", meaning, "change")
        for change, count in counts.items():
            changed.add_metric([label, change], count)
    return generate_latest(_Collector(families)).decode()


def _last_success(previous: str, now: float) -> float:
    """Parses that one line, so that damage elsewhere in the file does not matter."""
    line = next((line for line in previous.split("\n") if line.startswith(_LAST_SUCCESS)), "")
    try:
        [family] = text_string_to_metric_families(line)
        seconds = family.samples[0].value
    except (ValueError, IndexError, OverflowError):
        return 0
    return seconds if 0 <= seconds <= now else 0  # a time to come would silence the alert
