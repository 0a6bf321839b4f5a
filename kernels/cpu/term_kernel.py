"""The CPU wrapper of a body: a loop over rows, and in it a loop over vectors of adjacent columns."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu import records as at
from batchnlp.kernels.cpu.elementary import FUNCTIONS
from batchnlp.kernels.cpu.memory import element
from batchnlp.kernels.cpu.native import lane_count, vector_bytes
from batchnlp.kernels.cpu.vector import Mask, Vector, splat
from batchnlp.kernels.cpu.words import WORD
from batchnlp.kernels.operators import OPERATORS
from batchnlp.kernels.program import CARRY, FOLD_START, Body

_INDEX = ir.IntType(32)


def vector_namespace(like: Vector) -> dict[str, Any]:
    """The names that `Operator.code` uses, for tracing on vectors of the type of `like`."""
    return FUNCTIONS | {"real": like.constant, "inf": math.inf, "nan": math.nan}


def make_term_kernel(body: Body, dtype: np.dtype) -> Callable[..., None]:
    @intrinsic
    def loops(_: Any, step: Any, tile: Any, first: Any, last: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
            _Loops(builder, body, dtype, *args[:2]).emit(*args[2:])

        return types.void(step, tile, first, last), emit

    def term(step: int, tile: int, first: int, last: int) -> None:
        loops(step, tile, first, last)

    return term


class _View(NamedTuple):
    address: ir.Value
    row_stride: ir.Value
    column_stride: ir.Value
    stream: ir.Value


class _Target(NamedTuple):
    """Where one row's result goes."""

    address: ir.Value
    column_stride: ir.Value
    streams: ir.Value
    carries: ir.Value


