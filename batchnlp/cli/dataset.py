"""`batchnlp dataset`."""

from __future__ import annotations

import sys
from contextlib import ExitStack, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from batchnlp.cli import arguments
from batchnlp.cli.arguments import Precision
from batchnlp.cli.samplers import SamplerOptions


class Distribution(StrEnum):
    """That of the local noise."""

    uniform = "uniform"
    lognormal = "lognormal"


def run(
    problem: arguments.Problem,
    out: Annotated[Path, Option(metavar="DIR", help="The dataset's folder.")],
    samples: Annotated[int | None, Option(min=1, metavar="N", help="How many to draw.")] = None,
    seed: Annotated[int, Option(min=0, metavar="S", help="The seed of the whole dataset.")] = 0,
    scale: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="The range of the global scale.  [default: 0.8,1.0]")
    ] = None,
    noise: Annotated[
        float | None, Option(metavar="F", help="Each entry's own noise.  [default: 0.1]")
    ] = None,
    distribution: Annotated[
        Distribution | None, Option(case_sensitive=False, help="That of the noise.  [default: uniform]")
    ] = None,
    vary: Annotated[
        str | None, Option(metavar="NAMES", help="The parameters to scale: a grid's loads, or else all.")
    ] = None,
    box: Annotated[
        list[str] | None, Option(metavar="NAME=LOW,HIGH", help="Draw a parameter uniformly. Repeatable.")
    ] = None,
    theta: Annotated[str | None, Option(metavar="FILE", help="Take θ from a file, one per row.")] = None,
    sampler: Annotated[
        Path | None, Option(metavar="FILE.py", help="Draw θ with this file's function sample(rng).")
    ] = None,
    profile: Annotated[
        str | None, Option(metavar="FILE", help="Take sample i's scale from row i of this time series.")
    ] = None,
    profile_column: Annotated[
        str | None, Option(metavar="NAME", help="Its column, if it has several.  [default: load]")
    ] = None,
    perturb: Annotated[
        list[str] | None,
        Option(metavar="NAME=NOISE", help="Also give each entry of a parameter its own factor. Repeatable."),
    ] = None,
    permute_costs: Annotated[
        bool, Option("--permute-costs", help="Also shuffle the generators' costs. Needs --parameters cost.")
    ] = False,
    reserves: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="For ed: require so many times the largest generator.")
    ] = None,
    outage_count: Annotated[
        str | None, Option(metavar="[FEWEST,]MOST", help="N-k: take so many parts out, not --outages' one.")
    ] = None,
    formulation: arguments.Formulation = None,
    outages: arguments.Outages = False,
    parameters: arguments.Fields = None,
    option: arguments.Options = None,
    solve: Annotated[bool, Option(help="Solve, or only evaluate at random points.")] = True,
    tol: Annotated[float, Option(metavar="T", help="The solver's tolerance.")] = 1e-6,
    max_iter: Annotated[int, Option(min=0, metavar="N", help="The solver's iteration limit.")] = 300,
    warm_start: Annotated[
        bool | None, Option(help="Start from a typical sample's optimum.  [default: where that is quicker]")
    ] = None,
    store: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            help="What else to store, separated by commas: objective_gradient, constraints, "
            "constraints_jacobian, constraint_violations, objective_sensitivity, solution_sensitivity.",
        ),
    ] = None,
    layout: Annotated[
        str | None, Option(metavar="NAME", help="blocks, or a grid's default: pglearn, or primal for pf.")
    ] = None,
    dtype: Annotated[
        Precision | None,
        Option(case_sensitive=False, help="The precision on disk: float64, or float32 in a grid's layouts."),
    ] = None,
    test_share: Annotated[float, Option(metavar="F", help="The test split's part of the solved.")] = 0.2,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw statuses and objectives: .png, .svg or .pdf.")
    ] = None,
    device: arguments.Device = "cpu",
    chunk: Annotated[
        int | None, Option(min=1, metavar="N", help="Samples to solve and save at once.")
    ] = None,
    workers: arguments.Workers = None,
    scheduler: arguments.Scheduler = None,
    as_json: arguments.AsJson = False,
) -> None:
    """Sample parameters, solve, and write a dataset.

    The same command resumes a run that was interrupted in any way. The exit status is 3 if no sample is
    solved.
    """
    from batchnlp.cli.terminal import show, show_json
    from batchnlp.datasets import generate_dataset

    options = arguments.problem_options(option, formulation, outages or bool(outage_count), parameters)
    drawing = SamplerOptions(
        theta=theta,
        sampler=sampler,
        box=box or [],
        profile=profile,
        profile_column=profile_column,
        scale=scale,
        noise=noise,
        distribution=distribution and distribution.value,
        vary=vary,
        perturb=perturb or [],
        permute_costs=permute_costs,
        reserves=reserves,
        outages=outages,
        outage_count=outage_count,
    )

    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # what a user's files print is not the summary
        if plot:
            from batchnlp.datasets.figures import open_figure

            if plot.parent.resolve() == out.resolve():
                out.mkdir(parents=True, exist_ok=True)
            figure = stack.enter_context(open_figure(plot))
        model = arguments.load_model(problem, options)
        try:
            summary = generate_dataset(
                model,
                out,
                samples,
                sampler=drawing.samplers(model),
                theta=theta,
                seed=seed,
                solve=solve,
                tol=tol,
                max_iter=max_iter,
                warm_start=warm_start,
                store=arguments.comma_separated(",".join(store or [])),
                layout=layout,
                dtype=dtype and dtype.value,
                test_share=test_share,
                device=device.lower(),
                chunk=chunk,
                workers=workers,
                scheduler=scheduler,
                progress=True,
            )
        except KeyboardInterrupt:
            print("Stopped. The same command resumes.")
            raise Exit(130) from None
        if plot:
            summary.draw(figure)
    if as_json:
        show_json(summary.to_dict())
    else:
        show(summary)
    if summary.splits["infeasible"] == summary.samples:
        print("Error: every sample is infeasible or failed, so train and test are empty", file=sys.stderr)
        raise Exit(arguments.UNSOLVED_EXIT)
