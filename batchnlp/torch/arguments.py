"""How arguments that may be dicts of blocks become tensors of one dtype and device."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from batchnlp.bridges.arguments import Framework
from batchnlp.torch.tensors import as_tensor, check_tensor

Vector: TypeAlias = Tensor | Mapping[str, Tensor]


class Place(NamedTuple):
    """The widest dtype of some tensors, and the device of the one called `first`."""

    dtype: torch.dtype
    device: torch.device
    first: str

    @classmethod
    def of(cls, **arguments: Vector) -> "Place":
        tensors: dict[str, Any] = {}
        for label, value in arguments.items():
            is_dict = isinstance(value, Mapping)
            tensors |= {f"{label}[{name!r}]": value[name] for name in value} if is_dict else {label: value}
        for label, tensor in tensors.items():
            check_tensor(label, tensor)
        tensors = tensors or dict.fromkeys(arguments, torch.empty(0))
        first = next(iter(tensors))
        dtype = functools.reduce(torch.promote_types, (tensor.dtype for tensor in tensors.values()))
        return cls(dtype, tensors[first].device, first)

    def framework(self, copy: bool) -> Framework:
        """With `copy`, the caller may change its tensors in place afterwards."""
        dtype, device, first = self

        def convert(name: str, tensor: Any) -> Tensor:
            check_tensor(name, tensor)
            if tensor.device != device:
                raise ValueError(
                    f"{first} is on {device} and {name} on {tensor.device}; move them to one device"
                )
            return tensor.to(dtype, copy=copy)

        return Framework(torch, convert, lambda array: as_tensor(array.copy()).to(device, dtype))
