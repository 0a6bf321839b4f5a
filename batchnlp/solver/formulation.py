"""The problem as the method sees it, and the layout of its arrays.

    minimise  weight·f(x) + penalty(w) + √μ·proximity(w)   over w = (x, slacks) within bounds
    subject to  c(x) − target = unit · (the signed sum of the row's slacks)

`unit` is the inverse of a row's scale, and y multiplies the unscaled row, so that the model's Jacobian and
Hessian enter the Newton system untouched. Restoration is the *elastic* form, in which every row has two
more slacks, which are penalised. A variable with equal bounds is fixed, and so is an equality's slack.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from batchnlp.evaluation.batch_function import BatchFunction
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import Array, open_device
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.solver.lanes import EVERY_LANE, ROWS, Mask, Scalars

PENALTY = 1000.0
_DAMPING = 1e-5  # keeps a variable with one bound from running away
_EPSILON = float(np.finfo(float).eps)

Formula = Callable[..., Mapping[str, Any]]


class Formulation:
    """`has_slack` marks the rows that are not equalities in every instance."""

    def __init__(self, bm: BatchModel, has_slack: Mask, is_elastic: bool = False) -> None:
        self.device = open_device(bm.resolved_device)
        self.has_slack, self.is_elastic = has_slack, is_elastic
        self.jacobian_rows, self.jacobian_columns = bm.jacobian_structure()
        n, m = self.nvar, self.ncon = bm.nvar, bm.ncon
        self.slack_rows, elastic = np.flatnonzero(has_slack), np.arange(m * is_elastic)
        self.rows = np.concatenate([self.slack_rows, elastic, elastic])
        self.signs = np.repeat([1.0, -1.0], [len(self.rows) - len(elastic), len(elastic)])
        self.outer_size, self.size = n + len(self.slack_rows), n + len(self.rows)
        self.prices = np.repeat([0.0, PENALTY], [self.outer_size, 2 * len(elastic)])

        size, anchored = self.size, self.size * is_elastic
        self.carried = {
            "point": 3 * size + m,  # w, y, z_lower, z_upper
            "data": 2 * size + 3 * m + anchored,  # lower, upper, unit, c_lower, c_upper, anchor
            "theta": bm.npar,
        }
        self.scratch = {
            "next_point": self.carried["point"],
            "gradient": n,
            "lagrangian_gradient": n,
            "constraints": m,
            "residual": m,
            "step": size,
            "trial": size,
            "trial_constraints": m,
        }
        self._compiled: dict[Formula, _Compiled] = {}

    def allocate(self, sizes: Mapping[str, int], width: int) -> dict[str, Array]:
        arrays = {name: self.device.empty((rows, width), np.dtype(float)) for name, rows in sizes.items()}
        for array in arrays.values():
            array.fill(0)
        return arrays

    def run(self, formula: Formula, arrays: Mapping[str, Array], scalars: Scalars, window: slice) -> None:
        """Evaluate `formula(self, …)` on some columns.

        Its parameters name the arrays that it reads, or `scalars`. It returns arrays and scalars by name.
        """
        compiled = self._compiled.get(formula)
        if compiled is None:
            sizes = {"scalars": len(ROWS)} | {name: len(array) for name, array in arrays.items()}
            compiled = self._compiled[formula] = _Compiled(self, formula, sizes)
        given = [scalars.block if name == "scalars" else arrays[name] for name in compiled.names]
        block, count = scalars.block, len(compiled.reads)
        if window is not EVERY_LANE:
            block, given = block[:, window], [array[:, window] for array in given]
        if not compiled.measures.size:
            compiled.function(*given[:count], out=given[count:])
            return
        measured = np.empty((len(compiled.measures), block.shape[1]))
        compiled.function(*given[:count], out=[*given[count:], measured])
        block[compiled.measures] = measured

    def split_point(self, point: Array) -> list[Array]:
        """w, y, z_lower and z_upper."""
        return _split(point, self.size, self.ncon, self.size, self.size)

    def split_data(self, data: Array) -> list[Array]:
        """The bounds of w, the rows' units, the model's own bounds of c, and restoration's anchor."""
        return _split(data, self.size, self.size, self.ncon, self.ncon, self.ncon, self.size)

    def row_sums(self, slacks: Expr) -> Expr:
        """For each row, the sum over its slacks. Any that are left off the end count as zero."""
        return fn.segment_sum(slacks, self.rows[: slacks.size], self.ncon)


