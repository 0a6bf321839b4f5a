"""PyTorch's contestants: `torch.compile` with either batch axis, with and without CUDA graphs."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from benchmarks.calls import Contestant, Inputs, Pattern, Withdrawn, input_names
from benchmarks.peers.transforms import formulations
from benchmarks.workloads import FUNCTIONS, Workload

MODES = ("default", "reduce-overhead")


def namespace(dtype: np.dtype, device: str) -> SimpleNamespace:
    """The workloads' array namespace in PyTorch. A constant goes to the device once, when first used."""
    constants: dict[tuple[Any, ...], torch.Tensor] = {}

    def constant(values: np.ndarray) -> torch.Tensor:
        values = np.ascontiguousarray(values, dtype if values.dtype.kind == "f" else np.int64)
        key = (values.dtype, values.shape, values.tobytes())
        if key not in constants:
            # Inside a transform, a new tensor would be wrapped for that transform alone.
            with torch._C._DisableFuncTorch():
                constants[key] = torch.tensor(values, device=device)
        return constants[key]

    return SimpleNamespace(
        **{name: getattr(torch, name) for name in FUNCTIONS if name != "segment_sum"},
        constant=constant,
        segment_sum=lambda values, ids, count: values.new_zeros(count).index_add(0, ids, values),
    )


def contestants(
    workload: Workload, call: str, inputs: Inputs, device: str
) -> Iterator[Contestant | Withdrawn]:
    """Every formulation with either batch axis and in each mode, with its inputs already on the device."""
    for formulation in formulations(
        "torch", workload, call, torch.func, namespace(inputs["x"].dtype, device)
    ):
        if isinstance(formulation, Withdrawn):
            yield formulation
            continue
        for axis, layout in ((-1, "batch last"), (0, "batch first")):
            host = (np.ascontiguousarray(np.moveaxis(inputs[name], -1, axis)) for name in input_names(call))
            tensors = [torch.tensor(array, device=device) for array in host]
            traced = _trace(torch.func.vmap(formulation.function, axis, axis), tensors)
            for mode in MODES:
                name = f"{formulation.label}, {layout}, {mode}"
                yield _compile(name, traced, mode, tensors, axis, formulation.pattern)


def _trace(batched: Any, tensors: list[torch.Tensor]) -> Any:
    """Unroll the nested transforms into plain operators, so that the compiler gets one unbroken graph."""
    batched(*tensors)  # uploads the constants, which the trace would otherwise upload at every call
    traced = make_fx(lambda *arguments: batched(*arguments))(*tensors)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced


def _compile(
    name: str, traced: Any, mode: str, tensors: list[torch.Tensor], axis: int, pattern: Pattern | None
) -> Contestant:
    torch.compiler.reset()
    for tensor in tensors:
        torch._dynamo.mark_static_address(tensor)  # else a CUDA graph copies its inputs at every call
    function = torch.compile(traced, mode=mode, fullgraph=True, dynamic=False)
    out: Any = None

    def run() -> None:
        nonlocal out
        torch.compiler.cudagraph_mark_step_begin()
        out = function(*tensors)

    for _ in range(3):  # compile, record the CUDA graph, replay it
        run()
    return Contestant(name, run, lambda: np.atleast_2d(np.moveaxis(out.cpu().numpy(), axis, -1)), pattern)
