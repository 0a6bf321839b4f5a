"""`batchnlp solve`."""

from __future__ import annotations

import time
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from batchnlp.cli import arguments

if TYPE_CHECKING:
    from batchnlp import BatchModel, Solution

_LISTED = 10
_WRITTEN = (
    *("x", "y", "z_lower", "z_upper", "theta", "objective", "status", "solved", "iterations"),
    *("primal_residual", "dual_residual", "complementarity"),
)


class Fallback(StrEnum):
    """A solver for what is left unsolved."""

    ipopt = "ipopt"


def run(
    problem: arguments.Problem,
    theta: arguments.Parameters = None,
    x: Annotated[
        str | None,
        Option(
            "--x", "--x0", metavar="FILE", help="Start points and any multipliers, or a dataset's DIR/SPLIT."
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the solutions: .npz, .h5 or .csv.")
    ] = None,
    tol: Annotated[float, Option(metavar="T", help="The tolerance of the optimality conditions.")] = 1e-6,
    max_iter: Annotated[int, Option(min=0, metavar="N", help="The iteration limit of each instance.")] = 1000,
    time_limit: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="The time limit of the whole batch.")
    ] = None,
    fallback: Annotated[
        Fallback | None, Option(case_sensitive=False, help="Hand unsolved instances to this solver.")
    ] = None,
    method: Annotated[
        str, Option(metavar="NAME", help="auto, interior-point, active-set, newton or least-squares.")
    ] = "auto",
    formulation: arguments.Formulation = None,
    outages: arguments.Outages = False,
    parameters: arguments.Fields = None,
    option: arguments.Options = None,
    device: arguments.Device = "cpu",
    workers: arguments.Workers = None,
    scheduler: arguments.Scheduler = None,
    as_json: arguments.AsJson = False,
) -> None:
    """Solve the problem for each row of --theta, or once for its defaults.

    The exit status is 3 if any instance is left unsolved.
    """
    from batchnlp.cli.starts import open_start
    from batchnlp.cli.terminal import show_json
    from batchnlp.cluster.solving import solve
    from batchnlp.scorecard.results import open_results, result_field

    bm = arguments.build(problem, arguments.problem_options(option, formulation, outages, parameters), device)
    with ExitStack() as stack:
        inputs, starts = open_start(stack, bm, x, theta)
        if out:
            fields = {name: result_field(bm, name, inputs.count) for name in _WRITTEN}
            append = stack.enter_context(open_results(out, bm, fields, {"x": x, "theta": theta}))
        columns = inputs.theta.read(0, inputs.count).T if inputs.theta else None
        began = time.perf_counter()
        solution = solve(
            bm,
            columns,
            starts,
            tol,
            max_iter,
            time_limit=time_limit,
            fallback=fallback,
            workers=workers,
            scheduler=scheduler,
            progress=True,
            method=method,
        )
        seconds = time.perf_counter() - began
        if out:
            append({name: getattr(solution, name).T for name in _WRITTEN})

    summary = {"problem": problem, "tol": tol, **_summary(solution), "seconds": seconds}
    summary["method"] = solution.method
    summary["notes"] = inputs.notes + ([f"Wrote the solutions to {out}."] if out else [])
    if as_json:
        show_json(summary)
    else:
        _show(bm, summary)
    if not solution.solved.all():
        raise Exit(arguments.UNSOLVED_EXIT)


def _summary(solution: Solution) -> dict[str, Any]:
    def spread(values: Any) -> dict[str, float] | None:
        return (
            {name: float(getattr(values, name)()) for name in ("min", "mean", "max")} if values.size else None
        )

    solved = solution.solved
    return {
        "instances": solved.size,
        "solved": int(solved.sum()),
        "used_fallback": int(solution.used_fallback.sum()),
        "objective": spread(solution.objective[solved]),
        "iterations": spread(solution.iterations),
        "unsolved": {
            status.label: {
                "count": count,
                "first_instances": (solution.status == status).nonzero()[0][:_LISTED].tolist(),
                "message": status.message,
            }
            for status, count in solution.counts().items()
            if status is not status.SOLVED
        },
    }


def _show(bm: BatchModel, summary: dict[str, Any]) -> None:
    from batchnlp.cli.terminal import show
    from batchnlp.display import facts, printable, sizes

    def spread(values: dict[str, float] | None, digits: str) -> str:
        if values is None:
            return "none"
        if values["min"] == values["max"]:
            return f"{values['min']:{digits}}"
        return ", ".join(f"{name} {value:{digits}}" for name, value in values.items())

    helped = f", {summary['used_fallback']:,} of them by Ipopt" if summary["used_fallback"] else ""
    rows = {
        "Problem": summary["problem"],
        "Size": sizes(bm.nvar, bm.ncon, bm.npar),
        "Solved": f"{summary['solved']:,} of {summary['instances']:,} to {summary['tol']:g}{helped}",
        "Objective": spread(summary["objective"], ".9g"),
        "Iterations": spread(summary["iterations"], ".4g"),
        "Time": f"{summary['seconds']:.3g} s, with compiling",
    }
    show(facts(list(rows.items())))
    for label, entry in summary["unsolved"].items():
        listed = ", ".join(map(str, entry["first_instances"])) + ", ..." * (entry["count"] > _LISTED)
        show(f"\n{entry['count']:,} {label} (instances {listed}). {entry['message']}")
    show(*map(printable, summary["notes"]))
