"""The margin loss, forward and backward, beside PyTorch and beside its three dense products."""

import argparse
import math
from typing import Any

import numpy as np
import torch

from batchnlp import kernels
from batchnlp.kernels.devices import open_device
from benchmarks.report import milliseconds, table
from benchmarks.timing import DEVICES, Cpu, versions

SHAPES = ["256x128x10", "4096x64x10", "65536x32x16", "4096x128x1000", "512x512x10000"]
MARGIN, BETA = 4, 1.0


def ours(X: Any, W: Any, labels: Any) -> tuple[Any, ...]:
    """The loss, dX and dW."""
    logits = kernels.lsoftmax(X, W, labels, MARGIN, BETA)
    grad = kernels.cross_entropy_backward(logits, labels)
    return kernels.cross_entropy(logits, labels), *kernels.lsoftmax_backward(X, W, labels, grad, MARGIN, BETA)


def pytorch(X: torch.Tensor, W: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The same with the margin added in place, so that PyTorch makes no needless copy of the logits."""
    own = W.index_select(0, labels)
    lengths = X.norm(dim=1) * own.norm(dim=1)
    cosine = (X * own).sum(dim=1) / lengths
    previous, current = torch.ones_like(cosine), cosine
    for _ in range(MARGIN - 1):
        previous, current = current, 2 * cosine * current - previous
    k = (cosine.detach().clamp(-1, 1).acos() * (MARGIN / math.pi)).floor()
    penalty = lengths * ((1 - 2 * (k % 2)) * current - 2 * k - cosine) / (1 + BETA)
    loss = torch.nn.functional.cross_entropy(
        (X @ W.T).scatter_add_(1, labels[:, None], penalty[:, None]), labels
    )
    return loss.detach(), *torch.autograd.grad(loss, (X, W))


def measure(device: Cpu, shape: str, dtype: str) -> dict[str, str]:
    """One row of the table, after checking that both tools agree."""
    samples, features, classes = map(int, shape.split("x"))
    random = np.random.default_rng(0)
    host = [random.normal(0, features**-0.25, (rows, features)).astype(dtype) for rows in (samples, classes)]
    host.append(random.integers(classes, size=samples))
    X, W, labels = map(device.xp.asarray, host)
    tensors = [torch.tensor(array, device=device.name, requires_grad=array.ndim == 2) for array in host]
    for found, wanted in zip(ours(X, W, labels), pytorch(*tensors), strict=True):
        wanted = wanted.cpu().numpy()
        np.testing.assert_allclose(device.to_host(found), wanted, atol=1e-3 * abs(wanted).max())

    matmul = open_device(device.name).matmul  # NumPy's threads would spin on through the next timing
    grad = matmul(X, W.T)
    mine = device.median(lambda: ours(X, W, labels))
    theirs = device.median(lambda: pytorch(*tensors))
    dense = device.median(lambda: (matmul(X, W.T), matmul(grad, W), matmul(grad.T, X)))
    return {
        "samples × features × classes": shape.replace("x", " × "),
        "dtype": dtype,
        "batchnlp, ms": milliseconds(mine),
        "PyTorch, ms": milliseconds(theirs),
        "dense products, ms": milliseconds(dense),
        "speed-up": f"{theirs / mine:.2f}",
        "time over dense": f"{mine / dense:.2f}",
    }


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, metavar="NxFxC")
    parser.add_argument("--device", choices=DEVICES, default="cpu")
    options = parser.parse_args()
    device = DEVICES[options.device]()
    print(f"{device.describe()}; {versions('torch')}\n")
    print(
        table([measure(device, shape, dtype) for dtype in ("float32", "float64") for shape in options.shapes])
    )


if __name__ == "__main__":
    main()
