"""Every format's header, index and sidecars: a scan, and then one other use of the shard."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from random import Random
from typing import Any

import tokshard
from fuzz.cases import FOLDER, Target, files_now
from fuzz.targets.commands import command
from tests import format_writers as formats
from tests.loaders import LOADERS
from tests.writers import EOT, VOCAB, documents, flat, write_llmc, write_megatron, write_raw
from tokshard import Report, TokshardError
from tokshard.formats import automodel
from tokshard.formats.common import index_kernels
from tokshard.formats.detect import FORMATS
from tokshard.formats.detect import TARGETS as CONVERSIONS
from tokshard.scanner import job, ranges

Stated = dict[str, Any]

CLOSED, OPENED = documents(6), documents(6, before=[EOT], after=[])
BIN, NPY, DS = (f"{FOLDER}/a{suffix}" for suffix in (".bin", ".npy", ".ds"))
_LONG = documents(30)  # several windows
_SENTENCES = [part for doc in CLOSED for part in (doc[:9], doc[9:])]
_MASKS = [[token % 2 for token in doc] for doc in CLOSED]

_TOO_LARGE = "is above the limit"
_NO_SHARD = ("contains no shard", "the folder holds no", _TOO_LARGE)

# Each setting, how often it is stated, and its values.
_SETTINGS: list[tuple[str, float, list[Any]]] = [
    ("vocab", 0.75, [VOCAB] * 8 + [1, 50304, 128256, 2**40]),
    ("eot", 0.6, [EOT] * 8 + [0, "none"]),
    ("pad", 0.05, [0, EOT]),
    ("bos", 0.05, [1, EOT]),
    ("allow_id", 0.05, [-100, 65535]),
    ("format", 0.1, sorted(FORMATS)),
    ("dtype", 0.06, ["uint8", "int16", "uint16", "int32", "uint32", "int64"]),
]


def check(random: Random) -> None:
    stated = {key: random.choice(of) for key, often, of in _SETTINGS if random.random() < often}
    # So that small files reach the ends of buffers, and the seams between calls.
    job.WINDOW_BYTES = automodel._WINDOW_BYTES = 512
    ranges.DOCUMENTS_PER_CALL = random.choice([3, 1000])
    index_kernels.RANGE_ENTRIES = 4 if random.random() < 0.05 else 1000
    before = files_now()
    if report := _scan(stated):
        random.choice(_USES)(report, stated, random)
    assert files_now() == before, "the input has changed"


def _scan(stated: Stated, folder: str = FOLDER, **more: Any) -> Report | None:
    """None if the files are no shard at all. Bad data is a finding, never an exception."""
    try:
        report = tokshard.scan(folder, jobs=1, **stated, **more)
    except TokshardError as error:
        if any(words in str(error) for words in _NO_SHARD):
            return None
        raise
    for finding in report.findings:
        assert finding.rule != "unreadable" or _TOO_LARGE in finding.message, finding
    # Labels are a column of their own, whose range is judged apart from that of the ids.
    said = [(each.rule, each.path, "and not -100" in each.message) for each in report.findings]
    assert len(said) == len({*said}), "a rule spoke twice about one shard"
    return report


def _flags(stated: Stated) -> list[str]:
    return [f"--{key.replace('_', '-')}={value}" for key, value in stated.items()]


def _open(report: Report, stated: Stated, _: Random) -> None:
    """If the scan has no complaint, the format's own loader must read the same tokens."""
    keywords = {key: stated.get(key) for key in ("vocab", "eot", "format", "dtype")}
    is_clean = all(finding.severity == "note" for finding in report.findings)
    for shard in report.shards:
        tokens = None
        with suppress(TokshardError), tokshard.open(shard.path, **keywords) as opened:
            tokens = opened.tokens.tolist()
            for document in opened.documents:
                document.tolist()
        if is_clean and shard.tokens and "dtype" not in stated:
            loaded = [*chain.from_iterable(LOADERS[shard.format](shard.path, shard.dtype))]
            assert tokens is not None, "a clean shard does not open"
            assert loaded[: len(tokens)] == tokens, "its loader reads other tokens"
            assert len({*loaded[len(tokens) :]}) <= (shard.format == "litpkds"), "or more"


def _describe(_: Report, stated: Stated, random: Random) -> None:
    output = ["--json"] * random.randrange(2)
    command("info", FOLDER, *_flags({k: stated[k] for k in stated.keys() & {"format", "dtype"}}))
    command(random.choice(["scan", "stats"]), FOLDER, "--jobs=1", *_flags(stated), *output)


