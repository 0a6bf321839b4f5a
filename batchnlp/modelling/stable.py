"""Rewrites of formulas that are smooth, but spelled from pieces that overflow or have a kink.

Every rewrite is an identity on the reals, so a NaN that the formula really has stays a NaN.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from batchnlp.graph.build import Part, apply, filled, gather, rebuild, scatter
from batchnlp.graph.nodes import Apply, Constant, Gather, Node, Scatter, number_of, operands, ordered

# A spelling is a handful of nodes; looking no further keeps model building linear.
_LARGEST_SPELLING = 200
_MOST_SCALES = 3
_LINEAR = ("add", "sub", "neg", "mul", "div")
# Exponentials of up to this size are left as they are; float32 holds them, and their squares.
_SAFE_EXPONENT = 30


def stable_apply(op: str, *args: Node) -> Node:
    """`apply`, with the usual fragile spellings replaced."""
    rule = _RULES.get(op)
    is_known = all(isinstance(arg, Constant) for arg in args)
    return (rule(*args) if rule and not is_known else None) or apply(op, *args)


def log_sum_exp(size: int, parts: list[Part]) -> Node:
    """log Σ exp over a scatter, shifted by each place's maximum."""
    shift = _as_shift(scatter(size, parts, "maximum"))
    terms = [(apply("exp", apply("sub", part, gather(shift, np.maximum(to, 0)))), to) for part, to in parts]
    return apply("add", shift, apply("log", scatter(size, terms)))


def _as_shift(peak: Node) -> Node:
    peak = apply("detach", peak)
    return apply("where", apply("lt", apply("abs", peak), np.inf), peak, 0)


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


def _is_exponential(node: Node) -> bool:
    power = operands(node, "pow")
    return _is_positive(power[0]) if power else bool(operands(node, "exp", "sigmoid", "cosh"))


def _logarithm(root: Node) -> Node | None:
    """log(root) without its exponentials, if it is made of those and of positive constants."""
    nodes = _spelling(root, "add", "sub", "mul", "div", "pow")
    if not _is_positive(root) and not any(map(_is_exponential, nodes)):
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
        elif args and _is_positive(args[0]):
            logs[node] = apply("mul", logs[args[0]], args[1])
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


def _rescaled(total: Node) -> tuple[Node, Node] | None:
    """(s, t) with total = exp(s)·t and t of moderate size, for exponentials with weights of any sign."""
    if isinstance(total, Gather):
        found = _rescaled(total.source)
        return found and (gather(found[0], total.index), gather(found[1], total.index))
    is_sum = isinstance(total, Scatter) and total.fold == "add"
    terms = total.args if is_sum else operands(total, "add", "sub")
    pieces = _spelling(total, *_LINEAR) if terms else []
    if not any(_is_exponential(node) and not operands(node, "sigmoid") for node in pieces):
        return None
    splits = [_exponential_factor(term) for term in terms]
    if not any(log for _, log in splits):
        return None
    logs = [log or filled(0, term.size) for term, (_, log) in zip(terms, splits, strict=True)]
    if isinstance(total, Scatter):
        targets = [target for _, target in total.parts]
        peak = scatter(total.size, zip(logs, targets, strict=True), "maximum")
    else:
        targets, peak = [np.arange(total.size)] * 2, apply("maximum", *logs)
    safe = apply("minimum", apply("maximum", peak, -_SAFE_EXPONENT), _SAFE_EXPONENT)
    shift = _as_shift(apply("sub", peak, safe))
    shifts = [gather(shift, np.maximum(target, 0)) for target in targets]
    return shift, rebuild(total, list(map(_over_exp, terms, shifts)))


def _over_exp(node: Node, exponent: Node) -> Node:
    """node / exp(exponent), with an exponential factor of `node` taken into the exponent."""
    factor, log = _exponential_factor(node)
    if log is None:
        return apply("mul", node, apply("exp", apply("neg", exponent)))
    ratio = apply("exp", apply("sub", log, exponent))
    return ratio if factor is None else apply("mul", factor, ratio)


