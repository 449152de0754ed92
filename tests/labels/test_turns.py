"""The trained spans of chats, against their turns."""

import pytest

from tests.hub import SMOLLM, hub_folder
from tests.labels.sets import (
    CHATML,
    STORAGES,
    TEMPLATES,
    Row,
    findings,
    joined,
    rows_in,
    store,
    the,
    trains_answers,
    turns,
)
from tests.make_fixtures import TEXTS, encode
from tests.text.corpus import writer

ALL, FIRST = range(30), [0, 1, 2, 3, 4]
HEALTHY = {
    "answers": trains_answers,
    "with their headers": lambda _, role, part: role == "assistant",
    "with their gaps": lambda _, role, part: role == "assistant" and part != "header",
    "the last answer": lambda n, role, part: n == 3 and trains_answers(n, role, part),
    "every stop": lambda n, role, part: part == "end" or trains_answers(n, role, part),
    "the last stop": lambda n, role, part: (
        trains_answers(n, role, part) and (n, part) != (1, "end")
    ),
}
WRONG = {
    "inverted": lambda *place: not trains_answers(*place),
    "matched in the wrong place": lambda n, _, part: n > 1 or (n == 1 and part != "header"),
    "every turn, not just the first": lambda n, role, part: (
        n == 1 and trains_answers(n, role, part)
    ),
}


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
class TestEveryTemplate:
    @pytest.mark.parametrize("recipe", HEALTHY)
    def test_healthy(self, template, recipe):
        store([template.chat(turns(n), HEALTHY[recipe]) for n in ALL])
        assert findings(tokenizer=template.tokenizer()) == {}

    def test_rows_that_are_truncated_anywhere(self, template):
        chat = template.chat(turns(0))
        stops = range(chat.trained.index(1) + 1, len(chat.ids))
        store([chat.cut(0, stop) for stop in stops])
        assert findings(tokenizer=template.tokenizer()) == {}

    @pytest.mark.parametrize("advice", WRONG)
    def test_wrong(self, template, advice):
        store([template.chat(turns(n), WRONG[advice]) for n in ALL])
        finding = the("wrong-turns", tokenizer=template.tokenizer())
        assert (rows_in(finding), advice in finding.advice) == ((30, FIRST), True)

    def test_an_answer_whose_first_token_is_masked(self, template):
        rows = [template.chat(turns(n)) for n in ALL]
        firsts = [row.trained.index(1) for row in rows]
        for row, first in zip(rows, firsts, strict=True):
            row.trained[first] = 0
        store(rows)
        finding = the("wrong-turns", tokenizer=template.tokenizer())
        assert (finding.count, finding.examples[0].token_offset) == (30, firsts[0])

    def test_chats_that_mask_nothing(self, template):
        store([template.chat(turns(n), lambda *_: True) for n in ALL])
        assert the("nothing-masked", tokenizer=template.tokenizer()).count == 30
        assert findings(vocab=None, eot=None) == {}  # without markers, it is pre-training data

    def test_stops_that_are_masked(self, template):
        store([template.chat(turns(n), lambda *at: at[1:] == ("assistant", "text")) for n in ALL])
        assert the("eot-masked", tokenizer=template.tokenizer()).count == 30


@pytest.mark.usefixtures("_any_blocks")
@pytest.mark.parametrize("storage", STORAGES)
def test_one_inverted_row(storage):
    store([CHATML.chat(turns(n), WRONG["inverted"] if n == 17 else None) for n in ALL], storage)
    assert rows_in(the("wrong-turns", tokenizer=CHATML.tokenizer())) == (1, [17])


def test_a_marker_that_matches_in_the_system_prompt():
    system = ("system", "You are a helpful assistant from the harbour.")
    rows = [CHATML.chat([system, *turns(n, 1)]) for n in ALL]
    after = len(CHATML.encode("<|im_start|>system\nYou are a helpful assistant"))
    store([Row.of((row.ids[:after], 0), (row.ids[after:], 1)) for row in rows])
    finding = the("wrong-turns", tokenizer=CHATML.tokenizer())
    assert (finding.count, finding.examples[0].token_offset) == (30, after)


@pytest.mark.parametrize("trains_tools", [False, True])
def test_tools_and_a_masked_block_of_thought(trains_tools):
    def chat(n):
        def is_trained(number, role, part):
            return trains_answers(number, role, part) or (role == "tool" and trains_tools)

        asked = CHATML.chat([*turns(n, 1), ("tool", TEXTS[0])], is_trained)
        thought = CHATML.encode("<|im_start|>assistant\n<think>\n\n</think>\n\n")
        return joined([asked, Row.of((thought, 0), (CHATML.encode("Six.<|im_end|>"), 1))])

    store([*map(chat, ALL)])
    assert findings(tokenizer=CHATML.tokenizer()) == {}


@pytest.mark.parametrize("name", ["chatml", "tulu"])
def test_an_answer_that_quotes_markers(name):
    quoting = [("user", "How does it go?"), ("assistant", "[INST] so [/INST] or <|user|> so.")]
    store([TEMPLATES[name].chat(turns(n) if n else quoting) for n in ALL])
    assert findings(tokenizer=TEMPLATES[name].tokenizer()) == {}


def test_chats_that_are_cut_from_a_stream():
    stream = joined([CHATML.chat(turns(n)) for n in ALL])
    store([stream.cut(n, n + 100) for n in range(0, len(stream.ids) - 100, 100)])
    assert findings(tokenizer=CHATML.tokenizer()) == {}


@pytest.mark.usefixtures("_any_blocks")
@pytest.mark.parametrize("are_chats_masked", [False, True])
def test_plain_text_among_chats(are_chats_masked):
    texts = [Row.of(([*encode(text), 256], 1)) for text in TEXTS * 5]
    recipe = None if are_chats_masked else lambda *_: True
    store([*texts, *(CHATML.chat(turns(n), recipe) for n in range(12))])
    assert findings(tokenizer=CHATML.tokenizer()) == {}


def test_an_unknown_template_is_not_judged():
    template = CHATML._replace(headers={"user": "### Human: ", "assistant": "### Bot: "})
    store([template.chat(turns(n), WRONG["matched in the wrong place"]) for n in ALL])
    assert findings(tokenizer=template.tokenizer()) == {}


@pytest.mark.parametrize("header", ["<|im_start|>{}\n", "<|{}|>\n"])
def test_a_real_tokenizer(header):
    """Its "assistant" is two tokens, and it joins the characters of a plain marker."""
    folder, encode = hub_folder(SMOLLM), writer("smollm").encode

    def chat(n, trained_role):
        parts = (
            (encode(piece), is_body and role == trained_role)
            for role, text in turns(n)
            for piece, is_body in ((header.format(role), 0), (f"{text}<|im_end|>", 1), ("\n", 0))
        )
        return Row.of(*parts)

    store([chat(n, "assistant") for n in ALL])
    assert findings(tokenizer=str(folder)) == {}
    store([chat(n, "user") for n in ALL])
    assert the("wrong-turns", tokenizer=str(folder)).count == 30
