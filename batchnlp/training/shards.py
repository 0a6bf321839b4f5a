"""The augmented Lagrangian's gradient over some scenarios, and sharing those out among threads or workers."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from batchnlp.cluster.pool import check_choice, open_pool
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.runtime.device import Array
from batchnlp.modelling.arguments import as_count

MOST_SHARDS = 1024
SHARDS_ON_A_CLUSTER = 8
_CHUNK_ELEMENTS = 1 << 22


class Work(NamedTuple):
    """A shard's scenarios, one per row of `theta` and `y`, and the weight of each in the mean."""

    x: Array
    theta: np.ndarray
    y: np.ndarray
    weight: float


class Share(NamedTuple):
    """A shard's part of the mean gradient and objective, its worst violation, and its next multipliers."""

    gradient: Array
    objective: float
    violation: float
    y: np.ndarray


def chunks(bm: BatchModel, count: int) -> Iterator[slice]:
    """Ranges of `count` scenarios that are small enough to evaluate at once."""
    size = max(16, _CHUNK_ELEMENTS // max(1, bm.nvar + bm.ncon + bm.npar))
    return (slice(start, start + size) for start in range(0, count, size))


def evaluate_shard(bm: BatchModel, penalty: float, work: Work) -> Share:
    """It keeps nothing between calls, so that a worker's death costs only a repeat."""
    device = open_device(bm.resolved_device)
    xp, objective, violation, next_y = device.xp, 0.0, 0.0, np.empty_like(work.y)
    with device.scope(), np.errstate(all="ignore"):
        x, gradient = device.adopt(work.x, bm.dtype, "x"), xp.zeros(bm.nvar)
        for part in chunks(bm, len(work.theta)):
            theta, y = (device.adopt(rows[part].T, bm.dtype, "a shard") for rows in (work.theta, work.y))
            if bm.ncon:
                c, (lower, upper) = bm.constraints(x, theta), bm.bounds(theta)[2:]
                violation = np.maximum(violation, float(abs(c - xp.clip(c, lower, upper)).max()))
                shifted = c + y / penalty
                y = penalty * (shifted - xp.clip(shifted, lower, upper))
                next_y[part] = device.to_host(y).T
            found = bm.evaluate(
                x, theta, outputs=("objective", "lagrangian_gradient"), y=y, obj_weight=float(bm.sense)
            )
            gradient += found["lagrangian_gradient"].sum(axis=1, dtype=np.float64)
            objective += float(found["objective"].sum(dtype=np.float64))
        gradient *= work.weight
        gradient = gradient if device.is_resident(work.x) else device.to_host(gradient)
    return Share(gradient, objective * work.weight, float(violation), next_y)


class Shards:
    """Where the scenarios of a step are evaluated, until `stack` closes. Each shard has a replica of x."""

    def __init__(
        self,
        stack: ExitStack,
        bm: BatchModel,
        penalty: float,
        count: int | None,
        devices: Sequence[str] | None,
        **cluster: Any,
    ) -> None:
        is_cluster = check_choice(**cluster)
        if devices is not None and (is_cluster or isinstance(devices, str) or not devices):
            raise ValueError("devices must be a list such as ['cuda:0', 'cuda:1'], and excludes a cluster")
        devices = devices or [bm.device]
        if count is None:
            count = (cluster["workers"] or SHARDS_ON_A_CLUSTER) if is_cluster else len(devices)
        if not 1 <= as_count(count, "shards") <= MOST_SHARDS:
            raise ValueError(f"shards must be from 1 to {MOST_SHARDS}, got {count}")
        self._map: Callable[[list[Work]], Iterator[Share]]
        if is_cluster:
            job = functools.partial(evaluate_shard, bm, penalty)
            self._map = stack.enter_context(open_pool(job, **cluster)).map
            self.replicas = [bm.start] * count
            return
        names = [devices[shard % len(devices)] for shard in range(count)]
        built = {
            name: bm if name == bm.device else BatchModel(bm.model, name, bm.dtype) for name in set(names)
        }
        run: Any = stack.enter_context(ThreadPoolExecutor(count)).map if count > 1 else map
        self._map = functools.partial(run, evaluate_shard, [built[name] for name in names], [penalty] * count)
        self.replicas = [_replica(built[name]) for name in names]

    def evaluate(self, theta: np.ndarray, y: np.ndarray) -> list[Share]:
        """The shares, in order, of the scenarios in these rows at the replicas' point."""
        count = min(len(self.replicas), len(theta))
        parts = zip(self.replicas, np.array_split(theta, count), np.array_split(y, count), strict=False)
        return list(self._map([Work(*part, 1 / len(theta)) for part in parts]))


def _replica(bm: BatchModel) -> Array:
    device = open_device(bm.resolved_device)
    with device.scope():
        return device.upload(bm.start)
