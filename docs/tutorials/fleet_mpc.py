"""Steer a fleet of cars by model predictive control, with a fixed budget of iterations in each period."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import batchnlp as bn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cars", type=int, default=100)
parser.add_argument("--horizon", type=int, default=20, help="the periods that a plan looks ahead")
parser.add_argument("--periods", type=int, default=50)
parser.add_argument("--budgets", type=int, nargs="+", default=[1, 2, 3, 5, 8])
parser.add_argument("--out", type=Path, default=Path(), help="the folder for fleet-mpc.png")
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)

PERIOD = 0.2  # s
RADIUS = 1.5  # m, of the island at the origin
LIMITS = np.array([1.5, 1.0])  # of the acceleration in m/s², and of the curvature in 1/m
SPEED = 1.5  # m/s, for cruising
GUSTS = np.array([[0.003], [0.003], [0.01], [0.01]])  # the deviation that each period adds to the state


def advance(state, control):
    """It serves the model, with a column for each period, and the simulation, with a column for each car."""
    (east, north, heading, speed), (acceleration, curvature) = state, control
    distance = PERIOD * (speed + PERIOD * acceleration / 2)
    course = heading + curvature * distance / 2
    moved = east + distance * np.cos(course), north + distance * np.sin(course)
    return np.stack([*moved, heading + curvature * distance, speed + PERIOD * acceleration])


m = bn.Model()
measured, lane = m.parameter("measured", default=[-7.0, 1.0, 0.0, SPEED]), m.parameter("lane", default=1.0)
states = m.variable("states", (options.horizon, 4), start=measured)
controls = m.variable("controls", (options.horizon, 2), lower=-LIMITS, upper=LIMITS)
intrusion = m.variable("intrusion", options.horizon, lower=0)  # so that no gust makes a plan infeasible
before = np.vstack([measured, states[:-1]])
m.constraint("dynamics", states == advance(before.T, controls.T).T)
m.constraint("island", bn.norm(states[:, :2], axis=1) + intrusion >= RADIUS)
_, north, heading, speed = states.T
m.minimize(bn.sum((north - lane) ** 2 + heading**2 + 2 * (speed - SPEED) ** 2 + 50 * intrusion))
m.minimize(bn.sum(controls**2))
bm = bn.BatchModel(m)


def shifted(plan: bn.Solution) -> bn.Start:
    """The plan and its multipliers one period on. The new last period holds the last control."""
    later = np.minimum(np.arange(options.horizon) + 1, options.horizon - 1)
    x, y, z_lower, z_upper = (
        {name: block[later] for name, block in plan.blocks(field).items()}
        for field in ("x", "y", "z_lower", "z_upper")
    )
    x["states"][-1] = advance(plan["states"][-1], plan["controls"][-1])
    return bn.Start(x, y, z_lower, z_upper)


def drive(next_start, budget):
    """The positions, (periods, 2, cars). Every run has the same cars and the same gusts."""
    rng = np.random.default_rng(0)
    lanes = rng.choice([-1, 1], options.cars) * rng.uniform(0.3, 2, options.cars)
    state = rng.uniform([-8, -0.2, -0.3, 1], [-6, 0.2, 0.3, 2], (options.cars, 4)).T
    state[1] += lanes
    plan = bn.solve(bm, {"measured": state, "lane": lanes})  # there is time to converge before setting off
    positions = []
    for _ in range(options.periods):
        state = advance(state, plan["controls"][0]) + rng.normal(0, GUSTS, state.shape)
        plan = bn.solve(bm, {"measured": state, "lane": lanes}, next_start(plan), max_iter=budget)
        positions.append(state[:2])
    return np.array(positions)


starts = {"cold": lambda plan: None, "last plan": lambda plan: plan, "last plan, shifted": shifted}
converged = drive(shifted, 1000)
runs = {name: [drive(start, budget) for budget in options.budgets] for name, start in starts.items()}
errors = {name: np.linalg.norm(paths - converged, axis=2).mean(axis=(1, 2)) for name, paths in runs.items()}

print("The mean distance in metres from where converged plans lead")
print(f"{'Iterations in a period':24}", *(f"{budget:8}" for budget in options.budgets))
for name, row in errors.items():
    print(f"{name:24}", *(f"{error:8.0e}" for error in row))

figure = Figure(figsize=(10, 3.2), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=[2, 1])
paths = runs["last plan, shifted"][0]
left.plot(paths[:, 0], paths[:, 1], color="C2", linewidth=0.5, alpha=0.5)
left.add_patch(Circle((0, 0), RADIUS, color="0.8"))
left.set(xlabel="east (m)", ylabel="north (m)", aspect="equal")
left.set_title(f"{options.cars} cars from the shifted plan, with max_iter={options.budgets[0]}")
for name, row in errors.items():
    right.semilogy(options.budgets, row, "o-", label=name)
right.set(xlabel="iterations in a period", ylabel="distance from the converged path (m)")
right.legend(fontsize="small")
figure.savefig(options.out / "fleet-mpc.png")
