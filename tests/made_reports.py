"""Reports that would take long to get from a scan: large ones, and ones full of awkward text."""

import random

from tokshard.cli.report_files import write_reports
from tokshard.core.catalogue import RULES
from tokshard.core.changes import Changes, GoneFinding
from tokshard.core.findings import Example, found
from tokshard.core.report import Report, ShardReport
from tokshard.reports.steps import Steps

TOKENS = 100_000_000
NEXT_COMMAND = "tokshard repair data --vocab 50257"
# Each with the way that a person should see it.
AWKWARD = {
    name: name
    for name in (
        "<img src=x onerror=alert(1)>&amp;",
        "</script><script>alert(1)</script><!--",
        "\"'><b id=x>]]>",
        "`a`` ``` ````",
        "a|b\\|c\\",
        "**a** _b_ [c](d) ~~e~~ www.example.com a@example.com",
        "{{ 6 * 7 }} {a=b},c # d",
        "שלום 日本語 🙂",
    )
} | {
    "a\n```\n# b\r\t": r"a\n```\n# b\r\t",
    "\x1b[31m\x07\x7f\x85\uffff": r"\x1b[31m\x07\x7f\x85\uffff",
    "\u202egpj.\u2066\u200f\u2028": r"\u202egpj.\u2066\u200f\u2028",
    "caf\udce9": r"caf\udce9",
}


def publish(report, *paths, next_command=NEXT_COMMAND, ended=1_800_000_000.5):
    paths = [str(path) for path in paths]
    write_reports(report, paths, steps=Steps(next_command), began=ended - 12.5, ended=ended)


def report_of(shards=(), findings=(), strict=False, **rest):
    return Report(
        shards=tuple(shards), findings=tuple(findings), vocab=50257, strict=strict, **rest
    )


def incomplete():
    return report_of(findings=[found("unreadable", "absent/*.bin", "matches nothing", "check it")])


def shard_at(path, status="ok", **rest):
    counts = {"tokens": TOKENS, "documents": 143_210, "min_token": 0, "max_token": 50256}
    return ShardReport(path=path, status=status, format="llmc", dtype="uint16", **counts | rest)


def saying(text):
    """A report with `text` wherever a user's text can stand."""
    example = Example(token_offset=7, byte_offset=14, token=60000, file=text, context=text)
    return report_of(
        [
            shard_at(text, "error", source=text),
            ShardReport(path=f"{text}/other", status="skipped", reason=text),
        ],
        [found("out-of-vocab", path, text, text, [example]) for path in (text, f"{text}?", None)],
        changes=Changes(
            since="2027-01-14T03:00:00Z",
            same_settings=True,
            whole=True,
            gone=(
                GoneFinding(rule="truncated", severity="error", path=text, count=1, message=text),
            ),
            changed=(text,),
        ),
    )


def large(count, damaged_every=1):
    """Each damaged shard has two findings, and the rules take turns."""
    rules = [rule for rule in RULES.values() if rule.name != "unreadable"]
    draw, shards, findings = random.Random(0), [], []
    for number in range(count):
        source = "web" if number < 0.8 * count else "code"
        path = f"data/{source}/train_{number:06}.bin"
        fired = draw.sample(rules, 2) if number % damaged_every == 0 else []
        for rule in fired:
            examples = [
                Example(token_offset=at, byte_offset=2 * at, token=7, context=f"text near {at}")
                for at in sorted(draw.sample(range(TOKENS), 5))
            ]
            findings.append(found(rule.name, path, rule.summary, "fix it", examples, count=1234))
        severities = {rule.severity for rule in fired}
        status = next((each for each in ("error", "warning") if each in severities), "ok")
        shards.append(shard_at(path, status, source=source, cached=number % 3 == 1))
    return report_of(shards, findings)
