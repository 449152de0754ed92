"""Each promise takes a seed, works in the current folder, and returns what became of its case."""

import contextlib
import io
import random
import re
import shlex

import tokshard
from tests.container_sets import CONTAINERS
from tests.harm import container_promises, damage
from tests.harm.sets import LAYOUTS, ODD_STYLES, PLAIN_STYLES, make_set, read_set
from tests.readers import snapshot
from tokshard.cli.main import run

FORMATS = ("llmc", "npy", "litpkds", "raw", "megatron", "fairseq", "datatrove", "olmo")
FORMATS += ("arrow", "parquet", "litdata", "mds")


def healthy_data_is_unchanged(layout, seed):
    """With any one wrong setting, by the repair that the scan advises."""
    rng = random.Random(f"healthy {layout} {seed}")
    make = container_promises.make_set if layout in CONTAINERS else make_set
    data = make(rng, layout, PLAIN_STYLES + ODD_STYLES)
    before, settings = snapshot("data"), data.settings | _wrong_setting(data, rng)
    flags = [
        f"--{name.replace('_', '-')}={value}"
        for name, value in settings.items()
        if value is not None
    ]
    outcome, words = "no repair advised", ["scan", "data", *flags]
    for _ in range(4):  # the plan, the repair, and the same for whatever that has withheld
        with contextlib.redirect_stdout(output := io.StringIO()):
            assert run(words) in (0, 1, 2)
        advice = re.search("^next: tokshard (repair .*)", output.getvalue(), re.MULTILINE)
        if not advice:
            break
        outcome, words = "declined by the plan", shlex.split(advice[1], comments=True)
    assert snapshot("data") == before, (data.style, data.settings, words)
    return outcome


def _wrong_setting(data, rng):
    vocab, eot = data.settings["vocab"], data.tokenizer.eot
    text = rng.choice(data.texts)
    wrong = {
        "vocab": [
            None,
            vocab - 1,
            vocab - 8,
            vocab - 257,
            int(0.9 * vocab),
            256,
            32000,
            50257,
            10**5,
        ],
        "eot": [None, "none", eot, 0, 1, 2, 5, 13, eot - 1, eot + 1, 50256, rng.choice(text)],
        "bos": [None, eot, 13, text[0]],
        "pad": [None, 0, eot, 13],
        "allow_id": [None, 13, eot],
        "dtype": ["uint8", "int16", "uint16", "int32", "uint32", "int64"],
        "format": FORMATS,
    }
    name = rng.choice([*wrong, "vocab", "eot", "eot", *data.settings])
    return {name: rng.choice(wrong[name])}


def every_document_is_true(layout, seed):
    """After two or three kinds of damage, or else the output says which is not."""
    rng = random.Random(f"true {layout} {seed}")
    data = make_set(rng, layout, PLAIN_STYLES)
    done = damage.inflict(data, rng, damage.IN_TOKENS + damage.IN_STRUCTURE, rng.choice([2, 3]))
    report = _repair(data, rng, allow_loss=True, max_loss=1)
    failing = {each.path for each in report.scan.findings if _casts_doubt(each, data)}
    admitted, truth = _admitted(data, report, failing), set(map(tuple, data.texts))
    runs = [[]]
    for path in data.paths:
        runs.append([]) if path in failing else runs[-1].append(path)
    untrue = [p for paths in runs for p in read_set(data, paths) if tuple(p.text) not in truth]
    hidden = [piece.places for piece in untrue if not piece.places & admitted]
    assert not hidden, (data.style, done, hidden[:2], [shard.changes for shard in report.shards])
    if failing:
        return "a shard is still reported"
    return "a doubt is noted" if untrue else "all true"


def _casts_doubt(finding, data):
    if finding.rule == "missing-index":  # only a note in datatrove, whose index is optional
        return finding.severity != "note" or data.style == "no delimiter"
    if finding.rule == "eot-missing":  # only a note until --eot confirms the delimiter
        return finding.severity != "note" or "confirm with --eot" in finding.advice
    return finding.severity != "note"


def _admitted(data, report, failing):
    """The places that the report casts doubt on."""
    places, paths = set(), [None, *data.paths, None]
    for before, path, after in zip(paths, paths[1:], paths[2:], strict=False):
        notes = " ".join(note for s in report.shards if s.path == path for note in s.notes)
        said = {
            "any document|may be wrongly divided": [(path, "any")],
            "the first document may": [(path, "first")],
            "the last document may": [(path, "last")],
            "the previous shard still ends": [(before, "last")],
            "the next shard still begins|first of the next shard": [(after, "first")],
            "padding now separates": [(path, "last"), (after, "first")],
        }
        places.update(each for words in said if re.search(words, notes) for each in said[words])
        if path in failing and not data.layout.index:
            places |= {(before, "last"), (after, "first")}
    return places


def lossless_is_the_original(layout, seed):
    """The same bytes, whatever one to three kinds of damage have done."""
    rng = random.Random(f"lossless {layout} {seed}")
    data = make_set(rng, layout, (*PLAIN_STYLES, "packed", "padded", "quirks", "capped"))
    original = snapshot("data")
    kinds = (*damage.IN_STRUCTURE, damage.widened)
    kinds += damage.IN_TOKENS if rng.random() < 0.3 or not data.layout.index else ()
    done = damage.inflict(data, rng, kinds, rng.choice([1, 2, 2, 3]))
    damaged, report = snapshot(), _repair(data, rng, allow_loss=False)
    # A fix of the structure does not claim to bring back tokens that were overwritten.
    overwritten = {path for kind, path in done if kind in ("bad_id", "hole", "garbage")}
    now, repaired = snapshot(), [shard for shard in report.shards if shard.changes]
    for shard in repaired:
        assert {change.fix for change in shard.changes} == {"lossless"}
        for file in (each for each in shard.files if now[each] != damaged.get(each)):
            if shard.path not in overwritten or file != shard.path:
                is_same = now[file] == original[file.removeprefix("data/")]
                assert is_same, (data.style, data.settings, done, file, shard.changes)
    return "lossless" if repaired else "no lossless fix"


def _repair(data, rng, **choices):
    settings = data.settings | {"eot": None} if rng.random() < 0.3 else data.settings
    if rng.random() < 0.5:
        choices["fix"] = ["unfinished-document", "bad-lengths", "bad-document-index"]
    return tokshard.repair("data", in_place=True, jobs=1, **settings, **choices)


PROMISES = (healthy_data_is_unchanged, every_document_is_true, lossless_is_the_original)
CASES = [(promise, layout) for promise in PROMISES for layout in LAYOUTS]
_OF_CONTAINERS = (
    healthy_data_is_unchanged,
    container_promises.every_document_is_true,
    container_promises.lossless_is_the_original,
)
CONTAINER_CASES = [(promise, layout) for promise in _OF_CONTAINERS for layout in CONTAINERS]
