"""One pass over a shard's labels, masks and positions, to a `LabelSummary`."""

from collections.abc import Callable, Collection, Iterable
from functools import reduce
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from tokshard.core.findings import MAX_EXAMPLES
from tokshard.core.settings import Settings
from tokshard.core.summary import Spot, Tally
from tokshard.core.training import Alignment, LabelSummary, Reach, Sign
from tokshard.labels import blocks
from tokshard.labels.alignment import Labelled
from tokshard.labels.blocks import RowBlock, row_blocks
from tokshard.labels.flags import Flags, among, firsts, per_row, rows_at
from tokshard.labels.packing import PackedRows
from tokshard.labels.rows import EndIds, TrainedRows, likely_stop
from tokshard.labels.targets import ATTENTION, EXAMPLE_LENGTHS, INPUTS, LABELS, Targets
from tokshard.labels.turns import compare_turns, find_turns
from tokshard.tokens.offsets import Offsets, Tokens
from tokshard.tokens.source import TokenSource
from tokshard.vocab.chat import ChatMarkers

LONGEST_ROW = 1 << 22  # in tokens; a longer one is only counted, so that memory stays bounded


class LabelQuery(NamedTuple):
    settings: Settings
    eot: int | None
    chat: ChatMarkers | None
    cut_rows: Collection[int] = ()  # parts of examples that go on in another file
    listener: Callable[[Sign, Spot], None] | None = None  # hears of every row with a sign

    @property
    def end_ids(self) -> EndIds:
        tokenizer = self.settings.tokenizer
        stops = {
            self.eot,
            tokenizer.eos if tokenizer else None,
            *(self.chat.stops if self.chat else ()),
        }
        known = tuple(sorted(token for token in stops if token is not None))
        return EndIds(known, self.settings.pad, are_all_known=tokenizer is not None)


def measure_labels(targets: Targets, query: LabelQuery) -> LabelSummary:
    """Under --quick, and for pre-training data, it reads only the indexes."""
    measurement = _Measurement(targets, query)
    if not targets.shard.index:
        for name in targets.deciding:
            measurement.count(TokenSource.of(targets.columns[name]))
        return measurement.summary()
    reads_values = not (query.settings.quick or targets.is_for_pretraining)
    for block in row_blocks(targets.columns):
        fitting = measurement.compare_lengths(block)
        if reads_values:
            measurement.add(block, fitting)
    return measurement.summary()


def find_alignment(targets: Targets, settings: Settings) -> Alignment | None:
    """From the first rows that have live labels."""
    measurement = _Measurement(targets, LabelQuery(settings, None, None))
    for block in row_blocks(targets.columns):
        measurement.add(block, measurement.compare_lengths(block))
        if measurement.alignment:
            break
    return measurement.alignment


