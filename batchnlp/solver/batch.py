"""The instances of one call: their checked inputs, and their results as they arrive."""

from typing import Any

import numpy as np

from batchnlp.adapters.instance import require_float64
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.call import Slot, check_rows
from batchnlp.kernels.runtime.device import Array, HostDevice, open_device
from batchnlp.kernels.runtime.host_arrays import check_room
from batchnlp.solver.solution import Solution, Status
from batchnlp.solver.start import DUALS

_REAL = np.dtype(float)


class Columns:
    """Arrays with one instance in each column. They stay on the host unless one of them came on the GPU."""

    def __init__(self, bm: BatchModel, given: dict[str, tuple[Any, int]]) -> None:
        """`given` has each argument's value and number of rows."""
        require_float64(bm, "The solver")
        self.device = open_device(bm.resolved_device)
        is_resident = any(self.device.is_resident(value) for value, _ in given.values())
        self.home = self.device if is_resident else HostDevice()
        arrays = {name: self.home.adopt(value, _REAL, name) for name, (value, _) in given.items()}
        for name, array in arrays.items():
            check_rows(Slot(name, name, given[name][1]), array)
        counts = {name: array.shape[1] for name, array in arrays.items() if array.ndim == 2}
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise ValueError(f"the numbers of columns differ: {found}")
        self.is_batched, self.count = bool(counts), max(counts.values(), default=1)
        self.arrays = {
            name: self.home.xp.broadcast_to(
                array if array.ndim == 2 else array[:, None], (len(array), self.count)
            )
            for name, array in arrays.items()
        }

    def fetch(self, columns: np.ndarray) -> dict[str, Array]:
        """Some columns of every array, on the device."""
        return {
            name: self.device.xp.ascontiguousarray(self.device.xp.asarray(array[:, columns]))
            for name, array in self.arrays.items()
        }

    def zeros(self, rows: int) -> Array:
        """A result, laid out so that writing one instance is quick."""
        return self.home.xp.zeros((self.count, rows)).T

    def store(self, result: Array, columns: Any, values: Array) -> None:
        """Write `values`, which are on the device, into some columns of a result."""
        result[:, columns] = values if self.home is self.device else self.device.to_host(values)


def read_inputs(bm: BatchModel, theta: Array, x0: Array | Solution) -> tuple[Columns, np.ndarray]:
    """The inputs of `start`, and which instances have multipliers to start from."""
    if not isinstance(bm, BatchModel):
        raise TypeError(
            f"solve takes a BatchModel, got {type(bm).__name__}; use bn.solve(bn.BatchModel(model))"
        )
    sizes = bm.ncon, bm.nvar, bm.nvar
    duals, is_warm = [np.zeros(size) for size in sizes], False
    if isinstance(x0, Solution):
        x0, duals, is_warm = (
            x0.x,
            [x0.y, x0.z_lower, x0.z_upper],
            np.less_equal(x0.status, Status.NEARLY_SOLVED),
        )
    given = {
        "theta": (bm.theta if theta is None else theta, bm.npar),
        "x0": (bm.start if x0 is None else x0, bm.nvar),
    }
    inputs = Columns(bm, given | dict(zip(DUALS, zip(duals, sizes, strict=True), strict=True)))
    return inputs, np.broadcast_to(is_warm, inputs.count)


def unstarted(bm: BatchModel, inputs: Columns) -> Solution:
    """The result for instances whose turn never comes, to be overwritten column by column."""
    if inputs.home.xp is np:
        check_room(inputs.count * (3 * bm.nvar + bm.ncon + bm.npar) * _REAL.itemsize)
    count, x = inputs.count, inputs.zeros(bm.nvar)
    x[...] = inputs.arrays["x0"]
    return Solution(
        x=x,
        y=inputs.zeros(bm.ncon),
        z_lower=inputs.zeros(bm.nvar),
        z_upper=inputs.zeros(bm.nvar),
        theta=inputs.arrays["theta"].copy(),
        objective=inputs.home.xp.full(count, np.nan),
        status=np.full(count, Status.TIME_LIMIT, np.int8),
        iterations=np.zeros(count, np.int64),
        primal_residual=np.full(count, np.nan),
        dual_residual=np.full(count, np.nan),
        complementarity=np.full(count, np.nan),
        used_fallback=np.zeros(count, bool),
    )
