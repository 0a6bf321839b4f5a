"""Rewrites of formulas that are smooth, but spelled from pieces that overflow or have a kink.

Every rewrite is an identity on the reals, so a NaN that the formula really has stays a NaN.
"""

from collections.abc import Callable

import numpy as np

from batchnlp.graph.build import Part, apply, filled, gather, rebuild, scatter
from batchnlp.graph.nodes import Apply, Constant, Gather, Node, Scatter, number_of, operands, ordered

# A spelling is a handful of nodes; looking no further keeps model building linear.
_LARGEST_SPELLING = 200


def stable_apply(op: str, *args: Node) -> Node:
    """`apply`, with the usual fragile spellings replaced."""
    rule = _RULES.get(op)
    is_known = all(isinstance(arg, Constant) for arg in args)
    return (rule(*args) if rule and not is_known else None) or apply(op, *args)


def log_sum_exp(size: int, parts: list[Part]) -> Node:
    """log Σ exp over a scatter, shifted by each place's maximum."""
    peak = apply("detach", scatter(size, parts, "maximum"))
    shift = apply("where", apply("lt", apply("abs", peak), np.inf), peak, 0)
    terms = [(apply("exp", apply("sub", part, gather(shift, np.maximum(to, 0)))), to) for part, to in parts]
    return apply("add", shift, apply("log", scatter(size, terms)))


def _spelling(root: Node, *ops: str) -> list[Node]:
    """The nodes that `root` reaches through `ops`, gathers and sums; none if they are too many."""
    entered = 0

    def enter(node: Node) -> bool:
        nonlocal entered
        entered += 1
        is_sum = isinstance(node, Scatter) and node.fold == "add"
        return entered <= _LARGEST_SPELLING and bool(
            is_sum or isinstance(node, Gather) or operands(node, *ops)
        )

    nodes = ordered([root], enter)
    return nodes if entered <= _LARGEST_SPELLING else []


def _is_positive(node: Node) -> bool:
    return isinstance(node, Constant) and bool(((node.values > 0) & (node.values < np.inf)).all())


def _logarithm(root: Node) -> Node | None:
    """log(root) without its exponentials, if it is made of those and of positive constants."""
    nodes = _spelling(root, "add", "sub", "mul", "div", "pow")
    if not _is_positive(root) and not any(operands(node, "exp", "sigmoid", "cosh") for node in nodes):
        return None
    logs: dict[Node, Node] = {}
    for node in nodes:
        if _is_positive(node):
            logs[node] = apply("log", node)
        elif args := operands(node, "exp"):
            logs[node] = args[0]
        elif args := operands(node, "sigmoid"):
            logs[node] = apply("neg", apply("softplus", apply("neg", *args)))
        elif (args := operands(node, "sub")) and number_of(args[0]) == 1 and operands(args[1], "sigmoid"):
            logs[node] = apply("neg", apply("softplus", *args[1].args))
        elif args := operands(node, "cosh"):
            logs[node] = apply("sub", apply("logaddexp", *args, apply("neg", *args)), np.log(2))
        elif (args := operands(node, "pow")) and args[0] in logs and _is_positive(args[1]):
            logs[node] = apply("mul", args[1], logs[args[0]])
        elif logs.keys() >= set(node.args) and (log := _combined(node, [logs[arg] for arg in node.args])):
            logs[node] = log
    return logs.get(root)


def _combined(node: Node, logs: list[Node]) -> Node | None:
    if isinstance(node, Gather):
        return gather(logs[0], node.index)
    if isinstance(node, Scatter) and node.fold == "add" and node.counts().all():
        parts = [(log, target.array) for log, target in zip(logs, node.targets, strict=True)]
        return scatter(node.size, parts) if node.is_disjoint else log_sum_exp(node.size, parts)
    if operands(node, "add"):
        return _log_add_exp(*logs)
    if operands(node, "mul", "div"):
        return apply("add" if operands(node, "mul") else "sub", *logs)
    return None


def _log_add_exp(a: Node, b: Node) -> Node:
    if number_of(a) == 0 or number_of(b) == 0:
        return stable_apply("softplus", apply("add", a, b))
    return apply("logaddexp", a, b)


def _log1p(a: Node) -> Node | None:
    log = _logarithm(a)
    return log and stable_apply("softplus", log)


def _softplus(a: Node) -> Node | None:
    magnitude = operands(apply("neg", a), "abs")
    return apply("softplus_tail", *magnitude) if magnitude else None


