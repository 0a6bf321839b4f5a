"""The solver, training and the bridges on a card, in what their tests for every device leave out."""

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.bridges.model_outputs import DEFAULT_OUTPUTS, ModelOutputs
from batchnlp.bridges.streams import on_stream
from tests.bridges import twins
from tests.modes import run_terms
from tests.training.test_train import SHORT, THETA, allocation


def test_a_batch_with_failures_goes_through_few_lanes_as_on_the_cpu(cupy, monkeypatch):
    run_terms(monkeypatch, "interpret")
    m = bn.Model()
    x, area = m.variable("x", 2, lower=0, start=0.5), m.parameter("area", default=1.0)
    m.minimize(bn.sum(x))
    m.constraint("circle", bn.sum(x**2) - area, lower=0, upper=0)
    theta, x0 = np.array([[4, -1, 9, np.nan, 1]]), np.array([2, 0.5])
    expected, found = (bn.solve(bn.BatchModel(m, name), theta, x0, lanes=2) for name in ("cpu", "cuda"))
    assert {bn.Status.SOLVED, bn.Status.INFEASIBLE, bn.Status.INVALID_NUMBER} == set(expected.counts())
    np.testing.assert_array_equal(found.status, expected.status)
    np.testing.assert_allclose(found.x[:, found.solved], expected.x[:, found.solved], atol=1e-6)


def test_training_on_all_cards_agrees_with_the_cpu(cupy):
    cards = [f"cuda:{number}" for number in range(cupy.cuda.runtime.getDeviceCount())]
    expected = bn.train(allocation(), THETA, **SHORT)
    found = bn.train(allocation(), THETA, **SHORT, shards=4, devices=cards)
    np.testing.assert_allclose(found.x, expected.x, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(found.y, expected.y, rtol=1e-9, atol=1e-12)


@pytest.fixture
def bridged(cupy):
    """A call as PyTorch and JAX make it, on the last card; its stream; and a check of its outputs."""
    model, last = twins.model(), cupy.cuda.runtime.getDeviceCount() - 1
    operation, points, name = ModelOutputs(model, DEFAULT_OUTPUTS).of_x, twins.points(3)[0], f"cuda:{last}"
    with cupy.cuda.Device(last):
        stream = cupy.cuda.Stream(non_blocking=True)
        arrays = [cupy.asarray(points), *(cupy.empty((3, *shape)) for shape in operation.shapes)]
        cupy.cuda.runtime.deviceSynchronize()

    def call():
        addresses, strides = [a.data.ptr for a in arrays], [(8, a.strides[0]) for a in arrays]
        with on_stream(name, stream.ptr):
            operation.compiled(name, np.dtype(float)).run(3, addresses, strides)

    def check():
        with on_stream(name, stream.ptr):
            np.testing.assert_allclose(arrays[2].get().T, bn.BatchModel(model).constraints(points.T))
            arrays[2].fill(np.nan)

    call()  # which compiles
    check()
    return call, stream, check


def test_a_bridge_launches_on_the_framework_s_stream_and_never_waits(bridged, emulator):
    call, stream, check = bridged
    with emulator.recording() as record:
        call()
    check()
    assert set(record.kinds) <= {"launch", "allocation"}
    assert {(launch.card, launch.stream) for launch in record.launches} == {(1, stream.ptr)}


def test_a_framework_can_capture_a_bridge_s_call(bridged, cupy):
    call, stream, check = bridged
    with cupy.cuda.Device(stream.device_id):
        stream.begin_capture()
        call()
        graph = stream.end_capture()
        for _ in range(2):
            graph.launch(stream)
            check()


def test_another_library_s_array_is_taken(cupy):
    class Foreign:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    model, points = twins.model(), twins.points(3)[0]
    x = cupy.asarray(points).T
    found = bn.BatchModel(model, "cuda").constraints(Foreign(x))
    np.testing.assert_allclose(found.get(), bn.BatchModel(model).constraints(points.T))
