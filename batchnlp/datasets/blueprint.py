"""A dataset's blueprint, from its options: what to sample, what to store, and the recipe that names it."""

import json
import math
import numbers
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from batchnlp.datasets.chunks import quantity_shapes, record_dtype
from batchnlp.datasets.conventions import conventions_of
from batchnlp.datasets.fingerprints import block_sizes, model_hash, numbers_hash
from batchnlp.datasets.layout import BY_BLOCK, FileLayout, by_block
from batchnlp.datasets.parameter_files import open_theta
from batchnlp.datasets.samplers import Scaled, as_samplers
from batchnlp.datasets.sampling import Chunk, Sampling
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import real_dtype
from batchnlp.modelling.model import Model
from batchnlp.tables import Table

MOST_SAMPLES = 10**12
_PROBED_SAMPLES = 8
_HASHED_VALUES = 2**20


@dataclass(frozen=True)
class Blueprint:
    """Two runs with the same `recipe` make the same dataset, unless it has `own_code` to sample with."""

    model: Model
    recipe: dict[str, Any]
    layout: FileLayout
    record: np.dtype
    sampling: Sampling
    table: Table | None
    constants: dict[str, np.ndarray]
    notes: list[str]
    own_code: bool

    def chunk(self, start: int, size: int, nominal: bool) -> Chunk:
        """At most `size` samples from `start` on."""
        return _chunk(self.table, start, min(start + size, self.recipe["samples"]), nominal)


def require_count(value: Any, what: str, least: int, most: float = math.inf) -> int:
    """`value` as an integer in this range, or an error."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limit = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise ValueError(f"{what} must be an integer {limit}, got {value!r}")
    return int(value)


def make_blueprint(
    stack: ExitStack,
    model: Model,
    *,
    samples: int | None,
    sampler: Any,
    theta: Any,
    seed: int,
    solver: Mapping[str, Any] | None,
    store: Sequence[str],
    layout: str | None,
    dtype: DTypeLike | None,
    test_share: float,
) -> Blueprint:
    """Check the options of `generate_dataset`. A file of θ stays open until `stack` closes."""
    if not 0 <= test_share <= 1:
        raise ValueError(f"test_share must be from 0 to 1, got {test_share}")
    bm, solved = BatchModel(model), solver is not None
    if solved and not bm.npar:
        raise ValueError("the model has no parameters, so all samples would be the same; declare some")
    table = None if theta is None else open_theta(stack, theta, model, bm.theta)
    samples = _sample_count(samples, table)

    names = [store] if isinstance(store, str) else list(store)
    shapes = quantity_shapes(bm, sorted({*names, *([] if solved else ["constraints"])}), solved)
    files = _choose_layout(model, layout, solved).with_quantities(shapes)
    if dtype is not None:
        files = replace(files, precision=real_dtype(dtype).name)

    if sampler is None:
        sampler = [Scaled(), *conventions_of(model).samplers] if table is None and bm.npar else []
    samplers = as_samplers(sampler)
    sampling = Sampling(model, bm.theta, samplers, require_count(seed, "seed", 0), files)
    probe = _probe(sampling, _chunk(table, 0, min(samples, _PROBED_SAMPLES)))
    notes = [*files.notes, *(table.notes if table else [])]
    if solved and table is None and len(probe) > 1 and (probe == probe[0]).all():
        notes.append(
            "The first samples all have the same θ. A scale does not move a default of 0; a box does."
        )

    recipe = {
        "samples": samples,
        "seed": int(seed),
        "blocks": block_sizes(model),
        "problem_hash": model_hash(model),
        "sampler": [*([_describe_table(table, samples)] if table else []), *(s.describe() for s in samplers)],
        "first_samples_hash": numbers_hash([probe]),
        "solved": solved,
        **(solver or {}),
        "store": list(shapes),
        "layout": files.name,
        "dtype": files.precision,
        "test_share": float(test_share),
    }
    constants = {"theta": bm.theta}
    if "constraints_jacobian" in shapes:
        constants["jacobian_structure"] = np.array(bm.jacobian_structure())
    record = record_dtype(model, files, shapes)
    own_code = bm.npar > 0 and not all(item.is_fully_described for item in samplers)
    return Blueprint(
        model, json.loads(json.dumps(recipe)), files, record, sampling, table, constants, notes, own_code
    )


def _chunk(table: Table | None, start: int, stop: int, nominal: bool = False) -> Chunk:
    return Chunk(start, stop, table.read(start, stop) if table else None, nominal)


def _sample_count(samples: int | None, table: Table | None) -> int:
    if samples is None:
        if table is None:
            raise ValueError("give the number of samples, or a file of θ")
        return table.count
    samples = require_count(samples, "samples", 1, MOST_SAMPLES)
    if table and 1 < table.count < samples:
        raise ValueError(f"{table.source} has {table.count:,} instances, too few for {samples:,} samples")
    return samples


def _describe_table(table: Table, samples: int) -> dict[str, Any]:
    step = max(1, _HASHED_VALUES // max(1, table.layout.size))
    count = min(samples, table.count)
    pieces = (table.read(start, min(start + step, count)) for start in range(0, count, step))
    return {"kind": "given", "hash": numbers_hash(pieces)}


def _choose_layout(model: Model, name: str | None, solved: bool) -> FileLayout:
    own = conventions_of(model).layouts if solved else {}
    name = next(iter(own), BY_BLOCK) if name is None else str(name).lower()
    if name == BY_BLOCK:
        return by_block(model, solved)
    if name not in own:
        raise ValueError(f"the layout of this dataset can be {' or '.join([*own, BY_BLOCK])}, not {name!r}")
    return own[name]()


def _probe(sampling: Sampling, chunk: Chunk) -> np.ndarray:
    """The first samples. They show a faulty sampler at once, and tell one user's function from another."""
    theta = sampling.draw(chunk, rounded=False)[0]
    if not np.array_equal(theta, sampling.draw(chunk, rounded=False)[0], equal_nan=True):
        raise ValueError(
            "the sampler is not repeatable: draw all its randomness from the generator it is given"
        )
    sampling.draw(chunk)  # which refuses what the layout cannot store
    return theta
