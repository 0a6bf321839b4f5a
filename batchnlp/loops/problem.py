"""A model's values and derivatives as expressions of a traced method."""

from typing import Any

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.outputs import METHODS, Outputs, Request, Wrt, checked_wrt
from batchnlp.graph.nodes import Constant, Integers
from batchnlp.loops.inputs import with_inputs, without_terms_of
from batchnlp.loops.trace import own_expression
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.modelling.model import Model


class Problem:
    """One instance of a model: `BatchModel`'s methods for the parameters `theta`, without a batch axis.

    Whatever is asked for between two branches is computed in one pass, which shares subexpressions.
    """

    def __init__(self, model: Model | BatchModel, theta: Any = None) -> None:
        if not isinstance(model, Model | BatchModel):
            raise TypeError(f"Problem takes a Model or a BatchModel, got {type(model).__name__}")
        bm = model if isinstance(model, BatchModel) else BatchModel(model)
        self._outputs: Outputs = bm.outputs
        self.nvar, self.npar, self.ncon = bm.nvar, bm.npar, bm.ncon
        self.sense, self._any_x = bm.sense, np.zeros(bm.nvar)
        self.theta = _vector(bm.theta if theta is None else theta, self.npar, "theta")
        self.start: Any = self._evaluate("start_at", self._any_x)[0] if bm.start_varies else bm.start

    def objective(self, x: Any) -> Expr:
        return self._evaluate("objective", x)[0].reshape(())

    def objective_gradient(self, x: Any, *, wrt: str = "x") -> Expr:
        return self._evaluate("objective_gradient", x, wrt=wrt)[0]

    def constraints(self, x: Any) -> Expr:
        return self._evaluate("constraints", x)[0]

    def constraints_jacobian(self, x: Any, *, wrt: str = "x") -> Expr:
        return self._evaluate("constraints_jacobian", x, wrt=wrt)[0]

    def constraints_jprod(self, x: Any, *, v: Any, wrt: str = "x") -> Expr:
        return self._evaluate("constraints_jprod", x, v, wrt=wrt)[0]

    def constraints_jtprod(self, x: Any, *, v: Any, wrt: str = "x") -> Expr:
        return self._evaluate("constraints_jtprod", x, v, wrt=wrt)[0]

    def lagrangian_gradient(self, x: Any, *, y: Any, obj_weight: Any = 1.0, wrt: str = "x") -> Expr:
        return self._evaluate("lagrangian_gradient", x, y, obj_weight, wrt=wrt)[0]

    def lagrangian_hessian(self, x: Any, *, y: Any, obj_weight: Any = 1.0, wrt: Wrt = "x") -> Expr:
        return self._evaluate("lagrangian_hessian", x, y, obj_weight, wrt=wrt)[0]

    def lagrangian_hprod(self, x: Any, *, y: Any, v: Any, obj_weight: Any = 1.0, wrt: Wrt = "x") -> Expr:
        return self._evaluate("lagrangian_hprod", x, y, obj_weight, v, wrt=wrt)[0]

    def constraint_violations(self, x: Any) -> Expr:
        return self._evaluate("constraint_violations", x)[0]

    def bound_violations(self, x: Any) -> Expr:
        return self._evaluate("bound_violations", x)[0]

    def bounds(self) -> tuple[Expr, ...]:
        return self._evaluate("bounds", self._any_x)

    def bounds_jprod(self, *, v: Any) -> tuple[Expr, ...]:
        return self._evaluate("bounds_jprod", self._any_x, v)

    def bounds_jtprod(self, *, v: Any) -> Expr:
        return self._evaluate("bounds_jtprod", self._any_x, *v)[0]

    def jacobian_structure(self) -> tuple[Integers, Integers]:
        matrix = self._outputs.jacobian("x")
        return matrix.rows.copy(), matrix.columns.copy()

    def hessian_structure(self) -> tuple[Integers, Integers]:
        matrix = self._outputs.hessian("x")
        return matrix.rows.copy(), matrix.columns.copy()

    def jacobian_matrix(self, values: Any) -> Expr:
        """The values of `constraints_jacobian` as a dense (ncon, nvar) matrix."""
        return _dense(values, *self.jacobian_structure(), (self.ncon, self.nvar))

    def hessian_matrix(self, values: Any) -> Expr:
        """The values of `lagrangian_hessian` as a dense matrix, with both triangles."""
        lower = _dense(values, *self.hessian_structure(), (self.nvar, self.nvar))
        numbers = np.arange(self.nvar)
        return lower[np.maximum.outer(numbers, numbers), np.minimum.outer(numbers, numbers)]

    def _evaluate(self, method: str, x: Any, *arguments: Any, wrt: Wrt = "x") -> tuple[Expr, ...]:
        request = Request(
            method, checked_wrt(method, wrt) if METHODS[method].order else "x", METHODS[method].arguments
        )
        given = {"x": _vector(x, self.nvar, "x"), "theta": self.theta}
        for name, value, rows in zip(
            request.inputs, arguments, self._outputs.argument_rows(request), strict=True
        ):
            given[name] = _vector(value, rows, f"{name} of {method}")
        nodes = self._outputs.nodes(request)
        for name in request.inputs:
            if isinstance(weights := given[name].node, Constant) and not weights.values.any():
                nodes = without_terms_of(nodes, name, weights.size)
        return tuple(with_inputs(nodes, **given))


def _vector(value: Any, size: int, what: str) -> Expr:
    expression = own_expression(value, what)
    if expression.shape != (size,) and (expression.shape, size) != ((), 1):
        raise ValueError(f"{what} must have shape ({size},), for one instance, got {expression.shape}")
    return expression.reshape(size)


def _dense(values: Any, rows: Integers, columns: Integers, shape: tuple[int, int]) -> Expr:
    return fn.segment_sum(
        _vector(values, len(rows), "values"), rows * shape[1] + columns, shape[0] * shape[1]
    ).reshape(shape)
