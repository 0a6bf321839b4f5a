"""`check_derivatives`: every derivative of a `BatchModel` beside finite differences."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchnlp.adapters.instance import Vector, one_point
from batchnlp.checking.nan_origin import NanOrigin, trace_nan
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.outputs import TooLargeError

Floats = NDArray[np.float64]

_MOST_COLUMNS = 1000
_ELEMENTS_AT_ONCE = 2_000_000
_MOST_REPORTED = 10
_STEP = 1e-5


@dataclass(frozen=True)
class Mismatch:
    """The derivative of `row` by `column`, both named by block and entry, that `output` gave."""

    output: str
    row: str
    column: str
    exact: float
    estimate: float

    def __str__(self) -> str:
        entry = f"{self.output}: {self.row} by {self.column}"
        return f"{entry} is {self.exact:.9g}, but differences give {self.estimate:.9g}"


@dataclass
class DerivativeCheck:
    """True if all is well. `errors` has each checked output's worst error, relative to 1 + |derivative|."""

    errors: dict[str, float] = field(default_factory=dict)
    mismatches: list[Mismatch] = field(default_factory=list)
    nan_origin: NanOrigin | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.mismatches and self.nan_origin is None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [str(problem) for problem in (self.nan_origin, *self.mismatches) if problem]
        if self.mismatches:
            lines.append("Differences also disagree at a kink or a jump; try a point nearby.")
        if self.ok:
            worst = max(self.errors.values(), default=0)
            lines.append(
                f"All {len(self.errors)} derivatives agree with finite differences (worst error {worst:.1e})."
            )
        return "\n".join(lines + self.notes)

    __repr__ = __str__


def check_derivatives(
    bm: BatchModel,
    x: Vector | None = None,
    theta: Vector | None = None,
    *,
    tol: float | None = None,
    seed: int = 0,
) -> DerivativeCheck:
    """Compare first and second derivatives in x and θ, and their products, with central differences.

    `x` and `theta` are one instance; by default a point near the start, inside the bounds, and the default θ.
    `tol` is 1e-6 in float64 and 1e-3 in float32, on top of the differences' own estimated error. If a
    result is not finite there, the report says instead which term first makes it so.
    """
    if not isinstance(bm, BatchModel):
        raise TypeError(
            f"check_derivatives takes a BatchModel, got {type(bm).__name__}; use bn.BatchModel(model)"
        )
    rng = np.random.default_rng(seed)
    given, theta = one_point(bm, x, theta)
    point = {"theta": theta, "x": _near_start(bm, given, theta, rng) if x is None else given}
    checker = _Checker(bm, point, rng, tol or (1e-6 if bm.dtype == np.float64 else 1e-3))
    if checker.is_finite("objective", "x") and checker.is_finite("constraints", "x"):
        for wrt in ("x", "theta"):
            if len(point[wrt]) and checker.report.nan_origin is None:
                checker.check(wrt)
    return checker.report


def _near_start(bm: BatchModel, start: Floats, theta: Floats, rng: np.random.Generator) -> Floats:
    """Starts often sit on a kink or a bound."""
    lower, upper, _, _ = bm.bounds(theta)
    start = np.clip(start, lower, upper)
    move = np.minimum(0.05 * (1 + abs(start)), (upper - lower) / 4) * rng.uniform(0.2, 1, bm.nvar)
    return np.where(start + move < upper, start + move, start - move)


