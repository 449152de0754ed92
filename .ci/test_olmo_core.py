"""Against the real OLMo-core: `show --step` gives the rows that its loader gives each rank."""

import json
import warnings

import numpy as np
import pytest

from tests.writers import EOT, VOCAB, words, write_raw
from tokshard.cli.main import run

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # about the GPU libraries that it would like
    from olmo_core import data

T, G, RANKS, SEED = 16, 12, 3, 7
LENGTHS = {"b/10.npy": 1500, "b/9.npy": 643, "a/0.npy": 64, "a/1.npy": 2000}


@pytest.fixture(autouse=True)
def _shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, (path, length) in enumerate(LENGTHS.items()):
        write_raw(path, words(length, seed), "uint32")


def real_rows(globs, **options):
    """Of two epochs, each with its rank."""
    dataset = data.NumpyFSLDatasetConfig.glob(
        *globs,
        tokenizer=data.TokenizerConfig(vocab_size=VOCAB, eos_token_id=EOT, pad_token_id=EOT),
        dtype=data.NumpyDatasetDType.uint32,
        sequence_length=T,
        work_dir="work",
        **options,
    ).build()
    dataset.prepare()
    loaders = [
        data.NumpyDataLoaderBase.wrap_numpy_dataset(
            dataset,
            global_batch_size=G * T,
            collator=data.DataCollator(pad_token_id=EOT),
            seed=SEED,
            dp_world_size=RANKS,
            dp_rank=rank,
            fs_local_rank=0,
        )
        for rank in range(RANKS)
    ]
    for epoch in (1, 2):
        for loader in loaders:
            loader.reshuffle(epoch)
        for batches in zip(*loaders, strict=True):
            for rows in np.stack([batch["input_ids"] for batch in batches], axis=1).tolist():
                yield from enumerate(rows)
        for loader in loaders:
            loader.reset()


@pytest.mark.parametrize("work", [[], ["--data-cache", "work"]])
@pytest.mark.parametrize(
    "options", [{}, {"max_target_sequence_length": 5 * T}, {"source_permutation_seed": 3}]
)
def test_two_epochs_equal_the_real_loaders(capsys, tmp_path, options, work):
    globs = [f"{tmp_path}/{glob}" for glob in ("b/*.npy", "a/*.npy", "b/9*.npy")]
    real = [*real_rows(globs, **options)]
    assert len(real) > 500
    stated = {"ranks": RANKS, "seq_len": T, "global_batch": G, "seed": SEED, **options}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in stated.items()]
    steps = f"--step=1:{len(real) // G + 1}"
    capsys.readouterr()
    assert run(["show", *globs, "--loader=olmo-core", *flags, *work, steps, "--json"]) == 0
    excerpts = json.loads(capsys.readouterr().out)["excerpts"]
    assert [(each["rank"], each["ids"]) for each in excerpts] == real
