import copy
import pickle

import pytest
import scipy.sparse

torch = pytest.importorskip("torch")
from torch.testing import assert_close  # noqa: E402

from batchnlp.kernels import SparseMatrix  # noqa: E402
from batchnlp.torch import GCNConv, GINConv, spmm  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

FORMS = {
    "planned": lambda dense: SparseMatrix(scipy.sparse.csr_array(dense.numpy())),
    "scipy": lambda dense: scipy.sparse.csc_matrix(dense.numpy()),
    "coo": torch.Tensor.to_sparse,
    "csr": torch.Tensor.to_sparse_csr,
    "csc": torch.Tensor.to_sparse_csc,
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def sparse(rows, columns, dtype=torch.float64):
    return torch.randn(rows, columns, dtype=dtype) * (torch.rand(rows, columns) < 0.3)


def features(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, requires_grad=True)


def assert_same_with_gradients(ours, theirs, inputs):
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(result.sin().sum(), inputs) for result in (ours, theirs)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_spmm_of_a_rectangular_matrix(form, dtype):
    dense, X = sparse(11, 7, dtype), features(7, 5, dtype=dtype)
    assert_same_with_gradients(spmm(FORMS[form](dense), X), dense @ X, X)


def test_spmm_passes_the_gradient_checks():
    S, X = FORMS["planned"](sparse(6, 4)), features(4, 3)
    assert torch.autograd.gradgradcheck(lambda X: spmm(S, X).sin(), X)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda X, values: spmm(S, X, values), (X, features(S.nnz)))


@pytest.mark.parametrize("form", ["coo", "csr"])
def test_the_values_of_a_sparse_tensor_are_learned(form):
    dense, X = sparse(6, 4), features(4, 3)
    matrix = FORMS[form](dense).requires_grad_()
    spmm(matrix, X).sum().backward()
    assert_close(matrix.grad.to_dense(), X.sum(1) * (dense != 0))


@pytest.mark.parametrize("width", [2, 9])
def test_layers_on_a_directed_edge_index_with_repeats(width):
    edges = torch.cat([torch.randint(10, (2, 40)), torch.tensor([[3, 3], [3, 3]])], 1)
    counts = (
        torch.zeros(12, 12).double().index_put((edges[1], edges[0]), torch.ones(42).double(), accumulate=True)
    )
    x = features(12, 5)
    gcn, gin = GCNConv(5, width).double(), GINConv(5, width, 0.25, train_eps=True).double()
    for layer in (gcn, gin):
        torch.nn.init.normal_(layer.bias)
    looped = counts.clone().fill_diagonal_(1)
    scale = looped.sum(1) ** -0.5
    expected = scale[:, None] * looped * scale @ x @ gcn.weight + gcn.bias
    assert_same_with_gradients(gcn(x, edges), expected, [x, *gcn.parameters()])
    expected = ((1 + gin.eps) * x + counts @ x) @ gin.weight + gin.bias
    assert_same_with_gradients(gin(x, edges), expected, [x, *gin.parameters()])


def test_a_layer_notices_a_graph_that_changed_in_place():
    layer, x, dense = GCNConv(3, 2, bias=False).double(), features(5, 3), sparse(4, 5)
    matrix, edges = FORMS["scipy"](dense), torch.tensor([[0, 1], [2, 3]])
    assert_close(layer(x, matrix), dense @ x @ layer.weight)
    matrix.data *= 2
    assert_close(layer(x, matrix), 2 * dense @ x @ layer.weight)
    before = layer(x, edges)
    edges.numpy()[1, 0] = 4
    assert not torch.equal(layer(x, edges), before)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(twin(x, edges), layer(x, edges))
    assert_close(layer(x, edges[:, :0]), x @ layer.weight)
    with torch.autocast("cpu"):
        assert layer.float()(x.float(), edges[:, :0]).dtype == torch.float32


def test_mistakes_are_named():
    layer, x = GINConv(3, 2), torch.randn(5, 3)
    for graph, error, message in [
        (torch.tensor([[0], [5]]), IndexError, "node 5, but X has 5 rows"),
        (torch.zeros(7, 2, dtype=torch.int64), ValueError, r"\(2, edges\)"),
        (torch.eye(5), ValueError, "to_sparse"),
        (torch.eye(4, 5).to_sparse(), ValueError, "square"),
        (FORMS["planned"](sparse(5, 5)), TypeError, "float64 on cpu, but X is float32"),
        ([[0], [1]], TypeError, "got list"),
    ]:
        with pytest.raises(error, match=message):
            layer(x, graph)
