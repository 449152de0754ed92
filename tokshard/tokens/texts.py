"""Documents as lists of ids, without the markers at their ends."""

from collections.abc import Collection, Iterator
from itertools import pairwise

from tokshard.tokens.documents import Documents


def document_ids(documents: Documents, markers: Collection[int]) -> Iterator[list[int]]:
    """Each row, also one that has no text."""
    with documents.source as source:
        for rows in documents.rows():
            edges = rows.edges.tolist()
            yield from (
                stripped(source.ids(start, stop), markers) for start, stop in pairwise(edges)
            )


def stripped(ids: list[int], markers: Collection[int]) -> list[int]:
    start, stop = 0, len(ids)
    while start < stop and ids[start] in markers:
        start += 1
    while start < stop and ids[stop - 1] in markers:
        stop -= 1
    return ids[start:stop]
