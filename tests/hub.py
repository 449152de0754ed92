"""Real tokenizers and configs from Hugging Face."""

import contextlib
import functools
import io
import os
from pathlib import Path

import pytest

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
XLMR, T5 = "FacebookAI/xlm-roberta-base", "google-t5/t5-small"
BART, SMOLLM = "facebook/bart-large-cnn", "HuggingFaceTB/SmolLM2-135M-Instruct"

_SMALL_FILES = ["*config.json", "*token*.json", "vocab.*", "merges.txt", "*piece*.model"]


def hub_folder(repo_id: str) -> Path:
    """The repository's small files, in the shared cache: copy them before changing any."""
    outcome = _download(repo_id)
    if isinstance(outcome, Path):
        return outcome
    stop = pytest.fail if os.environ.get("TOKSHARD_REQUIRE_HUB") == "1" else pytest.skip
    return stop(f"cannot fetch {repo_id} from Hugging Face: {outcome!r}")


@functools.cache
def _download(repo_id: str) -> Path | Exception:
    try:
        from huggingface_hub import model_info, snapshot_download

        model_info(repo_id, timeout=10)  # the download alone could wait for ever
        # Its progress bar would pass for the output of whichever test asks first.
        with contextlib.redirect_stderr(io.StringIO()):
            folder = snapshot_download(repo_id, allow_patterns=_SMALL_FILES, ignore_patterns="*/*")
        return Path(folder)
    except Exception as error:
        return error
