"""Train an AC-OPF proxy with an augmented Lagrangian, score it, and warm-start the solver with it."""

import argparse
import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import batchnlp as bn
from batchnlp.problems import load
from batchnlp.torch import Evaluator

BATCH = 64
RHO = 300.0  # the weight of the penalty, with the cost in per cent of the nominal one
DUAL_STEP = 0.1  # the share of the full multiplier update that each visit of an instance takes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--problem", default="pglib:case118_ieee")
parser.add_argument("--samples", type=int, default=4096, help="to train on; an eighth as many test")
parser.add_argument("--epochs", type=int, default=150)
parser.add_argument("--out", type=Path, default=Path(), help="the folder for the predictions and ac-opf.png")
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)

model = load(options.problem)
bm = bn.BatchModel(model)
nominal = bn.solve(bm)  # the only solve that training sees


def tensor(*parts: np.ndarray) -> torch.Tensor:
    return torch.tensor(np.concatenate(parts), dtype=torch.float32)


def draw_loads(count: int) -> torch.Tensor:
    """All loads scale together by 0.85 to 1.1, and each bus by a further ±5 %."""
    overall, local = 0.85 + 0.25 * torch.rand(count, 1), 0.95 + 0.1 * torch.rand(count, model.npar // 2)
    return tensor(bm.theta) * overall * local.repeat(1, 2)


train, test = draw_loads(options.samples), draw_loads(options.samples // 8)
x_lower, x_upper, c_lower, c_upper = bm.bounds()
lower, upper = tensor(c_lower, x_lower), tensor(c_upper, x_upper)

# A small change of an angle moves much power. (JᵀJ + I)^-½ shrinks the steps in such stiff directions.
J = bm.jacobian_csr(bm.constraints_jacobian(nominal.x)).toarray()[c_lower == c_upper]
stiffness, directions = np.linalg.eigh(J.T @ J + np.eye(model.nvar))
scaling = tensor(directions / np.sqrt(stiffness) @ directions.T)
network = torch.nn.Sequential(
    torch.nn.Linear(model.npar, 128),
    torch.nn.SiLU(),
    torch.nn.Linear(128, 128),
    torch.nn.SiLU(),
    torch.nn.Linear(128, model.nvar),
)
for weights in network[-1].parameters():
    torch.nn.init.zeros_(weights)  # start at the nominal optimum


def predict(theta: torch.Tensor) -> torch.Tensor:
    return tensor(nominal.x) + network(3 * (theta - tensor(bm.theta))) @ scaling


# Each training instance has its own multipliers, for the constraints and for the bounds.
unit = float(nominal.objective) / 100
multipliers = tensor(nominal.y, nominal.z_upper - nominal.z_lower).repeat(len(train), 1) / unit
evaluator = Evaluator(model)
optimizer = torch.optim.Adam(network.parameters())
steps = options.epochs * len(train.split(BATCH))
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps, pct_start=0.1)
worst = []
for _ in range(options.epochs):
    for rows in torch.randperm(len(train)).split(BATCH):
        x = predict(train[rows])
        cost, constraints = evaluator(x, train[rows])
        shifted = torch.cat([constraints, x], 1) + multipliers[rows] / RHO
        excess = shifted - shifted.detach().clamp(lower, upper)
        optimizer.zero_grad()
        (cost / unit + RHO / 2 * excess.square().sum(1)).mean().backward()
        optimizer.step()
        schedule.step()
        multipliers[rows] = multipliers[rows].lerp(RHO * excess.detach(), DUAL_STEP)
    blocks = evaluator.violations(predict(test), test)
    worst.append({name: blocks[name].amax(1).mean().item() for name in ("kcl_p", "kcl_q", "ohm_pf")})

x, theta = predict(test).detach().numpy(), test.numpy()
cold = bn.solve(bm, theta.T)
files = {"x": x, "theta": theta, "reference": np.where(cold.solved, cold.objective, np.nan)}
command = [sys.executable, "-m", "batchnlp", "eval", options.problem, "--tol", "1e-2"]
for name, array in files.items():
    np.save(options.out / f"{name}.npy", array)
    command += [f"--{name}", str(options.out / f"{name}.npy")]
subprocess.run(command, check=True)

# A Solution as the start brings its multipliers along, which an interior-point method needs to start warm.
solutions = {
    "flat start": cold,
    "prediction": bn.solve(bm, theta.T, x0=x.T),
    "nominal solution": bn.solve(bm, theta.T, x0=nominal),
    "prediction, nominal multipliers": bn.solve(bm, theta.T, x0=dataclasses.replace(nominal, x=x.T)),
}
for name, solution in solutions.items():
    print(f"{name}: {solution.solved.sum()} of {len(x)} solved, {solution.iterations.mean():.1f} iterations")

figure = Figure(figsize=(9, 3.2), layout="constrained")
left, right = figure.subplots(1, 2)
for name in worst[0]:
    left.semilogy(range(1, options.epochs + 1), [epoch[name] for epoch in worst], label=name)
left.set(xlabel="epoch", ylabel="worst violation, test mean (p.u.)")
left.legend()
right.boxplot([solution.iterations for solution in solutions.values()])
right.set_xticklabels([name.replace(" ", "\n") for name in solutions])
right.set(ylabel="iterations of bn.solve", ylim=(0, None))
figure.savefig(options.out / "ac-opf.png")
