"""Train a network on the DC3 problem from its objective and violations alone, and score it."""

import argparse
from pathlib import Path

import numpy as np
import scipy.linalg
import torch
from matplotlib.figure import Figure

import batchnlp as bn
from batchnlp.problems import dc3_samples, load
from batchnlp.torch import Evaluator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=100, help="the number of variables")
parser.add_argument("--epochs", type=int, default=400)
parser.add_argument("--out", type=Path, default=Path(), help="the folder for dc3.png")
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)

model = load(f"dc3:{options.size}")
bm = bn.BatchModel(model)
samples = torch.tensor(dc3_samples(options.size).T)
train, test = samples[:8334], samples[9167:]

# The equalities are A·y = θ, so y = A⁺·θ + N·z meets them for any z if N spans the null space of A.
A = bm.jacobian_csr(bm.constraints_jacobian(bm.start)).toarray()[model.constraints["equalities"]]
inverse, null_space = torch.tensor(np.linalg.pinv(A)), torch.tensor(scipy.linalg.null_space(A))
network = torch.nn.Sequential(
    torch.nn.Linear(model.npar, 200),
    torch.nn.SiLU(),
    torch.nn.Linear(200, 200),
    torch.nn.SiLU(),
    torch.nn.Linear(200, null_space.shape[1]),
)


def predict(theta: torch.Tensor) -> torch.Tensor:
    return theta @ inverse.T + network(theta.float()).double() @ null_space.T


evaluator = Evaluator(model, outputs=("objective", "constraint_violations"))
optimizer = torch.optim.Adam(network.parameters(), 3e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs)
objectives = []
for _ in range(options.epochs):
    for theta in train[torch.randperm(len(train))].split(200):
        objective, violations = evaluator(predict(theta), theta)
        optimizer.zero_grad()
        (objective + 5 * violations.sum(1)).mean().backward()
        optimizer.step()
    schedule.step()
    objectives.append(evaluator(predict(test), test)[0].mean().item())

# Only the score uses a solver.
x, theta = predict(test).detach().numpy().T, test.numpy().T
optimum = bn.solve(bm, theta).objective
report = bn.score(bm, x, theta, reference=optimum, tol=1e-4)
print(report)
print(f"Mean objective {objectives[-1]:.4f}, optimum {optimum.mean():.4f}")

figure = Figure(figsize=(9, 3.2), layout="constrained")
left, right = figure.subplots(1, 2)
left.plot(range(1, options.epochs + 1), objectives, label="network")
left.axhline(optimum.mean(), color="black", linestyle="--", label="optimum")
left.set(xlabel="epoch", ylabel="mean test objective")
left.legend()
right.hist(100 * (bm.objective(x, theta) - optimum) / np.abs(optimum), 40)
right.set(xlabel="gap to the optimum (%)", ylabel="test instances")
figure.savefig(options.out / "dc3.png")
