"""x and θ for an `.nl` file's model, whose data may be in the order of its subscripts or of the file."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from rich.progress import Progress

from batchnlp.datasets.fingerprints import model_hash
from batchnlp.datasets.former import former_of
from batchnlp.modelling.model import Former, Model
from batchnlp.modelling.subscripts import as_item
from batchnlp.tables import Layout, Table, Vectors, layout_of, locate, open_source, table_of_blocks
from batchnlp.tables.labels import counts, parse_label
from batchnlp.tables.marks import Contents, Mark, contents_of

# The first release's results have no mark, but one of these.
_TELLING_NAMES = {"primal_residual", "constraint_violations", "bound_violations", "jacobian_structure"}
_PART_OF_FAMILY = re.compile(r"\w#\d")
_COMPARED_VALUES = 2**20


def _rows(former: Former, layout: Layout) -> np.ndarray:
    return np.arange(layout.size)[former.variables if layout.name == "x" else former.parameters]


def in_present_order(table: Table, former: Former) -> Table:
    """A table of the former build as one of the present model."""
    rows = _rows(former, table.layout)
    present, defaults = np.argsort(rows), table.layout.defaults
    layout = replace(table.layout, blocks={}, defaults=None if defaults is None else defaults[rows])
    return replace(table, layout=layout, parts=[replace(p, entries=present[p.entries]) for p in table.parts])


def open_vector(
    stack: ExitStack,
    source: Vectors,
    model: Model,
    layout: Layout,
    progress: Progress | None = None,
    stored: Former | None = None,
) -> Table:
    """The table of x or θ in the model's order, or a refusal where it may be in the other one.

    `stored` is the former build, if the source goes with a dataset of that.
    """
    if isinstance(source, Mapping):
        return table_of_blocks(source, model.blocks(layout.name), layout)
    found = (
        contents_of(locate(source)[0])
        if model.order and isinstance(source, str | os.PathLike)
        else Contents()
    )
    if model.order == "file" and found.mark is Mark.BY_SUBSCRIPT:
        raise ValueError(
            f"{source!s} is in the order of the subscripts, but this run is in that of the .nl file: "
            "leave out file_order, and go on with no dataset or checkpoint that has that order"
        )
    stored_hash = json.loads(found.recipe)["problem_hash"] if found.recipe else None
    former = _former_to_suspect(model, found, stored_hash, stored) if model.order == "subscripts" else None
    if former is None or (np.diff(_rows(former, layout)) == 1).all():
        return open_source(stack, source, layout, progress)

    defaults = None if layout.defaults is None else layout.defaults[np.argsort(_rows(former, layout))]

    def in_file_order() -> Table:
        table = open_source(stack, source, layout_of(former.model, layout.name, defaults), progress)
        return in_present_order(table, former)

    if stored_hash == model_hash(former.model):
        return in_file_order()
    try:
        table = open_source(stack, source, layout, progress)
    except ValueError as error:
        try:
            return in_file_order()  # its blocks are called `x#2` and so on
        except ValueError:
            raise error from None
    try:
        if _names_entries(table) or _are_equal(table, in_file_order()):
            return table
    except ValueError:  # only the present blocks fit
        return table
    advice = (
        "make the dataset again, as with --theta OLD/test.h5 --test-share 1"
        if stored
        else f"save {layout.name} alone as an array"
    )
    raise ValueError(
        f"{table.source} does not say whether {layout.name} is in the order of the .nl file, like "
        f"{'the dataset' if stored else 'the results of batchnlp 0.1.0'}, or in that of the subscripts. "
        f"For the first, load with file_order=True (--option file_order=true); for the second, {advice}"
    )


def _former_to_suspect(
    model: Model, found: Contents, stored_hash: str | None, stored: Former | None
) -> Former | None:
    """The former build, unless nothing suggests its order or the file rules that out."""
    if found.mark is Mark.BY_SUBSCRIPT or (stored_hash and stored_hash == model_hash(model)):
        return None
    if stored or not model.recall_former:
        return stored
    is_old_dataset = stored_hash and "@file" not in found.names
    is_split = any(map(_PART_OF_FAMILY.search, found.names))
    if found.mark or is_old_dataset or is_split or found.names & _TELLING_NAMES:
        return model.recall_former(model)
    return former_of(model, stored_hash)


def _names_entries(table: Table) -> bool:
    """Whether the columns of some block are called by subscripts that cannot be taken for positions."""
    layout = table.layout
    named = {
        name: set(members)
        for name in layout.subscripts
        if (members := layout.members(name)) and (len(members[0]) > 1 or not counts(members))
    }
    if len(layout.blocks) == 1:  # its subscripts alone will do
        named = {name: left - {(as_item(text),) for text in table.labels} for name, left in named.items()}
    for text in table.labels:
        label = parse_label(text, layout)
        if label and not label.is_ours:
            named.get(label.name, set()).discard(label.subscript)
    return not all(named.values())


def _are_equal(first: Table, second: Table) -> bool:
    step = max(1, _COMPARED_VALUES // first.layout.size)
    spans = [(start, min(start + step, first.count)) for start in range(0, first.count, step)]
    return first.count == second.count and all(
        np.array_equal(first.read(*span), second.read(*span), equal_nan=True) for span in spans
    )
