"""The batched LDLᵀ against dense solves, dense eigenvalues, SuperLU and QDLDL."""

import numpy as np
import pytest
import qdldl
import scipy.sparse
from hypothesis import given, settings, strategies as st
from scipy.sparse.linalg import spsolve

from batchnlp.kernels import SparseLDL
from batchnlp.kernels.cpu.thread_count import get_num_threads
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.ldl.jobs import FactorJob, SolveJob
from tests.ldl.matrices import banded, bordered, cliques, dense, dominant, scattered, solutions


def check(pattern, batch, device="cpu", weak=None, seed=0):
    """Without refinement, which would hide a wrong factor."""
    values, b = dominant(pattern, batch, seed), np.random.default_rng(seed).normal(size=(pattern[2], batch))
    factor, matrices = SparseLDL(*pattern, device, weak=weak).factor(values), dense(pattern, values)
    x, error = factor.solve(b, refine=0)
    np.testing.assert_allclose(x, solutions(matrices, b), atol=1e-13)
    eigenvalues = np.linalg.eigvalsh(matrices)
    np.testing.assert_array_equal(factor.positive, (eigenvalues > 0).sum(1))
    np.testing.assert_array_equal(factor.negative, (eigenvalues < 0).sum(1))
    assert not factor.failed.any() and (error < 1e-14).all()


@pytest.mark.parametrize("pattern", [scattered(14, 0.1), bordered(17, 10), cliques(24, 4), scattered(0, 1)])
def test_small_matrices_on_every_device(device, pattern):
    check(pattern, 2, device)


def test_a_partly_filled_block_keeps_its_inactive_columns(device, monkeypatch):
    if device == "cuda":
        monkeypatch.setattr("batchnlp.kernels.ldl.cuda_teams._BLOCKS", 1)
    pattern, active = bordered(9, 5), np.array([0, 1, 0, 1, 0, 0], bool)
    old, new, b = dominant(pattern, 6, 1), dominant(pattern, 6, 2), np.arange(54.0).reshape(9, 6)
    ldl, place = SparseLDL(*pattern, device), open_device(device)
    factor = ldl.factor(place.upload(old), shift=np.full(9, 1e-7))
    assert ldl.factor(np.where(active, new, np.nan), out=factor, active=active) is factor
    matrices = dense(pattern, np.where(active, new, old))
    np.testing.assert_allclose(place.to_host(factor.solve(b)[0]), solutions(matrices, b), atol=1e-12)
    np.testing.assert_array_equal(place.to_host(factor.negative), (np.linalg.eigvalsh(matrices) < 0).sum(1))

    out = np.full((9, 6), 7.0)
    assert factor.solve(b, values=1.001 * new, active=active, out=out)[0] is out
    np.testing.assert_allclose(out, np.where(active, solutions(matrices, b) / 1.001, 7.0), atol=1e-12)


@pytest.mark.parametrize("share", [1, 2, 3, 11])
@pytest.mark.parametrize(
    "pattern", [scattered(150, 0.03), scattered(75, 1), banded(90, 7), bordered(141, 70)]
)
def test_each_width_of_block(pattern, share):
    check(pattern, share * min(get_num_threads(), 4))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(1, 100), st.integers(0, 12), st.integers(1, 19), st.floats(0, 1), st.integers(0, 999))
def test_random_patterns(size, count, batch, weak_share, seed):
    weak = np.random.default_rng(seed).random(size) < weak_share
    pattern = cliques(size, count, seed) if seed % 2 else scattered(size, count / 100, seed)
    check(pattern, batch, weak=weak, seed=seed)


@pytest.mark.parametrize("seed", range(40))
def test_random_patterns_by_levels(cupy, seed):
    rng = np.random.default_rng(seed)
    size, count = rng.integers(1, 100), rng.integers(13)
    pattern = cliques(size, count, seed) if seed % 2 else scattered(size, count / 100, seed)
    check(pattern, rng.integers(1, 4), "cuda", rng.random(size) < rng.random(), seed)


@pytest.mark.parametrize("pattern", [scattered(75, 1), banded(150, 70), bordered(141, 70)])
def test_tiles_stay_within_their_columns(cupy, pattern):
    """The emulator takes a read past a tile's edge for the race that it is."""
    assert SparseLDL(*pattern, "cuda")._teams.has_tiles
    check(pattern, 2, "cuda")


