"""A dataset's split as the parameters and the reference of a batch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from importlib import metadata
from types import EllipsisType
from typing import TYPE_CHECKING

import numpy as np

from batchnlp.datasets.differences import UNNAMED, joined, problem_differences, size_differences
from batchnlp.datasets.fingerprints import model_hash
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.scorecard.witnesses import contradictions
from batchnlp.tables.layout import Layout, Part, Table

if TYPE_CHECKING:
    from batchnlp.datasets import Split
    from batchnlp.modelling.model import Model


@dataclass(frozen=True)
class _Quantity:
    split: Split
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray:
        return self.split.read(self.name, rows if isinstance(rows, slice) else slice(None))


def table_of(split: Split, layout: Layout) -> Table:
    """The split's own values of the layout's vector."""
    quantity = _Quantity(split, layout.name, (len(split), layout.size), np.dtype(split.recipe["dtype"]))
    return Table(layout, str(split.folder), [Part(quantity, len(split), slice(0, layout.size))])


def prediction_layout(split: Split, layout: Layout) -> Layout:
    """That of x where named blocks are in the dataset's order."""
    orders = {
        array.name.partition("/")[2]: array.entries
        for array in split.arrays.values()
        if array.source == "x" and isinstance(array.entries, np.ndarray)
    }
    return replace(layout, orders=orders)


def check_split(split: Split, model: Model) -> list[str]:
    """Refuse a split that is empty or belongs to another problem. Returns notes."""
    if not len(split):
        raise ValueError(f"the {split.name} split of {split.folder} is empty")
    recipe = split.recipe
    if model_hash(model) == recipe["problem_hash"]:
        return []
    found = problem_differences(model, recipe["blocks"], split.manifest.get("problem_parts"))
    is_other_release = split.manifest["written_by"] != metadata.version("batchnlp")
    # Another release may build the same model from other nodes, so there only values can tell.
    may_fit = model.departure not in found and not size_differences(model, recipe["blocks"])
    if may_fit and (is_other_release or not found):
        found = list(contradictions(split, BatchModel(model)))
        if is_other_release and not found:
            return [
                "The dataset is from another release. Its hash differs, but its samples fit this problem."
            ]
    raise ValueError(
        f"{split.folder} was made for another problem ({joined(found or [UNNAMED])}): give the same problem "
        "and options, such as formulation and outages, as when it was made"
    )


def describe_points(split: Split, are_its_own: bool) -> list[str]:
    """Notes on what is scored."""
    notes = [f"Scored against the {split.name} split of {split.folder}."]
    if are_its_own:
        notes.append(f"No x was given: these are its own points, as stored in {split.recipe['dtype']}.")
    return notes
