import copy

import pytest

torch = pytest.importorskip("torch")
from torch.testing import assert_close  # noqa: E402

from batchnlp.torch import LSoftmaxLinear, lsoftmax, sparse_relu  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def margin_by_angle(X, W, labels, margin, beta):
    own = W[labels]
    plain, norms = (X * own).sum(1), X.norm(dim=1) * own.norm(dim=1)
    angle = torch.acos(plain / norms)
    k = torch.floor(angle * margin / torch.pi).detach()
    target = (norms * ((-1) ** k * torch.cos(margin * angle) - 2 * k) + beta * plain) / (1 + beta)
    return (X @ W.T).scatter(1, labels[:, None], target[:, None])


@pytest.mark.parametrize("margin", [1, 2, 4])
def test_lsoftmax_matches_the_paper(margin):
    torch.manual_seed(margin)
    inputs = [torch.randn(rows, 6, dtype=torch.float64, requires_grad=True) for rows in (19, 5)]
    labels = torch.randint(5, (19,))
    ours, theirs = (f(*inputs, labels, margin, 0.5) for f in (lsoftmax, margin_by_angle))
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(logits.sin().sum(), inputs) for logits in (ours, theirs)))


def test_beta_anneals_in_training_only_and_is_saved():
    torch.manual_seed(0)
    layer = LSoftmaxLinear(6, 3, 2, beta=8, beta_min=3, decay=0.5)
    fresh, x, labels = copy.deepcopy(layer), torch.randn(9, 6), torch.randint(3, (9,))
    for beta in (8, 4, 3, 3):
        ours, theirs = layer(x, labels), margin_by_angle(x, layer.weight, labels, 2, beta)
        assert_close(ours, theirs)
        assert_close(*(torch.autograd.grad(logits.sum(), layer.weight) for logits in (ours, theirs)))
    assert_close(fresh.eval()(x, labels), x @ layer.weight.T)
    assert fresh.beta == 8
    fresh.load_state_dict(layer.state_dict())
    assert fresh.beta == 3


def test_margin_mistakes_are_named():
    layer, x = LSoftmaxLinear(6, 3), torch.randn(2, 6)
    with pytest.raises(ValueError, match="needs labels"):
        layer(x)
    with pytest.raises(ValueError, match="label 3 of sample 1"):
        layer(x, [0, 3])
    with pytest.raises(TypeError, match=r"X is torch\.float64"):
        layer(x.double(), [0, 1])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("gradient", ["dense", "same pattern", "other pattern"])
def test_sparse_relu_keeps_the_pattern(dtype, layout, gradient):
    torch.manual_seed(0)
    dense, weights = (torch.randn(9, 7, dtype=dtype) * (torch.rand(9, 7) < 0.5) for _ in range(2))
    matrix = dense.to_sparse(layout=layout).requires_grad_()
    result = sparse_relu(matrix)
    assert (result.layout, result._nnz()) == (layout, matrix._nnz())
    assert_close(result.to_dense(), dense.relu())
    given = {
        "dense": weights,
        "same pattern": matrix.detach(),
        "other pattern": weights.to_sparse(layout=layout),
    }
    (ours,) = torch.autograd.grad(result, matrix, given[gradient])
    assert_close(ours.to_dense(), given[gradient].to_dense() * (dense > 0))


def test_sparse_relu_sums_repeats_first():
    values = torch.tensor([2.0, -3.0, 4.0, -1.0], requires_grad=True)
    matrix = torch.sparse_coo_tensor([[0, 0, 1, 1], [1, 1, 0, 0]], values, (2, 2))
    total = torch.sparse.mm(sparse_relu(matrix), torch.ones(2, 1)).sum()
    assert total.item() == 3
    assert torch.autograd.grad(total, values)[0].tolist() == [0, 0, 1, 1]
    assert torch.autograd.grad(sparse_relu(values).sum(), values)[0].tolist() == [1, 0, 1, 0]
    with pytest.raises(TypeError, match="sparse_csc"):
        sparse_relu(torch.eye(2).to_sparse_csc())
