"""Explicit SIMD vectors as a Numba type, for kernels that are written by hand.

A body that uses only the names of `lane_operations` that `batchnlp.kernels.cuda.adapter` also has runs
on both devices: here its values are vectors of adjacent elements, and on CUDA they are scalars.
"""

import functools
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.elementary import FUNCTIONS
from batchnlp.kernels.cpu.native import helper, lane_count
from batchnlp.kernels.cpu.vector import Mask, Vector, splat
from batchnlp.kernels.tracing.scalars import WORD


class Lanes(types.Type):
    """`width` values of a float type, or of booleans."""

    def __init__(self, element: types.Type, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(f"Lanes({element} x {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.width)
        )


def _traced(function: Callable[..., Any], is_test: bool = False) -> Any:
    """An intrinsic that runs `function` on a tuple of lanes and numbers, as `Vector`s and `Mask`s."""

    @intrinsic
    def run(_: Any, operands: Any) -> Any:
        like = [kind for kind in operands if isinstance(kind, Lanes)]
        like = [kind for kind in like if kind.element != types.boolean] or like

        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> Any:
            def wrap(position: int, kind: types.Type) -> Vector | Mask:
                value = builder.extract_value(args[0], position)
                if isinstance(kind, Lanes):
                    return (Mask if kind.element == types.boolean else Vector)(builder, value)
                return splat(builder, context.cast(builder, value, kind, like[0].element), like[0].width)

            return function(*(wrap(*pair) for pair in enumerate(operands))).value

        return (Lanes(types.boolean, like[0].width) if is_test else like[0])(operands), emit

    return run


def _implementation(arity: int, run: Any) -> Callable[..., Any]:
    forms: list[Any] = [lambda a: run((a,)), lambda a, b: run((a, b)), lambda a, b, c: run((a, b, c))]
    return forms[arity - 1]


def _overload(target: Any, arity: int, function: Callable[..., Any], is_test: bool = False) -> None:
    implementation = _implementation(arity, _traced(function, is_test))

    def choose(*kinds: Any) -> Any:
        return implementation if any(isinstance(kind, Lanes) for kind in kinds) else None

    overload(target, strict=False, jit_options={"_nrt": False, "forceinline": True})(choose)


for _name in ("add", "sub", "mul", "truediv", "and", "or"):
    for _prefix in ("", "i"):
        _overload(getattr(operator, f"__{_prefix}{_name}__"), 2, getattr(operator, f"__{_name}__"))
for _test in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne):
    _overload(_test, 2, _test, is_test=True)
for _unary in (operator.neg, operator.invert, abs):
    _overload(_unary, 1, _unary)


def _accessors(kind: Lanes, dtype: np.dtype) -> dict[str, Any]:
    vector = memory.vector_type(dtype, kind.width)

    def address(builder: ir.IRBuilder, args: Any) -> ir.Value:
        return builder.ptrtoint(builder.gep(args[0], [args[1]]), WORD)

    def first(builder: ir.IRBuilder, count: ir.Value) -> Mask:
        return memory.lanes_between(builder, kind.width, WORD(0), count)

    @intrinsic
    def load(_: Any, values: Any, position: Any) -> Any:
        return kind(values, types.int64), lambda c, b, s, args: memory.load(b, vector, address(b, args)).value

    @intrinsic
    def load_first(_: Any, values: Any, position: Any, count: Any) -> Any:
        def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> Any:
            return memory.load(b, vector, address(b, args), first(b, args[2])).value

        return kind(values, types.int64, types.int64), emit

    def writer(write: Callable[..., None]) -> Any:
        @intrinsic
        def store(_: Any, values: Any, position: Any, lanes: Any) -> Any:
            signature = types.void(values, types.int64, kind)
            return signature, lambda c, b, s, args: write(Vector(b, args[2]), address(b, args))

        return store

    @intrinsic
    def store_first(_: Any, values: Any, position: Any, lanes: Any, count: Any) -> Any:
        def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> None:
            memory.store(Vector(b, args[2]), address(b, args), first(b, args[3]))

        return types.void(values, types.int64, kind, types.int64), emit

    @intrinsic
    def prefetch(_: Any, values: Any, position: Any) -> Any:
        return types.void(values, types.int64), lambda c, b, s, args: memory.prefetch(b, address(b, args))

    @intrinsic
    def spread(_: Any, value: Any) -> Any:
        return kind(kind.element), lambda c, b, s, args: splat(b, args[0], kind.width).value

    @intrinsic
    def total(_: Any, lanes: Any) -> Any:
        return kind.element(kind), lambda c, b, s, args: Vector(b, args[0]).reduced(operator.add)

    return {
        "load": load,
        "store": writer(memory.store),
        "splat": spread,
        "load_first": load_first,
        "store_first": store_first,
        "stream": writer(memory.stream),
        "prefetch": prefetch,
        "total": total,
    }


@functools.cache
def lane_operations(dtype: np.dtype, width: int | None = None) -> SimpleNamespace:
    """What a hand-written kernel computes with; bind the names that it uses to locals, for Numba to see.

    On both devices: `width`; `function`, the decorator for helpers; `real(number)`; `splat(number)`;
    `load(pointer, position)` and `store(pointer, position, lanes)`; arithmetic, comparisons, `&` and `|`;
    and the functions of `Operator.code`, such as `where`, `sqrt` and `maximum`.
    On the CPU only: `load_first(…, count)` and `store_first(…, count)` for the first lanes, `stream` (an
    aligned store past the caches), `prefetch(pointer, position)` and `total(lanes)`.
    """
    kind = Lanes(numba.from_dtype(dtype), width or lane_count(dtype))
    arities = {"where": 3, "minimum": 2, "maximum": 2, "power": 2, "arctan2": 2}
    functions = {
        name: helper(_implementation(arities.get(name, 1), _traced(f))) for name, f in FUNCTIONS.items()
    }
    return SimpleNamespace(
        width=kind.width, function=helper, real=dtype.type, **functions, **_accessors(kind, dtype)
    )
