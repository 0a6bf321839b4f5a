"""JAX's contestants: `jit(vmap)` in three layouts, compiled ahead, writing into a donated buffer."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.calls import Contestant, Inputs, Pattern, Withdrawn, input_names
from benchmarks.peers import CACHE
from benchmarks.peers.transforms import formulations
from benchmarks.workloads import FUNCTIONS, Workload

BLOCK = 32  # columns at a time in the layout that keeps temporaries in the processor's cache
SCRATCH_BYTES = {"cpu": 2 << 30, "cuda": 32 << 30}  # a variant that needs more is not run


@dataclass(frozen=True)
class Layout:
    """How to batch a function, and how to bring (rows, B) arrays into its layout and back."""

    name: str
    batched: Callable[[Any], Any]
    there: Callable[[np.ndarray], np.ndarray]
    back: Callable[[np.ndarray], np.ndarray]


def _batch_last(function: Any) -> Any:
    return jax.vmap(function, -1, -1)


BATCH_FIRST = Layout("batch first", jax.vmap, np.transpose, np.transpose)
BATCH_LAST = Layout("batch last", _batch_last, np.asarray, np.asarray)
BLOCKS = Layout(
    f"blocks of {BLOCK}",
    lambda function: lambda *arrays: jax.lax.map(lambda block: _batch_last(function)(*block), arrays),
    lambda array: array.reshape(len(array), -1, BLOCK).swapaxes(0, 1),
    lambda array: np.concatenate(array, axis=-1),
)


def configure() -> None:
    """Set JAX up for this process; call it before JAX first touches a device."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the card is shared with the others
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_compilation_cache_dir", str(CACHE / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def namespace(dtype: np.dtype) -> SimpleNamespace:
    """The workloads' array namespace in JAX."""
    return SimpleNamespace(
        **{name: getattr(jnp, name) for name in FUNCTIONS if hasattr(jnp, name)},
        relu=jax.nn.relu,
        constant=lambda values: values.astype(dtype if values.dtype.kind == "f" else np.int32),
        segment_sum=jax.ops.segment_sum,
    )


def contestants(
    workload: Workload, call: str, inputs: Inputs, device: str
) -> Iterator[Contestant | Withdrawn]:
    """Every formulation in every layout, with its inputs already on the device."""
    configure()
    target = jax.devices(device)[0]
    batch = inputs["x"].shape[1]
    layouts = [BATCH_LAST, BATCH_FIRST]
    if device == "cpu" and batch > 2 * BLOCK and batch % BLOCK == 0:
        layouts.insert(0, BLOCKS)
    for formulation in formulations("JAX", workload, call, jax, namespace(inputs["x"].dtype)):
        if isinstance(formulation, Withdrawn):
            yield formulation
            continue
        function = jax.jit(formulation.function)  # traced once for all the layouts
        for layout in layouts:
            host = (np.ascontiguousarray(layout.there(inputs[name])) for name in input_names(call))
            arrays = [jax.device_put(array, target) for array in host]
            name = f"{formulation.label}, {layout.name}"
            yield _compile(name, function, layout, arrays, formulation.pattern, SCRATCH_BYTES[device])


def _compile(
    name: str, function: Any, layout: Layout, arrays: list[Any], pattern: Pattern | None, scratch_limit: int
) -> Contestant | Withdrawn:
    batched = jax.jit(layout.batched(function))
    shape = jax.eval_shape(batched, *arrays)
    out = jnp.full(shape.shape, np.nan, shape.dtype, device=arrays[0].device)
    into = jax.jit(lambda _, *arrays: batched(*arrays), donate_argnums=0, keep_unused=True)
    executable: Any = into.lower(out, *arrays).compile()
    scratch = executable.memory_analysis().temp_size_in_bytes
    if scratch > scratch_limit:
        return Withdrawn(name, f"needs {scratch / 2**30:.1f} GiB of scratch memory")

    def run() -> None:
        nonlocal out
        out = executable(out, *arrays).block_until_ready()

    return Contestant(name, run, lambda: np.atleast_2d(layout.back(np.asarray(out))), pattern)
