"""Which tokens of an excerpt are trained. It reads only those, and needs no NumPy."""

from tokshard.core.errors import TokshardError
from tokshard.core.excerpts import Part
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.dataset.opening import open_one
from tokshard.dataset.roles import label_pairs, parallel_names
from tokshard.labels.targets import INPUTS, LABELS, Targets
from tokshard.storage.paths import is_offered
from tokshard.tokens.source import TokenSource


class TrainedTokens:
    """It adds to `notes` why some excerpt could not be marked."""

    def __init__(self, shard: Shard, settings: Settings, notes: list[str]) -> None:
        self._shard, self._settings, self._notes = shard, settings, notes
        self._targets = Targets.within(shard) or self._pair()

    def of(self, part: Part, ids: list[int]) -> list[bool] | None:
        """For the first ids of this part. None if nothing says which are trained."""
        if not (ids and (targets := self._targets) and targets.deciding):
            return None
        columns = [targets.columns[name] for name in targets.deciding]
        starts = [self._start_in(column, part) for column in columns]
        values = [
            TokenSource.of(column).ids(start, start + len(ids))
            for column, start in zip(columns, starts, strict=True)
            if start is not None
        ]
        if [*map(len, values)] != [len(ids)] * len(columns):
            return self._unmarked(f"{' or '.join(targets.deciding)} and ids differ in length")
        if LABELS not in targets.columns:
            return [all(flags) for flags in zip(*values, strict=True)]
        masking = targets.masking_ids(self._settings)
        live = [label not in masking for label in values[0]]
        if INPUTS not in targets.columns or _mostly_equal(values[0], live, ids):
            return live
        if not _mostly_equal(values[0], live, ids[1:]):
            return self._unmarked("the labels are not copies of these ids")
        self._notes.append(f"{self._shard.path}: its labels are already one token ahead")
        # The label of the first token lies before it, unless that token opens its row.
        before = TokenSource.of(columns[0]).ids((starts[0] or 0) - 1, starts[0] or 0)
        return [before == ids[:1], *live[:-1]]

    def _start_in(self, column: Shard, part: Part) -> int | None:
        """An earlier row may have another length there."""
        ours, theirs = self._shard.index, column.index
        if ours is theirs or not (ours and theirs) or part.document is None:
            return part.token_offset if column.token_count == self._shard.token_count else None
        if ours.document_count != theirs.document_count:
            return None
        try:
            with ours.open() as our_rows, theirs.open() as their_rows:
                here, there = our_rows.span_of(part.document), their_rows.span_of(part.document)
        except TokshardError:
            return None
        is_as_long = here[1] - here[0] == there[1] - there[0]
        return part.token_offset + there[0] - here[0] if is_as_long else None

    def _unmarked(self, cause: str) -> list[bool] | None:
        self._notes.append(f"{self._shard.path}: {cause}, so the trained tokens are not marked")
        return None

    def _pair(self) -> Targets | None:
        path, settings = self._shard.path, self._settings
        holds_labels = settings.holds_labels(path)
        partners = (
            other
            for other in dict.fromkeys(parallel_names(path))
            if settings.holds_labels(other) != holds_labels
            if label_pairs([path, other], settings.without("label_globs")) and is_offered(other)
        )
        partner = next(partners, None)
        if holds_labels:
            if partner:
                self._notes.append(f"these are labels; the masked text is in {partner}")
            return Targets.of_pair(self._shard, None)
        try:
            labels = open_one(partner, settings) if partner else None
        except TokshardError as error:
            self._unmarked(f"its labels cannot be read ({error})")
            return None
        return Targets.of_pair(labels, self._shard) if labels and labels.token_count else None


def _mostly_equal(labels: list[int], live: list[bool], ids: list[int]) -> bool:
    pairs = zip(labels, live, ids, strict=False)
    matches = [label == token for label, is_live, token in pairs if is_live]
    return 2 * sum(matches) >= len(matches)
