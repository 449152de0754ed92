import json

import numpy as np
import pytest

from tests.writers import EOT, VOCAB, flat, write_llmc, write_megatron, write_raw
from tokshard.tokens.source import TokenSource


def texts(count, lowest, usual_length, seed):
    """Each has a topic of its own, and a few are very long, as in real text."""
    rng = np.random.default_rng(seed)
    lengths = rng.lognormal(np.log(usual_length), 1.2, count).astype(int) + 5
    made = []
    for length in lengths:
        common, topic = lowest + rng.zipf(1.3, length) % 9000, rng.integers(10, 50000, 20)
        made.append([*np.where(rng.random(length) < 0.3, rng.choice(topic, length), common), EOT])
    return made


WEB, CODE = texts(500, 10, 200, 0), texts(150, 20000, 200, 1)


def shuffled(docs, seed=0):
    return [docs[number] for number in np.random.default_rng(seed).permutation(len(docs))]


def as_llmc(docs):
    tokens = np.roll(flat(docs), 1)
    for number, start in enumerate(range(0, len(tokens), 5000)):
        write_llmc(f"d/train_{number}.bin", tokens[start : start + 5000])


def as_packed_rows(docs):
    tokens = flat(docs)
    write_megatron("d/a.bin", tokens[: len(tokens) // 128 * 128].reshape(-1, 128).tolist())


@pytest.fixture(params=["raw", "megatron", "llmc", "packed"])
def store(request):
    return {
        "raw": lambda docs: write_raw("d/a.bin", flat(docs)),
        "megatron": lambda docs: write_megatron("d/a.bin", docs, "int32"),
        "llmc": as_llmc,
        "packed": as_packed_rows,
    }[request.param]


@pytest.fixture
def order(cli):
    return lambda: json.loads(cli("stats", "d", "--vocab", VOCAB, "--json").out)["order"]


@pytest.mark.parametrize("seed", range(3))
def test_a_shuffled_mix(store, order, seed):
    store(shuffled(WEB + CODE, seed))
    assert order()["shuffled"] is True


@pytest.mark.parametrize(
    ("docs", "sign"),
    [(WEB + CODE, "ids"), (sorted(WEB, key=len), "lengths")],
    ids=["source", "len"],
)
def test_sorted_documents(store, order, cli, docs, sign):
    store(docs)
    result = order()
    assert (result["shuffled"], result[sign]["ratio"] > result[sign]["threshold"]) == (False, True)
    status, out, _ = cli("stats", "d", "--vocab", VOCAB)
    assert (status, "order: not shuffled" in out) == (0, True)


def test_a_small_set(store, order, cli):
    store(WEB[:100] + CODE[:99])
    assert order()["shuffled"] is None
    assert "cannot tell, as the set is too small" in cli("stats", "d", "--vocab", VOCAB).out


def test_shards_that_take_turns(order):
    for number in range(128):
        docs = shuffled(CODE if number % 2 else WEB, number)
        write_raw(f"d/train_{number}.bin", [*flat(docs[:60])[:9999], EOT])
    assert order()["shuffled"] is False


def test_a_source_of_documents_longer_than_the_search(order, monkeypatch):
    monkeypatch.setattr("tokshard.inspect.windows._SEARCHED_TOKENS", 20_000)
    books = [[*flat(doc[:-1] for doc in shuffled(CODE, n))[:25_000], EOT] for n in range(12)]
    write_raw("d/a.bin", flat(WEB + books))
    assert "too long" in order()["reason"]
    monkeypatch.setattr("tokshard.inspect.windows._SEARCHED_TOKENS", 1 << 18)
    assert order()["shuffled"] is False


def test_validation_is_left_out(order):
    write_raw("d/train.bin", flat(WEB)), write_raw("d/val.bin", flat(CODE))
    assert order()["shuffled"] is True


def test_equal_documents(order):
    write_megatron("d/a.bin", [WEB[0]] * 300)
    assert order()["shuffled"] is True


def test_the_sample_does_not_grow_with_the_set(order, monkeypatch):
    write_raw("d/a.bin", np.tile(flat(WEB), 50))
    read, array = [], TokenSource.array
    monkeypatch.setattr(
        TokenSource, "array", lambda own, a, b: read.append(b - a) or array(own, a, b)
    )
    assert (order()["documents"], sum(read) <= 64 << 16) == (64 * 16, True)
