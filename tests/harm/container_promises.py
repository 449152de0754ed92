"""The promises about damage, for containers. Their loaders hold each inventory to its files."""

import json
import random
import re
from typing import NamedTuple

import tokshard
from tests.container_sets import CONTAINERS, Container
from tests.container_writers import parts_of
from tests.harm import container_damage as damage
from tests.harm import sets
from tests.harm.damage import _try
from tests.readers import snapshot
from tests.writers import write

_RENEWED = ("updated_at", "_fingerprint")  # on purpose, so that no loader's cache is used again


class Set(NamedTuple):
    name: str
    layout: Container
    tokenizer: sets.Tokenizer
    style: str
    texts: list[list[int]]
    parts: list[list[list[int]]]  # the documents of each shard
    paths: list[str]
    settings: dict


def make_set(rng, name, styles):
    tokenizer, container = rng.choice(sets.TOKENIZERS), CONTAINERS[name]
    style = rng.choice([each for each in styles if each != "sentences"])
    texts, settings = sets._texts(rng, tokenizer), {"vocab": tokenizer.vocab, "eot": tokenizer.eot}
    rows = sets._rows(rng, texts, sets.LAYOUTS["olmo"], style, tokenizer, settings, _type_of(name))
    parts = parts_of([doc for [doc] in rows], rng.choice([1, 2, 2, 3]))
    paths = container.make("data", parts)
    return Set(name, container, tokenizer, style, texts, parts, paths, settings)


def _type_of(name):
    return "uint32" if name == "olmo-masked" else "int32"


def _inflict(data, rng, kinds, count):
    """Each kind once, and most in one shard. Returns the kinds, and their shards."""
    healthy, usable = snapshot("data"), []
    for kind in kinds:
        usable += [kind] * _try(kind, data, data.paths[0], random.Random(0))
        for name, content in healthy.items():
            write(f"data/{name}", content)
    done, usual = [], rng.choice(data.paths)
    for kind in sorted(rng.sample(usable, min(count, len(usable))), key=damage.KINDS.index):
        path = rng.choice(data.paths) if rng.random() < 0.25 else usual
        earlier = {each for each, at in done if at == path}
        # Junk that fills up a cut passes for ids, and a place is found by its intact ids.
        hides = (kind is damage.surplus and damage.cut_short in earlier) or (
            kind in damage.OVERWRITING and earlier
        )
        if not hides and _try(kind, data, path, rng):
            done.append((kind, path))
    return done


def _repair(data, rng, **choices):
    """None if it is refused."""
    choices |= {"fix": ["bad-index"]} if rng.random() < 0.5 else {}
    choices |= {"dtype": "int32"} if data.layout.format == "litdata" and rng.random() < 0.7 else {}
    try:
        return tokshard.repair("data", in_place=True, jobs=1, **data.settings, **choices)
    except tokshard.TokshardError as refusal:
        if "a column that the scan does not read" in str(refusal):
            return None
        raise


def every_document_is_true(layout, seed):
    """With all its columns and in its place, or else the output says which is not."""
    rng = random.Random(f"true {layout} {seed}")
    data = make_set(rng, layout, sets.PLAIN_STYLES)
    done = _inflict(data, rng, damage.KINDS, rng.choice([1, 2, 2, 3]))
    case = data.style, [(kind.__name__, path) for kind, path in done]
    damaged, report = snapshot("data"), _repair(data, rng, allow_loss=True, max_loss=1)
    outcome = _outcome(data, report, done, case) if report else "refused"
    tokshard.undo("data")
    assert snapshot("data") == damaged, case
    return outcome


def _outcome(data, report, done, case):
    again = tokshard.scan("data", jobs=1, **data.settings)
    assert again.ok == report.scan.ok, (case, again.findings, report.scan.findings)
    if any(finding.severity != "note" for finding in again.findings):
        return "a shard is still reported"
    rows, true_rows = data.layout.load("data"), [*map(data.layout.rows, data.parts)]
    numbers = {_key(row): n for n, row in enumerate(row for own in true_rows for row in own)}
    kept = [numbers[text] for text in map(_key, rows) if text in numbers]
    assert kept == sorted({*kept}), case
    harmed = {path for kind, path in done if kind not in damage.IN_INVENTORIES}
    for path, own in zip(data.paths, true_rows, strict=True):
        assert path in harmed or {numbers[_key(row)] for row in own} <= {*kept}, case
    if len(kept) == len(rows):
        return "all true"
    notes = [note for shard in report.shards if shard.path in harmed for note in shard.notes]
    is_admitted = any(re.search("any document|may be wrongly divided", note) for note in notes)
    assert is_admitted, (case, [(shard.changes, shard.notes) for shard in report.shards])
    return "a doubt is noted"


def _key(row):
    return json.dumps(row, sort_keys=True)


def lossless_is_the_original(layout, seed):
    """The same bytes in a shard, and the same JSON in an inventory."""
    rng = random.Random(f"lossless {layout} {seed}")
    data = make_set(rng, layout, (*sets.PLAIN_STYLES, "packed", "quirks", "capped"))
    original = snapshot()
    kinds = [kind for kind in damage.KINDS if kind not in damage.OVERWRITING]
    done = _inflict(data, rng, kinds, rng.choice([1, 1, 2]))
    damaged, report = snapshot(), _repair(data, rng, allow_loss=False)
    changes = [change for shard in report.shards for change in shard.changes]
    assert {change.fix for change in changes} <= {"lossless"}
    case = data.style, [(kind.__name__, path) for kind, path in done], changes
    is_all_fixed = not any(finding.severity != "note" for finding in report.scan.findings)
    for file, content in snapshot().items():
        if content != damaged.get(file) and not file.endswith(".json"):
            assert content == original[file], (case, file)
        elif content != damaged.get(file) and is_all_fixed:
            assert _lasting(content) == _lasting(original[file]), (case, file)
    return "lossless" if changes else "no lossless fix"


def _lasting(inventory):
    return {key: value for key, value in json.loads(inventory).items() if key not in _RENEWED}
