"""Counts, lengths and frequencies, for a person."""

from collections.abc import Callable, Iterator, Sequence

from tokshard.core.stats import Distribution, IdCounts, SourceTotals, Stats
from tokshard.core.wording import counted, printable
from tokshard.reports.outline import length_bins
from tokshard.reports.text import SHOWN, Paint, as_text, fault_paragraphs, faults, skipped_lines

_BAR = 40
_LISTED_SOURCES = 40


# The command that shows a place in a shard.
Look = Callable[[str, str], str]


def render_stats(stats: Stats, look: Look, paint: Paint) -> str:
    totals, documents, sequences = stats.scan.totals, stats.documents, stats.sequences
    counts = [counted(totals.shards, "shard"), counted(totals.tokens, "token")]
    paragraphs = [[", ".join(counts), *skipped_lines(stats.scan.shards)]]
    if trained := stats.trained:
        paragraphs[0].append(
            f"trained: {trained.share:.1%}, or {trained.tokens:,} of "
            f"{counted(trained.out_of, 'token')} in {counted(trained.shards, 'shard')} with labels "
            "or masks"
        )
    if len(stats.sources) > 1:
        paragraphs.append([*_sources(stats.sources)])
    if documents is None:
        paragraphs.append(
            ["no documents were seen; if a delimiter marks them, pass --eot or --tokenizer"]
        )
    else:
        paragraphs.append([*_lengths("document", documents, look)])
    if documents and sequences and sequences.histogram != documents.histogram:
        paragraphs.append([*_lengths("sequence", sequences, look)])
    if documents:
        paragraphs.append([*_order(stats)])
    if stats.ids:
        paragraphs.append([*_frequencies(stats.ids, totals.tokens)])
    else:
        paragraphs.append(
            ["ids: not listed, as the sources have different vocabularies; pick one with --source"]
        )
    return as_text(*paragraphs, *fault_paragraphs(faults(stats.scan), paint))


def _sources(sources: Sequence[SourceTotals]) -> Iterator[str]:
    kind, largest = sources[0].kind, sorted(sources, key=lambda each: -each.tokens)
    rows = [(kind, "shards", "tokens", "share", "documents", "mean length")] + [
        (
            printable(each.name or "(other paths)"),
            f"{each.shards:,}",
            f"{each.tokens:,}",
            f"{each.share:.1%}",
            "-" if each.documents is None else f"{each.documents:,}",
            "-" if each.mean_length is None else f"{each.mean_length:,.1f}",
        )
        for each in largest[:_LISTED_SOURCES]
    ]
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *figures in rows:
        yield "  ".join([name.ljust(name_width), *map(str.rjust, figures, widths)])
    if rest := largest[_LISTED_SOURCES:]:
        share = sum(each.share for each in rest)
        yield f"and {counted(len(rest), f'more {kind}')} with {share:.1%}; --json lists them all"


def _order(stats: Stats) -> Iterator[str]:
    order = stats.order
    if order.ids is None or order.lengths is None:
        yield f"order: cannot tell, as {printable(order.reason or '')}"
        return
    verdict = "looks shuffled" if order.shuffled else "not shuffled"
    yield f"order: {verdict}, from {order.documents:,} documents in {order.windows} windows"
    for name, each in (("ids", order.ids), ("document lengths", order.lengths)):
        yield (
            f"  in their {name}, windows differ {each.ratio:.2f} times as much as after a shuffle "
            f"(up to {each.threshold:.2f} counts as shuffled)"
        )
    if not order.shuffled and len(stats.sources) > 1:
        kind = stats.sources[0].kind
        how = "pick it with --source" if kind == "source" else "name it alone"
        yield f"  this takes one {kind} after another; for the order within one, {how}"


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


def _frequencies(ids: IdCounts, tokens: int) -> Iterator[str]:
    size, total = ids.vocab, max(tokens, 1)
    used = counted(ids.distinct, "distinct id")
    if size:
        used += f", which is {ids.distinct / size:.1%} of the vocabulary's {size:,}"
    yield used + f"; {counted(ids.other_tokens, 'token')} outside it" * bool(ids.other_tokens)
    for each in ids.commonest:
        count = f"{each.count:>{len(f'{ids.commonest[0].count:,}')},}"
        text = "" if each.text is None else f'  "{printable(each.text)}"'
        yield f"  {each.id:>6}  {count}  {each.count / total:6.2%}{text}"
