"""Counts, lengths and frequencies, for a person."""

from collections.abc import Callable, Iterator

from tokshard.core.stats import Distribution, Stats
from tokshard.core.wording import counted, printable
from tokshard.reports.outline import length_bins
from tokshard.reports.text import SHOWN, Paint, as_text, fault_paragraphs, faults, skipped_lines

_BAR = 40


# The command that shows a place in a shard.
Look = Callable[[str, str], str]


def render_stats(stats: Stats, look: Look, paint: Paint) -> str:
    totals, documents, sequences = stats.scan.totals, stats.documents, stats.sequences
    counts = [counted(totals.shards, "shard"), counted(totals.tokens, "token")]
    paragraphs = [[", ".join(counts), *skipped_lines(stats.scan.shards)]]
    if documents is None:
        paragraphs.append(
            ["no documents were seen; if a delimiter marks them, pass --eot or --tokenizer"]
        )
    else:
        paragraphs.append([*_lengths("document", documents, look)])
    if documents and sequences and sequences.histogram != documents.histogram:
        paragraphs.append([*_lengths("sequence", sequences, look)])
    return as_text(*paragraphs, _frequencies(stats), *fault_paragraphs(faults(stats.scan), paint))


def _lengths(noun: str, lengths: Distribution, look: Look) -> Iterator[str]:
    yield (
        f"{counted(lengths.count, noun)}, of {lengths.min:,} to {counted(lengths.max, 'token')}; "
        f"the mean is {lengths.mean:,.1f}"
    )
    yield "  " + "  ".join(f"p{name} {value:,}" for name, value in lengths.percentiles.items())
    bins = length_bins(lengths.histogram)
    most, width = max(lengths.histogram), len(bins[-1][0])
    for label, count in bins:
        bar = "#" * -(-_BAR * count // most)
        yield f"  {label:>{width}}  {count:>{len(f'{most:,}')},}  {bar}".rstrip()
    yield "  the shortest:"
    for short in lengths.shortest[:SHOWN]:
        place = f"--doc {short.document}" if short.sequence is None else f"--seq {short.sequence}"
        yield f"    {look(short.path, place)}  # {counted(short.tokens, 'token')}"


def _frequencies(stats: Stats) -> Iterator[str]:
    size, total = stats.scan.vocab, max(stats.scan.totals.tokens, 1)
    used = counted(stats.distinct_ids, "distinct id")
    if size:
        used += f", which is {stats.distinct_ids / size:.1%} of the vocabulary's {size:,}"
    yield used + f"; {counted(stats.other_tokens, 'token')} outside it" * bool(stats.other_tokens)
    for each in stats.commonest:
        count = f"{each.count:>{len(f'{stats.commonest[0].count:,}')},}"
        text = "" if each.text is None else f'  "{printable(each.text)}"'
        yield f"  {each.id:>6}  {count}  {each.count / total:6.2%}{text}"
