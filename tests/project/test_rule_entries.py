"""Each rule has a complete entry with real output, and the terminal and the manual both show it."""

import re

import pytest

from tests.manual import ENTRIES, RULES_PAGE, example, rules_page
from tokshard.core.catalogue import RULES

PARTS = ["What it finds", "Why it matters", "Example", "What to do", "Exceptions"]
STALE = "if the change is intended, run scripts/refresh-docs"


def words(text: str) -> list[str]:
    return text.replace("```text", "").replace("`", "").split()


def test_the_entries_are_the_rules_in_order() -> None:
    assert re.findall("(?m)^### (.*)", ENTRIES.read_text("utf-8")) == list(RULES)


def test_the_manual_has_todays_entries() -> None:
    assert RULES_PAGE.read_text("utf-8") == rules_page(), STALE


@pytest.mark.parametrize("name", RULES)
class TestEachRule:
    def test_has_the_five_parts(self, name: str) -> None:
        entry = RULES[name].read_entry()
        assert list(entry) == PARTS
        assert all(entry.values())

    def test_shows_real_output_of_that_rule(self, name: str) -> None:
        real = example(name)
        assert name in real.splitlines()[2].split()
        assert RULES[name].read_entry()["Example"] == real, STALE

    def test_is_printed_word_for_word(self, name: str, cli) -> None:
        entry, result = RULES[name].read_entry(), cli("rules", name)
        printed = result.out.partition("\n\n")[2]
        assert result.status == 0
        assert printed.split() == words(" ".join(map(" ".join, entry.items())))

    def test_has_no_markup_that_a_terminal_cannot_show(self, name: str) -> None:
        entry = RULES[name].read_entry()
        prose = "\n".join(text for heading, text in entry.items() if heading != "Example")
        assert not re.search(r"(?m)\]\(|\*\*|^\||^```", prose)
