"""The kernels against a reference, however the work is cut into windows, ranges and threads."""

import sys
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import reference
from tests.guard_pages import guarded_buffers
from tests.writers import TYPE_CODES, index_bytes, write
from tokshard.core.dtypes import TOKEN_TYPES
from tokshard.core.settings import Settings
from tokshard.core.shard import Extent, Shard
from tokshard.formats import raw
from tokshard.formats.common import index_kernels
from tokshard.formats.detect import FORMATS, open_shard
from tokshard.kernels.abi import CHUNK_ENTRIES
from tokshard.scanner import job, ranges, shards
from tokshard.scanner.query import Query
from tokshard.storage import guarded_maps
from tokshard.storage.files import open_file
from tokshard.workers.pool import Workers

DELIMITER, BOS, PAD = 3, 4, 5
# Each type has its own kernels, which take seconds to compile.
DTYPES = [
    name if name in ("uint16", "int32") else pytest.param(name, marks=pytest.mark.slow)
    for name in TYPE_CODES
]


@st.composite
def cases(draw, dtype):
    limits = np.iinfo(dtype)
    width = limits.bits // 8
    window_tokens = draw(st.sampled_from([128, 256, 4096, 32768]))
    range_tokens = draw(st.sampled_from([37, 128, 1000, 4096, 1 << 20]))
    odd_ids = [0, 1, 99, 100, 101, limits.min, limits.max, limits.max - 99, limits.max // 2 + 1]
    any_id = st.sampled_from([DELIMITER, DELIMITER, BOS, PAD, *odd_ids])
    text = st.tuples(st.integers(1, 300), st.integers(0, 9)).map(
        lambda drawn: np.random.default_rng(drawn[1]).integers(6, 99, drawn[0]).tolist()
    )
    limit_lengths = [n + step for n in (2048, 4096 // width) for step in (-2, -1, 0, 1)]
    run = st.tuples(st.just(0) | any_id, st.sampled_from(limit_lengths) | st.integers(1, 5000))
    sentence = st.tuples(text, st.lists(any_id, max_size=1)).map(lambda two: two[0][:9] + two[1])
    opening = st.integers(0, 3).map(lambda count: [DELIMITER, *[BOS] * count])
    capped = st.sampled_from([59, 60, 249, 250, 251, 300]).map(
        lambda n: [7] * (n - 1) + [DELIMITER]
    )
    sentence |= opening | capped
    piece = text | st.lists(any_id, max_size=6) | run.map(lambda drawn: [drawn[0]] * drawn[1])
    pieces = [
        each
        for drawn, times in draw(
            st.lists(
                st.tuples(piece, st.just(1)) | st.tuples(sentence, st.integers(1, 30)), max_size=10
            )
        )
        for each in [drawn] * times
    ]
    tokens = [token for each in pieces for token in each] or [draw(any_id)]

    for edge in draw(st.lists(st.sampled_from([64, window_tokens, range_tokens, len(tokens)]))):
        tokens[(edge + draw(st.integers(-3, 1))) % len(tokens)] = draw(any_id)
    ends = np.cumsum([len(each) for each in pieces]).tolist()
    dropped = draw(st.sets(st.sampled_from(ends or [0]), max_size=4))
    extra = draw(
        st.lists(st.sampled_from([0, window_tokens, range_tokens, len(tokens)]), max_size=3)
    )
    cuts = sorted(cut for cut in [*ends, *extra] if cut <= len(tokens) and cut not in dropped)
    query = Query(
        vocab=draw(st.sampled_from([None, 1, 100, 101, min(limits.max + 1, 2**63 - 1)])),
        allowed_ids=draw(st.frozensets(st.sampled_from([*odd_ids, -100, 2**16]), max_size=3)),
        candidates=(draw(st.sampled_from([DELIMITER, DELIMITER, 0, limits.max])),),
        bos=draw(st.sampled_from([None, BOS, DELIMITER])),
        opener=draw(st.sampled_from([None, BOS, BOS, 1])),
        pad=draw(st.sampled_from([None, None, PAD, DELIMITER, 0])),
        beyond_model=draw(st.sampled_from([(), (), (range(80, 300),)])),
        unassigned=draw(st.sampled_from([(), (), (range(1), range(98, 101))])),
    )
    cutting = window_tokens * width, max(range_tokens, len(tokens) // 40) * width
    return np.array(tokens, dtype), [0, *cuts, len(tokens)], query, cutting


def mapping(is_on):
    """No file shrinks here, so no handler is needed."""
    return mock.patch.multiple(
        guarded_maps, _is_guarded=is_on and sys.platform == "linux", SMALLEST_BYTES=1
    )


def summarise(shard, query, cutting, data):
    buffers = guarded_buffers(data.draw(st.sampled_from(["start", "end"])))
    per_call = data.draw(st.sampled_from([1, 3, 1000]))
    with (
        mock.patch.multiple(job, WINDOW_BYTES=cutting[0], thread_buffer=buffers),
        mock.patch.multiple(ranges, DOCUMENTS_PER_CALL=per_call, thread_buffer=buffers),
        mock.patch.object(shards, "RANGE_BYTES", cutting[1]),
        mock.patch.object(index_kernels, "thread_buffer", buffers),
        mapping(data.draw(st.booleans())),
        Workers(data.draw(st.integers(1, 8))) as workers,
    ):
        summary = shards.summarise(shard, query, workers.spread)

    def inside_the_shard(run):
        before = run.before if run.start else None
        return run._replace(
            before=before, after=run.after if run.stop < shard.token_count else None
        )

    head, tail = inside_the_shard(summary.runs.head), inside_the_shard(summary.runs.tail)
    return summary._replace(runs=summary.runs._replace(head=head, tail=tail))


def without_delimiter_counts(summary):
    """With an index, nothing numbers the first and last run by the delimiters before them."""
    head, tail = (run._replace(delimiters_before=0) for run in summary.runs[:2])
    return summary._replace(runs=summary.runs._replace(head=head, tail=tail))


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=80)
@given(data=st.data())
def test_streams_in_any_number_of_extents(dtype, data):
    tokens, _, query, cutting = data.draw(cases(dtype))
    stored = tokens.tobytes()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stored)), max_size=2)))
    extents = []
    for number, (start, stop) in enumerate(pairwise([0, *cuts, len(stored)])):
        with open_file(str(write(f"{number}.bin", b"pad" + stored[start:stop] + b"pad"))) as file:
            extents.append(Extent(file.state, 3, stop - start))
    shard = Shard("0.bin", raw.TRAITS, TOKEN_TYPES[dtype], extents=tuple(extents))
    assert summarise(shard, query, cutting, data) == reference.summarise(tokens, query)


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=80)
@given(data=st.data())
def test_indexed_documents(dtype, data):
    tokens, starts, query, cutting = data.draw(cases(dtype))
    sentence_cuts = data.draw(st.lists(st.integers(0, len(tokens)), max_size=5))
    sequence_starts = sorted([*starts, *sentence_cuts])
    first_sequences = [*np.searchsorted(sequence_starts, starts[:-1]), len(sequence_starts) - 1]
    write("a.bin", tokens.tobytes())
    write("a.idx", index_bytes(np.diff(sequence_starts), dtype, document_indices=first_sequences))
    with open_file("a.bin") as file:
        shard = FORMATS["megatron"].open(file, Settings())
    found = summarise(shard, query, cutting, data)
    expected = reference.summarise(tokens, query, starts)
    assert without_delimiter_counts(found) == without_delimiter_counts(expected)