class _Compiled:
    def __init__(self, form: Formulation, formula: Formula, sizes: Mapping[str, int]) -> None:
        self.reads = list(inspect.signature(formula).parameters)[1:]

        def trace(*arguments: Expr) -> tuple[Expr, ...]:
            named = zip(self.reads, arguments, strict=True)
            results = formula(form, *(Scalars(a) if name == "scalars" else a for name, a in named))
            writes = [name for name in results if name not in ROWS]
            self.names = self.reads + writes
            self.measures = np.array([ROWS[name] for name in results if name in ROWS], np.intp)
            measured = [as_expr(value) for name, value in results.items() if name in ROWS]
            return *(results[name] for name in writes), *([fn.stack(measured)] if measured else [])

        self.function = BatchFunction(trace, {name: sizes[name] for name in self.reads}, form.device.name)


class Position:
    """Expressions of where `w` lies: relative to its bounds, to the constraints and to the anchor."""

    def __init__(self, form: Formulation, w: Expr, data: Expr) -> None:
        self.form, self.w = form, w
        self.lower, self.upper, self.unit, self.c_lower, self.c_upper, anchor = form.split_data(data)
        self.is_free = self.lower != self.upper
        self.has_lower = self.is_free & (self.lower > -np.inf)
        self.has_upper = self.is_free & (self.upper < np.inf)
        least = _EPSILON * abs(w) + 1e-100  # rounding can put w on a bound
        self.below = fn.where(self.is_free, fn.maximum(w - self.lower, least), np.inf)
        self.above = fn.where(self.is_free, fn.maximum(self.upper - w, least), np.inf)
        self.per_below, self.per_above = 1 / self.below, 1 / self.above
        self.stiffness: Any = 0.0
        self.offset: Any = 0.0
        if form.is_elastic:
            self.stiffness = (np.arange(form.size) < form.nvar) / fn.maximum(1, anchor**2)
            self.offset = w - anchor

    def residual(self, constraints: Expr, size: int | None = None) -> Expr:
        """The unscaled residual of the rows, with the slacks among the first `size` entries of w."""
        slacks = self.w[self.form.nvar : size]
        target = fn.where(self.c_lower == self.c_upper, self.c_lower, 0)
        return constraints - target - self.unit * self.form.row_sums(self.form.signs[: slacks.size] * slacks)

    def barriers(self) -> Expr:
        """Each entry's share of what μ multiplies."""
        product = fn.where(self.has_lower, self.below, 1) * fn.where(self.has_upper, self.above, 1)
        return fn.where(self.has_lower != self.has_upper, _DAMPING * product, 0) - fn.log(product)

    def measures(self, residual: Expr) -> dict[str, Any]:
        """The infeasibility and the parts of the barrier objective other than f."""
        measures = {"infeasibility": fn.sum(abs(residual) / self.unit), "barrier": fn.sum(self.barriers())}
        if self.form.is_elastic:
            measures["penalty"] = PENALTY * fn.sum(self.w[self.form.outer_size :])
            measures["proximity"] = 0.5 * fn.sum(self.stiffness * self.offset**2)
        return measures

    def pull(self, mu: Expr) -> Any:
        """The gradient of the proximity term."""
        return fn.sqrt(mu) * self.stiffness * self.offset if self.form.is_elastic else 0.0

    def barrier_gradient(self, mu: Expr) -> Expr:
        """The gradient of the terms that depend on μ."""
        damping = fn.where(self.has_lower, _DAMPING, 0) - fn.where(self.has_upper, _DAMPING, 0)
        return mu * (self.per_above - self.per_below + damping) + self.pull(mu)


def largest(*parts: Expr) -> Any:
    """The largest entry of all the parts, or zero if that is larger. A NaN stays one."""
    result: Any = 0.0
    for part in parts:
        result = fn.maximum(result, fn.max(part)) if part.size else result
    return result


def _split(array: Array, *sizes: int) -> list[Array]:
    parts, first = [], 0
    for size in sizes:
        parts.append(array[first : first + size])
        first += size
    return parts
