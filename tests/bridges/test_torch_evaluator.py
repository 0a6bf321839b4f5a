import copy
import pickle

import numpy as np
import pytest

import batchnlp as bn
from tests.bridges import twins

torch = pytest.importorskip("torch")
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from batchnlp.torch import Evaluator  # noqa: E402

PLACES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture(scope="module")
def evaluator():
    return Evaluator(twins.model(), twins.OUTPUTS[:-1])


def by_hand(x, theta):
    return twins.by_hand(torch, x, theta)[:-1]


def points(*batch, seed=0, **options):
    return [torch.tensor(array, requires_grad=True, **options) for array in twins.points(*batch, seed=seed)]


def loss(outputs):
    return sum(output.sin().sum() for output in outputs)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("batch", [1, 7, 33, 300])
def test_values_and_gradients_match_torch(evaluator, place, dtype, batch):
    inputs = points(batch, seed=batch, dtype=dtype, device=place)
    ours, theirs = evaluator(*inputs), vmap(by_hand)(*inputs)
    close = {"rtol": 1e-3, "atol": 2e-2} if dtype == torch.float32 else {}
    assert_close(ours, theirs, **close)
    assert all(output.is_contiguous() for output in ours)
    assert_close(torch.autograd.grad(loss(ours), inputs), torch.autograd.grad(loss(theirs), inputs), **close)


def test_gradcheck_and_gradgradcheck(evaluator):
    assert torch.autograd.gradcheck(evaluator, points(2), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(evaluator, points(2), check_fwd_over_rev=True)


def test_transforms(evaluator):
    x, theta = points(6)
    tangents = tuple(points(6, seed=1))
    assert_close(vmap(evaluator)(x, theta), vmap(by_hand)(x, theta))
    assert_close(vmap(evaluator, (1, None))(x.T, theta[0]), vmap(by_hand, (1, None))(x.T, theta[0]))
    assert_close(jvp(evaluator, (x, theta), tangents), jvp(vmap(by_hand), (x, theta), tangents))
    for transform in (grad, hessian, lambda f, by: jacrev(jacrev(jacfwd(f, by)))):
        ours, theirs = (transform(lambda *a, f=f: f(*a)[0] + f(*a)[4], (0, 1)) for f in (evaluator, by_hand))
        assert_close(vmap(ours)(x, theta), vmap(theirs)(x, theta))


def test_batch_axes_broadcast_and_theta_has_defaults(evaluator):
    x, theta = points(2, 3)[0], points(3)[1]
    ours, theirs = evaluator(x, theta), vmap(vmap(by_hand), (0, None))(x, theta)
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(loss(ours), (x, theta)), torch.autograd.grad(loss(theirs), (x, theta)))
    ours, theirs = evaluator(x[0, 0]), by_hand(x[0, 0], torch.tensor(twins.DEFAULT))
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(loss(ours), x), torch.autograd.grad(loss(theirs), x))
    assert evaluator(x[0, :0], theta[0])[1].shape == (0, 4)
    assert evaluator(x.float(), theta)[0].dtype == torch.float64


def test_any_view_serves(evaluator):
    x, theta = points(40)
    imaginary = torch.complex(x, -x).conj().imag  # negated lazily
    for view in (x.T.contiguous().T, torch.stack([x, x], -1)[..., 1], imaginary):
        assert_close(evaluator(view, theta), evaluator(x, theta))
    assert evaluator(x.to("meta"), theta.to("meta"))[1].shape == (40, 4)


def test_violations_by_block_and_bounds():
    x, theta = points(9)
    evaluator = Evaluator(bn.BatchModel(twins.model()), ["x_upper"])
    _, _, rows, outside, _, upper = vmap(lambda *a: twins.by_hand(torch, *a))(x, theta)
    assert_close(evaluator.violations(x, theta), {"wave": rows[:, :3], "ball": rows[:, 3:]})
    assert_close(evaluator.bound_violations(x, theta), {"x": outside[:, :4], "s": outside[:, 4:]})
    assert_close(evaluator(x, theta), (upper,))


