"""`batchnlp eval`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

import batchnlp as bn
from batchnlp.cli import arguments
from batchnlp.cli.arguments import Precision


def run(
    problem: arguments.Problem,
    x: arguments.Points = None,
    theta: arguments.Parameters = None,
    batch: Annotated[
        int | None, Option(min=1, metavar="N", help="The number of instances to make up without --x.")
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="S", help="The seed of their perturbations.")] = 0,
    tol: Annotated[
        float | None,
        Option(
            metavar="T", help="The largest feasible violation.  [default: 1e-6, beyond float32's rounding]"
        ),
    ] = None,
    reference: Annotated[str | None, Option(metavar="FILE", help="Objectives to measure the gap to.")] = None,
    dataset: Annotated[
        Path | None, Option(metavar="DIR", help="Take θ and the reference from this dataset.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="Its train, test or infeasible samples.  [default: test]")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the outputs: .npz, .npy, .h5 or .csv.")
    ] = None,
    outputs: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            help="What to compute and write, separated by commas: objective, objective_gradient, "
            "constraints, constraints_jacobian, constraint_violations, bound_violations, x, theta.",
        ),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the violations: .png, .svg or .pdf.")
    ] = None,
    formulation: arguments.Formulation = None,
    outages: arguments.Outages = False,
    parameters: arguments.Fields = None,
    option: arguments.Options = None,
    device: arguments.Device = "cpu",
    dtype: Annotated[Precision, Option(case_sensitive=False, help="The precision.")] = Precision.float64,
    workers: arguments.Workers = None,
    scheduler: arguments.Scheduler = None,
    as_json: arguments.AsJson = False,
) -> None:
    """Evaluate a batch of points and score them.

    Without --x, the batch is the start point and small perturbations of it, and the gradient and the
    Jacobian are computed too. With --dataset, --x holds a prediction for each sample of the split.
    """
    from batchnlp.cli.terminal import show, show_json
    from batchnlp.display import sizes
    from batchnlp.scorecard import display, score

    if split and not dataset:
        raise ValueError("--split needs --dataset")
    samples = bn.load_dataset(dataset, (split or "test").lower()) if dataset else None
    with ExitStack() as stack:
        if plot:
            from batchnlp.datasets.figures import open_figure
            from batchnlp.scorecard import plots

            figure = stack.enter_context(open_figure(plot))
        bm = arguments.build(
            problem, arguments.problem_options(option, formulation, outages, parameters), device, dtype
        )
        report = score(
            bm,
            x,
            theta,
            tol=tol,
            reference=reference,
            dataset=samples,
            batch=batch,
            seed=seed,
            out=out,
            outputs=arguments.comma_separated(",".join(outputs)) if outputs else None,
            workers=workers,
            scheduler=scheduler,
            progress=True,
        )
        if plot:
            plots.draw_violations(figure, report)

    if as_json:
        counts = {"nvar": bm.nvar, "npar": bm.npar, "ncon": bm.ncon}
        show_json({"problem": problem, **counts, "device": device, "dtype": dtype, **report.to_dict()})
    else:
        size = f"{sizes(bm.nvar, bm.ncon, bm.npar)}; {dtype} on {device}"
        show(display.render(report, [("Problem", problem), ("Size", size)]))
