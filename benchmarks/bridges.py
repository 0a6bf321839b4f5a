"""Time the value and gradient of a penalty loss through the bridges, beside the same model written by hand.

The loss is Σ (objective + squared violations of constraints and bounds) over a batch-first x. A second
table shows whether our threads and torch's slow each other in a training step. torch.compile takes many
minutes over all the cells, so it runs only with `--peers eager jax compiled`.
"""

import argparse
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import batchnlp as bn
import batchnlp.jax
import batchnlp.torch
from benchmarks.peers import jax_peer, torch_peer
from benchmarks.report import SMALL_NOTE, milliseconds, table
from benchmarks.timing import DEVICES, Cpu, versions
from benchmarks.workloads import SMALL_WORKLOADS, WORKLOADS, Workload

CASES = ("ac-opf-118", "cart-pole", "ac-opf-1354")
PEERS = {"eager": "eager PyTorch", "compiled": "torch.compile", "jax": "JAX"}
OURS = ("torch bridge", "JAX bridge", "squares in eager torch", "squares under torch.compile")
TOLERANCES = {"float64": 1e-9, "float32": 1e-3}
HIDDEN = 256

Step = Callable[[], Any]  # returns the gradient in x


class Case:
    """One workload, with its loss in each tool."""

    def __init__(self, workload: Workload, device: str) -> None:
        self.workload, self.device, model = workload, device, workload.model()
        self.bounds = bn.BatchModel(model).bounds()
        self.fused = batchnlp.torch.Evaluator(model, ("objective", "penalty"))
        self.rows = batchnlp.torch.Evaluator(
            model, ("objective", "constraint_violations", "bound_violations")
        )
        self.jax = batchnlp.jax.evaluator(model, ("objective", "penalty"))

    def draw(self, batch: int, dtype: str) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        centres = (self.workload.start, self.workload.theta)
        return [(centre + 0.1 * random.normal(size=(batch, centre.size))).astype(dtype) for centre in centres]

    def by_hand(self, xp: Any, x: Any, theta: Any) -> Any:
        """One instance's loss. A model with only equalities, or only free variables, clips nothing."""
        loss, rows = self.workload.stacked(xp, x, theta)
        for value, lower, upper in ((x, *self.bounds[:2]), (rows, *self.bounds[2:])):
            if (lower == upper).all():
                loss = loss + ((value - xp.constant(lower)) ** 2).sum()
            elif np.isfinite([lower, upper]).any():
                loss = loss + ((value - value.clip(xp.constant(lower), xp.constant(upper))) ** 2).sum()
        return loss

    def fused_loss(self, x: torch.Tensor, theta: torch.Tensor) -> torch.Tensor:
        objective, penalty = self.fused(x, theta)
        return objective + penalty

    def loss_of_rows(self, x: torch.Tensor, theta: torch.Tensor) -> torch.Tensor:
        objective, rows, outside = self.rows(x, theta)
        return objective + (rows * rows).sum(1) + (outside * outside).sum(1)

    def steps(self, arrays: list[np.ndarray], peers: Sequence[str]) -> Iterator[tuple[str, Step]]:
        """Ours first; each is built only when its turn comes."""
        x, theta = (torch.tensor(array, device=self.device) for array in arrays)
        resident = [jax.device_put(array, jax.devices(self.device)[0]) for array in arrays]

        def in_torch(loss: Callable[..., torch.Tensor]) -> Step:
            return lambda: torch.autograd.grad(loss(x.requires_grad_(), theta).sum(), x)[0]

        def in_jax(value_and_gradient: Callable[..., Any]) -> Step:
            function = jax.jit(jax.vmap(value_and_gradient))
            return lambda: function(*resident)[1].block_until_ready()

        yield OURS[0], in_torch(self.fused_loss)
        yield OURS[1], in_jax(jax.value_and_grad(lambda *inputs: sum(self.jax(*inputs))))
        yield OURS[2], in_torch(self.loss_of_rows)
        if "compiled" in peers:
            torch.compiler.reset()
            yield OURS[3], in_torch(torch.compile(self.loss_of_rows, fullgraph=True, dynamic=False))
        if "jax" in peers:
            by_hand = partial(self.by_hand, jax_peer.namespace(arrays[0].dtype))
            yield PEERS["jax"], in_jax(jax.value_and_grad(by_hand))
        if {"eager", "compiled"} & set(peers):
            batched = torch.func.vmap(
                partial(self.by_hand, torch_peer.namespace(arrays[0].dtype, self.device))
            )
            batched(x[:1], theta[:1])  # uploads the constants
            # Plain batched operators, as a person writes them, without the cost of vmap at each call.
            plain = make_fx(lambda x, theta: batched(x, theta))(x.detach(), theta)
            if "eager" in peers:
                yield PEERS["eager"], in_torch(plain)
            if "compiled" in peers:
                torch.compiler.reset()
                compiled = partial(torch.compile, plain, fullgraph=True, dynamic=False)
                yield PEERS["compiled"], in_torch(compiled())
                if self.device == "cpu":  # its threaded code can be the slower by far
                    torch.compiler.reset()
                    yield "torch.compile, one thread", in_torch(compiled(options={"cpp.threads": 1}))


