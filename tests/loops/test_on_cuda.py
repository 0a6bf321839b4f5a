"""Small methods on a GPU or its emulator, where each kernel takes about a second to compile."""

import contextlib
import functools
from types import SimpleNamespace

import numpy as np

from batchnlp.loops import Factor, Method, State, on_host, repeat, stop_if, when


def every_command(diagonal, passes):
    s, factor = State(x=np.ones(2), left=passes), Factor(2, [0, 1, 1], [0, 1, 0])
    factor.factorise(diagonal[[0, 1, 1]] * [1, 1, 0.125])

    @repeat
    def _():
        repeat(lambda: setattr(s, "x", factor.solve(s.x)[0]), most=2)

        @when(s.left == 3, rarely=True)
        def _():
            (s.x,) = on_host(lambda x: [x[::-1] + 1], s.x, shapes=[2])

        s.left -= 1
        stop_if(s.left <= 0)

    return s.x


@functools.cache
def counter():
    def count_to(limit):
        s = State(count=0)

        @repeat
        def _():
            s.count += 1
            stop_if(s.count == limit)

        return s.count

    return Method(count_to, {"limit": ()}, "cuda")


def test_every_kind_of_command_agrees_with_the_cpu(cupy):
    diagonal, passes = np.random.default_rng(0).uniform(1, 2, (2, 7)), np.array([1, 4, 2, 1, 3, 2, 1.0])
    on_cpu, on_gpu = (Method(every_command, {"diagonal": 2, "passes": ()}, name) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu(diagonal, passes, lanes=3), on_cpu(diagonal, passes), rtol=1e-13)
    found = on_gpu(cupy.asarray(diagonal)[::-1, 0], cupy.asarray(passes)[::-1], lanes=5)
    np.testing.assert_allclose(found.get(), on_cpu(diagonal[::-1, 0], passes[::-1]), rtol=1e-13)


def test_the_loop_uploads_nothing_and_waits_once_in_ten_rounds(cupy, emulator):
    def record_of(passes):
        limits = cupy.full(6, float(passes))
        with emulator.recording() as record:
            counts = counter()(limits, lanes=2)
        assert counts.get().tolist() == [passes] * 6
        return record

    record_of(1)  # which uploads the kernels' tables
    short, long = record_of(1), record_of(20)
    rounds = long.kinds.count("graph") - short.kinds.count("graph")
    assert rounds >= 50 and 10 * (long.waits - short.waits) <= rounds
    assert "upload" not in long.kinds[long.kinds.index("graph") :]
    assert (long.uploads, long.allocations) == (short.uploads, short.allocations)


def test_the_batch_axis_may_be_empty_or_absent_or_too_long_for_the_card(cupy, monkeypatch):
    assert counter()(np.zeros(0)).shape == counter()(cupy.zeros(0)).shape == (0,)
    assert counter()(3) == 3 and counter()(cupy.asarray(2.0)).get() == 2
    monkeypatch.setattr("batchnlp.loops.method._CARD_BYTES", 48)
    assert counter()(np.arange(1, 8)).tolist() == [*range(1, 8)]


def test_the_time_limit_ends_an_endless_loop(cupy):
    assert counter()(1) == 1 and np.isnan(counter()(np.ones(3), time_limit=0)).all()
    counts = counter()(np.full(4, -1), lanes=2, time_limit=0.5)
    assert (counts[:2] >= 1).all() and np.isnan(counts[2:]).all()


def test_progress_adds_up_to_the_batch(cupy, monkeypatch):
    steps = []
    bars = SimpleNamespace(add_task=lambda title, total: 0, advance=lambda _, more: steps.append(more))
    monkeypatch.setattr("batchnlp.display.progress_bar", lambda _: contextlib.nullcontext(bars))
    counter()(np.arange(1, 10), lanes=2, progress=True)
    assert sum(steps) == 9 and 0 <= min(steps) <= max(steps) < 9
