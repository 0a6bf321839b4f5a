"""CVXPY's expressions as ours."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse
from cvxpy.atoms.pnorm import Pnorm

import batchnlp as bn
from batchnlp.problems.importers.cvxpy.atoms import (
    OF_PARAMETERS,
    SMOOTH,
    TAKE_SPARSE,
    axes_of,
    class_names,
    dense,
    rule_for,
)
from batchnlp.problems.importers.cvxpy.epigraphs import EPIGRAPHS, Epigraphs


class Translator:
    """Gives an `Expr`, or an array or a sparse matrix for what has no variable and no parameter.

    Attributes:
        leaves: The variables and parameters by their attribute `id`, which the caller enters.
    """

    def __init__(self, model: bn.Model) -> None:
        self.leaves: dict[int, bn.Expr] = {}
        self._known: dict[int, Any] = {}
        self.epigraphs = Epigraphs(model)

    def __call__(self, expression: Any) -> Any:
        return dense(self._value(expression))

    def _value(self, expression: Any) -> Any:
        if id(expression) not in self._known:
            value = self._translate(expression)
            if np.shape(value) != expression.shape:
                value = value.reshape(expression.shape)
            self._known[id(expression)] = value
        return self._known[id(expression)]

    def _translate(self, atom: Any) -> Any:
        if isinstance(atom, cp.Variable | cp.Parameter):
            return self.leaves[atom.id]
        if isinstance(atom, cp.Constant):
            return _numbers(atom.value)
        if not isinstance(atom, cp.atoms.atom.Atom):
            raise ValueError(f"{type(atom).__name__} is not supported")
        if "Power" in (kinds := class_names(atom.__class__)):
            return self._power(atom)
        args = [self._value(arg) for arg in [*atom.args, *([atom.M] if "HuberAtom" in kinds else [])]]
        if not any(isinstance(arg, bn.Expr) for arg in args):
            return _numbers(atom.value)
        smooth = rule_for(atom, SMOOTH)
        if smooth not in TAKE_SPARSE:
            args = [dense(arg) for arg in args]
        if smooth:
            return smooth(atom, *args)
        if atom.is_constant() or (isinstance(atom, cp.quad_over_lin) and atom.args[1].is_constant()):
            if rule := rule_for(atom, OF_PARAMETERS):
                return rule(atom, *args)
        elif rule := rule_for(atom, EPIGRAPHS):
            return rule(self.epigraphs, atom, *args)
        raise _unsupported(atom)

    def _power(self, atom: Any) -> Any:
        base, exponent = atom.args[0], self(atom.p)
        if base.is_constant():
            return self(base) ** exponent
        # To CVXPY, other powers also require that the base is not negative.
        if isinstance(exponent, bn.Expr) or exponent not in (0, 1, 2):
            raise _unsupported(atom)
        if exponent == 2 and isinstance(base, Pnorm) and base.p == 2:
            return bn.sum(self(base.args[0]) ** 2, **axes_of(base))
        return self(base) ** float(exponent)


def _numbers(value: Any) -> Any:
    if np.iscomplexobj(value):
        raise ValueError("complex numbers are not supported")
    return value if scipy.sparse.issparse(value) else np.asarray(value, float)


def _unsupported(atom: Any) -> ValueError:
    name = type(atom).__name__.removesuffix("Approx")
    if atom.is_constant():
        return ValueError(f"{name} of a parameter is not supported; make its result a parameter")
    if isinstance(atom, Pnorm):
        hint = "; minimise sum_squares in its place" if atom.p == 2 else ""
        return ValueError(
            f"the {atom.p}-norm (pnorm) needs a second-order cone, which is not supported{hint}"
        )
    if "Power" in class_names(atom.__class__):
        name = f"power with the exponent {atom.p}"
    return ValueError(f"the atom {name} needs a cone, which is not supported")
