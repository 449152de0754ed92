"""Every cut of every file of a small shard, and every flipped byte of its structure.

Each must give a finding, unless the format's own loader reads the same documents as before, or the
format cannot tell the result from a healthy shard.
"""

import random
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import tokshard
from tests import format_writers as formats
from tests.formats.test_every_format import CASES, STATED, Case, stream
from tests.loaders import LOADERS, REFUSALS
from tests.readers import snapshot
from tests.writers import EOT, documents, write, write_llmc, write_megatron

TEXTS = [text[: 6 + number] for number, text in enumerate(documents(4, after=()))]
EVAL_TOKENS = [1036, 1040, 1044, 1048, 1052]  # each after its length


def sentences(path, docs):
    halves = [half for doc in docs for half in (doc[:3], doc[3:])]
    write_megatron(path, halves, document_indices=range(0, len(halves) + 1, 2))


SHARDS = CASES | {
    "llmc-uint32": stream("llmc", "a.bin", lambda *both: write_llmc(*both, "uint32")),
    "llmc-eval": Case("llmc-eval", "a.bin", lambda path, _: formats.write_eval(path, [[[9]] * 5])),
    "litpkds": stream("litpkds", "a.bin", lambda *both: formats.write_litpkds(*both, 40)),
    "sentences": Case("megatron", "a.bin", sentences),
    "multimodal": Case("megatron", "a.bin", lambda *both: write_megatron(*both, modes=[0, 1] * 2)),
    "automodel-in-bytes": CASES["automodel"]._replace(write=formats.write_automodel),
}
HEADER_BYTES = {"llmc": 1024, "npy": 128, "litpkds": 24}
every_shard = pytest.mark.parametrize("name", SHARDS)


class Mutant(NamedTuple):
    file: str
    at: int  # the flipped byte, or the new size
    content: bytes


def cuts(files):
    for file, content in files.items():
        yield from (Mutant(file, size, content[:size]) for size in range(len(content)))


class Shard:
    def __init__(self, name):
        self.name, self.case = name, SHARDS[name]
        self.path, self.files = self.case.make(TEXTS), snapshot("data")
        assert self.outcome() == "clean"
        self.documents = self.load()
        assert self.documents

    def load(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy's, about a header that it has to guess at
            try:
                return LOADERS[self.case.format](self.path, "uint16")
            except REFUSALS:
                return None

    def outcome(self):
        try:
            report = tokshard.scan("data", jobs=1, **STATED)
        except tokshard.TokshardError as error:
            if "contains no shard" in str(error):
                return "skipped"
            raise
        assert report.exit_status != 2, report.findings
        severities = {finding.severity for finding in report.findings}
        return min(severities - {"note"}, default="clean")

    def structure(self, file):
        """The offsets of the bytes that are no tokens."""
        everything = range(len(self.files[file]))
        if self.case.format == "llmc-eval":
            return [at for at in everything if at - at % 2 not in EVAL_TOKENS]
        is_tokens = file.endswith((".bin", ".npy", ".ds"))
        return range(HEADER_BYTES.get(self.case.format, 0)) if is_tokens else everything

    def unnoticed(self, mutants):
        """Each with its outcome, while it is in place."""
        for mutant in mutants:
            write(f"data/{mutant.file}", mutant.content)
            if (outcome := self.outcome()) != "error":
                yield mutant, outcome
            write(f"data/{mutant.file}", self.files[mutant.file])


def metadata_says_the_same(shard, mutant):
    """The width and the count. Any name is a tokenizer's, and the third line is for people."""
    lines = mutant.content.split(b"\n")
    name, bar, width = lines[0].rpartition(b"|")
    count = str(sum(map(len, shard.documents))).encode()
    return (width == b"2" or not bar) and lines[1] == count and len(lines) > 2 and b"\0" not in name


def cut_is_harmless(shard, mutant, outcome):
    if shard.name == "raw":  # nothing declares its size, so only a last delimiter can be missed
        return outcome == "warning" or shard.load()[0][-1] == EOT
    if mutant.file == "a.bos.idx":
        return False
    if mutant.file == "a.ds.metadata":
        return metadata_says_the_same(shard, mutant)
    return shard.load() == shard.documents


def flip_is_harmless(shard, mutant, outcome):
    byte, loaded = mutant.content[mutant.at], shard.load()
    if mutant.file == "a.bos.idx":
        return False
    if mutant.file == "a.ds.metadata":
        return metadata_says_the_same(shard, mutant)
    if mutant.file == "a.ds.loss":  # any row of 0 and 1 is a mask
        return byte in (0, 1)
    if outcome == "skipped":  # it is a sound array of something else
        return np.load(shard.path).dtype.str[:2] not in ("<u", "<i")
    if loaded is None or loaded == shard.documents:
        return loaded is not None
    # A document index that still rises groups the same tokens otherwise. Only the delimiters show
    # that, and beside images they are padding.
    is_regrouped = np.array_equal(np.concatenate(loaded), np.concatenate(shard.documents))
    return is_regrouped and (outcome == "warning" or shard.name == "multimodal")


@pytest.mark.slow
@every_shard
def test_every_truncation(name):
    shard = Shard(name)
    for mutant, outcome in shard.unnoticed(cuts(shard.files)):
        assert cut_is_harmless(shard, mutant, outcome), (outcome, mutant)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SHARDS if name != "raw"])
def test_every_flipped_byte(name):
    """Its lowest bit, its highest, and some at random. In llm.c's unused slots, only the last."""
    shard, draw, mutants = Shard(name), random.Random(name), []
    for file, content in shard.files.items():
        for at in shard.structure(file):
            is_unused = len(content) > 1024 > at >= 32
            for mask in [0x01, 0x80] * (not is_unused) + [draw.randrange(1, 256)]:
                flipped = content[:at] + bytes([content[at] ^ mask]) + content[at + 1 :]
                mutants.append(Mutant(file, at, flipped))
    assert mutants
    for mutant, outcome in shard.unnoticed(mutants):
        assert flip_is_harmless(shard, mutant, outcome), (outcome, mutant)
