"""How the numeric bodies reach their block of storage and the caller's arrays."""

from types import SimpleNamespace
from typing import Any

from batchnlp.kernels.linalg.ldl.plan import LOOKAHEAD, SOURCE_STARTS, SOURCES

Pointer = Any
Lanes = Any  # one number of each instance in a block: a vector on the CPU, and a thread's own on CUDA
Block = tuple[Pointer, int]  # with an offset; the lanes of each entry are adjacent
View = tuple[Pointer, int, int]  # a caller's array, its row stride, and 1, or 0 if one column serves all
Seat = tuple[int, int, int, int]  # the first column, the columns left, this worker, and the block's workers


def make_access(team: SimpleNamespace) -> SimpleNamespace:
    load, store, splat, where, lanes = team.load, team.store, team.splat, team.where, team.lanes
    load_first, store_first, prefetch, wait = team.load_first, team.store_first, team.prefetch, team.wait

    @team.function
    def get(block: Block, entry: int) -> Lanes:
        return load(block[0], block[1] + entry * lanes())

    @team.function
    def put(block: Block, entry: int, value: Lanes) -> None:
        store(block[0], block[1] + entry * lanes(), value)

    @team.function
    def part(block: Block, entry: int) -> Block:
        return block[0], block[1] + entry * lanes()

    @team.function
    def read(view: View, row: int, seat: Seat) -> Lanes:
        if view[2] == 0:
            return splat(view[0][row * view[1]])
        return load_first(view[0], row * view[1] + seat[0], seat[1])

    @team.function
    def write(view: View, row: int, seat: Seat, chosen: Lanes, value: Lanes) -> None:
        place = row * view[1] + seat[0]
        store_first(view[0], place, where(chosen, value, load_first(view[0], place, seat[1])), seat[1])

    @team.function
    def assemble(
        plan: Pointer, values: View, matrix: Block, seat: Seat, first: int, stop: int, kept: Lanes
    ) -> None:
        """Add up the rows of `values` into a range of the matrix's entries, except in the `kept` lanes."""
        starts, sources = plan[SOURCE_STARTS], plan[SOURCES]
        for entry in range(first + seat[2], stop, seat[3]):
            value = splat(0.0)
            for link in range(plan[starts + entry], plan[starts + entry + 1]):
                prefetch(values[0], plan[sources + link + LOOKAHEAD] * values[1] + seat[0])
                value += read(values, plan[sources + link], seat)
            put(matrix, entry, where(kept, get(matrix, entry), value))
        wait()

    def reduction(combine: Any) -> Any:
        @team.function
        def reduce(exchange: Block, seat: Seat, value: Lanes) -> Lanes:
            put(exchange, seat[2], value)
            wait()
            result = get(exchange, 0)
            for worker in range(1, seat[3]):
                result = combine(result, get(exchange, worker))
            wait()
            return result

        return reduce

    @team.function
    def add(a: Lanes, b: Lanes) -> Lanes:
        return a + b

    functions = {"get": get, "put": put, "part": part, "read": read, "write": write, "assemble": assemble}
    return SimpleNamespace(**functions, team_sum=reduction(add), team_max=reduction(team.maximum))


def make_sweep(team: SimpleNamespace, run: Any, name: int, words: int) -> Any:
    """The function that shares a sweep of `schedule` among the workers, and gives `run` each task's place."""
    wait = team.wait

    @team.function
    def sweep(plan: Pointer, seat: Seat, blocks: Any) -> None:
        ends, records, start = plan[name], plan[name + 1], 0
        for level in range(plan[ends]):
            task, stop = start + seat[2], plan[ends + 1 + level]
            while task < stop:
                run(plan, records + task * words, blocks)
                task += seat[3]
            start = stop
            wait()

    return sweep
