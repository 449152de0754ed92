"""A scan on a real Dask cluster gives the local answer, or one line that says why it cannot."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import distributed
import pytest

import tokshard
from tests.cluster import running_cluster, wait_until
from tests.conftest import ROOT, python
from tests.servers import Reply
from tests.writers import EOT, VOCAB, documents, flat, patch, write_llmc, write_megatron
from tokshard.config.resolve import make_job
from tokshard.core.errors import UnreadableError
from tokshard.judge.verdict import run_scan
from tokshard.scanner import shards
from tokshard.storage.files import open_file, reopen
from tokshard.workers.pool import Workers
from tokshard.workers.progress import Progress

IDS = "--vocab", VOCAB, "--eot", EOT
# For a worker: it reads no range until the file `go` exists, and says so with the file `held`.
HOLD = """
import os, pathlib, time
from tokshard.scanner import ranges
def held(*arguments, run=ranges._run):
    pathlib.Path("held").touch()
    while not os.path.exists("go"):
        time.sleep(0.02)
    return run(*arguments)
ranges._run = held
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("dask")) as running:
        yield running


@pytest.fixture(scope="module")
def _second_cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("dask"), workers=0) as running:
        yield running


@pytest.fixture
def bare(_second_cluster):
    """A scheduler without workers."""
    yield _second_cluster
    for worker in _second_cluster.processes[1:]:
        worker.kill()
    _second_cluster.wait_for_workers(0)
    (_second_cluster.folder / "held").unlink(missing_ok=True)


@pytest.fixture
def shard():
    docs = documents(400)
    docs[7][3] = docs[390][0] = VOCAB
    return write_llmc("data/train_000000.bin", flat(docs))


def known_tasks(cluster):
    return cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


