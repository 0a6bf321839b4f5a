"""How much of a violation is due to float32, in which a feasible point is seldom exactly feasible."""

from collections.abc import Sequence

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.outputs import TooLargeError

# Four times the error of storing a number, which leaves room for θ's and for float32 arithmetic.
_RELATIVE_ERROR = 2 * float(np.finfo(np.float32).eps)
_PIECE_VALUES = 2**22


@np.errstate(over="ignore", invalid="ignore")  # instances that are not finite are set aside later
def allowances(
    bm: BatchModel, x: np.ndarray, theta: np.ndarray | None, implied: Sequence[tuple[slice, slice]]
) -> tuple[np.ndarray, np.ndarray]:
    """How far the last digits of x can move each constraint, to first order, and each variable.

    `implied` pairs the entries of x that were computed from others with the constraints that gave them.
    """
    import scipy.sparse  # slow to import

    errors, reach = _RELATIVE_ERROR * abs(x), np.zeros((bm.ncon, x.shape[1]))
    try:
        rows, columns = bm.jacobian_structure()
    except TooLargeError:
        return reach, errors
    count = len(rows)
    add_rows = scipy.sparse.csr_array((np.ones(count), (rows, np.arange(count))), (bm.ncon, count))
    step = max(1, _PIECE_VALUES // max(1, count))
    for start in range(0, x.shape[1], step):
        piece = np.s_[:, start : start + step]
        slopes = bm.constraints_jacobian(x[piece], None if theta is None else theta[piece])
        slopes = np.nan_to_num(abs(slopes), nan=0, posinf=0)
        reach[piece] = add_rows @ (slopes * errors[piece][columns])
        if implied:
            for entries, given_by in implied:
                errors[piece][entries] = reach[piece][given_by]
            reach[piece] = add_rows @ (slopes * errors[piece][columns])
    return reach, errors
