"""`ParameterServer`: one value for each key, stepped with its shards' gradients and copied to every shard."""

import contextlib
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from batchnlp.kernels.devices import device_of
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.training.optimizers import Optimizer, State


@dataclass
class _Entry:
    """A key's value and its optimiser's state, on the device of the first replica."""

    device: Device
    value: Array
    bounds: tuple[Array, Array] | None = None
    state: State = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def fetch(self, array: Array, what: str) -> Array:
        """`array` on this entry's device and in its dtype. It must have the value's shape."""
        moved = _moved(array, self.device, self.value.dtype, what)
        if moved.shape != self.value.shape:
            raise ValueError(f"{what} has shape {moved.shape}, but the value has {self.value.shape}")
        return moved

    def check_finite(self, array: Array, what: str) -> None:
        if not self.device.xp.isfinite(array).all():
            raise NotFiniteError(f"{what} is not finite")


class NotFiniteError(ValueError):
    """A gradient, or the step that it leads to, holds NaN or infinity."""


class ParameterServer:
    """Keeps variables that shards share. Replicas and gradients are NumPy or CuPy arrays, on any devices.

    `optimizer` is `SGD`, `Adam`, an object with a `step` like theirs, or any callable that takes
    `(value, gradient)` and returns the next value. Calls for different keys may overlap; those for one key
    take turns. A call that raises an error has changed nothing.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        if isinstance(optimizer, type) or not (hasattr(optimizer, "step") or callable(optimizer)):
            raise TypeError(f"the optimizer must be SGD(...), Adam(...) or a function, got {optimizer!r}")
        self._optimizer: Any = optimizer
        self._entries: dict[Hashable, _Entry] = {}
        self._registry = threading.Lock()
        self._is_closed = False

    def init(self, key: Hashable, replicas: Sequence[Array], *, lower: Any = None, upper: Any = None) -> None:
        """Register `replicas[0]` and write it into the others. Each update is projected onto the bounds."""
        if not _listed(replicas, "replicas"):
            raise ValueError(f"{key!r} needs at least one replica")
        device, first = _writable(replicas[0], f"replica 0 of {key!r}")
        with device.scope():
            entry = _Entry(device, device.view(first).copy())
            entry.check_finite(entry.value, f"the value of {key!r}")
            if lower is not None or upper is not None:
                entry.bounds = _checked_bounds(entry, lower, upper, key)
            targets = _targets(entry, replicas, key)
            with self._registry:
                self._check_open()
                if key in self._entries:
                    raise ValueError(f"the key {key!r} is already registered")
                _write(entry.value, targets)
                self._entries[key] = entry

    def update(self, key: Hashable, grads: Sequence[Array], replicas: Sequence[Array]) -> None:
        """Sum `grads` in their order, take one step, and write the result into every replica."""
        with self._holding(key) as entry, np.errstate(all="ignore"):
            targets = _targets(entry, replicas, key)
            if not _listed(grads, "grads"):
                raise ValueError(f"an update of {key!r} needs at least one gradient")
            total = entry.device.xp.zeros_like(entry.value)
            for shard, grad in enumerate(grads):
                total += entry.fetch(grad, f"gradient {shard} of {key!r}")
            entry.check_finite(total, f"the gradient of {key!r}")
            if hasattr(self._optimizer, "step"):
                value, state = self._optimizer.step(entry.value, total, dict(entry.state))
            else:
                value, state = self._optimizer(entry.value.copy(), total), {}
            value = entry.fetch(value, f"the optimizer's result for {key!r}").copy()
            entry.check_finite(value, f"the optimizer's result for {key!r}")
            if entry.bounds:
                entry.device.xp.clip(value, *entry.bounds, out=value)
            _write(value, targets)
            entry.value, entry.state = value, state

    def snapshot(self, key: Hashable) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Copies on the host of a key's value and of its optimiser's state."""
        with self._holding(key) as entry:
            return _host_copy(entry.value), {name: _host_copy(part) for name, part in entry.state.items()}

    def restore(
        self, key: Hashable, value: Array, state: Mapping[str, np.ndarray], replicas: Sequence[Array]
    ) -> None:
        """Go on from a `snapshot`, and write its value into every replica."""
        with self._holding(key) as entry:
            targets = _targets(entry, replicas, key)
            value = entry.fetch(value, f"the value of {key!r}").copy()
            entry.check_finite(value, f"the value of {key!r}")
            state = {name: entry.device.upload(part) for name, part in state.items()}
            _write(value, targets)
            entry.value, entry.state = value, state

    def close(self) -> None:
        """Wait for running updates and drop all values. Any later call but `close` is an error."""
        with self._registry:
            self._is_closed, entries, self._entries = True, self._entries, {}
        for entry in entries.values():
            with entry.lock:
                pass

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("the parameter server is closed")

    @contextlib.contextmanager
    def _holding(self, key: Hashable) -> Iterator[_Entry]:
        with self._registry:
            self._check_open()
            if key not in self._entries:
                raise UnknownKeyError(f"unknown key {key!r}; register it with init() first")
            entry = self._entries[key]
        with entry.lock, entry.device.scope():
            self._check_open()
            yield entry


