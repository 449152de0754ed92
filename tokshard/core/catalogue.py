"""Every rule, once. Its full entry is in rules.md, beside this file."""

import re
from typing import Literal, NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.wording import unknown

Severity = Literal["error", "warning", "note"]
Fix = Literal["lossless", "lossy", "none"]


class Rule(NamedTuple):
    """`severity` and `fix` are the usual ones; the entry gives the exceptions."""

    name: str
    severity: Severity
    fix: Fix
    summary: str

    def read_entry(self) -> dict[str, str]:
        """The Markdown of each part of its entry, by heading."""
        from importlib.resources import files  # slow to import, and a plain scan never gets here

        entries = files("tokshard.core").joinpath("rules.md").read_text("utf-8")
        after_title = entries.partition(f"\n### {self.name}\n")[2]
        entry = re.split(r"\n#{2,3} ", after_title, maxsplit=1)[0]
        parts = (part.partition("\n") for part in entry.split("\n#### ")[1:])
        return {heading: text.strip() for heading, _, text in parts}

    @property
    def explanation(self) -> str:
        """Why it matters, as one line of plain text for a tooltip."""
        return " ".join(self.read_entry()["Why it matters"].replace("`", "").split())


_STRUCTURE = (
    Rule("empty-shard", "error", "none", "the shard holds no tokens"),
    Rule("not-token-data", "error", "none", "the file is not a token shard"),
    Rule("bad-magic", "error", "lossless", "the magic number or version is damaged"),
    Rule("truncated", "error", "lossy", "the file is shorter than its header or index declares"),
    Rule("trailing-data", "error", "lossy", "the file is longer than its header or index declares"),
    Rule("unfinished-header", "error", "lossy", "the header counts 0 tokens, but tokens follow"),
    Rule("wrong-width", "error", "lossless", "the tokens do not have the declared width"),
    Rule("missing-index", "error", "lossy", "the index is missing or empty"),
    Rule("missing-data", "error", "none", "an index or sidecar has no token file"),
    Rule("bad-index", "error", "lossy", "the index is truncated or holds impossible values"),
    Rule("bad-pointers", "error", "lossless", "the index's pointers do not match its lengths"),
    Rule("bad-lengths", "error", "lossless", "the index's lengths do not match the sequences"),
    Rule("bad-document-index", "error", "lossless", "the index groups the sequences wrongly"),
    Rule("bad-sidecar", "error", "lossless", "a sidecar file disagrees with the tokens"),
    Rule("bos-in-bytes", "note", "none", "NeMo's .bos.idx counts bytes, but its loader tokens"),
    Rule("bad-checksum", "error", "lossy", "a Parquet page or an MDS shard fails its own checksum"),
    Rule("interrupted-repair", "error", "none", "a repair, undo or conversion has not finished"),
    Rule("unreadable", "error", "none", "a path could not be read, or leads to no shard"),
)

_TOKENS = (
    Rule("out-of-vocab", "error", "lossy", "an id is outside the vocabulary"),
    Rule("vocab-overflow", "error", "none", "the vocabulary does not fit the token type"),
    Rule("zero-fill", "error", "lossy", "4,096 or more zero bytes in a row"),
    Rule("constant-run", "warning", "lossy", "one id occurs 2,048 or more times in a row"),
    Rule("eot-absent", "error", "none", "the delimiter never occurs"),
    Rule("eot-missing", "error", "lossless", "some indexed documents lack the delimiter"),
    Rule("eot-mismatch", "error", "lossless", "the data uses a different delimiter from --eot"),
    Rule("length-cap", "warning", "none", "documents were truncated at a length limit"),
    Rule("eot-doubled", "warning", "lossless", "nearly all boundaries have the delimiter twice"),
    Rule("bos-missing", "warning", "lossless", "documents do not open with the BOS"),
    Rule("bos-doubled", "warning", "lossless", "documents open with the BOS twice"),
    Rule("unfinished-document", "warning", "lossy", "a headerless file ends inside a document"),
    Rule("eot-inside", "note", "none", "the delimiter occurs inside indexed documents"),
    Rule("eot-as-text", "warning", "none", "the delimiter was tokenised as ordinary text"),
    Rule("empty-document", "note", "lossless", "a document has no text"),
    Rule("repetition", "note", "lossy", "a few tokens or a line repeat many times in a row"),
    Rule("dominant-token", "warning", "none", "one id makes up too much of the shard"),
)

