import functools

import pytest

from tests.text.corpus import tiktoken_gpt2
from tokshard.vocab import tokenizer

_load_once = functools.cache(tokenizer.load_tokenizer)


@pytest.fixture(autouse=True)
def _quick_tokenizers(monkeypatch):
    monkeypatch.setattr("tiktoken.get_encoding", lambda _: tiktoken_gpt2())
    monkeypatch.setattr(tokenizer, "load_tokenizer", _load_once)
