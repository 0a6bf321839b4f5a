"""Fit an epidemic's equations to the case counts of thousands of towns, with error bars."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import batchnlp as bn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--towns", type=int, default=5000)
parser.add_argument("--out", type=Path, default=Path(), help="the folder for ode-fits.png")
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)

DAYS, STEPS_A_DAY, NOISE = 60, 2, 0.01


def epidemic(unknowns):
    """The share of a town that is ill at the end of each day, by the SIR model."""
    infection, recovery, first = unknowns

    def slope(state):
        susceptible, ill = state
        cases = infection * susceptible * ill
        return bn.stack([-cases, cases - recovery * ill])

    def runge_kutta(state, _, h=1 / STEPS_A_DAY):
        k1 = slope(state)
        k2 = slope(state + h / 2 * k1)
        k3 = slope(state + h / 2 * k2)
        k4 = slope(state + h * k3)
        return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

    def day(state, _):
        state, _ = bn.scan(runge_kutta, state, length=STEPS_A_DAY)
        return state, state[1]

    return bn.scan(day, bn.stack([1 - first, first]), length=DAYS)[1]


# Each town has its own true values, and noisy counts.
random = np.random.default_rng(0)
truth = random.uniform([0.3, 0.08, 0.005], [0.5, 0.15, 0.02], (options.towns, 3)).T
simulate = bn.BatchFunction(epidemic, {"unknowns": 3})
counts = simulate(truth) + random.normal(0, NOISE, (DAYS, options.towns))

model = bn.Model()
unknowns = model.variable("unknowns", 3, lower=0, start=[0.4, 0.1, 0.01])
model.minimize(bn.sum((epidemic(unknowns) - model.parameter("counts", np.zeros(DAYS))) ** 2))
bm = bn.BatchModel(model)
fits = bn.solve(bm, {"counts": counts})
covariance = bn.covariance(bm, fits)  # (3, 3, towns)

# R₀ = infection / recovery has the variance gᵀ·covariance·g, where g is its gradient.
infection, recovery, _ = fits["unknowns"]
r0, true_r0 = infection / recovery, truth[0] / truth[1]
gradient = np.array([1 / recovery, -r0 / recovery, 0 * r0])
error = np.sqrt(np.einsum("it,ijt,jt->t", gradient, covariance, gradient))
scores = (r0 - true_r0) / error
print(f"{fits.solved.sum()} of {options.towns} solved by {fits.method}")
for width in (1, 2):
    print(
        f"The true R₀ is within ±{width} standard errors in {np.mean(abs(scores) < width):.1%} of the towns"
    )

figure = Figure(figsize=(11, 3.2), layout="constrained")
left, middle, right = figure.subplots(1, 3)
days = np.arange(1, DAYS + 1)
for town, curve in enumerate(simulate(fits.x[:, :3]).T):
    left.plot(days, counts[:, town], ".", color=f"C{town}", markersize=4)
    left.plot(days, curve, color=f"C{town}")
left.set(xlabel="day", ylabel="share that is ill", title="Three towns and their fits")
middle.errorbar(true_r0[:40], (r0 - true_r0)[:40], error[:40], fmt=".")
middle.axhline(0, color="black", linestyle="--")
middle.set(xlabel="true R₀", ylabel="estimate − truth", title="Forty error bars")
z = np.linspace(-4, 4, 41)
right.hist(scores, z, density=True)
right.plot(z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), color="black")
right.set(xlabel="(estimate − truth) / standard error", title="All towns, and the normal density")
figure.savefig(options.out / "ode-fits.png")
