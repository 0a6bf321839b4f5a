"""θ from a file, which may be a dataset's own, or hold it in the shorter form of the problem's field."""

import os
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from rich.progress import Progress

from batchnlp.datasets.conventions import conventions_of
from batchnlp.datasets.layout import SPLITS
from batchnlp.datasets.orders import open_vector
from batchnlp.datasets.reading import Split, locate_split
from batchnlp.modelling.model import Model
from batchnlp.tables import Layout, Table, Vectors, layout_of, locate, open_source
from batchnlp.tables.reading import holds_arrays

_PIECE_VALUES = 2**20


def open_theta(
    stack: ExitStack, source: Vectors, model: Model, defaults: np.ndarray, progress: Progress | None = None
) -> Table:
    """The table of an array, a dict of blocks, a file, or a dataset's split such as `DIR/test`."""
    layout = layout_of(model, "theta", defaults)
    if not isinstance(source, str | os.PathLike):
        return open_vector(stack, source, model, layout, progress)
    path, member = locate(source)
    if path.name in SPLITS and path.parent.is_dir():
        source = path = Split(path.parent, path.name).file_of("theta")
    if not holds_arrays(path):
        return open_vector(stack, source, model, layout, progress)

    conventions, split = conventions_of(model), locate_split(path, "theta")
    theirs = () if split is None else split.recipe["blocks"]["parameters"]
    if varied := [name for name in conventions.constants if name in theirs]:
        raise ValueError(
            f"{path} has a {' and '.join(varied)} for each sample, which this model would ignore: "
            f"load it with parameters={varied} (--parameters {','.join(varied)})"
        )
    try:
        table = open_vector(stack, source, model, layout, progress)
    except ValueError as error:
        if not (short := conventions.short_forms):
            raise
        shapes = {**layout.shapes, **{name: entries.shape for name, entries in short.items()}}
        try:
            table = open_source(stack, source, replace(layout, shapes=shapes, orders=short), progress)
        except ValueError as as_short:
            raise (as_short if path.name.startswith("input.h5") else error) from None
    for label in table.labels:
        if size := conventions.always_on.get(label.rpartition("/")[2]):
            _require_ones(open_source(stack, path / member / label, Layout(label, size, {})))
    return table


def _require_ones(table: Table) -> None:
    step = max(1, _PIECE_VALUES // table.layout.size)
    if any((table.read(row, min(row + step, table.count)) != 1).any() for row in range(0, table.count, step)):
        raise ValueError(
            f"{table.source} takes parts out of service, which this model would ignore: "
            "load it with outages=True (--outages)"
        )
