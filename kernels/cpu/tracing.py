"""What the two CPU wrappers of a body share: reading their records, and tracing the body to LLVM."""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.elementary import FUNCTIONS
from batchnlp.kernels.cpu.lookups import Table, take
from batchnlp.kernels.cpu.memory import element, field
from batchnlp.kernels.cpu.native import lane_count
from batchnlp.kernels.cpu.records import STEP, STEP_BYTES, TILE_BYTES, VIEW, VIEW_BYTES
from batchnlp.kernels.cpu.vector import Vector
from batchnlp.kernels.ir.operators import OPERATORS
from batchnlp.kernels.ir.program import INTO, Body
from batchnlp.kernels.tracing.scalars import WORD

INDEX = ir.IntType(32)


def trace(op: str, *operands: Vector) -> Vector:
    """Emit the table's code for `op`."""
    names = dict(zip("abc", operands, strict=False))
    return eval(str(OPERATORS[op].code).format(*names), _namespace(operands[0]), names)


def _namespace(like: Vector) -> dict[str, Any]:
    return FUNCTIONS | {"real": like.constant, "inf": math.inf, "nan": math.nan}


class Access(IntEnum):
    """How a kernel reaches the columns of a buffer."""

    PLAIN = auto()
    PREFETCHED = auto()
    STREAMED = auto()  # stored past the caches
    REPEATED = auto()  # one column serves the whole batch
    # For one column at a time, in which the rows of a term reach:
    SINGLE = auto()  # any elements
    FIXED = auto()  # the same element
    STRIDED = auto()  # each the next row
    COUNTING = auto()  # each the next row, which is also the next element in memory


class Variant(NamedTuple):
    """What shapes a term's kernel. `skips` says which of its results are not stored in every row."""

    body: Body
    access: tuple[Access, ...]
    skips: tuple[bool, ...]


class View(NamedTuple):
    address: ir.Value
    row_stride: ir.Value
    column_stride: ir.Value


class Wrapper:
    """Emits the loops around a body, from its first row to before its last."""

    def __init__(
        self, builder: ir.IRBuilder, variant: Variant, dtype: np.dtype, step: ir.Value, tile: ir.Value
    ) -> None:
        self.builder, self.itemsize, self.step, self.tile = builder, dtype.itemsize, step, tile
        self.body, self.access, self.skips = variant
        self.windows = dict(self.body.windows)
        self.lanes = lane_count(dtype)
        self.kind = memory.vector_type(dtype, self.lanes)
        self.zero = Vector(builder, self.kind(None))
        self.rows, self.index, self.data = (field(builder, step, STEP, n) for n in ("rows", "index", "data"))
        self.views = []
        buffers, views = builder.add(step, WORD(STEP_BYTES)), builder.add(tile, WORD(TILE_BYTES))
        for slot in range(len(self.access)):
            view = builder.add(views, builder.mul(element(builder, buffers, slot), WORD(VIEW_BYTES)))
            self.views.append(View(*(field(builder, view, VIEW, name) for name in View._fields)))

    def emit(self, first: ir.Value, last: ir.Value) -> None:
        raise NotImplementedError

    def results(self, operands: list[Vector | Table], like: Vector) -> list[Vector]:
        """Run the body's generated source on vectors, which emits its arithmetic."""
        names: dict[str, Any] = _namespace(like) | {"take": take}
        for i, value in enumerate(self.body.tables):
            first = element(self.builder, field(self.builder, self.step, STEP, "tables"), i)
            names[self.body.names[value]] = Table(first, WORD(self.itemsize))
        exec(self.body.source(), names)
        return list(names["body"](*operands))

    def stack(self, vectors: int) -> ir.Value:
        return self.builder.ptrtoint(cgutils.alloca_once(self.builder, self.kind, vectors), WORD)

    def position(self, slot: int, row: ir.Value) -> ir.Value:
        """Where a slot's entry for `row` is in the index or the data."""
        return self.builder.add(self.builder.mul(self.rows, WORD(slot)), row)

    def adds(self, slot: int) -> bool:
        """Whether the slot is a result that is added into memory."""
        return slot >= self.body.loads and self.body.results[slot - self.body.loads][1] == INTO

    def buffer_row(self, slot: int, row: ir.Value) -> ir.Value:
        return self.builder.sext(element(self.builder, self.index, self.position(slot, row), INDEX), WORD)

    def row_address(self, slot: int, buffer_row: ir.Value) -> ir.Value:
        view = self.views[slot]
        return self.builder.add(view.address, self.builder.mul(buffer_row, view.row_stride))


def make_term_kernel(wrapper: type[Wrapper], variant: Variant, dtype: np.dtype) -> Callable[..., None]:
    @intrinsic
    def loops(_: Any, step: Any, tile: Any, first: Any, last: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
            wrapper(builder, variant, dtype, *args[:2]).emit(*args[2:])

        return types.void(step, tile, first, last), emit

    def term(step: int, tile: int, first: int, last: int) -> None:
        loops(step, tile, first, last)

    return term
