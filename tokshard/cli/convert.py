from typing import Any

import click

from tokshard.cli import options
from tokshard.cli.terminal import progress_bar, show, show_json
from tokshard.formats.detect import TARGETS

_TARGET = (
    "to",
    "shard_tokens",
    "name",
    "to_dtype",
    "eot_position",
    "shuffle",
    "dedup",
    "exclude",
    "drop",
)


@click.command()
@click.option(
    "--to",
    required=True,
    type=click.Choice(TARGETS),
    metavar="FORMAT",
    help=f"The format to write: {', '.join(TARGETS)}.",
)
@click.option("--out", required=True, type=click.Path(), metavar="DIR", help="Where to write it.")
@click.option("--shard-tokens", metavar="N", help="Tokens per shard, such as 100M.")
@click.option("--name", metavar="NAME", help="Merge all series under this name; splits stay apart.")
@click.option("--to-dtype", metavar="TYPE", help="The type to write, such as uint16 or int32.")
@click.option(
    "--eot-position",
    type=click.Choice(["start", "end", "keep"]),
    metavar="WHERE",
    help="Where the delimiter goes: start, end or keep; by default as usual for the format.",
)
@click.option("--shuffle", type=int, metavar="SEED", help="Shuffle whole documents.")
@click.option("--dedup", is_flag=True, help="Leave out documents that are copies of earlier ones.")
@click.option(
    "--exclude",
    multiple=True,
    type=click.Path(readable=False),
    metavar="PATHS",
    help="Leave out these shards, and the documents that they hold; repeatable.",
)
@click.option(
    "--drop",
    multiple=True,
    type=click.Path(readable=False),
    metavar="FILE",
    help="Leave out the documents that this list from --places names; repeatable.",
)
@options.paths
@options.settings("convert")
@options.as_json
def convert(as_json: bool, out: str, **stated: Any) -> None:
    """Write healthy shards in another format, width, size or order.

    The sources are scanned first, and are never changed. No file is overwritten. The format raw
    is bare tokens, as nanoGPT reads them, and jsonl is the text.

    \b
      tokshard convert data/ --vocab 50257 --to megatron --out exported/
    """
    from tokshard.conversion.convert import run_convert
    from tokshard.conversion.target import parse_target
    from tokshard.reports.rewrites import render_convert

    target = parse_target(**{name: stated.pop(name) for name in _TARGET}, trainer=stated["trainer"])
    job = options.job(stated)
    with progress_bar() as progress:
        report = run_convert(job, target, out, progress)
    if as_json:
        show_json(report.to_dict())
    else:
        show(render_convert(report))
