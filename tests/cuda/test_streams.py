"""Work stays in order with the library that owns an array."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import batchnlp as bn
from batchnlp.bridges.streams import on_stream
from batchnlp.kernels import SparseMatrix, cross_entropy, sparse_relu, spmm
from tests.engine.test_batch_model import chain

X = np.random.default_rng(0).normal(size=(5, 3))
CALLS = {
    "model": lambda device: bn.BatchModel(chain(5), device).constraints,
    "spmm": lambda device: lambda x: spmm(SparseMatrix(scipy.sparse.csr_array(X.T), device), x),
    "relu": lambda device: sparse_relu,
    "cross-entropy": lambda device: lambda x: cross_entropy(x, np.arange(5) % 3),
}


def as_tensor(array, stream, monkeypatch):
    """What PyTorch shows of a CUDA tensor while `stream` is its current one."""
    torch = pytest.importorskip("torch")

    interface = array.__cuda_array_interface__ | {"version": 2}
    del interface["stream"]

    class CudaTensor(torch.Tensor):
        __cuda_array_interface__ = interface

    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=stream.ptr))
    return torch.empty(array.shape).as_subclass(CudaTensor)


@pytest.mark.parametrize("name", CALLS)
def test_a_tensor_is_read_after_torch_wrote_it_and_before_torch_overwrites_it(
    cupy, emulator, name, monkeypatch
):
    call, x, theirs = CALLS[name]("cuda"), cupy.asarray(X / 2), cupy.cuda.Stream(non_blocking=True)
    tensor = as_tensor(x, theirs, monkeypatch)
    call(x)
    with emulator.recording() as record:
        with theirs:
            x *= 2
        result = call(tensor)
        with theirs:
            x *= 0
    before, *during, after = record.launches
    ours = [launch for launch in during if not launch.is_cupy]
    assert ours and all(launch.follows(before) and after.follows(launch) for launch in ours)
    np.testing.assert_allclose(result.get(), CALLS[name]("cpu")(X))
    assert name != "model" or not record.waits


def test_the_host_waits_where_an_array_names_no_stream(cupy, emulator):
    bm, x = bn.BatchModel(chain(5), "cuda"), cupy.asarray(X)
    bm.constraints(x)
    unknown = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | {"stream": None})
    with emulator.recording() as record:
        bm.constraints(unknown)
    assert record.kinds[-2:] == ["launch", "wait"]


def test_a_foreign_stream_is_current_only_inside(cupy):
    with cupy.cuda.Stream(non_blocking=True) as foreign:
        pass
    for _ in range(2):
        with on_stream("cuda:0", foreign.ptr):
            assert cupy.cuda.get_current_stream().ptr == foreign.ptr
        assert cupy.cuda.get_current_stream().ptr == 0
