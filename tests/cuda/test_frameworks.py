"""PyTorch and JAX on a GPU give what they give on the CPU, also on a stream of their own."""

import numpy as np
import pytest
import scipy.sparse

import batchnlp as bn
from tests.bridges import twins

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("needs an NVIDIA GPU", allow_module_level=True)

import batchnlp.torch as bt  # noqa: E402

GRAPH = scipy.sparse.csr_array(np.triu(np.arange(36.0).reshape(6, 6) % 4))


def nearest_point():
    m = bn.Model()
    x, target = m.variable("x", 5, lower=0), m.parameter("target", default=np.ones(5))
    m.minimize(bn.sum((x - target) ** 2))
    return m


FUNCTIONS = {
    "evaluator": lambda x, theta: sum(
        output.sum() for output in bt.Evaluator(twins.model(), ("objective", "penalty"))(x, theta)
    ),
    "solver": lambda x, theta: bt.Solver(nearest_point())(x) * theta.sum(),
    "spmm": lambda x, theta: bt.spmm(GRAPH, x, theta.flatten()[: GRAPH.nnz]),
    "lsoftmax": lambda x, theta: bt.lsoftmax(x, theta.T[:, :5], torch.arange(6) % 3, 4),
    "sparse_relu": lambda x, theta: bt.sparse_relu(x) * theta.sum(),
}


def value_and_gradients(name, place):
    inputs = [torch.tensor(array, device=place, requires_grad=True) for array in twins.points(6)]
    value = FUNCTIONS[name](*inputs)
    return [tensor.cpu() for tensor in (value, *torch.autograd.grad(value.sin().sum(), inputs))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_torch_on_its_default_stream_and_on_another(name):
    expected = value_and_gradients(name, "cpu")
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            torch.testing.assert_close(value_and_gradients(name, "cuda"), expected, rtol=1e-5, atol=1e-5)


def test_torch_captures_an_evaluator_in_its_graph():
    evaluator, graph = bt.Evaluator(twins.model(), ("objective", "penalty")), torch.cuda.CUDAGraph()
    x, later = (torch.tensor(twins.points(6, seed=seed)[0], device="cuda") for seed in (0, 1))
    expected = evaluator(later)  # which also compiles
    with torch.cuda.graph(graph):
        outputs = evaluator(x)
    x.copy_(later)
    graph.replay()
    torch.testing.assert_close(outputs, expected)


def test_jax():
    jax = pytest.importorskip("jax")
    from batchnlp.jax import evaluator

    if "cuda" not in (jax.config.jax_platforms or ""):
        pytest.skip("needs JAX_PLATFORMS=cpu,cuda")
    ours = evaluator(twins.model(), ("objective", "penalty"))
    function = jax.value_and_grad(lambda x: sum(ours(x)).sum())
    x = twins.points(6)[0].astype(np.float32)
    found, expected = (function(jax.device_put(x, jax.devices(place)[0])) for place in ("cuda", "cpu"))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)


def test_a_tensor_given_straight_to_a_model_is_in_order_with_torch():
    bm, (x, _) = bn.BatchModel(twins.model(), "cuda"), twins.points(6)
    expected = bm.constraints(x.T)
    with torch.cuda.stream(torch.cuda.Stream()):
        late, busy = torch.tensor(x, device="cuda"), torch.ones(4096, 4096, device="cuda")
        tensor = late + 0 * (busy @ busy)[0, 0]
        result = bm.constraints(tensor.T)
        tensor.zero_()
    np.testing.assert_allclose(result.get(), expected)
