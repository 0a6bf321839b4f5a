"""How many threads a call may use."""

import numbers
from contextvars import ContextVar

MOST_THREADS = 1024

_chosen: int | None = None
# In a `Crew`, the address of its count of members that are running Python.
crew_address: ContextVar[int] = ContextVar("crew_address", default=0)


def get_num_threads() -> int:
    """The most threads that a call uses. It starts as `NUMBA_NUM_THREADS`, by default all usable cores."""
    global _chosen
    if crew_address.get():
        return 1
    if _chosen is None:
        import numba

        _chosen = min(MOST_THREADS, numba.config.NUMBA_NUM_THREADS)
    return _chosen


def set_num_threads(count: int) -> None:
    """Limit the threads that each call uses, for the whole process."""
    global _chosen
    if not isinstance(count, numbers.Integral) or not 1 <= count <= MOST_THREADS:
        raise ValueError(f"the number of threads must be an integer from 1 to {MOST_THREADS}, got {count!r}")
    _chosen = int(count)
