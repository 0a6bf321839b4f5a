"""The CPU wrapper of a body for a batch: a loop over rows, and in it one over vectors of adjacent columns."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from llvmlite import ir
from numba.core import cgutils

from batchnlp.kernels.cpu import memory, records as at
from batchnlp.kernels.cpu.memory import element
from batchnlp.kernels.cpu.tracing import MOST_REPEATED_COST, Access, Wrapper, trace
from batchnlp.kernels.cpu.vector import Mask, Vector, either_way, splat
from batchnlp.kernels.cpu.words import WORD
from batchnlp.kernels.program import CARRY, FOLD_START, INTO, START


class AcrossColumns(Wrapper):
    def emit(self, first: ir.Value, last: ir.Value) -> None:
        builder, body = self.builder, self.body
        self.width, self.shift, ahead = (
            element(builder, self.tile, i) for i in (at.WIDTH, at.SHIFT, at.AHEAD)
        )
        folds = {i: fold for i, (_, fold) in enumerate(body.results) if fold in FOLD_START}
        self.sums = {i: (fold, self._row_on_stack()) for i, fold in folds.items()}
        with self._columns() as column:
            for fold, total in self.sums.values():
                memory.store(self.zero.constant(FOLD_START[fold]), self._at(total, column))
        spans = self._spans()
        with cgutils.for_range(builder, last, first, WORD) as loop:
            rows = [self.buffer_row(slot, loop.index) for slot in range(len(self.access))]
            starts = [self.row_address(slot, row) for slot, row in enumerate(rows)]
            later = builder.add(loop.index, ahead)
            later = builder.select(builder.icmp_signed("<", later, self.rows), later, loop.index)
            coming = [
                self.row_address(slot, self.buffer_row(slot, later))
                for slot in range(len(self.access))
                if self._is_prefetched(slot)
            ]
            known = {
                slot: self._splat(starts[slot], 0)
                for slot in range(body.loads)
                if self.access[slot] is Access.REPEATED
            }
            known |= {
                body.loads + i: self._splat(self.data, self.position(i, loop.index)) for i in range(body.data)
            }
            for span, is_full in spans:
                with cgutils.for_range_slice(builder, *span) as (column, _):
                    for start in coming:
                        memory.prefetch(builder, self._at(start, column))
                    self._vector(column, is_full or self._is_full(column), rows, starts, known)

    def _spans(self) -> list[tuple[tuple[ir.Value, ...], ir.Value | None]]:
        """The start, stop and step of each loop over columns, and whether its vectors are full, if known."""
        builder, lanes, early = self.builder, WORD(self.lanes), self.builder.neg(self.shift)
        if self.body.cost > MOST_REPEATED_COST:
            return [((early, self.width, lanes), None)]
        start = builder.and_(early, WORD(self.lanes - 1))
        room = builder.sub(self.width, start)
        room = builder.select(builder.icmp_signed("<", room, WORD(0)), WORD(0), room)
        stop = builder.add(start, builder.and_(room, WORD(-self.lanes)))
        is_early = builder.icmp_signed("<", early, WORD(0))
        edge, leap = (
            builder.select(is_early, early, stop),
            builder.select(is_early, builder.sub(stop, early), lanes),
        )
        return [((start, stop, lanes), cgutils.true_bit), ((edge, self.width, leap), cgutils.false_bit)]

    def _is_full(self, column: ir.Value) -> ir.Value:
        builder, remaining = self.builder, self.builder.sub(self.width, column)
        return builder.and_(
            builder.icmp_signed(">=", column, WORD(0)), builder.icmp_signed(">=", remaining, WORD(self.lanes))
        )

    def _is_prefetched(self, slot: int) -> bool:
        """An output too large for the cache is also read, if it is added into."""
        access = self.access[slot]
        return access is Access.PREFETCHED or (access is Access.STREAMED and self.adds(slot))

    def _vector(
        self,
        column: ir.Value,
        is_full: ir.Value,
        rows: list[ir.Value],
        starts: list[ir.Value],
        known: dict[int, Vector],
    ) -> None:
        builder, loads = self.builder, self.body.loads
        remaining = builder.sub(self.width, column)

        def mask() -> Mask:
            return memory.lanes_between(builder, self.lanes, builder.neg(column), remaining)

        def fetch(edge: Mask | None) -> list[Vector]:
            return [memory.load(builder, self.kind, self._at(starts[slot], column), edge) for slot in varying]

        def deliver(edge: Mask | None) -> None:
            for slot, result in enumerate(results, loads):
                is_stored = builder.icmp_signed(">=", rows[slot], WORD(0))
                with builder.if_then(is_stored) if self.skips[slot - loads] else nullcontext():
                    place, mode = self._at(starts[slot], column), self.body.results[slot - loads][1]
                    if mode == INTO:
                        memory.store(memory.load(builder, self.kind, place, edge) + result, place, edge)
                    elif edge is None and self.access[slot] is Access.STREAMED and mode != START:
                        memory.stream(result, place)
                    else:
                        memory.store(result, place, edge)

        varying = [slot for slot in range(loads) if slot not in known]
        fetched = either_way(builder, is_full, lambda: fetch(None), lambda: fetch(mask()))
        operands = known | dict(zip(varying, fetched, strict=True))
        results = self.results([operands[number] for number in sorted(operands)])
        for i, (fold, total) in self.sums.items():
            results[i] = trace(fold, memory.load(builder, self.kind, self._at(total, column)), results[i])
            carries = Mask(builder, builder.icmp_signed("==", rows[loads + i], WORD(CARRY)))
            memory.store(
                self.zero.constant(FOLD_START[fold]).replace(carries, results[i]), self._at(total, column)
            )
        with builder.if_else(is_full, likely=True) as (full, partial):
            with full:
                deliver(None)
            with partial:
                deliver(mask())

    @contextmanager
    def _columns(self) -> Iterator[ir.Value]:
        start = self.builder.neg(self.shift)
        with cgutils.for_range_slice(self.builder, start, self.width, WORD(self.lanes)) as (column, _):
            yield column

    def _at(self, start: ir.Value, column: ir.Value) -> ir.Value:
        return self.builder.add(start, self.builder.mul(column, WORD(self.itemsize)))

    def _row_on_stack(self) -> ir.Value:
        """The address of column 0 in a row as wide as any tile, whose vectors are aligned."""
        return self._at(self.stack(at.WIDEST_TILE // self.lanes + 2), self.shift)

    def _splat(self, address: ir.Value, position: ir.Value | int) -> Vector:
        return splat(self.builder, element(self.builder, address, position, self.kind.element), self.lanes)
