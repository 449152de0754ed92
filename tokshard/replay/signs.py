"""Which tokens of a row are odd, and in what way. Each sign is a mask over the row."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tokshard.core.settings import Settings
from tokshard.kernels.abi import COUNTED_IDS
from tokshard.text.notation import PROBE_TOKENS, encoding_of
from tokshard.tokens.offsets import Offsets

Mask: TypeAlias = NDArray[np.bool_]

_LONG_RUN = 128  # deep indentation is shorter
_PHRASE_TOKENS, _REPEATS = 48, 4  # code and tables repeat shorter phrases, or less often
_TINY_DOCUMENT = 16
RARITY_WINDOW = 32
_RARE_SPREADS = 2.5  # above the median window, in steps from the median to the 90th percentile
_MIX = np.random.RandomState(0).randint(0, 2**63, _PHRASE_TOKENS, np.int64) | 1


class SignReader:
    def __init__(self, sample: Sequence[tuple[Offsets, int | None]], settings: Settings) -> None:
        """`sample` has rows of the whole set, each with its delimiter."""
        self._settings = settings
        # Rows and not tokens are counted, so that one odd document cannot make its ids look usual.
        present = np.concatenate([np.unique(ids).clip(0, COUNTED_IDS) for ids, _ in sample])
        rows_with = np.append(np.bincount(present), 0)
        self._surprise = np.log2((len(sample) + 1) / (rows_with + 0.5))
        windows = np.concatenate([self._rarity(*row)[::RARITY_WINDOW] for row in sample])
        usual, high = np.percentile(windows[windows > 0] if windows.any() else [0], [50, 90])
        self._rare_above = usual + max(_RARE_SPREADS * (high - usual), 1)

    def signs(self, ids: Offsets, delimiter: int | None, path: str) -> dict[str, Mask]:
        """Only those that the row has. A token has one sign at most: the first that applies."""
        rarity = self._rarity(ids, delimiter)
        candidates = {
            "bad-ids": self._bad(ids, path),
            "garbage": self._garbage(ids, rarity),
            "long-run": _in_long_runs(ids),
            "tiny-documents": _in_tiny_documents(ids, delimiter),
            "repetition": _repeated(ids),
            "rare-ids": _covered(rarity > self._rare_above, RARITY_WINDOW, len(ids)),
        }
        signs, taken = {}, np.zeros(len(ids), bool)
        for name, mask in candidates.items():
            if mask is not None and (own := mask & ~taken).any():
                signs[name], taken = own, taken | own
        return signs

    def _bad(self, ids: Offsets, path: str) -> Mask | None:
        settings = self._settings
        bad = (ids < 0) | (ids >= settings.vocab) if settings.vocab else ids < 0
        return bad & ~np.isin(ids, [*settings.allowed_in(path)]) if bad.any() else None

    def _rarity(self, ids: Offsets, delimiter: int | None) -> NDArray[np.float64]:
        """The mean surprise of each window, or 0 if it is not within one document."""
        means = _sums(self._surprise.take(ids, mode="clip"), RARITY_WINDOW) / RARITY_WINDOW
        return means * _is_all(ids != delimiter, RARITY_WINDOW)

    def _garbage(self, ids: Offsets, rarity: NDArray[np.float64]) -> Mask | None:
        """Decoding is slow, so two probes decide whether the whole row is worth it."""
        if (tokenizer := self._settings.tokenizer) is None or not len(rarity):
            return None

        def is_encoded(start: int) -> bool:
            window = ids[start : start + PROBE_TOKENS].tolist()
            # Most tokenizers have no gaps, and so only the ends need a look.
            checked = window if tokenizer.gaps else (min(window), max(window))
            is_text = rarity[start] and all(map(tokenizer.has, checked))
            return bool(is_text and encoding_of(tokenizer.codec().decode(window).strip()))

        if not (is_encoded(int(rarity.argmax())) or is_encoded(len(rarity) // 2)):
            return None
        starts = np.zeros(len(rarity), bool)
        starts[:: PROBE_TOKENS // 2] = [*map(is_encoded, range(0, len(rarity), PROBE_TOKENS // 2))]
        return _covered(starts, PROBE_TOKENS, len(ids))


def _sums(values: NDArray[np.generic], width: int) -> NDArray[np.float64]:
    """Of each window."""
    totals = np.concatenate([[0], values.cumsum()])
    return np.asarray(totals[width:] - totals[:-width])


def _is_all(mask: Mask, width: int) -> Mask:
    return np.asarray(_sums(mask, width) == width)


def _covered(starts: Mask, width: int, length: int) -> Mask | None:
    """The tokens of the windows that begin at these."""
    if not starts.any():
        return None
    return np.convolve(starts, np.ones(width, bool))[:length]


def _repeated(ids: Offsets) -> Mask | None:
    """The tokens of the phrases that the row has several times."""
    if not (width := min(_PHRASE_TOKENS, len(ids) // _REPEATS)):
        return None
    hashes = np.correlate(ids, _MIX[:width])
    ordered = np.sort(hashes)
    repeated = ordered[_REPEATS - 1 :][ordered[_REPEATS - 1 :] == ordered[: 1 - _REPEATS]]
    return _covered(np.isin(hashes, repeated), width, len(ids)) if len(repeated) else None


def _in_long_runs(ids: Offsets) -> Mask | None:
    width = min(_LONG_RUN, len(ids) // 2 + 2)
    return _covered(_is_all(ids[1:] == ids[:-1], width - 1), width, len(ids))


def _in_tiny_documents(ids: Offsets, delimiter: int | None) -> Mask | None:
    ends = np.flatnonzero(ids == delimiter)
    if not (is_tiny := np.diff(ends) < _TINY_DOCUMENT).any():
        return None
    mask = np.zeros(len(ids), bool)
    mask[ends[0] : ends[-1]] = is_tiny.repeat(np.diff(ends))
    return mask
