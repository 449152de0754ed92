"""Documents that are records, or encoded bytes."""

import base64
import json
import random

import pytest

import tokshard
from tests.text.corpus import CODE, PROSE, SENTENCES, writer
from tests.writers import flat, write_megatron, write_raw

RNG = random.Random(0)
SERIALIZED = {
    "JSON lines": lambda n, text: json.dumps({"id": n, "text": text}),
    "compact JSON": lambda _, text: json.dumps({"text": text}, separators=(",", ":")),
    "a Python dict": lambda _, text: str({"text": text}),
    "a chat's list": lambda _, text: str([{"role": "user", "content": text}]),
    "bytes": lambda _, text: str(text.encode()),
    "a JSON string": lambda _, text: json.dumps(text),
}
GARBAGE = {
    "base64": base64.b64encode(RNG.randbytes(900)).decode(),
    "base64 in lines": base64.encodebytes(RNG.randbytes(900)).decode(),
    "hex": RNG.randbytes(600).hex(),
    "a hex dump": "\n".join(f"{16 * n:08x}  {RNG.randbytes(16).hex(' ')}" for n in range(40)),
}
NOT_GARBAGE = [
    "\n".join(",".join(str(RNG.randrange(9999)) for _ in range(8)) for _ in range(60)),
    "".join(RNG.choices("ACGT", k=2000)),
    f"{PROSE[0]}\n{GARBAGE['base64'][:200]}\n{PROSE[1]}",
    "\n".join(f"https://example.org/page/{n}?id={RNG.randrange(10**6)}" for n in range(50)),
    "\n".join(f"{RNG.randbytes(20).hex()} {s}" for s in SENTENCES[:20]),
]


def findings(rule, texts, name="gpt2", *, indexed=True, **more):
    documents = writer(name).documents(texts)
    write_megatron("a.bin", documents) if indexed else write_raw("a.bin", flat(documents))
    report = tokshard.scan("a.bin", tokenizer=writer(name).name, eot=writer(name).eos, **more)
    assert "text" not in report.shards[0].not_checked
    return [each for each in report.findings if each.rule == rule]


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("kind", SERIALIZED)
def test_serialized_text(kind, indexed):
    texts = [SERIALIZED[kind](n, text) for n, text in enumerate(PROSE)]
    [finding] = findings("serialized-text", texts, indexed=indexed)
    assert ("JSON" in finding.message) == ("JSON" in kind)


@pytest.mark.parametrize("name", ["smollm", "t5", "bert"])
def test_json_lines_through_other_tokenizers(name):
    assert findings("serialized-text", [json.dumps({"text": text}) for text in PROSE], name)


@pytest.mark.parametrize(
    "texts",
    [
        CODE,
        [f'"{text}" was all that it said.' for text in PROSE],
        CODE[:50] + [json.dumps({"text": text}) for text in PROSE[:8]],
        [json.dumps({"name": text}, indent=2) for text in PROSE],
        [json.dumps({f"key{n}": text}) for n, text in enumerate(PROSE)],
    ],
    ids=["code", "quotations", "code with some JSON", "JSON files", "minified JSON files"],
)
def test_what_is_not_serialized(texts):
    assert findings("serialized-text", texts) == []


@pytest.mark.slow
@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("name", ["gpt2", "smollm"])
@pytest.mark.parametrize("kind", GARBAGE)
def test_garbage(kind, name, indexed):
    texts = [*PROSE[:17], GARBAGE[kind], *PROSE[17:]]
    assert findings("garbage-document", texts, name, indexed=indexed) == []
    [finding] = findings("garbage-document", texts, name, indexed=indexed, deep=True)
    assert (finding.count, finding.examples[0].document, finding.severity) == (1, 17, "note")
    assert ("base64" in finding.message) == ("base64" in kind)


@pytest.mark.parametrize("name", ["gpt2", "smollm"])
def test_what_is_not_garbage(name):
    assert findings("garbage-document", PROSE + CODE + NOT_GARBAGE, name, deep=True) == []
