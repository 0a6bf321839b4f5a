"""What scoring a batch finds, as plain data."""

from dataclasses import dataclass, field

from batchnlp.moments import Statistics

HISTOGRAM_DECADES = range(-16, 9)
MOST_LISTED_INSTANCES = 1000


@dataclass(frozen=True)
class BlockViolations:
    """How far one block lies outside its bounds. Instances, and rows within the block, count from 0.

    `mean` is over all rows and instances. The worst instance and row are None where nothing is violated.
    `violated` counts the instances beyond the tolerance. `histogram` counts instances by their worst row:
    first those up to 1e-16, then one entry per decade up to 1e8, then the rest.
    """

    rows: int
    mean: float
    worst: float
    worst_instance: int | None
    worst_row: int | None
    violated: int
    histogram: list[int] = field(repr=False)


@dataclass(frozen=True)
class Gap:
    """`sense·(objective − reference) / |reference|`: positive is worse, and a reference of 0 divides by 1.

    `count` instances have a finite result and reference. `best` is the lowest gap and `worst` the highest, so
    the largest error is one of the two. The `feasible_` means are over the feasible instances.
    """

    count: int
    mean: float
    mean_absolute: float
    best: float
    worst: float
    worst_instance: int | None
    feasible_mean: float
    best_instance: int | None
    feasible_mean_absolute: float


@dataclass(frozen=True)
class Findings:
    """The fields of a `Report`, which explains them."""

    instances: int
    tol: float
    feasible: int
    feasible_share: float
    objective: Statistics
    constraints: dict[str, BlockViolations]
    bounds: dict[str, BlockViolations]
    gap: Gap | None
    nan_count: int
    nan_instances: list[int]
    nan_derivative_count: int
    nan_derivative_instances: list[int]
    outputs: list[str]
    seconds: float
    instances_per_second: float
    warmup_seconds: float
    notes: list[str]
    allows_rounding: bool
