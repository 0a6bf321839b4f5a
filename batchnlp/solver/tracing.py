"""The methods traced for a `BatchModel`, kept while it lives. What is kept never changes an answer."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from batchnlp.adapters.instance import require_float64
from batchnlp.compiler.pipeline import BUILDING
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.call import Slot
from batchnlp.kernels.devices import device_of, open_device
from batchnlp.kernels.runtime.device import Array
from batchnlp.loops.arguments import Arguments
from batchnlp.solver.starts import start_slots

_CHUNK_ENTRIES = 1 << 20
_KEPT_METHODS = 16

Made = TypeVar("Made")


class Traced:
    """It holds no reference to its model."""

    def __init__(self, bm: BatchModel) -> None:
        require_float64(bm, "The solver")
        self.theta = bm.theta
        zeros = np.zeros(bm.nvar)
        self.start = {"x": bm.start, "y": np.zeros(bm.ncon), "z_lower": zeros, "z_upper": zeros}
        slots = [Slot("", "theta", bm.npar), *start_slots(bm)]
        self.arguments = Arguments(slots, open_device(bm.resolved_device))
        self._methods: dict[Hashable, Any] = {}
        with BUILDING:
            is_fixed = not any(bound.reads for bound in bm.outputs.bounds[2:])
            lower, upper = (getattr(bound, "values", 0) for bound in bm.outputs.bounds[2:])
        self._has_slack = np.less(lower, upper) if is_fixed else None

    def has_slack(self, bm: BatchModel, theta: Array) -> np.ndarray:
        """The rows that are not equalities in every column of `theta`."""
        if self._has_slack is not None:
            return self._has_slack
        found, size = np.zeros(bm.ncon, bool), _CHUNK_ENTRIES // (bm.nvar + bm.ncon + 1) + 1
        theta = theta if theta.ndim == 2 else theta[:, None]
        for first in range(0, theta.shape[1], size):
            lower, upper = bm.bounds(theta[:, first : first + size])[2:]
            found |= device_of(lower).to_host((lower < upper).any(axis=1))
        return found

    def method(self, key: Hashable, trace: Callable[[], Made]) -> Made:
        if (method := self._methods.get(key)) is None:
            with BUILDING:
                if (method := self._methods.get(key)) is None:
                    method = trace()
                    self._methods = dict([*self._methods.items(), (key, method)][-_KEPT_METHODS:])
        return method


_traced: weakref.WeakKeyDictionary[BatchModel, Traced] = weakref.WeakKeyDictionary()


def traced_for(bm: BatchModel) -> Traced:
    return _traced.get(bm) or _traced.setdefault(bm, Traced(bm))