def test_a_model_without_parameters_or_constraints():
    model = bn.Model()
    model.minimize(bn.sum(model.variable("x", 5) ** 2))
    x, evaluator = points(3)[0], Evaluator(model)
    for theta in (None, torch.zeros(3, 0, dtype=x.dtype, requires_grad=True)):
        f, c = evaluator(x, theta)
        assert_close(torch.autograd.grad(f.sum() + c.sum(), x)[0], 2 * x)
    assert evaluator.violations(x) == {}


def test_a_later_call_changes_no_earlier_output_or_graph(evaluator):
    inputs = points(5)
    first = evaluator(*inputs)
    loss(evaluator(*points(5, seed=1))).backward()
    expected = vmap(by_hand)(*inputs)
    assert_close(first, expected)
    assert_close(torch.autograd.grad(loss(first), inputs), torch.autograd.grad(loss(expected), inputs))


def test_nan_stays_in_its_instance_and_out_of_unused_outputs():
    model = bn.Model()
    x = model.variable("x", 1)
    model.minimize(bn.sum(x**2))
    model.constraint("root", bn.sqrt(x), upper=1)
    x = torch.tensor([[4.0], [-1.0]], requires_grad=True)
    f, c = Evaluator(model)(x)
    assert torch.autograd.grad(f.sum(), x, retain_graph=True)[0].tolist() == [[8], [-2]]
    np.testing.assert_allclose(torch.autograd.grad(c.sum(), x)[0], [[0.25], [np.nan]])


def test_compiles_without_a_graph_break(evaluator):
    def step(x, theta):
        return (
            loss(evaluator(x, theta)) + evaluator.violations(x)["wave"].sum() + loss(evaluator(x, theta[0]))
        )

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for batch in (4, 9):
        inputs = points(batch)
        ours, theirs = compiled(*inputs), step(*inputs)
        assert_close(ours, theirs)
        assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs))


def test_compiles_around_transforms(evaluator):
    x, theta = (tensor.detach() for tensor in points(4))
    compiled = torch.compile(vmap(grad(lambda *a: evaluator(*a)[4])), fullgraph=True, backend="aot_eager")
    assert_close(compiled(x, theta), vmap(grad(lambda *a: by_hand(*a)[4]))(x, theta))


def test_copies_pickles_and_runs_in_loader_workers(evaluator):
    x = points(8)[0].detach()
    expected = evaluator(x)
    assert_close(copy.deepcopy(evaluator)(x), expected)
    assert_close(pickle.loads(pickle.dumps(evaluator))(x), expected)
    assert not evaluator.state_dict()
    for context in ("fork", "spawn"):
        loader = torch.utils.data.DataLoader(
            [x], None, collate_fn=evaluator, num_workers=1, multiprocessing_context=context
        )
        assert_close(list(loader), [expected])


def test_mistakes_are_named(evaluator):
    x, theta = points(7)
    for arguments, error, message in [
        ((x.T, theta), ValueError, r"x must have shape \(B, 5\).*transpose"),
        ((x, theta[:, :2]), ValueError, r"theta must have shape \(B, 3\)"),
        ((x, theta[:2]), ValueError, "must broadcast"),
        ((x, theta.to("meta")), ValueError, "one device"),
        ((x.half(), theta), TypeError, "float16"),
        ((x, twins.DEFAULT), TypeError, "theta must be a tensor"),
    ]:
        with pytest.raises(error, match=message):
            evaluator(*arguments)
    with pytest.raises(ValueError, match="among objective"):
        Evaluator(twins.model(), ["loss"])
    with pytest.raises(TypeError, match="got str"):
        Evaluator("dc3")


