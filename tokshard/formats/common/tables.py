"""The shard of a table: a column of tokens, those beside it, and the rows that are unusable."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Extent, FileState, Shard
from tokshard.core.wording import FETCH_AGAIN, counted
from tokshard.formats.common.blocks import BlockIndex, ReadEdges
from tokshard.formats.common.columns import ChosenColumns, IntegerColumn
from tokshard.formats.common.findings import empty_shard
from tokshard.formats.common.width import check_stated
from tokshard.storage.local import File

_FLAT = "a repair keeps or drops whole rows, and here a row is one id; restore the file"


class BlockSize(NamedTuple):
    rows: int
    tokens: int  # 0 if it cannot be read
    byte_offset: int  # of the tokens


class ColumnLayout(NamedTuple):
    blocks: Sequence[BlockSize]
    read_edges: ReadEdges
    decoder: Callable[[FileState], File] | None = None


def table_shard(
    base: Shard,
    state: FileState,
    chosen: ChosenColumns,
    layout: Callable[[IntegerColumn], ColumnLayout],
) -> Shard:
    def shard_of(column: IntegerColumn) -> Shard:
        blocks, read_edges, decoder = layout(column)
        width = column.dtype.width
        extents = tuple(Extent(state, at, count * width) for _, count, at in blocks if count)
        shard = replace(base, dtype=column.dtype, extents=extents, decoder=decoder)
        if column.is_flat:
            return replace(shard, why_read_only=_FLAT)
        index = BlockIndex.of(state, [block[:2] for block in blocks], read_edges)
        return replace(shard, index=index, declared_documents=index.document_count)

    columns = tuple((role, shard_of(column)) for role, column in chosen.others.items())
    header = (("column", chosen.tokens.name), *base.header)
    others = tuple(name for name in chosen.all_names if name != chosen.tokens.name)
    return replace(shard_of(chosen.tokens), columns=columns, other_columns=others, header=header)


class RowFaults:
    """The rows of a table that cannot be used, by the rule that says why."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._rows: dict[str, dict[range, None]] = {}
        self._causes: dict[str, str] = {}

    def add(self, rule: str, cause: str, rows: Sequence[range]) -> None:
        if rows:
            self._causes.setdefault(rule, cause)
            self._rows.setdefault(rule, {}).update(dict.fromkeys(rows))

    def noted_in(self, shard: Shard) -> Shard:
        broken = tuple((rule, each) for rule, rows in self._rows.items() for each in rows)
        shard = replace(shard, broken_rows=broken if shard.index else ())
        for rule in self._rows:
            shard = shard.with_finding(self._finding(rule, has_rows=shard.index is not None))
        return shard

    def _finding(self, rule: str, *, has_rows: bool) -> Finding:
        count = reached = 0
        for rows in (spans := sorted(self._rows[rule], key=lambda each: each.start)):
            count, reached = (
                count + max(rows.stop - max(rows.start, reached), 0),
                max(reached, rows.stop),
            )
        message = f"{counted(count, 'row')} cannot be used: {self._causes[rule]}"
        advice = FETCH_AGAIN
        if rule == "missing-data":
            advice = "filter out the rows for which tokenising returned None"
        places = (Example(document=rows.start if has_rows else None) for rows in spans)
        return found(rule, self._path, message, advice, places, count=count, fix="lossy")


def _one_for_each_rule(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """A repair goes by the rule, so one that it cannot fix must not hide behind another."""
    by_rule: dict[str, Finding] = {}
    for each in findings:
        if (first := by_rule.setdefault(each.rule, each)) is not each:
            fix = each.fix if each.fix == "none" else first.fix
            by_rule[each.rule] = replace(first, message=f"{first.message}; {each.message}", fix=fix)
    return tuple(by_rule.values())


def finished(shard: Shard, settings: Settings) -> Shard:
    """With what remains to be said about any table."""
    shard = replace(shard, findings=_one_for_each_rule(shard.findings))
    if not (shard.extents or shard.faults):
        cause = "the table has no rows" if not shard.declared_documents else "every row is empty"
        return shard.with_finding(empty_shard(shard.path, cause))
    if not shard.extents:
        return replace(shard, findings=tuple(replace(each, fix="none") for each in shard.findings))
    return check_stated(shard, settings, "the schema")
