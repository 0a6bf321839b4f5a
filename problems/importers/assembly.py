"""From a graph of scalars, and the blocks that its owner declared, to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import batchnlp as bn
from batchnlp.problems.importers.array_stages import ArrayStages
from batchnlp.problems.importers.dag import Dag
from batchnlp.problems.importers.dependencies import Integers
from batchnlp.problems.importers.grouping import group_formulas
from batchnlp.problems.importers.stages import joined


class Block(NamedTuple):
    """`places` has the block's shape, and says which variables, parameters or rows its entries are."""

    name: str
    places: Integers
    subscripts: list[Any] | None = None


@dataclass
class Entries:
    """All the variables, parameters or rows, in the owner's order.

    Attributes:
        values: The variables' starts, the parameters' defaults, or the nodes of the rows.
        lower, upper: The nodes of the bounds.
    """

    blocks: list[Block] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    lower: list[int] = field(default_factory=list)
    upper: list[int] = field(default_factory=list)

    @property
    def order(self) -> Integers:
        """The place of each row of the model's vector."""
        return np.concatenate([np.zeros(0, np.int64), *(block.places.ravel() for block in self.blocks)])


def assemble(
    dag: Dag, variables: Entries, parameters: Entries, rows: Entries, objective: int | None, maximize: bool
) -> bn.Model:
    model = bn.Model()
    defaults, start = np.array(parameters.values, float), np.array(variables.values, float)
    blocks = [model.parameter(name, defaults[at]) for name, at, _ in parameters.blocks]
    theta = joined(blocks), dag.variables + parameters.order

    bounds = _Bounds(dag, variables, theta)
    blocks = [
        model.variable(name, at.shape, start=start[at], **bounds[at]) for name, at, _ in variables.blocks
    ]
    tape = dag.tape(rows.values, objective)
    stages = ArrayStages(group_formulas(tape, dag.variables), [(joined(blocks), variables.order), theta])
    if tape.constraints:
        bodies, bounds = stages.compute(np.array(tape.constraints)), _Bounds(dag, rows, theta)
        for name, at, _ in rows.blocks:
            model.constraint(name, bodies[at], **bounds[at])
    if tape.objective is not None:
        (model.maximize if maximize else model.minimize)(stages.compute(np.array([tape.objective])))

    for kind, entries in (("x", variables), ("theta", parameters), ("constraints", rows)):
        model.name_entries(kind, {name: subscripts for name, _, subscripts in entries.blocks if subscripts})
    return model


class _Bounds:
    """The bounds of some entries. They have a tape of their own, so that their graph does not read x."""

    def __init__(self, dag: Dag, entries: Entries, theta: tuple[bn.Expr, Integers]) -> None:
        nodes: Sequence[int] = entries.lower + entries.upper
        computed = {node: row for row, node in enumerate(sorted(set(nodes) - dag.numbers.keys()))}
        self._numbers = np.array([dag.numbers.get(node, 0.0) for node in nodes]).reshape(2, -1)
        self._rows = np.array([computed.get(node, -1) for node in nodes], np.int64).reshape(2, -1)
        if computed:
            tape = dag.tape(list(computed))
            stages = ArrayStages(group_formulas(tape, dag.variables), [theta])
            self._computed = stages.compute(np.array(tape.constraints))

    def __getitem__(self, at: Integers) -> dict[str, Any]:
        return {"lower": self._side(0, at), "upper": self._side(1, at)}

    def _side(self, side: int, at: Integers) -> Any:
        rows, numbers = self._rows[side][at], self._numbers[side][at]
        if (rows < 0).all():
            return numbers
        values = self._computed[np.maximum(rows, 0)]
        return values if (rows >= 0).all() else bn.where(rows >= 0, values, numbers)
