"""Dicts of blocks in both frameworks, with a gradient for each block."""

import numpy as np
import pytest

import batchnlp as bn
from tests.modes import run_terms


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    run_terms(monkeypatch, "interpret")


@pytest.fixture(scope="module")
def model():
    m = bn.Model()
    turns, gain = m.parameter("turns", 0.0), m.parameter("gain", [[1.0, 2.0]])
    angle, size = m.variable("angle", start=2 * np.pi * turns), m.variable("size", (1, 2))
    m.minimize(bn.sum((size - gain * angle) ** 2) - bn.cos(angle))
    return m


def objective(xp, x, gain):
    return ((x["size"] - gain * x["angle"][:, None, None]) ** 2).sum((1, 2)) - xp.cos(x["angle"])


def draw(convert):
    rng = np.random.default_rng(0)
    x = {"size": convert(rng.normal(size=(5, 1, 2))), "angle": convert(rng.normal(size=5))}
    return x, {"gain": convert(rng.normal(size=(1, 2)))}


def test_the_torch_evaluator(model):
    torch = pytest.importorskip("torch")
    x, theta = draw(lambda array: torch.tensor(array, requires_grad=True))
    evaluator, leaves = bn.torch.Evaluator(model), [*x.values(), theta["gain"]]
    ours, theirs = evaluator(x, theta)[0], objective(torch, x, theta["gain"])
    gradients = (torch.autograd.grad(f.square().sum(), leaves) for f in (ours, theirs))
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(torch.compile(evaluator, fullgraph=True, backend="eager")(x, theta)[0], theirs)
    single = {name: block.float() for name, block in x.items()}
    torch.testing.assert_close(evaluator(single, {})[0], objective(torch, single, torch.tensor([[1.0, 2.0]])))
    with pytest.raises(ValueError, match="x lacks 'size'"):
        evaluator({"angle": x["angle"]})


def test_the_jax_evaluator(model, double_precision):
    import jax

    x, theta = draw(jax.numpy.asarray)
    evaluator = bn.jax.evaluator(model)
    ours = jax.grad(lambda *arguments: evaluator(*arguments)[0].sum(), (0, 1))(x, theta)
    theirs = jax.grad(lambda x, theta: objective(jax.numpy, x, theta["gain"]).sum(), (0, 1))(x, theta)
    jax.tree.map(np.testing.assert_allclose, ours, theirs)
    assert evaluator({name: block.astype("float32") for name, block in x.items()}, {})[0].dtype == "float32"


def test_a_solver_fills_x0_from_each_instances_own_start(model):
    torch = pytest.importorskip("torch")
    theta = {"turns": torch.tensor([1.0, -3.0]), "gain": torch.ones(2, 1, 2, requires_grad=True)}
    found = model.split("x", bn.torch.Solver(model)(theta, {"size": torch.zeros(1, 2)}), axis=-1)
    torch.testing.assert_close(found["angle"], 2 * np.pi * theta["turns"])
    found["size"][:, 0, 1].sum().backward()
    torch.testing.assert_close(theta["gain"].grad[:, 0, 1], found["angle"])
