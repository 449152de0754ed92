"""Documents for a shard whose index is lost: from its delimiters."""

from collections.abc import Callable, Iterator
from functools import partial

from tokshard.core.delimiter import side_shown
from tokshard.core.rows import Rows
from tokshard.core.shard import Shard
from tokshard.formats.common.recovery import Clues, Recovery, Remedy, Unfixable
from tokshard.tokens.documents import delimited_rows
from tokshard.tokens.source import TokenSource


def recover_rows(shard: Shard, clues: Clues, remedies: dict[str, Remedy]) -> Recovery:
    """From the index if it can be trusted, and otherwise from the delimiters."""
    rules = ("missing-index", "bad-index", "bad-lengths", "bad-document-index")
    faults = [rule for rule in rules if rule in clues.rules]
    if not (faults or shard.index_is_lost):
        return Recovery(shard, remedies, shard.index.rows if shard.index else None)
    if clues.delimiter is None:
        raise Unfixable("only the delimiter can locate the documents now; pass it with --eot")
    source = TokenSource.of(shard)
    rows, count, is_whole = rows_for_a_new_index(source, clues.delimiter)
    description = f"rebuild the index from the delimiter {clues.delimiter}: {count:,} documents"
    remedy = Remedy("lossless", f"{description}, as many as it has entries")
    doubt = open_end(source, clues.delimiter)
    if doubt and shard.has("truncated"):
        doubt, is_whole = None, False
    elif shard.index or shard.mask or shard.tokenizer_name:  # which confirm the size
        doubt = None
    if doubt or not (is_whole and count == shard.declared_documents):
        remedy = Remedy("lossy", f"{description}; no count is left to confirm that", doubt)
    remedies = remedies | dict.fromkeys(faults or ["wrong-width"], remedy)
    return Recovery(shard, remedies, rows, ends_in_fragment=not is_whole)


def rows_for_a_new_index(
    source: TokenSource, delimiter: int
) -> tuple[Callable[[], Iterator[Rows]], int, bool]:
    """The rows, their number, and whether the last is complete."""
    opens, closes = (token == delimiter for token in source.first_and_last)
    rows = partial(delimited_rows, source, delimiter, side_shown([opens], [closes], "end"))
    count = sum(len(batch.first_sequences) - 1 for batch in rows())
    if count == 1 and not (opens or closes):
        raise Unfixable(f"the delimiter {delimiter} never occurs, so the documents cannot be found")
    return rows, count, opens or closes


def open_end(source: TokenSource, delimiter: int) -> str | None:
    """The doubt about rows that were rebuilt from a delimiter which comes first."""
    first, last = source.first_and_last
    if first == delimiter != last:
        return "the last document may be incomplete, since no delimiter closes it"
    return None
