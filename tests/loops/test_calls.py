"""Calling a `Method`: its arguments, the host, time limits, Ctrl-C, progress and memory."""

import _thread
import contextlib
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.loops import Method, State, choose, is_late, on_host, repeat, stop_if, when


def count_to(limit):
    s = State(count=0)

    @repeat
    def _():
        stop_if(s.count == limit)
        s.count += 1

    return s.count


@pytest.fixture
def counter():
    """It never ends for a negative limit."""
    method = Method(count_to, {"limit": ()})
    method(np.ones(2))
    return method


def test_results_keep_their_names_and_may_be_inputs_or_constants():
    class Results(NamedTuple):
        given: object
        constant: object
        sums: object
        empty: object

    method = Method(
        lambda a, unused, none: Results(a, 2.5, a.sum(1), none), {"a": (2, 3), "unused": (), "none": 0}
    )
    a = np.arange(24.0).reshape(6, 4)
    found = method(a, 0.0, np.zeros((0, 4)))
    np.testing.assert_array_equal(found.given, a)
    np.testing.assert_array_equal(found.constant, [2.5] * 4)
    np.testing.assert_array_equal(found.sums, a.reshape(2, 3, 4).sum(1))
    assert found.empty.shape == (0, 4)


def test_the_batch_axis_may_be_empty_absent_shared_or_strided():
    method = Method(lambda x, n: (x * count_to(n), count_to(n)), {"x": 2, "n": ()})
    assert [result.shape for result in method(np.zeros((2, 0)), np.zeros(0))] == [(2, 0), (0,)]
    scaled, count = method([1, 2], 3)
    assert scaled.tolist() == [3, 6] and isinstance(count, float) and count == 3
    x, n = np.arange(20.0).reshape(10, 2).T[::-1, ::-2], np.arange(5)
    np.testing.assert_array_equal(method(x, n)[0], x * n)
    np.testing.assert_array_equal(method(x, 2)[0], x * 2)
    np.testing.assert_array_equal(method(x[:, 0], n)[0], x[:, :1] * n)


def test_a_loop_stands_for_what_its_last_pass_returned():
    def collatz(n):
        s = State(n=n, peak=n)

        @repeat(most=10)
        def last():
            seen = s.n
            s.set_where(seen > s.peak, peak=seen)
            stop_if(seen == 1)
            s.n = choose(np.floor(seen / 2) * 2 == seen, lambda: seen / 2, lambda: 3 * seen + 1)
            return seen

        return last, s.n, s.peak

    found = Method(collatz, {"n": ()})(np.array([1, 3, 7]))
    np.testing.assert_array_equal(found, [[1, 1, 20], [1, 1, 10], [1, 16, 52]])


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        ((), {}, TypeError, r"takes \(limit\)"),
        ((np.ones((2, 2)),), {}, ValueError, "limit"),
        ((1,), {"lanes": 0}, ValueError, "lanes must be"),
        ((1,), {"time_limit": -1}, ValueError, "time_limit must be"),
    ],
)
def test_a_wrong_call_is_refused(counter, arrays, options, error, message):
    with pytest.raises(error, match=message):
        counter(*arrays, **options)


def test_the_host_is_called_once_for_each_instance_that_asks():
    seen = []

    def transpose(matrix, number):
        seen.append(number)
        return matrix.T, -number

    def function(matrix, number):
        return choose(
            number > 16,
            lambda: on_host(transpose, matrix, number, shapes=[(3, 2), ()]),
            lambda: (np.zeros((3, 2)), number),
            rarely=True,
        )

    found, signed = Method(function, {"matrix": (2, 3), "number": ()})(np.arange(6), np.arange(20), lanes=5)
    assert sorted(seen) == [17, 18, 19] and signed.tolist() == [*range(17), -17, -18, -19]
    assert not found[:, :17].any() and found[:, 19].tolist() == [0, 3, 1, 4, 2, 5]


def test_an_error_on_the_host_ends_the_call_and_spares_the_next(restore_threads):
    def check(limit):
        raise KeyError(limit)

    def function(limit):
        @when(limit == 5)
        def _():
            on_host(check, limit)

        return count_to(limit)

    bn.set_num_threads(3)
    method, threads = Method(function, {"limit": ()}), threading.active_count()
    with pytest.raises(KeyError, match="5"):
        method(np.array([-1] * 4 + [10_000] * 200 + [5]), lanes=48)
    assert threading.active_count() == threads
    assert method(np.arange(5)).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("returned", [[np.zeros(3)], [], None, 1.0])
def test_the_host_must_return_the_shapes_that_it_promised(returned):
    method = Method(lambda x: on_host(lambda _: returned, x, shapes=[2]), {"x": ()})
    with pytest.raises(ValueError, match=r"must return a sequence of arrays of shapes \[\(2,\)\]"):
        method(1.0)


def test_with_no_time_nothing_starts(counter):
    assert np.isnan(counter(np.ones(30), time_limit=0)).all() and np.isnan(counter(1, time_limit=0))
    assert counter(3) == 3


