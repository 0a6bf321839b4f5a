"""Programs cut into shares, each of which a block runs in its shared memory."""

import numpy as np
import pytest

import batchnlp as bn


def network(seed):
    """Sums over a random graph, which later stages use again, beside outputs that have none."""
    rng = np.random.default_rng(seed)
    nodes, edges = rng.integers(40, 200), rng.integers(100, 400)
    heads = np.sort(rng.integers(nodes, size=edges))
    tails = (heads + rng.integers(6, size=edges)) % nodes

    def function(x):
        flow = bn.sin(x[heads] - x[tails])
        net = bn.segment_sum(flow, heads, nodes) - bn.segment_sum(flow * x[tails], tails, nodes)
        return bn.stack([flow, 2 * x[heads], np.ones(edges)], axis=1), net[heads] * net[tails], bn.max(x[:9])

    return function, int(nodes)


@pytest.mark.parametrize("orders", ["CCC", "FFF", "CFC", "FCF"])
@pytest.mark.parametrize("seed", range(5))
def test_any_cut_and_any_layouts_give_the_host_s_values(cupy, seed, orders, monkeypatch):
    from batchnlp.kernels.cuda import block_kernel

    monkeypatch.setattr(block_kernel, "_SHARED_BYTES", 12 << 10)
    monkeypatch.setattr(block_kernel, "_MOST_REPEATS", 50)
    function, size = network(seed)
    x = np.random.default_rng(seed).normal(size=(size, [1, 3, 17, 33, 70][seed]))
    expected, tested = (
        bn.BatchFunction(function, {"x": size})(x),
        bn.BatchFunction(function, {"x": size}, "cuda"),
    )
    outs = [
        cupy.full(e.shape, np.nan, order=order) for e, order in zip(expected, orders[1:] + "C", strict=True)
    ]
    tested(cupy.asarray(x, order=orders[0]), out=outs)
    for out, wanted in zip(outs, expected, strict=True):
        np.testing.assert_allclose(out.get(), wanted, atol=1e-12)
    (blocks,) = tested._call.executor._block_launches.values()
    assert blocks.launch.chunks > 1


@pytest.mark.parametrize("size", [1, 5, 31, 32, 33, 700])
def test_a_batch_first_view_keeps_its_gaps(cupy, size):
    function = bn.BatchFunction(lambda x: bn.stack([x, bn.sin(x)], axis=1), {"x": size}, "cuda")
    x, room = np.random.default_rng(0).normal(size=(37, size)), cupy.full((37, 2 * size + 3), 7.0)
    function(cupy.asarray(x).T, out=room[::-1, 1:-2].T)
    expected = np.full(room.shape, 7.0)
    expected[::-1, 1:-2] = np.stack([x, np.sin(x)], axis=2).reshape(37, -1)
    np.testing.assert_allclose(room.get(), expected)


def test_a_sum_too_long_for_one_block_goes_by_stages(cupy, emulator):
    function = bn.BatchFunction(lambda x: bn.stack([x, x / bn.sum(x**2)], axis=1), {"x": 60_000}, "cuda")
    x = np.random.default_rng(0).normal(size=(2, 60_000))
    with emulator.recording() as record:
        out = function(cupy.asarray(x).T, out=cupy.empty((2, 120_000)).T)
    np.testing.assert_allclose(out.get()[1::2], x.T / (x**2).sum(1))
    assert len(record.launches) > 1
