"""Reading each shard once for all that a scan needs of it, or not at all if the cache has it."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING

from tokshard.core.delimiter import Expected
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.core.summary import Spot
from tokshard.core.training import Sign
from tokshard.core.wording import FETCH_AGAIN
from tokshard.dataset.members import Member
from tokshard.formats.detect import open_shard
from tokshard.reading.examine import KeepHashes, check_structure, examine
from tokshard.records.hashing import hashes_of
from tokshard.storage.blocks import FileHashes
from tokshard.storage.files import require_unchanged
from tokshard.workers.pool import Workers
from tokshard.workers.progress import Progress

if TYPE_CHECKING:
    from tokshard.core.training import LabelSummary
    from tokshard.reading.document_hashes import DocumentHashes
    from tokshard.records.scan_cache import CachedRead, ScanCache, Slot


class Reading:
    """A command's workers, its scan cache, and what its reading leaves beside the summaries.

    Its tables are by the shard's own path.
    """

    def __init__(self, settings: Settings, progress: Progress | None = None) -> None:
        """`settings` are those of the whole job."""
        self._settings, self.progress, self._stack = settings, progress or Progress(), ExitStack()
        self._cache: ScanCache | None = None
        self.document_hashes: DocumentHashes | None = None  # only in a deep scan
        self.cached: set[str] = set()
        self.hashes: dict[str, dict[str, FileHashes]] = {}
        self.rotten: dict[str, Finding] = {}
        self.labels: dict[str, LabelSummary] = {}
        # Each reads the labels again, and tells of every row that has a sign.
        self.label_passes: dict[str, Callable[[Callable[[Sign, Spot], None]], object]] = {}

    def __enter__(self) -> "Reading":
        settings = self._settings
        with ExitStack() as stack:
            if settings.scan_cache:
                from tokshard.records.scan_cache import ScanCache

                self._cache = ScanCache(settings.scan_cache, settings.recheck_seconds)
                stack.callback(self._cache.close)
            if settings.deep:
                import tempfile

                from tokshard.reading.document_hashes import DocumentHashes

                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="tokshard-"))
                self.document_hashes = DocumentHashes(scratch)
            self.workers = stack.enter_context(Workers(settings.jobs, settings.scheduler))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def has_cache(self) -> bool:
        return self._cache is not None

    def open(self, path: str, settings: Settings) -> Shard | Skipped:
        known = self._cache.open(path, settings) if self._cache and not settings.quick else None
        return known or open_shard(path, settings)

    def examine(self, shard: Shard, expected: Expected | None, settings: Settings) -> Member:
        spread, advance = self.workers.spread, self.progress.advance
        path, files, cache = shard.path, shard.files, self._cache
        if settings.quick or not files:
            return examine(shard, expected, settings, spread, advance)
        slot = cache.look_up(shard, expected, settings) if cache else None
        if slot and slot.fresh and self._has_documents(path, slot, slot.fresh):
            self.cached.add(path)
            self.hashes[path] = dict(
                zip((file.path for file in files), slot.row.hashes, strict=True)
            )
            advance(shard.token_count)
            checked = shard if slot.fresh.is_as_opened else check_structure(shard, settings, spread)
            return Member(checked, slot.fresh.summary)
        self.cached.discard(path)
        if slot:
            slot.settle(files)
        with self._keeping_documents(path, slot) as keep:
            examined = examine(shard, expected, settings, spread, advance, keep_hashes=keep)
            if settings.hashes_blocks:
                self.hashes[path] = hashes_of(examined, files, spread)
                require_unchanged(files)
        if cache and slot:
            self._store(cache, slot, shard, examined)
        return examined

    def remembered(
        self, purpose: object, shards: Sequence[Shard], compute: Callable[[], bytes]
    ) -> bytes:
        """For something that reads these shards again."""
        if self._cache is None:
            return compute()
        contents = [[*self.hashes[shard.path].values()] for shard in shards]
        inputs = purpose, contents, [shard.dtype for shard in shards]
        return self._cache.remembered((purpose, [s.path for s in shards]), inputs, compute)

    def _store(self, cache: "ScanCache", slot: "Slot", opened: Shard, examined: Member) -> None:
        from tokshard.records.openings import KeptOpening
        from tokshard.records.scan_cache import CachedRead
        from tokshard.storage.output import content_hash

        path, hashes = opened.path, self.hashes[opened.path]
        if slot.row.hashes and (rot := _rot(path, hashes, slot.row.hashes)):
            self.rotten[path] = rot
            cache.distrust(slot)  # the old hashes stay, so that it is reported until it is fixed
            return
        documents_hash = content_hash(slot.documents_file) if self.document_hashes else None
        entry = CachedRead(
            KeptOpening.of(opened), examined.summary, examined.shard == opened, documents_hash
        )
        cache.store(slot, entry, tuple(hashes.values()))

    def _has_documents(self, path: str, slot: "Slot", entry: "CachedRead") -> bool:
        documents = self.document_hashes
        return documents is None or documents.adopt(path, slot.documents_file, entry.documents_hash)

    def _keeping_documents(
        self, path: str, slot: "Slot | None"
    ) -> AbstractContextManager[KeepHashes | None]:
        if (documents := self.document_hashes) is None:
            return nullcontext()
        return documents.in_cache(path, slot.documents_file) if slot else documents.in_scratch(path)


class RepeatedReading(Reading):
    """For a command that opens some shards twice. One that is unchanged is read only once."""

    def __init__(self, settings: Settings, progress: Progress | None = None) -> None:
        super().__init__(settings, progress)
        self._examined: dict[tuple[Shard, Expected | None], Member] = {}

    def examine(self, shard: Shard, expected: Expected | None, settings: Settings) -> Member:
        if (member := self._examined.get((shard, expected))) is None:
            member = self._examined[shard, expected] = super().examine(shard, expected, settings)
        else:
            self.progress.advance(shard.token_count)
        return member


def _rot(path: str, now: dict[str, FileHashes], before: Sequence[FileHashes]) -> Finding | None:
    for (file, ours), theirs in zip(now.items(), before, strict=False):
        # A damaged header may move the blocks, but then it has a finding of its own.
        if ours.head_bytes == theirs.head_bytes and (blocks := ours.differences(theirs)):
            return found(
                "bit-rot",
                path,
                f"bytes {blocks[0].start:,} to {blocks[0][-1]:,} of {os.path.basename(file)} read "
                "differently than before, although nothing has written to it",
                f"{FETCH_AGAIN}, and have the storage checked",
                [Example(byte_offset=b.start, file=None if file == path else file) for b in blocks],
                count=len(blocks),
            )
    return None