_FIT = (
    Rule("tokenizer-exceeds-model", "error", "none", "the model has no row for some token ids"),
    Rule("unassigned-id", "warning", "none", "an id has no token in the tokenizer"),
    Rule("eot-out-of-vocab", "error", "none", "the --eot id is outside the vocabulary"),
    Rule("tokenizer-mismatch", "warning", "none", "another tokenizer probably wrote the data"),
    Rule("serialized-text", "warning", "none", "the documents are JSON or Python literals"),
    Rule("garbage-document", "note", "none", "a document is base64 or a hex dump"),
    Rule("too-long", "error", "lossless", "sequences are longer than --max-len"),
    Rule("too-small", "error", "none", "a shard is too small for the loader or for --split"),
    Rule("trainer-limit", "error", "none", "the trainer cannot load this format, type or size"),
    Rule("tokenizer-file", "error", "none", "llm.c's gpt2_tokenizer.bin is missing or wrong"),
    Rule("stale-cache", "error", "none", "Megatron's sample cache does not match the data"),
)

_LABELS = (
    Rule("label-mismatch", "error", "none", "labels do not line up with their inputs"),
    Rule("all-masked", "warning", "none", "every label in a row is masked"),
    Rule("eot-masked", "warning", "none", "the token that ends an answer is never trained"),
    Rule("nothing-masked", "warning", "none", "rows train on their prompt"),
    Rule("wrong-turns", "warning", "none", "the trained spans are not the assistant's turns"),
    Rule("padding-trained", "warning", "none", "padding counts toward the loss"),
    Rule("labels-shifted", "warning", "none", "labels are already one token ahead"),
    Rule("bad-packing", "error", "none", "positions, lengths or a mask disagree with their row"),
)

_SET = (
    Rule("shard-gap", "warning", "none", "a shard number is missing from a series"),
    Rule("short-shard", "warning", "none", "a shard is smaller than the others of its series"),
    Rule("unexpected-total", "error", "none", "the number of shards or tokens is not as expected"),
    Rule("mixed-shards", "warning", "none", "a series mixes formats, types, masks or markers"),
    Rule("mixed-sources", "warning", "none", "sources, folders or splits differ in their markers"),
    Rule("duplicate-shard", "warning", "none", "a shard is a copy, or is named twice in a blend"),
    Rule("duplicate-documents", "note", "none", "documents are exact copies of earlier ones"),
    Rule("split-leak", "warning", "none", "validation documents also occur in training"),
    Rule("contamination", "error", "lossy", "documents hold items of a --benchmark"),
    Rule("outlier-shard", "warning", "none", "a shard's token frequencies differ from its series"),
    Rule("manifest-mismatch", "error", "none", "a shard differs from the manifest"),
    Rule("bit-rot", "error", "none", "a file's bytes changed, but its size and times did not"),
)

RULES = {rule.name: rule for rule in (*_STRUCTURE, *_TOKENS, *_FIT, *_LABELS, *_SET)}
# Their messages quote the other shards, so they change whenever the set grows.
RELATIVE_RULES = ("short-shard", "outlier-shard", "mixed-shards", "mixed-sources")
# What they say of one shard depends on the others.
COMPARING_RULES = (
    *RELATIVE_RULES,
    "label-mismatch",
    *("duplicate-shard", "duplicate-documents", "split-leak", "contamination"),
)
# Their fixes add tokens.
INSERTING_RULES = ("eot-absent", "eot-missing", "eot-mismatch", "bos-missing")


def find_rule(name: str) -> Rule:
    if str(name) not in RULES:
        raise TokshardError(unknown("rule", name, RULES, "tokshard rules lists them"))
    return RULES[name]
