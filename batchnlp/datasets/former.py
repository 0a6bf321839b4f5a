"""Stored data that belongs to a model's former build: a grid with a flat start, or an `.nl` file's order."""

import os
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from rich.progress import Progress

from batchnlp.datasets.fingerprints import model_hash
from batchnlp.datasets.folder import stored_problem_hash
from batchnlp.datasets.layout import SPLITS
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.modelling.model import Former, Model
from batchnlp.tables import Source, Table, layout_of, locate, open_source


def former_of(model: Model, stored_hash: str | None) -> Former | None:
    """The former build, if it is that and not the model itself whose hash begins like this."""
    if not stored_hash or model.recall_former is None or model_hash(model).startswith(stored_hash):
        return None
    former = model.recall_former(model)
    return former if former and model_hash(former.model).startswith(stored_hash) else None


def as_stored(bm: BatchModel, stored_hash: str | None) -> tuple[BatchModel, Former]:
    """What to run so as to go on with stored data, and how its rows relate to those of `bm`."""
    if former := former_of(bm.model, stored_hash):
        return BatchModel(former.model, bm.device, bm.dtype), former
    return bm, Former(bm.model)


def open_vector(
    stack: ExitStack, source: Source, bm: BatchModel, name: str, progress: Progress | None = None
) -> Table:
    """The table of "x" or "theta". A file of an earlier dataset is put into the model's present order."""
    former = None
    if bm.model.recall_former and isinstance(source, str | os.PathLike):
        path = locate(source)[0].resolve()
        if path.name in {f"{split}.h5" for split in SPLITS}:
            former = former_of(bm.model, stored_problem_hash(path.parent))
    layout = layout_of(bm.model, name, bm.theta if name == "theta" else None)
    if former is None:
        return open_source(stack, source, layout, progress)
    present = np.argsort(np.arange(layout.size)[former.variables if name == "x" else former.parameters])
    table = open_source(stack, source, layout_of(former.model, name), progress)
    return replace(table, layout=layout, parts=[replace(p, entries=present[p.entries]) for p in table.parts])