@settings(max_examples=150)
@given(data=st.data())
def test_index_checks(data):
    count = data.draw(
        st.sampled_from([1, 2, 9, CHUNK_ENTRIES, CHUNK_ENTRIES + 1, 2 * CHUNK_ENTRIES + 3])
    )
    lengths = np.random.default_rng(count).integers(0, 9, count)
    size = int(2 * lengths.sum())
    pointers, entries = 2 * (np.cumsum(lengths) - lengths), np.arange(count + 1)
    for array in (lengths, pointers, entries):
        places = st.sampled_from([0, 1, CHUNK_ENTRIES - 1, CHUNK_ENTRIES, -2, -1])
        for place in data.draw(st.lists(places, max_size=2)):
            array[place % len(array)] += data.draw(st.sampled_from([-20, -1, 1, 2, 2**30 - 9]))
    write("a.bin", b"\1" * max(size, 1))
    write("a.idx", index_bytes(lengths, pointers=pointers, document_indices=entries))
    buffers = guarded_buffers(data.draw(st.sampled_from(["start", "end"])))
    shard = open_shard("a.bin", Settings())
    with (
        mock.patch.object(index_kernels, "thread_buffer", buffers),
        mapping(data.draw(st.booleans())),
        shard.index.open() as reader,
    ):
        job = reader.run("check_sequences", 0, count)
        documents = reader.run("check_documents", 0, count + 1).wrong_documents

    def same(found, is_wrong):
        return (found.count, found.numbers[: found.count]) == (
            is_wrong.sum(),
            np.flatnonzero(is_wrong)[:5].tolist(),
        )

    assert job.expected == 2 * lengths.sum()
    assert same(job.negative_lengths, lengths < 0)
    assert same(job.wrong_pointers, pointers != 2 * (np.cumsum(lengths) - lengths))
    assert same(job.wrong_lengths, np.diff(pointers, append=max(size, 1)) != 2 * lengths)
    is_wrong = (entries < 0) | (entries > count)
    is_wrong[~is_wrong] = np.diff(entries[~is_wrong], prepend=0) < 0
    assert same(documents, is_wrong)


