"""`batchnlp info`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from batchnlp.cli import arguments

if TYPE_CHECKING:
    import numpy as np

    from batchnlp import BatchModel


def run(
    problem: Annotated[str | None, typer.Argument(metavar="[PROBLEM]", help=arguments.PROBLEM_HELP)] = None,
    formulation: arguments.Formulation = None,
    outages: arguments.Outages = False,
    parameters: arguments.Fields = None,
    option: arguments.Options = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the sparsity patterns: .png, .svg or .pdf.")
    ] = None,
    as_json: arguments.AsJson = False,
) -> None:
    """Describe a problem, or list the built-in ones."""
    from batchnlp.cli.terminal import show_json

    options = arguments.problem_options(option, formulation, outages, parameters)
    if problem is None:
        if plot or options:
            given = "plot" if plot else "option" if option else next(iter(options))
            raise ValueError(f"--{given} needs a problem")
        _list_library(as_json)
        return

    with ExitStack() as stack:
        if plot:
            from batchnlp.datasets.figures import open_figure
            from batchnlp.scorecard import plots

            figure = stack.enter_context(open_figure(plot))
        bm = arguments.build(problem, options)
        structures, notes = _structures(bm)
        if plot:
            row_blocks = {"Jacobian": bm.model.constraints, "Hessian": bm.model.variables}
            titles = {"Jacobian": "Jacobian", "Hessian": "Hessian, lower triangle"}
            patterns = [
                plots.Pattern(titles[name], rows, columns, row_blocks[name], bm.model.variables)
                for name, (rows, columns) in structures.items()
                if row_blocks[name]
            ]
            plots.draw_patterns(figure, patterns)

    description = _describe(problem, bm, structures, notes)
    if as_json:
        show_json(description)
    else:
        _show_description(description)


def _list_library(as_json: bool) -> None:
    from batchnlp.cli.terminal import show, show_json
    from batchnlp.display import facts
    from batchnlp.problems import LIBRARY

    if as_json:
        show_json({name: {"usage": entry.usage, "summary": entry.summary} for name, entry in LIBRARY.items()})
    else:
        listing = facts([(entry.usage, entry.summary) for entry in LIBRARY.values()])
        show(listing, "", "A problem may also be a MATPOWER (.m), AMPL (.nl) or Python (.py) file.")


def _structures(bm: BatchModel) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], list[str]]:
    """The sparsity patterns, and why any is missing."""
    from batchnlp import TooLargeError

    structures, notes = {}, []
    for name, structure in (("Jacobian", bm.jacobian_structure), ("Hessian", bm.hessian_structure)):
        try:
            structures[name] = structure()
        except TooLargeError as error:
            notes.append(f"{name}: {error}")
    return structures, notes


def _describe(
    problem: str, bm: BatchModel, structures: Mapping[str, tuple[np.ndarray, np.ndarray]], notes: list[str]
) -> dict[str, Any]:
    import numpy as np

    def blocks(slices: Mapping[str, slice], *bounds: np.ndarray) -> dict[str, dict[str, int]]:
        """Each block's place and, given bounds, how many of its entries have equal and other finite ones."""
        masks = {}
        if bounds:
            equal = bounds[0] == bounds[1]
            masks = {"equal": equal, "bounded": np.isfinite(bounds).any(axis=0) & ~equal}
        return {
            name: {"start": entries.start, "size": entries.stop - entries.start}
            | {kind: int(mask[entries].sum()) for kind, mask in masks.items()}
            for name, entries in slices.items()
        }

    x_lower, x_upper, c_lower, c_upper = bm.bounds()
    nonzeros = {name: len(rows) for name, (rows, _) in structures.items()}
    return {
        "problem": problem,
        "sense": "minimize" if bm.sense > 0 else "maximize",
        "nvar": bm.nvar,
        "npar": bm.npar,
        "ncon": bm.ncon,
        "jacobian_nonzeros": nonzeros.get("Jacobian"),
        "hessian_nonzeros": nonzeros.get("Hessian"),
        "variables": blocks(bm.model.variables, x_lower, x_upper),
        "parameters": blocks(bm.model.parameters),
        "constraints": blocks(bm.model.constraints, c_lower, c_upper),
        "notes": notes,
    }


def _show_description(description: dict[str, Any]) -> None:
    from batchnlp.cli.terminal import show
    from batchnlp.display import MOST_BLOCKS_SHOWN, block_table, facts, printable, sizes

    def nonzeros(key: str, where: str = "") -> str:
        return "not available" if description[key] is None else f"{description[key]:,} nonzeros{where}"

    show(
        facts(
            [
                ("Problem", description["problem"]),
                ("Size", sizes(description["nvar"], description["ncon"], description["npar"])),
                ("Sense", description["sense"]),
                ("Jacobian", nonzeros("jacobian_nonzeros")),
                ("Hessian", nonzeros("hessian_nonzeros", " in the lower triangle")),
            ]
        )
    )
    for kind, headings in (
        ("variables", ["fixed", "bounded"]),
        ("parameters", []),
        ("constraints", ["equalities", "inequalities"]),
    ):
        blocks = list(description[kind].items())
        rows = [
            [name, *(f"{count:,}" for count in block.values())] for name, block in blocks[:MOST_BLOCKS_SHOWN]
        ]
        if rows:
            show(block_table([kind.title(), "from", "size", *headings], rows, len(blocks) - len(rows)))
    for note in description["notes"]:
        show("", printable(note))
