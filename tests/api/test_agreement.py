"""Every command, and `tokshard.open`, tells the same story about the same shards.

They agree on the verdict, on the counts and on the number of each document. A generated set also
comes with its true documents, so the commands cannot pass by being wrong together.
"""

import json
import shutil
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import pytest

import tokshard
from tests import format_writers
from tests.conftest import ROOT
from tests.container_cases import CONTAINERS
from tests.container_writers import parts_of
from tests.harm.sets import LAYOUTS, Layout
from tests.make_fixtures import STATED, USUAL
from tests.writers import EOT, flat, words
from tokshard.formats.detect import FORMATS

BAD_ID = 60000
SHARDS, DOCUMENTS = 3, 45
SHORT_DOCUMENTS = {7: 10, 22: 8, 37: 9}  # one well inside each shard, with its length

ONLY_FOR_SCAN = {"quick", "deep", "val", "strict", "manifest", "report"}
NOT_FOR_CONVERT = {"max_len", "run_dir", "data_cache", "split"}
FOR_CONVERTS_OUTPUT = {"trainer", "min_shard_tokens"}
WARNINGS_THAT_STOP_CONVERT = {"wrong-width", "eot-mismatch", "not-token-data", "bad-document-index"}
STRUCTURE_RULES = {
    *("empty-shard", "not-token-data", "bad-magic", "truncated", "trailing-data"),
    *("unfinished-header", "wrong-width", "missing-index", "missing-data", "bad-index"),
    *("bad-pointers", "bad-lengths", "bad-document-index", "bad-sidecar", "bad-checksum"),
}
INDEXED_FORMATS = {"megatron", "fairseq", "tntidx", "datatrove", "olmo"} | {
    each.format for each in CONTAINERS.values()
}


class TrueShard(NamedTuple):
    tokens: list[int]
    spans: list[tuple[int, int]]  # of the documents that have a number in this shard
    counted: int  # by scan

    def number_at(self, offset):
        return next((n for n, span in enumerate(self.spans) if offset in range(*span)), None)


@dataclass
class Case:
    """Its files lie in the working folder."""

    paths: list[str]
    settings: dict
    # The rest is known only of a generated set.
    format: str | None = None
    errors: set[str] = field(default_factory=set)
    shards: dict[str, TrueShard] = field(default_factory=dict)
    texts: list[list[int]] | None = None  # what convert must write, without delimiters


