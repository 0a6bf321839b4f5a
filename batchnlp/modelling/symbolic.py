"""`Symbolic`: a flat node with a shape, which indexes, broadcasts and computes as a NumPy array does.

It is the part of `Expr` that NumPy's functions are written in. `Expr` adds the calls of those functions, so
they cannot import it. They make their results through an operand instead, as `a.lift(b)` does.
"""

import math
from collections.abc import Callable, Iterator, ValuesView
from typing import Any, NoReturn, Self, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, NDArray

from batchnlp.graph import build
from batchnlp.graph.nodes import Integers, Node
from batchnlp.kernels.lazy import cached_property
from batchnlp.kernels.runtime.masks import unmasked
from batchnlp.modelling.arguments import no_matrix
from batchnlp.modelling.blocks import Block, newest
from batchnlp.modelling.printing import describe
from batchnlp.modelling.stable import stable_apply

Axis = int | tuple[int, ...] | None
Shape = tuple[int, ...]

S = TypeVar("S", bound="Symbolic")


def _arithmetic(op: str) -> tuple[Callable[[S, Any], S], Callable[[S, Any], S]]:
    """The method of a binary operator, and its reflected method."""
    return (lambda a, b: a.elementwise(op, a, no_matrix(b))), (
        lambda a, b: a.elementwise(op, no_matrix(b), a)
    )


class Symbolic:
    """An array of one instance.

    Attributes:
        node: Its elements, flat and in C order.
        block: The latest declaration that it uses, which tells whose model it is; None for a constant.
        is_condition: Whether it comes from a comparison, and so holds only 0 and 1.
    """

    def __init__(self, node: Node, shape: Shape, block: Block | None, is_condition: bool = False) -> None:
        self.node = node
        self.shape = shape
        self.block = block
        self.is_condition = is_condition

    @classmethod
    def of(cls, node: Node, shape: Shape, block: Block | None, is_condition: bool = False) -> Self:
        """A new array of the class that results have."""
        return cls(node, shape, block, is_condition)

    @classmethod
    def lift(cls, value: Any, what: str = "an operand") -> Self:
        """`value` itself, a constant, or the stack of a list, array or generator that holds expressions."""
        if isinstance(value, Symbolic):
            return cast(Self, value)
        if isinstance(value, Iterator | ValuesView):
            value = list(value)
        if isinstance(value, float | int):
            return cls.of(build.filled(value, 1), (), None)
        if _holds_expression(value):
            if isinstance(value, np.ndarray):
                return cls.join(np.stack, np.asarray(unmasked(value, what)).flat).reshape(value.shape)
            return cls.join(np.stack, value)
        array = real_array(value, what)
        return cls.of(build.constant(array), array.shape, None)

    @classmethod
    def elementwise(cls, op: str, *values: Any) -> Self:
        """The operator `op` of the table, on broadcast operands."""
        args = [cls.lift(value) for value in values]
        if op in ("both", "either"):
            args = [arg if arg.is_condition else cls.elementwise("ne", arg, 0) for arg in args]
        shapes = {arg.shape for arg in args}
        try:
            shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            described = " and ".join(f"{arg.brief} of shape {arg.shape}" for arg in args)
            raise ValueError(f"cannot broadcast {described} together") from None
        node = stable_apply(op, *[arg.broadcast_to(shape).node for arg in args])
        is_condition = op in ("lt", "le", "eq", "ne", "both", "either")
        return cls.of(node, shape, newest(*[arg.block for arg in args]), is_condition)

    @classmethod
    def join(cls, arrange: Callable[..., Integers], values: Any, *args: Any, **options: Any) -> Self:
        """Put expressions together as the NumPy function `arrange` does with arrays."""
        pieces = [cls.lift(value) for value in values]
        starts = np.cumsum([0, *(piece.size for piece in pieces)])
        try:
            sources = arrange(
                [piece.positions + starts[i] for i, piece in enumerate(pieces)], *args, **options
            )
        except ValueError as error:
            shapes = ", ".join(str(piece.shape) for piece in pieces[:8])
            raise ValueError(f"cannot {arrange.__name__} expressions of shapes [{shapes}]: {error}") from None
        target = np.empty(sources.size, np.int64)
        target[sources.ravel()] = np.arange(sources.size)
        parts = [(piece.node, target[starts[i] : starts[i + 1]]) for i, piece in enumerate(pieces)]
        block, is_condition = newest(*(p.block for p in pieces)), all(p.is_condition for p in pieces)
        return cls.of(build.scatter(sources.size, parts), sources.shape, block, is_condition)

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

    def rearranged(self, positions: Integers) -> Self:
        return self.of(build.gather(self.node, positions), positions.shape, self.block, self.is_condition)

    def broadcast_to(self, shape: Shape) -> Self:
        return self if shape == self.shape else self.rearranged(np.broadcast_to(self.positions, shape))

    def __getitem__(self, key: Any) -> Self:
        if any(isinstance(item, Symbolic) for item in (key if isinstance(key, tuple) else [key])):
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

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def reshape(self, *shape: Any, order: Any = "C") -> Self:
        try:
            positions = self.positions.reshape(*shape, order=order)
        except ValueError as error:
            raise ValueError(f"{self.brief} has shape {self.shape}: {error}") from None
        if order == "C":
            return self.of(self.node, positions.shape, self.block, self.is_condition)
        return self.rearranged(positions)

    def ravel(self, order: Any = "C") -> Self:
        return self.reshape(self.size, order=order)

    flatten = ravel
    flat = property(ravel)

    def transpose(self, *axes: Any) -> Self:
        return self.rearranged(self.positions.transpose(*axes))

    @property
    def T(self) -> Self:
        return self.transpose()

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

    def sum(self, axis: Axis = None, *, keepdims: bool = False) -> Self:
        shape, target = self.reduction(axis, keepdims)
        return self.of(build.scatter(math.prod(shape), [(self.node, target)]), shape, self.block)

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> Self:
        total = self.sum(axis, keepdims=keepdims)
        if total.size and not self.size:
            raise ValueError(f"the mean over no elements is undefined (shape {self.shape}, axis {axis})")
        return total / (self.size // max(total.size, 1))

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("sub")
    __mul__, __rmul__ = _arithmetic("mul")
    __truediv__, __rtruediv__ = _arithmetic("div")
    __mod__, __rmod__ = _arithmetic("remainder")
    __pow__, __rpow__ = _arithmetic("pow")
    __and__, __rand__ = _arithmetic("both")
    __or__, __ror__ = _arithmetic("either")
    __lt__, __gt__ = _arithmetic("lt")
    __le__, __ge__ = _arithmetic("le")
    __eq__ = _arithmetic("eq")[0]  # type: ignore[assignment]
    __ne__ = _arithmetic("ne")[0]  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Self:
        return self.elementwise("neg", self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return self.elementwise("abs", self)

    def __invert__(self) -> Self:
        return self.elementwise("eq", self, 0)

    def __xor__(self, other: Any) -> NoReturn:
        raise TypeError("expressions have no ^; a power is written **")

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

    def __str__(self) -> str:
        return describe(self.node, self.block.history if self.block else [])

    def __repr__(self) -> str:
        return f"Expr({self}, shape={self.shape})"

    @property
    def brief(self) -> str:
        """The start of the formula, for messages."""
        text = str(self)
        return f"`{text}`" if len(text) <= 60 else f"`{text[:59]}…`"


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


def _holds_expression(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(_holds_expression, value.flat))
    return (
        any(map(_holds_expression, value)) if isinstance(value, list | tuple) else isinstance(value, Symbolic)
    )
