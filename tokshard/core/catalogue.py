"""Every rule, once. `tokshard rules`, the manual's table and the tests all read this."""

from typing import Literal, NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.wording import unknown

Severity = Literal["error", "warning", "note"]
Fix = Literal["lossless", "lossy", "none"]


class Rule(NamedTuple):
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
        "or of its index. Or a headerless file does not look like token ids: it holds floats, "
        "offsets, records or random bytes. It is a warning if only its start or its end looks "
        "foreign. No repair writes to such a file unless you pass --format raw.",
    ),
    Rule(
        "bad-magic",
        "error",
        "lossless",
        "the magic number or version is damaged",
        "The rest of the header, the size or the other shards of the series show the format, so "
        "the file is never read as headerless tokens. There is no fix unless the rest of the "
        "header agrees with the size, or a healthy shard of the series has that size. The fix is "
        "lossy if tokens were wiped with the header.",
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
        "fix is lossless for whole llm.c shards or .npy files that were joined with cat.",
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
        "It must never fall. gpt-neox's merge script leaves just [0]. It also fires if documents "
        "are empty because a neighbour has their text and their delimiters. The fix is lossless "
        "only where the delimiters or the counts confirm it.",
    ),
    Rule(
        "bad-sidecar",
        "error",
        "lossless",
        "metadata, a loss mask or an offsets table disagrees with the tokens",
        "The fix is lossless where only a count is stale; otherwise there is none.",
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
        "names the likely cause. If that is a larger vocabulary or a padding marker, the fix runs "
        "only with --fix out-of-vocab or --max-loss. Ids given with --allow-id are legal, and so "
        "is -100 in a signed shard of labels.",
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
        "leaves such holes. No repair is advised for runs that fill up rows, as padding does. "
        "Silent with --pad 0 or --allow-id 0.",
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
        "documents. A short last shard may lie within one document, and is let off. It is a "
        "step milder for a small shard that one long document may span, in a series that is cut "
        "at one size. Where an index marks the documents, repair --fix eot-absent adds it. That "
        "is advised only if other shards of the series have it.",
    ),
    Rule(
        "eot-missing",
        "error",
        "lossless",
        "some indexed documents lack the delimiter",
        "An error if --eot was stated, else a warning, or a note if so many lack it that it does "
        "not count as the delimiter. Empty documents, trailing padding and "
        "packed rows of one length do not count. Rows that hold their delimiters inside, as chats "
        "and other packed rows do, have no fix. They get only a note if they end alike, or are "
        "nearly of one length. Nor is there a fix if the delimiter seems to have been overwritten.",
    ),
    Rule(
        "eot-mismatch",
        "error",
        "lossless",
        "the documents end in another id than the stated delimiter",
        "With an index, 99% of them end in one id that is rare elsewhere, and is not the one "
        "stated with --eot. Without an index it is a warning: the stated id looks like text, and "
        "a marker is in use. There is no fix where --eot is probably mistyped.",
    ),
    Rule(
        "length-cap",
        "warning",
        "none",
        "documents stop at one length, without the delimiter",
        "Truncation was on when they were tokenised, so their ends are lost. They get no "
        "delimiter, since that would teach the model to stop in mid-sentence.",
    ),
    Rule(
        "eot-doubled",
        "warning",
        "lossless",
        "nearly all boundaries have the delimiter twice",
        "Typically both the tokenizer and the script added it. No repair is advised where one "
        "of the two may open the next document. Silent when --bos or --pad is that id.",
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
        "rows of one length, where the delimiter also opens documents, and where the tokenizer's "
        "marker parts most documents into turns or sentences.",
    ),
    Rule(
        "eot-as-text",
        "warning",
        "none",
        "the delimiter was tokenised as ordinary text",
        "Its spelling occurs at least 5 times, and more often than its id. Needs --deep, and "
        "--tokenizer unless the delimiter is GPT-2's.",
    ),
    Rule(
        "empty-document",
        "note",
        "lossless",
        "a document has no text",
        "It has no tokens at all, or only markers.",
    ),
    Rule(
        "repetition",
        "note",
        "lossy",
        "a period of 1 to 13 tokens is repeated 32 times or more",
        "These are OLMo 2's thresholds for text that makes the loss spike. Ordinary code and "
        "tables trip it too. Markers and padding do not count. Needs --deep.",
    ),
    Rule(
        "dominant-token",
        "warning",
        "none",
        "the unknown id, or any one id, floods the shard",
        "The tokenizer's unknown id is above 5% of the tokens, or another id above 30%, or a blank "
        "above 75%. Markers, padding, and alphabets of under 16 ids do not count. Needs --deep.",
    ),
)

