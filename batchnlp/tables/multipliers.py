"""The multipliers that a file holds beside its points."""

import re
from contextlib import ExitStack

from batchnlp.modelling.model import Model
from batchnlp.tables.layout import Layout, Table, plain_names
from batchnlp.tables.reading import group_of, holds_arrays, locate, open_source

_OUTPUTS = {"x", "z_lower", "z_upper"}
_COLUMN = re.compile(r"(\w+)\..+\[\d+\]")


def multiplier_names(points: Table, model: Model) -> list[str]:
    """Which of y, z_lower and z_upper are among the labels of the table of x."""
    if holds_arrays(locate(points.source)[0]):
        found = {label.partition("/")[0] for label in points.labels}
        if not found >= _OUTPUTS:  # a variable or a parameter may well be called y
            found -= {name.casefold() for name in (*model.variables, *model.parameters)}
    else:
        found = {match[1] for label in points.labels if (match := _COLUMN.fullmatch(label))}
    sizes = {"y": model.ncon, "z_lower": model.nvar, "z_upper": model.nvar}
    return [name for name, size in sizes.items() if size and name in found]


def open_multipliers(stack: ExitStack, points: Table, name: str, model: Model) -> Table:
    """An array or a group of that name, or columns such as `y.balance[3]`. Absent blocks are zero."""
    kind, size, blocks = (
        ("constraints", model.ncon, model.constraints) if name == "y" else ("x", model.nvar, model.variables)
    )
    (file, member), shapes = locate(points.source), model.shapes(kind)
    if holds_arrays(file):
        source = str(file / group_of(member, points.layout) / name)
    else:  # a block's bare name is a column of x
        source, labels = points.source, {b: f"{name}.{plain}" for b, plain in plain_names(blocks).items()}
        blocks, shapes = {labels[b]: blocks[b] for b in blocks}, {labels[b]: shapes[b] for b in blocks}
    table = open_source(stack, source, Layout(name, size, blocks, optional=blocks, shapes=shapes))
    if table.count not in (1, points.count):
        raise ValueError(f"{name} has {table.count:,} instances, but x has {points.count:,}")
    return table
