"""A pool on Dask distributed. No other module imports Dask."""

import functools
import io
import logging
import pickle
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker, LocalCluster, WorkerPlugin, get_worker

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.cpu.thread_count import get_num_threads, set_num_threads

TASKS_PER_THREAD = 3  # one running, one waiting behind it, and one whose result is on its way
_LOOPBACK = "127.0.0.1"
# A terminal sends Ctrl-C to the workers too, but it is the caller who closes them.
_IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
_RECOUNT_SECONDS = 2.0

_unpickling = threading.Lock()


@functools.lru_cache(maxsize=1)
def _kept_model(pickled: bytes) -> BatchModel:
    """A worker keeps the last job's model, with all that it has traced and compiled, for the next job."""
    return pickle.loads(pickled)


class _JobPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BatchModel):
            return _kept_model, (cloudpickle.dumps(value),)
        return super().reducer_override(value)


class _InstalledJob(WorkerPlugin):
    """The scheduler hands a plugin to every worker, present or future; scattered data dies with a worker."""

    def __init__(self, job: Callable[[Any], Any], threads: int) -> None:
        stream = io.BytesIO()
        _JobPickler(stream).dump(job)
        self._pickled, self._threads = stream.getvalue(), threads
        self._job: Callable[[Any], Any] | None = None

    def job(self, worker: Any) -> Callable[[Any], Any]:
        # Not in `setup`, which would block the worker's event loop and hide errors from the caller.
        with _unpickling:
            if self._job is None:
                if not worker.address.startswith("inproc:"):  # the caller's own process keeps its setting
                    set_num_threads(self._threads)
                self._job = pickle.loads(self._pickled)
            return self._job


def _call(name: str, item: Any) -> Any:
    worker = get_worker()
    plugin: Any = worker.plugins[name]
    return plugin.job(worker)(item)


class _Task:
    """Unpickles as the result of the installed job `name` on `item`."""

    def __init__(self, name: str, item: Any) -> None:
        self._name, self._item = name, item

    def __reduce__(self) -> tuple[Any, ...]:
        return _call, (self._name, self._item)


class _DaskPool:
    def __init__(self, client: Client, name: str, threads_per_call: int) -> None:
        self._client, self._name, self.threads_per_call = client, name, threads_per_call
        self._threads, self._counted_at = 0, -_RECOUNT_SECONDS

    def map(self, items: Iterable[Any]) -> Iterator[Any]:
        flying: deque[Future] = deque()
        for item in items:
            flying.append(self._submit(item))
            while len(flying) >= TASKS_PER_THREAD * self.width:
                yield _result(flying.popleft())
        while flying:
            yield _result(flying.popleft())

    def _submit(self, item: Any) -> Future:
        with warnings.catch_warnings():
            # Dask's advice is to scatter large items, but then they would not outlive a worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            # The scheduler unpickles what is submitted, and may lack batchnlp, so it gets only bytes.
            # Nor can Dask then search the item for keys and tasks of its own.
            task = cloudpickle.dumps(_Task(self._name, item))
            return self._client.submit(pickle.loads, task, key=f"batchnlp-{uuid.uuid4().hex}")

    @property
    def width(self) -> int:
        if time.monotonic() - self._counted_at >= _RECOUNT_SECONDS:  # workers come and go
            self._threads, self._counted_at = sum(self._client.nthreads().values()), time.monotonic()
        return max(1, self._threads)


def _result(future: Future) -> Any:
    try:
        return future.result()
    except KilledWorker as error:
        raise RuntimeError(
            "every worker that took the same piece of work died, perhaps for lack of memory; see their logs"
        ) from error


def local_cluster(workers: int) -> LocalCluster:
    """Worker processes on this machine, with one Dask thread each, that only it can reach."""
    return LocalCluster(
        n_workers=int(workers),
        threads_per_worker=1,
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",  # without a dashboard there is still a health page
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,  # Dask cannot spill a solver's memory, and would pause the worker for good
        preload=[_IGNORE_CTRL_C],
        silence_logs=logging.CRITICAL,
    )


@contextmanager
def open_dask_pool(
    job: Callable[[Any], Any], workers: int | None, scheduler: str | None, client: Any
) -> Iterator[_DaskPool]:
    """The pool of `open_pool` for exactly one of its options."""
    if client is not None and not isinstance(client, Client):
        raise TypeError(f"client must be a distributed.Client, got {type(client).__name__}")
    # On a cluster that someone else laid out, each of a worker's threads stands for one core.
    threads = max(1, get_num_threads() // workers) if workers else 1
    plugin, name = _InstalledJob(job, threads), f"batchnlp-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        if client is None:
            address = stack.enter_context(local_cluster(workers)) if workers else scheduler
            client = stack.enter_context(Client(address, set_as_default=False))
        client.register_plugin(plugin, name=name)
        if not workers:
            stack.callback(client.unregister_worker_plugin, name)
        yield _DaskPool(client, name, threads)
