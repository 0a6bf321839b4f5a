"""The shortest way from files to a file with CasADi: LIBRARY FUNCTION THREADS X.npy THETA.npy OUT.npy.

It imports nothing else from the benchmarks, so that its process pays only for CasADi and NumPy.
"""

import sys
from typing import Any

import casadi as ca
import numpy as np


def main(library: str, name: str, threads: str, x: str, theta: str, target: str) -> None:
    """Evaluate the compiled function on every row of the files."""
    function = ca.external(name, library)
    points, parameters = (np.load(path).astype(float, copy=False) for path in (x, theta))
    out = np.empty((len(points), function.nnz_out()))
    buffer: Any
    buffer, evaluate = function.map(len(out), "thread", int(threads)).buffer()
    buffer.set_arg(0, points.data)
    buffer.set_arg(1, parameters.data)
    buffer.set_res(0, out.data)
    evaluate()
    np.save(target, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