def time_cell(case: Case, batch: int, dtype: str, peers: Sequence[str], clock: Cpu) -> dict[str, float]:
    """Each contestant's seconds, once its gradient has been checked against the first's."""
    times: dict[str, float] = {}
    expected = None
    for name, step in case.steps(case.draw(batch, dtype), peers):
        result = step()
        gradient = np.asarray(result.cpu() if isinstance(result, torch.Tensor) else result)
        expected = gradient if expected is None else expected
        if not np.abs(gradient - expected).max() <= TOLERANCES[dtype] * np.abs(expected).max():
            raise ValueError(f"the gradient of {name} differs from that of the {OURS[0]}")
        if name in OURS:
            clock.warm_up(step)
        best_peer = min((time for other, time in times.items() if other not in OURS), default=math.inf)
        times[name] = clock.median(step, best_peer)
    return times


def time_sharing(case: Case, batch: int, clock: Cpu) -> dict[str, str]:
    """A float32 training step, beside its network and its loss each running alone."""
    x, theta = (torch.tensor(array, device=case.device) for array in case.draw(batch, "float32"))
    sizes = (theta.shape[1], HIDDEN, HIDDEN, x.shape[1])
    layers = [
        layer for pair in itertools.pairwise(sizes) for layer in (torch.nn.Linear(*pair), torch.nn.Tanh())
    ]
    network = torch.nn.Sequential(*layers).to(case.device)
    weights, leaf = list(network.parameters()), x.clone().requires_grad_()
    steps = {
        "network": lambda: torch.autograd.grad(network(theta), weights, x),
        "loss": lambda: torch.autograd.grad(case.fused_loss(leaf, theta).sum(), leaf),
        "both": lambda: torch.autograd.grad(case.fused_loss(network(theta), theta).sum(), weights),
    }
    clock.warm_up(steps["loss"])
    times = {name: clock.median(step, budget=0.2) for name, step in steps.items()}
    slowdown = times["both"] / (times["network"] + times["loss"])
    return {name: milliseconds(time) for name, time in times.items()} | {"both ÷ sum": f"{slowdown:.2f}"}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=CASES)
    parser.add_argument("--batches", nargs="+", type=int, default=[32, 256, 4096])
    parser.add_argument("--dtypes", nargs="+", choices=list(TOLERANCES), default=list(TOLERANCES))
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=["eager", "jax"])
    parser.add_argument("--device", choices=list(DEVICES), default="cpu")
    parser.add_argument("--small", action="store_true", help="tiny stand-ins for the models")
    options = parser.parse_args(arguments)
    jax_peer.configure()
    clock = DEVICES[options.device]()

    rows, sharing = [], []
    ratios: dict[str, list[float]] = {name: [] for name in OURS}
    for workload in options.workloads:
        case = Case((SMALL_WORKLOADS if options.small else WORKLOADS)[workload](), options.device)
        for dtype, batch in itertools.product(options.dtypes, options.batches):
            times = time_cell(case, batch, dtype, options.peers, clock)
            best = min(time for name, time in times.items() if name not in OURS)
            rows.append({"workload": workload, "dtype": dtype, "B": str(batch)})
            for name, time in times.items():
                rows[-1][name] = milliseconds(time)
                if name in OURS:
                    ratios[name].append(best / time)
                    rows[-1][name] += f" ({best / time:.1f}×)"
            print(*rows[-1].values(), file=sys.stderr)
        for batch in (batch for batch in options.batches if batch <= 256):
            sharing.append({"workload": workload, "B": str(batch)} | time_sharing(case, batch, clock))

    paragraphs = [
        f"{clock.describe()}. {versions('torch', 'jax')}. Median ms, and speed against the best peer.",
        SMALL_NOTE if options.small else "",
        table(rows),
        "\n".join(
            f"- {name}: geometric mean {geometric_mean(values):.2f}×, worst {min(values):.2f}×."
            for name, values in ratios.items()
            if values
        ),
        f"A training step with two hidden layers of {HIDDEN}:\n\n{table(sharing)}" if sharing else "",
    ]
    print("\n\n".join(filter(None, paragraphs)))


if __name__ == "__main__":
    main()
