import re
from typing import Any

import click

from tokshard.cli import options, suggestions
from tokshard.cli.terminal import complain, paint, progress_bar, show, show_json
from tokshard.core import limits
from tokshard.core.errors import TokshardError
from tokshard.core.findings import as_error
from tokshard.storage.text import decode, read_whole


@click.command(options_metavar="[OPTIONS] TEXT")
@click.option("-i", "--ignore-case", is_flag=True, help="Take upper and lower case as equal.")
@click.option(
    "-f",
    "--file",
    "files",
    multiple=True,
    type=click.Path(readable=False),
    metavar="FILE",
    help="Look for each line of this file, in place of TEXT; repeatable.",
)
@click.option("--ids", metavar="1,2,3", help="Look for this run of ids, in place of TEXT.")
@click.option(
    "-c", "--count", "only_counts", is_flag=True, help="Print only the number of matches."
)
@click.option(
    "-m", "--max-count", type=options.Number(1), metavar="N", help="Stop after N matches."
)
@options.paths
@options.settings("grep")
@options.as_json
def grep(
    as_json: bool,
    ignore_case: bool,
    files: tuple[str, ...],
    ids: str | None,
    only_counts: bool,
    max_count: int | None,
    **flags: Any,
) -> int:
    """Find a text in the shards, wherever its tokens begin and end.

    TEXT is no regular expression. A match lies within one document, and matches do not overlap.

    The exit status is 0 if it was found, 1 if not, and 2 if the search is incomplete.

    \b
      tokshard grep "Call me Ishmael" data/ --tokenizer gpt2
      tokshard grep --ids 50256,50256 data/
    """
    from tokshard.reports.searches import render_grep
    from tokshard.search.grep import parse_wanted, run_grep

    texts = [line for path in files for line in _lines(path)]
    if not files and ids is None:
        texts, flags["paths"] = [*flags["paths"][:1]], flags["paths"][1:]
    wanted = parse_wanted(texts, _numbers(ids or ""), ignore_case=ignore_case, max_count=max_count)
    job = options.job(flags)
    with progress_bar() as progress:
        report = run_grep(job, wanted, flags["places"], lists=not only_counts, progress=progress)
    if as_json:
        show_json(report.to_dict())
    elif only_counts:
        show(str(report.count))
        for finding in report.not_searched:
            complain(str(as_error(finding)))
    else:
        show(render_grep(report, suggestions.look_at(job, flags), paint))
    return report.exit_status


def _lines(path: str) -> list[str]:
    text = decode(path, read_whole(path, limits.NEEDLE_BYTES))
    if not (lines := [line for line in text.replace("\n\ufeff", "\n").split("\n") if line.strip()]):
        raise TokshardError(f"{path}: holds no pattern; put one text on each line")
    return lines


def _numbers(ids: str) -> list[int]:
    words = re.findall(r"[^][,\s]+", ids)
    if not all(re.fullmatch("-?[0-9]{1,19}", word) for word in words):
        raise TokshardError(f"--ids is a list such as 1,2,3, not {ids!r}")
    return [*map(int, words)]