class UnknownKeyError(ValueError, KeyError):
    """No value is registered under a key."""

    __str__ = Exception.__str__  # without KeyError's quotation marks


def _listed(arrays: Sequence[Array], what: str) -> Sequence[Array]:
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"{what} must be a list with an array for each shard, got {type(arrays).__name__}")
    return arrays


def _host_copy(array: Array) -> np.ndarray:
    device = device_of(array)
    with device.scope():
        return np.array(device.to_host(device.view(array)))


def _moved(array: Array, device: Device, dtype: np.dtype, what: str) -> Array:
    """Between two cards the way is through the host, which needs no peer access and orders their streams."""
    home = device_of(array)
    is_reachable = not home.has_own_memory or home.name == device.name
    return device.adopt(array if is_reachable else _host_copy(array), dtype, what)


def _writable(replica: Array, what: str) -> tuple[Device, Array]:
    device = device_of(replica)
    if not (isinstance(replica, np.ndarray) or device.is_resident(replica)):
        raise TypeError(f"{what} must be a NumPy or CuPy array, got {type(replica).__name__}")
    with device.scope():
        array = device.view(replica)
    if array.dtype.kind != "f":
        raise TypeError(f"{what} must hold floating-point numbers, got {array.dtype}")
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ValueError(f"{what} is read-only")
    return device, replica  # not its view, which is ordered with its library's stream only within a scope


def _targets(entry: _Entry, replicas: Sequence[Array], key: Hashable) -> list[tuple[Device, Array]]:
    targets = [_writable(r, f"replica {i} of {key!r}") for i, r in enumerate(_listed(replicas, "replicas"))]
    for i, (_, array) in enumerate(targets):
        if array.shape != entry.value.shape:
            raise ValueError(f"replica {i} of {key!r} has shape {array.shape}, but needs {entry.value.shape}")
    return targets


def _write(value: Array, targets: list[tuple[Device, Array]]) -> None:
    for device, replica in targets:
        with device.scope():
            array = device.view(replica)
            array[...] = _moved(value, device, array.dtype, "the value")


def _checked_bounds(entry: _Entry, lower: Any, upper: Any, key: Hashable) -> tuple[Array, Array]:
    sides = -np.inf if lower is None else lower, np.inf if upper is None else upper
    low, high = (
        _moved(side, entry.device, entry.value.dtype, f"a bound of {key!r}").copy() for side in sides
    )
    if not {low.shape, high.shape} <= {(), entry.value.shape}:
        raise ValueError(f"the bounds of {key!r} must be numbers or have its shape {entry.value.shape}")
    if not (low <= high).all():
        raise ValueError(f"a lower bound of {key!r} is above its upper bound, or one is NaN")
    return low, high