def test_the_batch_changes_no_bit_of_a_column_on_a_card(cupy):
    pattern = cliques(30, 4)
    ldl, values = SparseLDL(*pattern, "cuda"), dominant(pattern, 300)
    alone, among = (ldl.factor(values[:, :batch]).solve(np.ones(30))[0][:, 0] for batch in (1, 300))
    np.testing.assert_array_equal(alone, among)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(2, 30), st.integers(0, 999))
def test_entries_may_repeat_and_lie_in_either_triangle(size, seed):
    rng, pattern = np.random.default_rng(seed), scattered(size, 0.2, seed)
    values, b = dominant(pattern, 3, seed), rng.normal(size=(size, 3))
    picks = rng.permutation(np.tile(np.arange(len(values)), 2))
    ends = rng.permuted(np.array(pattern[:2])[:, picks], axis=0)
    x, _ = SparseLDL(*ends, size).factor(values[picks] / 2).solve(b, refine=0)
    np.testing.assert_allclose(x, solutions(dense(pattern, values), b), atol=1e-13)


def test_a_large_grid_with_a_dense_row_agrees_with_qdldl_and_superlu():
    line = scipy.sparse.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(60, 60))
    border = np.ones((1, 3600))
    full = scipy.sparse.block_array(
        [[scipy.sparse.kronsum(line, line), border.T], [border, [[-1.0]]]]
    ).tocsc()
    upper, b = scipy.sparse.triu(full).tocoo(), np.sin(np.arange(3601))
    ldl, peer = SparseLDL(upper.row, upper.col, 3601), qdldl.Solver(full)
    x, _ = ldl.factor(upper.data).solve(b, refine=0)
    np.testing.assert_allclose(x, peer.solve(b), atol=1e-11)
    np.testing.assert_allclose(x, spsolve(full, b), atol=1e-11)
    assert ldl.nnz == peer.factors()[0].nnz + 3601


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 20), st.integers(0, 999))
def test_weak_rows_need_no_diagonal(count, seed):
    """Each equality has two variables of its own, and a ring joins the variables."""
    rng, variables = np.random.default_rng(seed), np.arange(2 * count)
    rows = np.r_[variables, variables, 2 * count + variables // 2]
    pattern = rows, np.r_[variables, np.roll(variables, 1), variables], 3 * count
    values = rng.uniform(1, 2, (6 * count, 2)) * np.repeat([10, 1, 1], 2 * count)[:, None]
    factor = SparseLDL(*pattern, weak=np.arange(3 * count) >= 2 * count).factor(values)
    assert (factor.negative == count).all() and factor.solve(np.ones(3 * count), refine=0)[1].max() < 1e-13


def test_refinement_removes_the_shift_and_reports_the_true_error():
    pattern = scattered(30, 0.2)
    values, b = dominant(pattern, 5), np.random.default_rng(0).normal(size=(30, 5))
    factor, matrices = SparseLDL(*pattern).factor(values, shift=np.full(30, 1e-2)), dense(pattern, values)
    x, error = factor.solve(b, refine=0)
    np.testing.assert_allclose(x, solutions(matrices + 1e-2 * np.eye(30), b), atol=1e-14)
    residual = b - np.einsum("bij,jb->ib", matrices, x)
    scale = abs(b) + np.einsum("bij,jb->ib", abs(matrices), abs(x))
    np.testing.assert_allclose(error, abs(residual).max(0) / scale.max(0), 1e-9)
    np.testing.assert_allclose(factor.solve(b, refine=12)[0], solutions(matrices, b), atol=1e-13)
    assert 1e-9 < factor.solve(b, refine=12, tol=1e-5)[1].min() < 1e-5


def test_refinement_that_diverges_keeps_the_first_step():
    x, _ = SparseLDL([0], [0], 1).factor([1.0], shift=[-0.75]).solve([1.0])
    assert x == [4.0]


@pytest.mark.parametrize("bad", [np.nan, np.inf, 0.0, 1e-3])
def test_a_bad_or_slow_column_changes_no_bit_of_the_others(bad):
    pattern, shift = cliques(40, 6), np.full(40, 1e-4)
    ldl, values, b = SparseLDL(*pattern), dominant(pattern, 19), np.ones(40)
    expected = ldl.factor(values, shift=shift).solve(b, tol=1e-7)
    values[:, 3] *= bad
    factor = ldl.factor(values, shift=shift)
    for found, wanted in zip(factor.solve(b, tol=1e-7), expected, strict=True):
        np.testing.assert_array_equal(np.delete(found, 3, -1), np.delete(wanted, 3, -1))
    assert np.flatnonzero(factor.failed).tolist() == ([] if np.isfinite(bad) else [3])


def test_zero_pivots_are_counted_and_leave_the_rest_solved():
    factor = SparseLDL([0, 2], [0, 2], 4).factor([2.0, -4.0])
    assert (factor.positive, factor.negative, factor.zero, factor.failed) == (1, 1, 2, True)
    x, error = factor.solve([2, 0, 2, 0])
    assert x.tolist() == [1, 0, -0.5, 0] and error == 0
    assert factor.solve([np.nan, 0, 0, 0])[1] == np.inf


@pytest.mark.parametrize(
    "view", [np.asfortranarray, lambda a: np.repeat(a, 2, 1)[:, ::2], lambda a: a[::-1].copy()[::-1]]
)
def test_any_strides_and_solving_in_place(view):
    pattern = scattered(12, 0.3)
    values, b = dominant(pattern, 11), np.random.default_rng(0).normal(size=(12, 11))
    expected, x = solutions(dense(pattern, values), b), view(b)
    SparseLDL(*pattern).factor(view(values)).solve(x, out=x)
    np.testing.assert_allclose(x, expected, atol=1e-14)


def test_an_empty_batch():
    assert SparseLDL([0], [0], 1).factor(np.ones((1, 0))).solve(np.ones((1, 0)))[0].shape == (1, 0)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda *_: SparseLDL([0, 2], [0, 0], 2), IndexError, "rows holds 2"),
        (lambda *_: SparseLDL([0], [0.5], 2), TypeError, "cols must hold integers"),
        (lambda *_: SparseLDL([0], [0, 1], 2), ValueError, "cols has 2"),
        (lambda *_: SparseLDL([0], [0], -1), ValueError, "size"),
        (lambda *_: SparseLDL([0], [0], 2, weak=[0, 1]), ValueError, "weak must be 2 booleans"),
        (lambda ldl, _: ldl.factor(np.ones((3, 2))), ValueError, r"values must have shape \(2, B\)"),
        (lambda ldl, f: ldl.factor(np.ones((2, 4)), out=f), ValueError, r"shape \(2, 3\)"),
        (lambda ldl, _: ldl.factor(np.ones(2), shift=np.ones(3)), ValueError, "shift"),
        (lambda _, f: SparseLDL([0], [0], 1).factor([1.0], out=f), ValueError, "this SparseLDL"),
        (lambda _, f: f.solve(np.ones((2, 2))), ValueError, "rhs"),
        (lambda _, f: f.solve(np.ones(2), active=[True]), ValueError, "active"),
        (lambda _, f: f.solve(np.ones(2), refine=-1), ValueError, "refine"),
        (lambda _, f: f.solve(np.ones(2), out=np.ones((2, 3), "f4")), ValueError, "float64"),
    ],
)
def test_mistakes_are_named(mistake, kind, message):
    ldl = SparseLDL([0, 1], [0, 1], 2)
    with pytest.raises(kind, match=message):
        mistake(ldl, ldl.factor(np.ones((2, 3))))


@pytest.mark.parametrize(
    ("job", "has_tiles", "blocks"), [(FactorJob, False, 4), (FactorJob, True, 2), (SolveJob, False, 4)]
)
def test_several_blocks_fit_a_multiprocessor(job, has_tiles, blocks, tmp_path):
    pytest.importorskip("numba_cuda")
    from batchnlp.kernels.ldl.cuda_teams import MOST_THREADS, cuda_kernel
    from tests.cuda.ptx import assemble

    ptx, registers = assemble(cuda_kernel(job, has_tiles), tmp_path)
    assert f".maxntid {MOST_THREADS}" in ptx and blocks * registers * MOST_THREADS <= 65536
    assert "ld.global.nc.v4.u32" in ptx, "a task's indices come four at a time, and are known to be constant"
