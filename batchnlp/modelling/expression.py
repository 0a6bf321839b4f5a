"""`Expr`: a symbolic array that NumPy's and SciPy's own functions accept.

The modules that implement those functions load on first use.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchnlp.graph import build
from batchnlp.graph.nodes import Node, Packed
from batchnlp.kernels.lazy import cached_property
from batchnlp.modelling.arguments import no_matrix
from batchnlp.modelling.symbolic import Symbolic

# SciPy asks for the elements at every `sparse @ expr`, and each one takes Python time.
_MOST_SEPARATE_ELEMENTS = 10_000


def _methods(*functions: Any) -> list[Callable[..., "Expr"]]:
    """Methods that call these NumPy functions, which `numpy_dispatch` implements."""

    def method(function: Any) -> Callable[..., "Expr"]:
        return lambda self, *args, **options: function(self, *args, **options)

    return [method(function) for function in functions]


class Expr(Symbolic):
    """A symbolic array. It comes from `Model.variable`, `Model.parameter` and arithmetic on those.

    It has NumPy's operators, broadcasting and indexing, and these of an array's attributes: `shape`, `size`,
    `ndim`, `T`, `mT`, `flat`, `reshape`, `ravel`, `flatten`, `transpose`, `swapaxes`, `squeeze`, `repeat`,
    `take`, `diagonal`, `copy`, `sum`, `mean`, `max`, `min`, `prod`, `var`, `std`, `cumsum`, `cumprod`, `dot`,
    `trace` and `clip`.
    """

    swapaxes, squeeze, repeat, take = _methods(np.swapaxes, np.squeeze, np.repeat, np.take)
    diagonal, copy, dot, trace, clip = _methods(np.diagonal, np.copy, np.dot, np.trace, np.clip)
    max, min, prod, var, std = _methods(np.max, np.min, np.prod, np.var, np.std)
    cumsum, cumprod = _methods(np.cumsum, np.cumprod)
    # On an array of objects, `np.sin` and the like call each element's method of that name.
    sqrt, exp, expm1, log, log1p = _methods(np.sqrt, np.exp, np.expm1, np.log, np.log1p)
    sin, cos, tan, sinh, cosh, tanh = _methods(np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh)
    arcsin, arccos, arctan, arctan2 = _methods(np.arcsin, np.arccos, np.arctan, np.arctan2)
    arcsinh, arccosh, arctanh = _methods(np.arcsinh, np.arccosh, np.arctanh)
    log2, log10, hypot, conjugate = _methods(np.log2, np.log10, np.hypot, np.positive)

    # The graph holds `a >= b` as `b <= a`. A constraint's sign follows what was written.
    is_at_least = False

    def __ge__(self, other: Any) -> "Expr":
        return np.greater_equal(self, no_matrix(other))

    @property
    def mT(self) -> "Expr":
        return self.swapaxes(-1, -2)

    def __matmul__(self, other: Any) -> "Expr":
        from batchnlp.modelling.products import matmul

        return matmul(Expr, self, no_matrix(other))

    def __rmatmul__(self, other: Any) -> "Expr":
        from batchnlp.modelling.products import matmul

        return matmul(Expr, no_matrix(other), self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[np.object_]:
        """The scalar elements, for calls such as `np.sum([a, b])` that NumPy does not hand over."""
        count = self.size if self.size <= _MOST_SEPARATE_ELEMENTS else 1  # one that refuses stands for all
        elements = np.fromiter((_Element(self, i) for i in range(count)), object, count)
        return np.broadcast_to(elements, self.size).reshape(self.shape).copy().view(_DeclinedBySciPy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> "Expr":
        from batchnlp.modelling.numpy_dispatch import call_ufunc

        result = call_ufunc(Expr, ufunc, method, args, options)
        if ufunc is np.greater_equal:
            result.is_at_least = True
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        from batchnlp.modelling.numpy_dispatch import call_function

        return call_function(Expr, function, args, options)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = Packed([self.node]), self.shape, self.block, self.is_condition
        return _restore, arguments, {"is_at_least": self.is_at_least}


class _Element(Expr):
    """One element of `whole`. Its node is built on first use, since `sparse @ whole` never looks at it."""

    def __init__(self, whole: Expr, position: int) -> None:
        self.whole, self.position = whole, position
        self.shape, self.block, self.is_condition = (), whole.block, whole.is_condition

    @classmethod
    def of(cls, *args: Any, **options: Any) -> Any:
        return Expr(*args, **options)

    @cached_property
    def node(self) -> Node:
        if self.whole.size > _MOST_SEPARATE_ELEMENTS:
            raise ValueError(
                f"{self.whole.brief} has more than {_MOST_SEPARATE_ELEMENTS:,} elements, too many for an "
                "array of scalar expressions; use batchnlp's functions, such as stack() and sum()"
            )
        return build.gather(self.whole.node, np.array([self.position]))


class _DeclinedBySciPy(np.ndarray):
    """SciPy leaves `sparse @ expr` to us only if `asanyarray(expr)` holds objects and has `ndim` 0."""

    ndim = 0

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Results tell their true `ndim`, which masked arrays go by."""
        return array[()] if return_scalar else array.view(np.ndarray)


def _restore(nodes: tuple[Node], *rest: Any) -> Expr:
    return Expr(nodes[0], *rest)


as_expr, elementwise, join = Expr.lift, Expr.elementwise, Expr.join
