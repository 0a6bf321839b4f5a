"""`generate_dataset`: sample, solve and write, or take up where an earlier run stopped."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from rich.progress import Progress

from batchnlp.cluster import Pool, open_pool
from batchnlp.cluster.pool import chunk_size
from batchnlp.datasets.blueprint import Blueprint, make_blueprint, require_count
from batchnlp.datasets.causes import outages_to_blame
from batchnlp.datasets.chunks import ChunkJob
from batchnlp.datasets.conventions import conventions_of
from batchnlp.datasets.folder import (
    MANIFEST,
    Journal,
    another_dataset,
    finished_manifest,
    json_bytes,
    locked,
    remove_journal,
    stored_recipe,
)
from batchnlp.datasets.former import former_of
from batchnlp.datasets.layout import BY_BLOCK
from batchnlp.datasets.ownership import file_hash, move_into_place, require_whole
from batchnlp.datasets.redrawing import finished_theta, journal_theta, require_same_samples
from batchnlp.datasets.sampling import Chunk
from batchnlp.datasets.summary import WORRYING_SHARE, Summary, summarise
from batchnlp.datasets.warm_start import MEDIAN_SAMPLES, are_solved, quicker_start, typical_optimum
from batchnlp.datasets.writing import DRAFTS, SplitFiles, arrays_of, new_file, split_sizes, write_splits
from batchnlp.display import as_json_values, progress_bar
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.files.drafts import WriteError
from batchnlp.modelling.model import Model
from batchnlp.solver import Start
from batchnlp.tables import Vectors


def generate_dataset(
    model: Model | BatchModel,
    out: str | os.PathLike[str],
    samples: int | None = None,
    *,
    sampler: Any = None,
    theta: Vectors | None = None,
    seed: int = 0,
    solve: bool = True,
    tol: float = 1e-6,
    max_iter: int = 300,
    warm_start: bool | None = None,
    store: Sequence[str] = (),
    layout: str | None = None,
    dtype: DTypeLike | None = None,
    test_share: float = 0.2,
    device: str | None = None,
    chunk: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    progress: bool = False,
) -> Summary:
    """Sample θ, solve, and write a dataset to the folder `out`. This is `batchnlp dataset`.

    The same call resumes an interrupted run. The options from `device` on do not change the samples.

    Args:
        model: The problem. It is solved in float64.
        samples: How many; by default, all of `theta`.
        sampler: `Scaled`, `Box`, a function from a `numpy.random.Generator` to θ or to a dict of some of
            its blocks, or a list of those to apply in turn. Without `theta`, the default is `Scaled()`.
        theta: An `(npar, B)` array, a dict of blocks or a file, in place of the default θ before sampling.
        solve: If false, evaluate the model at random points within the variables' bounds.
        warm_start: Whether to start each sample from the optimum of a typical one. By default, a trial on
            the first samples decides.
        store: Further quantities: "objective_gradient", "constraints", "constraints_jacobian",
            "constraint_violations", "objective_sensitivity" (df*/dθ) and "solution_sensitivity" (dx*/dθ).
        layout: "blocks", "pglearn" or "primal". A grid's default is one of the last two, unless the folder
            was begun in blocks.
        dtype: The precision on disk: by default float64, and float32 in a grid's layouts.
        test_share: The part of the solved samples that goes to the test split.
        device: Where to solve; by default a `BatchModel`'s own, or the CPU.
        chunk: The samples that are solved and saved together.
        workers: A number of local Dask workers. Or give a `scheduler`'s address, or a `client`.
        progress: Whether to show a progress bar when standard error is a terminal.
    """
    began, folder = time.perf_counter(), Path(out).expanduser()
    plain, runner, device = _placed(model, device)
    stored = stored_recipe(folder)
    if former := former_of(plain, stored.get("problem_hash")):
        plain = runner = former.model
    if not 0 < tol < math.inf:
        raise ValueError(f"tol must be a positive number, got {tol}")
    solver = {"tol": float(tol), "max_iter": require_count(max_iter, "max_iter", 0)} if solve else None
    if warm_start not in (None, True, False):
        raise ValueError(f"warm_start must be True, False or None, got {warm_start!r}")
    chunk = None if chunk is None else require_count(chunk, "chunk", 1)
    with ExitStack() as stack:
        blueprint = make_blueprint(
            stack,
            plain,
            samples=samples,
            sampler=sampler,
            theta=theta,
            seed=seed,
            solver=solver,
            store=store,
            layout=BY_BLOCK if layout is None and stored.get("layout") == BY_BLOCK else layout,
            dtype=dtype,
            test_share=test_share,
        )
        resumed = blueprint.recipe["samples"]
        job = ChunkJob(runner, device, blueprint.sampling, blueprint.record, solver)
        pool = open_pool(job, workers=workers, scheduler=scheduler, client=client)
        bar = stack.enter_context(progress_bar(progress))
        if not (manifest := finished_manifest(folder, blueprint.recipe, plain)):
            confirm = stack.enter_context(locked(folder))
            # Asked again, since another run may have finished before the lock was taken.
            manifest = finished_manifest(folder, blueprint.recipe, plain)
        if manifest:
            require_whole(folder, manifest)
            _agreed_start(folder, manifest.get("warm_start", False), warm_start)
            _check_saved(folder, blueprint, finished_theta(folder), resumed, bar)
        else:
            journal = Journal(folder, blueprint.recipe, plain, blueprint.record, confirm)
            resumed, warm_start = journal.done, _agreed_start(folder, journal.warm_start, warm_start)
            _check_saved(folder, blueprint, journal_theta(journal), resumed, bar)
            files = stack.enter_context(SplitFiles(folder, journal, blueprint.layout, blueprint.recipe))
            with pool as running:
                size = chunk or chunk_size(
                    running, blueprint.recipe["samples"], blueprint.record.itemsize, device
                )
                x0 = _shared_start(blueprint, running, warm_start)
                journal.warm_start = x0 is not None if warm_start is None else warm_start
                documents = _fill(folder, journal, files, blueprint, running, size, x0, bar)
                cause = _cause_of_failures(journal, blueprint, running)
            manifest = _finish(folder, journal, files, blueprint, documents, cause, bar)
    remove_journal(folder)
    return summarise(folder, manifest, resumed, time.perf_counter() - began)


def _placed(model: Model | BatchModel, device: str | None) -> tuple[Model, Model | BatchModel, str]:
    """The model, what to run (a `BatchModel` that fits keeps what it has compiled), and where."""
    if isinstance(model, BatchModel):
        fits = model.dtype == np.float64 and device in (None, model.device)
        return model.model, model if fits else model.model, device or model.device
    if not isinstance(model, Model):
        raise TypeError(f"a dataset needs a Model or a BatchModel, got {type(model).__name__}")
    return model, model, device or "cpu"


def _check_saved(
    folder: Path, blueprint: Blueprint, saved: Iterable[np.ndarray], count: int, bar: Progress
) -> None:
    if blueprint.own_code and count:
        task = bar.add_task("Checking the saved samples", total=count)
        require_same_samples(folder, blueprint, saved, lambda n: bar.advance(task, n))


def _agreed_start(folder: Path, stored: bool | None, asked: bool | None) -> bool | None:
    if None not in (stored, asked) and stored != asked:
        raise another_dataset(folder, [f"warm_start is {stored} there and {asked} here"])
    return stored if asked is None else bool(asked)


def _shared_start(blueprint: Blueprint, pool: Pool, warm_start: bool | None) -> Start | None:
    if warm_start is False or not blueprint.recipe["solved"]:
        return None
    theta = blueprint.sampling.draw(blueprint.chunk(0, MEDIAN_SAMPLES, nominal=False))[0].T
    find = partial(
        typical_optimum if warm_start else quicker_start, theta=theta, samples=blueprint.recipe["samples"]
    )
    # Every worker gets the task, so that they all trace the solver now and not one after another.
    start, *_ = pool.map([find] * pool.width)
    return start


def _cause_of_failures(journal: Journal, blueprint: Blueprint, pool: Pool) -> str | None:
    failed = split_sizes(journal.statuses, 0)["infeasible"]
    if failed <= WORRYING_SHARE * journal.done or not blueprint.recipe["solved"]:
        return None
    return outages_to_blame(
        journal, blueprint, lambda theta: next(pool.map([partial(are_solved, theta=theta)]))
    )


@contextmanager
def _explaining_failure(folder: Path, journal: Journal) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = f"{journal.done:,} samples are saved, and the same command resumes"
        raise WriteError(
            error.errno, f"{error.strerror or error}. {advice}", error.filename or folder
        ) from error


def _fill(
    folder: Path,
    journal: Journal,
    files: SplitFiles,
    blueprint: Blueprint,
    pool: Pool,
    size: int,
    x0: Start | None,
    bar: Progress,
) -> dict[str, Any]:
    """Make and save the samples that the journal lacks. Returns the layout's documents."""
    samples, layout, resumed = blueprint.recipe["samples"], blueprint.layout, journal.done
    task = bar.add_task(
        "Solving" if blueprint.recipe["solved"] else "Evaluating", total=samples, completed=resumed
    )
    documents: dict[str, Any] = {}

    def chunks() -> Iterator[Chunk]:
        # The documents' instance goes with the first chunk: alone, it would leave all other lanes idle.
        for start in range(resumed, samples, size):
            yield blueprint.chunk(start, size, nominal=bool(layout.documents) and start == resumed)
        if layout.documents and resumed == samples:
            yield Chunk(samples, samples, nominal=True)

    def save(records: np.ndarray) -> None:
        if layout.documents and records["index"][0] < resumed:
            nominal = {array.name: rows[0] for array, rows in arrays_of(layout, records[:1])}
            documents.update(layout.documents(nominal, blueprint.recipe))
            records = records[1:]
        with _explaining_failure(folder, journal):
            journal.append(records)
            if journal.done < samples:
                files.follow(records)
        failed = split_sizes(journal.statuses, 0)["infeasible"]
        bar.update(task, completed=journal.done, remark=f"{failed:,} infeasible" if failed else "")

    _overlapped(save, pool.map(chunk._replace(x0=x0) for chunk in chunks()))
    return documents