class _Measurement:
    def __init__(self, targets: Targets, query: LabelQuery) -> None:
        self._targets, self._query, self._end_ids = targets, query, query.end_ids
        self._frame = LABELS if targets.kind == "pair" else INPUTS  # that places are given in
        self._masking = targets.masking_ids(query.settings) if LABELS in targets.columns else []
        self._rows = self._label_count = self._trained = 0
        self._signs: dict[Sign, Tally] = {}
        self._packing_faults: dict[str, None] = {}
        # The block's rows that have an error, of which other signs would be mere consequences.
        self._broken = np.zeros(0, bool)
        self._reach, self._has_plain_markers = Reach(), False
        self._repeats_inputs: bool | None = None
        self._false_mask: int | None = None
        self.alignment: Alignment | None = "apart" if query.settings.is_encoder_decoder else None

    def summary(self) -> LabelSummary:
        return LabelSummary(
            self._rows,
            self._label_count,
            self._trained,
            self._signs,
            self.alignment,
            bool(self._repeats_inputs),
            tuple(self._packing_faults),
            self._reach,
            self._has_plain_markers,
            self._false_mask,
        )

    def compare_lengths(self, block: RowBlock) -> list[str]:
        """Begins a block. Returns the columns whose rows are all as long as the inputs."""
        self._broken = np.zeros(len(block.lengths(self._frame)), bool)
        self._rows += len(self._broken)
        fitting, misfits = [], []
        for name in block.edges if INPUTS in block.edges else ():
            if name in (INPUTS, EXAMPLE_LENGTHS):
                continue
            rows = np.flatnonzero(block.lengths(name) != block.lengths(INPUTS))
            if not len(rows):
                fitting.append(name)
            elif name == LABELS:
                self._note_rows("other-length", block, rows)
            else:
                self._packing_faults[f"{name} is not as long as the ids"] = None
                misfits.append(rows)
        if misfits:
            self._note_rows("bad-packing", block, np.unique(np.concatenate(misfits)))
        return fitting

    def count(self, source: TokenSource, start: int = 0, stop: int | None = None) -> int:
        """Where there are no rows to hold in memory. Returns the trained tokens."""
        stop, trained = source.token_count if stop is None else stop, 0
        with source:
            for at in range(start, stop, blocks.BLOCK_TOKENS):
                values = source.array(at, min(at + blocks.BLOCK_TOKENS, stop))
                is_masked = among(values, self._masking if LABELS in self._targets.columns else [0])
                trained += len(values) - int(np.count_nonzero(is_masked))
        self._label_count += stop - start
        self._trained += trained
        return trained

    def add(self, block: RowBlock, fitting: list[str]) -> None:
        deciding = self._targets.deciding
        if max(edges[-1] - edges[0] for edges in block.edges.values()) > LONGEST_ROW:
            for name in deciding[:1]:
                if not self.count(block.sources[name], *block.edges[name].tolist()):
                    self._note_rows("all-masked", block, np.zeros(1, np.int64))
            return
        has_inputs = INPUTS in block.edges and block.lengths(INPUTS).any()
        ids = block.read(INPUTS) if has_inputs else None
        values = {name: block.read(name) for name in fitting if name != LABELS}
        examples = None if ids is None else self._check_layout(block, ids, values)
        if deciding == [LABELS]:
            taught = self._check_labels(block, ids, is_parallel=LABELS in fitting)
        elif ids is not None and deciding and values.keys() >= {*deciding}:
            taught = ids, Flags(reduce(np.logical_and, (values[name] != 0 for name in deciding)))
            self._count_rows(block, INPUTS, taught[1])
        else:
            return
        if taught and examples is not None:
            ids, trained = taught
            if self._broken.any():
                trained = Flags(trained.values & np.repeat(~self._broken, block.lengths(INPUTS)))
            edges = block.own_edges(INPUTS)
            may_guess = not (self._end_ids.stops or self._query.settings.eot == "none")
            if may_guess and (stop := likely_stop(ids, trained, edges)) is not None:
                self._end_ids = self._end_ids._replace(stops=(stop,))
            rows = TrainedRows(ids, trained, edges, self._end_ids)
            self._check_rows(block, rows, examples, values.get(ATTENTION))

    def _check_layout(self, block: RowBlock, ids: Tokens, values: dict[str, Tokens]) -> Offsets:
        """Returns the edges of the examples."""
        edges, faults = block.own_edges(INPUTS), list[tuple[str, Offsets]]()
        layout = PackedRows(ids, edges, values)
        if EXAMPLE_LENGTHS in block.edges:
            listed = block.read(EXAMPLE_LENGTHS), block.own_edges(EXAMPLE_LENGTHS)
            starts = edges[layout.unlike_lengths(*listed)].clip(max=len(ids) - 1)
            faults.append((f"{EXAMPLE_LENGTHS} do not add up to the row's length", starts))
        if faults := [fault for fault in (*faults, *layout.faults()) if len(fault[1])]:
            self._packing_faults.update((text, None) for text, _ in faults)
            places = np.concatenate([offsets for _, offsets in faults])
            self._note(block, [("bad-packing", places[~self._broken[rows_at(edges, places)]])])
        return layout.examples

    def _check_labels(
        self, block: RowBlock, ids: Tokens | None, *, is_parallel: bool
    ) -> tuple[Tokens, Flags] | None:
        """Returns the ids and which are trained, if the labels are copies of them."""
        labelled = Labelled.of(block.read(LABELS), block.own_edges(LABELS), self._masking)
        if ids is not None and is_parallel and labelled.live.total and self.alignment is None:
            labelled = self._align(labelled, ids)
        self._count_rows(block, LABELS, labelled.live)
        if self._targets.kind == "table":  # a shard of labels has had its own scan
            self._check_range(block, labelled, ids if is_parallel else None)
        if ids is None or not labelled.live.total:
            return None
        if not is_parallel and self._repeats_inputs is None:
            self._repeats_inputs = labelled.repeat_despite_lengths(ids, block.own_edges(INPUTS))
        if not is_parallel or self.alignment == "apart":
            own = TrainedRows(labelled.labels, labelled.live, labelled.edges, self._end_ids)
            for sign, offsets in own.padding(None, needs_a_stop=True):
                self._note_rows(sign, block, rows_at(labelled.edges, offsets))
            return None
        shift = int(self.alignment == "shifted")
        self._compare(block, labelled, ids, shift)
        if self.alignment == "astray":
            return None
        return labelled.as_trained(ids, shift)

    def _align(self, labelled: Labelled, ids: Tokens) -> Labelled:
        """Returns the labels as they were meant."""
        self.alignment = labelled.alignment(ids, self._end_ids.stops)
        mask = labelled.false_mask(ids) if self.alignment in ("apart", "astray") else None
        if mask is not None and not self._is_outside(np.array(mask)):
            meant = Labelled.of(labelled.labels, labelled.edges, [*self._masking, mask])
            if meant.alignment(ids, self._end_ids.stops) == "copied":
                self.alignment, self._false_mask = "copied", mask
                self._masking.append(mask)
                return meant
        return labelled

    def _count_rows(self, block: RowBlock, name: str, live: Flags) -> None:
        edges = block.own_edges(name)
        starts, ends = edges[:-1], edges[1:]
        self._label_count += len(live.values)
        self._trained += live.total
        first = live.first_from(starts)
        self._note_rows("all-masked", block, np.flatnonzero((first >= ends) & (ends > starts)))
        self._note_rows("opens-masked", block, np.flatnonzero((first > starts) & (first < ends)))

    def _check_range(self, block: RowBlock, labelled: Labelled, ids: Tokens | None) -> None:
        is_bad = self._is_outside(labelled.labels) & labelled.live.values
        offsets = np.flatnonzero(is_bad)
        if ids is not None:  # a copy of a bad id is reported with that id
            offsets = offsets[labelled.labels[offsets] != ids[offsets]]
        rows = rows_at(labelled.edges, offsets)
        within = None if ids is None else offsets - labelled.edges[rows]
        self._note_rows("bad-label", block, rows, within, labelled.labels[offsets])

    def _is_outside(self, values: Tokens) -> Tokens:
        vocab = self._query.settings.vocab
        return (values < 0) | (values >= vocab) if vocab else values < 0

    def _compare(self, block: RowBlock, labelled: Labelled, ids: Tokens, shift: int) -> None:
        edges, live = labelled.edges, labelled.live_counts
        unlike = labelled.unlike(ids, shift)
        wrong = labelled.unexplained(unlike, shift, self._end_ids.stops)
        inputs = ids.take(wrong + shift, mode="clip")
        wrong = wrong[~(self._is_outside(labelled.labels[wrong]) | self._is_outside(inputs))]
        is_slipped = (live > 1) & (2 * per_row(edges, unlike) > live) & (per_row(edges, wrong) > 0)
        self._note_rows("slipped", block, np.flatnonzero(is_slipped))
        self._note(block, [("altered", wrong[~is_slipped[rows_at(edges, wrong)]])])

    def _check_rows(
        self, block: RowBlock, rows: TrainedRows, examples: Offsets, attention: Tokens | None
    ) -> None:
        self._note(block, rows.stopping(may_pad_after_a_cut=attention is not None), rows.ids)
        self._note(block, rows.padding(attention), rows.ids)
        signs, self._reach = rows.prompts(examples, self._reach)
        if (chat := self._query.chat) and (turns := find_turns(rows, examples, chat)):
            self._has_plain_markers |= turns.has_plain_markers
            # Among chats, a text without turns has no prompt to mask.
            del signs["unmasked"]
            signs |= compare_turns(turns, rows, examples, chat)
        self._note(block, signs.items())

    def _note(
        self, block: RowBlock, signs: Iterable[tuple[Sign, Offsets]], ids: Tokens | None = None
    ) -> None:
        """The first place in each row."""
        edges = block.own_edges(INPUTS)
        for sign, places in signs:
            if len(offsets := np.sort(places)):
                rows = rows_at(edges, offsets)
                rows, offsets = rows[kept := firsts(rows)], offsets[kept]
                tokens = None if ids is None else ids[offsets]
                self._note_rows(sign, block, rows, offsets - edges[rows], tokens)

    def _note_rows(
        self,
        sign: Sign,
        block: RowBlock,
        rows: Offsets,
        within: Offsets | None = None,
        tokens: Tokens | None = None,
    ) -> None:
        if sign in ("bad-packing", "slipped"):
            self._broken[rows] = True
        kept = np.flatnonzero(~among(rows + block.first_row, self._query.cut_rows))
        if not len(kept):
            return
        tally = self._signs.get(sign, Tally())
        spots = (
            Spot(
                int(block.edges[self._frame][rows[n]] + (0 if within is None else within[n])),
                None if tokens is None else int(tokens[n]),
                block.first_row + int(rows[n]),
            )
            for n in kept
        )
        first = [*islice(spots, MAX_EXAMPLES - len(tally.first))]
        self._signs[sign] = Tally(tally.total + len(kept), (*tally.first, *first))
        if listener := self._query.listener:
            for spot in chain(first, spots):
                listener(sign, spot)
