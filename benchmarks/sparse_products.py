"""SpMM beside SciPy and PyTorch's MKL path (or cuSPARSE), and the GCN layer beside PyTorch."""

import argparse
import itertools
import statistics
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from batchnlp.kernels import SparseMatrix, gcn, gcn_backward, spmm
from batchnlp.torch import GCNConv
from benchmarks.report import milliseconds, table
from benchmarks.timing import DEVICES, Cpu, versions

DEGREE, COMMUNITY = 20, 100
LAYERS = ((128, 16), (128, 128), (32, 256))
Calls = dict[str, Callable[[], object]]


def power_law(rng: np.random.Generator, nodes: int) -> np.ndarray:
    """Targets and sources of a Chung–Lu graph whose degrees have the exponent 2.5, in no order."""
    weights = rng.permutation(np.arange(1.0, nodes + 1) ** (-2 / 3))
    return rng.choice(nodes, (2, nodes * DEGREE), p=weights / weights.sum())


def community(rng: np.random.Generator, nodes: int) -> np.ndarray:
    """Nine edges in ten stay within a run of `COMMUNITY` nodes."""
    targets, anywhere = rng.integers(nodes, size=(2, nodes * DEGREE))
    nearby = (targets - targets % COMMUNITY + rng.integers(COMMUNITY, size=len(targets))) % nodes
    return np.array([targets, np.where(rng.random(len(targets)) < 0.9, nearby, anywhere)])


def banded(rng: np.random.Generator, nodes: int) -> np.ndarray:
    """`DEGREE` adjacent diagonals."""
    targets, offsets = np.divmod(np.arange(nodes * DEGREE), DEGREE)
    return np.array([targets, (targets + offsets - DEGREE // 2) % nodes])


def matrices(sizes: list[int], dtype: str) -> Iterator[tuple[dict[str, str], Any]]:
    """Each matrix, after the columns that describe it."""
    for size, edges in itertools.product(sizes, (power_law, community, banded)):
        rng, nodes = np.random.default_rng(0), size // DEGREE
        entries = rng.random(nodes * DEGREE, dtype), tuple(edges(rng, nodes).astype(np.int32))
        A = sp.csr_array(entries, (nodes, nodes))
        yield {"matrix": edges.__name__.replace("_", " "), "nonzeros": f"{A.nnz:,}"}, A


def torch_csr(A: Any, device: str) -> Any:
    """`A` with 32-bit indices, which MKL and cuSPARSE take without converting."""
    return torch.sparse_csr_tensor(A.indptr, A.indices, A.data, A.shape, device=device, check_invariants=True)


def features(clock: Cpu, A: Any, *shape: int) -> tuple[Any, Any]:
    """Equal random arrays for batchnlp and PyTorch, each from its own allocator."""
    values = np.random.default_rng(shape).random(shape, A.dtype)
    return clock.xp.asarray(values), torch.tensor(values, device=clock.name)


def product_calls(clock: Cpu, A: Any, S: SparseMatrix, width: int) -> Calls:
    """One product by each contestant, checked against each other."""
    (X, x), a = features(clock, A, A.shape[1], width), torch_csr(A, clock.name)
    out, result = clock.xp.empty_like(X), torch.zeros_like(x)
    calls: Calls = {"batchnlp": lambda: spmm(S, X, out=out)}
    peer = "MKL" if clock.name == "cpu" else "cuSPARSE"
    calls[peer] = lambda: torch.addmm(result, a, x, beta=0, out=result)
    for call in calls.values():
        call()
    np.testing.assert_allclose(clock.to_host(out)[::97], result[::97].cpu().numpy(), rtol=2e-3)
    return calls | {"SciPy": lambda: A @ X} if clock.name == "cpu" else calls


def layer_calls(clock: Cpu, A: Any, S: SparseMatrix, inputs: int, outputs: int) -> Calls:
    """A GCN layer forward and backward, and the three dense products in it alone."""
    nodes, a, matmul = A.shape[0], torch_csr(A, clock.name), S.memory.matmul
    shapes = (nodes, inputs), (inputs, outputs), (nodes, outputs)
    (X, x), (W, w), (G, g) = (features(clock, A, *shape) for shape in shapes)
    leaves = x.requires_grad_(), w.requires_grad_()
    module = GCNConv(inputs, outputs, bias=False, device=clock.name, dtype=x.dtype)
    return {
        "batchnlp": lambda: (gcn(S, X, W), gcn_backward(S, X, W, G)),
        "PyTorch": lambda: torch.autograd.grad((a @ x) @ w if inputs < outputs else a @ (x @ w), leaves, g),
        "our `GCNConv`": lambda: torch.autograd.grad(module(x, S), (x, module.weight), g),
        "the dense products alone": lambda: (matmul(X, W), matmul(G, W.T), matmul(X.T, G)),
    }


def report(clock: Cpu, cases: Iterator[tuple[dict[str, str], str, Calls]]) -> str:
    """A row for each matrix and a column for each shape, with our time and the first peer's as a multiple."""
    rows: dict[str, dict[str, str]] = {}
    ratios: dict[str, list[float]] = {}
    for labels, shape, calls in cases:
        times = {name: clock.median(call, budget=0.04) for name, call in calls.items()}
        ours = times.pop("batchnlp")
        for name, time in times.items():
            ratios.setdefault(name, []).append(time / ours)
        cell = f"{ratios[next(iter(times))][-1]:.1f}× ({milliseconds(ours)})"
        rows.setdefault(str(labels), dict(labels))[shape] = cell
    lines = [
        f"- {n}: geometric mean {statistics.geometric_mean(r):.2f}×, from {min(r):.2f}× to {max(r):.2f}×"
        for n, r in ratios.items()
    ]
    return "\n".join([table(list(rows.values())), "", *lines, ""])


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=DEVICES, default="cpu")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--tensor-cores", choices=["off", "full", "tf32"], default="off")
    parser.add_argument("--nonzeros", type=int, nargs="+", default=[10_000, 300_000, 5_000_000])
    parser.add_argument("--widths", type=int, nargs="+", default=[16, 22, 32, 128, 256])
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    clock = DEVICES[options.device]()
    planned = [
        (labels, A, SparseMatrix(A, options.device, tensor_cores=options.tensor_cores))
        for labels, A in matrices(options.nonzeros, options.dtype)
    ]
    print(f"{clock.describe()}; {versions('scipy', 'torch')}; {options.dtype}.")
    print("Times are multiples of ours, whose milliseconds are in brackets.\n\n**SpMM**, by width:\n")
    products = (
        (labels, str(width), product_calls(clock, A, S, width))
        for (labels, A, S), width in itertools.product(planned, options.widths)
    )
    print(report(clock, products), flush=True)
    print("**A GCN layer**, forward and backward, by its features in and out:\n")
    layers = (
        (labels, f"{inputs} → {outputs}", layer_calls(clock, A, S, inputs, outputs))
        for (labels, A, S), (inputs, outputs) in itertools.product(planned[:6], LAYERS)
    )
    print(report(clock, layers))


if __name__ == "__main__":
    main()
