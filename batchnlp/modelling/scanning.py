"""`scan`: a loop whose step is prepared once, however often it runs."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.constructors.rollouts import Rollout
from batchnlp.graph.constructors.scans import on_rows
from batchnlp.graph.nodes import Input, Node, operands, ordered
from batchnlp.modelling.arguments import as_count
from batchnlp.modelling.blocks import newest
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.modelling.scalar_steps import Scalars, operation_count
from batchnlp.modelling.trees import leaves, map_leaves

MOST_OPERATIONS = 200_000
_FEW_OPERATIONS = 1000
_ARRAY_OPERATION = 3  # takes as long to prepare as so many scalar ones

_numbers = itertools.count()


class _Loop(NamedTuple):
    """A traced step, with the leaves of each tree as flat nodes.

    Attributes:
        carry, x: The inputs through which the step reads each leaf of the carry and of a row of `xs`.
        xs: With the rows in the order of the steps.
        following: The carry that the step returns.
    """

    length: int
    carry: list[Node]
    x: list[Node]
    init: list[Node]
    xs: list[Node]
    following: list[Node]
    y: list[Node]


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = step(carry, x)` for each row x of `xs`, as `jax.lax.scan` does.

    Returns the last carry, and the y of all steps stacked on a new first axis. `step` is called once, on
    expressions, and may use the model's variables and parameters. The carry, `xs` and y are each an array,
    None, or tuples, lists and dicts of those.

    Args:
        init: The first carry. `step` must return one of the same structure and shapes.
        length: The number of steps, which is needed if `xs` holds no array.
        reverse: Go from the last row to the first. Each y stays in the row of its x.
    """
    if not callable(step):
        raise TypeError(f"scan takes a function step(carry, x) first, got {type(step).__name__}")
    first, rows = _expressions(init, "carry"), _expressions(xs, "xs")
    length, side = _length(rows, length), -1 if reverse else 1
    # Unlike a model's inputs, these are not kept for ever.
    inputs = {path: Node.__new__(Input, 0, (), f"{path}@{next(_numbers)}") for path in [*first, *rows]}

    def traced(like: Expr, shape: tuple[int, ...], path: str) -> Expr:
        return Expr(build.gather(inputs[path], np.arange(math.prod(shape))), shape, like.block)

    returned = step(
        map_leaves(lambda _, path: traced(first[path], first[path].shape, path), init, "carry"),
        map_leaves(lambda _, path: traced(rows[path], rows[path].shape[1:], path), xs, "xs"),
    )
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError("the step of a scan must return a pair (carry, y); y may be None")
    following, y = _expressions(returned[0], "carry"), _expressions(returned[1], "y")
    _check_carry(first, following)
    loop = _Loop(
        length,
        [inputs[path] for path in first],
        [inputs[path] for path in rows],
        [leaf.node for leaf in first.values()],
        [leaf[::side].node for leaf in rows.values()],
        [following[path].node for path in first],
        [leaf.node for leaf in y.values()],
    )
    build.check_size(length * sum(node.size for node in [*loop.init, *loop.y]))
    nodes = dict(zip([*first, *y], _cheaper_form(loop)(loop), strict=True))
    block = newest(*(leaf.block for tree in (first, rows, following, y) for leaf in tree.values()))

    def stacked(_: Any, path: str) -> Expr:
        return Expr(nodes[path], (length, *y[path].shape), block, y[path].is_condition)[::side]

    last = map_leaves(lambda _, path: Expr(nodes[path], first[path].shape, block), init, "carry")
    return last, map_leaves(stacked, returned[1], "y")


def _expressions(tree: Any, name: str) -> dict[str, Expr]:
    return {path: as_expr(leaf, f"{path} of a scan") for path, leaf in leaves(tree, name).items()}


def _length(rows: dict[str, Expr], length: int | None) -> int:
    counts = {} if length is None else {"length": as_count(length, "the length of a scan")}
    for path, leaf in rows.items():
        if not leaf.shape:
            raise ValueError(
                f"{path} of a scan is a scalar, but needs a row for each step. A list or tuple holds "
                "separate arrays; make one array of it with numpy.array() or stack()"
            )
        counts[path] = len(leaf)
    if not counts:
        raise ValueError("a scan without xs needs length=, the number of its steps")
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count} by {name}" for name, count in counts.items())
        raise ValueError(f"the steps of a scan are counted differently: {listed}")
    return max(counts.values())


def _check_carry(first: dict[str, Expr], following: dict[str, Expr]) -> None:
    given, returned = ({path: leaf.shape for path, leaf in tree.items()} for tree in (first, following))
    for path in given | returned:
        if given.get(path) != returned.get(path):
            before, after = (f"shape {s[path]}" if path in s else "no array" for s in (given, returned))
            raise ValueError(
                f"the step of a scan must return a carry like init, but for {path} init has {before} "
                f"and the step returns {after}"
            )


