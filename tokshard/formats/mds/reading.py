"""Opening a shard, and holding it to the hashes in its index."""

from collections.abc import Mapping
from dataclasses import replace

from tokshard.core.dtypes import UINT8, TokenType
from tokshard.core.findings import Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.core.wording import FETCH_AGAIN
from tokshard.formats import containers
from tokshard.formats.common.blocks import as_ranges
from tokshard.formats.common.chunks import Unpacking, lacking_extra, size_fault, stream_fault
from tokshard.formats.common.columns import USUAL_NAMES, IntegerColumn, choose_columns
from tokshard.formats.common.packed import copy_fault, with_unpacked_copy
from tokshard.formats.common.tables import BlockSize, ColumnLayout, RowFaults, finished, table_shard
from tokshard.formats.common.width import apparent_width, type_of_width
from tokshard.formats.mds import inventory
from tokshard.formats.mds.samples import SampleColumn, SampleTable
from tokshard.storage.files import reopen
from tokshard.storage.local import File
from tokshard.tokens.source import TokenSource

_KIND = "an MDS shard"
_QUICKEST = ("xxh3_64", "xxh3_128", "xxh128", "xxh64", "xxh32", "sha1", "sha256")


def open_mds(file: File, base: Shard, settings: Settings, *, thoroughly: bool) -> Shard | Skipped:
    unpacking = Unpacking(inventory.method_of(file.path), thoroughly)
    if unpacking.method and (extra := lacking_extra(unpacking.method)):
        return containers.without_extra(file.path, "a compressed MDS shard", extra)
    if unpacking.method:
        base = replace(base, decoder=unpacking)
    with unpacking(file.state) as contents:
        shard = _opened(file, contents, base, unpacking, settings)
    return (
        shard
        if isinstance(shard, Skipped)
        else with_unpacked_copy(shard, inventory.unpacked(file.path))
    )


def _opened(
    file: File, contents: File, base: Shard, unpacking: Unpacking, settings: Settings
) -> Shard | Skipped:
    fault, layout = stream_fault(contents), SampleTable.read(contents)
    if fault and (fault.fix == "none" or isinstance(layout, Finding)):
        return base.with_finding(replace(fault, fix="none"))
    if isinstance(layout, Finding):
        return base.with_finding(layout)
    columns = layout.integer_columns(contents, settings.dtype)
    encodings = dict(
        zip(layout.config["column_names"], layout.config["column_encodings"], strict=True)
    )
    chosen = choose_columns(file.path, _KIND, columns, settings)
    if isinstance(chosen, Skipped):
        return _unless_pickled(chosen, encodings)
    faults = RowFaults(file.path)

    def locate(column: IntegerColumn) -> ColumnLayout:
        decoder = SampleColumn(column, unpacking)
        pieces, broken = decoder.rows(file.state)
        faults.add(
            "bad-index", "the lengths in a sample do not add up to its offsets", as_ranges(broken)
        )
        size = BlockSize(len(pieces.starts), int(pieces.edges[-1]) // column.dtype.width, 0)
        return ColumnLayout([size], decoder.row_edges, decoder)

    # Rows of narrower ids need not divide into this type, and must not be dropped for that.
    tokens = chosen.tokens
    if encodings[tokens.name] == "bytes" and len(
        SampleColumn(tokens, unpacking).rows(file.state).broken
    ):
        with SampleColumn(tokens._replace(dtype=UINT8), unpacking)(file.state) as data:
            width = apparent_width(data, 0, settings.vocab)
        if width and width != tokens.dtype.width:
            return base.with_finding(_of_another_width(file.path, tokens.dtype, width))
    shard = faults.noted_in(
        table_shard(replace(base, header=_facts(file, layout)), file.state, chosen, locate)
    )
    # A damaged last offset says nothing about the size.
    last = layout.whole_samples - 1
    is_last_sound = (
        not any(last in rows for _, rows in shard.broken_rows) or last < len(layout.offsets) - 2
    )
    for finding in filter(
        None, (size_fault(contents, layout.offsets, "sample") if is_last_sound else None, fault)
    ):
        shard = shard.with_finding(finding)
    return finished(shard, settings)


def _unless_pickled(skipped: Skipped, encodings: Mapping[str, str]) -> Skipped:
    """llm-foundry keeps the ids of its fine-tuning sets as JSON, and others pickle theirs."""
    for name, encoding in encodings.items():
        if encoding in ("pkl", "json") and name in ("turns", *USUAL_NAMES):
            return containers.unread(skipped.path, f"{_KIND} whose column {name} is in {encoding}")
    return skipped


def _facts(file: File, layout: SampleTable) -> tuple[tuple[str, int | str], ...]:
    facts: dict[str, int | str] = {
        "columns": inventory.columns_of(layout.config),
        "samples": len(layout.offsets) - 1,
        "bytes": int(layout.offsets[-1]),
    }
    is_packed = inventory.method_of(file.path) is not None
    facts |= {"packed bytes": file.size} if is_packed else {}
    listed = inventory.entry_of(file.path)
    # An entry of another size is stale, which the inventory's own rule reports.
    if listed and listed.facts.get("packed bytes" if is_packed else "bytes") == file.size:
        hashes = (listed.stored["zip_data" if is_packed else "raw_data"] or {}).get("hashes", {})
        for name in [*filter(hashes.__contains__, _QUICKEST), *hashes][:1]:
            facts["listed hash"] = f"{name} {hashes[name]}"
    return tuple(facts.items())


def check_mds(shard: Shard, settings: Settings) -> Shard:
    if shard.faults or settings.quick or not shard.extents:
        return shard
    state, header = shard.extents[0].file, dict(shard.header)
    if listed := header.get("listed hash"):
        algorithm, _, digest = str(listed).partition(" ")
        with reopen(state) as file:
            if inventory.digests(file, [algorithm]).get(algorithm, digest) != digest:
                message = (
                    f"its {algorithm} hash is not that in index.json; the loader would not notice"
                )
                return shard.with_finding(
                    found("bad-checksum", shard.path, message, FETCH_AGAIN, fix="none")
                )
    with Unpacking(inventory.method_of(shard.path), thoroughly=bool(shard.companions))(
        state
    ) as contents:
        contents.read(contents.size - 1, 1)  # the ids may end before a damaged stream does
        if fault := copy_fault(shard, contents):
            return shard.with_finding(fault)
    if f"{header['column']} bytes" not in str(header["columns"]).split(", "):
        return shard
    with TokenSource.of(shard) as source:
        width = apparent_width(source, 0, settings.vocab)
    if width is None or width == shard.token_type.width:
        return shard
    finding = _of_another_width(shard.path, shard.token_type, width)
    return replace(shard, is_scannable=False).with_finding(finding)


def _of_another_width(path: str, dtype: TokenType, width: int) -> Finding:
    real = type_of_width(width, signed=True)
    message = f"its column of bytes is read as {dtype.name}, but the ids look {real.name}"
    advice = f"pass --dtype {real.name}, and have the loader read that type"
    return found(
        "wrong-width", path, message, advice, fix="none", explained_by=f"--dtype {real.name}"
    )
