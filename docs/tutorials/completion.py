"""Train an AC-OPF proxy that predicts set-points, which a power flow completes to a whole solution."""

import argparse
from dataclasses import replace

import numpy as np
import torch

import batchnlp as bn
from batchnlp.problems import compact_ac_opf, load, power_flow
from batchnlp.torch import Evaluator, Solver

BATCH = 64
PENALTY = 300.0  # on violations in per unit, with the cost in per cent of the nominal one

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--problem", default="pglib:case57_ieee")
parser.add_argument("--samples", type=int, default=1024, help="to train on; a quarter as many test")
parser.add_argument("--epochs", type=int, default=100)
options = parser.parse_args()
torch.manual_seed(0)

grid = load(options.problem).grid
opf, units, buses = compact_ac_opf(grid), grid.generators, grid.buses
bm = bn.BatchModel(opf)
nominal = bn.solve(bm)

# The power flow is quickest near its default set-points, so take those of the nominal optimum.
typical = replace(
    grid.set_points, va=nominal["va"], vm=nominal["vm"], pg=nominal["pg"], vg=nominal["vm"][units.bus]
)
complete = Solver(power_flow(replace(grid, set_points=typical)), mask=True)
evaluator = Evaluator(opf)

lower = torch.tensor(np.r_[units.pmin, buses.vmin[units.bus]])
upper = torch.tensor(np.r_[units.pmax, buses.vmax[units.bus]])
share = (torch.tensor(np.r_[typical.pg, typical.vg]) - lower) / (upper - lower)
offset, loads = share.nan_to_num(0.5).logit(0.02), torch.tensor(bm.theta)
network = torch.nn.Sequential(
    torch.nn.Linear(opf.npar, 128), torch.nn.SiLU(), torch.nn.Linear(128, len(lower))
)
network.double()
for weights in network[-1].parameters():
    torch.nn.init.zeros_(weights)


def predict(theta: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """x = (va, vm, pg, qg), and whether its power flow converged."""
    pg_set, vm_set = lower.lerp(upper, (offset + network(3 * (theta - loads))).sigmoid()).chunk(2, 1)
    pd, qd = theta.chunk(2, 1)
    return complete({"pd": pd, "qd": qd, "pg_set": pg_set, "vm_set": vm_set})


def draw_loads(count: int) -> torch.Tensor:
    """All loads scale together by 0.85 to 1, and each bus by a further ±5 %."""
    overall, local = 0.85 + 0.15 * torch.rand(count, 1), 0.95 + 0.1 * torch.rand(count, opf.npar // 2)
    return loads * overall * local.repeat(1, 2)


x_lower, x_upper, c_lower, c_upper = bm.bounds()
least, most = torch.tensor(np.r_[c_lower, x_lower]), torch.tensor(np.r_[c_upper, x_upper])


def judge(x: torch.Tensor, theta: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The cost, and the violation of each constraint and bound."""
    cost, constraints = evaluator(x, theta)
    values = torch.cat([constraints, x], 1)
    return cost, (values - values.detach().clamp(least, most)).abs()


train, test = draw_loads(options.samples), draw_loads(options.samples // 4)
optimizer = torch.optim.Adam(network.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, options.epochs * len(train.split(BATCH)))
for _ in range(options.epochs):
    for theta in train[torch.randperm(len(train))].split(BATCH):
        x, converged = predict(theta)
        cost, violations = judge(x[converged], theta[converged])
        optimizer.zero_grad()
        (100 * cost / float(nominal.objective) + PENALTY * violations.sum(1)).mean().backward()
        optimizer.step()
        schedule.step()

with torch.no_grad():
    x, converged = predict(test)
    cost, violations = (part.numpy() for part in judge(x, test))
optimum = bn.solve(bm, test.numpy().T)
gap = (cost / optimum.objective - 1)[optimum.solved]
imbalance = violations[:, np.r_[opf.constraints["kcl_p"], opf.constraints["kcl_q"]]].max()
worst = violations.max(1)
print(f"{int(converged.sum())} of {len(test)} power flows converged; worst imbalance {imbalance:.0e}")
print(f"Gap to bn.solve: {gap.mean():.2%} on average, {gap.max():.2%} at worst")
print(f"Feasible at 1e-4: {np.mean(worst <= 1e-4):.0%}; worst violation {worst.max():.0e}")
