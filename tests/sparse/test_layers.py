import numpy as np
import pytest
import scipy.sparse as sp

from batchnlp.kernels import SparseMatrix, gcn, gcn_backward, gin, gin_backward, normalize_adjacency, sddmm


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 8), (3, 2)])
@pytest.mark.parametrize(("targets", "eps"), [(4, None), (6, None), (6, 0.25), (6, -1)])
def test_layers_and_their_gradients_match_torch(device, inputs, outputs, targets, eps, monkeypatch):
    torch = pytest.importorskip("torch")
    backend = "cuda" if device == "cuda" else "cpu"
    monkeypatch.setattr(f"batchnlp.kernels.sparse.{backend}._LONGEST_SEGMENT", 2)
    rng = np.random.default_rng(0)
    A = sp.random_array((targets, 6), density=0.4, rng=rng, format="csr")
    X, W, G = (rng.normal(size=shape) for shape in [(6, inputs), (inputs, outputs), (targets, outputs)])
    a, x, w, e = (torch.tensor(v, requires_grad=True, dtype=float) for v in (A.toarray(), X, W, eps or 0))
    expected = a @ x @ w if eps is None else ((1 + e) * x + a @ x) @ w
    expected.backward(torch.tensor(G))

    S = SparseMatrix(A, device)
    if eps is None:
        results = [gcn(S, X, W), *gcn_backward(S, X, W, G)]
    else:
        results = [gin(S, X, W, eps), *gin_backward(S, X, W, G, eps)]
    for result, reference in zip(results, [expected.detach(), x.grad, w.grad, e.grad], strict=False):
        np.testing.assert_allclose(result, reference.numpy(), atol=1e-12)
    np.testing.assert_allclose(sddmm(S, G, X @ W), a.grad.numpy()[S.tocsr().nonzero()], atol=1e-12)


def test_normalisation_of_a_directed_graph_with_a_loop_and_a_lone_node():
    A = sp.csr_array([[0, 3, 0], [1, 8, 0], [0, 0, 0]])
    np.testing.assert_allclose(
        normalize_adjacency(A).toarray(), [[1 / 4, 3 / 6, 0], [1 / 6, 8 / 9, 0], [0, 0, 1]]
    )
    np.testing.assert_allclose(
        normalize_adjacency(A, "row", self_loops=False).toarray(), [[0, 1, 0], [1 / 9, 8 / 9, 0], [0, 0, 0]]
    )


def test_mistakes_are_named():
    A = sp.eye_array(3, 2)
    S, X, W = SparseMatrix(A), np.ones((2, 4)), np.ones((4, 5))
    for error, message, call in [
        (ValueError, "graph layer needs", lambda: gcn(S, X, W.T)),
        (ValueError, "square", lambda: gin(S, X, W)),
        (ValueError, r"grad must have the layer's shape \(3, 5\)", lambda: gcn_backward(S, X, W, X)),
        (TypeError, "eps must be a number", lambda: gin(SparseMatrix(sp.eye_array(2)), X, W, np.ones(2))),
        (ValueError, "square", lambda: normalize_adjacency(A)),
        (ValueError, "mode", lambda: normalize_adjacency(A, "column")),
        (ValueError, "node 0 has -1", lambda: normalize_adjacency(-sp.eye_array(2))),
    ]:
        with pytest.raises(error, match=message):
            call()
