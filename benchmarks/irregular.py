"""Time what a user with their own model waits for.

That is: an irregular model of thousands of unlike terms beside CasADi's virtual machine, a new small model's
first derivatives, a folder of .nl files, and the loading of a 10 MB one.
"""

import argparse
import operator
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np

import batchnlp as bn
from batchnlp.problems import load
from benchmarks.calls import FIRST_ORDER, bind, draw_inputs, pattern_of
from benchmarks.evaluation import check, progress
from benchmarks.peers.casadi_graph import Graph, Symbols
from benchmarks.peers.casadi_peer import buffers, mapped
from benchmarks.report import milliseconds, table
from benchmarks.timing import CORES, Cpu, versions

CALLS = (*FIRST_ORDER, "lagrangian_hessian")
PUBLIC_FILES = Path(__file__).resolve().parents[2] / "shared" / "data" / "nl"
_UNARY = {"sin": 41, "cos": 46, "tanh": 37, "atan": 49}
_BINARY = {"add": 0, "sub": 1, "mul": 2}

# A variable's index, a constant, or an operator's name and its operands.
Tree = int | float | tuple[Any, ...]


class Irregular:
    """`terms` random expressions, all of different shapes. Half are constraints; the rest add up to f."""

    def __init__(self, terms: int, seed: int = 0) -> None:
        self._random = random.Random(seed)
        self.start, self.theta = np.full(max(terms // 2, 8), 0.5), np.zeros(0)
        shapes: dict[tuple[str, ...], Tree] = {}
        while len(shapes) < terms:
            tree = self._grow(self._random.randint(4, 8), self._random.randrange(self.start.size))
            shapes[tuple(token if token[0] == "o" else token[0] for token in _tokens(tree))] = tree
        trees = list(shapes.values())
        self.costs, self.constraints = trees[::2], trees[1::2]

    def _grow(self, operators: int, near: int) -> Tree:
        draw = self._random
        if operators == 0:
            return (near + draw.randrange(8)) % self.start.size
        if draw.random() < 0.4:
            return draw.choice(list(_UNARY)), self._grow(operators - 1, near)
        name, left = draw.choice(list(_BINARY)), draw.randrange(operators)
        first = draw.uniform(0.5, 2) if left == 0 and draw.random() < 0.3 else self._grow(left, near)
        return name, first, self._grow(operators - 1 - left, near)

    def model(self) -> bn.Model:
        """Written one scalar at a time, in a Python loop."""
        model = bn.Model()
        x = model.variable("x", self.start.size, start=self.start)
        model.minimize(sum(_value(tree, bn, x) for tree in self.costs))
        model.constraint("c", [_value(tree, bn, x) for tree in self.constraints], upper=0)
        return model

    def stacked(self, _namespace: Any, x: Symbols, _theta: Symbols) -> tuple[Symbols, Symbols]:
        """The objective and the constraints, for `Graph`."""
        cost = sum(_value(tree, ca, x.column) for tree in self.costs)
        return Symbols.of(cost, ()), Symbols.of(
            ca.vertcat(*(_value(t, ca, x.column) for t in self.constraints))
        )

    def write(self, path: Path, copies: int = 1) -> Path:
        """As a text .nl file, with each constraint `copies` times."""
        n, rows = self.start.size, ["\n".join(_tokens(tree)) for tree in self.constraints] * copies
        lines = ["g3 1 1 0", f"{n} {len(rows)} 1 0 0", f"{len(rows)} 1", "0 0", f"{n} {n} {n}", "0 0 0 1"]
        lines += ["0 0 0 0 0", "0 0", "0 0", "0 0 0 0 0", *(f"C{i}\n{row}" for i, row in enumerate(rows))]
        lines += ["O0 0", "o54", str(len(self.costs)), *(t for tree in self.costs for t in _tokens(tree))]
        lines += ["r", *["1 0"] * len(rows), "b", *["3"] * n, ""]
        path.write_text("\n".join(lines), encoding="ascii")
        return path


def _value(tree: Tree, library: Any, x: Any) -> Any:
    if not isinstance(tree, tuple):
        return x[tree] if isinstance(tree, int) else tree
    function = getattr(library if tree[0] in _UNARY else operator, tree[0])
    return function(*(_value(operand, library, x) for operand in tree[1:]))


def _tokens(tree: Tree) -> Iterator[str]:
    if isinstance(tree, tuple):
        yield f"o{(_UNARY | _BINARY)[tree[0]]}"
        for operand in tree[1:]:
            yield from _tokens(operand)
    else:
        yield f"{'v' if isinstance(tree, int) else 'n'}{tree}"


def first_results(make: Callable[[], bn.Model]) -> tuple[bn.BatchModel, float]:
    """The model, and the seconds from nothing to one result of every call."""
    begin = time.perf_counter()
    model = bn.BatchModel(make())
    inputs = {"x": model.start, "theta": None, "y": np.ones(model.ncon)}
    for call in CALLS:
        bind(model, call, inputs)()
    return model, time.perf_counter() - begin


def beside_casadi(
    problem: Irregular, models: dict[str, bn.BatchModel], batch: int
) -> Iterator[dict[str, str]]:
    """A line of the table for each call. No time counts unless the values agree."""
    graph, cpu = Graph(problem), Cpu()
    inputs = draw_inputs(problem, graph.ncon, batch)
    for call in CALLS:
        function = graph.function(call)
        peers = [mapped("CasADi", function, buffers(function, inputs), threads) for threads in {CORES, 1}]
        theirs = min(cpu.median(peer.run) for peer in peers)
        row = {"call": call, "CasADi": milliseconds(theirs)}
        for name, model in models.items():
            out = bind(model, call, inputs)()
            ours = cpu.median(bind(model, call, inputs, out=out))
            check(peers[0], np.atleast_2d(out), pattern_of(model, call), slice(None))
            row |= {name: milliseconds(ours), f"{name}, ratio": f"{theirs / ours:.2f}"}
        progress(row)
        yield row


def folder_time(folder: Path) -> tuple[str, float]:
    """Load every .nl file of a folder and make every call once."""
    begin, files, refused = time.perf_counter(), sorted(folder.glob("*.nl")), 0
    for path in files:
        try:
            model = load(path)
        except ValueError:
            refused += 1
        else:
            first_results(model.copy)
    return f"{len(files)} .nl files ({refused} refused), to all derivatives", time.perf_counter() - begin


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the two tables."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.irregular", description=__doc__)
    parser.add_argument("--terms", type=int, default=3000)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--megabytes", type=float, default=10, help="the size of the large file")
    parser.add_argument("--files", type=Path, default=PUBLIC_FILES, metavar="FOLDER", help="of .nl files")
    options = parser.parse_args(arguments)
    if options.terms < 2 or options.batch < 1:
        parser.error("--terms must be at least 2, and --batch at least 1")

    waits, models = {}, {}
    for label, seed in (("the first small model of a process", 1), ("another small model", 2)):
        waits[f"{label} (10 terms), to all derivatives"] = first_results(Irregular(10, seed).model)[1]
    problem = Irregular(options.terms)
    with tempfile.TemporaryDirectory() as folder:
        path = problem.write(Path(folder, "irregular.nl"))
        for name, make in ((".nl file", partial(load, path)), ("Python loop", problem.model)):
            models[name], waits[f"the irregular model as a {name}, to all derivatives"] = first_results(make)
        row_bytes = problem.write(path, 2).stat().st_size - problem.write(path).stat().st_size
        size = problem.write(path, int(options.megabytes * 1e6 / row_bytes)).stat().st_size
        waits[f"loading a {size / 1e6:.1f} MB .nl file"] = Cpu().seconds(partial(load, path))
    if options.files.is_dir():
        waits.update([folder_time(options.files)])
    else:
        progress(f"no folder {options.files}; name one with --files")
    progress(waits)

    rows = list(beside_casadi(problem, models, options.batch))
    print(f"float64 on {Cpu().describe()}. {versions('casadi')}.\n")
    print(f"{options.terms} unlike terms at B = {options.batch}, beside the faster of CasADi's threaded and")
    print(f"serial virtual machine. Median times in milliseconds.\n\n{table(rows)}\n")
    print(table([{"wait": label, "seconds": f"{seconds:.2f}"} for label, seconds in waits.items()]))


if __name__ == "__main__":
    main()