def _log(a: Node) -> Node | None:
    if log := _logarithm(a):
        return log
    found = _rescaled(a)
    return found and apply("add", found[0], apply("log", found[1]))


def _log10(a: Node) -> Node | None:
    log = _log(a)
    return log and apply("div", log, np.log(10))


def _log1p(a: Node) -> Node | None:
    if (negated := operands(a, "neg")) and operands(negated[0], "sigmoid"):
        return _logarithm(apply("add", 1, a))
    log = _logarithm(a)
    return log and stable_apply("softplus", log)


def _unscaled(node: Node) -> tuple[Node, Callable[[Node], Node]]:
    """`node` without its sign and its factors that hold no variable, and how to put them back."""
    peeled: list[tuple[Node, int]] = []
    while len(peeled) < _MOST_SCALES and (args := operands(node, "neg", "mul", "div")):
        inner = int(bool(operands(node, "mul")) and "x" not in args[0].reads)
        if any("x" in arg.reads for i, arg in enumerate(args) if i != inner):
            break
        peeled.append((node, inner))
        node = args[inner]

    def scaled(core: Node) -> Node:
        for outer, inner in reversed(peeled):
            core = rebuild(outer, [core if i == inner else arg for i, arg in enumerate(outer.args)])
        return core

    return node, scaled


def _softplus(a: Node) -> Node | None:
    core, scaled = _unscaled(a)
    if not (magnitude := operands(core, "abs")):
        return None
    is_falling = apply("lt", scaled(filled(1, a.size)), 0)
    return apply("where", is_falling, apply("softplus_tail", scaled(*magnitude)), apply("softplus", a))


def _divide(top: Node, bottom: Node) -> Node | None:
    spelling = _spelling(bottom, "mul", "pow")
    if not any(isinstance(node, Scatter) or operands(node, "add", "sub", "cosh") for node in spelling):
        return None
    log_bottom = _logarithm(bottom)
    if log_bottom is None:
        found = _rescaled(bottom)
        return found and apply("div", _over_exp(top, found[0]), found[1])
    pair = operands(bottom, "add")
    for p, q in (pair, pair[::-1]) if pair else ():
        log_p, log_q = _logarithm(p), _logarithm(q)
        assert log_p is not None and log_q is not None
        share = apply("sigmoid", apply("sub", log_p, log_q))
        if top is p or top is q:
            return share if top is p else apply("sigmoid", apply("sub", log_q, log_p))
        if operands(top, "sub") == (p, q):
            return apply("tanh", apply("mul", 0.5, apply("sub", log_p, log_q)))
        is_moderate = isinstance(p, Constant) and p.values.min(initial=1) >= 1e-3  # top / p must not overflow
        if is_moderate and _is_plain(top, p, q):
            return apply("mul", apply("div", top, p), share)
    return _over_exp(top, log_bottom)


def _is_plain(top: Node, p: Node, q: Node) -> bool:
    """Whether `top`, over p + q, holds no exponential that could overflow with those."""
    return operands(top, "sub") != (q, p) and _exponential_factor(top)[1] is None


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
    if p < 0 and operands(base, "add", "cosh") and (log := _logarithm(base)):
        return apply("exp", apply("mul", p, log))
    if isinstance(base, Gather) and operands(base.source, "root", "abs"):
        power = _power(base.source, filled(p, base.source.size))
        return power and gather(power, base.index)
    core, scaled = _unscaled(base)
    if (magnitude := operands(core, "abs")) and p % 2 == 0:
        return apply("pow", scaled(*magnitude), p)
    if core is not base and p == 2 and (root := operands(core, "root")) and number_of(root[1]) == 0.5:
        return scaled(scaled(root[0]))
    if (radicand := operands(base, "sqrt")) and p >= 2:  # of unknown sign, so a NaN must stay one
        return apply("where", apply("lt", *radicand, 0), base, apply("pow", *radicand, p / 2))
    if root := operands(base, "root"):
        base, p = root[0], p * (number_of(root[1]) or 0)
    elif p % 1 == 0 or not _is_sum_of_squares(base):
        return None
    return apply("root" if p >= 0.5 and p % 1 else "pow", base, p)


