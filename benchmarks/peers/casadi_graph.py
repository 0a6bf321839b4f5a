"""A workload as CasADi SX functions, one for each call."""

import hashlib
import operator
import os
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import casadi as ca
import numpy as np
import scipy.sparse

from benchmarks.calls import CALLS, FUSED, Pattern, input_names, is_matrix
from benchmarks.peers import CACHE
from benchmarks.workloads import Workload, violation


def cached_file(key: str, suffix: str, write: Callable[[Path], object]) -> Path:
    """The cache's file for this content, written first if it is missing and published by renaming."""
    digest = hashlib.sha256(f"{ca.CasadiMeta.version()} {key}".encode()).hexdigest()
    path = CACHE / (digest[:32] + suffix)
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial_file = path.with_suffix(f".{os.getpid()}.part")
        write(partial_file)
        partial_file.replace(path)
    return path


def _symbols(item: Any) -> "Symbols":
    return item if isinstance(item, Symbols) else Symbols.constant(item)


def _elementwise(function: Callable[..., Any], *operands: Any) -> "Symbols":
    arrays = [_symbols(item) for item in operands]
    places = np.broadcast_arrays(*(array.places for array in arrays))
    columns = [array.column.nz[at.ravel().tolist()] for array, at in zip(arrays, places, strict=True)]
    return Symbols.of(function(*(ca.vec(column) for column in columns)), places[0].shape)


def _operator(function: Callable[..., Any]) -> tuple[Any, Any]:
    return (lambda a, b: _elementwise(function, a, b)), (lambda a, b: _elementwise(function, b, a))


class Symbols:
    """An array with NumPy's shapes and indexing, whose entries are `column[places]`."""

    __array_ufunc__ = None

    def __init__(self, column: ca.SX, places: np.ndarray) -> None:
        self.column, self.places = column, np.asarray(places)

    @classmethod
    def of(cls, column: ca.SX, shape: Any = -1) -> "Symbols":
        """The whole column, in C order."""
        return cls(ca.densify(column), np.arange(column.numel()).reshape(shape))

    @classmethod
    def constant(cls, values: Any) -> "Symbols":
        """A number or a NumPy array."""
        return cls.of(ca.SX(ca.DM(np.ravel(values).astype(float))), np.shape(values))

    def flat(self) -> ca.SX:
        """The entries as a column, in C order."""
        return ca.vec(self.column.nz[self.places.ravel().tolist()])

    def reshape(self, shape: Any) -> "Symbols":
        """The same entries in another shape."""
        return Symbols(self.column, self.places.reshape(shape))

    def __getitem__(self, key: Any) -> "Symbols":
        return Symbols(self.column, self.places[key])

    def __rmatmul__(self, matrix: np.ndarray) -> "Symbols":
        return Symbols.of(ca.mtimes(ca.DM(matrix), self.flat()))

    def __neg__(self) -> "Symbols":
        return _elementwise(operator.neg, self)

    __add__, __radd__ = _operator(operator.add)
    __sub__, __rsub__ = _operator(operator.sub)
    __mul__, __rmul__ = _operator(operator.mul)
    __truediv__, __rtruediv__ = _operator(operator.truediv)
    __pow__, __rpow__ = _operator(operator.pow)


def _concatenate(blocks: list[Symbols]) -> Symbols:
    return Symbols.of(ca.vertcat(*(_symbols(block).flat() for block in blocks)))


def _stack(blocks: list[Symbols], axis: int) -> Symbols:
    stacked = _concatenate(blocks).reshape((len(blocks), *blocks[0].places.shape))
    return Symbols(stacked.column, np.moveaxis(stacked.places, 0, axis))


def _segment_sum(values: Symbols, ids: np.ndarray, count: int) -> Symbols:
    adder = scipy.sparse.csc_matrix((np.ones(len(ids)), (ids, np.arange(len(ids)))), (count, len(ids)))
    return Symbols.of(ca.mtimes(ca.DM(adder), values.flat()))


NAMESPACE = SimpleNamespace(
    **{name: partial(_elementwise, getattr(ca, name)) for name in ("sin", "cos", "exp", "log")},
    abs=partial(_elementwise, ca.fabs),
    maximum=partial(_elementwise, ca.fmax),
    relu=partial(_elementwise, ca.fmax, 0),
    constant=np.asarray,
    sum=lambda values: Symbols.of(ca.sum1(values.flat()), ()),
    concatenate=_concatenate,
    stack=_stack,
    segment_sum=_segment_sum,
)


