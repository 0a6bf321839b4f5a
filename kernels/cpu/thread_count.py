"""How many threads a call may use."""

import numbers

MOST_THREADS = 1024

_chosen: int | None = None


def get_num_threads() -> int:
    """The most threads that a call uses. It starts as `NUMBA_NUM_THREADS`, by default all usable cores."""
    global _chosen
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
