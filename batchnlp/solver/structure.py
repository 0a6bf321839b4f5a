"""What is worked out once for a `BatchModel`, and kept for as long as it lives."""

import threading
import weakref
from collections.abc import Iterator

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.cpu.thread_count import get_num_threads
from batchnlp.kernels.lazy import cached_property
from batchnlp.kernels.runtime.device import Array, open_device
from batchnlp.solver.formulation import Formulation
from batchnlp.solver.kkt import KktPattern
from batchnlp.solver.lanes import VECTOR, Mask

# The bytes of the lanes in flight: on the CPU about what the caches hold, for each thread.
_CPU_BYTES, _GPU_BYTES = 10 << 20, 2 << 30
_MOST_CPU_LANES, _MOST_GPU_LANES = 512, 8192
_CHUNK_ENTRIES = 1 << 20


class Structure:
    """The formulations and the symbolic factorisation. Threads share it, and it holds no model."""

    def __init__(self, bm: BatchModel, has_slack: Mask) -> None:
        self.has_slack = has_slack
        self.pattern = KktPattern(bm, ~has_slack)
        self.regular, self.elastic = Formulation(bm, has_slack), Formulation(bm, has_slack, is_elastic=True)

    @cached_property
    def _lane_bytes(self) -> int:
        rows = sum((self.regular.carried | self.regular.scratch).values()) + len(self.pattern.rows)
        return 8 * rows + self.pattern.ldl.bytes_per_instance

    def default_lanes(self) -> int:
        """Enough lanes to share the cost of each call, and few enough to stay in the caches."""
        if self.pattern.device.name != "cpu":
            return int(np.clip(_GPU_BYTES // self._lane_bytes, 1, _MOST_GPU_LANES))
        budget = _CPU_BYTES * min(4, max(1, get_num_threads() // 2))  # more loops must share Python's time
        return VECTOR * int(
            np.clip(round(budget / (VECTOR * self._lane_bytes)), 1, _MOST_CPU_LANES // VECTOR)
        )


_structures: weakref.WeakKeyDictionary[BatchModel, Structure] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def structure_for(bm: BatchModel, theta: Array) -> Structure:
    """A structure that serves every column of `theta`. A row that was always an equality has no slack."""
    device, has_slack = open_device(bm.resolved_device), np.zeros(bm.ncon, bool)
    for chunk in chunks(theta.shape[1], _CHUNK_ENTRIES // (bm.nvar + bm.ncon + 1) + 1):
        lower, upper = bm.bounds(device.xp.asarray(theta[:, chunk]))[2:]
        has_slack |= device.to_host((lower < upper).any(axis=1))
    with _lock:
        known = _structures.get(bm)
        if known is None or (has_slack & ~known.has_slack).any():
            known = _structures[bm] = Structure(bm, has_slack | (known.has_slack if known else False))
        return known


def chunks(count: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, count)) for first in range(0, count, size))
