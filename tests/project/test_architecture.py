import ast
import graphlib
import json
import re
import struct
import zlib
from pathlib import Path

import pytest
import xxhash

import tokshard
from tests.conftest import ROOT, only, place
from tests.writers import EOT, VOCAB, as_bytes, documents, flat, start_of, write
from tokshard.core.dtypes import UINT16
from tokshard.core.shard import Extent, Shard, Traits
from tokshard.formats import detect
from tokshard.formats.base import Format
from tokshard.storage.files import open_file, reopen
from tokshard.storage.local import File

PACKAGE = ROOT / "tokshard"
LAYERS = [
    ["core"],
    ["reports"],
    ["storage"],
    ["kernels"],
    ["tokens"],
    ["formats"],
    ["workers", "vocab", "trainers"],
    ["dataset"],
    ["config"],
    ["scanner", "text", "labels"],
    ["rules"],
    ["records"],
    ["reading"],
    ["search"],
    ["judge"],
    ["inspect"],
    ["replay"],
    ["write"],
    ["repairs", "conversion"],
    ["places"],
    ["api"],
    ["cli"],
    ["__init__", "__main__"],
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
MODULES = [
    (path.relative_to(PACKAGE), path.relative_to(PACKAGE).parts[0].removesuffix(".py"), node)
    for path in sorted(PACKAGE.rglob("*.py"))
    for node in ast.walk(ast.parse(path.read_text()))
]


def imported(node):
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        return [f"{node.module}.{alias.name}".split(".") for alias in node.names]
    return [alias.name.split(".") for alias in node.names] if isinstance(node, ast.Import) else []


def test_each_layer_imports_only_from_above():
    edges = [
        (path, layer, name[1])
        for path, layer, node in MODULES
        for name in imported(node)
        if name[0] == "tokshard"
    ]
    assert len(edges) > 100
    assert [edge for edge in edges if LEVEL[edge[2]] > LEVEL[edge[1]]] == []


def test_the_manual_lists_the_layers_in_that_order():
    page = (ROOT / "docs/architecture.md").read_text()
    cells = re.findall(r"(?m)^\| (`[^|]*) \|", page.split("## Layers")[1].split("##")[0])
    assert [re.findall(r"`(\w+)(?:/|\.py)`", cell) for cell in cells] == LAYERS[:-1]


def test_no_imports_go_in_a_circle():
    """Also those inside functions, and those for types alone."""

    def name_of(path):
        return ".".join(path.with_suffix("").parts).removesuffix(".__init__")

    graph = {name_of(path): set() for path, _, _ in MODULES}
    for path, _, node in MODULES:
        for name in imported(node):
            modules = (".".join(name[1:stop]) for stop in (None, -1) if name[0] == "tokshard")
            graph[name_of(path)].update([each for each in modules if each in graph][:1])
    assert sum(map(len, graph.values())) > 1000
    graphlib.TopologicalSorter(graph).prepare()


def test_only_the_command_line_prints_or_exits():
    calls = {"print", "exit", "sys.exit", "os._exit", "click.echo"}
    layers = {
        layer
        for _, layer, node in MODULES
        if isinstance(node, ast.Call) and ast.unparse(node.func) in calls
    }
    assert layers == {"cli", "__main__"}


def test_format_names_stay_in_formats():
    layers = {
        layer
        for _, layer, node in MODULES
        if isinstance(node, ast.Constant) and node.value in detect.FORMATS
    }
    assert layers == {"formats", "trainers"}  # a trainer has the name of its format


class TestAFormatOfTwoExtents:
    """`X.bin` is "HALF", a byte count and that many bytes; the rest is in `X.bin.rest` from byte 2.

    It stores each id plus 1, and its cut falls inside a token.
    """

    @pytest.fixture(autouse=True)
    def _register(self, monkeypatch):
        traits = Traits("halves", "end", declares_size=True, documents_cross_files=False)

        def open_halves(file, _):
            with open_file(f"{file.path}.rest") as rest:
                first = Extent(file.state, 8, file.integer(4, 4))
                extents = first, Extent(rest.state, 2, rest.size - 2)
            return Shard(file.path, traits, UINT16, extents=extents, id_bias=1)

        halves = Format(traits, lambda file: file.head.startswith(b"HALF"), open_halves)
        monkeypatch.setattr(detect, "FORMATS", {"halves": halves, **detect.FORMATS})

    def write_halves(self, tokens):
        data = as_bytes(tokens + 1, "uint16")
        write("a.bin.rest", b"--" + data[3001:])
        return write("a.bin", b"HALF" + struct.pack("<i", 3001) + data[:3001])

    def test_scans_and_opens(self):
        docs = documents()
        report = tokshard.scan(self.write_halves(flat(docs)), vocab=VOCAB)
        [shard] = report.shards
        assert (report.findings, shard.format, shard.documents, shard.max_token) == (
            (),
            "halves",
            50,
            EOT,
        )
        with tokshard.open("a.bin", eot=EOT) as opened:
            assert [document.tolist() for document in opened.documents] == docs

    def test_places_name_the_right_file(self):
        docs = documents()
        docs[1][0] = docs[48][0] = VOCAB
        finding = only(tokshard.scan(self.write_halves(flat(docs)), vocab=VOCAB), "out-of-vocab")
        assert [(e.file, e.byte_offset, e.document, e.token) for e in finding.examples] == [
            (None, 8 + 2 * start_of(docs, 1), 1, VOCAB),
            ("a.bin.rest", 2 + 2 * start_of(docs, 48) - 3001, 48, VOCAB),
        ]

    def test_a_run_crosses_the_cut(self):
        tokens = flat(documents(200))
        tokens[500:2548] = 7
        report = tokshard.scan(self.write_halves(tokens), vocab=VOCAB)
        example = only(report, "constant-run", "warning").examples[0]
        assert (example.token_offset, example.length, example.token) == (500, 2048, 7)


class TestACompressedFormat:
    """`X.bin` is "ZLIB", and then its uint16 tokens, deflated."""

    @pytest.fixture(autouse=True)
    def _register(self, monkeypatch):
        traits = Traits("deflated", "end", declares_size=True, documents_cross_files=False)

        class Inflated(File):
            def __init__(self, state):
                with reopen(state) as file:
                    self.data = zlib.decompress(file.read(4, file.size))
                self.state, self.descriptor = state._replace(size=len(self.data)), -1
                self._blocks = {}

            def _read(self, byte_offset, byte_count):
                return self.data[byte_offset : byte_offset + byte_count]

            def close(self):
                pass

        def open_deflated(file, _):
            extent = Extent(file.state, 0, Inflated(file.state).size)
            return Shard(file.path, traits, UINT16, extents=(extent,), decoder=Inflated)

        deflated = Format(traits, lambda file: file.head.startswith(b"ZLIB"), open_deflated)
        monkeypatch.setattr(detect, "FORMATS", {"deflated": deflated, **detect.FORMATS})

    def write_deflated(self, docs):
        return write("a.bin", b"ZLIB" + zlib.compress(as_bytes(flat(docs), "uint16")))

    def test_scans_opens_and_converts(self):
        docs = documents()
        report = tokshard.scan(self.write_deflated(docs), vocab=VOCAB, deep=True)
        assert (report.findings, report.totals.documents) == ((), len(docs))
        tokshard.convert("a.bin", to="megatron", out="out", vocab=VOCAB)
        for path in ("a.bin", "out"):
            with tokshard.open(path, eot=EOT) as opened:
                assert [document.tolist() for document in opened.documents] == docs

    def test_a_place_has_no_byte_offset(self, cli):
        docs = documents()
        docs[7][0] = VOCAB
        finding = only(tokshard.scan(self.write_deflated(docs), vocab=VOCAB), "out-of-vocab")
        assert place(finding.examples[0]) == (start_of(docs, 7), None, 7, VOCAB)
        assert "bad:50257" in cli("show", "a.bin", "--doc", 7, "--vocab", VOCAB).out

    def test_a_manifest_has_the_hashes_of_the_file_itself(self, cli):
        data = Path(self.write_deflated(documents())).read_bytes()
        assert cli("manifest", "a.bin", "--out", "m.json").status == 0
        [file] = json.loads(Path("m.json").read_text())["shards"][0]["files"]
        assert file["blocks"] == [xxhash.xxh3_64_hexdigest(data)]
