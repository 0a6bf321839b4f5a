"""The CPU wrapper of a body for a batch: a loop over rows, and in it one over vectors of adjacent columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu import records as at
from batchnlp.kernels.cpu.memory import element
from batchnlp.kernels.cpu.native import vector_bytes
from batchnlp.kernels.cpu.tracing import Wrapper, trace
from batchnlp.kernels.cpu.vector import Mask, Vector, either_way, splat
from batchnlp.kernels.cpu.words import WORD
from batchnlp.kernels.program import CARRY, FOLD_START


class _Target(NamedTuple):
    """Where one row's result goes."""

    address: ir.Value
    column_stride: ir.Value
    streams: ir.Value
    carries: ir.Value


class AcrossColumns(Wrapper):
    def emit(self, first: ir.Value, last: ir.Value) -> None:
        builder, body = self.builder, self.body
        self.width, self.shift = element(builder, self.tile, at.WIDTH), element(builder, self.tile, at.SHIFT)
        folds = {i: fold for i, (_, fold) in enumerate(body.results) if fold}
        self.sums = {i: (fold, self.stack(at.WIDEST_TILE // self.lanes + 2)) for i, fold in folds.items()}
        with self._columns() as column:
            for fold, total in self.sums.values():
                memory.store(self.zero.constant(FOLD_START[fold]), self._sum_at(total, column))
        with cgutils.for_range(builder, last, first, WORD) as loop:
            rows = [self.buffer_row(slot, loop.index) for slot in range(len(self.views))]
            sources = [self.row_address(slot, rows[slot]) for slot in range(body.loads)]
            data = [self._datum(slot, loop.index) for slot in range(body.data)]
            targets = [self._target(slot, rows[slot]) for slot in range(body.loads, len(rows))]
            with self._columns() as column:
                self._vector(column, sources, data, targets)

    def _vector(
        self, column: ir.Value, sources: list[ir.Value], data: list[Vector], targets: list[_Target]
    ) -> None:
        builder = self.builder
        remaining = builder.sub(self.width, column)
        is_full = builder.and_(
            builder.icmp_signed(">=", column, WORD(0)), builder.icmp_signed(">=", remaining, WORD(self.lanes))
        )

        def mask() -> Mask:
            return memory.lanes_between(builder, self.lanes, builder.neg(column), remaining)

        def place(start: ir.Value, stride: ir.Value) -> ir.Value:
            return builder.add(start, builder.mul(column, stride))

        def loads(edge: Mask | None) -> list[Vector]:
            pairs = zip(sources, self.views, strict=False)
            return [
                memory.load(builder, self.kind, place(start, view.column_stride), edge)
                for start, view in pairs
            ]

        results = self.results(
            [*either_way(builder, is_full, lambda: loads(None), lambda: loads(mask())), *data]
        )
        for i, (fold, total) in self.sums.items():
            results[i] = trace(fold, memory.load(builder, self.kind, self._sum_at(total, column)), results[i])
            restart = self.zero.constant(FOLD_START[fold])
            memory.store(
                restart.replace(Mask(builder, targets[i].carries), results[i]), self._sum_at(total, column)
            )
        with builder.if_else(is_full, likely=True) as (full, partial):
            with full:
                for result, target in zip(results, targets, strict=True):
                    with builder.if_else(target.streams) as (streaming, plain):
                        with streaming:
                            memory.stream(result, place(target.address, target.column_stride))
                        with plain:
                            memory.store(result, place(target.address, target.column_stride))
            with partial:
                edge = mask()
                for result, target in zip(results, targets, strict=True):
                    memory.store(result, place(target.address, target.column_stride), edge)

    def _target(self, slot: int, row: ir.Value) -> _Target:
        builder, start = self.builder, self.row_address(slot, row)
        is_stored = builder.icmp_signed(">=", row, WORD(0))
        first_vector = builder.sub(start, builder.mul(self.shift, WORD(self.itemsize)))
        is_aligned = builder.icmp_signed("==", builder.and_(first_vector, WORD(vector_bytes() - 1)), WORD(0))
        may_stream = builder.icmp_signed("!=", self.views[slot].stream, WORD(0))
        return _Target(
            builder.select(is_stored, start, self.discard),
            builder.select(is_stored, WORD(self.itemsize), WORD(0)),
            builder.and_(builder.and_(is_stored, is_aligned), may_stream),
            builder.icmp_signed("==", row, WORD(CARRY)),
        )

    @contextmanager
    def _columns(self) -> Iterator[ir.Value]:
        start = self.builder.neg(self.shift)
        with cgutils.for_range_slice(self.builder, start, self.width, WORD(self.lanes)) as (column, _):
            yield column

    def _sum_at(self, total: ir.Value, column: ir.Value) -> ir.Value:
        return self.builder.add(
            total, self.builder.mul(self.builder.add(column, self.shift), WORD(self.itemsize))
        )

    def _datum(self, slot: int, row: ir.Value) -> Vector:
        value = element(self.builder, self.data, self.position(slot, row), self.kind.element)
        return splat(self.builder, value, self.lanes)
