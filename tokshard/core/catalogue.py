"""Every rule, once. `tokshard rules`, the manual's table and the tests all read this."""

from dataclasses import dataclass
from typing import Literal

from tokshard.core.errors import TokshardError
from tokshard.core.wording import unknown

Severity = Literal["error", "warning", "note"]
Fix = Literal["lossless", "lossy", "none"]


@dataclass(frozen=True, slots=True)
class Rule:
    """`severity` and `fix` are the usual ones; the explanation gives the exceptions."""

    name: str
    severity: Severity
    fix: Fix
    summary: str
    explanation: str


_STRUCTURE = (
    Rule(
        "empty-shard",
        "error",
        "none",
        "the shard holds no tokens",
        "A job that was killed early, a full disk or a filter that kept nothing leaves one.",
    ),
    Rule(
        "not-token-data",
        "error",
        "none",
        "another kind of file stands in the shard's place",
        "A Git LFS pointer, a web page, JSON, text or a compressed file has the name of a shard "
        "or of its index. Read as tokens, it would often hold only legal ids.",
    ),
    Rule(
        "bad-magic",
        "error",
        "lossless",
        "the magic number or version is damaged",
        "The rest of the header, the size or the other shards of the series show the format, so "
        "the file is never read as headerless tokens. There is no fix unless the rest of the "
        "header agrees with the size.",
    ),
    Rule(
        "truncated",
        "error",
        "lossy",
        "the file is shorter than its header or index demands",
        "Also fires when a file ends inside its header or inside a token. The tokens that are "
        "there are still scanned.",
    ),
    Rule(
        "trailing-data",
        "error",
        "lossy",
        "the file is longer than its header or index declares",
        "The message says what the surplus looks like; only the declared tokens are scanned. The "
        "fix is lossless for whole llm.c shards that were joined with cat.",
    ),
    Rule(
        "unfinished-header",
        "error",
        "lossy",
        "the header counts 0 tokens, yet tokens follow",
        "Some writers fill in the count last, so nothing shows that the job finished.",
    ),
    Rule(
        "wrong-width",
        "error",
        "lossless",
        "the tokens are not as wide as declared or stated",
        "The contents must show it: 32-bit ids read as 16-bit are all legal, but every second one "
        "is tiny. It is a warning when such statistics are the only evidence. The shard is then "
        "scanned at its real width.",
    ),
    Rule(
        "missing-index",
        "error",
        "lossy",
        "the tokens have no index, or an empty one",
        "Megatron writes the index last, so a killed job leaves the .bin alone. A bare .bin is "
        "taken for half of a pair if its name ends in _document or _sentence, if its series is "
        "made of pairs, or with --format megatron.",
    ),
    Rule(
        "missing-data",
        "error",
        "none",
        "the index has no tokens beside it",
        "The .idx holds only lengths and offsets; the tokens cannot be recovered from it.",
    ),
    Rule(
        "bad-index",
        "error",
        "lossy",
        "the index is cut short or impossible",
        "Its size does not fit its counts, its type is unknown or not an integer, or its lengths "
        "are negative. The fix is lossless where what survives has only one answer.",
    ),
    Rule(
        "bad-pointers",
        "error",
        "lossless",
        "the index's pointers are not the running sum of its lengths",
        "The loader then reads the wrong tokens, often without a crash. Older merge scripts wrap "
        "pointers at 32 bits under NumPy 2; between 4 and 6 GiB those are positive, in bounds "
        "and wrong.",
    ),
    Rule(
        "bad-lengths",
        "error",
        "lossless",
        "the index's lengths do not match the sequences",
        "The pointers and the file's size agree against them, they leave out the appended "
        "delimiter, or they are shifted against the delimiters. It is a warning when only a "
        "delimiter that was not stated shows it.",
    ),
    Rule(
        "bad-document-index",
        "error",
        "lossless",
        "the document index does not run from 0 to the last sequence",
        "It must never fall. gpt-neox's merge script leaves just [0]. The fix is lossless only "
        "where every sequence ends in the delimiter.",
    ),
    Rule(
        "interrupted-repair",
        "error",
        "none",
        "a repair, undo or conversion has begun to replace the files, and has not finished",
        "The files may be a mix of old and new, so they are not read. Nothing is lost: the next "
        "repair --in-place or undo first rolls them back.",
    ),
    Rule(
        "unreadable",
        "error",
        "none",
        "a path could not be read, or yields no shard",
        "An I/O error, no permission, a dangling link, a pipe or device, or a file that changed "
        "during the scan. It says nothing about the data, so the exit status is 2, and it cannot "
        "be ignored.",
    ),
)

