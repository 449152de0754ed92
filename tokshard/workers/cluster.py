"""A connection to a Dask scheduler, which ends in a plain error whenever the cluster fails."""

import asyncio
import logging
import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from typing import Any

from tokshard.core.errors import TokshardError
from tokshard.core.wording import first_line

try:
    import dask.config
    import dask.utils
    import distributed
    from distributed.versions import VersionMismatchWarning

    from tokshard.workers.tasks import INSTALL_ALIKE, Task
except ImportError as error:
    raise TokshardError(
        f"a scheduler needs {error.name or 'distributed'}, which cannot be imported; install the "
        "cluster extra: pip install '.[cluster]' in a clone of tokshard"
    ) from error

logger = logging.getLogger(__name__)

NO_WORKERS_SECONDS = 600.0  # a batch queue may be slow to start or replace them
SILENCE_SECONDS = 120.0
_POLL_SECONDS, _COURTESY_SECONDS = 0.25, 5


class Cluster:
    """It has its own client, on its own thread, even if it is given one.

    So the caller's client is left as it is, and closing ours cancels all that we have submitted.
    """

    def __init__(self, scheduler: "str | distributed.Client") -> None:
        self._address, self._security = _place_of(scheduler)
        self.threads = 0  # of all its workers, as last heard
        self._client: Any = None
        self._lock, self._settled = threading.Lock(), threading.Event()
        self._pending: set[Future[Any]] = set()
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._live, name="tokshard-cluster", daemon=True)
        self._thread.start()
        try:
            self._settled.wait()
            self._require_running()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._fail("the scan has ended")
        self._thread.join(2 * _COURTESY_SECONDS)

    def submit(self, function: Callable[[Any], Any], items: Sequence[Any]) -> "Submitted":
        task = Task(function, items)
        with self._lock:
            self._require_running()
            reply = asyncio.run_coroutine_threadsafe(self._run(task), self._loop)
            self._pending.add(reply)
        reply.add_done_callback(self._pending.discard)
        return Submitted(task, reply, self._require_running)

    def _require_running(self) -> None:
        if self._failure:
            raise TokshardError(self._failure)

    def _fail(self, message: str) -> None:
        """The first cause stands, and wakes everyone who waits."""
        with self._lock:
            self._failure = self._failure or message
        for reply in self._pending.copy():
            reply.cancel()
        self._settled.set()

    def _live(self) -> None:
        with _without_logs():
            asyncio.run(self._serve())

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        watch = asyncio.create_task(self._watch())
        while not self._failure:
            await asyncio.sleep(0.01)
        watch.cancel()
        with suppress(Exception):
            await asyncio.wait_for(self._client.close(), _COURTESY_SECONDS)

    async def _watch(self) -> None:
        try:
            await self._connect()
            await self._count_threads()
            await self._greet()
            self._settled.set()
            await self._follow_workers()
        except TokshardError as error:
            self._fail(str(error))
        except Exception as error:
            self._fail(self._unreachable(error))

    async def _connect(self) -> None:
        client: Any = distributed.Client
        self._client = client(
            self._address, security=self._security, asynchronous=True, set_as_default=False
        )
        # Dask's own limit leaves out the handshake, so a port that only listens would hang it.
        limit = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", VersionMismatchWarning)  # of libraries we do not send
            await asyncio.wait_for(self._client, limit + 1)
        for topic in ("print", "warn"):  # from other people's tasks
            self._client.unsubscribe_topic(topic)

    async def _count_threads(self) -> None:
        if self._client.status != "running":
            raise ConnectionError("the connection was closed")
        threads = await asyncio.wait_for(self._client.nthreads(), SILENCE_SECONDS)
        self.threads = sum(threads.values())

    async def _greet(self) -> None:
        """So that a wrong worker shows at once. A slow or late one shows at its first task."""
        task = Task(str, ())
        greeting = self._client.run(pickle.loads, task.payload, on_error="return")
        with suppress(asyncio.TimeoutError):
            for worker, reply in (await asyncio.wait_for(greeting, _COURTESY_SECONDS)).items():
                if isinstance(reply, ImportError):
                    raise TokshardError(_without_tokshard(f"the worker {worker}", reply))
                if not isinstance(reply, BaseException):
                    task.results(reply)

    async def _follow_workers(self) -> None:
        if not self.threads:
            logger.info("waiting for workers to join %s", self._address)
        served_at = time.monotonic()
        while time.monotonic() - served_at < NO_WORKERS_SECONDS:
            await asyncio.sleep(_POLL_SECONDS)
            await self._count_threads()
            if self.threads or not self._pending:
                served_at = time.monotonic()
        raise TokshardError(
            f"the scheduler {self._address} has had no workers for {NO_WORKERS_SECONDS:g} seconds; "
            "start some, then scan again"
        )

    async def _run(self, task: Task) -> Any:
        future = None
        try:
            future = self._client.submit(pickle.loads, task.payload, key=f"tokshard-{uuid.uuid4()}")
            return await future
        except ImportError as error:
            self._fail(_without_tokshard(f"a worker of {self._address}", error))
        except distributed.KilledWorker as error:
            self._fail(
                "several workers died while running the same task, most recently "
                f"{error.last_worker.address}; see their logs, and give them more memory or time"
            )
        except Exception as error:
            self._fail(self._unreachable(error))
        finally:
            if future is not None:
                future.release()

    def _unreachable(self, error: Exception) -> str:
        what = "lost" if self._settled.is_set() else "cannot reach"
        cause = first_line(error)
        if isinstance(error, asyncio.TimeoutError):
            cause = "it does not answer"
        elif isinstance(error, CancelledError):
            cause = "it was stopped or restarted"
        return (
            f"{what} the scheduler {self._address} ({cause}); check that it is running at that "
            "address, then scan again"
        )


class Submitted:
    """As much of a future as `Workers` needs."""

    def __init__(self, task: Task, reply: Future[Any], require_running: Callable[[], None]) -> None:
        self._task, self._reply, self._require_running = task, reply, require_running

    def result(self) -> list[Any]:
        try:
            return self._task.results(self._reply.result())
        except CancelledError:
            self._require_running()
            raise TokshardError("the scheduler has cancelled a task; scan again") from None

    def cancel(self) -> bool:
        return self._reply.cancel()


def _place_of(scheduler: object) -> tuple[str, Any]:
    if isinstance(scheduler, str) and scheduler.strip():
        return scheduler, None
    if isinstance(scheduler, distributed.Client) and scheduler.scheduler is not None:
        return str(scheduler.scheduler.address), scheduler.security
    raise TokshardError(
        f"a scheduler is an address such as tcp://node:8786, and a client is an open "
        f"distributed.Client, not {scheduler!r}"
    )


def _without_tokshard(worker: str, error: ImportError) -> str:
    return f"{worker} cannot import this tokshard ({first_line(error)}); {INSTALL_ALIKE}"


@contextmanager
def _without_logs() -> Iterator[None]:
    """Dask prints tracebacks about faults that we report in one line. Only this thread's go."""
    thread = threading.get_ident()

    def is_foreign(_: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    names = [*logging.root.manager.loggerDict]
    noisy = [name for name in names if name.split(".")[0] in ("distributed", "tornado", "asyncio")]
    for name in noisy:
        logging.getLogger(name).addFilter(is_foreign)
    try:
        yield
    finally:
        for name in noisy:
            logging.getLogger(name).removeFilter(is_foreign)
