"""What `solve --x` starts from: the points of a file or of a dataset's split, with any multipliers there."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from batchnlp.datasets.reading import locate_split
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.modelling.model import Model
from batchnlp.scorecard.inputs import Inputs, open_inputs
from batchnlp.solver import Start
from batchnlp.tables import Table, locate
from batchnlp.tables.layout import listing
from batchnlp.tables.marks import Mark, contents_of
from batchnlp.tables.multipliers import multiplier_names, open_multipliers


@dataclass(frozen=True)
class _Results:
    """A start that resumes as a `Solution` does, also where it is not finite."""

    start: Start

    def as_start(self, model: Model) -> Start:
        return self.start


def open_start(
    stack: ExitStack, bm: BatchModel, x: str | None, theta: str | None
) -> tuple[Inputs, np.ndarray | _Results]:
    """The inputs, and an `x0` with a batch axis."""
    remarks = []
    if x and locate(x)[1] in ("", "x") and (split := locate_split(locate(x)[0])) is not None:
        try:
            start = split.as_start(bm.model)
        except ValueError:
            if not locate(x)[0].is_file():  # one of its files may still hold a point for this model
                raise
        else:
            if not len(split):
                raise ValueError(f"the {split.name} split of {split.folder} is empty")
            inputs = open_inputs(stack, bm, np.asarray(start.x), theta)
            remarks = [f"Started from the {split.name} split of {split.folder}."]
            return replace(inputs, remarks=remarks), _results(vars(start), inputs.count)

    inputs = open_inputs(stack, bm, x or bm.start, theta)
    points, multipliers = inputs.x.read(0, inputs.x.count).T, {}
    if not x and inputs.theta and bm.start_varies:
        points = bm.start_at(inputs.theta.read(0, inputs.count).T)
    if x and isinstance(inputs.x, Table) and (names := multiplier_names(inputs.x, bm.model)):
        try:
            multipliers = _read_multipliers(stack, inputs.x, names, bm.model)
            remarks = [f"Started from the multipliers {listing(names)} too."]
        except ValueError as error:
            remarks = [f"The multipliers are not used: {error}."]
    if not multipliers:
        return replace(inputs, remarks=remarks), _for_all(points, inputs.count)
    return replace(inputs, remarks=remarks), _results({"x": points, **multipliers}, inputs.count)


def _read_multipliers(
    stack: ExitStack, points: Table, names: list[str], model: Model
) -> dict[str, np.ndarray]:
    file = locate(points.source)[0]
    if model.order == "subscripts" and contents_of(file).mark is not Mark.BY_SUBSCRIPT:
        raise ValueError(
            f"{file} does not say whether they are in the order of the .nl file or of the subscripts"
        )
    tables = {name: open_multipliers(stack, points, name, model) for name in names}
    return {name: table.read(0, table.count).T for name, table in tables.items()}


def _results(vectors: dict[str, np.ndarray | None], count: int) -> _Results:
    return _Results(Start(**{name: _for_all(v, count) for name, v in vectors.items() if v is not None}))


def _for_all(columns: np.ndarray, count: int) -> np.ndarray:
    return np.broadcast_to(columns, (len(columns), count))