def assert_like_the_reference(tokens):
    query = Query(100, candidates=(DELIMITER,))
    with open_file(str(write("a.bin", tokens.tobytes()))) as file:
        extents = (Extent(file.state, 0, file.size),)
    shard = Shard("a.bin", raw.TRAITS, TOKEN_TYPES[tokens.dtype.name], extents=extents)
    found, expected = shards.summarise(shard, query, map), reference.summarise(tokens, query)
    assert found.runs[2:] == expected.runs[2:]
    assert found._replace(runs=None) == expected._replace(runs=None)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fault", [[100], [DELIMITER, DELIMITER]], ids=["bad id", "repeat"])
def test_a_lone_fault_in_every_lane(dtype, fault, monkeypatch):
    """Alone, it is all that can make the hot loop call for a closer look."""
    monkeypatch.setattr(job, "WINDOW_BYTES", 128 * np.dtype(dtype).itemsize)
    for offset in range(201 - len(fault)):
        tokens = (np.arange(200) % 90 + 6).astype(dtype)
        tokens[offset : offset + len(fault)] = fault
        assert_like_the_reference(tokens)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_shortest_run_wherever_it_lies_among_the_probes(dtype):
    length = min(2048, 4096 // np.dtype(dtype).itemsize)
    for start in range(1, length + 99, 97):
        tokens = (np.arange(4 * length) % 90 + 6).astype(dtype)
        tokens[start : start + length] = 0
        assert_like_the_reference(tokens)


@pytest.mark.parametrize("dtype", ["uint16", "int32", "uint64"])
def test_more_runs_than_there_are_examples(dtype):
    rng = np.random.default_rng(0)
    ids = rng.choice(np.array([0, 7, DELIMITER, np.iinfo(dtype).max], dtype), 300)
    assert_like_the_reference(np.repeat(ids, rng.choice([1, 3, 1023, 2047, 2048, 2500], 300)))


def test_the_kernels_ran_without_numba():
    assert "numba" not in sys.modules
