"""`manifest`: recording a set, recording it again, or adding its new shards."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.findings import Finding
from tokshard.core.job import Job
from tokshard.core.recording import Recording
from tokshard.core.report import Report, ShardReport
from tokshard.core.urls import is_url
from tokshard.dataset.roots import common_folder
from tokshard.judge.verdict import judge
from tokshard.reading.reading import Reading
from tokshard.reading.sets import read_dataset
from tokshard.records.comparison import Observed, compare, findings_of, likeliest_root
from tokshard.records.manifest import (
    Manifest,
    Records,
    SetHashes,
    read_manifest,
    recorded_root,
    records_at,
    records_of,
    require_manifest_path,
    write_manifest,
)
from tokshard.storage.paths import abspath, lexists, realpath
from tokshard.workers.progress import Progress


def record_set(job: Job, path: str, progress: Progress, *, allows_errors: bool) -> Recording:
    """It tells what has changed since an earlier manifest, and accepts that."""
    require_manifest_path(path)
    earlier, differences, not_compared = None, None, None
    try:
        if os.path.exists(path) and os.path.getsize(path):
            earlier = read_manifest(path)
    except UnreadableError as error:
        not_compared = f"it {error.cause}"

    def look_back(scanned: Observed) -> Iterable[Finding]:
        nonlocal differences, not_compared
        try:
            if earlier:
                differences = tuple(compare(earlier, path, _root(earlier, path, scanned), scanned))
        except TokshardError as error:  # the store that it names may be gone
            not_compared = str(error)
        return ()

    report, hashes = _scan_and_hash(job, progress, look_back)
    status = 0 if report.exit_status == 1 and allows_errors else report.exit_status
    if not status:
        shards = _shards(report)
        root = common_folder([shard.path for shard in shards], job.paths)
        write_manifest(path, records_of(shards, hashes), root)
    return Recording(
        scan=report,
        path=path,
        is_update=False,
        is_written=not status,
        exit_status=status,
        differences=differences,
        not_compared=not_compared,
    )


def update_set(job: Job, path: str, progress: Progress, *, allows_errors: bool) -> Recording:
    """No record is ever changed or removed."""
    require_manifest_path(path)
    earlier, root, differences = _earlier(path), "", None

    def verify(scanned: Observed) -> Iterable[Finding]:
        nonlocal root, differences
        if earlier:
            root = _root(earlier, path, scanned)
            differences = tuple(compare(earlier, path, root, scanned))
        return findings_of([each for each in differences or () if each.kind != "new"], path)

    report, hashes = _scan_and_hash(job, progress, verify)
    recording = Recording(
        scan=report,
        path=path,
        is_update=True,
        is_written=False,
        exit_status=_status_of_update(report, allows_errors),
        differences=differences,
    )
    if recording.exit_status == 2:
        return recording
    shards, new = _shards(report), set(recording.paths("new"))
    wanted = [shard for shard in shards if not earlier or shard.path in new]
    added = records_of([s for s in wanted if allows_errors or s.status != "error"], hashes)
    if earlier and (added or _has_moved(earlier, path, root)):
        wider = common_folder([os.path.join(root, ""), *added], ())
        _replace(path, earlier, records_at(earlier, root) | added, wider)
    elif added:
        _replace(path, None, added, common_folder([shard.path for shard in shards], job.paths))
    else:
        return recording
    return replace(recording, is_written=True, added=tuple(added))


def _scan_and_hash(
    job: Job, progress: Progress, compare: Callable[[Observed], Iterable[Finding]]
) -> tuple[Report, SetHashes]:
    job = job.with_settings(records_hashes=True)
    with Reading(job.whole, progress) as reading:
        dataset = read_dataset(job, reading)

        def differences() -> Iterator[Finding]:  # a generator, so that the judge meets any failure
            yield from compare(Observed.of(dataset, reading.hashes, reading.workers.spread))

        return judge(dataset, reading, differences()), reading.hashes


def _earlier(path: str) -> Manifest | None:
    return read_manifest(path) if os.path.lexists(path) else None


def _replace(path: str, earlier: Manifest | None, records: Records, root: str) -> None:
    if _earlier(path) != earlier:  # or the records of another job would be lost
        raise TokshardError(
            f"{path}: changed during the scan, so it was left alone; run this again"
        )
    write_manifest(path, records, root)


def _status_of_update(report: Report, allows_errors: bool) -> int:
    if report.exit_status != 1 or not allows_errors:
        return report.exit_status
    return int(
        any(f.rule == "manifest-mismatch" and f.severity == "error" for f in report.findings)
    )


def _shards(report: Report) -> list[ShardReport]:
    return [shard for shard in report.shards if shard.status != "skipped"]


def _root(manifest: Manifest, path: str, scanned: Observed) -> str:
    """Where the recorded set is now. The same names in another folder may be another set."""
    usual, names = abspath(recorded_root(manifest, path)), {each.path for each in manifest.shards}
    if any(os.path.relpath(shard, usual) in names for shard in scanned.entries):
        return usual
    likeliest = likeliest_root(manifest, path, scanned)
    is_the_set = realpath(likeliest) == realpath(usual) or _is_copy(manifest, likeliest, scanned)
    return likeliest if is_the_set or _is_gone(manifest, usual) else usual


def _is_copy(manifest: Manifest, root: str, scanned: Observed) -> bool:
    """Whether at least half of the shards with recorded names share a block with their record."""
    recorded = {file.path: file.blocks for shard in manifest.shards for file in shard.files}
    # Only the tokens count: the indexes of two sets are equal if all rows have one length.
    pairs = (
        (files[shard].blocks, recorded.get(os.path.relpath(shard, root)))
        for shard, files in scanned.hashes.items()
        if shard in files
    )
    shared = [not set(ours).isdisjoint(theirs) for ours, theirs in pairs if theirs]
    return 2 * sum(shared) >= len(shared)


def _is_gone(manifest: Manifest, root: str) -> bool:
    return not any(map(lexists, records_at(manifest, root)))


def _has_moved(manifest: Manifest, path: str, root: str) -> bool:
    """A local copy of a bucket is no move, and no reason to ask the store."""
    usual = abspath(recorded_root(manifest, path))
    return root != usual and not is_url(usual) and _is_gone(manifest, usual)
