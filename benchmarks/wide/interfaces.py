"""batchnlp's contestants: one call on plain arrays in three layouts, through a bridge, or as the command."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import batchnlp as bn
from benchmarks.calls import CALLS, Contestant, Inputs, Withdrawn, as_rows, bind, input_names, map_result
from benchmarks.timing import CORES, Cpu
from benchmarks.workloads import Workload

# How to make an empty array of a shape (..., B) in each layout.
LAYOUTS: dict[str, Callable[..., Any]] = {
    "columns": lambda xp, shape, dtype: xp.empty(shape, dtype),
    "batch-first": lambda xp, shape, dtype: xp.empty(shape[::-1], dtype).T,
    "sliced": lambda xp, shape, dtype: xp.empty((*shape[:-1], 2 * shape[-1] + 1), dtype)[..., 1::2],
}
# The evaluator's outputs that each call needs, and how often it differentiates them.
BRIDGED = {
    "objective": (("objective",), 0),
    "constraints": (("constraints",), 0),
    "constraint_violations": (("constraint_violations",), 0),
    "objective_gradient": (("objective",), 1),
    "constraints_jtprod": (("constraints",), 1),
    "lagrangian_gradient": (("objective", "constraints"), 1),
    "lagrangian_gradient_theta": (("objective", "constraints"), 1),
    "lagrangian_hprod": (("objective", "constraints"), 2),
}
BRIDGES = ("torch", "autograd", "jax")
COMMAND_CALLS = ("objective", "objective_gradient", "constraints")  # those that fit a .npy file


def _contestant(name: str, call: Callable[[], Any], rows: Callable[[Any], np.ndarray]) -> Contestant:
    """A result is dropped after each timed call, as in a user's loop, so checking makes one more."""
    return Contestant(name, call, lambda: rows(call()))


def on_arrays(
    model: bn.BatchModel, call: str, inputs: Inputs, clock: Cpu, layout: str, out: bool
) -> Contestant:
    """The method itself, with its inputs and any `out` in this layout, in the arrays of `clock`."""

    def laid_out(values: Any) -> Any:
        array = LAYOUTS[layout](clock.xp, values.shape, values.dtype)
        array[...] = clock.xp.asarray(values)
        return array

    arrays = {name: laid_out(inputs[name]) for name in input_names(call)}
    run = bind(model, call, arrays)
    if out:
        run = bind(model, call, arrays, out=map_result(lambda values: laid_out(values * np.nan), run()))
    return _contestant(f"batchnlp on {layout} arrays", run, partial(as_rows, to_host=clock.to_host))


def _batch_first(
    call: str, inputs: Inputs, place: Callable[[np.ndarray], Any]
) -> tuple[Inputs, tuple[Any, ...]]:
    """The inputs, and the weight of each of the evaluator's outputs."""
    arrays = {name: place(np.ascontiguousarray(inputs[name].T)) for name in input_names(call)}
    ones = place(np.ones_like(inputs["x"][0]))
    return arrays, tuple(ones if name == "objective" else arrays.get("y") for name in BRIDGED[call][0])


def through_torch(model: bn.BatchModel, call: str, inputs: Inputs) -> Contestant:
    """`Evaluator`, and its own methods for derivatives."""
    import torch

    import batchnlp.torch

    (outputs, order), wrt = BRIDGED[call], CALLS[call].pair[0]
    evaluator = batchnlp.torch.Evaluator(model, outputs)
    tensors, weights = _batch_first(call, inputs, partial(torch.tensor, device=model.device))
    x, theta = tensors["x"], tensors["theta"]
    run = (
        lambda: evaluator(x, theta)[0],
        lambda: evaluator.gradient(x, theta, weights, wrt),
        lambda: evaluator.hessian_product(x, theta, weights, v=tensors["dx"]),
    )[order]
    return _contestant("the torch bridge", run, _from_torch)


def _from_torch(result: Any) -> np.ndarray:
    return as_rows(result.cpu().numpy().T)


def through_autograd(model: bn.BatchModel, call: str, inputs: Inputs) -> Contestant:
    """`Evaluator`, and autograd for derivatives."""
    import torch

    import batchnlp.torch

    outputs, order = BRIDGED[call]
    evaluator = batchnlp.torch.Evaluator(model, outputs)
    tensors, weights = _batch_first(call, inputs, partial(torch.tensor, device=model.device))
    leaf = tensors[CALLS[call].pair[0]].requires_grad_()

    def run() -> torch.Tensor:
        results = evaluator(tensors["x"], tensors["theta"])
        results = torch.autograd.grad(results, leaf, weights, create_graph=order > 1)
        return torch.autograd.grad(results, leaf, tensors["dx"])[0] if order > 1 else results[0]

    return _contestant("torch's autograd", run, _from_torch)


def through_jax(model: bn.BatchModel, call: str, inputs: Inputs) -> Contestant:
    """`evaluator` under `jit`, with `vjp` and `jvp` for derivatives."""
    import jax

    import batchnlp.jax
    from benchmarks.peers.jax_peer import configure

    configure()
    (outputs, order), wrt = BRIDGED[call], CALLS[call].pair[0]
    evaluator = batchnlp.jax.evaluator(model, outputs)
    arguments = _batch_first(call, inputs, partial(jax.device_put, device=jax.devices(model.device)[0]))

    @jax.jit
    def function(arrays: Inputs, weights: tuple[Any, ...]) -> Any:
        def values(leaf: Any) -> Any:
            return evaluator(**{"x": arrays["x"], "theta": arrays["theta"], wrt: leaf})

        def gradient(leaf: Any) -> Any:
            return jax.vjp(values, leaf)[1](weights)[0]

        if order == 2:
            return jax.jvp(gradient, (arrays[wrt],), (arrays["dx"],))[1]
        return gradient(arrays[wrt]) if order else values(arrays[wrt])[0]

    def run() -> Any:
        return function(*arguments).block_until_ready()

    return _contestant("the JAX bridge", run, lambda result: as_rows(np.asarray(result).T))


def _process(name: str, arguments: list[Any], out: Path) -> Contestant:
    run = partial(
        subprocess.run, [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
    )
    return Contestant(name, run, lambda: as_rows(np.load(out).T))


def as_command(workload: Workload, call: str, inputs: Inputs, device: str, folder: Path) -> Contestant:
    """A whole `batchnlp eval` process, from `.npy` files that this writes into `folder` to another."""
    out = folder / "ours.npy"
    arguments = ["-m", "batchnlp", "eval", workload.built_in, "--outputs", call, "--out", out]
    for name in ("x", "theta"):
        np.save(folder / f"{name}.npy", np.ascontiguousarray(inputs[name].T))
        arguments += [f"--{name}", folder / f"{name}.npy"]
    return _process("batchnlp eval", [*arguments, "--device", device, "--dtype", inputs["x"].dtype], out)


def casadi_command(workload: Workload, call: str, folder: Path) -> Contestant | Withdrawn:
    """The command's peer: a process that takes the same files through CasADi's compiled C."""
    from benchmarks.peers import casadi_c, casadi_peer, casadi_script

    if workload.start.size > casadi_peer.MOST_VARIABLES:
        return casadi_peer.TOO_LARGE
    function, out = casadi_peer.graph_of(workload).function(call), folder / "casadi.npy"
    arguments = [casadi_c.library_of(function), call, CORES, folder / "x.npy", folder / "theta.npy", out]
    return _process("CasADi C, script", ["-m", casadi_script.__name__, *arguments], out)
