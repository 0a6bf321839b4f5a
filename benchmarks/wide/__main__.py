"""Time every evaluation call through every interface beside its best peer, and list the worst first.

By default a covering set of cells runs, which the filters narrow. With --all, every combination that the
filters allow runs. The peers always work in their own best layout, into a buffer that they already have.
"""

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import batchnlp as bn
from benchmarks.calls import CALLS, Contestant, Withdrawn, draw_inputs, pattern_of
from benchmarks.evaluation import (
    PEERS,
    add_run_options,
    check,
    choose_peers,
    entrants,
    progress,
    record,
    time_peers,
)
from benchmarks.report import SMALL_NOTE, Run
from benchmarks.timing import DEVICES, Cpu, versions
from benchmarks.wide import interfaces
from benchmarks.wide.design import BATCHES, DTYPES, NEW, Point, covering, crossed
from benchmarks.wide.models import SMALL_WORKLOADS, WORKLOADS
from benchmarks.wide.results import WideCell, WideRun
from benchmarks.workloads import Workload

NOTES = [
    "Every peer has its own best layout and reuses its output, whatever ours is given. CasADi computes in "
    "float64 only. `evaluate` is the objective, its gradient, the constraints and their violations.",
    "The command is a whole process that reads the problem and also scores the points. Its peer is a script "
    "that loads a library compiled earlier.",
]


def contest(
    workload: Workload, model: bn.BatchModel, points: list[Point], options: argparse.Namespace, clock: Cpu
) -> Iterator[WideCell]:
    """Cells that differ only in how we are called, and so share the peers' times and values."""
    _, call, batch, dtype, interface, *_ = points[0]
    inputs, pattern = draw_inputs(workload, model.ncon, batch, dtype), pattern_of(model, call)
    expected = interfaces.on_arrays(model, call, inputs, clock, "columns", False).result()
    rivals = WideCell(ours=0, ours_allocating=0, transfer=0, **points[0]._asdict())

    def ours(point: Point) -> Contestant:
        if point.interface == "command":
            return interfaces.as_command(workload, call, inputs, clock.name, Path(folder))
        if point.interface in interfaces.BRIDGES:
            return getattr(interfaces, f"through_{point.interface}")(model, call, inputs)
        arrays = clock if point.interface == "cupy" else Cpu()
        return interfaces.on_arrays(model, call, inputs, arrays, point.layout, point.out)

    def peers() -> Iterator[Contestant | Withdrawn]:
        if interface != "command":
            yield from entrants(options.peer, workload, call, inputs, clock.name)
        elif "casadi" in options.peer:
            yield interfaces.casadi_command(workload, call, Path(folder))
        elif options.peer:
            yield Withdrawn("a script", "only CasADi has one")

    with tempfile.TemporaryDirectory() as folder:
        times = []
        for contestant in map(ours, points):
            if interface == "command":  # each process starts afresh, and the first fills the cache
                times.append(statistics.median(clock.seconds(contestant.run) for _ in range(3)))
            else:
                clock.warm_up(contestant.run)
                times.append(0 if options.prepare else clock.median(contestant.run))
            check(contestant, expected, None, slice(None))
        if options.prepare:
            progress(f"{points[0].workload} {call} at B = {batch}: {sum(1 for _ in peers())} variants built")
            return
        time_peers(rivals, peers(), expected, pattern, clock)
    for point, seconds in zip(points, times, strict=True):
        yield WideCell(**vars(rivals) | point._asdict() | {"ours": seconds})


def measure(points: list[Point], options: argparse.Namespace, clock: Cpu) -> Iterator[WideCell]:
    """All the cells, a workload at a time."""

    def shared(point: Point) -> tuple[object, ...]:
        return *point[:4], point.interface == "command"

    for name, own in itertools.groupby(sorted(points, key=shared), lambda point: point.workload):
        workload = (SMALL_WORKLOADS if options.small else WORKLOADS)[name]()
        models = cache(partial(bn.BatchModel, workload.batched.model, clock.name))
        for _, group in itertools.groupby(own, shared):
            alike = list(group)
            yield from contest(workload, models(alike[0].dtype), alike, options, clock)


def choose(options: argparse.Namespace) -> list[Point]:
    """The cells that the command line asks for."""
    if options.all:
        factors = options.workload or NEW, options.call or list(CALLS), options.batch or BATCHES[:4]
        points = crossed(*factors, options.device)
    else:
        points = covering(options.device)
    for factor in ("workload", "call", "batch", "dtype", "interface", "layout"):
        if wanted := getattr(options, factor):
            points = [point for point in points if getattr(point, factor) in wanted]
    return points


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the table on standard output, and each cell on standard error as it is measured."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS)
    parser.add_argument("--call", nargs="+", choices=CALLS)
    parser.add_argument("--batch", nargs="+", type=int)
    parser.add_argument("--dtype", nargs="+", choices=DTYPES)
    parser.add_argument("--interface", nargs="+", choices=["numpy", "cupy", *interfaces.BRIDGES, "command"])
    parser.add_argument("--layout", nargs="+", choices=interfaces.LAYOUTS)
    parser.add_argument("--all", action="store_true", help="unfiltered: the three new models, up to B = 1000")
    parser.add_argument(
        "--chart", type=Path, metavar="FILE.svg", help="only draw the file given by --against"
    )
    add_run_options(parser)
    options = parser.parse_args(arguments)
    if options.chart:
        from benchmarks.wide.chart import draw

        if not options.against:
            parser.error("--chart needs --against FILE, with a --json file of benchmarks.evaluation")
        return draw(Run.load(options.against), options.chart)
    # torch.compile takes about a minute for each cell, so here it runs only on request.
    choose_peers(parser, options, [peer for peer in PEERS[options.device] if peer != "torch"])
    if not (points := choose(options)):
        parser.error("no cell matches these filters; --all has more than the covering set")

    clock = DEVICES[options.device]()
    notes = [*NOTES, *[SMALL_NOTE] * options.small]
    run = WideRun(clock.name, "Both precisions", clock.describe(), versions(*options.peer), notes)
    earlier = {cell.key: cell for cell in run.borrow_peers(options.against).cells} if options.against else {}
    for cell in measure(points, options, clock):
        record(run, cell, earlier, options.json)
    if run.cells:
        print(run.markdown(options.brief))


if __name__ == "__main__":
    main()
