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
    inputs = function.mx_in()
    work: dict[int, Any] = {}
    outputs: list[list[Any]] = [[] for _ in range(function.n_out())]
    for step in range(function.n_instructions()):
        op, node = function.instruction_id(step), function.instruction_MX(step)
        reads, writes = function.instruction_input(step), function.instruction_output(step)
        if op in _WITHOUT_SCALARS:
            raise unsupported(op)
        if op == ca.OP_OUTPUT:
            outputs[writes[0]].append(ca.vec(work[reads[0]].nz[:]))
            continue
        if op == ca.OP_INPUT:
            first = node.info()["offset"]
            results = [ca.sparsity_cast(inputs[reads[0]].nz[first : first + node.nnz()], node.sparsity())]
        else:
            args = [ca.project(work[read], node.dep(i).sparsity()) for i, read in enumerate(reads)]
            if op == ca.OP_CALL:
                results = _expandable(node.which_function(), done).call(args)
            elif op in _IN_SCALARS:
                symbols = [ca.SX.sym("operand", arg.sparsity()) for arg in args]
                results = ca.Function("scalars", symbols, [_IN_SCALARS[op](node, *symbols)]).call(args)
            else:
                results = node.eval_mx(args)
        results = [
            result if op == ca.OP_INPUT or write < 0 else ca.project(result, node.get_output(i).sparsity())
            for i, (result, write) in enumerate(zip(results, writes, strict=True))
        ]
        work.update(zip(writes, results, strict=True))
    shaped = [
        ca.sparsity_cast(ca.vcat(parts), function.sparsity_out(i))
        if parts
        else ca.MX(function.sparsity_out(i))
        for i, parts in enumerate(outputs)
    ]
    return ca.Function(function.name(), inputs, shaped)