def tasks_run(cluster):
    return sum(cluster.client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def started(*arguments):
    command = [sys.executable, "-m", "tokshard", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def complaint(result):
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1), result
    return result.err


@pytest.mark.slow
@pytest.mark.parametrize("command", ["scan", "scan --deep", "scan --quick", "stats"])
def test_damaged_fixtures_give_the_local_answer(command, cluster, cli, monkeypatch):
    shutil.copytree(ROOT / "fixtures/damaged", "damaged")
    arguments = *command.split(), "damaged", *IDS, "--json"
    local, before = cli(*arguments), tasks_run(cluster)
    monkeypatch.setattr(shards, "RANGE_BYTES", 8000)
    remote = cli(*arguments, "--scheduler", cluster.address)
    assert (remote.status, json.loads(remote.out)) == (1, json.loads(local.out))
    assert tasks_run(cluster) > before + 20


def test_manifest_and_cache(cluster, cli):
    docs = documents(200)
    write_megatron("data/a.bin", docs)
    write_llmc("data/b.bin", flat(docs[:100]))
    Path("tokshard.toml").write_text(f'scheduler = "{cluster.address}"')
    before = tasks_run(cluster)
    assert cli("manifest", "data", *IDS, "--out", "remote.json").status == 0
    assert tasks_run(cluster) > before
    cli("manifest", "data", *IDS, "--out", "local.json", "--no-config")
    assert Path("remote.json").read_text() == Path("local.json").read_text()

    patch("data/b.bin", 1024, b"\x07\x00")
    scan = "scan", "data", *IDS, "--deep", "--manifest", "local.json", "--json"
    local = cli(*scan, "--no-config").out
    assert {"manifest-mismatch", "duplicate-documents"} <= {
        finding["rule"] for finding in json.loads(local)["findings"]
    }
    assert cli(*scan, "--scan-cache", "cache").out == local
    before, again = tasks_run(cluster), json.loads(cli(*scan, "--scan-cache", "cache").out)
    assert (again["findings"], tasks_run(cluster)) == (json.loads(local)["findings"], before)


def test_progress_adds_up(cluster, shard, monkeypatch):
    monkeypatch.setattr(shards, "RANGE_BYTES", 8000)
    progress, heard = Progress(), []
    progress.advance = heard.append
    report = run_scan(make_job("scan", [str(shard)], {"scheduler": cluster.address}), progress)
    assert (sum(heard), len(heard)) == (report.totals.tokens, 4)


def test_the_callers_client_and_the_default_are_left_alone(cluster, shard, capfd):
    local, before = tokshard.scan(shard, vocab=VOCAB), tasks_run(cluster)
    capfd.readouterr()
    assert tokshard.scan(shard, vocab=VOCAB, client=cluster.client) == local
    assert tokshard.scan(shard, vocab=VOCAB, scheduler=cluster.address) == local
    assert (tasks_run(cluster), capfd.readouterr()) == (before + 2, ("", ""))
    assert "tokshard-cluster" not in [thread.name for thread in threading.enumerate()]
    with Workers(1, cluster.address), pytest.raises(ValueError, match="No clients"):
        distributed.default_client()


def test_bad_arguments(cluster, shard):
    closed = distributed.Client(cluster.address, set_as_default=False)
    closed.close()
    both = {"client": cluster.client, "scheduler": cluster.address}
    for stated in (both, {"client": closed}, {"scheduler": ""}, {"scheduler": 8786}):
        with pytest.raises(tokshard.TokshardError, match="client"):
            tokshard.scan(shard, **stated)


def test_tasks_in_flight_are_bounded(cluster):
    items = iter(range(10_000))
    with Workers(None, cluster.address) as workers:
        assert next(workers.spread(str, items)) == "0"
    assert 8 < next(items) < 50


@pytest.mark.slow
def test_signed_urls_give_the_local_answer_also_after_a_new_signature(cluster, web):
    damaged, stated = ROOT / "fixtures/damaged", {"vocab": VOCAB, "eot": EOT}
    local = json.dumps(tokshard.scan(damaged, **stated).to_dict()).replace(str(damaged), web.url)
    web.upload(damaged)
    for signature in ("sig=first", "sig=second"):
        web.front.fault = lambda request, answer, valid=signature: (
            answer(request) if request.query == valid else Reply(403, {})
        )
        before = tasks_run(cluster)
        remote = tokshard.scan(f"{web.url}?{signature}", scheduler=cluster.address, **stated)
        assert (remote.to_dict(), tasks_run(cluster) > before) == (json.loads(local), True)


def test_a_file_that_has_changed_is_at_fault_and_not_the_worker(cluster, shard):
    with open_file(str(shard)) as file:
        state = file.state
    shard.write_bytes(b"other")
    with Workers(1, cluster.address) as workers, pytest.raises(UnreadableError) as caught:
        list(workers.spread(reopen, [state]))
    assert str(caught.value).startswith("data/train_000000.bin: changed while")


def test_a_killed_workers_ranges_run_again(bare, shard, monkeypatch):
    local = tokshard.scan(shard, vocab=VOCAB, deep=True)
    monkeypatch.setattr(shards, "RANGE_BYTES", 8000)
    doomed = bare.start_worker(HOLD)
    with ThreadPoolExecutor(1) as pool:
        remote = pool.submit(tokshard.scan, shard, vocab=VOCAB, deep=True, client=bare.client)
        wait_until((bare.folder / "held").exists)
        doomed.kill()
        bare.start_worker()
        assert remote.result() == local


WITHOUT_TOKSHARD = """
import sys, types

def find_spec(name, *_):
    if name == "tokshard":
        raise ModuleNotFoundError("No module named 'tokshard'", name=name)

sys.meta_path.insert(0, types.SimpleNamespace(find_spec=find_spec))
"""


@pytest.mark.parametrize(
    ("preload", "expected"),
    [
        (WITHOUT_TOKSHARD, "cannot import this tokshard"),
        ("import tokshard.core.version as v; v.VERSION = '0.0.1'", "has tokshard 0.0.1"),
    ],
    ids=["none", "another"],
)
def test_a_worker_with_the_wrong_tokshard(preload, expected, bare, shard, cli):
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(tokshard.scan, shard, scheduler=bare.address)
        wait_until(lambda: known_tasks(bare))
        bare.start_worker(preload)
        assert expected in str(early.exception())
    # This scan has no task to send.
    assert expected in complaint(cli("scan", shard, "--quick", "--scheduler", bare.address))


def test_a_worker_that_cannot_see_the_files(bare, shard, cli):
    bare.start_worker(
        "import os\n"
        "def blind(call): return lambda path, *rest, **more: "
        "call(path.replace('/data/', '/unmounted/') if type(path) is str else path, *rest, **more)"
        "\nos.stat, os.open = blind(os.stat), blind(os.open)"
    )
    bare.wait_for_workers(1)
    error = complaint(cli("scan", shard, "--scheduler", bare.address))
    assert f"cannot see {shard.absolute()} (cannot be read: No such file" in error


def test_a_worker_that_cannot_see_the_store(bare, shard, web, cli):
    bare.start_worker(
        "from tokshard.storage.remote import stores\n"
        "stores.persist = lambda url, request: None  # as another endpoint would answer"
    )
    bare.wait_for_workers(1)
    url = web.put("a.bin", shard.read_bytes())
    error = complaint(cli("scan", url, "--scheduler", bare.address))
    assert f"cannot see {url} " in error
    assert "endpoint and credentials" in error


def test_no_workers(bare, shard, monkeypatch):
    monkeypatch.setattr("tokshard.workers.cluster.NO_WORKERS_SECONDS", 0.5)
    with pytest.raises(tokshard.TokshardError, match="has had no workers"):
        tokshard.scan(shard, scheduler=bare.address)


def test_a_scheduler_that_stops_answering(bare, shard, monkeypatch):
    monkeypatch.setattr("tokshard.workers.cluster.SILENCE_SECONDS", 1)
    with ThreadPoolExecutor(1) as pool:
        scan = pool.submit(tokshard.scan, shard, scheduler=bare.address)
        wait_until(lambda: known_tasks(bare))
        bare.scheduler.send_signal(signal.SIGSTOP)
        try:
            assert "does not answer" in str(scan.exception(30))
        finally:
            bare.scheduler.send_signal(signal.SIGCONT)


def test_ctrl_c_cancels_the_tasks(bare, shard):
    with started("scan", shard, "--scheduler", bare.address) as process:
        wait_until(lambda: known_tasks(bare))
        process.send_signal(signal.SIGINT)
        assert (process.wait(10), "Traceback" in process.stderr.read()) == (130, False)
    wait_until(lambda: not known_tasks(bare), 5)


def test_a_scheduler_that_dies_in_mid_scan(shard, tmp_path):
    with running_cluster(tmp_path, workers=0) as doomed:
        doomed.start_worker(HOLD)
        doomed.wait_for_workers(1)
        doomed.client.close()
        with started("scan", shard, "--scheduler", doomed.address) as process:
            wait_until((tmp_path / "held").exists)
            doomed.scheduler.kill()
            out, err = process.communicate(timeout=20)
    assert (process.returncode, out, err.count("\n")) == (2, "", 1), err
    assert f"lost the scheduler {doomed.address}" in err


@pytest.mark.parametrize(("scheme", "listens"), [("tcp", False), ("tcp", True), ("odd", False)])
def test_an_unreachable_scheduler(scheme, listens, shard, cli):
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        ours.bind(("127.0.0.1", 0))
        if listens:
            ours.listen()
        address = f"{scheme}://127.0.0.1:{ours.getsockname()[1]}"
        error = complaint(cli("scan", shard, "--scheduler", address))
    assert f"cannot reach the scheduler {address}" in error


def test_only_a_scheduler_needs_the_extra(shard):
    script = "import sys; sys.modules['distributed'] = sys.modules['cloudpickle'] = None\n"
    script += "import tokshard.__main__ as program; program.main()"
    assert python("-c", script, "scan", shard, *IDS).returncode == 1
    result = python("-c", script, "scan", shard, "--scheduler", "inproc://nowhere")
    assert (result.returncode, "pip install '.[cluster]'" in result.stderr) == (2, True)
