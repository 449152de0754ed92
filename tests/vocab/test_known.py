"""The table of well-known tokenizers must help their data, and leave other data alone."""

import json

import pytest

import tokshard
from tests.writers import documents, flat, write_raw
from tokshard.vocab.known import tokenizers_ending_near, tokenizers_of_size


def stream(below, delimiter):
    """Its text has the ids that other tokenizers use as markers."""
    docs = documents(200, below=below, after=[delimiter])
    for doc in docs[1::3]:
        doc[5:10] = 0, 50, 1, 60, 2
        doc[12:15] = min(100000, below - 1), 70, min(100001, below - 1)
    return flat(docs)


def findings(**settings):
    report = tokshard.scan("a.bin", dtype="uint32", jobs=1, **settings)
    return {finding.rule for finding in report.findings}


def guess(cli):
    [shard] = json.loads(cli("info", "a.bin", "--json").out)["shards"]
    return shard["guess"]["eot"], shard["guess"]["tokenizers"]


@pytest.mark.parametrize(
    ("vocab", "below", "eot"),
    [
        *[(size, 151643, 151643) for size in (151646, 151665, 151669, 151936, 152064)],  # Qwen
        (100015, 100000, 100001),  # DeepSeek LLM
        (128815, 128000, 1),  # DeepSeek-V3
        (262145, 255999, 1),  # Gemma 3's tokenizer
        (262208, 255999, 1),  # and its models
    ],
)
def test_the_delimiter_follows_from_the_size(vocab, below, eot):
    tokens = flat(documents(200, below=below, after=[eot]))
    write_raw("a.bin", tokens, "uint32")
    assert findings(vocab=vocab) == set()
    write_raw("a.bin", tokens[:-5], "uint32")
    assert findings(vocab=vocab) == {"unfinished-document"}


@pytest.mark.parametrize(
    ("vocab", "below", "eot"),
    [
        *[(size, size - 1, size - 1) for size in (49152, 131072, 152000, 256000, 262144)],
        (102400, 100256, 100257),  # cl100k_base, padded
        (129280, 128000, 128001),  # Llama 3, padded
        (151552, 151329, 151329),
        (256000, 255000, 255001),
    ],
)
def test_no_false_alarm_for_a_neighbour(vocab, below, eot, cli):
    tokens = stream(below, eot)
    write_raw("a.bin", tokens, "uint32")
    assert findings(vocab=vocab) == findings(vocab=vocab, eot=eot) == findings(eot=eot) == set()
    if vocab == 49152:  # its highest id points to GPT-NeoX, whose delimiter is 0
        return
    assert guess(cli)[0] == eot
    write_raw("a.bin", tokens[:-5], "uint32")
    assert findings(vocab=vocab, eot=eot) == {"unfinished-document"}


@pytest.mark.parametrize(
    ("below", "eot", "names"),
    [
        (49152, 0, ["SmolLM", "GPT-NeoX"]),
        (100000, 100001, ["DeepSeek LLM"]),
        (151643, 151643, ["Qwen2", "Qwen2.5", "Qwen3"]),
        (151643, 151645, []),  # Qwen's chats
        (250002, 2, []),  # XLM-R
        (256000, 3, []),
    ],
)
def test_guesses_without_a_size(below, eot, names, cli):
    write_raw("a.bin", flat(documents(200, below=below, after=[eot])), "uint32")
    assert guess(cli) == (eot, names)


def test_quotation_marks_do_not_delimit_llama_3(cli):
    write_raw("a.bin", stream(128000, 13), "uint32")
    assert guess(cli) == (None, ["Llama 3"])


def test_a_size_is_exact():
    assert not any(map(tokenizers_of_size, (151643, 151935, 151937, 262207)))


@pytest.mark.parametrize(
    ("highest_id", "names"),
    [
        (49151, ["SmolLM"]),
        (49152, []),
        (50255, ["GPT-2", "GPT-NeoX", "OLMo"]),
        (127990, ["Llama 3", "DeepSeek-V3"]),
        (130900, ["Tekken"]),
        (148000, []),
        (151642, ["Qwen2", "Qwen2.5", "Qwen3"]),
        (255000, ["Gemma", "Gemma 3"]),
        (0, []),
    ],
)
def test_where_ordinary_ids_end(highest_id, names):
    assert [known.name for known in tokenizers_ending_near(highest_id)] == names
