"""Each method and each way to write a model, solved through every interface: python -m benchmarks.wide.solves

A cell is a multiple of the time of `bn.solve` on arrays, which `benchmarks.rivals` compares with the peers.
The last size of each model is ten times the middle one.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from scipy.interpolate import CubicSpline

import batchnlp as bn
import batchnlp.jax
import batchnlp.torch
from batchnlp.problems import load
from benchmarks.evaluation import progress
from benchmarks.imported_models import cart_CasADi, fit_Pyomo, masses_CVXPY
from benchmarks.report import milliseconds, table
from benchmarks.rollout_models import predator_prey
from benchmarks.timing import Cpu, settled_time, versions

_FIRST_WINDOW, _WINDOW = 1.5, 0.1  # seconds; the first gives every kernel the use that has it compiled


def _near_the_defaults(bm: bn.BatchModel, size: int, batch: int) -> np.ndarray:
    return bm.theta[:, None] * np.random.default_rng(0).uniform(0.95, 1, (bm.npar, batch))


def _other_loads(bm: bn.BatchModel, size: int, batch: int) -> np.ndarray:
    theta, loads = np.tile(bm.theta[:, None], batch), bm.model.parameters["pd"]
    theta[loads] = _near_the_defaults(bm, size, batch)[loads]
    return theta


class Feature(NamedTuple):
    """A model of a size, the pairs of size and batch to run, and how to draw θ."""

    build: Callable[[int], Any]
    cases: list[tuple[int, int]]
    draw: Callable[[bn.BatchModel, int, int], np.ndarray] = _near_the_defaults


def _engines(count: int) -> bn.Model:
    """Share a load among engines whose fuel use is a measured curve."""
    m, knots = bn.Model(), np.linspace(0, 1, 400)
    share, price = (
        m.variable("share", count, lower=0, upper=1),
        m.parameter("price", np.linspace(1, 2, count)),
    )
    m.minimize(bn.sum(price * bn.spline(CubicSpline(knots, np.exp(2 * knots)), share)))
    m.constraint("load", share.sum() == m.parameter("load", count / 2))
    return m


def _grid(formulation: str, buses: int) -> bn.Model:
    return load(f"ac-opf:{buses}", formulation=formulation)


FEATURES = {
    "AC-OPF": Feature(partial(_grid, "ac"), [(10, 16), (100, 256), (1000, 16)]),
    "DC-OPF": Feature(partial(_grid, "dc"), [(10, 16), (100, 2048), (1000, 128)]),
    "power flow": Feature(partial(_grid, "pf"), [(10, 16), (100, 8192), (1000, 1024)], _other_loads),
    "ODE fit by scan": Feature(
        lambda steps: predator_prey(steps).model(is_constrained=False),
        [(20, 16), (200, 1024), (2000, 128)],
        lambda _, steps, batch: predator_prey(steps).samples(batch),
    ),
    "splines": Feature(_engines, [(5, 16), (50, 2048), (500, 256)]),
    "NMPC from CasADi": Feature(cart_CasADi, [(20, 16), (120, 512), (1200, 64)]),
    "MPC from CVXPY": Feature(masses_CVXPY, [(20, 16), (120, 4096), (1200, 128)]),
    "fit from Pyomo": Feature(fit_Pyomo, [(20, 16), (200, 4096), (2000, 512)]),
}


_PROBLEM_FILE = """
import pickle, pathlib
model = pickle.loads(pathlib.Path(__file__).with_suffix(".pickle").read_bytes())
"""


def _command(model: bn.Model, theta: np.ndarray, folder: Path) -> Callable[[], object]:
    """A whole `batchnlp solve` process, from a file of θ to one of solutions."""
    (folder / "problem.pickle").write_bytes(pickle.dumps(model))
    (folder / "problem.py").write_text(_PROBLEM_FILE, encoding="utf-8")
    np.save(folder / "theta.npy", theta.T)
    files = [folder / "problem.py", "--theta", folder / "theta.npy", "--out", folder / "solutions.npz"]
    return partial(
        subprocess.run, [sys.executable, "-m", "batchnlp", "solve", *files], capture_output=True, check=True
    )


def measure(name: str, size: int, batch: int, clock: Cpu) -> dict[str, str]:
    """One row, once each interface has given the same optima."""
    bm = bn.BatchModel(model := load(FEATURES[name].build(size)))
    theta = FEATURES[name].draw(bm, size, batch)
    solution, blocks = bn.solve(bm, theta), model.split("theta", theta)
    in_torch, in_jax = batchnlp.torch.Solver(model), jax.jit(batchnlp.jax.solver(model))
    tensor, array = torch.tensor(theta.T.copy()), jax.numpy.asarray(theta.T)
    interfaces = {
        "dicts": lambda: bn.solve(bm, blocks).x,
        "PyTorch": lambda: in_torch(tensor).numpy().T,
        "JAX": lambda: np.asarray(in_jax(array)).T,
    }
    plain = settled_time(clock, partial(bn.solve, bm, theta), _FIRST_WINDOW)
    row = {"model": name, "size": f"{size:,}", "B": f"{batch:,}", "method": solution.method}
    row["arrays, ms"] = milliseconds(plain)
    for label, run in interfaces.items():
        np.testing.assert_allclose(run(), solution.x, atol=1e-5, err_msg=label)
        row[label] = f"{settled_time(clock, run, _WINDOW) / plain:.2f}"
    with tempfile.TemporaryDirectory() as folder:
        row["the command, s"] = f"{clock.seconds(_command(model, theta, Path(folder))):.1f}"
    progress(row)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=FEATURES, default=list(FEATURES))
    options, clock = parser.parse_args(), Cpu()
    jax.config.update("jax_enable_x64", True)
    rows = [measure(name, *case, clock) for name in options.only for case in FEATURES[name].cases]
    print(f"{clock.describe()}. {versions('torch', 'jax')}.\n\n{table(rows)}")


if __name__ == "__main__":
    main()
