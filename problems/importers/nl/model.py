"""From an `.nl` file to a model."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import batchnlp as bn
from batchnlp.modelling.model import Former
from batchnlp.problems.importers.grouping import Integers, Reals, group_terms
from batchnlp.problems.importers.nl.names import Names, listed_names
from batchnlp.problems.importers.nl.records import open_records
from batchnlp.problems.importers.nl.segments import Contents
from batchnlp.problems.importers.stages import Stages, joined


def read_nl(
    path: str | os.PathLike[str],
    *,
    parameters: str | Iterable[str] = (),
    relax_integers: bool = False,
    file_order: bool = False,
) -> bn.Model:
    """The model of a text or binary AMPL `.nl` file.

    Args:
        path: The file. Blocks take their names from `.col` and `.row` files beside it, or are `x` and `c`.
            A family of names is one block, in the order of its subscripts.
        parameters: What becomes θ, in this order: fixed variables, which then leave x, and constraints,
            whose right-hand sides vary. Without name files, write `x[3]`, `c[0:10]` or `c`, counting from 0.
        relax_integers: Treat integer variables as continuous, instead of refusing the file.
        file_order: Keep the file's order even with names, so that a family may come as `x`, `x#2` and so on.

    Raises:
        ValueError: The file is malformed or unsupported; the message names the place and the cause.
    """
    path = Path(path)
    try:
        data = path.read_bytes()
        header, records = open_records(str(path), data)
        contents = Contents(header, records, relax_integers)
        columns = Names(path, ".col", "x", header.variables, spare=header.defined_variables)
        rows = Names(path, ".row", "c", header.constraints, spare=header.objectives)
    except OSError as error:
        raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
    listed, unsorted = listed_names(parameters), (columns.in_file_order(), rows.in_file_order())
    builder = _Builder(path, contents, *(unsorted if file_order else (columns, rows)))
    model = builder.build(listed)
    if columns.are_given or rows.are_given:
        model.order = "file" if file_order else "subscripts"
    if model.order == "subscripts":
        source = _Source(path, data, relax_integers, unsorted, listed)
        model.recall_former = partial(_in_file_order, source, builder.order, _extent(model))
    return model


class _Source(NamedTuple):
    """What a model was read from. The file itself may have been written again since."""

    path: Path
    data: bytes
    relax_integers: bool
    names: tuple[Names, Names]
    parameters: list[str]


def _extent(model: bn.Model) -> list[int]:
    return [len(model.parts(stack)) for stack in ("objective", "constraints", "start", "theta")]


def _in_file_order(
    source: _Source, order: dict[str, Integers], extent: list[int], model: bn.Model
) -> Former | None:
    if _extent(model) != extent:  # what was added to it would mean something else there
        return None
    contents = Contents(*open_records(str(source.path), source.data), source.relax_integers)
    builder = _Builder(source.path, contents, *source.names)
    former = builder.build(source.parameters)
    former.order, rows = "file", {}
    for vector, places in builder.order.items():
        ascending = np.argsort(places)
        rows[vector] = ascending[np.searchsorted(places, order[vector], sorter=ascending)]
    note = (
        f"The stored data has the order of {source.path.name}, not that of the subscripts, "
        "so the x and θ given with it are read as with file_order=True."
    )
    return Former(former, rows["x"], rows["theta"], rows["constraints"], (note,))


class _Builder:
    """Declares the blocks of a model."""

    def __init__(self, path: Path, contents: Contents, columns: Names, rows: Names) -> None:
        self._path, self._contents, self._model = path, contents, bn.Model()
        self._names = {"b": columns, "r": rows}
        # For each variable ("b") and constraint ("r"), its row in θ or −1.
        self._theta_rows = {kind: np.full(contents.bounds[kind].shape[1], -1) for kind in "br"}
        # For each row of x, θ and the constraints, its place in the file.
        self.order: dict[str, Integers] = {}

    def build(self, parameters: list[str]) -> bn.Model:
        model, contents, tape = self._model, self._contents, self._contents.tape
        grouping = group_terms(tape)
        theta = joined([self._parameter(name) for name in parameters])
        taken = np.concatenate(list(self._theta_rows.values()))
        self.order["theta"] = np.argsort(taken)[len(taken) - model.npar :]
        free, fixed = (
            np.flatnonzero(test) for test in (self._theta_rows["b"] < 0, self._theta_rows["b"] >= 0)
        )
        lower, upper = contents.bounds["b"]
        variables = [
            model.variable(name, at.shape, lower=lower[at], upper=upper[at], start=contents.start[at])
            for name, at in self._blocks("b", free)
        ]
        inputs = [(joined(variables), self.order["x"]), (theta[self._theta_rows["b"][fixed]], fixed)]
        stages = Stages(grouping, inputs)
        if blocks := self._blocks("r", np.arange(len(tape.constraints))):
            bodies = stages.compute(np.array(tape.constraints, np.int64))
            for name, at in blocks:
                low, high = (self._bound(side[at], at, theta) for side in contents.bounds["r"])
                model.constraint(name, bodies[at], lower=low, upper=high)
        if tape.objective is not None:
            objective = stages.compute(np.array([tape.objective]))
            (model.maximize if contents.maximize else model.minimize)(objective)
        return model

    def _blocks(self, kind: str, rows: Integers) -> list[tuple[str, Integers]]:
        blocks = self._names[kind].blocks(rows)
        vector = "x" if kind == "b" else "constraints"
        self.order[vector] = np.concatenate([rows[:0], *(at.ravel() for _, at in blocks)])
        self._name_entries(vector, kind, blocks)
        return blocks

    def _name_entries(self, vector: str, kind: str, blocks: list[tuple[str, Integers]]) -> None:
        subscripts = {name: found for name, at in blocks if (found := self._names[kind].subscripts(at))}
        if subscripts:
            self._model.name_entries(vector, subscripts)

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
        self._name_entries("theta", kind, [(name, at)])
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
