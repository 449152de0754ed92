from tests.text.conftest import _quick_tokenizers  # noqa: F401
