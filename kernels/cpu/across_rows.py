"""The CPU wrapper of a body for a single instance: a vector holds adjacent rows of the term."""

import itertools

from llvmlite import ir
from numba.core import cgutils

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.lookups import Table
from batchnlp.kernels.cpu.memory import element
from batchnlp.kernels.cpu.tracing import INDEX, Access, Wrapper, trace
from batchnlp.kernels.cpu.vector import Mask, Vector, either_way, splat
from batchnlp.kernels.ir.program import CARRY, FOLD_START
from batchnlp.kernels.tracing.scalars import WORD, typed

# Testing each vector would slow a light body, so the last, partial one gets its own copy of it.
_MOST_REPEATED_COST = 40


class AcrossRows(Wrapper):
    """The term needs at least a vector's worth of rows: its last vector moves back instead of overhanging."""

    def emit(self, first: ir.Value, last: ir.Value) -> None:
        builder, body = self.builder, self.body
        self.spill, self.discard = self.stack(1), self.stack(1)
        sums = {i: self.stack(1) for i, (_, fold) in enumerate(body.results) if fold in FOLD_START}
        for i, total in sums.items():
            memory.store(self.zero.constant(FOLD_START[str(body.results[i][1])]), total)
        self.firsts = [self.buffer_row(slot, WORD(0)) for slot in range(len(self.access))]
        if body.cost <= _MOST_REPEATED_COST:
            stop = builder.add(first, builder.and_(builder.sub(last, first), WORD(-self.lanes)))
            with cgutils.for_range_slice(builder, first, stop, WORD(self.lanes)) as (row, _):
                self._vector(row, (WORD(0), WORD(self.lanes)), sums)
            first = stop
        latest = builder.sub(self.rows, WORD(self.lanes))
        with cgutils.for_range_slice(builder, first, last, WORD(self.lanes)) as (due, _):
            row = self._least(due, latest)
            self._vector(
                row, (builder.sub(due, row), self._least(builder.sub(last, row), WORD(self.lanes))), sums
            )

    def _vector(self, row: ir.Value, own: tuple[ir.Value, ir.Value], sums: dict[int, ir.Value]) -> None:
        """Run the rows from `row` on, and store the range of elements that is `own`."""
        builder, body = self.builder, self.body
        is_full = builder.icmp_signed("==", builder.sub(own[1], own[0]), WORD(self.lanes))
        operands = [
            self._window(slot, row) if slot in self.windows else self._load(slot, row)
            for slot in range(body.loads)
        ]
        for slot in range(body.data):
            offset = builder.mul(self.position(slot, row), WORD(self.itemsize))
            operands.append(memory.load(builder, self.kind, builder.add(self.data, offset)))
        for i, (result, (_, fold)) in enumerate(
            zip(self.results(operands, self.zero), body.results, strict=True)
        ):
            if fold and fold in FOLD_START:
                self._fold(body.loads + i, row, own, is_full, result, fold, sums[i])
            else:
                self._store(body.loads + i, row, own, is_full, result)

    def _least(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def _all_equal(self, slot: int, row: ir.Value, expected: ir.Value) -> ir.Value:
        builder = self.builder
        address = builder.add(self.index, builder.mul(self.position(slot, row), WORD(4)))
        found = builder.load(typed(builder, address, expected.type), align=4)
        return builder.not_(Mask(builder, builder.icmp_signed("!=", found, expected)).any())

    def _are_adjacent(self, slot: int, row: ir.Value) -> ir.Value:
        """Whether these rows' elements follow each other in memory, as those of a slice do."""
        if self.access[slot] is Access.COUNTING:
            return cgutils.true_bit
        builder, first = self.builder, self.buffer_row(slot, row)
        counting = ir.VectorType(INDEX, self.lanes)(list(range(self.lanes)))
        expected = builder.add(splat(builder, builder.trunc(first, INDEX), self.lanes).value, counting)
        is_dense = builder.icmp_signed("==", self.views[slot].row_stride, WORD(self.itemsize))
        is_stored = builder.icmp_signed(">=", first, WORD(0))
        return builder.and_(builder.and_(is_dense, is_stored), self._all_equal(slot, row, expected))

    def _address(self, slot: int, row: ir.Value) -> ir.Value:
        if self.access[slot] is Access.COUNTING:  # without reading its indices
            return self.row_address(slot, self.builder.add(self.firsts[slot], row))
        return self.row_address(slot, self.buffer_row(slot, row))

    def _addresses(self, slot: int, row: ir.Value) -> list[ir.Value]:
        """The address of a slot's element in each of a vector's rows."""
        builder = self.builder
        if self.access[slot] is not Access.STRIDED:
            return [self._address(slot, builder.add(row, WORD(item))) for item in range(self.lanes)]
        strides = [self.views[slot].row_stride] * (self.lanes - 1)
        return list(itertools.accumulate(strides, builder.add, initial=self._address(slot, row)))

    def _window(self, slot: int, row: ir.Value) -> Table:
        builder, stride = self.builder, self.views[slot].row_stride
        if self.access[slot] is Access.FIXED:
            return Table(self.row_address(slot, self.firsts[slot]), stride)
        firsts = ir.VectorType(WORD, self.lanes)(ir.Undefined)
        for item, address in enumerate(self._addresses(slot, row)):
            firsts = builder.insert_element(firsts, address, INDEX(item))
        return Table(firsts, stride)

    def _load(self, slot: int, row: ir.Value) -> Vector:
        builder = self.builder

        def adjacent() -> list[Vector]:
            return [memory.load(builder, self.kind, self._address(slot, row))]

        def scattered() -> list[Vector]:
            value = self.kind(ir.Undefined)  # one by one is faster than a gather on most processors
            for item, address in enumerate(self._addresses(slot, row)):
                value = builder.insert_element(
                    value, element(builder, address, 0, self.kind.element), INDEX(item)
                )
            return [Vector(builder, value)]

        if self.access[slot] is Access.FIXED:
            item = element(builder, self.row_address(slot, self.firsts[slot]), 0, self.kind.element)
            return splat(builder, item, self.lanes)
        if self.access[slot] is Access.SINGLE:
            return either_way(builder, self._are_adjacent(slot, row), adjacent, scattered)[0]
        return (adjacent if self.access[slot] is Access.COUNTING else scattered)()[0]

    def _put(self, slot: int, address: ir.Value, value: ir.Value) -> None:
        if self.adds(slot):
            value = self.builder.fadd(element(self.builder, address, 0, self.kind.element), value)
        self.builder.store(value, typed(self.builder, address, self.kind.element))

    def _store_item(self, slot: int, row: ir.Value, item: ir.Value, value: ir.Value) -> ir.Value:
        builder = self.builder
        target = self.buffer_row(slot, builder.add(row, item))
        address = self.row_address(slot, target)
        if self.skips[slot - self.body.loads]:
            address = builder.select(builder.icmp_signed(">=", target, WORD(0)), address, self.discard)
        self._put(slot, address, value)
        return target

    def _store(
        self, slot: int, row: ir.Value, own: tuple[ir.Value, ir.Value], is_full: ir.Value, result: Vector
    ) -> None:
        builder, is_strided = self.builder, self.access[slot] is Access.STRIDED
        is_regular = is_full if is_strided else builder.and_(is_full, self._are_adjacent(slot, row))
        with builder.if_else(is_regular) as (regular, scattered):
            with regular:
                if is_strided:
                    for item, address in enumerate(self._addresses(slot, row)):
                        self._put(slot, address, builder.extract_element(result.value, INDEX(item)))
                else:
                    place = self._address(slot, row)
                    total = memory.load(builder, self.kind, place) + result if self.adds(slot) else result
                    memory.store(total, place)
            with scattered:
                memory.store(result, self.spill)
                with cgutils.for_range(builder, own[1], own[0], WORD) as item:
                    self._store_item(
                        slot, row, item.index, element(builder, self.spill, item.index, self.kind.element)
                    )

    def _fold(
        self,
        slot: int,
        row: ir.Value,
        own: tuple[ir.Value, ir.Value],
        is_full: ir.Value,
        result: Vector,
        fold: str,
        total: ir.Value,
    ) -> None:
        """Add to a running sum: by whole vectors of partial sums, but row by row where a sum ends."""
        builder = self.builder
        carried = memory.load(builder, self.kind, total)
        all_carry = self._all_equal(slot, row, ir.VectorType(INDEX, self.lanes)([CARRY] * self.lanes))
        with builder.if_else(builder.and_(is_full, all_carry)) as (inside, ending):
            with inside:
                memory.store(trace(fold, carried, result), total)
            with ending:
                memory.store(result, self.spill)
                running = cgutils.alloca_once_value(builder, carried.reduced(lambda a, b: trace(fold, a, b)))
                start = self.zero.constant(FOLD_START[fold]).value
                with cgutils.for_range(builder, own[1], own[0], WORD) as item:
                    pair = builder.load(running), element(builder, self.spill, item.index, self.kind.element)
                    value = builder.extract_element(
                        trace(fold, *(splat(builder, item, 1) for item in pair)).value, INDEX(0)
                    )
                    carries = builder.icmp_signed(
                        "==", self._store_item(slot, row, item.index, value), WORD(CARRY)
                    )
                    builder.store(
                        builder.select(carries, value, self.kind.element(FOLD_START[fold])), running
                    )
                memory.store(
                    Vector(builder, builder.insert_element(start, builder.load(running), INDEX(0))), total
                )