class _Loops:
    def __init__(
        self, builder: ir.IRBuilder, body: Body, dtype: np.dtype, step: ir.Value, tile: ir.Value
    ) -> None:
        self.builder, self.body, self.itemsize = builder, body, dtype.itemsize
        self.kind = memory.vector_type(dtype, lane_count(dtype))
        self.zero = Vector(builder, self.kind(None))
        self.names = vector_namespace(self.zero)
        self.rows, self.index, self.data = (element(builder, step, i) for i in (at.ROWS, at.INDEX, at.DATA))
        self.width, self.shift = element(builder, tile, at.WIDTH), element(builder, tile, at.SHIFT)
        self.views = []
        for slot in range(body.loads + len(body.results)):
            view = builder.mul(element(builder, step, at.STEP_BUFFERS + slot), WORD(at.VIEW_WORDS))
            words = (builder.add(view, WORD(at.TILE_VIEWS + word)) for word in range(at.VIEW_WORDS))
            self.views.append(_View(*(element(builder, tile, word) for word in words)))
        self.discard = self._stack(1)
        vectors = at.WIDEST_TILE // self.kind.count + 2
        self.sums = [fold and self._stack(vectors) for _, fold in body.results]

    def emit(self, first: ir.Value, last: ir.Value) -> None:
        builder, body = self.builder, self.body
        if any(self.sums):
            with self._columns() as column:
                for total, (_, fold) in zip(self.sums, body.results, strict=True):
                    if fold:
                        memory.store(self.zero.constant(FOLD_START[fold]), self._sum_at(total, column))
        with cgutils.for_range(builder, last, first, WORD) as loop:
            rows = [self._row(slot, loop.index) for slot in range(len(self.views))]
            starts = [
                builder.add(v.address, builder.mul(r, v.row_stride))
                for v, r in zip(self.views, rows, strict=True)
            ]
            data = [self._datum(slot, loop.index) for slot in range(body.data)]
            slots = range(body.loads, len(self.views))
            targets = [self._target(self.views[slot], rows[slot], starts[slot]) for slot in slots]
            with self._columns() as column:
                self._vector(column, starts[: body.loads], data, targets)

    def _vector(
        self, column: ir.Value, sources: list[ir.Value], data: list[Vector], targets: list[_Target]
    ) -> None:
        builder, lanes = self.builder, self.kind.count
        remaining = builder.sub(self.width, column)
        is_full = builder.and_(
            builder.icmp_signed(">=", column, WORD(0)), builder.icmp_signed(">=", remaining, WORD(lanes))
        )

        def mask() -> Mask:
            return memory.lanes_between(builder, lanes, builder.neg(column), remaining)

        def place(start: ir.Value, view: _View | _Target) -> ir.Value:
            return builder.add(start, builder.mul(column, view.column_stride))

        places = [place(start, view) for start, view in zip(sources, self.views, strict=False)]
        ways = []
        with builder.if_else(is_full, likely=True) as branches:
            for branch, is_masked in zip(branches, (False, True), strict=True):
                with branch:
                    edge = mask() if is_masked else None
                    ways.append(
                        ([memory.load(builder, self.kind, p, edge).value for p in places], builder.block)
                    )
        loads = [Vector(builder, builder.phi(self.kind)) for _ in places]
        for values, block in ways:
            for phi, value in zip(loads, values, strict=True):
                phi.value.add_incoming(value, block)

        results = self._results(column, [*loads, *data], targets)
        with builder.if_else(is_full, likely=True) as (full, partial):
            with full:
                for result, target in zip(results, targets, strict=True):
                    with builder.if_else(target.streams) as (streaming, plain):
                        with streaming:
                            memory.stream(result, place(target.address, target))
                        with plain:
                            memory.store(result, place(target.address, target))
            with partial:
                edge = mask()
                for result, target in zip(results, targets, strict=True):
                    memory.store(result, place(target.address, target), edge)

    def _results(self, column: ir.Value, operands: list[Vector], targets: list[_Target]) -> list[Vector]:
        exec(self.body.source(), self.names)
        results = list(self.names["body"](*operands))
        for i, (_, fold) in enumerate(self.body.results):
            if fold:
                place = self._sum_at(self.sums[i], column)
                pair = {"a": memory.load(self.builder, self.kind, place), "b": results[i]}
                results[i] = eval(str(OPERATORS[fold].code).format("a", "b"), self.names, pair)
                restart = self.zero.constant(FOLD_START[fold])
                memory.store(restart.replace(Mask(self.builder, targets[i].carries), results[i]), place)
        return results

    def _target(self, view: _View, row: ir.Value, start: ir.Value) -> _Target:
        builder = self.builder
        is_stored = builder.icmp_signed(">=", row, WORD(0))
        first_vector = builder.sub(start, builder.mul(self.shift, WORD(self.itemsize)))
        is_aligned = builder.icmp_signed("==", builder.and_(first_vector, WORD(vector_bytes() - 1)), WORD(0))
        return _Target(
            builder.select(is_stored, start, self.discard),
            builder.select(is_stored, WORD(self.itemsize), WORD(0)),
            builder.and_(
                builder.and_(is_stored, is_aligned), builder.icmp_signed("!=", view.stream, WORD(0))
            ),
            builder.icmp_signed("==", row, WORD(CARRY)),
        )

    @contextmanager
    def _columns(self) -> Iterator[ir.Value]:
        start = self.builder.neg(self.shift)
        with cgutils.for_range_slice(self.builder, start, self.width, WORD(self.kind.count)) as (column, _):
            yield column

    def _stack(self, vectors: int) -> ir.Value:
        return self.builder.ptrtoint(cgutils.alloca_once(self.builder, self.kind, vectors), WORD)

    def _sum_at(self, total: ir.Value, column: ir.Value) -> ir.Value:
        return self.builder.add(
            total, self.builder.mul(self.builder.add(column, self.shift), WORD(self.itemsize))
        )

    def _position(self, slot: int, row: ir.Value) -> ir.Value:
        return self.builder.add(self.builder.mul(self.rows, WORD(slot)), row)

    def _row(self, slot: int, row: ir.Value) -> ir.Value:
        return self.builder.sext(element(self.builder, self.index, self._position(slot, row), _INDEX), WORD)

    def _datum(self, slot: int, row: ir.Value) -> Vector:
        value = element(self.builder, self.data, self._position(slot, row), self.kind.element)
        return splat(self.builder, value, self.kind.count)
