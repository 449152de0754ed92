"""Checks that read other files beside the shards: labels, caches and the run's folder."""

import os
from collections.abc import Iterator

from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Finding, found
from tokshard.core.settings import Settings
from tokshard.core.wording import shell_word
from tokshard.dataset.model import Dataset
from tokshard.reading.reading import Reading
from tokshard.trainers.loaders import find_trainer

_ROUNDING = 128  # llm.c pads its vocabulary to a multiple of this


def cross_check(part: Dataset, settings: Settings, reading: Reading) -> list[Finding]:
    """For shards whose index has been checked. A plain scan imports none of this."""
    shards, findings = part.shards, list[Finding]()
    trainer = find_trainer(settings.trainer) if settings.trainer else None
    if trainer and trainer.tokenizer_file:
        findings += _tokenizer_file(trainer.tokenizer_file, settings)
    if settings.data_cache is not None or (trainer and trainer.caches_samples):
        from tokshard.judge.sample_caches import stale_caches

        findings += stale_caches(shards, settings, reading.workers)
    if any(each.mask or each.columns or settings.holds_labels(each.path) for each in shards):
        from tokshard.judge.labels import judge_labels

        findings += judge_labels(part.series, settings, reading)
    return findings


def _tokenizer_file(name: str, settings: Settings) -> Iterator[Finding]:
    from tokshard.vocab.llmc import read_tokenizer_file

    if settings.run_dir is None:
        message = f"{name}, which the trainer opens in its working folder, was not checked"
        yield found("tokenizer-file", None, message, "pass --run-dir DIR", severity="note")
        return
    path = os.path.normpath(os.path.join(settings.run_dir, name))
    source = shell_word(settings.tokenizer.name) if settings.tokenizer else "gpt2"
    advice = f"write it with tokshard tokenizer {source} --export-llmc {shell_word(path)}"
    if not os.path.exists(path):
        message = (
            f"{path} is missing, so the trainer's EOT id is uninitialised memory, and it dies at "
            'its first text sample with "Token out of vocabulary"'
        )
        yield found("tokenizer-file", None, message, advice)
        return
    try:
        size = read_tokenizer_file(path).size
    except UnreadableError as error:
        yield found("tokenizer-file", None, f"{error.path}: {error.cause}", advice)
        return
    wanted = settings.tokenizer.size if settings.tokenizer else settings.vocab
    if wanted and wanted not in (size, -(-size // _ROUNDING) * _ROUNDING):
        message = f"{path} has {size:,} tokens, but the vocabulary has {wanted:,}"
        yield found("tokenizer-file", None, message, advice)
