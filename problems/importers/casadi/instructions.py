"""The instructions of a CasADi function as nodes of a graph of scalars."""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import casadi as ca

from batchnlp.problems.importers.casadi.expansion import scalar_form, unsupported
from batchnlp.problems.importers.casadi.interpolants import components
from batchnlp.problems.importers.dag import Dag
from batchnlp.problems.importers.operators import CODES, Operator

# fmt: off
_NAMESAKES = (
    "exp", "log", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh",
    "asinh", "acosh", "atanh", "floor", "ceil", "sign", "copysign", "erf", "log1p", "expm1", "hypot",
    "fmin", "fmax", "fmod", "not", "and", "or",
)
_RENAMED = {
    ca.OP_ADD: "add", ca.OP_SUB: "subtract", ca.OP_MUL: "multiply", ca.OP_DIV: "divide", ca.OP_NEG: "negate",
    ca.OP_POW: "power", ca.OP_CONSTPOW: "power", ca.OP_SQ: "square", ca.OP_FABS: "abs",
    ca.OP_LT: "less", ca.OP_LE: "less_equal", ca.OP_EQ: "equal", ca.OP_NE: "not_equal",
    ca.OP_REMAINDER: "nearest_remainder",
}
# fmt: on
_CODES = {getattr(ca, f"OP_{name.upper()}"): CODES[name] for name in _NAMESAKES}
_CODES |= {op: CODES[name] for op, name in _RENAMED.items()}
_REWRITES: dict[int, Callable[..., int]] = {
    **dict.fromkeys((ca.OP_ASSIGN, ca.OP_LIFT, ca.OP_PRINTME), lambda dag, a, *_: a),
    ca.OP_TWICE: lambda dag, a: dag.apply("multiply", dag.number(2), a),
    ca.OP_INV: lambda dag, a: dag.apply("divide", dag.number(1), a),
    ca.OP_IF_ELSE_ZERO: lambda dag, condition, a: dag.apply("where", condition, a, dag.number(0)),
}
_ADVICE = {
    **dict.fromkeys(
        ("RungeKutta", "Collocation", "CvodesInterface", "IdasInterface"),
        '; use the integrator "rk" with the option {"simplify": True}, or write out the steps',
    ),
    **dict.fromkeys(
        ("Newton", "FastNewton", "KinsolInterface", "ImplicitToNlp"),
        "; make its unknowns variables, and its equations constraints",
    ),
}


class Translator:
    """Adds functions to a graph."""

    def __init__(self, dag: Dag) -> None:
        self._dag = dag
        self._tables: dict[Any, list[int]] = {}  # the codes of each interpolant's components

    def outputs(self, function: Any, inputs: Sequence[Sequence[int]]) -> list[list[int]]:
        """The nodes of the nonzeros of each output, given those of each input."""
        dag, function, nodes = self._dag, scalar_form(function), None
        outputs = [[0] * function.nnz_out(i) for i in range(function.n_out())]
        registers = [0] * (function.sz_w() + 1)  # an unused result goes to register −1
        steps = range(function.n_instructions())
        columns = (function.instruction_id, function.instruction_input, function.instruction_output)
        for step, op, reads, writes in zip(steps, *(map(column, steps) for column in columns), strict=True):
            if (code := _CODES.get(op)) is not None:
                registers[writes[0]] = dag.add(code, [registers[read] for read in reads])
            elif op == ca.OP_CONST:
                registers[writes[0]] = dag.number(function.instruction_constant(step))
            elif op == ca.OP_INPUT:
                registers[writes[0]] = inputs[reads[0]][reads[1]]
            elif op == ca.OP_OUTPUT:
                outputs[writes[0]][writes[1]] = registers[reads[0]]
            elif op in _REWRITES:
                registers[writes[0]] = _REWRITES[op](dag, *(registers[read] for read in reads))
            elif op == ca.OP_CALL:
                nodes = function.instructions_sx() if nodes is None else nodes
                results = self._call(nodes[step].which_function(), [registers[read] for read in reads])
                for write, result in zip(writes, results, strict=True):
                    registers[write] = result
            else:
                raise unsupported(op)
        return outputs

    def _call(self, function: Any, operands: list[int]) -> list[int]:
        dag, kind = self._dag, function.class_name()
        if kind in ("SXFunction", "MXFunction"):
            ends = accumulate(map(function.nnz_in, range(function.n_in())), initial=0)
            return list(chain(*self.outputs(function, [operands[a:b] for a, b in pairwise(ends)])))
        if kind not in ("LinearInterpolant", "BSplineInterpolant"):
            advice = _ADVICE.get(kind, "")
            raise ValueError(f"the function {function.name()} ({kind}) is not made of expressions{advice}")
        if (key := hash(function)) not in self._tables:
            first = len(dag.operators)
            dag.operators += [Operator(len(operands), component) for component in components(function)]
            self._tables[key] = list(range(first, len(dag.operators)))
        return [dag.add(code, operands) for code in self._tables[key]]
