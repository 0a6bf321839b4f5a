"""Give every read of a variable a copy of its own.

In the copies, terms share no variable. A Hessian that needs hundreds of colours then needs a handful, at the
price of summing the copies' entries afterwards.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.workloads import FUNCTIONS, Blocks, Terms, Workload, unstack

_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in FUNCTIONS if hasattr(np, name)},
    constant=np.asarray,
    relu=partial(np.maximum, 0),
    segment_sum=lambda values, ids, count: np.bincount(ids, values, count),
)


@dataclass(frozen=True)
class _Block:
    """Stands in for a block of variables, and answers each index with `read(key)`."""

    read: Callable[[Any], Any]

    def __getitem__(self, key: Any) -> Any:
        return self.read(key)


def lift(workload: Workload) -> tuple[Workload, np.ndarray]:
    """The workload in the copies, and for each copy the variable that it stands for."""
    start, reads = workload.start, []

    def record(positions: np.ndarray, key: Any) -> np.ndarray:
        reads.append(positions[key])
        return start[reads[-1]]

    positions = unstack(np.arange(start.size), workload.variables)
    recorders = {name: _Block(partial(record, block)) for name, block in positions.items()}
    workload.formula(_NUMPY, recorders, workload.parameters)

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        copies = iter(x.values())
        return workload.formula(xp, dict.fromkeys(workload.variables, _Block(lambda _: next(copies))), p)

    variables = {f"read{number}": start[read] for number, read in enumerate(reads)}
    return Workload(variables, workload.parameters, formula), np.concatenate([r.ravel() for r in reads])
