"""Files of other programs: none is read as raw tokens, repaired, or passed over in silence."""

import gzip
import io
import json
import pickle
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokshard
from tests.conftest import only, rules_of
from tests.container_writers import chunk_bytes
from tests.format_writers import ends_of, read_table, write_npy, write_table
from tests.readers import read_raw, snapshot
from tests.writers import (
    EOT,
    VOCAB,
    append,
    as_bytes,
    cut,
    documents,
    flat,
    patch,
    words,
    write,
    write_llmc,
    write_megatron,
    write_raw,
)

DOCS = documents(200)
DATA = as_bytes(flat(DOCS), "uint16")
NOISE = np.random.default_rng(0).bytes(20_001)
WEIGHTS = np.random.default_rng(0).normal(0, 0.02, 9000)
EVERYTHING = {"allow_loss": True, "max_loss": 1, "fix": "unfinished-document", "in_place": True}


def parquet(**columns):
    pq.write_table(pa.table(columns), saved := io.BytesIO())
    return saved.getvalue()


def arrow(**columns):
    table, saved = pa.table(columns), io.BytesIO()
    with pa.ipc.new_stream(saved, table.schema) as writer:
        writer.write_table(table)
    return saved.getvalue()


def chunk(*leaves):
    """Each item has the length of each leaf before them, as litdata's default loader needs."""
    items = [[as_bytes(doc, "uint16"), *leaves] for doc in DOCS]
    return chunk_bytes([as_bytes([*map(len, item)], "uint32") + b"".join(item) for item in items])


def pbin():
    spans = [
        (2 * (end - len(doc)), 2 * len(doc)) for doc, end in zip(DOCS, ends_of(DOCS), strict=True)
    ]
    return struct.pack("<QI", len(DATA), 2) + DATA + pickle.dumps(spans)


def llama2c_tokenizer():
    pieces = [b"%d" % number for number in range(2000)]
    records = (struct.pack("<fi", -n, len(piece)) + piece for n, piece in enumerate(pieces))
    return struct.pack("<i", 4) + b"".join(records)


