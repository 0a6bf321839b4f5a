"""How many threads a call may use."""

import functools
import math
import numbers
import os

from batchnlp.kernels.runtime.resources import core_quota

MOST_THREADS = 1024

_chosen: int | None = None


def get_num_threads() -> int:
    """The most threads that a call uses. It starts as `NUMBA_NUM_THREADS`, by default all usable cores.

    A container's CPU quota counts as its cores.
    """
    global _chosen
    if _chosen is None:
        import numba

        quota = math.inf if "NUMBA_NUM_THREADS" in os.environ else core_quota()
        _chosen = int(min(MOST_THREADS, numba.config.NUMBA_NUM_THREADS, quota))
        _keep_blas_to_the_quota()
    return _chosen


def thread_budget() -> int:
    """The threads that a call is divided among. More than there are cores would only take turns."""
    return min(_chosen or get_num_threads(), _cores())


@functools.cache
def _cores() -> int:
    import numba

    return int(numba.config.NUMBA_DEFAULT_NUM_THREADS)


def _keep_blas_to_the_quota() -> None:
    """BLAS starts a spinning thread for each core of the host."""
    if core_quota() < math.inf:
        from threadpoolctl import ThreadpoolController

        for blas in ThreadpoolController().select(user_api="blas").lib_controllers:
            blas.set_num_threads(min(blas.num_threads, core_quota()))


def set_num_threads(count: int) -> None:
    """Limit the threads that each call uses, for the whole process."""
    global _chosen
    if not isinstance(count, numbers.Integral) or not 1 <= count <= MOST_THREADS:
        raise ValueError(f"the number of threads must be an integer from 1 to {MOST_THREADS}, got {count!r}")
    _chosen = int(count)
