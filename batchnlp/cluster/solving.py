"""`bn.solve` for a batch that is spread over a cluster's workers."""

import time
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from batchnlp import solver
from batchnlp.cluster.pool import check_choice, chunk_size, open_pool
from batchnlp.display import progress_bar
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.solver import Solution, Start
from batchnlp.solver.batches import Inputs, read_inputs


def solve(
    bm: BatchModel,
    theta: Any = None,
    x0: Any = None,
    tol: float = 1e-6,
    max_iter: int = 1000,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    time_limit: float | None = None,
    progress: bool = False,
    **options: Any,
) -> Solution:
    """`bn.solve` on NumPy arrays, with the options of `open_pool`. `time_limit` needs equal clocks."""
    options |= {"tol": tol, "max_iter": max_iter}
    if not check_choice(workers, scheduler, client) or (given := read_inputs(bm, theta, x0)).instances < 2:
        return solver.solve(bm, theta, x0, time_limit=time_limit, progress=progress, **options)
    if options.get("log") is not None:
        raise ValueError("log cannot be used on a cluster; solve that instance here to see its iterations")
    job = partial(_solve_chunk, bm, None if time_limit is None else time.time() + time_limit, options)
    parts, count = [], given.instances
    with (
        open_pool(job, workers=workers, scheduler=scheduler, client=client) as pool,
        progress_bar(progress) as bar,
    ):
        task = bar.add_task("Solving", total=count)
        size = chunk_size(pool, count, 8 * (3 * bm.nvar + bm.ncon + bm.npar), bm.device)
        spans = (slice(start, start + size) for start in range(0, count, size))
        for part in pool.map(_chunk(given, span) for span in spans):
            parts.append(part)
            bar.advance(task, part.status.size)
    names = [field.name for field in fields(Solution) if field.name not in ("method", "layouts")]
    return replace(
        parts[0], **{name: np.concatenate([getattr(p, name) for p in parts], -1) for name in names}
    )


def _chunk(given: Inputs, span: slice) -> tuple[np.ndarray, Start]:
    theta, *start = (array[:, span] if array.ndim == 2 else array for array in (given.theta, *given.start))
    return theta, Start(*start)


def _solve_chunk(bm: BatchModel, deadline: float | None, options: dict[str, Any], chunk: Any) -> Solution:
    time_limit = None if deadline is None else max(0, deadline - time.time())
    return solver.solve(bm, *chunk, time_limit=time_limit, **options)
