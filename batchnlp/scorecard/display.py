"""A report as text for the terminal."""

import math
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from batchnlp.display import MOST_BLOCKS_SHOWN, block_table, facts, printable
from batchnlp.scorecard.findings import BlockViolations, Findings, Gap

_MOST_INSTANCES_SHOWN = 10


def worst_blocks(blocks: dict[str, BlockViolations], most: int) -> dict[str, BlockViolations]:
    """At most so many blocks, the worst ones, in their declared order."""
    kept = set(sorted(blocks, key=lambda name: -blocks[name].worst)[:most])
    return {name: block for name, block in blocks.items() if name in kept}


def _figure(value: float | None, style: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, style) if value else "0"


def _violations(heading: str, blocks: dict[str, BlockViolations]) -> Group:
    rows = [
        [
            name,
            f"{block.rows:,}",
            f"{block.violated:,}",
            _figure(block.mean, ".2e"),
            _figure(block.worst, ".2e"),
            _figure(block.worst_instance, "d"),
            _figure(block.worst_row, "d"),
        ]
        for name, block in worst_blocks(blocks, MOST_BLOCKS_SHOWN).items()
    ]
    headings = [
        heading,
        "rows",
        "instances\nviolated",
        "mean\nviolation",
        "worst\nviolation",
        "at\ninstance",
        "at\nrow",
    ]
    return block_table(headings, rows, len(blocks) - len(rows))


def _instances(count: int, first: list[int]) -> str:
    more = ", …" if count > _MOST_INSTANCES_SHOWN else ""
    return (
        f"{count:,} (instance{'s' * (count > 1)} {', '.join(map(str, first[:_MOST_INSTANCES_SHOWN]))}{more})"
    )


def _gap(gap: Gap, instances: int) -> list[tuple[str, str]]:
    """First the errors' sizes, since gaps below and above the reference would cancel."""
    if not gap.count:
        return [("Gap", "no instance has both a finite result and a finite reference")]
    worst, instance = (
        (gap.best, gap.best_instance) if -gap.best > gap.worst else (gap.worst, gap.worst_instance)
    )
    sizes = f"mean {_percent(gap.mean_absolute)}, worst {_percent(abs(worst))} (instance {instance})"
    if not math.isnan(gap.feasible_mean_absolute):
        sizes += f", mean of the feasible {_percent(gap.feasible_mean_absolute)}"
    if gap.count < instances:
        sizes += f", over {gap.count:,} of {instances:,} instances"
    signed = f"mean {_percent(gap.mean)}, from {_percent(gap.best)} to {_percent(gap.worst)}"
    return [("Gap", sizes), ("With signs", f"{signed}; positive is worse than the reference")]


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def _duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def render(report: Findings, heading: Sequence[tuple[str, str]] = ()) -> RenderableType:
    """The summary below any other facts, a table each for constraints and variable bounds, and the notes."""
    objective = report.objective
    # Rounded down, so that 100% means all of them.
    share = report.feasible * 1000 // report.instances / 10
    tolerance = f"{report.tol:g}" + (", beyond the rounding of float32" if report.allows_rounding else "")
    rows = [
        ("Feasible", f"{report.feasible:,} of {report.instances:,} ({share:g}%) at tolerance {tolerance}")
    ]
    rows.append(
        ("Objective", objective.describe() if objective.count > 1 else _figure(objective.mean, ".10g"))
    )
    if report.gap:
        rows += _gap(report.gap, report.instances)
    if report.nan_count:
        listed = _instances(report.nan_count, report.nan_instances)
        rows.append(("NaN or inf", f"{listed}: infeasible, and left out of the statistics"))
    if report.nan_derivative_count:
        listed = _instances(report.nan_derivative_count, report.nan_derivative_instances)
        rows.append(("NaN or inf", f"{listed} in the derivatives only"))
    bounds = {name: block for name, block in report.bounds.items() if block.worst > 0}
    if objective.count and not bounds:
        rows.append(("Bounds", "every variable is within its bounds"))
    rows.append(("Computed", ", ".join(report.outputs)))
    rate = f"{_duration(report.seconds)}, {report.instances_per_second:,.0f} instances/s"
    rows.append(("Time", f"{rate}, after {_duration(report.warmup_seconds)} of warm-up"))

    parts: list[RenderableType] = [facts([*heading, *rows])]
    for title, blocks in (("Constraints", report.constraints), ("Bounds on", bounds)):
        if blocks:
            parts.append(_violations(title, blocks))
    if report.notes:
        parts += ["", *(Text(printable(note)) for note in report.notes)]
    return Group(*parts)