def fixture(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    settings = STATED.get(folder.name, USUAL)
    # Not every command looks for a benchmark.
    return Case(["."], {key: each for key, each in settings.items() if key != "benchmark"})


def _write_sentences(path, rows, dtype):
    LAYOUTS["megatron"].write(path, [[doc[:3], doc[3:]] for [doc] in rows], dtype)


def _write_tntidx(path, rows, _, *, with_documents):
    starts = range(len(rows) + 1) if with_documents else None
    format_writers.write_tntidx(path, [doc for [doc] in rows], starts)


def _write_litpkds(path, tokens, _):
    format_writers.write_litpkds(path, tokens)


WRITERS = LAYOUTS | {
    "litpkds": LAYOUTS["litpkds"]._replace(write=_write_litpkds),
    "sentences": LAYOUTS["megatron"]._replace(write=_write_sentences),
    "tntidx": Layout("tntidx", "t{}.bin", partial(_write_tntidx, with_documents=True), 0, ".idx"),
    "tntidx of fairseq": Layout(
        "tntidx", "t{}.bin", partial(_write_tntidx, with_documents=False), 0, ".idx"
    ),
}


def true_documents(opens):
    """Their total divides evenly among the shards."""
    lengths = [SHORT_DOCUMENTS.get(n, 30 + n * 7 % 23) for n in range(DOCUMENTS)]
    lengths[-1] += -sum(lengths) % SHARDS
    texts = [words(length - 1, seed=n).tolist() for n, length in enumerate(lengths)]
    return [[EOT, *text] if opens else [*text, EOT] for text in texts]


def generated(name, *, opens=None, cuts=None, bad=None, alone=False):
    """`cuts` and `bad` say where the shards are cut, and where the bad ids are."""
    layout = WRITERS[name]
    opens = layout.opens if opens is None else opens
    docs = true_documents(opens)
    starts = [0, *accumulate(map(len, docs))]
    tokens, size = flat(docs).tolist(), starts[-1] // SHARDS
    if cuts == "beside a delimiter":  # so that the middle shard, by itself, suggests the wrong side
        size = (starts[32] + 1) // 2 if opens else starts[16] - 1
    edges = [0, size, 2 * size, len(tokens)] if cuts else starts[:: DOCUMENTS // SHARDS]
    assert not (cuts and {*edges[1:-1]} & {*starts})
    assert cuts != "beside a delimiter" or tokens[2 * size - 1 if opens else size] == EOT
    places = {
        None: [],
        "in the shortest": [starts[n] + 4 for n in SHORT_DOCUMENTS],
        "at the cuts": [edges[1] + 1, edges[2] - 3],
    }
    for place in places[bad]:
        assert tokens[place] != EOT
        tokens[place] = BAD_ID

    shards = {}
    for number, (first, stop) in enumerate(pairwise(edges)):
        path, own = layout.name.format(number), tokens[first:stop]
        inner = [start - first for start in starts if first <= start <= stop]
        # A head has no number where the delimiter comes first. A tail always has one.
        spans = [*pairwise(sorted({*inner, len(own), *([] if opens else [0])}))]
        rows = [[own[start:end]] for start, end in spans]
        layout.write(path, rows if layout.index else flat([own]), "uint16")
        shards[path] = TrueShard(own, spans, own.count(EOT))
    if alone:
        shards = dict([[*shards.items()][1]])
    first, stop = edges[1:3] if alone else (0, len(tokens))
    pieces = pairwise(sorted({first, stop, *(s for s in starts if first < s < stop)}))
    texts = [[token for token in tokens[start:end] if token != EOT] for start, end in pieces]
    errors = {"out-of-vocab"} if bad else set()
    return Case([*shards] if alone else ["."], USUAL, layout.format, errors, shards, texts)


def contained(name, *, bad=None):
    """A set whose files are written together, with the list of them."""
    docs, container = true_documents(False), CONTAINERS[name]
    for number in SHORT_DOCUMENTS if bad else ():
        docs[number][4] = BAD_ID
    shards = {}
    for path, rows in zip(container.make(docs, ".", SHARDS), parts_of(docs, SHARDS), strict=True):
        spans = [*pairwise([0, *accumulate(map(len, rows))])]
        shards[Path(path).name] = TrueShard(flat(rows).tolist(), spans, len(rows))
    errors, texts = {"out-of-vocab"} if bad else set(), [doc[:-1] for doc in docs]
    return Case(["."], USUAL, container.format, errors, shards, texts)


def evaluation(*, bad=None):
    """scan counts the examples as documents, but no command gives them numbers or lengths."""
    examples = [[words(5 + n, 5 * n + k).tolist() for k in range(5)] for n in range(12)]
    if bad:
        examples[7][2][1] = BAD_ID
    format_writers.write_eval("hellaswag_val.bin", examples)
    shards = {"hellaswag_val.bin": TrueShard(flat(map(flat, examples)).tolist(), [], len(examples))}
    return Case(["."], USUAL, "llmc-eval", {"out-of-vocab"} if bad else set(), shards)


def olmo_without_its_last_tokens():
    *_, last = generated("olmo").shards
    Path(last).unlink()
    return Case(["."], USUAL, errors={"missing-data"})


def configured(name, error, **settings):
    case = generated(name)
    case.settings = USUAL | settings
    case.errors = {error} if error else set()
    return case


def cases():
    for folder in sorted(filter(Path.is_dir, ROOT.glob("fixtures/*/*"))):
        yield f"{folder.parent.name}/{folder.name}", partial(fixture, folder)
    for bad in (None, "in the shortest"):
        state = "bad ids" if bad else "healthy"
        yield f"llmc-eval, {state}", partial(evaluation, bad=bad)
        for name in WRITERS:
            cuts = "in documents" if name == "litpkds" else None
            yield f"{name}, {state}", partial(generated, name, cuts=cuts, bad=bad)
        for name in CONTAINERS:
            yield f"{name}, {state}", partial(contained, name, bad=bad)
    covered = {each.format for each in (*WRITERS.values(), *CONTAINERS.values())}
    for name in sorted({*FORMATS} - {"llmc-eval", *covered}):
        yield name, partial(pytest.fail, f"no set is generated in the format {name}")
    for name in ("llmc", "npy", "raw"):
        for side in ("first", "last"):
            for part in ("series", "middle shard"):
                series = partial(generated, name, opens=side == "first", alone=part != "series")
                title = f"{name} {part}, delimiter {side}"
                yield title, partial(series, cuts="in documents")
                yield f"{title}, cut beside it", partial(series, cuts="beside a delimiter")
                for bad in ("in the shortest", "at the cuts"):
                    yield f"{title}, bad ids {bad}", partial(series, cuts="in documents", bad=bad)
    yield "olmo without its last .npy", olmo_without_its_last_tokens
    for key, wrong, right in (
        ("expect_shards", SHARDS + 1, SHARDS),
        ("expect_tokens", "1M", len(flat(true_documents(True)))),
    ):
        yield f"{key} missed", partial(configured, "llmc", "unexpected-total", **{key: wrong})
        yield f"{key} met", partial(configured, "llmc", None, **{key: right})
    yield (
        "scan's own keys",
        partial(configured, "llmc", None, quick=True, strict=True, val="*2.bin"),
    )


class Commands:
    """Runs them on one case, with its settings in a config file."""

    def __init__(self, cli, case):
        self.cli, self.case = cli, case
        self.scan_status, self.scan = self.run("scan", without=ONLY_FOR_SCAN)
        self.shards = {
            shard["path"]: shard for shard in self.scan["shards"] if shard["status"] != "skipped"
        }
        self.stats_status, self.stats = self.run("stats")
        self.repair_status, self.repair = self.run("repair", "--allow-loss")

    def run(self, command, *flags, paths=None, without=()):
        settings = {key: value for key, value in self.case.settings.items() if key not in without}
        lines = (
            f"{key.replace('_', '-')} = {json.dumps(each)}\n" for key, each in settings.items()
        )
        Path("tokshard.toml").write_text("".join(lines))
        status, out, err = self.cli(command, *(paths or self.case.paths), *flags, "--json")
        assert "Traceback" not in err, err
        return status, json.loads(out) if out else err

    def show(self, path, *place):
        """The excerpt's only part with its ids, or None if `show` refuses."""
        status, shown = self.run("show", *place, paths=[path])
        if status:
            return None
        [excerpt] = shown["excerpts"]
        [part] = excerpt["parts"]
        return part | {"ids": excerpt["ids"]}

    def open(self, path):
        """It takes no tokenizer, so it is told the delimiter that scan had from one."""
        eot = self.shards[path]["eot"]
        return tokshard.open(path, eot=self.case.settings.get("eot", eot and eot["id"]))

    def is_broken(self, path):
        return any(
            rule in STRUCTURE_RULES and (severity, where) == ("error", path)
            for rule, severity, where in findings(self.scan)
        )

    def numbered_documents(self, path):
        shard = self.shards[path]
        return 0 if shard["format"] == "llmc-eval" else shard["documents"] or 0

    def true_shard(self, path):
        return self.case.shards.get(Path(path).name)


def findings(report):
    return [(each["rule"], each["severity"], each["path"]) for each in report["findings"]]


def counts(report):
    shards = [(each["path"], each["tokens"], each["documents"]) for each in report["shards"]]
    return report["totals"], shards


def check_scan_against_the_truth(commands):
    case, scan = commands.case, commands.scan
    if case.format or case.errors:
        assert {rule for rule, severity, _ in findings(scan) if severity == "error"} == case.errors
        assert commands.scan_status == bool(case.errors)
    if case.shards:
        assert {
            Path(path).name: (shard["format"], shard["tokens"], shard["documents"])
            for path, shard in commands.shards.items()
        } == {
            path: (case.format, len(shard.tokens), shard.counted)
            for path, shard in case.shards.items()
        }
        assert [
            (Path(finding["path"]).name, example["token_offset"], example["document"])
            for finding in scan["findings"]
            if finding["rule"] == "out-of-vocab"
            for example in finding["examples"]
        ] == [(path, at, shard.number_at(at)) for path, shard, at in bad_ids(case)]


def bad_ids(case):
    for path, shard in case.shards.items():
        yield from ((path, shard, at) for at, token in enumerate(shard.tokens) if token == BAD_ID)


def check_stats(commands):
    check_same_verdict(commands, commands.stats_status, commands.stats)
    lengths, case = commands.stats["documents"], commands.case
    if not any(map(commands.is_broken, commands.shards)):
        counted = sum(map(commands.numbered_documents, commands.shards))
        assert (lengths["count"] if lengths else 0) == counted
    if case.texts:
        # The pieces at the ends of a lone shard may be shorter still.
        listed = {(Path(s["path"]).name, s["document"], s["tokens"]) for s in lengths["shortest"]}
        assert listed >= {
            (path, number, stop - start)
            for path, shard in case.shards.items()
            for number, (start, stop) in enumerate(shard.spans)
            if stop - start in SHORT_DOCUMENTS.values() and 0 < number < len(shard.spans) - 1
        }


def check_manifest(commands):
    status, report = commands.run("manifest", "--out", "../manifest.json")
    check_same_verdict(commands, status, report)
    assert Path("../manifest.json").exists() == (status == 0)
    if status == 0:
        recorded = json.loads(Path("../manifest.json").read_text())["shards"]
        assert [(Path(s["path"]).name, s["tokens"], s["documents"]) for s in recorded] == [
            (Path(path).name, s["tokens"], s["documents"]) for path, s in commands.shards.items()
        ]


def check_repair(commands):
    check_same_verdict(commands, commands.repair_status, commands.repair["scan"])
    plans = {Path(shard["path"]).name: shard for shard in commands.repair["shards"]}
    for path, shard, at in bad_ids(commands.case):
        if commands.case.format in ("tntidx", "llmc-eval"):  # tokshard cannot write these
            assert plans[path]["declined"]
            continue
        number = shard.number_at(at)
        start, stop = (0, shard.spans[0][0]) if number is None else shard.spans[number]
        drops = [(d["document"], d["token_offset"], d["tokens"]) for d in plans[path]["drops"]]
        if len(commands.shards) == 1:
            # The rest of a piece stays in a shard that is not named, so its delimiter stays too.
            start += stop == len(shard.tokens) and shard.tokens[start] == EOT
            stop -= start == 0 and shard.tokens[stop - 1] == EOT
        assert (number, start, stop - start) in drops


def check_same_verdict(commands, status, report):
    assert (status, findings(report)) == (commands.scan_status, findings(commands.scan))
    assert counts(report) == counts(commands.scan)


def check_convert(commands):
    case = commands.case
    _, scan = commands.run("scan", without=ONLY_FOR_SCAN | NOT_FOR_CONVERT | FOR_CONVERTS_OUTPUT)
    status, report = commands.run("convert", "--to", "megatron", "--out", "../converted")
    assert Path("../converted").exists() == (status == 0)
    causes = [
        rule
        for rule, severity, _ in findings(scan)
        if severity == "error" or (severity == "warning" and rule in WARNINGS_THAT_STOP_CONVERT)
    ]
    if scan["totals"]["tokens"] < case.settings.get("min_shard_tokens", 0):
        causes.append("too-small")
    if causes:
        assert status == 1, f"scan finds {causes}, and convert says {report}"
        assert any(rule in report for rule in causes), report
        return
    if status == 2 and cannot_be_written(commands):
        return
    assert status == 0, report

    # A fragment gets a delimiter, and becomes a document.
    totals, fragments = scan["totals"], report["fragments"]
    assert report["documents"] == totals["documents"] + fragments
    assert report["tokens"] == totals["tokens"] + fragments
    written = []
    for shard in report["shards"]:
        with tokshard.open(shard["path"]) as opened:
            written += [doc.tolist() for doc in opened.documents]
    assert (len(written), sum(map(len, written))) == (report["documents"], report["tokens"])
    if case.texts:
        assert written == [[*text, EOT] for text in case.texts]


def cannot_be_written(commands):
    return any(
        shard["format"] == "llmc-eval"
        or Path(f"{path}.loss").exists()
        or (shard["format"] not in INDEXED_FORMATS and not shard["documents"])
        for path, shard in commands.shards.items()
    )


def check_open(commands):
    for path, shard in commands.shards.items():
        if commands.is_broken(path):
            with pytest.raises(tokshard.TokshardError), commands.open(path) as opened:
                list(opened.documents)
            continue
        with commands.open(path) as opened:
            assert (opened.format, opened.dtype) == (shard["format"], shard["dtype"])
            assert len(opened.tokens) == shard["tokens"]
            true = commands.true_shard(path)
            assert not true or opened.tokens.tolist() == true.tokens
            if not commands.numbered_documents(path):
                continue
            docs = [doc.tolist() for doc in opened.documents]
        if true:
            assert docs == [true.tokens[start:stop] for start, stop in true.spans]
        eot = shard["eot"]
        is_closed_by_delimiters = (
            shard["format"] not in INDEXED_FORMATS and eot and eot["position"] == "end"
        )
        has_tail = bool(is_closed_by_delimiters and docs[-1][-1] != eot["id"])
        assert len(docs) == shard["documents"] + has_tail


def check_show(commands):
    """At both ends of each shard, and wherever another command names a document."""
    for path, shard in commands.shards.items():
        if commands.is_broken(path):
            continue
        with commands.open(path) as opened:
            tokens = opened.tokens.tolist()
            assert commands.show(path, "--at", 0, "--context", len(tokens))["ids"] == tokens
            if not commands.numbered_documents(path):
                assert commands.show(path, "--doc", 1) is None
                continue
            docs = [doc.tolist() for doc in opened.documents]
        places = [*named_places(commands, path)]
        shortest = {
            each["document"]: each["tokens"]
            for each in (commands.stats["documents"] or {}).get("shortest", ())
            if each["path"] == path
        }
        last, spans = len(docs) - 1, {}
        for number in {0, last, *shortest, *(number for _, number in places)} - {None}:
            part = commands.show(path, "--doc", number)
            assert part, f"show finds no document {number} in {path}"
            assert (part["document"], part["ids"]) == (number, docs[number])
            spans[number] = span = range(
                part["token_offset"], part["token_offset"] + part["tokens"]
            )
            assert tokens[span.start : span.stop] == docs[number]
        assert commands.show(path, "--doc", last + 1) is None
        for number, length in shortest.items():
            # stats counts the whole of a document that lies in two shards.
            assert len(docs[number]) == length or (
                number in (0, last) and len(docs[number]) < length
            )
        for offset, number in places:
            assert offset < spans[0].start if number is None else offset in spans[number]
        for offset, number in {(spans[last].start, last), *places}:
            part = commands.show(path, "--at", offset, "--context", 0)
            assert part["ids"] == [tokens[offset]]
            assert part["document"] == (number if shard["format"] in INDEXED_FORMATS else None)


def named_places(commands, path):
    """The token offsets in scan's findings and in repair's drops, each with its document."""
    examples = (f["examples"] for f in commands.scan["findings"] if f["path"] == path)
    drops = (shard["drops"] for shard in commands.repair["shards"] if shard["path"] == path)
    for group in (*examples, *drops):
        for place in group:
            if place["token_offset"] is not None:
                yield place["token_offset"], place["document"]


CASES = dict(cases())
CHECKS = (
    *(check_scan_against_the_truth, check_stats, check_manifest, check_repair),
    *(check_convert, check_open, check_show),
)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_commands_agree(name, cli, monkeypatch):
    Path("data").mkdir()
    monkeypatch.chdir("data")
    commands = Commands(cli, CASES[name]())
    for check in CHECKS:
        check(commands)