def _multiply(a: Node, b: Node) -> Node | None:
    if a is b:
        return stable_apply("pow", a, filled(2, a.size))
    for one, other in ((a, b), (b, a)):  # (c·norm)·norm
        core, scaled = _unscaled(one)
        if core is other and operands(core, "root", "abs"):
            return scaled(stable_apply("mul", core, core))
    for rising, logistic in ((a, b), (b, a)):  # exp(z)·(1 / (1 + exp(z)))
        if (z := operands(rising, "exp")) and operands(logistic, "sigmoid") == (apply("neg", *z),):
            return apply("sigmoid", *z)
    return None


def _smoothed(op: str, a: Node, b: Node) -> Node | None:
    """relu(z) beside log1p(exp(−|z|)) takes maximum's slope at zero, which makes their sum smooth."""
    for ramp_side, tail_side in ((a, b), (b, a)):
        for tail in filter(None, map(_tail_of, (tail_side, *operands(tail_side, "add", "sub")))):
            ramps = {node: _ramp_of(node) for node in _spelling(ramp_side, *_LINEAR)}
            maxima = {
                node: apply("maximum", z, 0) for node, z in ramps.items() if z and _unscaled(z)[0] is tail
            }
            if maxima:
                smooth = _substitute(ramp_side, maxima, *_LINEAR)
                return apply(op, smooth, b) if ramp_side is a else apply(op, a, smooth)
    return None


def _tail_of(node: Node) -> Node | None:
    """z, if `node` is log1p(exp(−|z|)) up to scales."""
    core = _unscaled(node)[0]
    choice = operands(core, "where")  # see `_softplus`
    args = operands(choice[1] if choice else core, "softplus_tail")
    return _unscaled(*args)[0] if args else None


def _ramp_of(node: Node) -> Node | None:
    """z, if `node` is relu(z), spelled so or with `where`."""
    condition, *branches = operands(node, "where") or (node,)
    sides = operands(condition, "lt", "le")
    # where(0 < z, z, 0) and where(z < 0, 0, z): the branches are the sides, swapped.
    if sides and list(sides[::-1]) == branches and 0 in map(number_of, sides):
        return sides[number_of(sides[0]) == 0]
    return next(iter(operands(node, "relu")), None)


def _where(condition: Node, a: Node, b: Node) -> Node | None:
    """In a branch that knows the sign of z, |z| is ±z and has no kink."""
    sides = operands(condition, "lt", "le")
    if not sides or 0 not in map(number_of, sides):
        return None
    positive = apply("sub", sides[1], sides[0])
    ops = ("add", "sub", "mul", "div", "neg", "pow", "exp", "expm1", "log", "log1p", "sigmoid", "softplus")
    branches = [
        _substitute(branch, _without_kinks(z), *ops)
        for branch, z in ((a, positive), (b, apply("neg", positive)))
    ]
    return apply("where", condition, *branches)


def _without_kinks(z: Node) -> dict[Node, Node]:
    return {apply("abs", z): z, apply("softplus_tail", z): apply("softplus", apply("neg", z))}


def _substitute(root: Node, replacements: dict[Node, Node], *ops: str) -> Node:
    new = dict(replacements)
    for node in _spelling(root, *ops):
        if node not in new and isinstance(node, Apply) and node.op in ops:
            new[node] = rebuild(node, [new.get(arg, arg) for arg in node.args])
    return new.get(root, root)


_RULES: dict[str, Callable[..., Node | None]] = {
    "add": partial(_smoothed, "add"),
    "div": _divide,
    "log": _log,
    "log10": _log10,
    "log1p": _log1p,
    "mul": _multiply,
    "pow": _power,
    "softplus": _softplus,
    "sqrt": _sqrt,
    "sub": partial(_smoothed, "sub"),
    "where": _where,
}
