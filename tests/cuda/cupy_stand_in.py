"""As much of CuPy as batchnlp uses, on host memory and the simulator, to run the code meant for a card.

Like CuPy's, its arrays do not mix with NumPy's or with another card's, and a reduction gives an array.
`events` records each launch, allocation, copy and wait of the host. As a plugin of pytest
(`-p tests.cuda.cupy_stand_in`, in the simulator), it stands in for the GPU in every test.
"""

import functools
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

events = []


class _Current(threading.local):
    def __init__(self):
        self.cards, self.streams = [0], []


_current = _Current()


def _card():
    return _current.cards[-1]


def _stream():
    return _current.streams[-1] if _current.streams else Stream(ptr=0)


def _wait():
    assert not _stream().is_capturing(), "the host waits during a capture"
    events.append("wait")


class ndarray:
    __array_ufunc__ = None

    def __init__(self, shape, dtype, memptr=None):
        values = np.full(shape, -1).astype(dtype)
        if values.dtype.kind == "f":
            values.fill(np.nan)  # shows a read of what nothing has written
        if memptr is None:
            events.append("allocate")
        else:
            assert memptr.size == values.nbytes
            memptr.graph.memory.append(values)
        self._hold(values, _card())

    def _hold(self, values, card):
        self.values, self.device = values, SimpleNamespace(id=card)
        self.data = SimpleNamespace(ptr=values.ctypes.data, device_id=card)
        self.shape, self.strides, self.dtype = values.shape, values.strides, values.dtype
        self.ndim, self.size, self.itemsize = values.ndim, values.size, values.itemsize
        self.flags = SimpleNamespace(c_contiguous=values.flags.c_contiguous)
        self.__cuda_array_interface__ = values.__array_interface__
        return self

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self.values)

    def __getitem__(self, key):
        return _wrap(self.values[_index(key)], self.device.id)

    def __setitem__(self, key, value):
        _bare(self)[_index(key)] = _bare(value)

    def reshape(self, *shape):
        return _wrap(self.values.reshape(*shape), self.device.id)

    def take(self, indices, axis=None):
        return _wrap(_bare(self).take(_index(indices), axis))

    @property
    def T(self):
        return _wrap(self.values.T, self.device.id)

    def tolist(self):
        return self.get().tolist()

    def get(self):
        _wait()
        return self.values.copy()


def _wrap(values, card=None):
    return object.__new__(ndarray)._hold(np.asarray(values), _card() if card is None else card)


def _bare(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_bare, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type numpy.ndarray")
    if isinstance(value, ndarray) and value.device.id != _card():
        raise ValueError("the array is not on the current device")
    return value.values if isinstance(value, ndarray) else value


def _index(key):
    """An index may be NumPy's."""
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    return key if isinstance(key, np.ndarray) else _bare(key)


def _on_device(function):
    def call(*args, **options):
        result = function(*_bare(args), **{name: _bare(value) for name, value in options.items()})
        return _wrap(result) if isinstance(result, np.ndarray | np.generic) else result

    return call


def _on_host(convert):
    return lambda array: convert(array.get())


_ARITHMETIC = ("add", "sub", "mul", "truediv", "matmul", "pow", "and", "or")
_OPERATORS = [side + name for name in _ARITHMETIC for side in ("", "r", "i")]
_OPERATORS += ["neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"]
_METHODS = ("all", "any", "argmax", "astype", "copy", "fill", "max", "min", "ravel", "sum")
for _name in (*_METHODS, *(f"__{name}__" for name in _OPERATORS)):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
for _kind in (bool, int, float):
    setattr(ndarray, f"__{_kind.__name__}__", _on_host(_kind))
for _name in (
    *("arange", "ascontiguousarray", "broadcast_to", "clip", "concatenate", "full", "isfinite", "matmul"),
    *("maximum", "may_share_memory", "minimum", "ones", "shares_memory", "vdot", "where", "zeros"),
    "zeros_like",
):
    globals()[_name] = _on_device(getattr(np, _name))
empty = ndarray


def asarray(array, order="K"):
    if isinstance(array, ndarray):
        return _wrap(np.array(array.values, order=order, copy=array.device.id != _card() or None))
    events.append("upload")
    return _wrap(np.array(array, order=order))


class Device:
    compute_capability = "90"

    def __init__(self, number):
        self.number = number

    def __enter__(self):
        _current.cards.append(self.number)

    def __exit__(self, *error):
        _current.cards.pop()


class Graph:
    def __init__(self):
        self.launches, self.memory = [], []

    def launch(self):
        for launch in self.launches:
            launch()


class Stream:
    """Work runs at once, unless the stream captures it."""

    def __init__(self, non_blocking=False, ptr=7):
        self.ptr, self.graph = ptr, None

    @classmethod
    def from_external(cls, foreign):
        return cls(ptr=foreign.__cuda_stream__()[1])

    def __enter__(self):
        _current.streams.append(self)
        return self

    def __exit__(self, *error):
        _current.streams.pop()

    def synchronize(self):
        _wait()

    def begin_capture(self):
        self.graph = Graph()

    def is_capturing(self):
        return self.graph is not None

    def end_capture(self):
        graph, self.graph = self.graph, None
        return graph


_kernels = []


def compile_ptx(kernel, capability):
    """For `adapter.compile_ptx`: the "PTX" only names a kernel for `Module` to simulate."""
    _kernels.append(kernel)
    return f".visible .entry kernel_{len(_kernels) - 1}("


class Module:
    def load(self, image):
        assert isinstance(image, bytes)

    def get_function(self, name):
        from batchnlp.kernels.cuda.device import _Simulator

        kernel, card = _kernels[int(name.removeprefix("kernel_"))], _card()
        simulated = _Simulator().kernel(kernel)

        def launch(grid, block, args):
            assert card == _card() and type(grid) is type(block) is tuple
            assert 0 < min(grid) <= grid[0] < 2**31 and max(grid[1:], default=1) <= 65535
            assert 0 < np.prod(block) <= (kernel.threads or 1024)
            # CuPy passes a Python integer in 64 bits, and a NumPy scalar in its own width.
            assert list(map(type, args)) == [
                kernel.dtype.type if t is float else int for t in kernel.signature
            ]
            events.append("launch")
            if graph := _stream().graph:
                graph.launches.append(functools.partial(simulated, grid, block, args))
            else:
                simulated(grid, block, args)

        return launch


def csr_matrix(parts, shape):
    _wait()  # CuPy reads the ends of indptr
    return scipy.sparse.csr_matrix(_bare(parts), shape)


cuda = SimpleNamespace(
    Device=Device,
    Module=Module,
    Stream=Stream,
    get_current_stream=_stream,
    malloc_async=lambda size: SimpleNamespace(size=size, graph=_stream().graph),
    runtime=SimpleNamespace(getDeviceCount=lambda: 2, getDevice=_card),
)


def install(monkeypatch):
    """Make device="cuda" open one of two cards of this module."""
    from batchnlp.kernels.cuda import device

    this = sys.modules[__name__]
    card = functools.cache(functools.partial(device._Gpu, this))
    monkeypatch.setattr(device, "open_cuda", lambda number: card(_card() if number is None else number))
    monkeypatch.setattr(device._Gpu, "sparse", lambda self: this)
    monkeypatch.setattr(device.adapter, "compile_ptx", compile_ptx)


@pytest.fixture(autouse=True)
def _in_every_test(monkeypatch):
    install(monkeypatch)
