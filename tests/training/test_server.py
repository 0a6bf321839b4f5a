import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.kernels.devices import open_device


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}),
        ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ],
)
@pytest.mark.parametrize("decay", [0, 0.3])
def test_optimizers_match_pytorch(name, options, decay):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    replicas = [random.normal(size=(3, 2)) for _ in range(3)]
    twin = torch.tensor(replicas[0], requires_grad=True)
    optimizer = getattr(torch.optim, name)([twin], **options)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: 1 / (1 + decay * t))
    with bn.ParameterServer(getattr(bn, name)(**options, lr_decay=decay)) as server:
        server.init("w", replicas)
        for grads in random.normal(size=(20, 3, 3, 2)):
            server.update("w", list(grads), replicas)
            twin.grad = torch.tensor(grads.sum(axis=0))
            optimizer.step()
            schedule.step()
    np.testing.assert_allclose(replicas, [twin.detach().numpy()] * 3, rtol=1e-12)


def test_replicas_on_any_device_and_a_function_as_optimizer(device):
    place = open_device(device)
    replicas = [place.upload(np.ones(2)), np.zeros(2, np.float32), place.upload(np.zeros(2))]
    with bn.ParameterServer(lambda value, gradient: value - gradient) as server:
        server.init(7, replicas, lower=-2)
        assert replicas[1].tolist() == [1, 1]
        server.update(7, [np.array([1.0, 1]), place.upload(np.array([1.0, 5]))], replicas)
    assert [replica.tolist() for replica in replicas] == [[-1, -2]] * 3


def test_gradients_are_summed_in_order():
    server, value = bn.ParameterServer(bn.SGD(1)), np.zeros(())
    server.init("w", [value])
    server.update("w", [1e16, 1.0, -1e16, 1.0], [value])
    assert value == -1


def test_errors_leave_the_state_as_it_was():
    server, replicas, good = bn.ParameterServer(bn.Adam(0.1)), [np.ones(2), np.zeros(2)], np.ones(2)
    server.init("w", replicas)
    server.update("w", [good], replicas)
    before = server.snapshot("w")
    for arguments, message in [
        (("v", [good], replicas), "unknown key 'v'"),
        (("w", [good, np.ones(1)], replicas), r"gradient 1 of 'w' has shape \(1,\)"),
        (("w", [good, np.array([0, np.nan])], replicas), "gradient of 'w' is not finite"),
        (("w", [good * 1e308] * 2, replicas), "not finite"),
        (("w", [], replicas), "at least one gradient"),
        (("w", good, replicas), "a list"),
        (("w", [good], [*replicas, np.ones(3)]), "replica 2 of 'w' has shape"),
        (("w", [good], [*replicas, np.broadcast_to(1.0, 2)]), "read-only"),
        (("w", [good], [*replicas, [0.0, 0.0]]), "NumPy or CuPy"),
        (("w", [good], [*replicas, np.ones(2, int)]), "floating-point"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            server.update(*arguments)
    with pytest.raises(ValueError, match="already registered"):
        server.init("w", [good, replicas[1]])
    np.testing.assert_equal(server.snapshot("w"), before)
    server.close()
    server.close()
    for call in (lambda: server.update("w", [good], replicas), lambda: server.init("v", [good, *replicas])):
        with pytest.raises(ValueError, match="closed"):
            call()
    np.testing.assert_equal(replicas, [before[0]] * 2)


def test_an_optimizer_that_fails_midway_changes_nothing():
    def spoil(value, gradient):
        value -= gradient
        return value / 0

    server, value = bn.ParameterServer(spoil), np.ones(2)
    server.init("w", [value])
    with pytest.raises(ValueError, match="result for 'w' is not finite"):
        server.update("w", [np.full(2, 3.0)], [value])
    assert server.snapshot("w")[0].tolist() == value.tolist() == [1, 1]


def test_keys_overlap_and_updates_of_one_key_take_turns():
    meeting = threading.Barrier(2, timeout=10)

    def meet(value, gradient):
        meeting.wait()
        return value + gradient

    values = {key: np.zeros(1) for key in "ab"}
    with bn.ParameterServer(meet) as server, ThreadPoolExecutor(40) as pool:
        for key, value in values.items():
            server.init(key, [value])
        list(pool.map(lambda key: server.update(key, [np.ones(1)], [values[key]]), "ab" * 20))
    assert values["a"] == values["b"] == 20


@pytest.mark.parametrize("options", [{"lr": -1}, {"lr": np.nan}, {"betas": (0.9, 1)}, {"eps": "0"}])
def test_bad_settings(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        bn.Adam(**options)
