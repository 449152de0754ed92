"""Rules that compare the shards of a series."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tokshard.core.findings import MAX_EXAMPLES, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.dataset.members import Evidence
from tokshard.rules.bos import usual_bos
from tokshard.rules.convention import ends_with, starts_with


def short_shards(
    series: Sequence[Shard], was_repaired: Callable[[Shard], bool]
) -> Iterator[Finding]:
    if len(series) < 3 or series[0].traits.is_table:  # its rows are shared out evenly
        return
    # A file of fixed size is padded, however much text it has.
    sound = [s for s in series if s.token_count and not (s.faults or s.filler_tokens)]
    sizes = Counter(shard.token_count for shard in sound)
    usual, alike = max(sizes.items(), key=lambda item: item[::-1], default=(0, 0))
    if alike < 2 or 2 * alike < len(sound) - 1:
        return
    for shard in sound:
        if shard.token_count < usual and shard is not series[-1]:
            is_known = was_repaired(shard)
            yield found(
                "short-shard",
                shard.path,
                f"it has {counted(shard.token_count, 'token')}, and {alike:,} of its siblings have "
                f"{usual:,} each" + "; a repair has shortened it" * is_known,
                "no action is needed; tokshard undo restores the original"
                if is_known
                else "a valid shard can still have the wrong size; compare it with its source",
                severity="note" if is_known else "warning",
            )


def mixed(series: Sequence[Evidence], settings: Settings) -> Iterator[Finding]:
    """For shards that no other rule has found fault with."""
    if len(series) < 2 or settings.holds_labels(series[0].shard.path):
        return
    shards, sides = [each.shard for each in series], [*map(_side, series)]
    aspects: list[Sequence[str | None]] = [
        [f"the format {shard.traits.name}" for shard in shards],
        [f"{shard.dtype.name} tokens" if shard.dtype else None for shard in shards],
        ["a loss mask" if shard.mask else "no loss mask" for shard in shards],
        [*map(_columns, shards)],
        [*map(_delimiter, series)],
        *([sides] if all(sides) else []),
    ]
    told = set[str]()
    for values in aspects:
        if len(counts := Counter(filter(None, values))) < 2:
            continue
        [(usual, alike)] = counts.most_common(1)
        for shard, value in zip(shards, values, strict=True):
            if value not in (None, usual) and shard.path not in told:
                told.add(shard.path)
                yield _differs(shard.path, f"it has {value}, and {alike:,} of its series {usual}")
    yield from _without_bos([each for each in series if each.shard.path not in told], settings)


def _without_bos(series: Sequence[Evidence], settings: Settings) -> Iterator[Finding]:
    marked = Counter(bos for each in series if (bos := usual_bos(each, settings)) is not None)
    for bos, alike in marked.most_common(1):
        message = f"its documents lack the BOS {bos} that opens those of {alike:,} siblings"
        for shard, summary, _ in series:
            if len(summary.openers) == MAX_EXAMPLES and bos not in summary.openers:
                yield _differs(shard.path, message)


def _differs(path: str, message: str) -> Finding:
    advice = "tokenise the whole series with one script and one version of its libraries"
    return found("mixed-shards", path, message, advice)


def _columns(shard: Shard) -> str:
    """`datasets` fills a column that one file lacks with None."""
    names = ", ".join(sorted(shard.other_columns))
    return f"the further columns {names}" if names else "no further column"


def _delimiter(evidence: Evidence) -> str | None:
    if evidence.shard.index is None or evidence.shard.index.document_count < MAX_EXAMPLES:
        return None
    if (delimiter := evidence.delimiter) is None:
        return "no delimiter"
    return f"the delimiter {delimiter.id} at each document's {delimiter.position}"


def _side(evidence: Evidence) -> str | None:
    """Without an index, only a shard of whole documents shows it."""
    if (delimiter := evidence.delimiter) is None or evidence.shard.traits.documents_cross_files:
        return None
    opens, closes = starts_with(evidence, delimiter.id), ends_with(evidence, delimiter.id)
    return None if opens == closes else f"the delimiter {'first' if opens else 'last'}"


def unexpected_total(
    shards: int, tokens: int, settings: Settings, source: str | None
) -> Iterator[Finding]:
    told = []
    if settings.expect_shards not in (None, shards):
        told.append(f"{counted(shards, 'shard')}, not {settings.expect_shards:,}")
    if (expected := settings.expect_tokens) and tokens not in expected:
        bounds = f"{expected[0]:,}" + f" to {expected[-1]:,}" * (len(expected) > 1)
        told.append(f"{counted(tokens, 'token')}, not {bounds}")
    if told:
        subject = "the set" if source is None else f"the source {source}"
        advice = "look for shards that are missing, cut short or left over; or update the number"
        yield found("unexpected-total", None, f"{subject} has {' and '.join(told)}", advice)
