"""The left-looking numeric factorisation of one block of lanes, for both devices."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from batchnlp.kernels.ldl import plan as layout
from batchnlp.kernels.ldl.access import Block, Lanes, Pointer, Seat, View, make_access
from batchnlp.kernels.ldl.pattern import MOST_INDICES
from batchnlp.kernels.ldl.plan import FIRST, MAP, STOP, TAIL, TARGETS, TILE, UPDATE_WORDS

_DEPTH = 32  # the source columns of one sweep of tiles, whose multipliers then stay in the first cache
_STRETCH = 64  # the columns that the CPU loads and eliminates at a time, so as to pass over memory once


def _make_updates(team: SimpleNamespace) -> tuple[Any, Any]:
    """Two ways to apply the rows `low` to `high` of the update whose record is at `update`."""
    access, splat = make_access(team), team.splat
    get, put = access.get, access.put

    @team.function
    def by_entries(plan: Pointer, factor: Block, update: int, end: int, low: int, high: int) -> None:
        starts, distances = plan[layout.STARTS], plan[layout.DISTANCES] + plan[update + MAP]
        for source in range(plan[update + FIRST], plan[update + STOP]):
            head = plan[starts + source + 1] - plan[update + TAIL]
            multiplier = get(factor, head) * get(factor, plan[starts + source])
            for row in range(low, high):
                entry = end - plan[distances + row]
                put(factor, entry, get(factor, entry) - get(factor, head + row) * multiplier)

    @team.function
    def add_multiple(sums: Any, rows: Any, m: Lanes) -> Any:
        return sums[0] + rows[0] * m, sums[1] + rows[1] * m, sums[2] + rows[2] * m, sums[3] + rows[3] * m

    @team.function
    def subtract(
        plan: Pointer, factor: Block, end: int, distances: int, low: int, high: int, sums: Any
    ) -> None:
        for row in range(TILE):
            if low <= row < high:
                entry = end - plan[distances + row]
                put(factor, entry, get(factor, entry) - sums[row])

    @team.function
    def by_tiles(plan: Pointer, factor: Block, update: int, low: int, high: int) -> None:
        """A tile at an edge computes with whatever lies beyond it, and drops those results."""
        starts, distances = plan[layout.STARTS], plan[layout.DISTANCES] + plan[update + MAP]
        stop, tail, targets = plan[update + STOP], plan[update + TAIL], plan[update + TARGETS]
        rows = plan[layout.ROWS] + plan[starts + stop] - tail
        zero = splat(0.0)
        for first in range(plan[update + FIRST], stop, _DEPTH):
            for row in range(low, high, TILE):
                a = b = c = d = (zero, zero, zero, zero)
                for source in range(first, min(first + _DEPTH, stop)):
                    head, scale = plan[starts + source + 1] - tail, get(factor, plan[starts + source])
                    at = head + row
                    left = get(factor, at), get(factor, at + 1), get(factor, at + 2), get(factor, at + 3)
                    a = add_multiple(a, left, get(factor, head) * scale)
                    b = add_multiple(b, left, get(factor, head + 1) * scale)
                    c = add_multiple(c, left, get(factor, head + 2) * scale)
                    d = add_multiple(d, left, get(factor, head + 3) * scale)
                for target in range(targets):
                    end = plan[starts + plan[rows + target] + 1]
                    subtract(plan, factor, end, distances + row, target - row, high - row, a)
                    a, b, c = b, c, d

    return by_entries, by_tiles


def _make_elimination(team: SimpleNamespace) -> Any:
    access, (by_entries, by_tiles) = make_access(team), _make_updates(team)
    get, put = access.get, access.put
    where, splat, wait, is_shared = team.where, team.splat, team.wait, team.is_shared

    @team.function
    def rows_beyond(plan: Pointer, update: int, distance: int) -> int:
        """How many of the update's rows lie farther than `distance` from the target's end."""
        distances, low, high = plan[layout.DISTANCES] + plan[update + MAP], 0, plan[update + TAIL]
        while low < high:
            middle = (low + high) // 2
            if plan[distances + middle] > distance:
                low = middle + 1
            else:
                high = middle
        return low

    @team.function
    def finish(plan: Pointer, factor: Block, column: int, near: int, far: int) -> None:
        """Finish a column or, where workers share it, its entries between two distances from its end."""
        starts, updates = plan[layout.STARTS] + column, plan[layout.UPDATE_STARTS] + column
        start, end = plan[starts], plan[starts + 1]
        for number in range(plan[updates], plan[updates + 1]):
            update = plan[layout.UPDATES] + number * UPDATE_WORDS
            low, high = 0, plan[update + TAIL]
            if is_shared:
                low, high = rows_beyond(plan, update, far), rows_beyond(plan, update, near)
            if plan[update + TARGETS] > 1:
                by_tiles(plan, factor, update, low, high)
            else:
                by_entries(plan, factor, update, end, low, high)
        if not is_shared or far == end - start:
            pivot = get(factor, start)
            put(factor, start, where(pivot != 0.0, splat(1.0) / pivot, pivot))

    @team.function
    def in_order(plan: Pointer, factor: Block, seat: Seat, first: int, stop: int) -> None:
        for column in range(first, stop):
            finish(plan, factor, column, 0, 0)

    @team.function
    def by_levels(plan: Pointer, factor: Block, seat: Seat, first: int, stop: int) -> None:
        """A shared block has only one stretch."""
        for level in range(plan[layout.LEVELS]):
            bounds = plan[layout.SLICE_LEVELS] + level
            for number in range(plan[bounds] + seat[2], plan[bounds + 1], seat[3]):
                record = plan[layout.SLICES] + 3 * number
                finish(plan, factor, plan[record], plan[record + 1], plan[record + 2])
            wait()

    return by_levels if is_shared else in_order


def make_factorise(team: SimpleNamespace) -> Callable[..., None]:
    access, eliminate = make_access(team), _make_elimination(team)
    get, put, part, read, write = access.get, access.put, access.part, access.read, access.write
    assemble, team_sum = access.assemble, access.team_sum
    where, splat, wait, any_lane = team.where, team.splat, team.wait, team.any_lane
    stretch = MOST_INDICES if team.is_shared else _STRETCH

    @team.function
    def load(
        plan: Pointer, factor: Block, seat: Seat, views: Any, first: int, stop: int, kept: Lanes
    ) -> None:
        """Start columns from the shifted matrix. The `kept` lanes keep theirs, and so their factor."""
        values, shift, starts, diagonals = views[0], views[1], plan[layout.STARTS], plan[layout.MATRIX_STARTS]
        matrix = part(factor, plan[layout.NNZ])
        shifted = part(matrix, plan[layout.MATRIX_NNZ])
        order, origins = plan[layout.ORDER], plan[layout.ORIGINS]
        assemble(plan, values, matrix, seat, plan[diagonals + first], plan[diagonals + stop], kept)
        for row in range(first + seat[2], stop, seat[3]):
            diagonal = get(matrix, plan[diagonals + row]) + read(shift, plan[order + row], seat)
            put(shifted, row, where(kept, get(shifted, row), diagonal))
        wait()
        for entry in range(plan[starts + first] + seat[2], plan[starts + stop], seat[3]):
            put(factor, entry, get(factor, plan[origins + entry]))
        wait()

    @team.function
    def factorise(
        plan: Pointer, factor: Block, scratch: Block, seat: Seat, active: View, views: Any, options: Any
    ) -> None:
        """The views are the values, the shift, and the counts of positive and negative pivots."""
        chosen, kept = read(active, 0, seat) != 0.0, read(active, 0, seat) == 0.0
        if not any_lane(chosen):
            return
        size, starts, loaded = plan[layout.SIZE], plan[layout.STARTS], 0
        positive = negative = splat(0.0)
        for first in range(0, size, stretch):
            stop = min(first + stretch, size)
            reach = min(stop + TILE, size)  # a tile writes to columns ahead of its first
            load(plan, factor, seat, views, loaded, reach, kept)
            loaded = reach
            eliminate(plan, factor, seat, first, stop)
            for row in range(first + seat[2], stop, seat[3]):
                reciprocal = get(factor, plan[starts + row])
                positive = where((reciprocal > 0.0) & (reciprocal < math.inf), positive + 1.0, positive)
                negative = where((reciprocal < 0.0) & (reciprocal > -math.inf), negative + 1.0, negative)
        positive, negative = team_sum(scratch, seat, positive), team_sum(scratch, seat, negative)
        if seat[2] == 0:
            write(views[2], 0, seat, chosen, positive)
            write(views[2], 1, seat, chosen, negative)

    return factorise
