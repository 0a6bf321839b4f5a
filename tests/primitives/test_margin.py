"""The margin layer and cross-entropy, on arrays and as terms, against the paper's formula in PyTorch."""

import numpy as np
import pytest

import batchnlp as bn
from batchnlp import kernels


def reference(X, W, labels, margin, beta):
    torch = pytest.importorskip("torch")
    logits, rows = X @ W.T, torch.arange(len(X))
    dot, lengths = logits[rows, labels], X.norm(dim=1) * W[labels].norm(dim=1)
    angle = torch.acos(dot / lengths)
    k = torch.floor(angle.detach() * margin / np.pi)
    own = (lengths * ((-1) ** k * torch.cos(margin * angle) - 2 * k) + beta * dot) / (1 + beta)
    return logits.index_put((rows, torch.as_tensor(labels)), own)


def draw(samples, features, classes, seed=0):
    random = np.random.default_rng(seed)
    X, W, grad = map(random.standard_normal, [(samples, features), (classes, features), (samples, classes)])
    return X, W, random.integers(classes, size=samples), grad


def check_against_pytorch(shape, margin, beta, dtype, device, seed=0):
    torch = pytest.importorskip("torch")
    X, W, labels, grad = draw(*shape, seed)
    x, w = torch.tensor(X, requires_grad=True), torch.tensor(W, requires_grad=True)
    logits = reference(x, w, labels, margin, beta)
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="none")
    wanted = [logits, *torch.autograd.grad(logits, (x, w), torch.tensor(grad), retain_graph=True)]
    wanted += [losses, *torch.autograd.grad(losses, logits, torch.tensor(grad[:, 0]))]

    X, given = np.asfortranarray(X, dtype), logits.detach().numpy().astype(dtype)
    found = [
        kernels.lsoftmax(X, W, labels, margin, beta, device=device),
        *kernels.lsoftmax_backward(X, W, labels, grad, margin, beta, device=device),
        kernels.cross_entropy(given, labels, "none", device=device),
        kernels.cross_entropy_backward(given, labels, grad[:, 0], "none", device=device),
    ]
    for ours, theirs in zip(found, wanted, strict=True):
        theirs = theirs.detach().numpy()
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours, theirs, atol=300 * np.finfo(dtype).eps * max(1, abs(theirs).max()))


@pytest.mark.parametrize(("dtype", "shape"), [(np.float64, (5, 9, 11)), (np.float32, (17, 3, 2))])
def test_arrays_match_pytorch(device, dtype, shape):
    check_against_pytorch(shape, 4, 0.5, dtype, device)


@pytest.mark.parametrize("seed", range(30))
def test_any_size_and_margin(seed):
    random = np.random.default_rng(seed)
    shape = random.choice([1, 7, 3000]), random.integers(2, 70), random.choice([1, 3, 16, 37, 900])
    dtype = [np.float32, np.float64][seed % 2]
    check_against_pytorch(shape, seed % 7 + 1, random.choice([0, 3.0]), dtype, "cpu", seed)


SPECIAL = np.array([[1.0, 0], [-1, 0], [0, 1]])
LOSSES = [0.313262, 7.000911, 4.018150]
SLOPES = [[-0.268941, 0.268941], [-6.993623, 0.999089], [0, 3.928055]]


def test_arrays_at_cosines_of_one_and_zero(device):
    W, labels = np.eye(2), [0, 0, 0]
    logits = kernels.lsoftmax(SPECIAL, W, labels, 4, device=device)
    np.testing.assert_allclose(
        kernels.cross_entropy(logits, labels, "none", device=device), LOSSES, atol=1e-6
    )
    grad = kernels.cross_entropy_backward(logits, labels, reduction="sum", device=device)
    dX, _ = kernels.lsoftmax_backward(SPECIAL, W, labels, grad, 4, device=device)
    np.testing.assert_allclose(dX, SLOPES, atol=1e-6)


def classifier(X, W, labels, margin, reduction="mean"):
    model = bn.Model()
    x, w = model.variable("X", X.shape, start=X), model.variable("W", W.shape, start=W)
    logits = bn.lsoftmax(x, w, labels, margin, model.parameter("beta", 0.0))
    model.minimize(bn.cross_entropy(logits, labels, reduction))
    model.constraint("losses", bn.cross_entropy(logits, labels, "none"), upper=1)
    return bn.BatchModel(model)


def test_terms_at_cosines_of_one_and_zero():
    bm = classifier(SPECIAL, np.eye(2), [0, 0, 0], 4, "sum")
    np.testing.assert_allclose(bm.constraints(bm.start), LOSSES, atol=1e-6)
    np.testing.assert_allclose(bm.objective_gradient(bm.start)[:6].reshape(3, 2), SLOPES, atol=1e-6)
    assert np.isfinite(bm.lagrangian_hessian(bm.start, y=np.ones(3))).all()