_TOKENS = (
    Rule(
        "out-of-vocab",
        "error",
        "lossy",
        "an id is below 0, or not below --vocab",
        "On a GPU this is a device-side assertion, or silently wrong embeddings. The message "
        "names the likely cause. Ids given with --allow-id are legal, and so is -100 in a signed "
        "shard with 'label' in its name.",
    ),
    Rule(
        "vocab-overflow",
        "error",
        "none",
        "the vocabulary does not fit the token type",
        "High ids have wrapped into legal ones: in uint16, 128000 shows as 62464. Only int16 with "
        "up to 65,536 ids can be reversed, and its fix is lossless.",
    ),
    Rule(
        "zero-fill",
        "error",
        "lossy",
        "4,096 or more zero bytes in a row",
        "A crash, a preallocated file that was never filled or an unfinished parallel download "
        "leaves such holes. Silent with --pad 0 or --allow-id 0.",
    ),
    Rule(
        "constant-run",
        "warning",
        "lossy",
        "2,048 or more of one id in a row",
        "Silent for the id given with --pad and for allowed ids.",
    ),
    Rule(
        "eot-absent",
        "error",
        "none",
        "the delimiter never occurs",
        "An error if --eot was stated. Otherwise it is a warning where other shards of the series "
        "have the delimiter, a note where none has, and silent where an index marks the "
        "documents. A short last shard may lie within one document, and is let off. Where an "
        "index marks the documents, the fix is lossless.",
    ),
    Rule(
        "eot-missing",
        "error",
        "lossless",
        "some indexed documents lack the delimiter",
        "An error if --eot was stated, else a warning, or a note if so many lack it that it does "
        "not count as the delimiter. Empty documents, trailing padding and "
        "packed rows of one length do not count.",
    ),
    Rule(
        "eot-mismatch",
        "error",
        "lossless",
        "the indexed documents end in another id",
        "99% of them end in one id that is rare elsewhere, and is not the one stated with --eot. "
        "Without --eot, that id is simply taken for the delimiter.",
    ),
    Rule(
        "eot-doubled",
        "warning",
        "lossless",
        "nearly all boundaries have the delimiter twice",
        "Typically both the tokenizer and the script added it. Silent when --bos or --pad is "
        "that id.",
    ),
    Rule(
        "unfinished-document",
        "warning",
        "lossy",
        "a headerless file ends in mid-document",
        "The delimiter comes last in this file or its series, and the file ends without it: the "
        "only sign that a headerless file was cut. Silent where documents cross files, and a "
        "note where the delimiter is a guess that no other shard supports.",
    ),
    Rule(
        "eot-inside",
        "note",
        "none",
        "the delimiter occurs inside indexed documents",
        "The text probably spells it out. A warning above 1% of the documents. Silent for packed "
        "rows of one length, and where the delimiter also opens documents.",
    ),
    Rule(
        "empty-document",
        "note",
        "lossless",
        "a document has no text",
        "It has no tokens at all, or only markers.",
    ),
)

RULES = {rule.name: rule for rule in (*_STRUCTURE, *_TOKENS)}
INSERTING_RULES = ("eot-absent", "eot-missing", "eot-mismatch")  # their fixes add tokens


def find_rule(name: str) -> Rule:
    if name not in RULES:
        raise TokshardError(unknown("rule", name, RULES))
    return RULES[name]
