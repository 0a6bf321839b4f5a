"""`Expr`: an array of one instance, with NumPy's shapes, broadcasting and indexing."""

import math
import operator
from collections.abc import Callable, Iterator, ValuesView
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, NDArray

from batchnlp.graph import build
from batchnlp.graph.nodes import Integers, Node, Packed
from batchnlp.kernels.lazy import cached_property
from batchnlp.kernels.runtime.masks import unmasked
from batchnlp.modelling.blocks import Block, newest
from batchnlp.modelling.printing import describe
from batchnlp.modelling.stable import stable_apply

Axis = int | tuple[int, ...] | None
Shape = tuple[int, ...]

# SciPy asks for the elements at every `sparse @ expr`, and each one takes Python time.
_MOST_SEPARATE_ELEMENTS = 10_000


def no_matrix(value: Any) -> Any:
    """An operand of NumPy's arithmetic. With a `numpy.matrix`, the result would have to be one too."""
    if isinstance(value, list | tuple):
        for item in value:
            no_matrix(item)
    elif isinstance(value, np.matrix):
        raise TypeError(
            "a numpy.matrix changes what *, ** and indexing mean, and expressions act as arrays; "
            "convert it with numpy.asarray(), or use toarray() for todense(), and write products with @"
        )
    return value


def _arithmetic(op: str) -> tuple[Callable[..., "Expr"], Callable[..., "Expr"]]:
    return (lambda a, b: elementwise(op, a, no_matrix(b))), (lambda a, b: elementwise(op, no_matrix(b), a))


def _methods(*functions: Any) -> list[Callable[..., "Expr"]]:
    """Methods that call these NumPy functions, which `numpy_dispatch` implements."""

    def method(function: Any) -> Callable[..., "Expr"]:
        return lambda self, *args, **options: function(self, *args, **options)

    return [method(function) for function in functions]


