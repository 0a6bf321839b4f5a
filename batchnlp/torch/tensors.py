"""How the engine sees a tensor: its dtype, its device and its stream."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchnlp.bridges.streams import on_stream
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.runtime.device import Array

DTYPES: dict[torch.dtype, np.dtype] = {
    torch.float64: np.dtype(np.float64),
    torch.float32: np.dtype(np.float32),
}


def check_tensor(name: str, value: Any) -> None:
    """Refuse what the kernels cannot take, as nothing is moved or rounded behind the user's back."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.dtype not in DTYPES:
        raise TypeError(f"{name} must be float64 or float32, got {value.dtype}")
    if value.layout != torch.strided:
        raise TypeError(f"{name} must be dense, got the layout {value.layout}")


def current_stream(tensor: Tensor) -> contextlib.AbstractContextManager[None]:
    """The context in which kernels queue behind torch's own work on the tensor's device."""
    if tensor.is_cuda:
        return on_stream(str(tensor.device), torch.cuda.current_stream(tensor.device).cuda_stream)
    return contextlib.nullcontext()


def check_alike(**tensors: Any) -> None:
    """Refuse tensors that differ in dtype or device."""
    (first_name, first), *_ = tensors.items()
    for name, tensor in tensors.items():
        check_tensor(name, tensor)
        if (tensor.dtype, tensor.device) != (first.dtype, first.device):
            raise TypeError(
                f"{first_name} is {first.dtype} on {first.device}, but {name} is {tensor.dtype} on "
                f"{tensor.device}; convert one of them with .to()"
            )


def refuse_graph_of_sparse_gradient() -> None:
    """For a backward pass that ends in a sparse tensor, behind which torch cuts the graph in silence."""
    if torch.is_grad_enabled():
        raise NotImplementedError(
            "a sparse tensor's gradient cannot be differentiated again (create_graph=True); "
            "give its values as a dense tensor, as in spmm(S, X, values) or sparse_relu(values)"
        )


def call_on_arrays(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of NumPy or CuPy arrays on the tensors' own memory; its arrays return as tensors."""
    with current_stream(next(value for value in arguments if isinstance(value, Tensor))):
        results = function(*(_as_array(value) if isinstance(value, Tensor) else value for value in arguments))
        return tuple(map(as_tensor, results)) if isinstance(results, tuple) else as_tensor(results)


def _as_array(tensor: Tensor) -> Array:
    if tensor.is_cpu:
        return tensor.numpy(force=True)
    return open_device(str(tensor.device)).xp.from_dlpack(tensor.detach().resolve_neg())


def as_tensor(array: Array) -> Tensor:
    is_host = isinstance(array, (np.ndarray, np.generic))  # torch.compile cannot trace their union
    return torch.from_numpy(np.asarray(array)) if is_host else torch.from_dlpack(array)