@pytest.mark.parametrize("threads", [1, 3])
def test_the_time_limit_ends_an_endless_loop(counter, restore_threads, threads):
    bn.set_num_threads(threads)
    counts = counter(np.array([2] + [-1] * 99), time_limit=0.3, lanes=48)
    started = np.count_nonzero(~np.isnan(counts))
    assert counts[0] == 2 and 1 < started <= 49 and (counts[:started] >= 1).all()
    assert counter(np.full(100, 7), lanes=48).tolist() == [7] * 100, "the next call is not late"


def test_is_late_keeps_the_value_that_it_had_and_a_loop_may_ignore_it():
    def function(limit):
        before, s = is_late(), State(passes=0)
        endless = count_to(limit)

        @repeat(most=5, ends_when_late=False)
        def _():
            s.passes += 1

        return before, is_late(), s.passes, endless > 0

    method = Method(function, {"limit": ()})
    assert method(1) == (0, 0, 5, 1)
    assert method(-1, time_limit=0.3) == (0, 1, 5, 1)


def test_ctrl_c_stops_all_threads(counter, restore_threads):
    def interrupt():
        while not any(thread.name.startswith("batchnlp-loop") for thread in threading.enumerate()):
            time.sleep(0.01)
        time.sleep(0.1)
        _thread.interrupt_main()

    bn.set_num_threads(3)
    before, timer = set(threading.enumerate()), threading.Thread(target=interrupt, daemon=True)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        counter(np.full(1000, -1))
    timer.join()
    assert set(threading.enumerate()) <= before
    assert counter(np.arange(3)).tolist() == [0, 1, 2]


def test_threads_may_call_one_method_at_once(counter):
    batches = [np.arange(50) * step for step in range(8)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(counter, batches)), batches)


def test_progress_adds_up_to_the_batch(counter, monkeypatch, restore_threads):
    steps = []
    bars = SimpleNamespace(add_task=lambda title, total: total, advance=lambda *step: steps.append(step))
    monkeypatch.setattr("batchnlp.display.progress_bar", lambda _: contextlib.nullcontext(bars))
    bn.set_num_threads(3)
    counter(np.arange(3000), progress=True)
    totals, counts = np.array(steps).T
    assert set(totals) == {3000} and counts.sum() == 3000 and counts.min() >= 0 and counts.max() < 3000


def test_memory_grows_with_the_lanes_and_not_with_the_batch(restore_threads):
    def function(x):
        s = State(wide=x + np.arange(2000.0))

        @repeat(most=2)
        def _():
            s.wide = s.wide[::-1] + 1

        return s.wide.max()

    def peak(count, lanes):
        method(0.0, lanes=1)  # so that no lanes are kept from the call before
        x = np.zeros(count)
        tracemalloc.start()
        try:
            assert (method(x, lanes=lanes) == 2001).all()
            return tracemalloc.get_traced_memory()[1] - x.nbytes
        finally:
            tracemalloc.stop()

    bn.set_num_threads(1)
    method = Method(function, {"x": ()})
    method(np.zeros(16))
    few = peak(48, lanes=16)
    assert peak(2000, lanes=16) < 1.2 * few and peak(48, lanes=48) > 2 * few


def test_a_limit_on_the_passes_may_differ_between_instances_and_nan_allows_none():
    def passes(most):
        s = State(count=0)

        @repeat(most=most[0])
        def _():
            s.count += 1

        return s.count

    assert Method(passes, {"most": 1})(np.array([[3, 0, np.nan, -1, 1]])).tolist() == [3, 0, 0, 0, 1]


@pytest.mark.parametrize("lanes", [1, 8, 19])
def test_arrays_that_are_only_copied_may_swap_and_shift(lanes):
    def function(first, passes):
        s = State(a=first, b=2 * first, c=3 * first, tail=np.zeros(9))

        @repeat(most=passes)
        def _():
            s.a, s.b, s.c, s.tail = s.b, s.a, s.a, s.c[3:]

        return s.a, s.b, s.c, s.tail

    first, passes = np.arange(12.0 * 40).reshape(12, 40), np.arange(40) % 5
    found = Method(function, {"first": 12, "passes": ()})(first, passes, lanes=lanes)
    factors = np.array([[1, 2, 3, 0], [2, 1, 1, 3], [1, 2, 2, 1], [2, 1, 1, 2], [1, 2, 2, 1]])[passes].T
    for result, factor in zip(found, factors, strict=True):
        np.testing.assert_array_equal(result, factor * first[-len(result) :])


def test_a_layout_is_checked_once_and_serves_other_arrays():
    method = Method(lambda a, b: a + b, {"a": 3, "b": ()})
    base = np.arange(24.0).reshape(3, 8)
    for a in (
        base[:, :4],
        base[:, 4:],
        base[:, ::2],
        base[::-1, :4],
        base[:, :4].astype(np.int64),
        base[:, :4],
    ):
        np.testing.assert_array_equal(method(a, base[0, :4]), a + base[0, :4])
    with pytest.raises(ValueError, match="b has 3 columns, but a has 4"):
        method(base[:, :4], base[0, :3])
