import numpy as np
import pytest

import batchnlp as bn
from batchnlp.bridges.model_outputs import DEFAULT_OUTPUTS, ModelOutputs
from batchnlp.kernels.devices import open_device
from batchnlp.problems import load
from tests.bridges import twins


def run(operation, name, *arrays):
    device, batch = open_device(name), len(arrays[0])
    outputs = [device.empty((batch, *shape), np.dtype(float)) for shape in operation.shapes]
    buffers = [*map(device.upload, arrays), *outputs]
    strides = [(8, buffer.strides[0]) for buffer in buffers]
    operation.compiled(name, np.dtype(float)).run(batch, list(map(device.address, buffers)), strides)
    return [device.to_host(output) for output in outputs]


def check_against_batch_model(model, device, batch):
    bm, random = bn.BatchModel(model), np.random.default_rng(0)
    operation = ModelOutputs(model, DEFAULT_OUTPUTS).of_x
    x, v = bm.start + 0.1 * random.normal(size=(2, batch, bm.nvar))
    weight, y = random.normal(size=batch), random.normal(size=(batch, bm.ncon))
    pullback, duals = operation.pullback((0,), (0, 1)), {"y": y.T, "obj_weight": weight}
    for ours, expected in [
        (run(operation, device, x)[1], bm.constraints(x.T)),
        (run(operation.pushforward((0,)), device, x, v)[1], bm.constraints_jprod(x.T, v=v.T)),
        (run(pullback, device, x, weight, y)[0], bm.lagrangian_gradient(x.T, **duals)),
        (
            run(pullback.pullback((0,), (0,)), device, x, weight, y, v)[0],
            bm.lagrangian_hprod(x.T, v=v.T, **duals),
        ),
    ]:
        np.testing.assert_allclose(ours, expected.T, rtol=1e-9, atol=1e-9)


def test_batch_first_derivatives_on_every_device(device):
    check_against_batch_model(twins.model(), device, 3)


@pytest.mark.parametrize("name", ["ac-opf:14", "dc3-nonconvex:100", "portfolio:20", "graph-classifier:40"])
def test_library_problems(name):
    check_against_batch_model(load(name), "cpu", 19)
