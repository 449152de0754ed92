"""What to type after a scan."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tokshard.core.findings import Finding, urgency
from tokshard.core.report import Report
from tokshard.reports.commands import ONLY_A_PLAN, command, fixable


class Suggestion(NamedTuple):
    label: str
    command: str
    remark: str = ""


class Steps(NamedTuple):
    """The commands that depend on how the scan was called."""

    repair: str = ""
    look: Callable[[Finding], str | None] = lambda _: None  # shows the tokens at its first place
    folder: str | None = None  # in which they work

    def after(self, report: Report) -> Iterator[Suggestion]:
        faults = sorted((each for each in report.findings if each.severity != "note"), key=urgency)
        if look := next(filter(None, map(self.look, faults)), None):
            yield Suggestion("look", look)
        # The advice on a path that cannot be read is all that there is to say.
        of_the_data = [finding for finding in faults if finding.rule != "unreadable"]
        if fixable(of_the_data):
            yield Suggestion("next", self.repair, ONLY_A_PLAN.removeprefix("# "))
        elif of_the_data:
            yield Suggestion("next", command("rules", of_the_data[0].rule), "explains the rule")