class Expr:
    """A symbolic array. It comes from `Model.variable`, `Model.parameter` and arithmetic on those.

    It has NumPy's operators, broadcasting and indexing, and these of an array's attributes: `shape`, `size`,
    `ndim`, `T`, `mT`, `flat`, `reshape`, `ravel`, `flatten`, `transpose`, `swapaxes`, `squeeze`, `repeat`,
    `take`, `diagonal`, `copy`, `sum`, `mean`, `max`, `min`, `prod`, `var`, `std`, `cumsum`, `cumprod`, `dot`,
    `trace` and `clip`.
    """

    def __init__(self, node: Node, shape: Shape, block: Block | None, is_condition: bool = False) -> None:
        self.node = node
        self.shape = shape
        self.block = block
        self.is_condition = is_condition

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def positions(self) -> Integers:
        """Each element's place in the flat node; NumPy rearranges these on our behalf."""
        return np.arange(self.size).reshape(self.shape)

    def rearranged(self, positions: Integers) -> "Expr":
        return Expr(build.gather(self.node, positions), positions.shape, self.block, self.is_condition)

    def broadcast_to(self, shape: Shape) -> "Expr":
        return self if shape == self.shape else self.rearranged(np.broadcast_to(self.positions, shape))

    def __getitem__(self, key: Any) -> "Expr":
        if any(isinstance(item, Expr) for item in (key if isinstance(key, tuple) else [key])):
            raise TypeError(f"an index of {self.brief} must be constant; to choose by value, use where()")
        try:
            return self.rearranged(np.asarray(self.positions[unmasked(key, "an index")]))
        except IndexError as error:
            raise IndexError(f"{self.brief} has shape {self.shape}: {error}") from None

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(
            "expressions cannot be assigned into; build one with concatenate(), stack() or where()"
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.brief} is a scalar and has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Expr"]:
        return (self[i] for i in range(len(self)))

    def reshape(self, *shape: Any, order: Any = "C") -> "Expr":
        try:
            positions = self.positions.reshape(*shape, order=order)
        except ValueError as error:
            raise ValueError(f"{self.brief} has shape {self.shape}: {error}") from None
        if order == "C":
            return Expr(self.node, positions.shape, self.block, self.is_condition)
        return self.rearranged(positions)

    def ravel(self, order: Any = "C") -> "Expr":
        return self.reshape(self.size, order=order)

    flatten = ravel
    flat = property(ravel)

    def transpose(self, *axes: Any) -> "Expr":
        return self.rearranged(self.positions.transpose(*axes))

    @property
    def T(self) -> "Expr":
        return self.transpose()

    @property
    def mT(self) -> "Expr":
        return self.swapaxes(-1, -2)

    def reduction(self, axis: Axis, keepdims: bool) -> tuple[Shape, Integers]:
        """The shape after reducing over `axis`, and the place there of each element."""
        try:
            axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        except (TypeError, np.exceptions.AxisError) as error:
            error.add_note(
                f"The second argument must be an axis of the shape {self.shape}. "
                "Two values are compared by maximum() and minimum(); other norms are numpy.linalg.norm's."
            )
            raise
        kept = tuple(1 if i in axes else length for i, length in enumerate(self.shape))
        target = np.broadcast_to(np.arange(math.prod(kept)).reshape(kept), self.shape).ravel()
        return kept if keepdims else tuple(n for i, n in enumerate(self.shape) if i not in axes), target

    def sum(self, axis: Axis = None, *, keepdims: bool = False) -> "Expr":
        shape, target = self.reduction(axis, keepdims)
        return Expr(build.scatter(math.prod(shape), [(self.node, target)]), shape, self.block)

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> "Expr":
        total = self.sum(axis, keepdims=keepdims)
        if total.size and not self.size:
            raise ValueError(f"the mean over no elements is undefined (shape {self.shape}, axis {axis})")
        return total / (self.size // max(total.size, 1))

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

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("sub")
    __mul__, __rmul__ = _arithmetic("mul")
    __truediv__, __rtruediv__ = _arithmetic("div")
    __pow__, __rpow__ = _arithmetic("pow")
    __and__, __rand__ = _arithmetic("both")
    __or__, __ror__ = _arithmetic("either")
    __lt__, __gt__ = _arithmetic("lt")
    __le__, __ge__ = _arithmetic("le")
    __eq__ = _arithmetic("eq")[0]  # type: ignore[assignment]
    __ne__ = _arithmetic("ne")[0]  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> "Expr":
        return elementwise("neg", self)

    def __pos__(self) -> "Expr":
        return self

    def __abs__(self) -> "Expr":
        return elementwise("abs", self)

    def __invert__(self) -> "Expr":
        return elementwise("eq", self, 0)

    def __xor__(self, other: Any) -> NoReturn:
        raise TypeError("expressions have no ^; a power is written **")

    def __matmul__(self, other: Any) -> "Expr":
        from batchnlp.modelling.products import matmul

        return matmul(self, no_matrix(other))

    def __rmatmul__(self, other: Any) -> "Expr":
        from batchnlp.modelling.products import matmul

        return matmul(no_matrix(other), self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self.brief} has no truth value while the model is written. For `if`, use where(); for "
            "`lower <= expr <= upper`, pass the two bounds separately, as lower= and upper=; "
            "for `and`, `or`, `min` and `max`, use &, |, minimum() and maximum()"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(
            f"{self.brief} is symbolic, not a number; use batchnlp's or NumPy's functions, not math's, "
            "and collect expressions with stack(), not in an array of numbers"
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[np.object_]:
        """The scalar elements, for calls such as `np.sum([a, b])` that NumPy does not hand over."""
        count = self.size if self.size <= _MOST_SEPARATE_ELEMENTS else 1  # one that refuses stands for all
        elements = np.fromiter((_Element(self, i) for i in range(count)), object, count)
        return np.broadcast_to(elements, self.size).reshape(self.shape).copy().view(_DeclinedBySciPy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> "Expr":
        from batchnlp.modelling.numpy_dispatch import call_ufunc

        return call_ufunc(ufunc, method, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        from batchnlp.modelling.numpy_dispatch import call_function

        return call_function(function, args, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (Packed([self.node]), self.shape, self.block, self.is_condition)

    def __str__(self) -> str:
        return describe(self.node, self.block.history if self.block else [])

    def __repr__(self) -> str:
        return f"Expr({self}, shape={self.shape})"

    @property
    def brief(self) -> str:
        """The start of the formula, for messages."""
        text = str(self)
        return f"`{text}`" if len(text) <= 60 else f"`{text[:59]}…`"


class _Element(Expr):
    """One element of `whole`. Its node is built on first use, since `sparse @ whole` never looks at it."""

    def __init__(self, whole: Expr, position: int) -> None:
        self.whole, self.position = whole, position
        self.shape, self.block, self.is_condition = (), whole.block, whole.is_condition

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


def real_array(value: ArrayLike, what: str) -> NDArray[np.float64]:
    """A float64 copy of `value`, or an error that names `what`."""
    if _holds_expression(value):
        raise TypeError(f"{what} must hold numbers, not variables or parameters")
    array = np.asarray(unmasked(value, what))
    if array.dtype.kind not in "biuf":
        is_array = array.ndim or array.dtype.kind != "O"
        got = f"values of type {array.dtype}" if is_array else type(value).__name__
        hint = "; a sparse matrix works with @ only" if hasattr(value, "tocsr") else ""
        raise TypeError(f"{what} must hold real numbers, got {got}{hint}")
    build.check_size(array.size)
    return array.astype(np.float64)


def as_expr(value: Any, what: str = "an operand") -> Expr:
    """`value` itself, a constant, or the stack of a list, array or generator that holds expressions."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, Iterator | ValuesView):
        value = list(value)
    if isinstance(value, float | int):
        return Expr(build.filled(value, 1), (), None)
    if _holds_expression(value):
        if isinstance(value, np.ndarray):
            return join(np.stack, np.asarray(unmasked(value, what)).flat).reshape(value.shape)
        return join(np.stack, value)
    array = real_array(value, what)
    return Expr(build.constant(array), array.shape, None)


def _holds_expression(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(_holds_expression, value.flat))
    return any(map(_holds_expression, value)) if isinstance(value, list | tuple) else isinstance(value, Expr)


def elementwise(op: str, *values: Any) -> Expr:
    """The operator `op` of the table, on broadcast operands."""
    args = [as_expr(value) for value in values]
    if op in ("both", "either"):
        args = [arg if arg.is_condition else elementwise("ne", arg, 0) for arg in args]
    shapes = {arg.shape for arg in args}
    try:
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        described = " and ".join(f"{arg.brief} of shape {arg.shape}" for arg in args)
        raise ValueError(f"cannot broadcast {described} together") from None
    node = stable_apply(op, *(arg.broadcast_to(shape).node for arg in args))
    is_condition = op in ("lt", "le", "eq", "ne", "both", "either")
    return Expr(node, shape, newest(*(arg.block for arg in args)), is_condition)


def join(arrange: Callable[..., Integers], values: Any, *args: Any, **options: Any) -> Expr:
    """Put expressions together as the NumPy function `arrange` does with arrays."""
    pieces = [as_expr(value) for value in values]
    starts = np.cumsum([0, *(piece.size for piece in pieces)])
    try:
        sources = arrange([piece.positions + starts[i] for i, piece in enumerate(pieces)], *args, **options)
    except ValueError as error:
        shapes = ", ".join(str(piece.shape) for piece in pieces[:8])
        raise ValueError(f"cannot {arrange.__name__} expressions of shapes [{shapes}]: {error}") from None
    target = np.empty(sources.size, np.int64)
    target[sources.ravel()] = np.arange(sources.size)
    parts = [(piece.node, target[starts[i] : starts[i + 1]]) for i, piece in enumerate(pieces)]
    block, is_condition = newest(*(p.block for p in pieces)), all(p.is_condition for p in pieces)
    return Expr(build.scatter(sources.size, parts), sources.shape, block, is_condition)


def as_count(value: Any, what: str) -> int:
    """`value` as a non-negative integer, or an error that names `what`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, got {value!r}") from None
    if count < 0:
        raise ValueError(f"{what} must not be negative, got {count}")
    return count