class Graph:
    """The scalar expression graph of a workload, and what CasADi derives from it."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        x, theta = ca.SX.sym("x", workload.start.size), ca.SX.sym("theta", workload.theta.size)
        objective, constraints = workload.stacked(NAMESPACE, Symbols.of(x), Symbols.of(theta))
        self.f, self.c = ca.cse([objective.flat(), constraints.flat()])
        self.ncon = self.c.numel()
        y, dx = ca.SX.sym("y", self.ncon), ca.SX.sym("dx", x.numel())
        self.symbols = {
            "x": x,
            "theta": theta,
            "y": y,
            "dx": dx,
            "dtheta": ca.SX.sym("dtheta", theta.numel()),
        }
        self.lagrangian = self.f + ca.dot(y, self.c)

    def derive(self, call: str) -> ca.Function:
        """The function of one instance, with common subexpressions merged."""
        inputs = [self.symbols[name] for name in input_names(call)]
        return ca.Function(call, inputs, [self._result(call)], {"cse": True})

    def _result(self, call: str) -> ca.SX:
        x, theta, y, dx, dtheta = self.symbols.values()
        first, second = (self.symbols[name] for name in CALLS[call].pair)
        direction = dx if second is x else dtheta

        def hessian() -> ca.SX:
            if first is second:
                return ca.tril(ca.hessian(self.lagrangian, first)[0])
            return ca.jacobian(ca.gradient(self.lagrangian, first), second)

        def outside(value: ca.SX, *bounds: ca.SX) -> ca.SX:
            return violation(NAMESPACE, *map(Symbols.of, (value, *bounds))).flat()

        expression = {
            "objective": lambda: self.f,
            "objective_gradient": lambda: ca.gradient(self.f, first),
            "constraints": lambda: self.c,
            "constraints_jacobian": lambda: ca.jacobian(self.c, first),
            "lagrangian_hessian": hessian,
            "constraints_jprod": lambda: ca.jtimes(self.c, first, direction),
            "constraints_jtprod": lambda: ca.jtimes(self.c, first, y, True),
            "lagrangian_hprod": lambda: ca.jtimes(ca.gradient(self.lagrangian, first), second, direction),
            "lagrangian_gradient": lambda: ca.gradient(self.lagrangian, first),
            "constraint_violations": lambda: outside(self.c, *self._bounds[2:]),
            "bound_violations": lambda: outside(x, *self._bounds[:2]),
            "evaluate": lambda: ca.vertcat(*map(self._result, FUSED)),
            "bounds": lambda: ca.vertcat(*self._bounds),
            "bounds_jprod": lambda: ca.jtimes(ca.vertcat(*self._bounds), theta, dtheta),
            "bounds_jtprod": lambda: ca.jtimes(
                ca.vertcat(*self._bounds), theta, ca.vertcat(dx, dx, y, y), True
            ),
        }[CALLS[call].method]()
        return expression if is_matrix(call) else ca.densify(expression)

    def function(self, call: str) -> ca.Function:
        """`derive(call)` through the cache, since a large Hessian takes CasADi many seconds."""
        key = f"{call} {self._content}"
        if call.startswith("bound") or call in ("constraint_violations", "evaluate"):
            key += ca.Function("bounds", [self.symbols["theta"]], self._bounds).serialize()
        return ca.Function.load(str(cached_file(key, ".casadi", lambda to: self.derive(call).save(str(to)))))

    @cached_property
    def _bounds(self) -> list[ca.SX]:
        bounds = self.workload.bounds(NAMESPACE, Symbols.of(self.symbols["theta"]))
        return [_symbols(bound).flat() for bound in bounds]

    @cached_property
    def _content(self) -> str:
        return ca.Function("model", [self.symbols["x"], self.symbols["theta"]], [self.f, self.c]).serialize()


def entries(sparsity: ca.Sparsity) -> Pattern:
    """The rows and columns of the nonzeros, in CasADi's order."""
    rows, cols = sparsity.get_triplet()
    return np.array(rows, dtype=np.int64), np.array(cols, dtype=np.int64)


def rows_read(function: ca.Function) -> list[int]:
    """For each input, how many of its entries the result depends on."""
    inputs = function.sx_in()
    (output,) = function.call(inputs)
    return [sum(ca.which_depends(output.nz[:], symbols, 1, False)) for symbols in inputs]
