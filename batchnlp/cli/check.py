"""`batchnlp check`."""

from contextlib import ExitStack
from typing import Annotated

import typer

from batchnlp.cli import arguments


def run(
    problem: arguments.Problem,
    x: arguments.Points = None,
    theta: arguments.Parameters = None,
    instance: Annotated[int, typer.Option(min=0, metavar="I", help="The row of the files, from 0.")] = 0,
    formulation: arguments.Formulation = None,
    outages: arguments.Outages = False,
    parameters: arguments.Fields = None,
    option: arguments.Options = None,
    device: arguments.Device = "cpu",
    as_json: arguments.AsJson = False,
) -> None:
    """Compare the derivatives with finite differences.

    Without --x, the point is near the start. If a result is NaN, this finds the term that makes it so.
    The exit status is 1 if anything is wrong.
    """
    from batchnlp import check_derivatives
    from batchnlp.cli.terminal import show, show_json
    from batchnlp.display import as_json_values, block_table, printable
    from batchnlp.scorecard.inputs import open_inputs

    bm = arguments.build(problem, arguments.problem_options(option, formulation, outages, parameters), device)
    with ExitStack() as stack:
        inputs = open_inputs(stack, bm, x or bm.start, theta)
        if instance >= inputs.count:
            raise ValueError(f"--instance must be from 0 to {inputs.count - 1}, not {instance}")
        point = None if x is None else inputs.x.read(instance, instance + 1)[0]
        row = inputs.theta.read(instance, instance + 1)[0] if inputs.theta else None
    result = check_derivatives(bm, point, row)
    result.notes += inputs.notes
    if inputs.count > 1:
        result.notes.append(f"This is instance {instance} of {inputs.count:,}; --instance chooses another.")

    if as_json:
        show_json({"problem": problem, "ok": result.ok, **as_json_values(result)})
    else:
        show(*map(printable, str(result).splitlines()))
        if result.errors:
            rows = [[name, f"{error:.1e}"] for name, error in result.errors.items()]
            show(block_table(["Derivative", "worst error"], rows))
    if not result.ok:
        raise typer.Exit(1)