class _Checker:
    def __init__(
        self, bm: BatchModel, point: dict[str, Floats], rng: np.random.Generator, tol: float
    ) -> None:
        self.bm, self.model, self.point, self.rng, self.tol = bm, bm.model, point, rng, tol
        self.precise = bm if bm.dtype == np.float64 else BatchModel(self.model, bm.resolved_device)
        self.y = rng.normal(size=bm.ncon)
        self.report = DerivativeCheck()

    def is_finite(self, method: str, wrt: str, values: Floats | None = None) -> bool:
        values = getattr(self.bm, method)(**self.point) if values is None else values
        if self.report.nan_origin is None and len(bad := np.flatnonzero(~np.isfinite(values))):
            kind = {"objective": None, "constraints": "constraints"}.get(method, wrt)
            inputs = self.point | {"y": self.y, "obj_weight": 1.0}
            if method == "constraints_jacobian":
                rows, columns = self.bm.jacobian_structure(wrt)
                place = f"{self._label('constraints', rows[bad[0]])} by {self._label(wrt, columns[bad[0]])}"
            elif method == "lagrangian_hessian":
                place = " by ".join(self._label(wrt, side[bad[0]]) for side in self.bm.hessian_structure(wrt))
            else:
                place = self._label(kind, bad[0]) if kind else ""
            self.report.nan_origin = trace_nan(self.model, method, wrt, int(bad[0]), place, inputs)
        return self.report.nan_origin is None

    def check(self, wrt: str) -> None:
        """Every derivative by `wrt`, until one is not finite."""
        bm, precise, point, y = self.bm, self.precise, self.point, self.y
        gradient = bm.objective_gradient(**point, wrt=wrt)
        if not self.is_finite("objective_gradient", wrt, gradient):
            return
        self._compare("objective_gradient", None, wrt, precise.objective, lambda v: gradient[None] @ v)
        self._compare_matrix("constraints_jacobian", "constraints", wrt, wrt, precise.constraints)
        if self.report.nan_origin:
            return
        self._compare(
            "constraints_jprod",
            "constraints",
            wrt,
            precise.constraints,
            lambda v: bm.constraints_jprod(**point, v=v, wrt=wrt),
        )
        self._compare_adjoint("constraints_jtprod", wrt, 0, bm.constraints_jtprod(**point, v=y, wrt=wrt))
        self._compare_adjoint("lagrangian_gradient", wrt, 1, bm.lagrangian_gradient(**point, y=y, wrt=wrt))
        self._compare_curvature(wrt, wrt)
        if wrt != "x":
            self._compare_curvature("x", wrt)

    def _compare_adjoint(self, method: str, wrt: str, obj_weight: float, adjoint: Floats) -> None:
        def summands(x: Floats, theta: Floats) -> Floats:
            objective, constraints = self.precise.objective(x, theta), self.precise.constraints(x, theta)
            return np.vstack([obj_weight * objective, self.y[:, None] * constraints])

        self._compare(method, "lagrangian", wrt, summands, lambda v: adjoint[None] @ v)

    def _compare_curvature(self, first: str, wrt: str) -> None:
        def slope(x: Floats, theta: Floats) -> Floats:
            return self.precise.lagrangian_gradient(x, theta, y=self.y, wrt=first)

        def product(v: Floats) -> Floats:
            return self.bm.lagrangian_hprod(**self.point, y=self.y, v=v, wrt=(first, wrt))

        self._compare_matrix("lagrangian_hessian", first, (first, wrt), wrt, slope)
        if self.report.nan_origin is None:
            self._compare("lagrangian_hprod", first, wrt, slope, product)

    def _compare_matrix(
        self, method: str, rows: str, by: Any, wrt: str, function: Callable[..., Floats]
    ) -> None:
        bm = self.bm
        try:
            if method == "constraints_jacobian":
                matrix = bm.jacobian_csr(values := bm.constraints_jacobian(**self.point, wrt=by), by)
            else:
                matrix = bm.hessian_csr(values := bm.lagrangian_hessian(**self.point, y=self.y, wrt=by), by)
        except TooLargeError as error:
            self.report.notes.append(f"Not checked: {error}.")
            return
        if rows not in ("constraints", wrt) or self.is_finite(method, wrt, values):
            self._compare(method, rows, wrt, function, matrix.__matmul__)

    def _compare(
        self,
        method: str,
        rows: str | None,
        wrt: str,
        function: Callable[..., Floats],
        exact: Callable[..., Floats],
    ) -> None:
        """Along each coordinate; in a large model along a sample, and one direction that moves all."""
        size = len(self.point[wrt])
        columns = np.arange(size)
        if size > _MOST_COLUMNS:
            columns = np.append(np.sort(self.rng.choice(size, _MOST_COLUMNS, replace=False)), -1)
        name = method if wrt == "x" else f"{method} by theta" if rows != "x" else f"{method} by x and theta"
        found: list[tuple[float, Mismatch]] = []
        worst = 0.0
        width = max(1, _ELEMENTS_AT_ONCE // (self.bm.nvar + self.bm.npar + self.bm.ncon))
        for chosen in np.split(columns, range(width, len(columns), width)):
            directions = (np.arange(size)[:, None] == chosen).astype(np.float64)
            directions[:, chosen < 0] = self.rng.uniform(-1, 1, (size, 1))
            steps = _STEP * np.where(chosen < 0, 1, np.maximum(1, abs(self.point[wrt][chosen])))
            estimate, doubt = self._differences(function, wrt, directions, steps, rows == "lagrangian")
            values = exact(directions)
            with np.errstate(invalid="ignore"):
                error = np.nan_to_num(abs(values - estimate), nan=np.inf) / (1 + abs(estimate))
                # A step may leave the function's domain, and then says nothing.
                excess = np.where(np.isfinite(doubt), error - doubt / (1 + abs(estimate)), 0)
            worst = max(worst, error[np.isfinite(doubt)].max(initial=0))
            wrong = np.flatnonzero(excess > self.tol)
            for flat in wrong[np.argsort(-excess.flat[wrong])][:_MOST_REPORTED]:
                i, j = divmod(int(flat), len(chosen))
                column = self._label(wrt, chosen[j]) if chosen[j] >= 0 else "a random direction"
                mismatch = Mismatch(
                    name, self._label(rows, i), column, float(values[i, j]), float(estimate[i, j])
                )
                found.append((float(excess[i, j]), mismatch))
        self.report.errors[name] = float(worst)
        self.report.mismatches += [m for _, m in sorted(found, key=lambda pair: -pair[0])[:_MOST_REPORTED]]

    def _differences(
        self, function: Callable[..., Floats], wrt: str, directions: Floats, steps: Floats, is_summed: bool
    ) -> tuple[Floats, Floats]:
        """Fourth-order differences, and a bound on their error from truncation and rounding."""
        moved = [self.point[wrt][:, None] + k * steps * directions for k in (1, -1, 2, -2)]
        a, b, c, d = (np.atleast_2d(function(**self.point | {wrt: z})) for z in moved)
        with np.errstate(all="ignore"):
            near, far = (a - b) / (2 * steps), (c - d) / (4 * steps)
            estimate = (4 * near - far) / 3
            doubt = 2 * abs(near - far) + 100 * np.finfo(float).eps * abs(a) / steps
            if is_summed:
                return estimate.sum(0, keepdims=True), np.linalg.norm(doubt, axis=0, keepdims=True)
        return estimate, doubt

    def _label(self, kind: str | None, row: int) -> str:
        if kind in (None, "lagrangian"):
            return "the objective" if kind is None else "the Lagrangian"
        return self.model.label(str(kind), int(row))
