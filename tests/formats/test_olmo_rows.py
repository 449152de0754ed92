"""The kernel that reads a table's offsets, against the `csv` module."""

import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.writers import write
from tokshard.formats.olmo import table
from tokshard.storage.files import open_file

FIELDS = st.lists(st.text('ab ,"\r\n0', max_size=150), max_size=3)


def state_of(text):
    with open_file(str(write("a.csv.gz", gzip.compress(text)))) as file:
        return file.state


@given(st.lists(st.tuples(st.integers(0, 10**14), FIELDS), max_size=9), st.sampled_from([7, 999]))
def test_the_ends_are_those_that_were_written(rows, block_bytes):
    text, ends = io.StringIO(), [0]
    for length, fields in rows:
        ends.append(ends[-1] + length)
        csv.writer(text).writerow([*ends[-2:], *fields])
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(table, "_BLOCK_BYTES", block_bytes)
        assert [*table.document_ends(state_of(text.getvalue().encode()))] == ends[1:]


@given(st.lists(st.sampled_from([b"0,0", b"0" * 9, *map(str.encode, ',"\r\n\n\n x')]), max_size=14))
def test_a_repair_takes_the_same_rows_as_a_scan(pieces):
    state = state_of(b"".join(pieces))

    def outcome(read):
        try:
            return read()
        except table.BadTable as problem:
            return str(problem)

    rows = outcome(lambda: [int(row[1]) for rows in table.read_rows(state) for row in rows])
    assert outcome(lambda: [*table.document_ends(state)]) == rows
