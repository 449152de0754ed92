"""What a pass over labels and masks saw: of bounded size, and free of judgement."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from tokshard.core.summary import Tally

# How labels relate to their inputs: in their places, one ahead, elsewhere, or not at all.
Alignment = Literal["copied", "shifted", "astray", "apart"]

Sign = Literal[
    "other-length",  # the labels are not as long as the row
    "opens-masked",  # the first label is masked, which that of an encoder-decoder never is
    "all-masked",
    "bad-label",  # outside the vocabulary; it counts labels, and all others count rows
    "slipped",  # most labels differ from their inputs
    "altered",  # a few do
    "stopped",  # a token that ends answers is trained
    "unstopped",  # none is, and one is masked after an answer
    "unstopped-early",  # and the row cannot have been truncated there
    "padding",  # trained padding, or a trained run that looks like it
    "known-padding",
    "prompted",  # it opens with masked text
    "unmasked",  # it is trained from its start, without a gap
    "resumed",  # it is trained from its start, and again after a gap
    "chat",
    "unmasked-chat",
    "wrong-turns",  # any of the next four
    "inverted",
    "prompt-trained",
    "answer-cut",
    "answer-skipped",
    "bad-packing",
]

_NEVER = Tally()


class Reach(NamedTuple):
    """How far into their rows the trained tokens go, which shows a length limit."""

    longest: int = 0
    shortest_unmasked: int | None = None
    prompted_tokens: int = 0  # the sum, over the rows that open with masked text


class LabelSummary(NamedTuple):
    """A spot's `document` is its row."""

    rows: int
    label_count: int = 0  # masked or not; 0 if none was read
    trained: int = 0
    signs: Mapping[Sign, Tally] = {}
    alignment: Alignment | None = None  # None if no label could be compared
    repeats_inputs: bool = False  # even the labels that have other lengths
    packing_faults: tuple[str, ...] = ()
    reach: Reach = Reach()
    has_plain_markers: bool = False  # its chats mark turns in text, which an answer may quote
    false_mask: int | None = None  # an id that stands where -100 was meant

    def seen(self, sign: Sign) -> Tally:
        return self.signs.get(sign, _NEVER)

    def total(self, sign: Sign) -> int:
        return self.seen(sign).total
