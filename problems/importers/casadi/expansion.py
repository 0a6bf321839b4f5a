"""CasADi functions in scalar (SX) form, also those with operations that `expand` cannot take apart."""

from collections.abc import Callable
from typing import Any

import casadi as ca


def _log_sum_exp(x: Any) -> Any:
    return ca.log(ca.sum1(ca.exp(x)))  # the engine shifts the exponents itself


# Each takes the node and then its operands as SX.
_IN_SCALARS: dict[int, Callable[..., Any]] = {
    ca.OP_SOLVE: lambda node, right, matrix: ca.solve(matrix.T if node.info()["tr"] else matrix, right),
    ca.OP_INVERSE: lambda node, matrix: ca.inv(matrix),
    ca.OP_DETERMINANT: lambda node, matrix: ca.det(matrix),
    ca.OP_LOGSUMEXP: lambda node, x: _log_sum_exp(ca.vec(ca.densify(x))),
}
_WITHOUT_SCALARS = (
    ca.OP_FIND,
    ca.OP_LOW,
    ca.OP_BSPLINE,
    ca.OP_CONVEXIFY,
    ca.OP_GETNONZEROS_PARAM,
    ca.OP_SETNONZEROS_PARAM,
    ca.OP_ADDNONZEROS_PARAM,
)


def unsupported(op: int) -> ValueError:
    name = next(name for name in dir(ca) if name.startswith("OP_") and getattr(ca, name) == op)
    meaning = " (an index that is an expression)" if name.endswith("_PARAM") else ""
    return ValueError(f"CasADi's operation {name[3:].lower()}{meaning} is not supported")


def scalar_form(function: Any) -> Any:
    """An SX function with the same results. It may still call functions such as interpolants."""
    if function.is_a("SXFunction"):
        return function
    try:
        return function.expand()
    except RuntimeError:
        rewritten = _expandable(function, {})
    try:
        return rewritten.expand()
    except RuntimeError as error:
        raise ValueError(f"CasADi cannot expand the problem: {str(error).splitlines()[-1]}") from None


def _expandable(function: Any, done: dict[int, Any]) -> Any:
    """The function, with calls of SX functions in place of the operations in `_IN_SCALARS`."""
    if hash(function) not in done:
        if function.is_a("Map"):
            parts = function.info()
            done[hash(function)] = _expandable(parts["f"], done).map(parts["n"])
        else:
            done[hash(function)] = _rebuilt(function, done) if function.is_a("MXFunction") else function
    return done[hash(function)]


def _rebuilt(function: Any, done: dict[int, Any]) -> Any:
    """Run an MX function's instructions on symbols. Inputs and outputs come in segments of nonzeros."""
    inputs = function.mx_in()
    registers: dict[int, Any] = {}
    segments = [[ca.MX(0, 1)] for _ in range(function.n_out())]
    for step in range(function.n_instructions()):
        op, node = function.instruction_id(step), function.instruction_MX(step)
        reads, writes = function.instruction_input(step), function.instruction_output(step)
        if op == ca.OP_INPUT:
            first = node.info()["offset"]
            nonzeros = inputs[reads[0]].nz[first : first + node.nnz()]
            registers[writes[0]] = ca.sparsity_cast(nonzeros, node.sparsity())
        elif op == ca.OP_OUTPUT:
            segments[writes[0]].append(ca.vec(registers[reads[0]].nz[:]))
        else:
            for i, result in enumerate(_results(op, node, [registers[read] for read in reads], done)):
                if writes[i] >= 0:
                    registers[writes[i]] = ca.project(result, node.get_output(i).sparsity())
    shaped = [ca.sparsity_cast(ca.vcat(parts), function.sparsity_out(i)) for i, parts in enumerate(segments)]
    return ca.Function(function.name(), inputs, shaped)


def _results(op: int, node: Any, args: list[Any], done: dict[int, Any]) -> Any:
    if op in _WITHOUT_SCALARS:
        raise unsupported(op)
    if op == ca.OP_CALL:
        return _expandable(node.which_function(), done).call(args)
    if op in _IN_SCALARS:
        symbols = [ca.SX.sym("operand", arg.sparsity()) for arg in args]
        return ca.Function("scalars", symbols, [_IN_SCALARS[op](node, *symbols)]).call(args)
    return node.eval_mx(args)
