"""`bn.scan` beside compiled CasADi, `jax.lax.scan` and Ipopt, and the waits for a loop's first results."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import casadi as ca
import jax
import jax.numpy as jnp
import numpy as np

import batchnlp as bn
from benchmarks.irregular import Irregular, first_results
from benchmarks.peers.casadi_c import library_of
from benchmarks.peers.casadi_peer import mapped
from benchmarks.peers.casadi_solvers import compiled_solvers
from benchmarks.report import milliseconds, table
from benchmarks.rivals.nlp_peers import one_by_one
from benchmarks.rivals.race import TOL, Peer, Race, Solver, run_race
from benchmarks.rollout_models import Rollout, predator_prey, python_loop, quadrotor
from benchmarks.steps import ROOT
from benchmarks.timing import CORES, Cpu, CpuTime, settled_time, versions

Run = Callable[[], object]

WINDOW = 0.1  # seconds
LONGEST_FLAT = 12_000  # instructions
CALLS = ("objective", "objective_gradient", "constraints_jacobian")
FIRST_FIT = """
import batchnlp as bn
from benchmarks.rollout_models import predator_prey
fit = predator_prey(200)
assert bn.solve(bn.BatchModel(fit.model(is_constrained=False)), fit.samples(1)).solved.all()
"""


def casadi_problem(rollout: Rollout) -> dict[str, ca.MX]:
    """The step as SX, in CasADi's own loop."""
    (rows, width), size, seen = rollout.inputs.shape, len(rollout.first), rollout.observed
    s, u = ca.SX.sym("s", size), ca.SX.sym("u", width)
    later = ca.cse(ca.vertcat(*rollout.advance(ca, ca.vertsplit(s), ca.vertsplit(u))))
    x, p = ca.MX.sym("x", rows * width), ca.MX.sym("p", size + rollout.steps * seen)
    inputs = ca.repmat(x.reshape((width, rows)), 1, rollout.steps // rows)
    path = ca.Function("step", [s, u], [later]).mapaccum(rollout.steps)(p[:size], inputs)
    return {"x": x, "p": p, "f": ca.sumsqr(ca.vec(path[:seen, :]) - p[size:]), "g": path[:, -1]}


def casadi_runs(
    rollout: Rollout, call: str, x: np.ndarray, theta: np.ndarray, ours: np.ndarray
) -> Iterator[Run]:
    """As a loop and, if that is short enough to compile, written out."""
    problem = casadi_problem(rollout)
    result = {
        "objective": lambda: problem["f"],
        "objective_gradient": lambda: ca.gradient(problem["f"], problem["x"]),
        "constraints_jacobian": lambda: ca.jacobian(problem["g"], problem["x"]).T,
    }[call]()
    loop = ca.Function(call, [problem["x"], problem["p"]], [ca.vec(result)])
    forms = [loop]
    if rollout.steps * len(rollout.first) <= 400 and (flat := loop.expand()).n_instructions() <= LONGEST_FLAT:
        forms.append(flat)
    for function in forms:
        arrays = [x.T.copy(), theta.T.copy(), np.empty((x.shape[1], function.nnz_out()))]
        run = mapped("CasADi", ca.external(call, str(library_of(function, True))), arrays, CORES).run
        run()
        np.testing.assert_allclose(arrays[-1].sum(1), np.atleast_2d(ours).sum(0), rtol=1e-8)
        yield run


def jax_run(rollout: Rollout, call: str, x: np.ndarray, theta: np.ndarray, ours: np.ndarray) -> Run:
    size = len(rollout.first)

    def path(x: Any, theta: Any) -> Any:
        return rollout.path(jnp, jax.lax.scan, theta[:size], x.reshape(rollout.inputs.shape))

    def objective(x: Any, theta: Any) -> Any:
        return jnp.sum((path(x, theta)[:, : rollout.observed].ravel() - theta[size:]) ** 2)

    jacobian = (jax.jacfwd if len(x) <= 2 * size else jax.jacrev)(lambda x, theta: path(x, theta)[-1])
    one = dict(zip(CALLS, (objective, jax.grad(objective), jacobian), strict=True))[call]
    run = partial(jax.jit(jax.vmap(one, -1, -1)), jnp.asarray(x), jnp.asarray(theta))
    np.testing.assert_allclose(run().reshape(-1, x.shape[1]).sum(0), np.atleast_2d(ours).sum(0), rtol=1e-8)
    return lambda: run().block_until_ready()


def evaluations(name: str, rollout: Rollout, count: int, clock: Cpu) -> Iterator[dict[str, str]]:
    bm, theta = bn.BatchModel(rollout.model()), rollout.samples(count)
    x = np.repeat(bm.start[:, None], count, 1)
    for call in CALLS:
        out = getattr(bm, call)(x, theta)
        ours = settled_time(clock, partial(getattr(bm, call), x, theta, out=out), WINDOW)
        peers = {
            "CasADi": min(map(clock.median, casadi_runs(rollout, call, x, theta, out))),
            "JAX": clock.median(jax_run(rollout, call, x, theta, out)),
        }
        row = {"model": name, "steps": str(rollout.steps), "B": str(count), "call": call}
        row |= {"ours": milliseconds(ours), **{peer: milliseconds(time) for peer, time in peers.items()}}
        yield row | {"ratio to the best": f"{min(peers.values()) / ours:.1f}"}


def ipopt(rollout: Rollout, theta: np.ndarray) -> Solver:
    problem = casadi_problem(rollout)
    del problem["g"]
    solver = compiled_solvers("ipopt", problem, show_eval_warnings=False)(tol=TOL, print_level=0, sb="yes")
    instances = ({"x0": rollout.inputs.ravel(), "p": column} for column in theta.T)
    return one_by_one(solver, instances, lambda found: found["x"].full().ravel())


def solves(steps: int, count: int, clock: Cpu) -> Iterator[dict[str, str]]:
    fit = predator_prey(steps)
    bm, theta = bn.BatchModel(fit.model(is_constrained=False)), fit.samples(count)
    for method in ("least-squares", "interior-point"):
        peers = [Peer("Ipopt", partial(ipopt, fit, theta[:, :16]))]
        race = Race(partial(bn.solve, bm, theta, method=method), lambda sol: (sol, sol.x.T), 1e-4, peers)
        _, ours, (peer,) = run_race(race, clock, WINDOW, has_every_peer=True)
        row = {"steps": str(steps), "B": str(count), "method": method, "ours": f"{ours.rate:,.0f}"}
        yield row | {"Ipopt": peer.fault or f"{peer.rate:,.0f}", "ratio": f"{ours.rate / peer.rate:.1f}"}


def first_fit() -> float:
    """The seconds of a new process."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"BATCHNLP_CACHE_DIR": empty}
        command = [sys.executable, "-c", FIRST_FIT]
        return Cpu().seconds(partial(subprocess.run, command, check=True, env=environment, cwd=ROOT))


def waits(clock: Cpu) -> Iterator[dict[str, str]]:
    def first(call: str, rollout: Rollout, scan: Callable[..., Any] = bn.scan) -> float:
        duals = {"y": np.ones(len(rollout.first))} if call == "lagrangian_hessian" else {}
        x = rollout.inputs.ravel()
        return clock.seconds(lambda: getattr(bn.BatchModel(rollout.model(scan)), call)(x, **duals))

    seconds = {
        "a new process with an empty cache, to a fit through 200 steps": first_fit(),
        "a gradient through 200 steps": first("objective_gradient", predator_prey(200)),
        "a gradient through 20,000 steps": first("objective_gradient", predator_prey(20_000)),
        "the Jacobian of 200 quadrotor steps": first("constraints_jacobian", quadrotor(200)),
        "the Hessian of 20 quadrotor steps in a Python loop": first(
            "lagrangian_hessian", quadrotor(20), python_loop
        ),
        "the same for 60 steps": first("lagrangian_hessian", quadrotor(60), python_loop),
        "all derivatives of 3,000 unlike terms in a Python loop": clock.seconds(
            partial(first_results, Irregular(3000).model)
        ),
    }
    return ({"from writing the model to": wait, "seconds": f"{time:.2f}"} for wait, time in seconds.items())


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the three tables. The first run also compiles CasADi's C, which is then kept."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rollouts", description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, on a busy machine")
    clock = CpuTime() if parser.parse_args(arguments).cpu_time else Cpu()
    jax.config.update("jax_enable_x64", True)
    bn.BatchModel(predator_prey(2).model()).objective(np.ones(4))  # the kernels that all models share
    print(
        f"float64 on {clock.describe()}. {versions('casadi', 'jax')}.\n\n{table([*waits(clock)])}\n",
        flush=True,
    )
    models = [
        ("predator and prey", predator_prey(40), 4096),
        ("predator and prey", predator_prey(1000), 256),
        ("quadrotor", quadrotor(25), 1024),
        ("quadrotor", quadrotor(200), 64),
    ]
    rows = [row for model in models for row in evaluations(*model, clock)]
    print(f"Evaluation, in milliseconds.\n\n{table(rows)}\n", flush=True)
    rows = [row for size in ((40, 2048), (500, 256)) for row in solves(*size, clock)]
    print("Fits of four rates, solved a second. Ipopt's rate on one thread is multiplied by the cores.\n")
    print(table(rows))


if __name__ == "__main__":
    main()
