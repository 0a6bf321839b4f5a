"""Which cells the wide benchmark runs: a small set in which every value of every factor appears."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.calls import CALLS, USUAL_CALLS
from benchmarks.wide.interfaces import BRIDGED, BRIDGES, COMMAND_CALLS, LAYOUTS
from benchmarks.workloads import USUAL_WORKLOADS

BATCHES = (1, 6, 64, 1000, 65_536)
DTYPES = ("float64", "float32")
NEW = ("gas-network", "equilibrium", "fair-fit")


class Point(NamedTuple):
    """One cell. `out` says whether the results go into arrays that the caller gives."""

    workload: str
    call: str
    batch: int
    dtype: str
    interface: str
    layout: str
    out: bool


Way = tuple[str, str, bool]  # the last three of those

# (workload, call, B) beyond those that `_contests` deals out.
_EXTREMES = [
    *(("tiny", call, 1) for call in ("objective", "constraints_jacobian", "lagrangian_hprod", "evaluate")),
    *(("tiny", call, 65_536) for call in ("lagrangian_gradient", "lagrangian_hessian")),
    ("tiny", "constraints", 6),
    ("fair-fit", "objective_gradient", 65_536),
    ("luksan-vlcek-1e6", "objective_gradient", 1),
    ("luksan-vlcek-1e6", "constraints_jacobian", 6),
    ("ac-opf-78484", "constraints_jtprod", 1),
    ("ac-opf-78484", "constraints", 64),
]
# Light calls whose arrays are a little larger than the caches.
_GRID = [
    ("ac-opf-200", "constraints_jacobian", 250, "batch-first"),
    *(("ac-opf-200", call, 1024, "columns") for call in ("constraints_jtprod", "lagrangian_hprod")),
]
_COMMANDS = [("ac-opf-118", "constraints", 1000), ("luksan-vlcek", "objective_gradient", 1000)]


def _contests() -> Iterator[tuple[str, str, int]]:
    """Every call on a new model at a small and a large B, and the usual calls dealt over the usual models."""
    for turn, call in enumerate(CALLS):
        workload = "fair-fit" if call.startswith("bound") else NEW[turn % len(NEW)]
        yield from ((workload, call, batch) for batch in ((1, 1000), (6, 64))[turn % 2])
    usual = USUAL_WORKLOADS["cpu"]
    for turn in range(2 * len(usual)):
        call = USUAL_CALLS[(turn + 3) % len(USUAL_CALLS)]
        yield usual[turn % len(usual)], call, (1, 6, 6, 1, 64)[turn % 5]
    yield from _EXTREMES


def _ways(call: str, device: str) -> tuple[list[Way], list[Way]]:
    """The ways to make a call on plain arrays, the fastest first, and those through a bridge."""
    arrays = "cupy" if device == "cuda" else "numpy"
    plain = [(arrays, layout, out) for out in (True, False) for layout in LAYOUTS]
    plain += [("numpy", "columns", False)] * (device == "cuda")
    bridges = () if call not in BRIDGED else BRIDGES if BRIDGED[call][1] else ("torch", "jax")
    return plain, [(bridge, "batch-first", False) for bridge in bridges]


def covering(device: str) -> list[Point]:
    """Each contest in the fastest way, in one other way and through the bridges; every third in float32."""
    points, arrays = [], "cupy" if device == "cuda" else "numpy"
    for turn, (workload, call, batch) in enumerate(_contests()):
        (fastest, *others), bridged = _ways(call, device)
        for way in (fastest, others[turn % len(others)], *bridged):
            points.append(Point(workload, call, batch, DTYPES[turn % 3 == 0], *way))
    points += [
        Point(name, call, batch, "float64", arrays, layout, True) for name, call, batch, layout in _GRID
    ]
    points += [Point(*contest, "float64", "command", "files", False) for contest in _COMMANDS]
    if device == "cuda":  # as in `USUAL_WORKLOADS`
        return [point._replace(workload=point.workload.replace("ac-opf", "grid")) for point in points]
    return points


def crossed(
    workloads: Sequence[str], calls: Sequence[str], batches: Sequence[int], device: str
) -> list[Point]:
    """Every way to make these calls, in both precisions."""
    points = []
    for workload, call, batch, dtype in itertools.product(workloads, calls, batches, DTYPES):
        if call.startswith("bounds") and workload not in ("fair-fit", "gas-network"):
            continue  # the others' bounds are constants, and partly infinite
        ways = [*itertools.chain(*_ways(call, device))]
        if call in COMMAND_CALLS and workload.startswith(("ac-opf", "grid", "luksan")):  # `load` knows these
            ways.append(("command", "files", False))
        points += [Point(workload, call, batch, dtype, *way) for way in ways]
    return points
