"""As much of CuPy as the engine uses, on host memory and the simulator, to run the code meant for a card.

Like CuPy's, its arrays do not mix with NumPy's. `events` records each launch, copy and wait of the host.
"""

import contextlib
import types

import numpy as np
import scipy.sparse

events = []
current = types.SimpleNamespace(device=0)


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values, card=None):
        self.values = values
        self.device = types.SimpleNamespace(id=current.device if card is None else card)
        self.data = types.SimpleNamespace(ptr=values.ctypes.data)
        self.shape, self.strides, self.dtype = values.shape, values.strides, values.dtype
        self.ndim, self.size, self.itemsize = values.ndim, values.size, values.itemsize
        self.__cuda_array_interface__ = values.__array_interface__

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self.values)

    def __getitem__(self, key):
        return ndarray(self.values[_bare(key)], self.device.id)

    def __setitem__(self, key, value):
        self.values[_bare(key)] = _bare(value)

    @property
    def T(self):
        return ndarray(self.values.T, self.device.id)

    def get(self):
        events.append("wait")
        return self.values.copy()


def _bare(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_bare, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type numpy.ndarray")
    if isinstance(value, ndarray) and value.device.id != current.device:
        raise ValueError("the array is not on the current device")
    return value.values if isinstance(value, ndarray) else value


def _on_device(function):
    def call(*args, **options):
        result = function(*_bare(args), **{name: _bare(value) for name, value in options.items()})
        return ndarray(result) if isinstance(result, np.ndarray) else result

    return call


for _name in ("astype", "copy", "ravel", "reshape", "__add__", "__mul__", "__matmul__"):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
arange, ascontiguousarray, concatenate, empty, matmul, shares_memory = map(
    _on_device, (np.arange, np.ascontiguousarray, np.concatenate, np.empty, np.matmul, np.shares_memory)
)


def asarray(array, order="K", blocking=False):
    if isinstance(array, ndarray):
        return array if array.device.id == current.device else ndarray(array.values.copy())
    events.append("wait" if blocking else "upload")
    return ndarray(np.array(array, order=order))


class Device(contextlib.AbstractContextManager):
    compute_capability = "90"

    def __init__(self, number):
        self.number = number

    def __enter__(self):
        self.before, current.device = current.device, self.number

    def __exit__(self, *error):
        current.device = self.before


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

        kernel, card = _kernels[int(name.removeprefix("kernel_"))], current.device
        simulated = _Simulator().kernel(kernel)

        def launch(grid, block, args):
            assert card == current.device and type(grid) is type(block) is tuple
            assert grid[0] < 2**31 and grid[1] <= 65535 and 0 < np.prod(block) <= 1024
            # CuPy passes each NumPy scalar with its own width.
            widths = [kernel.dtype.itemsize if kind is float else 8 for kind in kernel.signature]
            assert [arg.itemsize for arg in args] == widths
            events.append("launch")
            simulated(grid, block, [arg.item() for arg in args])

        return launch


def csr_matrix(parts, shape):
    events.append("wait")  # CuPy reads the ends of indptr
    return scipy.sparse.csr_matrix(_bare(parts), shape)


runtime = types.SimpleNamespace(getDeviceCount=lambda: 2, getDevice=lambda: current.device)
cuda = types.SimpleNamespace(Device=Device, Module=Module, runtime=runtime)
