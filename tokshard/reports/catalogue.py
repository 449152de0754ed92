"""The rule catalogue, for a person."""

import re
import textwrap

from tokshard.core.catalogue import RULES, Rule

_WIDTH, _INDENT = 80, "  "
_NO_BREAK = "\N{NO-BREAK SPACE}"


def render_rules() -> str:
    width = max(map(len, RULES))
    return "\n".join(f"{r.name:{width}}  {r.severity:7}  {r.summary}" for r in RULES.values())


def render_rule(rule: Rule) -> str:
    head = f"{rule.name}: {rule.summary}\nseverity: {rule.severity}; fix: {rule.fix}"
    parts = (f"{heading}\n{_as_text(text)}" for heading, text in rule.read_entry().items())
    return "\n\n".join([head, *parts])


def _as_text(markdown: str) -> str:
    """A part of an entry is one code block, or else paragraphs and lists."""
    if markdown.startswith("```"):
        return textwrap.indent("\n".join(markdown.splitlines()[1:-1]), _INDENT)
    blocks = (re.split(r"\n(?=- )", block) for block in markdown.split("\n\n"))
    return "\n\n".join("\n".join(map(_wrapped, items)) for items in blocks)


def _wrapped(item: str) -> str:
    # A command stays on one line, so that it can be copied.
    text = re.sub("`(.*?)`", lambda code: code[1].replace(" ", _NO_BREAK), " ".join(item.split()))
    lines = textwrap.fill(
        text,
        _WIDTH,
        initial_indent=_INDENT,
        subsequent_indent=f"{_INDENT}  " if item.startswith("- ") else _INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return lines.replace(_NO_BREAK, " ")
