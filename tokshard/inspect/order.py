"""Whether a set's documents are shuffled.

Windows differ from the whole by chance too, and more so where the documents vary more. So the
yardstick is the same documents, dealt at random into windows of the same sizes.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from tokshard.core.errors import UnreadableError
from tokshard.core.stats import Order, WindowDistance
from tokshard.dataset.members import Evidence
from tokshard.dataset.model import Dataset
from tokshard.dataset.roles import held_out
from tokshard.inspect.windows import Sampled, marked_documents, sample_windows
from tokshard.workers.pool import Workers

Features = NDArray[np.float32]  # a row for each document

_FEWEST_DOCUMENTS = 200
_BUCKET_BITS = 8
_MIXER = np.uint32(0x9E3779B1)
_SHUFFLES = 64
_DEVIATIONS = 5  # of the shuffles' own scatter, which chance very rarely exceeds
_LEAST_EXCESS = 0.15  # a smaller one may be real, but is too slight to mention
_MOST_BLIND_SHARE = 1 / 8
_TOO_LONG = Order(reason="too many tokens are in documents that are too long for the sample")


def measure_order(dataset: Dataset, workers: Workers) -> Order:
    shards = _training_stream(dataset)
    # A shard may lie wholly within one document.
    marked = [e for e in shards if marked_documents(e) or (e.shard.is_stream and e.delimiter)]
    if 2 * _tokens(marked) <= _tokens(shards):
        return Order(reason="most documents have no known ends; pass their delimiter with --eot")
    if sum(map(marked_documents, marked)) < _FEWEST_DOCUMENTS:
        return Order(reason=f"the set is too small, with fewer than {_FEWEST_DOCUMENTS} documents")
    try:
        windows, blind_share = sample_windows(marked, workers)
    except UnreadableError as error:
        return Order(reason=f"{error.path} could not be read again")
    documents = [document for window in windows for document in window]
    if len(documents) < _FEWEST_DOCUMENTS // 2:
        return _TOO_LONG
    starts = [0, *accumulate(map(len, windows))][:-1]
    # Unlike NumPy's newer generators, this one gives the same numbers in every version.
    generator = np.random.RandomState(0)
    shuffles = [generator.permutation(len(documents)) for _ in range(_SHUFFLES)]
    ids = _difference(_id_shares(documents), starts, shuffles)
    lengths = _difference(_log_lengths(documents), starts, shuffles)
    is_shuffled = not (ids.is_beyond_chance or lengths.is_beyond_chance)
    if is_shuffled and blind_share > _MOST_BLIND_SHARE:
        return _TOO_LONG
    return Order(
        shuffled=is_shuffled,
        windows=len(windows),
        documents=len(documents),
        ids=ids,
        lengths=lengths,
    )


def _training_stream(dataset: Dataset) -> list[Evidence]:
    """Without labels, and without validation shards unless there are no others."""
    members = [(each, series.settings) for series in dataset.series for each in series.evidence]
    texts = [
        (each, is_held_out)
        for (each, settings), is_held_out in zip(members, held_out(dataset.series), strict=True)
        if each.shard.traits.is_for_training and not settings.holds_labels(each.shard.path)
    ]
    return [each for each, is_held_out in texts if not is_held_out] or [each for each, _ in texts]


def _tokens(shards: Sequence[Evidence]) -> int:
    return sum(each.shard.token_count for each in shards)


def _id_shares(documents: Sequence[Sampled]) -> Features:
    """The square roots of the shares, so that the few most common ids do not decide alone."""
    ids = np.concatenate([each.head.astype(np.uint32) for each in documents])
    sizes = np.array([len(each.head) for each in documents])
    buckets = (ids * _MIXER) >> np.uint32(32 - _BUCKET_BITS)
    cells = np.repeat(np.arange(len(documents)) << _BUCKET_BITS, sizes) + buckets
    counts = np.bincount(cells, minlength=len(documents) << _BUCKET_BITS)
    shares: Features = (counts.reshape(len(documents), -1) / sizes[:, None]).astype(np.float32)
    return np.sqrt(shares)


def _log_lengths(documents: Sequence[Sampled]) -> Features:
    """Logarithms, so that one huge document does not decide alone, but a run of them shows."""
    lengths: Features = np.array([[each.length] for each in documents], np.float32)
    return np.log(lengths)


def _difference(
    features: Features, starts: Sequence[int], shuffles: Sequence[NDArray[np.int64]]
) -> WindowDistance:
    if (features == features[0]).all():  # such as the lengths of padded rows
        return WindowDistance(ratio=1.0, threshold=1 + _LEAST_EXCESS)
    centred = features - features.mean(axis=0)
    spans = [*zip(starts, [*starts[1:], len(features)], strict=True)]

    def distance(rows: Features) -> float:
        # Sums, not means: a window that a long document has cut short must not weigh more.
        sums = np.array([rows[start:stop].sum(axis=0) for start, stop in spans])
        return float(np.square(sums).sum())

    by_chance = np.array([distance(centred[order]) for order in shuffles])
    usual = float(by_chance.mean())
    excess = max(_DEVIATIONS * float(by_chance.std()) / usual, _LEAST_EXCESS)
    return WindowDistance(ratio=round(distance(centred) / usual, 2), threshold=round(1 + excess, 2))
