"""CVXPY's atoms as array expressions, by their class's name. A rule takes the atom and its arguments."""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import scipy.sparse

import batchnlp as bn

Rule = Callable[..., Any]
_RENAMED = {"power": "Power", "huber": "HuberAtom", "trace": "Trace"}  # after CVXPY 1.7


@cache
def class_names(kind: type) -> list[str]:
    """Of a class and its bases, by which the tables know an atom."""
    return [_RENAMED.get(base.__name__, base.__name__) for base in kind.__mro__]


def rule_for(atom: Any, rules: dict[str, Rule]) -> Rule | None:
    return next((rules[name] for name in class_names(atom.__class__) if name in rules), None)


def axes_of(atom: Any) -> dict[str, Any]:
    """Older releases of CVXPY reduce some atoms only over all axes."""
    return {"axis": getattr(atom, "axis", None), "keepdims": getattr(atom, "keepdims", False)}


def dense(value: Any) -> Any:
    return value.toarray() if scipy.sparse.issparse(value) else value


def _add(atom: Any, *terms: Any) -> Any:
    """A long sum, as a loop of `cost += …` makes it, is one node and no chain."""
    if len(terms) > 4 and len({np.shape(term) for term in terms}) == 1:
        return bn.stack(terms).sum(0)
    return reduce(operator.add, terms)


def _matmul(atom: Any, left: Any, right: Any) -> Any:
    if not left.ndim or not right.ndim:
        return dense(left) * dense(right)
    return dense(left) @ dense(right) if max(left.ndim, right.ndim) > 2 else left @ right


def _convolve(atom: Any, kernel: Any, signal: Any) -> Any:
    places = np.add.outer(np.arange(kernel.size), np.arange(signal.size))
    return bn.segment_sum(np.outer(kernel.ravel(), signal.ravel()), places, atom.size)


def _quad_form(atom: Any, x: Any, matrix: Any) -> Any:
    if not isinstance(matrix, bn.Expr) and (matrix != 0).sum() == np.count_nonzero(matrix.diagonal()):
        return bn.sum(matrix.diagonal() * x.ravel() ** 2)  # which the least-squares method recognises
    return bn.sum(x.ravel() * (matrix @ x.ravel()))


def _calling(function: Callable[..., Any]) -> Rule:
    return lambda atom, *args: function(*args)


def _reducing(function: Callable[..., Any]) -> Rule:
    return lambda atom, x: function(x, **axes_of(atom))


TAKE_SPARSE = (_matmul, _quad_form)

# Those that are smooth everywhere. A result may lack axes of length 1.
SMOOTH: dict[str, Any] = {
    "AddExpression": _add,
    "NegExpression": _calling(operator.neg),
    "multiply": _calling(operator.mul),
    "MulExpression": _matmul,
    "DivExpression": _calling(operator.truediv),
    "index": lambda atom, x: x[atom.get_data()[1]],  # the key as it was written
    "special_index": lambda atom, x: x[atom.key],
    "reshape": lambda atom, x: x.reshape(atom.shape, order=atom.order),
    "transpose": lambda atom, x: np.transpose(x, atom.axes),
    "Promote": lambda atom, x: np.broadcast_to(x.reshape(()), atom.shape),
    "broadcast_to": lambda atom, x: np.broadcast_to(x, atom.shape),
    "Wrap": _calling(operator.pos),
    "real": _calling(operator.pos),
    "conj": _calling(operator.pos),
    "Hstack": lambda atom, *parts: np.hstack(parts),
    "Vstack": lambda atom, *parts: np.vstack(parts),
    "Concatenate": lambda atom, *parts: bn.concatenate(parts, atom.axis),
    "diag_vec": lambda atom, x: np.diag(x.ravel(), atom.k),
    "diag_mat": lambda atom, x: np.diag(x, atom.k),
    "upper_tri": lambda atom, x: x[..., *np.triu_indices(x.shape[-1], 1)],
    "Trace": lambda atom, x: np.diagonal(x, 0, -2, -1).sum(-1),
    "Sum": _reducing(bn.sum),
    "cumsum": lambda atom, x: np.cumsum(x, atom.axis),
    "kron": _calling(np.kron),
    "conv": _convolve,
    "convolve": _convolve,
    "QuadForm": _quad_form,
    "exp": _calling(bn.exp),
    "logistic": _calling(bn.softplus),
    "log_sum_exp": _reducing(bn.logsumexp),
}

# Those that have kinks or a domain, as they are computed from parameters.
OF_PARAMETERS: dict[str, Rule] = {
    "abs": _calling(bn.abs),
    "maximum": lambda atom, *args: reduce(bn.maximum, args),
    "minimum": lambda atom, *args: reduce(bn.minimum, args),
    "max": _reducing(bn.max),
    "min": _reducing(bn.min),
    "norm1": lambda atom, x: bn.sum(abs(x), **axes_of(atom)),
    "norm_inf": lambda atom, x: bn.max(abs(x), **axes_of(atom)),
    "Pnorm": lambda atom, x: bn.sum(abs(x) ** float(atom.p), **axes_of(atom)) ** float(1 / atom.p),
    "quad_over_lin": lambda atom, x, y: bn.sum(x**2, **axes_of(atom)) / y.reshape(()),
    "log1p": _calling(bn.log1p),
    "log": _calling(bn.log),
    "sin": _calling(bn.sin),
    "cos": _calling(bn.cos),
}