def _overlapped(consume: Callable[[Any], None], items: Iterable[Any]) -> None:
    """Consume each item in another thread while the next is made. An interrupt lets that call finish."""
    with ThreadPoolExecutor(1) as thread:
        pending: Future[None] | None = None
        for item in items:
            if pending:
                pending.result()
            pending = thread.submit(consume, item)
        if pending:
            pending.result()


def _finish(
    folder: Path,
    journal: Journal,
    files: SplitFiles,
    blueprint: Blueprint,
    documents: Mapping[str, Any],
    cause: str | None,
    bar: Progress,
) -> dict[str, Any]:
    """Write the files, and last the manifest, which it returns."""
    layout, recipe = blueprint.layout, blueprint.recipe
    task = bar.add_task("Writing", total=recipe["samples"])
    journal.confirm()
    with _explaining_failure(folder, journal):
        objective = write_splits(files, blueprint.constants, lambda n: bar.advance(task, n))
        for name, document in documents.items():
            _draft_json(folder, name, document)
        manifest = journal.header | {
            "recipe": recipe,
            "written_by": metadata.version("batchnlp"),
            "splits": split_sizes(journal.statuses, recipe["test_share"]),
            "statuses": dict(sorted(journal.statuses.items(), key=lambda item: (-item[1], item[0]))),
            "objective": as_json_values(objective),
            "first_seed": blueprint.sampling.first_seed,
            "notes": blueprint.notes,
            "warm_start": journal.warm_start,
            "cause": cause,
            "implied": dict(conventions_of(blueprint.model).implied),
            "arrays": [array.to_json() for array in layout.arrays],
            "documents": {
                name: file_hash(folder / DRAFTS / name) for name in (*documents, *layout.constants)
            },
        }
        _draft_json(folder, MANIFEST, manifest)
        journal.confirm()
        move_into_place(folder / DRAFTS, folder, [*layout.files, *documents, MANIFEST], recipe)
    return manifest


def _draft_json(folder: Path, name: str, document: Any) -> None:
    with new_file(folder, name) as draft:
        draft.write(json_bytes(document))
