"""What a dataset's stored values show about a model whose hash is not the dataset's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from batchnlp.scorecard.rounding import allowances

if TYPE_CHECKING:
    from batchnlp.datasets import Split
    from batchnlp.evaluation.batch_model import BatchModel

_WITNESSES = 64


def contradictions(split: Split, bm: BatchModel) -> Iterator[str]:
    """Where the model contradicts what the dataset stores, judged by its defaults and some good samples."""
    model, recipe = bm.model, split.recipe
    for entry in np.flatnonzero(~np.isclose(split.constant("theta"), bm.theta, 1e-9, 0, equal_nan=True))[:1]:
        yield f"the default of {model.label('theta', entry)} differs"
    if split.name == "infeasible":
        return
    x, theta, stored = (split.read(name, slice(_WITNESSES)).T for name in ("x", "theta", "objective"))
    values = bm.evaluate(x, theta, outputs=["objective", "constraints", "objective_gradient"])
    tol = 10 * max(recipe.get("tol", 0), 1e-7)
    scale = 1 + abs(stored) + abs(values["objective_gradient"] * x).sum(axis=0)
    if (abs(values["objective"] - stored) > 1e-6 * scale).any():
        yield "the objective differs"
    if not recipe["solved"]:
        if not np.allclose(values["constraints"], split.read("constraints", slice(_WITNESSES)).T, 1e-6, 1e-9):
            yield "a constraint differs"
        return
    y, z_lower, z_upper = (split.read(name, slice(_WITNESSES)).T for name in ("y", "z_lower", "z_upper"))
    x_lower, x_upper, c_lower, c_upper = bm.bounds(theta)
    reach, errors = allowances(bm, x, theta, ())
    for kind, value, lower, upper, pull, allowed in (
        ("constraints", values["constraints"], c_lower, c_upper, y, reach),
        ("x", x, x_lower, x_upper, z_upper - z_lower, errors),
    ):
        # A limit that is tighter now is violated. One that is looser has a multiplier but is not reached.
        slack = np.where(pull > 0, upper - value, value - lower)
        idle = (slack > tol + allowed) & (abs(pull) * np.minimum(slack, 1 + abs(value)) > 100 * tol * scale)
        for row in np.argwhere(idle | (np.maximum(lower - value, value - upper) > tol + allowed))[:1, 0]:
            yield f"the {'bound on' if kind == 'x' else 'constraint'} {model.label(kind, row)} differs"
