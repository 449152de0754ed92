"""The markers of the common chat templates, as one tokenizer spells them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.vocabulary import Tokenizer

# Some recipes train on a tool's output and some do not, so nothing is expected of it.
Speaker = Literal["prompt", "answer", "tool"]

_SPEAKERS: dict[str, Speaker] = {
    **dict.fromkeys(("system", "developer", "user"), "prompt"),
    **dict.fromkeys(("assistant", "model"), "answer"),
    **dict.fromkeys(("tool", "ipython", "observation"), "tool"),
}


def _headers(pattern: str) -> dict[str, Speaker]:
    return {pattern.format(role): speaker for role, speaker in _SPEAKERS.items()}


_BAR = "\N{FULLWIDTH VERTICAL LINE}"
# The header of each turn, without its white space.
_STYLES: tuple[Mapping[str, Speaker], ...] = (
    _headers("<|im_start|>{}"),  # ChatML
    _headers("<|start_header_id|>{}<|end_header_id|>"),  # Llama 3
    _headers("<start_of_turn>{}"),  # Gemma
    _headers("<|start_of_role|>{}<|end_of_role|>"),  # Granite
    _headers("<|{}|>"),  # Tulu, Zephyr, Phi-3, GLM
    {"[INST]": "prompt", "[/INST]": "answer", "[TOOL_RESULTS]": "tool"},  # Llama 2, Mistral
    {f"<{_BAR}User{_BAR}>": "prompt", f"<{_BAR}Assistant{_BAR}>": "answer"},  # DeepSeek
)
_STOPS = {
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>", "<end_of_turn>", "<turn|>"),
    *("<|end|>", "<|return|>", "<|call|>", "<|end_of_turn|>", "<|END_OF_TURN_TOKEN|>"),
    *("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"),
}
_GLM_STOPS = {"<|user|>", "<|observation|>"}  # its answers end in the next turn's header


class TurnHeader(NamedTuple):
    text: str
    speaker: Speaker
    style: int
    is_special: bool  # it opens with a special token, which no text can spell


class ChatMarkers:
    """If the tokenizer's text cannot be loaded, it knows only the added tokens."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._texts = tokenizer, dict(tokenizer.added)
        ids = {self.text(token): token for token in (*tokenizer.special_ids, *tokenizer.added)}
        stops = _STOPS | (_GLM_STOPS if ids.keys() >= _GLM_STOPS else set())
        self.stops = {ids[text] for text in stops & ids.keys()}
        self.headers: list[TurnHeader] = []
        self.openers: set[int] = set()  # the ids that a header can begin with
        for style, headers in enumerate(_STYLES):
            openers = {text: ids.get(_first_marker(text)) for text in headers}
            is_special = any(token is not None for token in openers.values())
            self.headers += [TurnHeader(*each, style, is_special) for each in headers.items()]
            if is_special:
                self.openers.update(token for token in openers.values() if token is not None)
            else:
                self.openers.update(*map(self._plain_openers, headers))

    def text(self, token: int) -> str:
        """Without white space around it. An id that has no token reads as U+FFFD."""
        if token not in self._texts:
            spelling = self._tokenizer.spelling(token)
            self._texts[token] = "\N{REPLACEMENT CHARACTER}" if spelling is None else spelling
        return self._texts[token].strip()

    def _plain_openers(self, header: str) -> list[int]:
        with suppress(TokshardError):
            encode = self._tokenizer.codec().encode_plainly
            spellings = (encode(before + header) for before in ("", " ", "\n"))
            return [token for ids in spellings for token in [*filter(self.text, ids)][:1]]
        return []


def _first_marker(header: str) -> str:
    marker, bracket, _ = header.partition(">")
    return marker + bracket
