"""How the engine sees a tensor: its dtype, its device and its stream."""

import contextlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchnlp.bridges.streams import on_stream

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