def safetensors(name):
    header = json.dumps({name: {"dtype": "U16", "shape": [len(DATA) // 2]}}).encode()
    return struct.pack("<Q", len(header)) + header + DATA


def npz(array):
    np.savez(saved := io.BytesIO(), array)
    return saved.getvalue()


WITH_TOKENS = {
    "rows.parquet": ("Parquet", parquet(words=DOCS)),
    "rows.arrow": ("Arrow", arrow(words=DOCS)),
    "chunk-0-0.bin": ("litdata pytree", chunk(bytes(8))),
    "chunk-0-1.bin": ("litdata pytree", chunk(bytes(8))[:9001]),
    "chunk-0-2.bin": ("litdata pytree", b"LDFZ01\0\0" + NOISE),
    "internlm.bin": ("InternLM", b"".join(b'{"tokens": %a}\n' % doc for doc in DOCS)),
    "train.pbin": ("modalities", pbin()),
    "unfinished.pbin": ("modalities", struct.pack("<QI", 0, 2) + DATA),
    "pbin.bin": ("modalities", pbin()),
    "train.bin.gz": ("compressed", gzip.compress(DATA)),
    "ids/.zarray": ("zarr", b'{"dtype": "<u2", "zarr_format": 2}'),
    "ids/zarr.json": ("zarr", b'{"data_type": "int32", "zarr_format": 3}'),
    "train.safetensors": ("safetensors", safetensors("input_ids")),
    "train.npz": ("NumPy archive", npz(flat(DOCS))),
    "tokens.bin": ("safetensors", safetensors("input_ids")),
}
WITHOUT_TOKENS = {
    "source.parquet": ("Parquet file with no column", parquet(token_count=[7], text=["a"])),
    "source.arrow": ("Arrow file with no column", arrow(text=["a"])),
    "tokenizer.bin": ("llama2.c's tokenizer", llama2c_tokenizer()),
    "model.bin": ("safetensors", safetensors("wte.weight")),
    "weights.npz": ("NumPy archive", npz(WEIGHTS)),
    "gguf.bin": ("GGUF", b"GGUF\3\0\0\0" + NOISE),
    "val.bin.gz": ("copy of the file beside it", gzip.compress(DATA)),
}


@pytest.mark.parametrize("name", WITH_TOKENS | WITHOUT_TOKENS)
def test_a_known_kind_is_named_and_never_touched(name, cli):
    kind, content = (WITH_TOKENS | WITHOUT_TOKENS)[name]
    write(f"d/{name}", content), write_raw("d/val.bin", flat(DOCS))
    before, holds_tokens = snapshot(), name in WITH_TOKENS
    report = tokshard.scan("d", vocab=VOCAB)
    [skipped] = [shard for shard in report.shards if shard.status == "skipped"]
    assert (report.ok, report.findings, kind in skipped.reason) == (True, (), True)
    strict = cli("scan", "d", "--vocab", VOCAB, "--strict")
    assert strict.status == holds_tokens
    assert ("1 file of token data was not checked" in strict.out.splitlines()[-1]) == holds_tokens
    tokshard.repair("d", vocab=VOCAB, **EVERYTHING)
    tokshard.repair("d", vocab=VOCAB, format="raw", **EVERYTHING)
    assert snapshot() == before


@pytest.mark.parametrize("name", WITH_TOKENS)
def test_a_folder_of_it_names_the_format(name, cli):
    kind, content = WITH_TOKENS[name]
    write(f"d/{name}", content)
    result = cli("scan", "d", "--vocab", VOCAB)
    assert (result.status, kind in result.out, "mounted" in result.out) == (2, True, False)


PLAIN_CHUNK = chunk_bytes([as_bytes(doc, "uint16") for doc in DOCS])
BEYOND_REPAIR = {
    "cut_parquet.bin": ("parquet", parquet(input_ids=DOCS)[:9000]),
    "cut_arrow.bin": ("arrow", arrow(input_ids=DOCS)[:9000]),
    "chunk-0-1.bin": ("litdata", PLAIN_CHUNK[:9001]),
    "chunk-0-2.bin": ("litdata", PLAIN_CHUNK[:50]),
    "chunk-0-3.zstd.bin": ("litdata", b"\x28\xb5\x2f\xfd" + NOISE),
    "mosaic.bin": ("mds", chunk_bytes([DATA], b'{"column_encodings": []}')[:9001]),
    "shard.00000.mds.zstd": ("mds", b"\x28\xb5\x2f\xfd" + NOISE),
}


@pytest.mark.parametrize("name", BEYOND_REPAIR)
def test_a_damaged_container_is_an_error_and_is_never_repaired_as_raw_tokens(name):
    format, content = BEYOND_REPAIR[name]
    write(f"d/{name}", content), write_raw("d/val.bin", flat(DOCS))
    before, report = snapshot(), tokshard.scan("d", vocab=VOCAB)
    assert [(each.format, each.status) for each in report.shards] == [
        (format, "error"),
        ("raw", "ok"),
    ]
    tokshard.repair("d", vocab=VOCAB, **EVERYTHING)
    tokshard.repair("d", vocab=VOCAB, format="raw", **EVERYTHING)
    assert snapshot() == before


@pytest.mark.parametrize(
    "content",
    [parquet(tokens=DOCS), arrow(input_ids=DOCS), PLAIN_CHUNK],
    ids=["parquet", "arrow", "litdata"],
)
def test_a_whole_container_is_never_repaired_as_raw_tokens(content):
    write("a.bin", content)
    tokshard.repair("a.bin", vocab=1000, format="raw", **EVERYTHING)
    assert snapshot() == {"a.bin": content}


def test_only_an_empty_folder_may_be_unmounted(cli):
    write("d/deep/a.tfrecord", NOISE), write("empty/.keep", b"")
    unknown, empty = (cli("scan", folder).out for folder in ("d", "empty"))
    assert (".tfrecord" in unknown, "mounted" in unknown, "mounted" in empty) == (True, False, True)


def test_the_other_commands_say_what_they_pass_over(cli):
    write("d/rows.pbin", pbin()), write_raw("d/val.bin", flat(DOCS))
    for words_ in (
        ["repair"],
        ["stats"],
        ["manifest", "--out", "m"],
        ["convert", "--to=npy", "--out=o"],
    ):
        assert "d/rows.pbin" in cli(*words_, "d", "--vocab", VOCAB).out


UNKNOWN = {
    "random bytes": NOISE,
    "random bytes, deflated": zlib.compress(DATA * 3 + NOISE),
    "floating-point": WEIGHTS.astype("<f4").tobytes(),
    "floating-point, half": WEIGHTS.astype("<f2").tobytes(),
    "floating-point, bfloat16": WEIGHTS.astype("<f4").view("<u2")[1::2].tobytes(),
    "offsets": np.cumsum(words(3000, below=900)).tobytes(),
    "records": b"".join(
        struct.pack("<IIH", n, 7, token) for n, token in enumerate(words(900, below=2**16))
    ),
}


@pytest.mark.parametrize("vocab", [VOCAB, None])
@pytest.mark.parametrize("name", ["a.bin", "a_text_document.bin", "a.npy", "a.ds"])
@pytest.mark.parametrize("kind", UNKNOWN)
def test_an_unknown_kind_is_not_token_data(kind, name, vocab):
    write(name, UNKNOWN[kind])
    finding = only(tokshard.repair(".", vocab=vocab, eot=7, **EVERYTHING).scan, "not-token-data")
    assert (kind.split(",")[0] in finding.message, "--format raw" in finding.advice) == (True, True)
    assert snapshot() == {name: UNKNOWN[kind]}


CONTAINERS = {
    "magic": b"TOK\xff\1\0\0\0" + DATA,
    "count": struct.pack("<Q", len(DATA)) + DATA + b"\1",
    "32-bit count": struct.pack("<I", len(DATA) // 2 - 3) + DATA[:-6],
    "JSON header": b'{"dtype": "uint16", "documents": 200, "v": 1.0}\n' + DATA[:-6],
    "table of offsets": DATA + as_bytes(ends_of(DOCS), "uint64"),
    "compressed footer": DATA + NOISE[:600],
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_tokens_between_an_unknown_header_and_footer_need_the_format_stated(kind):
    write("a.bin", CONTAINERS[kind])
    report = tokshard.repair(".", vocab=VOCAB, **EVERYTHING).scan
    assert ("not-token-data", "warning") in rules_of(report)
    assert {finding.fix for finding in report.findings} == {"none"}
    assert snapshot() == {"a.bin": CONTAINERS[kind]}
    assert tokshard.repair(".", vocab=VOCAB, format="raw", **EVERYTHING).ok
    assert snapshot() != {"a.bin": CONTAINERS[kind]}


def zipfian(size, count=9000):
    return (size ** np.random.default_rng(0).random(count)).astype(int) - 1


LOOK_ALIKES = {
    "the whole type": ((1 + zipfian(65535)) * 40503 % 65536, {}),
    "even use of the whole type, as stated": (words(9000, below=65536), {"vocab": 65536}),
    "interleaved codebooks": (words(9600, below=1024) + np.arange(9600) % 32 * 1024, {}),
    "counting": (np.arange(9000), {}),
    "characters": ([5, 0, 0, *zipfian(65)], {"vocab": 65}),
    "rows padded with 0": (flat([*doc[:9], 0, 0, 0] for doc in DOCS * 4), {}),
    "an empty first text": ([9, 0, 0, *words(9000), 0], {"vocab": 50277, "eot": 0}),
    "a Parquet magic": ([16720, 12626, *flat(DOCS)], {"vocab": VOCAB}),
}


@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_unusual_tokens_are_tokens(kind):
    tokens, stated = LOOK_ALIKES[kind]
    report = tokshard.scan(write_raw("a.bin", tokens), strict=False, **stated)
    assert (report.totals.tokens, report.shards[0].status) == (len(tokens), "ok")


def test_a_mask_of_odd_length_keeps_its_last_byte():
    mask = write_raw("train_mask.bin", words(9001) % 2, "uint8").read_bytes()
    [shard] = tokshard.repair(".", vocab=VOCAB, **EVERYTHING).shards
    assert ("--dtype uint8" in shard.declined[0].reason, *snapshot().values()) == (True, mask)


def test_a_burst_of_garbage_is_still_damage():
    patch(write_raw("a.bin", flat(DOCS)), len(DATA) // 2, NOISE[:2048])
    assert tokshard.repair(".", vocab=VOCAB, **EVERYTHING).scan.findings == ()
    assert 150 < read_raw("a.bin").count(EOT) < 200


@pytest.mark.parametrize("write_shard", [write_llmc, write_npy, None])
def test_a_wrong_format_costs_no_header_or_index(write_shard):
    tokens = [*flat(DOCS), 60_000, EOT, 7]
    write_shard("a.bin", tokens) if write_shard else write_megatron("a.bin", [tokens])
    before = snapshot()
    [shard] = tokshard.repair("a.bin", vocab=VOCAB, format="raw", **EVERYTHING).shards
    assert (snapshot(), "leave --format out" in shard.declined[0].reason) == (before, True)


def test_a_wrong_format_is_named_before_a_flag_that_would_hide_its_effect():
    write_llmc("a.bin", flat(DOCS))
    finding = tokshard.scan("a.bin", vocab=VOCAB, format="megatron").findings[0]
    assert (finding.rule, finding.explained_by) == ("missing-index", "--format raw")
    assert finding.advice.startswith("leave --format out")


def test_another_programs_index_is_not_overwritten():
    write_raw("a.bin", flat(DOCS)), write("a.idx", b"OTHERIDX" + as_bytes(ends_of(DOCS), "uint64"))
    before = snapshot()
    report = tokshard.repair(".", vocab=VOCAB, **EVERYTHING)
    assert (snapshot(), "--format megatron" in only(report.scan, "bad-index").advice) == (
        before,
        True,
    )


class TestOlmoFineTuning:
    CHATS = tuple([1, *doc[:5], 2, 198, 1, *doc[5:-1], 2, 198] for doc in DOCS)
    TOKENS, MASK = "token_ids_part_0000.npy", "labels_mask_part_0000.npy"

    @staticmethod
    def mask_of(chats):
        """The second turn is trained, with its stop."""
        return flat([0] * 9 + [1] * (len(chat) - 10) + [0] for chat in chats)

    @pytest.fixture(autouse=True)
    def _write(self):
        ends = ends_of(self.CHATS)
        write_table(self.TOKENS, zip([0, *ends], ends, strict=False))
        (
            write_raw(self.TOKENS, flat(self.CHATS)),
            write_raw(self.MASK, self.mask_of(self.CHATS), "uint8"),
        )

    @pytest.mark.parametrize("path", [".", MASK, TOKENS])
    @pytest.mark.parametrize("eot", [None, 2])
    def test_is_one_healthy_shard(self, path, eot):
        report = tokshard.scan(path, vocab=VOCAB, eot=eot, strict=True)
        assert (report.ok, report.totals.shards, report.totals.documents) == (True, 1, 200)

    @pytest.mark.parametrize(
        "damage",
        [lambda path: cut(path, 1), lambda path: append(path, b"\1"), lambda p: patch(p, 9, b"\7")],
    )
    def test_a_mask_that_is_out_of_step(self, damage):
        damage(self.MASK)
        only(tokshard.scan(".", vocab=VOCAB), "bad-sidecar")

    def test_no_repair_puts_it_out_of_step(self):
        patch(self.TOKENS, 600, b"\x60\xea")
        assert tokshard.repair(".", vocab=VOCAB, **EVERYTHING).scan.findings == ()
        kept = [
            chat
            for chat, end in zip(self.CHATS, ends_of(self.CHATS), strict=True)
            if not end - len(chat) <= 300 < end
        ]
        assert read_raw(self.TOKENS) == flat(kept).tolist()
        assert read_raw(self.MASK, "uint8") == self.mask_of(kept).tolist()
        assert [end for _, end in read_table(self.TOKENS)] == [*ends_of(kept)]
