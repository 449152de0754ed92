from typing import Any

import click

from tokshard.cli import options
from tokshard.cli.terminal import paint, show, show_json
from tokshard.inspect.info import describe
from tokshard.reports.info import info_to_dict, render_info


@click.command()
@click.option(
    "--try-tokenizer",
    multiple=True,
    metavar="NAME",
    help="Rank these tokenizers by how well each explains the ids; repeatable.",
)
@options.paths
@options.settings("info")
@options.as_json
def info(as_json: bool, try_tokenizer: tuple[str, ...], **stated: Any) -> int:
    """Show what headers and indexes say, without reading the tokens.

    The tokens are not checked. For a headerless file, it guesses from a small sample.
    """
    result = describe(options.job(stated), try_tokenizer)
    if as_json:
        show_json(info_to_dict(result))
    else:
        show(render_info(result, paint))
    return result.report.exit_status