_FIT = (
    Rule(
        "tokenizer-exceeds-model",
        "error",
        "none",
        "the tokenizer has more ids than the model has rows",
        "Tokens were added, and the embedding was not resized. An error if such ids occur in the "
        "data or are markers, else a warning. Needs --model, and --tokenizer or --vocab.",
    ),
    Rule(
        "unassigned-id",
        "warning",
        "none",
        "an id has a row in the model, but no token in the tokenizer",
        "Training does not crash on it, but this tokenizer cannot have written it: it lies in the "
        "embedding's padding, or in a gap between the tokenizer's ids. Needs --tokenizer.",
    ),
    Rule(
        "eot-out-of-vocab",
        "error",
        "none",
        "the stated delimiter is itself no valid id",
        "Often the vocabulary was given as the highest id, which is one too few.",
    ),
    Rule(
        "tokenizer-mismatch",
        "warning",
        "none",
        "the data uses a small corner of the tokenizer's ids",
        "A series of 5,000 tokens or more has no id in the upper half of the base vocabulary, so "
        "another tokenizer probably wrote it. Needs --tokenizer.",
    ),
    Rule(
        "too-long",
        "error",
        "lossless",
        "sequences are longer than --max-len",
        "Without an index, it measures the documents between delimiters, and has no fix. A "
        "pre-training loader cuts its data itself, so --model alone gives only a note. The fix "
        "runs with --too-long: split is lossless, truncate and drop are lossy.",
    ),
    Rule(
        "too-small",
        "error",
        "none",
        "a shard is below --min-shard-tokens, or leaves a part of --split empty",
        "llm.c needs ranks * B * T + 1 tokens in every shard. Megatron applies its --split to "
        "each prefix, so each needs at least one sequence for every part that is not 0.",
    ),
    Rule(
        "trainer-limit",
        "error",
        "none",
        "--trainer cannot load this format, type or size",
        "llm.c's C loader takes its own uint16 shards of up to 2 GiB. Megatron takes its own "
        "pairs, of any integer type but uint32 and uint64.",
    ),
    Rule(
        "tokenizer-file",
        "error",
        "none",
        "llm.c's gpt2_tokenizer.bin is missing, damaged or of another vocabulary",
        "Without it, train_gpt2.cu only warns, and dies at its first text sample, which may be "
        "the last step. Needs --trainer llmc; without --run-dir, a note says that it was not "
        "checked.",
    ),
    Rule(
        "stale-cache",
        "error",
        "none",
        "Megatron's cached samples disagree with today's sequence lengths",
        "The cache's name has no hash of the data, so it outlives a rewrite. Needs --data-cache, "
        "or --trainer megatron for the caches beside each prefix. A cache that is merely older "
        "than the index gets a note.",
    ),
    Rule(
        "label-mismatch",
        "error",
        "none",
        "labels and their inputs differ in rows or lengths",
        "Where labels repeat their inputs' ids, it also finds the rows that have slipped against "
        "them; that is a warning if most rows have.",
    ),
    Rule(
        "all-masked",
        "warning",
        "none",
        "rows have no label but the mask",
        "They teach nothing, and a batch of them gives a loss of NaN. Truncation has often cut "
        "off the answer. The mask is -100, and any id given with --allow-id.",
    ),
)

_SET = (
    Rule(
        "shard-gap",
        "warning",
        "none",
        "a number is missing from a series",
        "Its folder does not hold that shard either. The first is missed where llm.c's validation "
        "shard, or the other workers' series, show it. A series named -of-N must have shard 0 or "
        "shard N. Numbers that are sparse, as years and sizes are, count only if they are padded "
        "with zeros to three digits or more.",
    ),
    Rule(
        "short-shard",
        "warning",
        "none",
        "a shard that is not the last is smaller than its equal-sized siblings",
        "llm.c's validation shard 0 counts as the first of its training shards. It is a note for "
        "a shard that a logged repair has shortened.",
    ),
    Rule(
        "unexpected-total",
        "error",
        "none",
        "the set differs from --expect-shards or --expect-tokens",
        "A count with a unit, such as 10B or 10.3B, is met by what rounds to it.",
    ),
    Rule(
        "mixed-shards",
        "warning",
        "none",
        "the shards of a series differ in format, type, mask or markers",
        "The markers are the delimiter, its side, and a BOS that opens the first five documents.",
    ),
    Rule(
        "duplicate-shard",
        "warning",
        "none",
        "two shards hold the same tokens, or a blend names one twice",
        "The tokens are compared, whatever the format and type. The later shard gets the finding.",
    ),
    Rule(
        "duplicate-documents",
        "note",
        "none",
        "documents are exact copies of earlier ones",
        "Within and across shards, whatever their format and markers. A warning above 10% of a "
        "shard's documents. Needs --deep. tokshard convert --dedup writes a set without them.",
    ),
    Rule(
        "split-leak",
        "warning",
        "none",
        "validation documents also occur in training",
        "An error with --val. Without it, the words val, valid, validation, dev, eval and test in "
        "a shard's name, or else in its folders within the set, mark the split. Documents of under "
        "10 tokens do not count. Needs --deep.",
    ),
    Rule(
        "outlier-shard",
        "warning",
        "none",
        "a shard's token frequencies are far from those of its series",
        "It may be of another tokenizer, language or source. Needs --deep, and a series of at "
        "least three shards that are alike among themselves. A shard of few documents has to "
        "differ by more.",
    ),
    Rule(
        "manifest-mismatch",
        "error",
        "none",
        "a shard is missing, new, or differs from the manifest",
        "A change is located to its block of 16 MiB. With --quick, only sizes are compared. A note "
        "counts the recorded shards that exist, but were not scanned.",
    ),
    Rule(
        "bit-rot",
        "error",
        "none",
        "a file's bytes have changed, although its size and times have not",
        "--recheck read it again, and the scan cache has another hash for it. Nothing wrote to it, "
        "so the storage is at fault.",
    ),
)

RULES = {rule.name: rule for rule in (*_STRUCTURE, *_TOKENS, *_FIT, *_SET)}
INSERTING_RULES = ("eot-absent", "eot-missing", "eot-mismatch")  # their fixes add tokens


def find_rule(name: str) -> Rule:
    if str(name) not in RULES:
        raise TokshardError(unknown("rule", name, RULES, "tokshard rules lists them"))
    return RULES[name]
