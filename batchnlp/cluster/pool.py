"""The pool that a job runs in, chosen by `workers`, `scheduler` or `client`."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from batchnlp.kernels.cpu.thread_count import get_num_threads
from batchnlp.kernels.runtime.resources import memory_share

MOST_LOCAL_WORKERS = 1024
# A chunk ends with its stragglers running alone, so it must be many times as wide as the solver's lanes.
_BYTES_PER_THREAD, _FEWEST_PER_THREAD, _MOST_PER_THREAD = 2**24, 128, 8192
_THREADS_OF_A_GPU = 32
_MOST_CHUNK_BYTES = 2**29


class Pool(Protocol):
    """Calls one job on items."""

    threads_per_call: int

    @property
    def width(self) -> int:
        """How many calls run at once."""

    def map(self, items: Iterable[Any]) -> Iterator[Any]:
        """`job(item)` for each item, in order. Only a few items per worker are taken ahead of the results."""


class _InProcess:
    width = 1

    def __init__(self, job: Callable[[Any], Any]) -> None:
        self._job, self.threads_per_call = job, get_num_threads()

    def map(self, items: Iterable[Any]) -> Iterator[Any]:
        return map(self._job, items)


def chunk_size(pool: Pool, count: int, instance_bytes: int, device: str) -> int:
    """How many of `count` instances to solve in each call, if each has a result of so many bytes."""
    threads = pool.threads_per_call if device == "cpu" else _THREADS_OF_A_GPU
    each = min(max(_BYTES_PER_THREAD // instance_bytes, _FEWEST_PER_THREAD), _MOST_PER_THREAD)
    size, width = max(1, min(threads * each, memory_share(_MOST_CHUNK_BYTES) // instance_bytes)), pool.width
    # Equal chunks, in a number that keeps all workers busy to the end.
    return math.ceil(count / (math.ceil(count / (size * width)) * width))


def check_choice(workers: int | None, scheduler: str | None, client: Any) -> bool:
    """Whether the options ask for a cluster. It is an error if they contradict each other."""
    options = {"workers": workers, "scheduler": scheduler, "client": client}
    given = [name for name, value in options.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"give only one of {' and '.join(given)}")
    if workers is not None and not (
        isinstance(workers, numbers.Integral) and 1 <= workers <= MOST_LOCAL_WORKERS
    ):
        raise ValueError(f"workers must be an integer from 1 to {MOST_LOCAL_WORKERS}, got {workers!r}")
    if scheduler is not None and not (isinstance(scheduler, str) and scheduler.strip()):
        raise ValueError(f"scheduler must be an address such as tcp://HOST:8786, got {scheduler!r}")
    return bool(given)


def open_pool(
    job: Callable[[Any], Any], *, workers: int | None = None, scheduler: str | None = None, client: Any = None
) -> AbstractContextManager[Pool]:
    """A pool in which to call `job`. With none of the options, that is this process, and needs no Dask.

    The job is pickled once, and unpickled once by each worker, also by those that join later. So a model
    that it holds is sent and compiled once per worker. A call that a dying worker loses is made again,
    and a worker with several threads makes several at once.

    Args:
        job: A picklable callable, such as `functools.partial(function, bm)`.
        workers: Start this many processes on this machine, which share its threads and listen on loopback.
        scheduler: The address of a running Dask scheduler.
        client: A `distributed.Client`. It stays open.
    """
    if not check_choice(workers, scheduler, client):
        return nullcontext(_InProcess(job))
    try:
        from batchnlp.cluster.dask_pool import open_dask_pool
    except ImportError as error:
        raise ImportError("clusters need Dask; install batchnlp with its `distributed` extra") from error
    return open_dask_pool(job, workers, scheduler, client)
