"""The numeric factorisation of one block of lanes, for both devices. `tables` gives the equation."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from batchnlp.kernels.ldl import tables as layout
from batchnlp.kernels.ldl.access import Block, Lanes, Pointer, Seat, make_access, make_sweep
from batchnlp.kernels.ldl.jobs import FactorJob, View
from batchnlp.kernels.ldl.pattern import MOST_INDICES
from batchnlp.kernels.ldl.schedule import DETAIL, FACTOR_WORDS, FINAL, KIND, PRODUCTS, TARGET, TILED
from batchnlp.kernels.ldl.stretches import SHORT
from batchnlp.kernels.ldl.tables import (
    FIRST,
    MAP,
    STOP,
    STRETCH_WORDS,
    TAIL,
    TARGETS,
    TILE,
    UPDATE_WORDS,
)

_DEPTH = 32  # the source columns of one sweep of tiles, which then stay in the first cache
_LOADED = 64  # the columns that the CPU loads at a time, so that their entries of A stay in the first cache


def _make_tile(team: SimpleNamespace) -> Any:
    access, splat, columns = make_access(team), team.splat, team.tile_columns
    get, put, part = access.get, access.put, access.part

    @team.function
    def add_multiple(sums: Any, rows: Any, m: Lanes) -> Any:
        return sums[0] + rows[0] * m, sums[1] + rows[1] * m, sums[2] + rows[2] * m, sums[3] + rows[3] * m

    @team.function
    def subtract(
        tables: Pointer, factor: Block, end: int, distances: int, low: int, high: int, sums: Any
    ) -> None:
        for row in range(TILE):
            if (low <= row) & (row < high):
                entry = end - tables[distances + row]
                put(factor, entry, get(factor, entry) - sums[row])

    @team.function
    def tile(tables: Pointer, factor: Block, update: int, first: int, stop: int, row: int, low: int) -> None:
        """Apply an update's sources `first` to `stop` to the `TILE` rows at `row`, from row `low` on."""
        starts, tail, zero = tables[layout.STARTS], tables[update + TAIL], splat(0.0)
        rows = tables[layout.ROWS] + tables[starts + stop] - tail
        distances, targets = tables[layout.DISTANCES] + tables[update + MAP] + row, tables[update + TARGETS]
        for column in range(0, targets, columns):
            a = b = c = d = (zero, zero, zero, zero)
            # From the end of a source column, these lead to the tile's rows and to the targets' rows.
            lefts, rights = part(factor, row - tail), part(factor, column - tail)
            start = tables[starts + first]
            for source in range(first, stop):
                scale, end = get(factor, start), tables[starts + source + 1]
                left = get(lefts, end), get(lefts, end + 1), get(lefts, end + 2), get(lefts, end + 3)
                a = add_multiple(a, left, get(rights, end) * scale)
                if columns > 1:
                    b = add_multiple(b, left, get(rights, end + 1) * scale)
                if columns > 2:
                    c = add_multiple(c, left, get(rights, end + 2) * scale)
                    d = add_multiple(d, left, get(rights, end + 3) * scale)
                start = end
            for target in range(column, min(column + columns, targets)):
                end = tables[starts + tables[rows + target] + 1]
                subtract(tables, factor, end, distances, max(target, low) - row, tail - row, a)
                a, b, c = b, c, d

    return tile


def _make_reciprocal(team: SimpleNamespace) -> Any:
    where, splat = team.where, team.splat

    @team.function
    def reciprocal(pivot: Lanes) -> Lanes:
        # Not `pivot` for zero: LLVM would make a masked store of that, which is slow on some processors.
        return where(pivot != 0.0, splat(1.0) / pivot, splat(0.0))

    return reciprocal


def _make_by_columns(team: SimpleNamespace) -> Any:
    """Elimination for one worker. At an edge a tile reads on, and drops those results."""
    access, tile, reciprocal = make_access(team), _make_tile(team), _make_reciprocal(team)
    get, put = access.get, access.put

    @team.function
    def by_entries(tables: Pointer, factor: Block, update: int, end: int) -> None:
        starts, distances = tables[layout.STARTS], tables[layout.DISTANCES] + tables[update + MAP]
        tail = tables[update + TAIL]
        for source in range(tables[update + FIRST], tables[update + STOP]):
            head = tables[starts + source + 1] - tail
            multiplier = get(factor, head) * get(factor, tables[starts + source])
            for row in range(tail):
                entry = end - tables[distances + row]
                put(factor, entry, get(factor, entry) - get(factor, head + row) * multiplier)

    @team.function
    def scatter(tables: Pointer, factor: Block, column: int, start: int, end: int, scale: Lanes) -> None:
        """Subtract the terms of a finished short column, whose 1/d is `scale`."""
        targets = tables[layout.SCATTER] + tables[tables[layout.SCATTER_STARTS] + column]
        for right in range(start + 1, end):
            multiplier = get(factor, right) * scale
            for left in range(right, end):
                entry = tables[targets + left - right]
                put(factor, entry, get(factor, entry) - get(factor, left) * multiplier)
            targets += end - right

    @team.function
    def by_tiles(tables: Pointer, factor: Block, update: int) -> None:
        stop = tables[update + STOP]
        for first in range(tables[update + FIRST], stop, _DEPTH):
            for row in range(0, tables[update + TAIL], TILE):
                tile(tables, factor, update, first, min(first + _DEPTH, stop), row, row)

    @team.function
    def eliminate(tables: Pointer, factor: Block, seat: Seat, first: int, stop: int) -> None:
        for column in range(first, stop):
            starts, updates = tables[layout.STARTS] + column, tables[layout.UPDATE_STARTS] + column
            start, end = tables[starts], tables[starts + 1]
            for number in range(tables[updates], tables[updates + 1]):
                update = tables[layout.UPDATES] + number * UPDATE_WORDS
                if tables[update + TARGETS] > 1:
                    by_tiles(tables, factor, update)
                else:
                    by_entries(tables, factor, update, end)
            scale = reciprocal(get(factor, start))
            put(factor, start, scale)
            if end - start <= SHORT:
                scatter(tables, factor, column, start, end, scale)

    return eliminate


