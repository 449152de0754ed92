import pytest

from tests.text.conftest import _quick_tokenizers  # noqa: F401
from tokshard.search.spelling import spell_text

_SPELLINGS = {}


@pytest.fixture(autouse=True)
def _spelt_once(monkeypatch):
    def spell(tokenizer, folding):
        if (key := (tokenizer.name, folding)) not in _SPELLINGS:
            _SPELLINGS[key] = spell_text(tokenizer, folding)
        return _SPELLINGS[key]

    for module in ("grep", "contamination"):
        monkeypatch.setattr(f"tokshard.search.{module}.spell_text", spell)
