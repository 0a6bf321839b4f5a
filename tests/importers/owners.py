"""Compare an imported model with what the library that owns it computes."""

import numpy as np
import scipy.sparse

import batchnlp as bn


def close(ours, theirs, tolerance=1e-9):
    theirs = np.asarray(theirs, float).reshape(np.shape(ours))
    size = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * size)


def jacobian(bm, x, theta):
    entries = bm.constraints_jacobian(x, theta), bm.jacobian_structure()
    return scipy.sparse.coo_array(entries, (bm.ncon, bm.nvar)).toarray()


def nearby(values, seed=0):
    return values * np.random.default_rng(seed).uniform(0.9, 1, len(values)) + 0.01


def check_casadi(model, nlp, seed=0, second_order=True):
    """Values and derivatives by x, near the start and the defaults."""
    import casadi as ca

    bm, kind = bn.BatchModel(model), type(nlp["x"])
    x, p, f, g = (kind(nlp.get(key, kind(0, 1))) for key in "xpfg")
    f, g, y = ca.sum1(f), ca.vec(g), np.random.default_rng(seed).normal(size=bm.ncon)
    lagrangian = f + ca.dot(kind(y), g) if bm.ncon else f
    outputs = [f, g, ca.gradient(f, x), ca.jacobian(g, x), ca.hessian(lagrangian, x)[0]]
    point, theta = nearby(bm.start, seed), nearby(bm.theta, seed)
    order = by_columns(model, "x")
    theirs = ca.Function("all", [x, p], outputs)(point[order], theta[by_columns(model, "theta")])
    lower = bm.lagrangian_hessian(point, theta, y=y), bm.hessian_structure()
    hessian = scipy.sparse.coo_array(lower, (bm.nvar, bm.nvar)).toarray()
    ours = [
        bm.objective(point, theta),
        bm.constraints(point, theta),
        bm.objective_gradient(point, theta)[order],
        jacobian(bm, point, theta)[:, order],
        (hessian + hessian.T - np.diag(np.diag(hessian)))[np.ix_(order, order)],
    ]
    for value, expected in zip(ours, theirs if second_order else theirs[:-1], strict=False):
        close(value, expected.full())


def by_columns(model, kind):
    """The rows of our vector in CasADi's order."""
    blocks = model.split(kind, np.arange(model.nvar if kind == "x" else model.npar)).values()
    return np.concatenate([np.zeros(0, int), *(np.ravel(block, "F") for block in blocks)])


def pyomo_members(source, model, kind):
    """The member of `source` for each row of x, θ or the constraints, found by name and subscript."""
    import pyomo.environ as pyo

    def key(member):
        names, subscript = [], ()
        while member is not source:
            index = member.index()
            own = index if isinstance(index, tuple) else (index,)
            subscript = (own if member.parent_component().is_indexed() else ()) + subscript
            names.insert(0, member.parent_component().local_name)
            member = member.parent_block()
        return ".".join(names), subscript[0] if len(subscript) == 1 else subscript

    ctype = {"x": pyo.Var, "theta": pyo.Param, "constraints": pyo.Constraint}[kind]
    components = source.component_objects(ctype)
    members = {key(m): m for c in components if getattr(c, "mutable", True) for m in c.values()}
    subscripts = model.subscripts(kind)
    return [members[name, at] for name in model.shapes(kind) for at in subscripts.get(name, [()])]


def check_pyomo(model, source, seed=0, most_rows=200):
    """Values, bounds and first derivatives near the start and the defaults, to which `source` is moved."""
    import pyomo.environ as pyo
    from pyomo.core.expr.calculus.derivatives import differentiate

    bm = bn.BatchModel(model)
    variables, parameters, rows = (pyomo_members(source, model, k) for k in ("x", "theta", "constraints"))
    free = np.flatnonzero([not variable.fixed for variable in variables])
    x, theta = bm.start.copy(), nearby(bm.theta, seed)
    x[free] = nearby(x[free], seed)
    for variable, value in zip(variables, x, strict=True):
        variable.set_value(float(value), skip_validation=True)
    for parameter, value in zip(parameters, theta, strict=True):
        parameter.parent_component().domain = pyo.Reals
        parameter.set_value(float(value))

    def slopes(expression):
        return differentiate(expression, wrt_list=[variables[i] for i in free])

    close(bm.constraints(x, theta), [pyo.value(row.body) for row in rows])
    *_, lower, upper = bm.bounds(theta)
    close(lower, [-np.inf if row.lb is None else row.lb for row in rows])
    close(upper, [np.inf if row.ub is None else row.ub for row in rows])
    if 0 < len(rows) <= most_rows:
        close(jacobian(bm, x, theta)[:, free], [slopes(row.body) for row in rows])
    for objective in source.component_data_objects(pyo.Objective, active=True):
        close(bm.objective(x, theta), pyo.value(objective))
        close(bm.objective_gradient(x, theta)[free], slopes(objective.expr))
