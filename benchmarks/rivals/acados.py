"""acados' SQP with HPIPM for a regulator with bounded controls, called from a loop in C."""

import contextlib
import ctypes
import io
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from benchmarks.peers import CACHE
from benchmarks.peers.casadi_c import GCC, target
from benchmarks.peers.casadi_graph import cached_file

WHEEL = CACHE / "acados_wheel" / "acados"
_ROOT = WHEEL / "install"
_FLAGS = (
    *("-O3", "-march=native", "-fno-math-errno", "-fPIC", "-shared", "-w"),
    *(f"-I{_ROOT}/include/{part}" for part in ("", "blasfeo/include", "hpipm/include")),
    *(f"-L{_ROOT}/lib", f"-Wl,--disable-new-dtags,-rpath,{_ROOT}/lib"),
    *("-lacados", "-lhpipm", "-lblasfeo", "-lm"),
)
# acados' Python interface takes longer to set an iterate than its solver takes to converge from it.
_LOOP = """
#include "acados_solver_plant.h"
enum {N = PLANT_N, NX = PLANT_NX, NU = PLANT_NU, DUALS = 2 * (NX + NU), STAGE = 3 * DUALS};
static const char *FIELD[] = {"x", "u", "pi", "lam", "t"};
static const int AT[] = {0, NX, NX + NU, DUALS, 2 * DUALS};

void solve_all(int count, double *initial, double *start, double *end, int *status, int *iterations) {
  static plant_solver_capsule *c;
  if (!c) plant_acados_create(c = plant_acados_create_capsule());
  for (int i = 0; i < count; i++, initial += NX, start += STAGE * (N + 1), end += STAGE * (N + 1)) {
    ocp_nlp_constraints_model_set(c->nlp_config, c->nlp_dims, c->nlp_in, 0, "lbx", initial);
    ocp_nlp_constraints_model_set(c->nlp_config, c->nlp_dims, c->nlp_in, 0, "ubx", initial);
    for (int k = 0; k <= N; k++)
      for (int f = 0; f < (k < N ? 5 : 1); f++)
        ocp_nlp_out_set(c->nlp_config, c->nlp_dims, c->nlp_out, k, FIELD[f], start + STAGE * k + AT[f]);
    status[i] = plant_acados_solve(c);
    ocp_nlp_get(c->nlp_config, c->nlp_solver, "sqp_iter", iterations + i);
    for (int k = 0; k <= N; k++)
      for (int f = 0; f < (k < N ? 5 : 1); f++)
        ocp_nlp_out_get(c->nlp_config, c->nlp_dims, c->nlp_out, k, FIELD[f], end + STAGE * k + AT[f]);
  }
}
"""


class Regulator(NamedTuple):
    """Minimise the weighted squares of states and controls, with |u| ≤ `limit` and RK4 on `rates(s, u)`."""

    rates: ca.Function
    steps: int
    dt: float
    weights: np.ndarray  # of the states and then the controls
    terminal: np.ndarray
    limit: float


class Acados:
    """An iterate has a row for each stage: its states, its controls, and then multipliers and slacks."""

    def __init__(self, problem: Regulator, **options: Any) -> None:
        if not WHEEL.exists():
            raise ModuleNotFoundError(f"no acados in {WHEEL.parent}", name="comma-deps-acados")
        key = f"{problem} {problem.rates.serialize()} {options} {_LOOP} {_FLAGS} {target()}"
        library = cached_file(key, ".so", partial(_build, problem, options))
        self._library = ctypes.CDLL(str(library), os.RTLD_DEEPBIND)  # CasADi brings another BLASFEO
        self._shape = problem.steps + 1, 6 * len(problem.weights)

    def solve(self, initial: np.ndarray, start: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """For rows of initial states: the last iterates, whether they are solved, and the iterations."""
        end = np.zeros((len(initial), *self._shape))
        status, iterations = np.zeros((2, len(initial)), np.int32)
        arrays = initial, np.zeros_like(end) if start is None else start, end, status, iterations
        self._library.solve_all(len(initial), *(array.ctypes.data_as(ctypes.c_void_p) for array in arrays))
        return end, status == 0, iterations


def _build(problem: Regulator, options: dict[str, Any], library: Path) -> None:
    os.environ["ACADOS_SOURCE_DIR"] = str(_ROOT)
    os.environ["ACADOS_PYTHON_INTERFACE_PATH"] = str(WHEEL / "acados_template")
    sys.path.append(str(WHEEL))
    from acados_template import AcadosOcp, AcadosOcpSolver

    ocp, (s, u) = AcadosOcp(), problem.rates.sx_in()
    nx, nu = s.numel(), u.numel()
    ocp.model.name, ocp.model.x, ocp.model.u, ocp.model.f_expl_expr = "plant", s, u, problem.rates(s, u)
    ocp.dims.N, cost, bounds = problem.steps, ocp.cost, ocp.constraints
    cost.Vx, cost.Vu, cost.yref = np.eye(nx + nu, nx), np.eye(nx + nu, nu, -nx), np.zeros(nx + nu)
    cost.W = np.diag(2 * problem.weights / problem.dt)  # acados halves the cost, and integrates it
    cost.Vx_e, cost.W_e, cost.yref_e = np.eye(nx), np.diag(2 * problem.terminal), np.zeros(nx)
    bounds.idxbu, bounds.x0 = np.arange(nu), np.zeros(nx)
    bounds.lbu, bounds.ubu = np.full(nu, -problem.limit), np.full(nu, problem.limit)
    fixed = {"tf": problem.steps * problem.dt, "nlp_solver_type": "SQP", "integrator_type": "ERK"}
    for name, value in (fixed | options).items():
        setattr(ocp.solver_options, name, value)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "code")
        ocp.code_export_directory = str(folder)
        with contextlib.redirect_stdout(io.StringIO()):  # it warns of CasADi's version
            AcadosOcpSolver.generate(ocp, json_file=f"{temporary}/acados.json")
        (folder / "loop.c").write_text(_LOOP, encoding="utf-8")
        sources = [folder / "loop.c", folder / "acados_solver_plant.c", *folder.glob("plant_model/*.c")]
        subprocess.run([*GCC, *sources, *_FLAGS, "-o", library], check=True)