@pytest.mark.parametrize("margin", [1, 2, 3, 4])
def test_zero_vectors_have_the_plain_logit_and_its_gradient(margin):
    X, W, labels = np.array([[0.0, 0], [1, 2], [0, 0]]), np.array([[3.0, -1], [0, 0]]), [0, 1, 1]
    logits = kernels.lsoftmax(X, W, labels, margin)
    grad = kernels.cross_entropy_backward(logits, labels)
    slopes = np.concatenate(kernels.lsoftmax_backward(X, W, labels, grad, margin))
    np.testing.assert_array_equal(logits, X @ W.T)
    np.testing.assert_allclose(slopes, np.concatenate([grad @ W, grad.T @ X]))
    bm = classifier(X, W, labels, margin)
    np.testing.assert_allclose(bm.objective_gradient(bm.start), slopes.ravel(), atol=1e-15)
    assert np.isfinite(bm.lagrangian_hessian(bm.start, y=np.ones(3))).all()


@pytest.mark.parametrize("margin", [1, 3, 4])
def test_terms_have_every_derivative(margin):
    torch = pytest.importorskip("torch")
    X, W, labels, _ = draw(6, 3, 4)
    bm, beta, y = classifier(X, W, labels, margin), np.array([0.7]), np.zeros(6)

    def loss(z):
        logits = reference(z[:18].reshape(6, 3), z[18:30].reshape(4, 3), labels, margin, z[30])
        return torch.nn.functional.cross_entropy(logits, torch.tensor(labels))

    x, point = bm.start, torch.tensor(np.append(bm.start, beta))
    gradient, hessian = torch.func.grad(loss)(point), torch.autograd.functional.hessian(loss, point).numpy()
    assert bm.objective(x, beta) == pytest.approx(float(loss(point)))
    slopes = [bm.objective_gradient(x, beta, wrt=wrt) for wrt in ("x", "theta")]
    np.testing.assert_allclose(np.concatenate(slopes), gradient, atol=1e-11)
    for wrt, block in (("x", hessian[:30, :30]), (("x", "theta"), hessian[:30, 30:])):
        found = bm.hessian_csr(bm.lagrangian_hessian(x, beta, y=y, wrt=wrt), wrt).toarray()
        np.testing.assert_allclose(found, block, atol=1e-10)
    np.testing.assert_allclose(bm.lagrangian_hprod(x, beta, y=y, v=x), hessian[:30, :30] @ x, atol=1e-10)


def test_cross_entropy_survives_extreme_logits(device):
    logits = np.array([[1e4, 0, -1e4], [-1e4, -1e4, -np.inf], [np.nan, 0, 0]], np.float32)
    losses = kernels.cross_entropy(logits, [1, 0, 1], "none", device=device)
    np.testing.assert_allclose(losses, [1e4, np.log(2), np.nan], rtol=1e-6)
    slopes = kernels.cross_entropy_backward(logits, [1, 0, 1], 3.0, device=device)
    np.testing.assert_allclose(slopes[:2], [[1, -1, 0], [-0.5, 0.5, 0]], atol=1e-6)


def test_no_samples():
    X, W = np.empty((0, 3)), np.ones((2, 3))
    assert kernels.lsoftmax(X, W, [], 2).shape == (0, 2)
    assert not kernels.lsoftmax_backward(X, W, [], np.empty((0, 2)), 2)[1].any()
    assert kernels.cross_entropy(X, [], "sum") == 0


@pytest.mark.parametrize("library", [kernels, bn])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"labels": [0, 2]}, IndexError, "label 2 of sample 1 is out of range for 2 classes"),
        ({"labels": [-1, 0]}, ValueError, "label -1 of sample 0"),
        ({"labels": [0.0, 1.0]}, TypeError, "integers"),
        ({"labels": [0]}, ValueError, "one for each sample"),
        ({"W": np.ones((3, 2))}, ValueError, "classes, features"),
        ({"margin": 0}, ValueError, "margin must be from 1"),
        ({"margin": 1.5}, TypeError, "margin must be an integer"),
        ({"beta": -1}, ValueError, "beta"),
    ],
)
def test_bad_arguments(library, change, error, message):
    with pytest.raises(error, match=message):
        library.lsoftmax(
            **{"X": np.ones((2, 3)), "W": np.ones((2, 3)), "labels": [0, 1], "margin": 2} | change
        )


@pytest.mark.parametrize("name", ["MarginForward", "MarginBackward", "EntropyForward", "EntropyBackward"])
def test_the_kernels_assemble(name, tmp_path):
    pytest.importorskip("numba_cuda")
    from batchnlp.kernels.margin import bodies, teams
    from tests.cuda.ptx import assemble

    assert assemble(teams.cuda_kernel(getattr(bodies, name), np.dtype("f4")), tmp_path)[1] <= 96
