"""From an `.nl` file to a model."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.problems.nl.grouping import Integers, Reals, make_plan
from batchnlp.problems.nl.names import Names, listed_names
from batchnlp.problems.nl.records import open_records
from batchnlp.problems.nl.segments import Contents
from batchnlp.problems.nl.stages import Stages


def read_nl(
    path: str | os.PathLike[str], *, parameters: str | Iterable[str] = (), relax_integers: bool = False
) -> bn.Model:
    """The model of a text or binary AMPL `.nl` file, with variables and constraints in the file's order.

    Args:
        path: The file. Blocks take their names from `.col` and `.row` files beside it, or are `x` and `c`.
        parameters: What becomes θ, in this order: fixed variables, which then leave x, and constraints,
            whose right-hand sides vary. Without name files, write `x[3]`, `c[0:10]` or `c`, counting from 0.
        relax_integers: Treat integer variables as continuous, instead of refusing the file.

    Raises:
        ValueError: The file is malformed or unsupported; the message names the place and the cause.
    """
    path = Path(path)
    try:
        header, records = open_records(str(path), path.read_bytes())
        contents = Contents(header, records, relax_integers)
        columns = Names(path, ".col", "x", header.variables, spare=header.defined_variables)
        rows = Names(path, ".row", "c", header.constraints, spare=header.objectives)
    except OSError as error:
        raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
    return _Builder(path, contents, columns, rows).build(listed_names(parameters))


class _Builder:
    """Declares the blocks of a model."""

    def __init__(self, path: Path, contents: Contents, columns: Names, rows: Names) -> None:
        self._path, self._contents, self._model = path, contents, bn.Model()
        self._names = {"b": columns, "r": rows}
        # For each variable ("b") and constraint ("r"), its row in θ or −1.
        self._theta_rows = {kind: np.full(contents.bounds[kind].shape[1], -1) for kind in "br"}

    def build(self, parameters: list[str]) -> bn.Model:
        model, contents = self._model, self._contents
        plan = make_plan(contents)
        theta = _joined([self._parameter(name) for name in parameters])
        free, fixed = (
            np.flatnonzero(test) for test in (self._theta_rows["b"] < 0, self._theta_rows["b"] >= 0)
        )
        lower, upper = contents.bounds["b"]
        variables = [
            model.variable(name, at.shape, lower=lower[at], upper=upper[at], start=contents.start[at])
            for name, at in self._names["b"].blocks(free)
        ]
        stages = Stages(plan, [(_joined(variables), free), (theta[self._theta_rows["b"][fixed]], fixed)])
        if len(contents.constraints):
            bodies = stages.compute(contents.constraints)
            for name, at in self._names["r"].blocks(np.arange(bodies.size)):
                low, high = (self._bound(side[at], at, theta) for side in contents.bounds["r"])
                model.constraint(name, bodies[at], lower=low, upper=high)
        if contents.objective is not None:
            objective = stages.compute(np.array([contents.objective]))
            (model.maximize if contents.maximize else model.minimize)(objective)
        return model

    def _bound(self, values: Reals, rows: Integers, theta: bn.Expr) -> Any:
        places = self._theta_rows["r"][rows]
        varies = (places >= 0) & np.isfinite(values)
        return bn.where(varies, theta[np.maximum(places, 0)], values) if varies.any() else values

    def _parameter(self, name: str) -> bn.Expr:
        kind, at = self._find(name)
        lower, upper = self._contents.bounds[kind][:, at]
        is_single = np.isfinite(lower) & (lower == upper)
        if kind == "b":
            self._require(is_single, kind, at, "is not fixed; give it equal lower and upper bounds")
        else:
            is_single |= np.isfinite(lower) != np.isfinite(upper)
            self._require(is_single, kind, at, "has two different bounds or none, so no one right-hand side")
        self._require(self._theta_rows[kind][at] < 0, kind, at, "is named twice")
        self._theta_rows[kind][at] = self._model.npar + np.arange(at.size).reshape(at.shape)
        return self._model.parameter(name, np.where(np.isfinite(lower), lower, upper))

    def _find(self, name: str) -> tuple[str, Integers]:
        found = [(kind, at) for kind, names in self._names.items() if (at := names.find(name)) is not None]
        if len(found) > 1:
            raise ValueError(f"{self._path}: parameter {name!r} names both variables and constraints")
        if not found:
            variables, constraints = (names.hint(name) for names in self._names.values())
            raise ValueError(
                f"{self._path}: parameter {name!r} names no variable ({variables}) "
                f"and no constraint ({constraints})"
            )
        return found[0]

    def _require(self, holds: Any, kind: str, rows: Integers, fault: str) -> None:
        if not holds.all():
            label = self._names[kind].label(int(rows.ravel()[np.argmin(holds)]))
            raise ValueError(f"{self._path}: {label} cannot become a parameter, as it {fault}")


def _joined(blocks: list[bn.Expr]) -> bn.Expr:
    return bn.concatenate([np.zeros(0), *(block.ravel() for block in blocks)])
