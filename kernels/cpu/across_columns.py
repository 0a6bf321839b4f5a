"""The CPU wrapper of a body for a batch: a loop over rows, and in it one over vectors of adjacent columns."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.lookups import Table
from batchnlp.kernels.cpu.memory import element
from batchnlp.kernels.cpu.records import TILE, WIDEST_TILE
from batchnlp.kernels.cpu.tracing import Access, Wrapper, trace
from batchnlp.kernels.cpu.vector import Mask, Vector, either_way, splat
from batchnlp.kernels.ir.program import CARRY, FOLD_START, INTO, START
from batchnlp.kernels.runtime.host_arrays import CACHE_LINE
from batchnlp.kernels.tracing.scalars import WORD

# Up to here a body has a second copy, for two whole vectors at once. That has no edges to test, and
# the processor works on one vector while the other waits for a result.
_MOST_PAIRED_COST = 400
# A body that mostly moves data, in more rows than there are registers for addresses, only loses by it.
_FEW_SLOTS, _CYCLES_FOR_A_SLOT = 12, 6
_MOST_PREFETCHED_SLOTS = 20  # beyond this, prefetching slows a term


class _Row(NamedTuple):
    """What one row of the term reaches, for all columns."""

    targets: list[ir.Value]  # each slot's row in its buffer
    starts: list[ir.Value]  # and the address of that row
    coming: list[ir.Value]  # the addresses of later rows, to prefetch
    known: dict[int, ir.Value]  # the operands that are one number


class AcrossColumns(Wrapper):
    def emit(self, first: ir.Value, last: ir.Value) -> None:
        builder, lanes = self.builder, WORD(self.lanes)
        self.width, self.shift = (
            memory.field(builder, self.tile, TILE, "width"),
            memory.field(builder, self.tile, TILE, "shift"),
        )
        early, cost = builder.neg(self.shift), self.body.cost
        is_paired = cost <= _MOST_PAIRED_COST and len(self.access) <= max(
            _FEW_SLOTS, cost / _CYCLES_FOR_A_SLOT
        )
        folds = {i: fold for i, (_, fold) in enumerate(self.body.results) if fold in FOLD_START}
        self.sums = {i: (fold, self._row_on_stack()) for i, fold in folds.items()}
        with cgutils.for_range_slice(builder, early, self.width, lanes) as (column, _):
            for fold, total in self.sums.values():
                memory.store(self.zero.constant(FOLD_START[fold]), self._at(total, column))

        start = builder.and_(early, WORD(self.lanes - 1))  # of the first whole vector
        room = builder.sub(self.width, start)
        has_room = builder.icmp_signed(">", room, WORD(0)) if is_paired else cgutils.false_bit
        paired = builder.select(has_room, builder.and_(room, WORD(-2 * self.lanes)), WORD(0))
        with cgutils.for_range(builder, last, first, WORD) as loop:
            row = self._row(loop.index)
            if is_paired:
                pairs = start, builder.add(start, paired), WORD(2 * self.lanes)
                with cgutils.for_range_slice(builder, *pairs) as (column, _):
                    self._vector(row, column, 2 * self.lanes)
            # The vectors before and after the pairs share one loop, and so one copy of the body.
            singles = early, builder.sub(self.width, paired), lanes
            with cgutils.for_range_slice(builder, *singles) as (other, _):
                is_before = builder.icmp_signed("<", other, start)
                self._vector(row, builder.select(is_before, other, builder.add(other, paired)), self.lanes)

    def _row(self, row: ir.Value) -> _Row:
        builder, body, slots = self.builder, self.body, range(len(self.access))
        targets = [self.buffer_row(slot, row) for slot in slots]
        starts = list(map(self.row_address, slots, targets))
        later = builder.add(row, memory.field(builder, self.tile, TILE, "ahead"))
        later = builder.select(builder.icmp_signed("<", later, self.rows), later, row)
        coming = [
            self.row_address(slot, self.buffer_row(slot, later))
            for slot in slots
            if self._is_prefetched(slot)
        ]
        places = {
            slot: (starts[slot], 0)
            for slot in range(body.loads)
            if self.access[slot] is Access.REPEATED and slot not in self.windows
        }
        places |= {body.loads + i: (self.data, self.position(i, row)) for i in range(body.data)}
        known = {number: element(builder, *place, self.kind.element) for number, place in places.items()}
        return _Row(targets, starts, coming if len(coming) <= _MOST_PREFETCHED_SLOTS else [], known)

    def _is_prefetched(self, slot: int) -> bool:
        """An output too large for the cache is also read, if it is added into."""
        access = self.access[slot]
        return access is Access.PREFETCHED or (access is Access.STREAMED and self.adds(slot))

    def _vector(self, row: _Row, column: ir.Value, lanes: int) -> None:
        """Run the body on `lanes` columns. A single vector may reach past either edge of the tile."""
        builder, loads, kind = self.builder, self.body.loads, ir.VectorType(self.kind.element, lanes)
        remaining, zero = builder.sub(self.width, column), Vector(builder, kind(None))
        for start in row.coming:
            for offset in range(0, lanes * self.itemsize, CACHE_LINE):
                memory.prefetch(builder, builder.add(self._at(start, column), WORD(offset)))

        def either(way: Callable[[Mask | None], list[Vector]]) -> list[Vector]:
            if lanes > self.lanes:
                return way(None)
            is_full = builder.and_(
                builder.icmp_signed(">=", column, WORD(0)), builder.icmp_signed(">=", remaining, WORD(lanes))
            )
            inside = builder, lanes, builder.neg(column), remaining
            return either_way(builder, is_full, lambda: way(None), lambda: way(memory.lanes_between(*inside)))

        def fetch(edge: Mask | None) -> list[Vector]:
            return [memory.load(builder, kind, self._at(row.starts[slot], column), edge) for slot in varying]

        def deliver(edge: Mask | None) -> list[Vector]:
            for slot, result in enumerate(results, loads):
                is_stored = builder.icmp_signed(">=", row.targets[slot], WORD(0))
                with builder.if_then(is_stored) if self.skips[slot - loads] else nullcontext():
                    self._store(slot, result, self._at(row.starts[slot], column), edge)
            return []

        varying = [slot for slot in range(loads) if slot not in row.known and slot not in self.windows]
        operands: dict[int, Vector | Table] = {
            number: splat(builder, value, lanes) for number, value in row.known.items()
        }
        operands |= dict(zip(varying, either(fetch), strict=True))
        operands |= {slot: self._window(slot, row.starts[slot], column, lanes) for slot in self.windows}
        results = self.results([operands[number] for number in sorted(operands)], zero)
        for i, (fold, total) in self.sums.items():
            results[i] = trace(fold, memory.load(builder, kind, self._at(total, column)), results[i])
            carries = Mask(builder, builder.icmp_signed("==", row.targets[loads + i], WORD(CARRY)))
            memory.store(
                zero.constant(FOLD_START[fold]).replace(carries, results[i]), self._at(total, column)
            )
        either(deliver)

    def _window(self, slot: int, start: ir.Value, column: ir.Value, lanes: int) -> Table:
        """Each column's own table. An element beyond the tile's edges reads that of column 0."""
        builder, stride, words = self.builder, self.views[slot].row_stride, ir.VectorType(WORD, lanes)
        if self.access[slot] is Access.REPEATED:
            return Table(start, stride)
        first, width = (splat(builder, word, lanes).value for word in (column, self.width))
        columns = builder.add(first, words(list(range(lanes))))
        inside = builder.select(builder.icmp_unsigned("<", columns, width), columns, words(None))
        offsets = builder.mul(inside, words([self.itemsize] * lanes))
        return Table(builder.add(splat(builder, start, lanes).value, offsets), stride)

    def _store(self, slot: int, result: Vector, place: ir.Value, edge: Mask | None) -> None:
        mode = self.body.results[slot - self.body.loads][1]
        if mode == INTO:
            memory.store(memory.load(self.builder, result.value.type, place, edge) + result, place, edge)
        elif edge is None and self.access[slot] is Access.STREAMED and mode != START:
            memory.stream(result, place)
        else:
            memory.store(result, place, edge)

    def _at(self, start: ir.Value, column: ir.Value) -> ir.Value:
        return self.builder.add(start, self.builder.mul(column, WORD(self.itemsize)))

    def _row_on_stack(self) -> ir.Value:
        """The address of column 0 in a row as wide as any tile, whose vectors are aligned."""
        return self._at(self.stack(WIDEST_TILE // self.lanes + 2), self.shift)
