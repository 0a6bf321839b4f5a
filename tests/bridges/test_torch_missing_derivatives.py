"""In every mode, a primitive's derivative is that of its dense twin or an error, and never a silent zero."""

import numpy as np
import pytest
import scipy.sparse

torch = pytest.importorskip("torch")
from torch.autograd import forward_ad, functional  # noqa: E402

from batchnlp.torch import lsoftmax, sparse_relu, spmm  # noqa: E402
from tests.bridges.test_torch_margin_relu import margin_by_angle  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
PLACES, LABELS = torch.tensor([[0, 0, 1, 2, 2, 2], [0, 2, 1, 0, 1, 2]]), torch.tensor([0, 1, 0])
S = scipy.sparse.csr_array((np.ones(6), PLACES.numpy()))
POINT, DIRECTION, FIXED = torch.tensor(np.random.default_rng(0).normal(size=(3, 6)))


def sparse(values):
    return torch.sparse_coo_tensor(PLACES, values, (3, 3))


def dense(values):
    return values.new_zeros(3, 3).index_put(tuple(PLACES), values)


def margin(function):
    return lambda v: function(v.view(3, 2), FIXED.view(3, 2), LABELS, 2, 0.5)


def margin_in_beta(function):
    return lambda v: function(POINT.view(3, 2), FIXED.view(3, 2), LABELS, 2, v[0] ** 2)


def forward_mode(function):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(POINT, DIRECTION))).tangent


MODES = {
    "gradient": lambda f: functional.jacobian(f, POINT),
    "jvp": lambda f: functional.jvp(f, POINT, DIRECTION)[1],
    "hessian": lambda f: functional.hessian(f, POINT),
    "hvp": lambda f: functional.hvp(f, POINT, DIRECTION)[1],
    "forward": forward_mode,
    "func": lambda f: torch.func.hessian(f)(POINT),
}
REVERSE = ["gradient", "jvp", "hessian", "hvp"]
CASES = {  # ours, its twin, and the modes that work
    "values": (lambda v: spmm(S, v.view(3, 2), v.cos()), lambda v: dense(v.cos()) @ v.view(3, 2), REVERSE),
    "sparse tensor": (
        lambda v: spmm(sparse(v), v.view(3, 2)),
        lambda v: dense(v) @ v.view(3, 2),
        ["gradient"],
    ),
    "relu": (sparse_relu, torch.relu, REVERSE),
    "sparse relu": (lambda v: sparse_relu(sparse(v)).to_dense(), lambda v: dense(v).relu(), ["gradient"]),
    "margin": (margin(lsoftmax), margin(margin_by_angle), ["gradient"]),
    "beta": (margin_in_beta(lsoftmax), margin_in_beta(margin_by_angle), []),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES)
def test_right_or_refused(case, mode):
    def derivative(function):
        return MODES[mode](lambda v: function(v).sin().sum() + v.pow(3).sum())  # which keeps the graph whole

    ours, twin, working = CASES[case]
    if mode in working:
        torch.testing.assert_close(derivative(ours), derivative(twin))
    else:
        with pytest.raises(RuntimeError):
            derivative(ours)
