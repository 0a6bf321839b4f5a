import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import load
from batchnlp.problems.graph_classifier import WEIGHT_DECAY, community_graph
from tests.primitives.test_margin import reference


def test_the_gradient_matches_pytorch():
    torch = pytest.importorskip("torch")
    bm, graph = bn.BatchModel(load("graph-classifier:60", margin=3)), community_graph(60)
    x = torch.tensor(bm.start, requires_grad=True)
    w1, w2, head = (x[span].reshape(bm.model[name].shape) for name, span in bm.model.variables.items())
    A, labels = torch.tensor(graph.adjacency.toarray()), graph.labels[:30]
    logits = reference(
        (A @ torch.relu(A @ torch.tensor(graph.features) @ w1) @ w2)[:30], head, labels, 3, 2.0
    )
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels)) + WEIGHT_DECAY * (x**2).sum()
    assert bm.objective(bm.start) == pytest.approx(loss.item())
    np.testing.assert_allclose(bm.objective_gradient(bm.start), torch.autograd.grad(loss, x)[0], atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_a_short_descent_classifies_held_out_nodes(seed):
    bm, graph = bn.BatchModel(load("graph-classifier", seed=seed)), community_graph(seed=seed)
    x = bm.start
    for _ in range(100):
        x -= 0.5 * bm.objective_gradient(x)
    before, after = ((graph.predict(at) == graph.labels)[~graph.is_training].mean() for at in (bm.start, x))
    assert before < 0.6 and after > 0.9
