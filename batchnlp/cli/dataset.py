"""`batchnlp dataset`."""

from __future__ import annotations

import runpy
import sys
from contextlib import ExitStack, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from batchnlp.cli import arguments
from batchnlp.cli.arguments import Precision

if TYPE_CHECKING:
    from batchnlp import Model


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
        str | None, Option(metavar="NAME", help="blocks, or pglearn, which is the default for AC-OPF.")
    ] = None,
    dtype: Annotated[
        Precision | None,
        Option(case_sensitive=False, help="The precision on disk: float64, or float32 for pglearn."),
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

    options = arguments.problem_options(option, formulation, outages, parameters)
    scaling: dict[str, Any] = {"noise": noise, "distribution": distribution and distribution.value}
    scaling["parameters"] = vary and arguments.comma_separated(vary)
    if scale is not None:
        scaling["low"], scaling["high"] = _interval(scale, "--scale")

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
                sampler=_samplers(model, scaling, box or [], sampler, theta is not None, outages),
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


def _interval(text: str, option: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise ValueError(f"{option} needs two numbers as LOW,HIGH, not {text!r}") from None
    return low, high


def _samplers(
    model: Model, scaling: dict[str, Any], boxes: list[str], file: Path | None, has_theta: bool, outages: bool
) -> list[Any] | None:
    """What the options ask for, in the order function, boxes, scale, outage; None for the default."""
    from batchnlp.datasets import Box, Scaled, conventions_of

    samplers: list[Any] = []
    if file:
        function = runpy.run_path(str(file)).get("sample")
        if not callable(function):
            raise ValueError(f"{file} defines no function sample(rng)")
        samplers.append(function)
    if boxes:
        pairs = [box.rpartition("=") for box in boxes]
        samplers.append(Box({name.strip(): _interval(text, f"--box {name}") for name, _, text in pairs}))
    if settings := {name: value for name, value in scaling.items() if value is not None}:
        samplers.append(Scaled(**settings))
    if not (samplers or has_theta):
        return None
    # A file or a function may set the statuses itself.
    adds_outage = outages or not (file or has_theta)
    return [*samplers, *(conventions_of(model).samplers if adds_outage else ())]
