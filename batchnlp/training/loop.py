"""`train`: minimise a model's mean objective over scenarios, with one x for all of them."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from batchnlp.datasets.fingerprints import model_hash, numbers_hash
from batchnlp.datasets.former import as_stored
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.modelling.arguments import as_count
from batchnlp.modelling.model import Model
from batchnlp.scorecard.inputs import open_inputs
from batchnlp.tables import Vectors
from batchnlp.training import checkpoint as stored
from batchnlp.training.optimizers import SGD, Adam, Optimizer, check_range
from batchnlp.training.scenarios import common_bounds, mini_batches
from batchnlp.training.server import NotFiniteError, ParameterServer
from batchnlp.training.shards import Shards

# Multipliers move by at most one classical update in this many steps, so that x can keep up with them.
_STEPS_PER_MULTIPLIER_UPDATE = 30
_DEFAULT_OPTIMIZER = Adam(0.03, lr_decay=0.003)


@dataclasses.dataclass(frozen=True)
class Training:
    """The end of a run.

    Attributes:
        x: The shared variables, (nvar,).
        y: Each scenario's multipliers, (ncon, scenarios).
        objective: The mean over all scenarios at `x`, as written.
        violation: The largest violation of a constraint in any scenario at `x`.
        history: The mean objective of each step's mini-batch, before that step.
        resumed_at: How many steps the checkpoint already held.
        notes: What was assumed in reading files.
    """

    x: np.ndarray
    y: np.ndarray
    objective: float
    violation: float
    history: np.ndarray
    resumed_at: int
    notes: list[str]


def train(
    model: Model | BatchModel,
    theta: Vectors | None = None,
    *,
    optimizer: Optimizer = _DEFAULT_OPTIMIZER,
    steps: int = 1000,
    batch_size: int | None = None,
    x0: Vectors | None = None,
    penalty: float = 10.0,
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 100,
    callback: Callable[[int, float], object] | None = None,
    shards: int | None = None,
    devices: Sequence[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
) -> Training:
    """Optimise the mean objective over the columns of `theta`, within every scenario's constraints.

    Args:
        model: A `BatchModel` also gives the device and the dtype.
        theta: (npar, scenarios), a dict of blocks, or a file with one scenario per row. None is the
            defaults alone.
        batch_size: The most scenarios in a step; by default all of them.
        x0: One point, some of its blocks, or its file. The rest is the start for the default θ.
        penalty: The weight of the augmented Lagrangian's squared violations.
        seed: It decides the mini-batches.
        checkpoint: A file that is written every `checkpoint_every` steps. If it exists, the run resumes.
        callback: Called after each step with the number of steps done and that mini-batch's objective.
        shards: Into how many parts each mini-batch is cut; without a cluster, each has a thread.
        devices: The shards take these devices in turn.
        workers, scheduler, client: One of these runs the shards on Dask, as in `cluster.open_pool`.
    """
    bm = model if isinstance(model, BatchModel) else BatchModel(model)
    bm, former = as_stored(bm, stored.problem_hash(checkpoint))
    steps, seed = as_count(steps, "steps"), as_count(seed, "seed")
    _check_options(penalty, batch_size, checkpoint_every)
    start, scenarios, notes = _read(bm, x0, theta)
    lower, upper = common_bounds(bm, scenarios)
    per_epoch = -(-len(scenarios) // (batch_size or len(scenarios)))
    damping = min(1, per_epoch / _STEPS_PER_MULTIPLIER_UPDATE)

    path = None if checkpoint is None else Path(checkpoint)
    first = stored.Checkpoint(start.clip(lower, upper), {}, np.zeros((len(scenarios), bm.ncon)), np.empty(0))
    with ExitStack() as stack:
        if path:
            settings = {"number of mini-batches": per_epoch, "penalty": float(penalty), "seed": seed}
            settings |= _identity(bm, optimizer, scenarios, start)
            write = stack.enter_context(stored.opened(path, settings, bm.model))
            first = stored.load(path, settings, bm.model) if path.exists() else first
            if len(first.history) > steps:
                raise ValueError(f"{path} is already at step {len(first.history)}, past steps={steps}")
        y, history = first.y, first.history.tolist()

        server = stack.enter_context(ParameterServer(optimizer))
        pool = Shards(
            stack, bm, float(penalty), shards, devices, workers=workers, scheduler=scheduler, client=client
        )
        server.init("x", pool.replicas, lower=lower, upper=upper)
        server.restore("x", first.x, first.state, pool.replicas)

        def save() -> None:
            if path:
                write(stored.Checkpoint(*server.snapshot("x"), y, np.array(history)))

        save()  # a path that cannot be written shows before any work is done
        batches = mini_batches(len(scenarios), per_epoch, seed, len(history))
        for step, batch in zip(range(len(history) + 1, steps + 1), batches, strict=False):
            shares = pool.evaluate(scenarios[batch], y[batch])
            try:
                server.update("x", [share.gradient for share in shares], pool.replicas)
            except NotFiniteError as error:
                raise ValueError(
                    f"at step {step}, {error}; lower the learning rate or the penalty, "
                    "or bound the variables to where the model is defined"
                ) from None
            y[batch] += damping * (np.concatenate([share.y for share in shares]) - y[batch])
            history.append(sum(share.objective for share in shares))
            if step % checkpoint_every == 0 or step == steps:
                save()
            if callback:
                callback(step, history[-1])

        shares, x = pool.evaluate(scenarios, y), server.snapshot("x")[0]
    objective, violation = sum(s.objective for s in shares), float(np.max([s.violation for s in shares]))
    x, y, notes = x[former.variables], y[:, former.constraints], [*former.notes, *notes]
    return Training(x, y.T, objective, violation, np.array(history), len(first.history), notes)


def _check_options(penalty: float, batch_size: int | None, checkpoint_every: int) -> None:
    check_range("penalty", penalty)
    if penalty == 0:
        raise ValueError("penalty must be above 0")
    if batch_size is not None and as_count(batch_size, "batch_size") == 0:
        raise ValueError("batch_size must be above 0")
    if as_count(checkpoint_every, "checkpoint_every") == 0:
        raise ValueError("checkpoint_every must be above 0")


def _read(
    bm: BatchModel, x0: Vectors | None, theta: Vectors | None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The start, the scenarios as rows, and what was assumed about them."""
    if isinstance(x0, Mapping):
        x0 = bm.stacker("x", bm.start)(x0, "x0")
    with ExitStack() as stack:
        inputs = open_inputs(stack, bm, bm.start if x0 is None else x0, theta)
        if inputs.x.count != 1:
            raise ValueError(f"x0 must be one point, which all scenarios share, got {inputs.x.count}")
        start = inputs.x.read(0, 1)[0]
        scenarios = inputs.theta.read(0, inputs.count) if inputs.theta else bm.theta[None]
    if not np.isfinite(start).all():
        raise ValueError("x0 must be finite")
    if len(faulty := np.argwhere(np.isnan(scenarios))):
        raise ValueError(f"{bm.model.label('theta', faulty[0, 1])} is NaN in scenario {faulty[0, 0]}")
    return start.astype(bm.dtype), scenarios.astype(bm.dtype, copy=False), inputs.notes


def _identity(
    bm: BatchModel, optimizer: Optimizer, scenarios: np.ndarray, start: np.ndarray
) -> dict[str, Any]:
    """What else tells two runs apart. Of a user's own optimiser, only the name is known."""
    options = dataclasses.asdict(optimizer) if isinstance(optimizer, SGD | Adam) else {}
    return {
        stored.MODEL_HASH: model_hash(bm.model)[:16],
        "dtype": bm.dtype.name,
        "optimizer": getattr(optimizer, "__qualname__", type(optimizer).__qualname__),
        **{name: np.array(value, float).tolist() for name, value in options.items()},
        "number of scenarios": len(scenarios),
        "hash of theta": numbers_hash([scenarios])[:16],
        "hash of x0": numbers_hash([start])[:16],
    }
