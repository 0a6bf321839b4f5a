"""How the numeric bodies reach their block of storage and the caller's arrays."""

from types import SimpleNamespace
from typing import Any, NamedTuple

from batchnlp.kernels.ldl.jobs import View
from batchnlp.kernels.ldl.tables import LOOKAHEAD, SOURCE_STARTS, SOURCES

Pointer = Any
Lanes = Any  # one number of each instance in a block: a vector on the CPU, and a thread's own on CUDA


class Block(NamedTuple):
    """The storage of a block of lanes, from `data[offset]` on. The lanes of each entry are adjacent."""

    data: Pointer
    offset: int
    lanes: int


class Seat(NamedTuple):
    """A thread's place in the launch."""

    column: int  # of the caller's arrays, for this thread's first lane
    columns_left: int  # from that one to the end of the batch
    worker: int  # among those that share this block's rows
    workers: int


def make_access(team: SimpleNamespace) -> SimpleNamespace:
    load, store, splat, where = team.load, team.store, team.splat, team.where
    load_splat, any_here = team.load_splat, team.any_here
    load_first, store_first, prefetch, wait = team.load_first, team.store_first, team.prefetch, team.wait

    @team.function
    def get(block: Block, entry: int) -> Lanes:
        return load(block.data, block.offset + entry * block.lanes)

    @team.function
    def put(block: Block, entry: int, value: Lanes) -> None:
        store(block.data, block.offset + entry * block.lanes, value)

    @team.function
    def replace(block: Block, entry: int, kept: Lanes, value: Lanes) -> None:
        """`put`, except in the `kept` lanes. Usually there are none, and nothing need be loaded."""
        if any_here(kept):
            value = where(kept, get(block, entry), value)
        put(block, entry, value)

    @team.function
    def part(block: Block, entry: int) -> Block:
        return Block(block.data, block.offset + entry * block.lanes, block.lanes)

    @team.function
    def read(view: View, row: int, seat: Seat) -> Lanes:
        value = splat(0.0)
        if view.column_stride == 0:
            value = load_splat(view.data, row * view.row_stride)
        else:
            value = load_first(view.data, row * view.row_stride + seat.column, seat.columns_left)
        return value

    @team.function
    def write(view: View, row: int, seat: Seat, kept: Lanes, value: Lanes) -> None:
        place = row * view.row_stride + seat.column
        if any_here(kept):
            value = where(kept, load_first(view.data, place, seat.columns_left), value)
        store_first(view.data, place, value, seat.columns_left)

    @team.function
    def assemble(
        tables: Pointer, values: View, matrix: Block, seat: Seat, first: int, stop: int, kept: Lanes
    ) -> None:
        """Add up the rows of `values` into a range of the matrix's entries, except in the `kept` lanes."""
        starts, sources = tables[SOURCE_STARTS], tables[SOURCES]
        for entry in range(first + seat.worker, stop, seat.workers):
            value = splat(0.0)
            for link in range(tables[starts + entry], tables[starts + entry + 1]):
                prefetch(values.data, tables[sources + link + LOOKAHEAD] * values.row_stride + seat.column)
                value += read(values, tables[sources + link], seat)
            replace(matrix, entry, kept, value)
        wait()

    def reduction(combine: Any) -> Any:
        @team.function
        def reduce(exchange: Block, seat: Seat, value: Lanes) -> Lanes:
            put(exchange, seat.worker, value)
            wait()
            result = get(exchange, 0)
            for worker in range(1, seat.workers):
                result = combine(result, get(exchange, worker))
            wait()
            return result

        return reduce

    @team.function
    def add(a: Lanes, b: Lanes) -> Lanes:
        return a + b

    functions = {"get": get, "put": put, "part": part, "read": read, "write": write, "assemble": assemble}
    return SimpleNamespace(
        **functions, replace=replace, team_sum=reduction(add), team_max=reduction(team.maximum)
    )


def make_sweep(team: SimpleNamespace, run: Any, name: int, words: int) -> Any:
    """The function that shares a sweep of `schedule` among the workers, and gives `run` each task's place."""
    wait = team.wait

    @team.function
    def sweep(tables: Pointer, seat: Seat, blocks: Any) -> None:
        ends, records, start = tables[name], tables[name + 1], 0
        for level in range(tables[ends]):
            task, stop = start + seat.worker, tables[ends + 1 + level]
            while task < stop:
                run(tables, records + task * words, blocks)
                task += seat.workers
            start = stop
            wait()

    return sweep
