"""Give every read of a variable a copy of its own.

In the copies, terms share no variable. A Hessian that needs hundreds of colours then needs a handful, at the
price of summing the copies' entries afterwards.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.peers.casadi_graph import NAMESPACE, Symbols
from benchmarks.workloads import Blocks, Terms, Workload, unstack


@dataclass(frozen=True)
class _Block:
    """Stands in for a block of variables, and answers each index with `read(key)`."""

    read: Callable[[Any], Any]

    def __getitem__(self, key: Any) -> Any:
        return self.read(key)


def lift(workload: Workload) -> tuple[Workload, np.ndarray]:
    """The workload in the copies, and for each copy the variable that it stands for."""
    start, reads = workload.start, []

    def record(positions: np.ndarray, key: Any) -> Symbols:
        reads.append(positions[key])
        return Symbols.constant(start[reads[-1]])

    positions = unstack(np.arange(start.size), workload.variables)
    recorders = {name: _Block(partial(record, block)) for name, block in positions.items()}
    defaults = {name: Symbols.constant(block) for name, block in workload.parameters.items()}
    workload.formula(NAMESPACE, recorders, defaults)

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        copies = iter(x.values())
        return workload.formula(xp, dict.fromkeys(workload.variables, _Block(lambda _: next(copies))), p)

    variables = {f"read{number}": start[read] for number, read in enumerate(reads)}
    return Workload(variables, workload.parameters, formula), np.concatenate([r.ravel() for r in reads])
