"""CasADi's contestants: compiled C and the virtual machine, each on all cores and on one."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import casadi as ca
import numpy as np

from benchmarks.calls import Contestant, Inputs, Withdrawn, input_names, is_matrix
from benchmarks.peers.casadi_c import compiled
from benchmarks.peers.casadi_graph import Graph, entries
from benchmarks.timing import CORES
from benchmarks.workloads import Workload

MOST_VARIABLES = 50_000
TOO_LARGE = Withdrawn("CasADi", "a scalar graph this large takes too long to derive and compile")
graph_of = lru_cache(maxsize=1)(Graph)


def contestants(
    workload: Workload, call: str, inputs: Inputs, device: str
) -> Iterator[Contestant | Withdrawn]:
    """The likely fastest first. All work in float64 on the CPU, the only way that CasADi has."""
    if workload.start.size > MOST_VARIABLES:
        yield TOO_LARGE
        return
    function = graph_of(workload).function(call)
    arrays = buffers(function, inputs)
    for implementation, route in (compiled(function), (function, "virtual machine")):
        for threads in sorted({CORES, 1}, reverse=True):
            yield mapped(
                f"CasADi {route}, {'threaded' if threads > 1 else 'serial'}", implementation, arrays, threads
            )


def buffers(function: ca.Function, inputs: Inputs) -> list[np.ndarray]:
    """The inputs and then the output in CasADi's own layout, where each instance is contiguous."""
    arrays = [np.ascontiguousarray(inputs[name].T, np.float64) for name in input_names(function.name())]
    return [*arrays, np.empty((len(arrays[0]), function.nnz_out()))]


def mapped(name: str, function: ca.Function, arrays: list[np.ndarray], threads: int = 1) -> Contestant:
    """The function over a batch, reading and writing `arrays` in place."""
    *arguments, out = arrays
    out.fill(np.nan)  # so that no variant passes on the values of the one before
    batched = function.map(len(out), "thread", threads) if threads > 1 else function.map(len(out))
    buffer: Any  # its stub asks for sizes, which the binding takes from the memory views
    buffer, evaluate = batched.buffer()
    for number, argument in enumerate(arguments):
        buffer.set_arg(number, argument.data)
    buffer.set_res(0, out.data)

    def run(_alive: object = (buffer, arrays)) -> None:  # `evaluate` holds only pointers to these
        evaluate()

    pattern = entries(function.sparsity_out(0)) if is_matrix(function.name()) else None
    return Contestant(name, run, lambda: out.T, pattern)