def _divide(top: Node, bottom: Node) -> Node | None:
    has_sum = any(isinstance(n, Scatter) or operands(n, "add") for n in _spelling(bottom, "mul", "pow"))
    log_bottom = _logarithm(bottom) if has_sum else None
    if log_bottom is None:
        return None
    if pair := operands(bottom, "add"):
        for p, q in (pair, pair[::-1]):
            log_p, log_q = _logarithm(p), _logarithm(q)
            assert log_p is not None and log_q is not None
            if top is p:
                return apply("sigmoid", apply("sub", log_p, log_q))
            if operands(top, "sub") == (p, q):
                return apply("tanh", apply("mul", 0.5, apply("sub", log_p, log_q)))
    factor, log_top = _exponential_factor(top)
    if log_top is not None:
        ratio = apply("exp", apply("sub", log_top, log_bottom))
        return ratio if factor is None else apply("mul", factor, ratio)
    for p, q in (pair, pair[::-1]) if pair else ():
        if isinstance(p, Constant) and (log_q := _logarithm(q)):
            return apply("mul", apply("div", top, p), apply("sigmoid", apply("sub", apply("log", p), log_q)))
    return None


def _exponential_factor(node: Node) -> tuple[Node | None, Node | None]:
    """(a, b) with node = a·exp(b); a is None for 1, and b is None if there is no exponential."""
    pair = operands(node, "mul")
    splits: list[tuple[Node | None, Node]] = [(None, node), *zip(pair, pair[::-1], strict=True)]
    for factor, rest in splits:
        if not isinstance(rest, Constant) and (log := _logarithm(rest)):
            return factor, log
    return None, None


def _is_sum_of_squares(root: Node) -> bool:
    squares: set[Node] = set()
    for node in _spelling(root, "add", "mul", "div"):
        power, factors = operands(node, "pow"), operands(node, "mul", "div")
        exponent = (number_of(power[1]) or 0) if power else 0
        is_square = (exponent > 0 and exponent % 2 == 0) or len(set(operands(node, "mul"))) == 1
        is_scaled = factors and factors[int(bool(operands(node, "mul")))] in squares
        is_sum = (isinstance(node, Gather | Scatter) or operands(node, "add")) and squares >= set(node.args)
        if is_square or is_sum or (is_scaled and any(map(_is_positive, factors))):
            squares.add(node)
    return root in squares


def _sqrt(a: Node) -> Node | None:
    return apply("root", a, 0.5) if _is_sum_of_squares(a) else None


def _power(base: Node, exponent: Node) -> Node | None:
    p = number_of(exponent)
    if p is None:
        return None
    if p == -1 and (inverse := _divide(apply("neg", exponent), base)):
        return inverse
    if (magnitude := operands(base, "abs")) and p % 2 == 0:
        return apply("pow", *magnitude, p)
    if root := operands(base, "root"):
        base, p = root[0], p * (number_of(root[1]) or 0)
    elif p % 1 == 0 or not _is_sum_of_squares(base):
        return None
    return apply("root" if p >= 0.5 and p % 1 else "pow", base, p)


def _multiply(a: Node, b: Node) -> Node | None:
    if a is b:
        return stable_apply("pow", a, filled(2, a.size))
    for rising, logistic in ((a, b), (b, a)):  # exp(z)·(1 / (1 + exp(z)))
        if (z := operands(rising, "exp")) and operands(logistic, "sigmoid") == (apply("neg", *z),):
            return apply("sigmoid", *z)
    return None


def _add(a: Node, b: Node) -> Node | None:
    """relu(z) beside log1p(exp(−|z|)) takes maximum's slope at zero, which makes their sum smooth."""
    for ramp_side, tail_side in ((a, b), (b, a)):
        for tail in _summands(tail_side):
            for z in operands(tail, "softplus_tail"):
                ramps = [apply("relu", z), apply("where", apply("lt", 0, z), z, 0)]
                smooth = _substitute(ramp_side, dict.fromkeys(ramps, apply("maximum", z, 0)), "add", "sub")
                if smooth is not ramp_side:
                    return apply("add", smooth, tail_side)
    return None


def _summands(node: Node) -> tuple[Node, ...]:
    return (node, *operands(node, "add", "sub"))


def _where(condition: Node, a: Node, b: Node) -> Node | None:
    """In a branch that knows the sign of z, |z| is ±z and has no kink."""
    sides = operands(condition, "lt", "le")
    if not sides or 0 not in map(number_of, sides):
        return None
    positive = apply("sub", sides[1], sides[0])
    ops = ("add", "sub", "mul", "div", "neg", "pow", "exp", "expm1", "log", "log1p", "sigmoid", "softplus")
    branches = [
        _substitute(branch, {apply("abs", z): z, apply("softplus_tail", z): _falling_softplus(z)}, *ops)
        for branch, z in ((a, positive), (b, apply("neg", positive)))
    ]
    return apply("where", condition, *branches)


def _falling_softplus(z: Node) -> Node:
    return apply("softplus", apply("neg", z))


def _substitute(root: Node, replacements: dict[Node, Node], *ops: str) -> Node:
    new = dict(replacements)
    for node in _spelling(root, *ops):
        if node not in new and isinstance(node, Apply) and node.op in ops:
            new[node] = rebuild(node, [new.get(arg, arg) for arg in node.args])
    return new.get(root, root)


_RULES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "div": _divide,
    "log": _logarithm,
    "log1p": _log1p,
    "mul": _multiply,
    "pow": _power,
    "softplus": _softplus,
    "sqrt": _sqrt,
    "where": _where,
}
