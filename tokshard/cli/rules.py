import click

from tokshard.cli.terminal import show
from tokshard.core.catalogue import find_rule
from tokshard.reports.catalogue import render_rule, render_rules


@click.command()
@click.argument("name", required=False)
def rules(name: str | None) -> None:
    """List the rules, or explain one."""
    show(render_rules() if name is None else render_rule(find_rule(name)))