@pytest.mark.filterwarnings("ignore")  # that tracing is deprecated, and that shapes are checked in Python
@pytest.mark.parametrize("batch", [1, 4])
def test_a_trace_holds_the_evaluation_and_not_its_values(evaluator, batch):
    first, second = ([tensor.detach() for tensor in points(batch, seed=seed)] for seed in (0, 1))
    traced = torch.jit.trace(evaluator, tuple(first), check_trace=False)
    assert_close(traced(*second), evaluator(*second))


def test_a_graph_made_before_dispatch_holds_the_evaluation(evaluator):
    from torch.fx.experimental.proxy_tensor import make_fx

    first, second = ([tensor.detach() for tensor in points(4, seed=seed)] for seed in (0, 1))
    graph = make_fx(lambda x, theta: evaluator(x, theta), pre_dispatch=True)(*first)
    assert_close(tuple(graph(*second)), evaluator(*second))


def test_backward_inside_a_compiled_function():
    inputs, fresh = points(4), Evaluator(twins.model(), ["objective"])
    torch.compile(lambda total: total.backward(), backend="eager")(loss(fresh(*inputs)))
    assert_close(tuple(tensor.grad for tensor in inputs), torch.autograd.grad(loss(fresh(*inputs)), inputs))


@pytest.mark.parametrize("batch", [0, 4])
def test_results_can_be_resized_and_have_torchs_strides(evaluator, batch):
    for result in evaluator(points(batch)[0].detach()):
        assert result.stride() == torch.empty(result.shape).stride()
        assert result.resize_(1000).shape == (1000,)


def test_large_results_take_in_place_operations_and_gradients(evaluator):
    inputs = points(40_000)
    ours, theirs = [output.mul_(2) for output in evaluator(*inputs)], vmap(by_hand)(*inputs)
    assert_close(
        torch.autograd.grad(loss(ours), inputs), torch.autograd.grad(loss(2 * t for t in theirs), inputs)
    )


@pytest.mark.parametrize("batch", [(), (6,), (2, 3)])
def test_direct_derivatives_are_those_of_the_twin(evaluator, batch):
    (x, theta), (v, _) = points(*batch), points(*batch, seed=1)
    y = torch.linspace(-1, 2, 4, dtype=x.dtype)
    weights = (0.5, y, None, None, torch.full(batch, 3.0, dtype=x.dtype))

    def total(x, theta):
        f, c, _, _, penalty = vmap(by_hand)(x.reshape(-1, 5), theta.reshape(-1, 3))
        return (0.5 * f + c @ y + 3 * penalty).sum()

    by_x, by_theta = torch.autograd.grad(total(x, theta), (x, theta), create_graph=True)
    (curvature,) = torch.autograd.grad(by_x, x, v)
    assert_close(gradient := evaluator.gradient(x, theta, weights), by_x)
    assert_close(evaluator.gradient(x, theta, weights, wrt="theta"), by_theta)
    assert_close(evaluator.hessian_product(x, theta, weights, v=v), curvature)
    assert_close(torch.autograd.grad(gradient, x, v)[0], curvature)


def test_a_direct_gradient_with_defaults_and_compiled(evaluator):
    x, _ = points(3)
    (expected,) = torch.autograd.grad(sum(output.sum() for output in evaluator(x)), x)
    assert_close(evaluator.gradient(x), expected)
    assert_close(torch.compile(evaluator.gradient, fullgraph=True, backend="aot_eager")(x), expected)
    assert not evaluator.gradient(x, weights=[None] * 5).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrt": "theta"}, "'theta' if that is given"),
        ({"weights": (1.0,)}, "an entry for each of the outputs"),
        ({"weights": (1, torch.ones(3).double(), 1, 1, 1)}, r"constraints must broadcast to shape \(3, 4\)"),
        ({"weights": (torch.ones(3), 1, 1, 1, 1)}, "weight of objective is torch.float32"),
    ],
)
def test_a_wrong_direct_gradient_is_refused(evaluator, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        evaluator.gradient(points(3)[0], **options)
