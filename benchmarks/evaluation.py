"""Time every evaluation call beside CasADi and JAX, or on a GPU beside JAX and torch.compile.

Each peer runs in several variants, and the fastest counts. A cell passes at twice the speed of the best peer,
or within its limit: 1.5 times the time to read the input rows that the call needs and to fill its output,
plus 30 µs.
"""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import batchnlp as bn
from benchmarks.calls import (
    CALLS,
    Contestant,
    Inputs,
    Pattern,
    Withdrawn,
    bind,
    draw_inputs,
    pattern_of,
    relative_difference,
)
from benchmarks.peers.casadi_graph import Graph, rows_read
from benchmarks.report import SMALL_NOTE, Cell, Run, table_line
from benchmarks.timing import DEVICES, Cpu, versions
from benchmarks.workloads import SMALL_WORKLOADS, WORKLOADS

PEERS = {"cpu": ["casadi", "jax"], "cuda": ["jax", "torch"]}
TOLERANCES = {"float64": 1e-10, "float32": 1e-3}
SAMPLE = 16  # columns on which each variant is checked; the fastest is checked on all of them


def entrants(
    peers: Sequence[str], graph: Graph, call: str, inputs: Inputs, device: str
) -> Iterator[Contestant | Withdrawn]:
    """The variants of all the peers, each built only when its turn comes."""
    for peer in peers:
        yield from import_module(f"benchmarks.peers.{peer}_peer").contestants(graph, call, inputs, device)


def check(contestant: Contestant, ours: np.ndarray, pattern: Pattern | None, columns: Any) -> None:
    """Stop the run unless the contestant's latest result is ours, in these columns."""
    theirs = contestant.result()[:, columns]
    difference = relative_difference(ours[:, columns], pattern, theirs, contestant.pattern)
    if not difference <= TOLERANCES[ours.dtype.name]:
        raise ValueError(f"{contestant.name} differs from batchnlp by {difference:.1e} of the largest entry")


def time_peers(
    cell: Cell,
    variants: Iterator[Contestant | Withdrawn],
    ours: np.ndarray,
    pattern: Pattern | None,
    device: Cpu,
) -> None:
    """Enter the time of each variant in the cell. No time counts unless the values agree with ours."""
    sample = np.linspace(0, cell.batch - 1, min(SAMPLE, cell.batch), dtype=int)
    best, winner = math.inf, None
    for variant in variants:
        if isinstance(variant, Withdrawn):
            cell.withdrawn[variant.name] = variant.reason
            continue
        seconds = device.median(variant.run, best)
        check(variant, ours, pattern, sample)
        cell.peers[variant.name] = seconds
        if seconds < best:
            best, winner = seconds, variant
    if winner:
        winner.run()  # variants may share an output buffer
        check(winner, ours, pattern, slice(None))


def measure(name: str, graph: Graph, options: argparse.Namespace, device: Cpu) -> Iterator[Cell]:
    """The cells of one workload."""
    model = bn.BatchModel(graph.workload.model(), device=device.name, dtype=np.dtype(options.dtype))
    draws = {batch: draw_inputs(graph.workload, graph.ncon, batch, options.dtype) for batch in options.batch}
    for call in options.call:
        rows = sum(rows_read(graph.function(call)))
        for batch, inputs in draws.items():
            resident = {key: device.xp.asarray(values) for key, values in inputs.items()}
            allocating = bind(model, call, resident)
            first = allocating()
            out = device.xp.empty(first.shape, first.dtype)
            del first
            in_place = bind(model, call, resident, out=out)
            device.warm_up(in_place)
            times = device.median(in_place), device.median(allocating)
            transfer = device.transfer_time(rows * batch * out.itemsize, out.nbytes)
            cell = Cell(name, call, batch, *times, transfer)
            if options.peer:
                variants = entrants(options.peer, graph, call, inputs, device.name)
                time_peers(
                    cell, variants, np.atleast_2d(device.to_host(out)), pattern_of(model, call), device
                )
            yield cell


def prepare(graphs: Iterator[tuple[str, Graph]], options: argparse.Namespace) -> None:
    """Build every variant of every peer, which leaves it in the cache."""
    for name, graph in graphs:
        for batch in options.batch:
            inputs = draw_inputs(graph.workload, graph.ncon, batch, options.dtype)
            for call in options.call:
                built = [entry.name for entry in entrants(options.peer, graph, call, inputs, options.device)]
                progress(f"{name} {call} at B = {batch}: {'; '.join(built)}")


def compare(graphs: Iterator[tuple[str, Graph]], options: argparse.Namespace) -> Run:
    """Measure every cell, saving the run as it grows."""
    device = DEVICES[options.device]()
    run = Run(device.name, options.dtype, device.describe(), versions(*options.peer))
    if options.small:
        run.notes.append(SMALL_NOTE)
    earlier = {}
    if options.against:
        before = Run.load(options.against)
        if (before.device, before.dtype) != (run.device, run.dtype):
            raise ValueError(f"{options.against} holds times for {before.dtype} on {before.device}")
        earlier = {cell.key: cell for cell in before.cells}
        run.notes.append(
            f"**Not one run.** The peers' times are from {options.against}, on {before.hardware}, and no "
            "values were checked. Use these ratios for tuning only."
        )
    if "casadi" in options.peer and options.dtype != "float64":
        run.notes.append("CasADi computes in float64, its only precision.")
    for name, graph in graphs:
        for cell in measure(name, graph, options, device):
            if cell.key in earlier:
                cell.peers, cell.withdrawn = earlier[cell.key].peers, earlier[cell.key].withdrawn
            run.cells.append(cell)
            progress(table_line(run.row(cell).values()))
            if options.json:
                run.save(options.json)
    return run


progress = partial(print, file=sys.stderr, flush=True)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evaluation", description=__doc__)
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--call", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--batch", nargs="+", type=int, default=[64, 1024])
    parser.add_argument("--dtype", choices=TOLERANCES, default="float64")
    parser.add_argument("--device", choices=DEVICES, default="cpu")
    parser.add_argument(
        "--peer", nargs="+", choices=["casadi", "jax", "torch"], help="instead of the usual two"
    )
    parser.add_argument("--small", action="store_true", help="tiny workloads, to try the benchmark itself")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all the times to this file")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--prepare", action="store_true", help="only build the peers and cache them")
    mode.add_argument("--only-ours", action="store_true", help="run no peer")
    mode.add_argument("--against", type=Path, metavar="FILE", help="take the peers' times from a --json file")
    options = parser.parse_args(arguments)
    if min(options.batch) < 1:
        parser.error("--batch must be at least 1")
    if options.device == "cuda" and "casadi" in (options.peer or ()):
        parser.error("CasADi does not run on a GPU")
    options.peer = [] if options.only_ours or options.against else options.peer or PEERS[options.device]
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the table on standard output, and each cell on standard error as it is measured."""
    options = parse(arguments)
    workloads = SMALL_WORKLOADS if options.small else WORKLOADS
    graphs = ((name, Graph(workloads[name]())) for name in options.workload)
    if options.prepare:
        prepare(graphs, options)
    else:
        print(compare(graphs, options).markdown())


if __name__ == "__main__":
    main()
