"""Time every evaluation call beside CasADi and JAX, or on a GPU beside JAX and torch.compile.

Each peer runs in several variants, and the fastest counts. † marks a cell at the memory limit: within 1.5
times the time to read the input rows that the call needs and to fill its output, plus 30 µs.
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
from batchnlp.timing import rows_read
from benchmarks.calls import (
    USUAL_CALLS,
    Contestant,
    Inputs,
    Pattern,
    Withdrawn,
    bind,
    draw_inputs,
    pattern_of,
    relative_difference,
)
from benchmarks.report import SMALL_NOTE, Cell, Run, table_line
from benchmarks.timing import DEVICES, Cpu, versions
from benchmarks.workloads import SMALL_WORKLOADS, USUAL_WORKLOADS, WORKLOADS, Workload

PEERS = {"cpu": ["casadi", "jax"], "cuda": ["jax", "torch"]}
TOLERANCES = {"float64": 1e-10, "float32": 1e-3}
SAMPLE = 16  # columns on which each variant is checked; the fastest is checked on all of them


def entrants(
    peers: Sequence[str], workload: Workload, call: str, inputs: Inputs, device: str
) -> Iterator[Contestant | Withdrawn]:
    """The variants of all the peers, each built only when its turn comes."""
    for peer in peers:
        yield from import_module(f"benchmarks.peers.{peer}_peer").contestants(workload, call, inputs, device)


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


def rows_needed(workload: Workload, call: str, device: Cpu) -> int:
    """The input rows of a call by CasADi's count, or on a GPU, where CasADi is not required, by our own."""
    if device.name == "cuda":
        return rows_read(workload.batched.model, call)  # this includes rows whose coefficient is zero
    from benchmarks.peers import casadi_graph, casadi_peer

    return sum(casadi_graph.rows_read(casadi_peer.graph_of(workload).function(call)))


def measure(name: str, workload: Workload, options: argparse.Namespace, device: Cpu) -> Iterator[Cell]:
    """The cells of one workload."""
    model = bn.BatchModel(workload.model(), device=device.name, dtype=np.dtype(options.dtype))
    draws = {
        batch: draw_inputs(workload, workload.batched.ncon, batch, options.dtype) for batch in options.batch
    }
    for call in options.call:
        rows = rows_needed(workload, call, device)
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
                variants = entrants(options.peer, workload, call, inputs, device.name)
                time_peers(
                    cell, variants, np.atleast_2d(device.to_host(out)), pattern_of(model, call), device
                )
            yield cell


def prepare(workloads: Iterator[tuple[str, Workload]], options: argparse.Namespace) -> None:
    """Build every variant of every peer, which leaves it in the cache."""
    for name, workload in workloads:
        for batch in options.batch:
            inputs = draw_inputs(workload, workload.batched.ncon, batch, options.dtype)
            for call in options.call:
                built = [
                    entry.name for entry in entrants(options.peer, workload, call, inputs, options.device)
                ]
                progress(f"{name} {call} at B = {batch}: {'; '.join(built)}")


def compare(workloads: Iterator[tuple[str, Workload]], options: argparse.Namespace) -> Run:
    """Measure every cell, saving the run as it grows."""
    device = DEVICES[options.device]()
    run = Run(device.name, options.dtype, device.describe(), versions(*options.peer))
    if options.small:
        run.notes.append(SMALL_NOTE)
    earlier = {}
    if options.against:
        earlier = {cell.key: cell for cell in run.borrow_peers(options.against).cells}
    if "casadi" in options.peer and options.dtype != "float64":
        run.notes.append("CasADi computes in float64, its only precision.")
    for name, workload in workloads:
        for cell in measure(name, workload, options, device):
            record(run, cell, earlier, options.json)
    return run


def record(run: Run, cell: Cell, earlier: dict[Any, Cell], path: Path | None) -> None:
    """Add a cell to the run, with the peers' times from `earlier` if it is there; show it and save."""
    if cell.key in earlier:
        cell.peers, cell.withdrawn = earlier[cell.key].peers, earlier[cell.key].withdrawn
    run.cells.append(cell)
    progress(table_line(run.row(cell).values()))
    if path:
        run.save(path)


progress = partial(print, file=sys.stderr, flush=True)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evaluation", description=__doc__)
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS)
    parser.add_argument("--call", nargs="+", choices=USUAL_CALLS, default=USUAL_CALLS)
    parser.add_argument("--batch", nargs="+", type=int, default=[64, 1024])
    parser.add_argument("--dtype", choices=TOLERANCES, default="float64")
    add_run_options(parser)
    options = parser.parse_args(arguments)
    choose_peers(parser, options, PEERS[options.device])
    return options


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """The options that say where to run, against what, and where to save."""
    parser.add_argument("--device", choices=DEVICES, default="cpu")
    parser.add_argument(
        "--peer", nargs="+", choices=["casadi", "jax", "torch"], help="instead of the usual ones"
    )
    parser.add_argument("--small", action="store_true", help="tiny workloads, to try the benchmark itself")
    parser.add_argument("--brief", action="store_true", help="print an overview, and not every cell")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all the times to this file")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--prepare", action="store_true", help="only build the peers and cache them")
    mode.add_argument("--only-ours", action="store_true", help="run no peer")
    mode.add_argument("--against", type=Path, metavar="FILE", help="take the peers' times from a --json file")


def choose_peers(parser: argparse.ArgumentParser, options: argparse.Namespace, usual: list[str]) -> None:
    """Check the options, and leave in `options.peer` the peers to run."""
    if min(options.batch or [1]) < 1:
        parser.error("--batch must be at least 1")
    if options.device == "cuda" and "casadi" in (options.peer or ()):
        parser.error("CasADi does not run on a GPU")
    options.peer = [] if options.only_ours or options.against else options.peer or usual


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the table on standard output, and each cell on standard error as it is measured."""
    options = parse(arguments)
    makers = SMALL_WORKLOADS if options.small else WORKLOADS
    workloads = ((name, makers[name]()) for name in options.workload or USUAL_WORKLOADS[options.device])
    if options.prepare:
        prepare(workloads, options)
    else:
        print(compare(workloads, options).markdown(options.brief))


if __name__ == "__main__":
    main()
