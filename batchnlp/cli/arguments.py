"""Arguments that several commands share, and the model that they describe."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout, suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from batchnlp import BatchModel, Model


class Precision(StrEnum):
    """The floating-point type to evaluate in."""

    float64 = "float64"
    float32 = "float32"


UNSOLVED_EXIT = 3
PROBLEM_HELP = "A .m, .nl or .py file, or a name that 'batchnlp info' lists."

Problem = Annotated[str, typer.Argument(metavar="PROBLEM", help=PROBLEM_HELP)]
Options = Annotated[
    list[str] | None,
    typer.Option(
        "--option", metavar="KEY=VALUE", help="An option of the problem, such as outages=true. Repeatable."
    ),
]
Formulation = Annotated[
    str | None,
    typer.Option(
        "--formulation", metavar="NAME", help="For a grid: ac, ac-compact, dc, ed, pf, pglearn or soc."
    ),
]
Outages = Annotated[
    bool,
    typer.Option("--outages", help="For a grid: make the status of each branch and generator part of θ."),
]
Fields = Annotated[
    str | None,
    typer.Option(
        "--parameters", metavar="NAMES", help="What else to make part of θ, such as a grid's rate,cost."
    ),
]
Points = Annotated[
    str | None,
    typer.Option("--x", metavar="FILE", help="Points, one per row: arrays, CSV, .xlsx or .parquet."),
]
Parameters = Annotated[
    str | None,
    typer.Option("--theta", metavar="FILE", help="Parameters, likewise. Without it, the defaults."),
]
Device = Annotated[str, typer.Option("--device", metavar="D", help="cpu, cuda or cuda:N.")]
Workers = Annotated[
    int | None, typer.Option("--workers", min=1, metavar="N", help="Run in N processes on this machine.")
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.")]


def comma_separated(text: str) -> list[str]:
    """The items of a list such as `a,b[1,2]`: a comma inside brackets belongs to its item."""
    items, depth = [""], 0
    for letter in text:
        depth += (letter in "[(") - (letter in "])")
        if letter == "," and depth == 0:
            items.append("")
        else:
            items[-1] += letter
    return [item.strip() for item in items if item.strip()]


def _value(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    items = comma_separated(text)
    return text if items == [text] else items


def parse_options(options: list[str] | None) -> dict[str, Any]:
    """Keyword arguments from KEY=VALUE texts. A value is a truth value, a number, a list or a word."""
    parsed: dict[str, Any] = {}
    for option in options or []:
        key, equals, text = option.partition("=")
        key = key.strip().replace("-", "_")
        if not (key and equals):
            raise ValueError(f"--option takes KEY=VALUE, not {option!r}")
        if key in parsed:
            raise ValueError(f"--option {key} is given twice; separate several values by commas")
        parsed[key] = _value(text.strip())
    return parsed


def problem_options(
    options: list[str] | None, formulation: str | None, outages: bool, parameters: str | None
) -> dict[str, Any]:
    """The keyword arguments of `load`, from the options that every command has."""
    parsed = parse_options(options)
    named = {"formulation": formulation, "outages": outages, "parameters": comma_separated(parameters or "")}
    for name, value in named.items():
        if value and parsed.setdefault(name, value) != value:
            raise ValueError(f"--{name} and --option {name} differ; give one of them")
    return parsed


def load_model(problem: str, options: dict[str, Any]) -> Model:
    """Load a problem."""
    from batchnlp.problems import load

    with redirect_stdout(sys.stderr):  # what a user's model file prints must not end up in the JSON
        return load(problem, **options)


def build(
    problem: str,
    options: dict[str, Any],
    device: str = "cpu",
    dtype: Precision = Precision.float64,
) -> BatchModel:
    """Load a problem and make it ready to evaluate."""
    from batchnlp import BatchModel

    return BatchModel(load_model(problem, options), device=device.lower(), dtype=dtype.value)
