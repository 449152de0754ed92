"""Which documents `triage --places` blames, and whether the command that it suggests works."""

import gzip
import json
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.writers import (
    EOT,
    cut,
    flat,
    words,
    write,
    write_cache,
    write_llmc,
    write_megatron,
    write_raw,
)

T, GUILTY = 1024, 1
SHAPE = f"--seq-len {T} --global-batch 1"
LLMC = f"data --loader llmc-python --ranks 1 --micro-batch 1 {SHAPE}"
OLMO = f"data --loader olmo-core --seed 0 {SHAPE}"
RARE, REPEATED = (6000 + words(400, below=40000)).tolist(), [*range(100, 110)] * 40


def texts(guilty, lengths=(100, 190)):
    rng = np.random.default_rng(1)
    usual = [(rng.zipf(1.2, rng.integers(*lengths)) % 5000 + 10).tolist() for _ in range(1500)]
    return [*usual[:GUILTY], guilty, *usual[GUILTY:]]


def ended(docs):
    return [[*doc, EOT] for doc in docs]


@pytest.fixture
def triage(cli):
    def run(arguments, docs):
        """Over one epoch. Returns the listed places, and the suggested command."""
        steps = f"1:{len(flat(docs)) // T + 1}"
        status, out, err = cli("triage", *arguments.split(), "--step", steps, "--places", "odd")
        assert status == 0, err
        places = [*map(json.loads, Path("odd").read_text().splitlines())]
        return places, out.splitlines()[-1].split("  #")[0].split()[2:]

    return run


@pytest.mark.parametrize("finish", [ended, list], ids=["delimited", "bare"])
def test_an_olmo_table_shows_the_guilty_document(cli, triage, finish):
    docs = finish(texts(RARE))
    write_raw("data/a.npy", flat(docs), "uint32")
    spans = pairwise(accumulate(map(len, docs), initial=0))
    table = "".join(f"{a},{b},id{a},a.json.gz,{n}\n" for n, (a, b) in enumerate(spans, 1))
    write("data/a.csv.gz", gzip.compress(table.encode()))
    places, _ = triage(OLMO, docs)
    assert [place["document"] for place in places] == [GUILTY]
    out = cli("triage", *OLMO.split(), "--step", 1).out
    assert ("no delimiter was seen" in out) == (finish is list)


def test_short_neighbours_without_a_delimiter_are_innocent(triage):
    docs = texts(RARE, lengths=(15, 25)) + texts([10], lengths=(15, 25)) * 4
    write_megatron("data/a.bin", docs)
    write_cache("cache", "data/a", [*map(len, docs)], T)
    places, _ = triage(f"--data-cache cache {SHAPE} --eot none", docs * 2)
    assert [place["document"] for place in places] == [GUILTY]


def test_a_bad_id_beside_another_odd_document(cli, triage):
    docs = ended(texts(REPEATED))
    docs[GUILTY + 1][3] = 60000
    write_llmc("data/a.bin", np.roll(flat(docs), 1))
    places, command = triage(f"{LLMC} --vocab 50257", docs)
    assert [(place["document"], place["reasons"]) for place in places] == [
        (GUILTY, ["repetition"]),
        (GUILTY + 1, ["bad-ids"]),
    ]
    assert (command[0], cli(*command, "--in-place").status) == ("repair", 0)
    assert 60000 not in np.fromfile("data/a.bin", "<u2", offset=1024)


def test_the_command_states_a_guessed_delimiter(cli, triage):
    docs = ended(texts(REPEATED))
    write_llmc("data/a.bin", np.roll(flat(docs), 1))
    assert cli(*triage(LLMC, docs)[1]).status == 0
    del docs[GUILTY]
    with tokshard.open("NEW_FOLDER", eot=EOT) as kept:
        assert [doc.tolist()[1:] for doc in kept.documents] == [doc[:-1] for doc in docs]


@pytest.mark.parametrize(("name", "is_bad"), [("a_labels", False), ("a", True)])
def test_masked_labels_are_no_bad_ids(answer, name, is_bad):
    docs = [[-100] * 30 + doc for doc in ended(texts([10])[:200])]
    write_megatron(f"data/{name}.bin", docs, "int32")
    write_cache("cache", f"data/{name}", [*map(len, docs)], T)
    [step] = answer("triage", "--data-cache", "cache", *SHAPE.split(), "--step", 1)["steps"]
    assert ("bad-ids" in step["reasons"]) == is_bad


def test_the_prefixes_of_a_blend_are_converted_apart(cli, triage):
    docs = ended(texts(REPEATED * 2)[:300])
    for prefix, wanted in (("data/web_0", 71), ("data/web_1", 31)):
        write_megatron(f"{prefix}.bin", docs)
        write_cache("cache", prefix, [*map(len, docs)], T, num_samples=wanted)
    write("blend", b"0.7 data/web_0 0.3 data/web_1")
    places, command = triage(f"--from blend --data-cache cache {SHAPE}", docs * 2)
    assert [place["path"] for place in places] == ["data/web_0.bin", "data/web_1.bin"]
    assert cli(*command).status == 0
    with tokshard.open("NEW_FOLDER/web_0.bin") as kept:
        assert len(kept.documents) == len(docs) - 1


def write_parts(pattern, docs, count, write_part=write_llmc):
    """Returns the documents of each part."""
    size = len(docs) // count
    parts = [docs[number * size :][:size] for number in range(count)]
    for number, part in enumerate(parts):
        write_part(pattern.format(number), flat(part))
    return parts


def converted(pattern, dtype="<u2", header_bytes=1024):
    files = sorted(Path("NEW_FOLDER").glob(pattern))
    return flat(np.fromfile(file, dtype, offset=header_bytes) for file in files).tolist()


@pytest.mark.parametrize("held_out", ["train_5", "val_0"])
def test_a_held_out_shard_is_not_joined_to_the_others(cli, triage, held_out):
    docs = [[EOT, *doc] for doc in texts(REPEATED)[:1500]]
    write_parts("data/train_{}.bin", docs[:1250], 5)
    write_llmc(f"data/{held_out}.bin", flat(docs[1250:]))
    _, command = triage(f"{LLMC} --val {held_out}.bin", docs[:1200])
    assert (command[1] == "data", cli(*command).status) == (held_out == "val_0", 0)
    assert converted("*train*") == flat([docs[0], *docs[2:1250]]).tolist()


def test_the_folders_of_a_mix_are_converted_apart(cli, triage):
    docs = ended(texts(REPEATED)[:1500])
    for folder, own in (("web", docs[:750]), ("wiki", docs[750:])):
        write_parts(f"data/{folder}/part-0-{{}}.npy", own, 5, partial(write_raw, dtype="uint32"))
    _, command = triage(f"{OLMO} --eot {EOT} --format olmo", docs * 2)
    assert cli(*command).status == 0
    assert converted("*.npy", "<u4", 0) == flat([docs[0], *docs[2:750]]).tolist()


def test_a_damaged_set_is_repaired_first(triage):
    docs = ended(texts(REPEATED))
    write_llmc("data/a.bin", np.roll(flat(docs), 1))
    cut("data/a.bin", 100)
    assert triage(LLMC, docs[:500])[1][0] == "repair"


def test_no_command_without_a_delimiter(triage):
    docs = texts(REPEATED * 2)
    write_llmc("data/a.bin", flat(docs))
    assert "again with --eot ID" in " ".join(triage(f"{LLMC} --eot none", docs)[1])
