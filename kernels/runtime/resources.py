"""The cores and memory that this process may use, which in a container are less than its host has."""

import functools
import math

_HARMLESS_BYTES = 8 << 20


@functools.cache
def core_quota() -> float:
    """The cores that a container or a batch job allows, rounded up; infinite outside of one."""
    import proclimits  # slow to import

    quota = proclimits.get_cpu_limit()
    return math.ceil(quota) if quota else math.inf


@functools.cache
def memory_quota() -> float:
    """The bytes that a container or a batch job allows; infinite outside of one."""
    import proclimits

    budget = proclimits.get_memory_budget()
    return budget.limit if budget else math.inf


def usable_cores() -> int:
    """The cores that this process may run on, or its quota if that is less."""
    import numba

    return int(min(numba.config.NUMBA_DEFAULT_NUM_THREADS, core_quota()))


def usable_memory() -> int:
    """The bytes of the machine's memory and swap, or the quota if that is less."""
    import psutil  # slow to import

    return int(min(psutil.virtual_memory().total + psutil.swap_memory().total, memory_quota()))


def memory_share(size: int) -> int:
    """The bytes for a buffer that would like `size`: at most an eighth of the quota."""
    return size if size <= _HARMLESS_BYTES else int(min(size, memory_quota() / 8))
