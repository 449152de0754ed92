"""tiktoken's encodings (tiktoken_ext/openai_public.py). Only their text needs a download."""

import importlib
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.vocabulary import Tokenizer
from tokshard.vocab.base import gaps_between
from tokshard.vocab.lazy import once

if TYPE_CHECKING:
    import tiktoken

PATIENCE_SECONDS = 30


class _Layout(NamedTuple):
    base_size: int
    eot: int
    added: Mapping[int, str]
    same_ids: str | None = None  # on Hugging Face
    bos: int | None = None


def _specials(start: int, words: str) -> dict[int, str]:
    return {token: f"<|{word}|>" for token, word in enumerate(words.split(), start)}


_FIM = "fim_prefix fim_middle fim_suffix"
_GPT2 = _Layout(50257, 50256, {}, "openai-community/gpt2")
_CL100K = _specials(100257, f"endoftext {_FIM}") | _specials(100276, "endofprompt")
_O200K = _specials(199999, "endoftext") | _specials(200018, "endofprompt")
_HARMONY = (
    {token: f"<|reserved_{token}|>" for token in range(199998, 201088)}
    | _specials(199998, "startoftext")
    | _specials(200002, "return constrain")
    | _specials(200005, "channel start end message")
    | _specials(200012, "call")
    | _O200K
)
ENCODINGS = {
    "gpt2": _GPT2,
    "r50k_base": _GPT2,
    "p50k_base": _Layout(50281, 50256, {}),
    "p50k_edit": _Layout(50281, 50256, _specials(50281, _FIM)),
    "cl100k_base": _Layout(100256, 100257, _CL100K),
    "o200k_base": _Layout(199998, 199999, _O200K),
    "o200k_harmony": _Layout(199998, 199999, _HARMONY, bos=199998),
}


@dataclass(frozen=True)
class _TiktokenCodec:
    encoding: "tiktoken.Encoding"

    def decode(self, ids: Sequence[int]) -> str:
        return self.encoding.decode(list(ids))

    def piece(self, token: int) -> str:
        return self.decode([token])

    def encode_plainly(self, text: str) -> list[int]:
        return self.encoding.encode_ordinary(text)


def load_encoding(name: str) -> Tokenizer:
    layout = ENCODINGS[name]
    codec = once(lambda: _TiktokenCodec(_fetch(name)))
    spellings = {layout.eot: "<|endoftext|>"}
    if layout.bos is not None:
        spellings[layout.bos] = layout.added[layout.bos]
    return Tokenizer(
        name=name,
        size=max(layout.added, default=layout.base_size - 1) + 1,
        base_size=layout.base_size,
        added=layout.added,
        gaps=gaps_between(layout.added, start=layout.base_size),
        eos=layout.eot,
        bos=layout.bos,
        spellings=spellings,
        special_ids=frozenset(token for token in spellings if token < layout.base_size),
        codec=codec,
        token_bytes=lambda token: codec().encoding.decode_single_token_bytes(token),
    )


def _fetch(name: str) -> "tiktoken.Encoding":
    import tiktoken

    # Not `list_encoding_names`, which waits for the lock that a stalled download holds.
    if name not in importlib.import_module("tiktoken_ext.openai_public").ENCODING_CONSTRUCTORS:
        raise TokshardError(f"{name}: is newer than this tiktoken; run pip install -U tiktoken")
    outcome: Future[tiktoken.Encoding] = Future()

    def fetch() -> None:
        try:
            outcome.set_result(tiktoken.get_encoding(name))
        except Exception as error:
            outcome.set_exception(error)

    # tiktoken sets no time limit, and Python would wait at exit for a pool's thread.
    threading.Thread(target=fetch, daemon=True).start()
    try:
        return outcome.result(PATIENCE_SECONDS)
    except Exception as error:
        cause = type(error).__name__ if outcome.done() else f"no answer in {PATIENCE_SECONDS} s"
        same_ids = ENCODINGS[name].same_ids
        alternative = f"{same_ids}, which has the same ids" if same_ids else "a tokenizer.json"
        raise TokshardError(
            f"{name}: tiktoken cannot download its vocabulary ({cause}); use {alternative}, "
            "or set TIKTOKEN_CACHE_DIR to a copy of its cache"
        ) from error