def _show(report: Report, stated: Stated, random: Random) -> None:
    place = f"--{random.choice(['doc', 'seq', 'at'])}={random.choice([0, 1, 2, 5, 11, 130])}"
    command("show", report.shards[0].path, place, *_flags(stated))


def _scan_otherwise(_: Report, stated: Stated, random: Random) -> None:
    ways = [{"quick": True}, {"deep": True}, {"max_len": 23}, {"trainer": "llmc"}]
    _scan(stated, **random.choice([*ways, {"trainer": "megatron"}]))


def _repair(_: Report, stated: Stated, random: Random) -> None:
    allow_loss = random.random() < 0.7
    choices = {"allow_loss": allow_loss, "max_loss": "100%" if allow_loss else None}
    try:
        repaired = tokshard.repair(FOLDER, in_place=True, jobs=1, **choices, **stated)
    except TokshardError:
        return  # `check` sees to it that nothing has changed
    if not any(shard.files for shard in repaired.shards):
        return
    assert allow_loss or not any(shard.documents_dropped for shard in repaired.shards)
    # The repair may have had to change a stated type.
    pinned = {"dtype": repaired.scan.shards[0].dtype} if "dtype" in stated else {}
    after = _scan(stated | pinned)
    assert after is not None, "the repair left no shard"
    assert after.ok or not repaired.ok, f"the repair reported success, but {after.findings}"
    tokshard.undo(FOLDER)


def _convert(report: Report, stated: Stated, random: Random) -> None:
    shutil.rmtree("out", ignore_errors=True)
    to, shard_tokens = random.choice(CONVERSIONS), random.choice([None, 100])
    try:
        written = tokshard.convert(
            FOLDER, to=to, out="out", shard_tokens=shard_tokens, jobs=1, **stated
        )
    except TokshardError:
        return
    for shard in written.shards:
        assert sum(map(len, LOADERS[to](shard.path, shard.dtype))) == shard.tokens


_USES = [_open, _open, _describe, _show, _scan_otherwise, _repair, _repair, _repair, _convert]


def _series() -> None:
    for number in range(2):
        write_llmc(f"{FOLDER}/a_{number}.bin", flat(documents(3, number, before=[EOT], after=[])))


def _of(*seeds: Callable[[], object], share: float = 2) -> Target:
    return Target(seeds, check, share)


TARGETS = {
    "llmc": _of(
        partial(write_llmc, BIN, flat(OPENED)),
        partial(write_llmc, BIN, flat(_LONG), "uint32"),
        _series,
    ),
    "llmc-eval": _of(partial(formats.write_eval, BIN, [CLOSED[:5], CLOSED[1:]]), share=1),
    "automodel": _of(
        partial(formats.write_automodel, BIN, OPENED),
        partial(formats.write_automodel, BIN, OPENED, "uint32", in_bytes=False),
    ),
    "megatron": _of(
        partial(write_megatron, BIN, CLOSED),
        partial(write_megatron, BIN, _LONG, "int32"),
        partial(write_megatron, BIN, _SENTENCES, document_indices=range(0, 13, 2)),
        partial(write_megatron, BIN, CLOSED, modes=[0, 1] * 3),
        share=5,
    ),
    "slices": _of(partial(formats.write_slices, f"{FOLDER}/a", CLOSED)),
    "fairseq": _of(partial(formats.write_fairseq, BIN, CLOSED)),
    "tntidx": _of(
        partial(formats.write_tntidx, BIN, CLOSED),
        partial(formats.write_tntidx, BIN, _SENTENCES, range(0, 13, 2)),
    ),
    "litpkds": _of(partial(formats.write_litpkds, BIN, flat(OPENED), 220)),
    "npy": _of(
        partial(formats.write_npy, NPY, flat(OPENED)),
        partial(formats.write_npy, NPY, flat(OPENED), "int64"),
    ),
    "raw": _of(
        partial(write_raw, BIN, flat(_LONG)),
        partial(write_raw, BIN, flat(CLOSED), "uint32"),
        share=1,
    ),
    "datatrove": _of(
        partial(formats.write_datatrove, DS, CLOSED, masks=_MASKS),
        partial(formats.write_datatrove, DS, CLOSED, "uint32"),
        share=3,
    ),
    "olmo": _of(
        partial(formats.write_olmo, NPY, CLOSED),
        partial(formats.write_olmo, NPY, CLOSED, "uint32", ids=['a,"\n1,2,'] * 6),
    ),
}
