"""A line for each iteration of one instance."""

from batchnlp.loops import on_host, when
from batchnlp.solver.interior_point.iterate import Path
from batchnlp.solver.interior_point.progress import Measures
from batchnlp.solver.optimality import errors_at

HEADING = f"{'iter':>5} {'objective':>15} {'primal':>9} {'dual':>9} {'mu':>9} {'delta':>9} {'alpha':>9}"


def log_iteration(path: Path, now: Measures) -> None:
    """The last two figures are of the step that led here. An r marks restoration."""
    if path.setup.is_logged is None:
        return
    it, history, mark = path.iterate, path.history, "r" if path.form.is_elastic else " "

    def show(iterations: float, objective: float, *figures: float) -> None:
        print(
            f"{iterations:4.0f}{mark} {objective:15.8e}",
            *(f"{figure:9.2e}" for figure in figures),
            flush=True,
        )

    @when(path.setup.is_logged, rarely=True)
    def _() -> None:
        errors = errors_at(path.setup.problem, now.point, path.setup.stopping.tol)
        figures = errors.violation, errors.dual, it.mu, history.delta, history.alpha
        on_host(show, it.iterations, path.setup.problem.model_objective(now.point.objective), *figures)
