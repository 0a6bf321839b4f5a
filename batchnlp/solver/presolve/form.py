"""A model as the reductions read and write it."""

from typing import NamedTuple

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.graph.nodes import Constant, Integers, Node
from batchnlp.loops.inputs import vector
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.modelling.model import Model
from batchnlp.solver.polynomials import degrees
from batchnlp.solver.presolve.rewriting import at, places_of
from batchnlp.solver.units import Bounds


class Form(NamedTuple):
    """Graphs of the inputs x and θ. `has_slack` marks the rows that are not equalities in every instance."""

    objective: Node
    constraints: Node
    x_bounds: Bounds
    c_bounds: Bounds
    has_slack: np.ndarray
    start: Expr

    @classmethod
    def of(cls, bm: BatchModel, has_slack: np.ndarray) -> "Form":
        """Before fusion, whose choices suit only the model as it stands."""
        model, bounds = bm.model, [vector(bound) for bound in bm.outputs.bounds]
        objective, constraints = bm.outputs.unfused
        start = vector(model.graph("start"))
        return cls(objective, constraints, Bounds.of(*bounds[:2]), Bounds.of(*bounds[2:]), has_slack, start)

    def model(self, theta: np.ndarray, sense: int) -> Model:
        model = Model()
        model.parameter("theta", theta)
        model.variable("x", len(self.start), start=self.start, **self.x_bounds._asdict())
        model.constraint("c", vector(self.constraints), **self.c_bounds._asdict())
        (model.minimize if sense == 1 else model.maximize)(vector(self.objective))
        return model


class Entries(NamedTuple):
    """The Jacobian's, by row and then column. `slopes` is NaN for one that depends on x or θ."""

    rows: Integers
    columns: Integers
    slopes: np.ndarray

    @classmethod
    def of(cls, bm: BatchModel) -> "Entries":
        rows, columns, values = bm.outputs.jacobian("x")
        slopes = constants(values, bm)
        return cls(*(part[slopes != 0] for part in (rows, columns, slopes)))

    def of_rows(self, kept: Integers, ncon: int) -> "Entries":
        rows = places_of(kept, ncon)[self.rows]
        return Entries(*(part[rows >= 0] for part in (rows, *self[1:])))


def constants(node: Node, bm: BatchModel, otherwise: float = np.nan) -> np.ndarray:
    """The node's values where they depend on neither x nor θ."""
    is_constant = degrees(node, {"x", "theta"}) == 0
    return np.where(is_constant, nominal(node, bm) if is_constant.any() else 0, otherwise)


def nominal(node: Node, bm: BatchModel) -> np.ndarray:
    """The node's values at the model's start and default θ."""
    folded = at(node, x=as_expr(bm.start), theta=as_expr(bm.theta)).node
    assert isinstance(folded, Constant)
    return folded.values
