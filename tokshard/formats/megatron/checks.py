"""Checking a whole index, and telling which of lengths, pointers and file is the wrong one."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.spread import Spread
from tokshard.core.wording import counted
from tokshard.formats.base import Readable
from tokshard.formats.common import index_kernels
from tokshard.formats.common.findings import distrusted
from tokshard.formats.common.index_kernels import entry_ranges
from tokshard.formats.common.sized import check_count
from tokshard.formats.common.width import check_contents, check_width, type_of_width, wrong_width
from tokshard.formats.megatron.index import MegatronIndex, MegatronReader
from tokshard.formats.megatron.pair import RESTORE_INDEX
from tokshard.kernels.abi import Entries, IndexJob
from tokshard.tokens.source import TokenSource


def ends_agree(shard: Shard) -> bool:
    if not isinstance(index := shard.index, MegatronIndex):
        return True
    if not (index.sequence_count and index.document_entries):
        return False
    last = index.sequence_count - 1
    with index.open() as reader:
        end = reader.pointer(last) + reader.length(last) * index.width
        documents = reader.first_sequence(0), reader.first_sequence(index.document_count)
    return end == index.data_bytes and documents == (0, index.sequence_count)


def check_index(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    if not isinstance(index := shard.index, MegatronIndex):
        return shard
    with index.open() as reader, TokenSource.of(shard) as data:
        if not _sequences_are_sound(reader, spread):
            shard = _Diagnosis.of(shard, reader, data, settings).verdict()
        elif index.text_only:
            shard = check_contents(shard, data, settings, "the index")
        if finding := _check_documents(shard.path, reader, spread):
            shard = distrusted(shard, finding)
    # Without the index, image bytes cannot be told from tokens.
    return shard if shard.index or index.text_only else replace(shard, is_scannable=False)


def _own(reader: MegatronReader) -> AbstractContextManager[MegatronReader]:
    """A reader for one range. They cannot share one, unless there is only one range."""
    index = reader.index
    is_small = max(index.sequence_count, index.document_entries) <= index_kernels.RANGE_ENTRIES
    return nullcontext(reader) if is_small else index.open()


def _sequences_are_sound(reader: MegatronReader, spread: Spread) -> bool:
    """Each range starts from its own first pointer; that the ranges meet makes the whole sum."""

    def is_sound(entries: range) -> bool:
        with _own(reader) as own:
            expected = own.pointer(entries[0]) if entries[0] else 0
            job = own.run("check_sequences", entries.start, entries.stop, expected=expected)
        return not (
            job.negative_lengths.count or job.wrong_pointers.count or job.wrong_lengths.count
        )

    count = reader.index.sequence_count
    return count > 0 and all(spread(is_sound, entry_ranges(count)))


def _check_documents(path: str, reader: MegatronReader, spread: Spread) -> Finding | None:
    index = reader.index

    def rises(entries: range) -> bool:
        with _own(reader) as own:
            previous = max(own.first_sequence(entries[0] - 1), 0) if entries[0] else 0
            job = own.run("check_documents", entries.start, entries.stop, expected=previous)
        return not job.wrong_documents.count

    def finding(problem: str, entries: list[int], count: int = 1) -> Finding:
        places = (
            Example(byte_offset=index.document_offset(entry), document=entry, file=index.file.path)
            for entry in entries
        )
        message = f"the document index must rise from 0 to {index.sequence_count:,}, but {problem}"
        return found("bad-document-index", path, message, RESTORE_INDEX, places, count=count)

    if not index.document_entries:
        return finding("it is empty", [0])
    if first := reader.first_sequence(0):
        return finding(f"it starts at {first:,}", [0])
    if not all(spread(rises, entry_ranges(index.document_entries))):
        wrong = reader.run("check_documents", 0, index.document_entries).wrong_documents
        entries = _numbers(wrong)
        problem = f"entry {entries[0]:,} is {reader.first_sequence(entries[0]):,}"
        return finding(f"{problem}, after {wrong.expected[0]:,}", entries, wrong.count)
    if (last := reader.first_sequence(index.document_count)) != index.sequence_count:
        problem = (
            f"it ends at {last:,}"
            if index.document_count
            else "it is [0], as after gpt-neox's merge"
        )
        return finding(problem, [index.document_count])
    return None


def _numbers(entries: Entries) -> list[int]:
    return entries.numbers[: entries.count]


class _Diagnosis(NamedTuple):
    """For sequences that are not sound: one exact pass, then the explanation that fits."""

    shard: Shard
    reader: MegatronReader
    data: Readable
    settings: Settings
    job: IndexJob

    @classmethod
    def of(
        cls, shard: Shard, reader: MegatronReader, data: Readable, settings: Settings
    ) -> "_Diagnosis":
        job = reader.run("check_sequences", 0, reader.index.sequence_count)
        return cls(shard, reader, data, settings, job)

    @property
    def promised_bytes(self) -> int:
        return self.job.expected

    def verdict(self) -> Shard:
        job, reader, size = self.job, self.reader, self.data.size
        if job.negative_lengths.count:
            return distrusted(self.shard, self._negative_lengths())
        if shard := self._at_another_width():
            return shard
        if not job.wrong_pointers.count:
            return self._sound_index_of_another_size()

        pointers_are_plausible = reader.pointer(0) == 0 and not job.impossible_steps
        last = reader.index.sequence_count - 1
        last_end = reader.pointer(last) + reader.length(last) * job.width
        if self.promised_bytes == size:
            if pointers_are_plausible and self._delimiters_back_the_pointers():
                return distrusted(self.shard, self._bad_lengths())
            return distrusted(self.shard, self._bad_pointers())
        if (last_end - self.promised_bytes) % 2**32 == 0:  # the pointers, too, miss the file's end
            return distrusted(self._of_another_size(), self._bad_pointers())
        if pointers_are_plausible:
            return distrusted(self.shard, self._bad_lengths())
        problem = "lengths and pointers agree neither with each other nor with the file's size"
        return distrusted(self.shard, self._about_pointers("bad-index", f"the index's {problem}"))

    def _at_another_width(self) -> Shard | None:
        """The pointers can show that the type code is wrong, and the contents that the .bin is."""
        index, job = self.reader.index, self.job
        count = self.promised_bytes // job.width
        if width := self._width_of_the_pointers(count):
            other, real = replace(index, width=width), type_of_width(width, signed=True)
            shard = replace(self.shard, index=other, dtype=real)
            if not shard.has("bad-index"):  # then the type was only a guess
                declared = self.shard.token_type
                message = f"the index says {declared.name}, but its own pointers say {real.name}"
                shard = shard.with_finding(wrong_width(shard.path, 0, message, real, proven=True))
            reader = MegatronReader(other, self.reader.file)
            return self.of(shard, reader, self.data, self.settings).verdict()
        if self.promised_bytes == self.data.size:
            return None
        shard = check_width(self.shard, self.data, count, self.settings, "the index", signed=True)
        shard = check_count(shard, self.data, count, "the index")
        # Images would pass for any width, and a damaged index for any size.
        is_doubtful = not index.text_only or job.wrong_pointers.count
        if shard.index or (is_doubtful and shard.has("truncated", "trailing-data")):
            return None
        return shard

    def _width_of_the_pointers(self, token_count: int) -> int | None:
        index, wrong = self.reader.index, self.job.wrong_pointers
        if not (wrong.count and (tokens_before := wrong.expected[0] // index.width)):
            return None
        width = self.reader.pointer(wrong.numbers[0]) // tokens_before
        if width == index.width or width not in (1, 2, 4, 8):
            return None
        # One pointer alone may just be damaged.
        if index.sequence_count < 3 and token_count * width != self.data.size:
            return None
        other = MegatronReader(replace(index, width=width), self.reader.file)
        job = other.run("check_sequences", 0, index.sequence_count)
        return None if job.wrong_pointers.count else width

    def _sound_index_of_another_size(self) -> Shard:
        if self._delimiters_are_left_out():
            message = (
                "the lengths leave out the delimiter that ends each document, so every document "
                "after the first is read from the wrong place"
            )
            last = self.reader.first_sequence(self._first_document() + 1) - 1
            count = (self.data.size - self.promised_bytes) // self.job.width
            return distrusted(
                self.shard, self._about_lengths("bad-lengths", message, [last], count)
            )
        if self._only_the_last_length_is_wrong():
            return distrusted(self.shard, self._bad_lengths())
        index = replace(self.reader.index, data_bytes=self.promised_bytes)
        return replace(self._of_another_size(), index=index)

    def _of_another_size(self) -> Shard:
        count = self.promised_bytes // self.shard.token_type.width
        return check_count(self.shard, self.data, count, "the index")

    def _ends_like_the_file(self, byte_offset: int) -> bool:
        """Whether the token before this offset is the file's last: the delimiter, if it has one."""
        width, size = self.job.width, self.data.size
        if not width <= byte_offset <= size:
            return False
        return self.data.read(byte_offset - width, width) == self.data.read(size - width, width)

    def _first_document(self) -> int:
        documents = range(min(self.reader.index.document_count, 1000))
        return next((n for n in documents if self.reader.first_sequence(n + 1) > 0), 0)

    def _delimiters_are_left_out(self) -> bool:
        reader, width = self.reader, self.job.width
        documents = reader.run("check_documents", 1, reader.index.document_entries)
        with_text = reader.index.document_count - documents.empty_documents
        if documents.wrong_documents.count or with_text < 1:
            return False
        if self.data.size != self.promised_bytes + with_text * width:
            return False
        second = reader.first_sequence(self._first_document() + 1)
        return with_text > 1 and self._ends_like_the_file(reader.pointer(second) + width)

    def _only_the_last_length_is_wrong(self) -> bool:
        """The file ends as the sequences before do, and the index's end does not."""
        latest = range(1, self.reader.index.sequence_count)[-3:]
        starts = [self.reader.pointer(sequence) for sequence in latest]
        return (
            bool(starts)
            and starts[-1] < self.data.size
            and self.data.size % self.job.width == 0
            and all(map(self._ends_like_the_file, starts))
            and not self._ends_like_the_file(self.promised_bytes)
            and not self._ends_like_the_file(self.data.size - self.job.width)  # cut in padding
        )

    def _delimiters_back_the_pointers(self) -> bool:
        """Lengths that were moved about still add up. Rebuilding pointers from them would harm."""
        wrong = self.job.wrong_pointers
        stored = map(self.reader.pointer, _numbers(wrong))
        summed = wrong.expected[: wrong.count]
        return all(map(self._ends_like_the_file, stored)) and not all(
            map(self._ends_like_the_file, summed)
        )

    def _negative_lengths(self) -> Finding:
        negative = self.job.negative_lengths
        first = negative.numbers[0]
        message = (
            f"the index has {counted(negative.count, 'negative length')}; that of sequence "
            f"{first:,} is {self.reader.length(first):,}"
        )
        finding = self._about_lengths("bad-index", message, _numbers(negative), negative.count)
        return finding if self.job.impossible_steps else replace(finding, fix="lossless")

    def _bad_lengths(self) -> Finding:
        wrong = self.job.wrong_lengths
        first = wrong.numbers[0]
        message = (
            f"the pointers and the file's size both contradict {counted(wrong.count, 'length')}; "
            f"that of sequence {first:,} is {self.reader.length(first):,}, not "
            f"{wrong.expected[0]:,}"
        )
        return self._about_lengths("bad-lengths", message, _numbers(wrong), wrong.count)

    def _bad_pointers(self) -> Finding:
        wrong = self.job.wrong_pointers
        first = wrong.numbers[0]
        message = (
            f"the running sum of the lengths contradicts {counted(wrong.count, 'pointer')}; that "
            f"of sequence {first:,} is {self.reader.pointer(first):,}, not {wrong.expected[0]:,}"
        )
        if self.job.wrapped_pointers == wrong.count:
            message += "; they wrapped at 32 bits, as in older merge scripts under NumPy 2"
        return self._about_pointers("bad-pointers", message)

    def _about_lengths(self, rule: str, message: str, sequences: list[int], count: int) -> Finding:
        index = self.reader.index
        places = (
            Example(byte_offset=index.length_offset(n), sequence=n, file=index.file.path)
            for n in sequences
        )
        return found(rule, self.shard.path, message, RESTORE_INDEX, places, count=count)

    def _about_pointers(self, rule: str, message: str) -> Finding:
        index, wrong = self.reader.index, self.job.wrong_pointers
        places = (
            Example(byte_offset=index.pointer_offset(n), sequence=n, file=index.file.path)
            for n in _numbers(wrong)
        )
        return found(rule, self.shard.path, message, RESTORE_INDEX, places, count=wrong.count)
