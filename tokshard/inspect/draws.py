"""Random numbers that depend on the seed alone.

Neither `random` nor NumPy's generators promise the same sample in their next version.
"""

from hashlib import sha256


def draw(count: int, population: int, seed: int) -> list[int]:
    """Different numbers below `population`. A larger count begins with the same ones."""
    # The first steps of a Fisher-Yates shuffle, which stores only the places that have changed.
    moved: dict[int, int] = {}
    drawn = []
    for step in range(min(count, population)):
        # With 256 bits, the remainder favours no number by a measurable amount.
        bits = int.from_bytes(sha256(f"{seed}:{step}".encode()).digest(), "big")
        place = step + bits % (population - step)
        drawn.append(moved.get(place, place))
        moved[place] = moved.get(step, step)
    return drawn
