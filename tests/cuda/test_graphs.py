"""A captured call must own its temporaries: the pool would lend them to the user's next arrays."""

import numpy as np
import pytest
import scipy.sparse

import batchnlp as bn
from batchnlp.kernels import SparseLDL, SparseMatrix, sparse_relu, spmm
from tests.engine.test_batch_model import chain

SHAPE = (90, 2)
MATRIX = scipy.sparse.random_array((90, 90), density=0.1, rng=0)


def normalised(device, xp):
    """It has scratch in global memory, as its sum is too long for one block."""
    return bn.BatchFunction(
        lambda x: x / bn.sum(bn.sin(x[:, None] + np.arange(1000)) ** 2), {"x": 90}, device
    )


def weighted(device, xp):
    bm, y = bn.BatchModel(chain(90), device), xp.ones(89)
    return lambda x: bm.lagrangian_gradient(x, y=y, obj_weight=2.5)


def cast(device, xp):
    return bn.BatchFunction(lambda x: 2 * x, {"x": 90}, device, np.float32)


def in_place(device, xp):
    function = bn.BatchFunction(lambda x: x[::-1] * 2, {"x": 90}, device)
    return lambda x: function(x, out=x)


def product_of_a_view(device, xp):
    S, out = SparseMatrix(MATRIX, device), xp.empty(SHAPE[::-1]).T
    return lambda x: spmm(S, x[::-1], out=out)


def relu_of_a_view(device, xp):
    return lambda x: sparse_relu(x[:, 0])


def solved(device, xp):
    factor = SparseLDL(range(90), range(90), 90, device).factor(xp.full(SHAPE, 4.0))
    active, out = xp.ones(2, bool), xp.empty(SHAPE[::-1]).T

    def solve(x):
        kept.append(factor.solve(x[:, ::-1], active=active, out=out))  # a result must outlive the graph
        return out

    kept = []
    return solve


@pytest.mark.parametrize(
    "make", [normalised, weighted, cast, in_place, product_of_a_view, relu_of_a_view, solved]
)
def test_a_replay_is_right_and_harms_no_other_array(cupy, make):
    first, second = np.random.default_rng(0).normal(size=(2, *SHAPE))
    call, x = make("cuda", cupy), cupy.asarray(first)
    call(x)
    cupy.cuda.get_current_stream().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()  # a wait of the host is an error from here on
        result = call(x)
        graph = stream.end_capture()
        bystanders = [cupy.full(size, 5.0) for size in (1, 1, 64, 90, 180, 180, 1024)]
        for _ in range(2):
            x[...] = cupy.asarray(second)
            graph.launch()
            np.testing.assert_allclose(result.get(), make("cpu", np)(second.copy()), rtol=1e-6)
        assert all((array.get() == 5).all() for array in bystanders)


def test_a_host_array_is_refused_during_a_capture(cupy):
    bm, x = bn.BatchModel(chain(90), "cuda"), cupy.ones(SHAPE)
    bm.lagrangian_gradient(x, y=np.ones(89))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(ValueError, match="y of lagrangian_gradient is on the host"):
            bm.lagrangian_gradient(x, y=np.ones(89))
        stream.end_capture()