def _varying(loop: _Loop) -> list[Node]:
    """The nodes of the step that differ from one step to the next, arguments first."""
    names = frozenset().union(*(node.reads for node in [*loop.carry, *loop.x]))

    def varies(node: Node) -> bool:
        return not names.isdisjoint(node.reads)

    return [node for node in ordered([*loop.following, *loop.y], varies) if varies(node) and node.args]


def _cheaper_form(loop: _Loop) -> Callable[[_Loop], list[Node]]:
    """A recurrence of scalars is prepared once for each element, and a loop of arrays once for each step."""
    nodes = _varying(loop)
    scalars = sum(map(operation_count, nodes)) + sum(node.size for node in loop.init)
    arrays = _ARRAY_OPERATION * loop.length * len(nodes)
    if min(scalars, arrays) > MOST_OPERATIONS:
        raise ValueError(
            f"the step of this scan takes {scalars:,} scalar operations, and the limit for {loop.length:,} "
            f"steps is {MOST_OPERATIONS:,}. A scan within the step counts with all its steps"
        )
    return _as_arrays if loop.length == 0 or scalars > max(_FEW_OPERATIONS, arrays) else _as_recurrence


def _as_arrays(loop: _Loop) -> list[Node]:
    """The leaves of the last carry and of the stacked y, with the steps written out."""
    nodes, carry, ys = _varying(loop), loop.init, []
    for row in range(loop.length):
        widths = [leaf.size // loop.length for leaf in loop.xs]
        x = [build.gather(leaf, row * n + np.arange(n)) for leaf, n in zip(loop.xs, widths, strict=True)]
        new = dict(zip([*loop.carry, *loop.x], [*carry, *x], strict=True))
        for node in nodes:
            new[node] = build.rebuild(node, [new.get(arg, arg) for arg in node.args])
        carry = [new.get(leaf, leaf) for leaf in loop.following]
        ys.append([new.get(leaf, leaf) for leaf in loop.y])
    return [*carry, *(build.concatenate([y[i] for y in ys]) for i in range(len(loop.y)))]


def _as_recurrence(loop: _Loop) -> list[Node]:
    """The same from a `Scan` of the carry."""
    length, rollout, every_step = loop.length, Rollout(loop.length), np.zeros(loop.length, np.int64)
    given: dict[Node, list[Node]] = {}
    firsts: dict[Node, Node] = {}
    for source, leaf in zip(loop.carry, loop.init, strict=True):
        elements = [build.gather(leaf, i) for i in np.arange(leaf.size)[:, None]]
        given[source] = [*map(rollout.state, elements)]
        firsts.update(zip(given[source], elements, strict=True))
    for source, leaf in zip(loop.x, loop.xs, strict=True):
        columns = np.arange(leaf.size).reshape(length, -1).T
        given[source] = [rollout.operand(build.gather(leaf, column)) for column in columns]
    scalars = Scalars(
        [*loop.following, *loop.y], given, lambda one: rollout.operand(build.gather(one, every_step))
    )
    following = dict(zip(firsts, (each for leaf in loop.following for each in scalars.of(leaf)), strict=True))
    ys = [scalars.of(leaf) for leaf in loop.y]

    # A running total is a plain sum after the loop, where a solver can see that it is one of squares.
    totals = _totals(following, [each for leaf in ys for each in leaf])
    carried = {state: result for state, result in following.items() if state not in totals}
    values, after = rollout.run(carried)
    last = {
        state: build.gather(rows, np.array([length - 1])) for state, rows in zip(carried, after, strict=True)
    }
    values |= dict.fromkeys(totals, build.filled(0, length))
    summands = on_rows([following[state] for state in totals], values, length)
    for state, terms in zip(totals, summands, strict=True):
        last[state] = build.apply("add", firsts[state], build.scatter(1, [(terms, every_step)]))
    carry = [_interleaved([last[state] for state in given[source]], 1) for source in loop.carry]
    return [*carry, *(_interleaved(on_rows(leaf, values, length), length) for leaf in ys)]


def _totals(following: dict[Node, Node], ys: list[Node]) -> dict[Node, None]:
    """The states that the step only adds to, and that nothing else reads."""
    roots = [*following.values(), *ys]
    uses = Counter([*roots, *(arg for node in ordered(roots) for arg in node.args)])

    def is_passed_on(node: Node) -> bool:
        return uses[node] == 1 and node not in following

    found: dict[Node, None] = {}
    for state, result in following.items():
        pending = [result] if uses[state] == 1 else []
        while pending:
            if (node := pending.pop()) is state:
                found[state] = None
            elif is_passed_on(node):
                pending += operands(node, "add") or operands(node, "sub")[:1]
    return found


def _interleaved(columns: Sequence[Node], rows: int) -> Node:
    """The matrix that has these columns."""
    places = np.arange(rows * len(columns)).reshape(rows, len(columns))
    return build.scatter(places.size, zip(columns, places.T, strict=True))