def _make_by_levels(team: SimpleNamespace) -> Any:
    """Elimination by the tasks of `schedule`, for several workers."""
    access, tile, reciprocal = make_access(team), _make_tile(team), _make_reciprocal(team)
    get, put, load_4, has_tiles = access.get, access.put, team.load_4, team.has_tiles

    @team.function
    def run(tables: Pointer, task: int, factor: Block) -> None:
        head, left = load_4(tables, task), load_4(tables, task + 4)
        right, pivots = load_4(tables, task + 8), load_4(tables, task + 12)
        if has_tiles and head[KIND] == TILED:
            update, low = tables[layout.UPDATES] + head[TARGET] * UPDATE_WORDS, head[DETAIL]
            row = min(low, tables[update + TAIL] - TILE)  # other workers are writing what lies past the edge
            tile(tables, factor, update, tables[update + FIRST], tables[update + STOP], row, low)
        else:
            value = get(factor, head[TARGET])
            for k in range(PRODUCTS):
                value -= get(factor, left[k]) * (get(factor, right[k]) * get(factor, pivots[k]))
            if head[KIND] == FINAL:
                value = reciprocal(value)
            put(factor, head[TARGET], value)

    sweep = make_sweep(team, run, layout.ELIMINATION, FACTOR_WORDS)

    @team.function
    def eliminate(tables: Pointer, factor: Block, seat: Seat, first: int, stop: int) -> None:
        """A shared block has only one stretch."""
        sweep(tables, seat, factor)

    return eliminate


def make_factorise(team: SimpleNamespace) -> Callable[..., None]:
    access, eliminate = make_access(team), (_make_by_levels if team.is_shared else _make_by_columns)(team)
    get, put, part, read, write = access.get, access.put, access.part, access.read, access.write
    assemble, replace, team_sum = access.assemble, access.replace, access.team_sum
    where, splat, wait, any_lane = team.where, team.splat, team.wait, team.any_lane
    loaded = MOST_INDICES if team.is_shared else _LOADED

    @team.function
    def load(
        tables: Pointer,
        factor: Block,
        seat: Seat,
        values: View,
        shift: View,
        first: int,
        stop: int,
        kept: Lanes,
    ) -> None:
        """Start columns from the shifted matrix. The `kept` lanes keep theirs, and so their factor."""
        starts, diagonals = tables[layout.STARTS], tables[layout.MATRIX_STARTS]
        matrix = part(factor, tables[layout.NNZ])
        shifted = part(matrix, tables[layout.MATRIX_NNZ])
        order, origins = tables[layout.ORDER], tables[layout.ORIGINS]
        assemble(tables, values, matrix, seat, tables[diagonals + first], tables[diagonals + stop], kept)
        for row in range(first + seat.worker, stop, seat.workers):
            diagonal = get(matrix, tables[diagonals + row]) + read(shift, tables[order + row], seat)
            replace(shifted, row, kept, diagonal)
        wait()
        for entry in range(tables[starts + first] + seat.worker, tables[starts + stop], seat.workers):
            put(factor, entry, get(factor, tables[origins + entry]))
        wait()

    @team.function
    def factorise(job: FactorJob, factor: Block, scratch: Block, seat: Seat) -> None:
        tables, active = job.blocks.tables, View(job.blocks.active, 0, 1)
        chosen, kept = read(active, 0, seat) != 0.0, read(active, 0, seat) == 0.0
        if not any_lane(chosen):
            return
        starts, stretches = tables[layout.STARTS], tables[layout.STRETCHES]
        positive = negative = splat(0.0)
        for number in range(tables[stretches]):
            stretch = stretches + 1 + number * STRETCH_WORDS
            load_stop, first, stop = tables[stretch + 1], tables[stretch + 2], tables[stretch + 3]
            for column in range(tables[stretch], load_stop, loaded):
                load(
                    tables, factor, seat, job.values, job.shift, column, min(column + loaded, load_stop), kept
                )
            eliminate(tables, factor, seat, first, stop)
            for row in range(first + seat.worker, stop, seat.workers):
                reciprocal = get(factor, tables[starts + row])
                is_finite = where(abs(reciprocal) < math.inf, splat(1.0), splat(0.0))
                positive += where(reciprocal > 0.0, is_finite, splat(0.0))
                negative += where(reciprocal < 0.0, is_finite, splat(0.0))
        positive, negative = team_sum(scratch, seat, positive), team_sum(scratch, seat, negative)
        if seat.worker == 0:
            write(job.inertia, 0, seat, kept, positive)
            write(job.inertia, 1, seat, kept, negative)

    return factorise
