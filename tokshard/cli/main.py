"""The `tokshard` command, and its exit status."""

import importlib
import os
import sys
import traceback
from collections.abc import Sequence

import click

from tokshard.cli.attempt import Attempt
from tokshard.cli.memory import is_lack_of_memory
from tokshard.cli.terminal import complain, notices
from tokshard.core.errors import DamagedDataError, TokshardError
from tokshard.core.urls import without_secrets
from tokshard.core.version import VERSION
from tokshard.core.wording import shell_word, unknown
from tokshard.storage.call import as_one_call
from tokshard.storage.local import memory_advice

BAD_DATA, INCOMPLETE, INTERRUPTED = 1, 2, 130
_COMMANDS = (
    "scan",
    "repair",
    "undo",
    "convert",
    "info",
    "show",
    "triage",
    "stats",
    "grep",
    "diff",
    "manifest",
    "tokenizer",
    "rules",
)
# What other tools call the same things.
_OTHER_COMMANDS = {
    "check": "scan",
    "validate": "scan",
    "verify": "scan",
    "fix": "repair",
    "export": "convert",
    "search": "grep",
    "compare": "diff",
    "help": "--help",
}


class _Commands(click.Group):
    """Imports only the one that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing:  # the shell is completing it
                return None
            ctx.fail(_unknown_command(cmd_name))
        command: click.Command = getattr(
            importlib.import_module(f"tokshard.cli.{cmd_name}"), cmd_name
        )
        return command


def _unknown_command(name: str) -> str:
    intended = _OTHER_COMMANDS.get(name) or (os.path.lexists(name) and f"scan {shell_word(name)}")
    if intended:
        return f"unknown command {name!r}; did you mean tokshard {intended}?"
    return unknown("command", name, _COMMANDS)


def _usage_message(error: click.ClickException) -> str:
    if isinstance(error, click.NoSuchOption):
        if error.option_name in ("--eos", "--eod") and "--eot" in (error.possibilities or ()):
            return f"there is no {error.option_name}; the document delimiter is --eot"
        if error.option_name == "--dry-run" and error.ctx and error.ctx.info_name == "repair":
            return "no --dry-run is needed: without --in-place or --out, repair writes nothing"
    if isinstance(error, click.MissingParameter):  # click puts each choice on a line
        return " ".join(error.format_message().split())
    return without_secrets(error.format_message())


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, prog_name="tokshard", message="%(prog)s %(version)s")
def tokshard() -> None:
    """Inspect, validate and repair the token shards that language models train from.

    \b
    Start with:  tokshard scan data/ --vocab 50257
    Its report ends with the command to run next. Each command has a --help.
    """


@as_one_call
def run(arguments: Sequence[str] | None = None) -> int:
    """Click's own handling turns Ctrl-C and crashes into 1, which here means bad data."""
    attempt, status, advice = Attempt(), INCOMPLETE, "correct that, and scan again"
    try:
        with notices():
            return int(
                tokshard.main(arguments, "tokshard", standalone_mode=False, obj=attempt) or 0
            )
    except (click.Abort, KeyboardInterrupt):
        lines, status = ["interrupted"], INTERRUPTED
        cause, advice = "the scan was interrupted", "scan again"
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return INCOMPLETE
    except click.ClickException as error:
        context, cause = getattr(error, "ctx", None), _usage_message(error)
        advice = f"see {context.command_path if context else 'tokshard'} --help"
        lines = [cause, advice]
    except Exception as error:
        if is_lack_of_memory(error):
            cause, advice = f"out of memory ({type(error).__name__})", memory_advice()
            lines = [f"{cause}, which says nothing about the data; {advice}"]
        elif isinstance(error, TokshardError):
            lines, cause = [str(error), *error.details], str(error)
            status = BAD_DATA if isinstance(error, DamagedDataError) else INCOMPLETE
        else:
            cause = f"the scan crashed: {traceback.format_exception_only(error)[-1].strip()}"
            advice = "this is a bug in tokshard, and says nothing about the data; please report it"
            lines = [*without_secrets(traceback.format_exc()).splitlines(), advice]
    try:
        for line in lines:
            complain(line)
    finally:  # standard error may be closed or full
        _fail_reports(sys.argv[1:] if arguments is None else arguments, attempt, cause, advice)
    return status


def _fail_reports(arguments: Sequence[str], attempt: Attempt, cause: str, advice: str) -> None:
    """If the command was a scan. Its flags may stand before its name by mistake."""
    words = [*arguments]
    if next(filter(_COMMANDS.__contains__, words), None) != "scan" or attempt.owed == []:
        return
    words.remove("scan")
    try:
        from tokshard.cli.failure import publish_failure

        publish_failure(cause, advice, words, attempt.owed, attempt.began)
    except Exception as error:  # it must not take the place of the first failure
        complain(without_secrets(f"the report files may be out of date: {error!r}"))
