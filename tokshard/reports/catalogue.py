"""The rule catalogue, for a person."""

import textwrap

from tokshard.core.catalogue import RULES, Rule


def render_rules() -> str:
    width = max(map(len, RULES))
    return "\n".join(f"{r.name:{width}}  {r.severity:7}  {r.summary}" for r in RULES.values())


def render_rule(rule: Rule) -> str:
    explanation = textwrap.fill(rule.explanation, 80, break_on_hyphens=False)
    return (
        f"{rule.name}: {rule.summary}\nseverity: {rule.severity}; fix: {rule.fix}\n\n{explanation}"
    )
