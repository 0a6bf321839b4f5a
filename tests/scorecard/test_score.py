import json
import tracemalloc

import h5py
import numpy as np
import pytest

import batchnlp as bn
from batchnlp.scorecard import score, scoring


def build(maximize=False, names=("disc", "order"), **settings):
    m = bn.Model()
    u = m.variable("u", 3, lower=-1, upper=1, start=np.array([0.5, 1.0, -0.25]))
    t = m.variable("t", 1, lower=0, start=2.0)
    radius = m.parameter("radius", default=np.array([1.5]))
    (m.maximize if maximize else m.minimize)(bn.sum(u**2) + bn.sum(bn.sqrt(t)))
    m.constraint(names[0], u**2 + t, upper=radius)
    m.constraint(names[1], u[1:] - u[:-1], lower=0)
    return bn.BatchModel(m, **settings)


def by_hand(x, radius):
    u, t = x[:3], x[3:]
    constraints = {"disc": np.maximum(u**2 + t - radius, 0), "order": np.maximum(-np.diff(u, axis=0), 0)}
    bounds = {"u": np.maximum(abs(u) - 1, 0), "t": np.maximum(-t, 0)}
    return (u**2).sum(0) + np.sqrt(t[0]), constraints, bounds


def sample(count, seed=0):
    rng = np.random.default_rng(seed)
    return np.vstack([rng.uniform(-1.2, 1.2, (3, count)), rng.uniform(0.1, 1, count)]), rng.uniform(
        1, 2, (1, count)
    )


@pytest.fixture(scope="module")
def bm():
    return build()


@pytest.mark.parametrize(("count", "chunk"), [(1, 16), (33, 16), (200, 48), (200, 1024)])
def test_the_report_matches_numpy_however_the_batch_is_cut(bm, monkeypatch, count, chunk):
    monkeypatch.setattr(scoring, "_MOST_COLUMNS", chunk)
    x, theta = sample(count, seed=count)
    f, constraints, bounds = by_hand(x, theta)
    reference = np.random.default_rng(1).normal(size=count)
    report = score(bm, x, theta, tol=0.1, reference=reference)

    feasible = np.vstack([*constraints.values(), *bounds.values()]).max(0) <= 0.1
    assert (report.instances, report.feasible, report.feasible_share) == (
        count,
        feasible.sum(),
        feasible.mean(),
    )
    found = report.objective
    assert (found.mean, found.std, found.min, found.max) == pytest.approx(
        (f.mean(), f.std(), f.min(), f.max())
    )
    for blocks, expected in ((report.constraints, constraints), (report.bounds, bounds)):
        assert list(blocks) == list(expected)
        for block, values in zip(blocks.values(), expected.values(), strict=True):
            assert (block.mean, block.worst) == pytest.approx((values.mean(), values.max()))
            assert block.violated == (values.max(0) > 0.1).sum()
            where = np.unravel_index(values.argmax(), values.shape) if values.any() else (None, None)
            assert (block.worst_row, block.worst_instance) == where
            assert sum(block.histogram) == count
            assert sum(block.histogram[16:]) == block.violated
    gaps, gap = (f - reference) / abs(reference), report.gap
    assert (gap.mean, gap.mean_absolute, gap.worst) == pytest.approx(
        (gaps.mean(), abs(gaps).mean(), gaps.max())
    )
    assert gap.worst_instance == gaps.argmax()
    assert gap.feasible_mean == pytest.approx(
        gaps[feasible].mean() if feasible.any() else np.nan, nan_ok=True
    )


def test_falling_short_of_a_maximum_is_a_positive_gap():
    report = score(build(maximize=True), np.array([0, 0, 0, 1.0]), reference=[2.0, np.nan, 0.0])
    assert (report.instances, report.gap.count, report.gap.worst, report.gap.best) == (3, 2, 0.5, -1.0)


def test_nan_instances_are_named_and_spoil_nothing(bm):
    x, _ = sample(20)
    x[0, 3], x[3, 7], x[3, 11] = np.nan, -1.0, 0.0  # the root of 0 has a value but no slope
    report = score(bm, x, outputs=["objective_gradient"])
    clean = score(bm, np.delete(x, [3, 7], axis=1))
    assert (report.nan_instances, report.nan_derivative_instances) == ([3, 7], [11])
    assert (report.feasible, report.objective.count) == (clean.feasible, 18)
    assert report.constraints["order"].mean == pytest.approx(clean.constraints["order"].mean)
    assert "instances 3, 7" in str(report)


def test_a_batch_of_nothing_but_nan_makes_valid_json(bm):
    report = score(bm, np.full((4, 1500), np.nan), reference=1.0)
    document = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (document["feasible"], document["nan_count"], len(document["nan_instances"])) == (0, 1500, 1000)
    assert document["objective"]["mean"] is document["constraints"]["disc"]["worst"] is None
    assert "0 of 1,500" in str(report)


def test_derivatives_are_computed_only_when_they_are_wanted(bm, tmp_path):
    x, _ = sample(4)
    assert score(bm, x).outputs == ["objective", "constraint_violations", "bound_violations"]
    assert "constraints_jacobian" in score(bm, x, out=tmp_path / "r.npz").outputs
    assert "constraints_jacobian" in score(bm, batch=4).outputs


@pytest.mark.parametrize(("name", "load"), [("r.npz", np.load), ("r.h5", h5py.File)])
def test_files_in_and_out(bm, tmp_path, monkeypatch, name, load):
    monkeypatch.setattr(scoring, "_MOST_COLUMNS", 16)
    x, _ = sample(40)
    np.savez(tmp_path / "x.npz", t=x[3], u=x[:3].T)
    (tmp_path / "theta.csv").write_text("radius\n1,25\n")
    score(bm, tmp_path / "x.npz", str(tmp_path / "theta.csv"), out=tmp_path / name)
    f, constraints, _ = by_hand(x, 1.25)
    with load(tmp_path / name) as file:
        np.testing.assert_allclose(file["objective"], f)
        np.testing.assert_allclose(
            file["constraint_violations"], np.vstack([*constraints.values()]).T, atol=1e-14
        )
        jacobian = np.zeros((5, 4))
        jacobian[tuple(file["jacobian_structure"])] = file["constraints_jacobian"][39]
    np.testing.assert_allclose(jacobian[:3], np.column_stack([np.diag(2 * x[:3, 39]), np.ones(3)]))
    np.testing.assert_array_equal(jacobian[3:], [[-1, 1, 0, 0], [0, -1, 1, 0]])


def test_made_up_points_are_seeded_close_and_within_bounds(bm, tmp_path, monkeypatch):
    def points(**settings):
        score(bm, out=tmp_path / "x.npy", outputs=["x"], **settings)
        return np.load(tmp_path / "x.npy")

    x = points(batch=50)
    np.testing.assert_array_equal(x[0], bm.start)
    assert len(np.unique(x, axis=0)) == 50
    assert abs(x - bm.start).max() <= 0.02
    assert x[:, 1].max() <= 1
    assert not np.array_equal(points(batch=50, seed=1), x)
    monkeypatch.setattr(scoring, "_MOST_COLUMNS", 16)
    np.testing.assert_array_equal(points(batch=50), x)
    np.testing.assert_array_equal(points(theta=np.ones((1, 20))), np.tile(bm.start, (20, 1)))


def test_memory_does_not_grow_with_the_file(bm, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "_MOST_COLUMNS", 1024)
    np.savez(tmp_path / "x.npz", x=sample(200_000)[0].T)
    score(bm, tmp_path / "x.npz", out=tmp_path / "r.npz")  # compiling takes memory too
    tracemalloc.start()
    score(bm, tmp_path / "x.npz", out=tmp_path / "r.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "x.npz").stat().st_size / 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.zeros((7, 4))}, r"x has shape \(7, 4\) but needs \(4, B\)"),
        ({"x": np.zeros((4, 0))}, "no instances"),
        ({"x": np.zeros((4, 3)), "theta": np.ones((1, 2))}, "x has 3, theta has 2"),
        ({"batch": 3, "reference": np.ones(2)}, "the batch has 3, the reference has 2"),
        ({"tol": np.nan}, "tol must be"),
        ({"batch": 0}, "at least 1"),
        ({"outputs": ["hessian"]}, "unknown output 'hessian'"),
    ],
)
def test_bad_arguments(bm, arguments, message):
    with pytest.raises(ValueError, match=message):
        score(bm, **arguments)


def test_names_stay_text_in_summary_and_plot(tmp_path):
    pytest.importorskip("matplotlib")
    report = score(build(names=("[/b]:smile:\x1b[2J", r"$\nope$")), sample(30)[0])
    assert r"[/b]:smile:\x1b[2J" in str(report)
    report.plot(tmp_path / "v.svg")
    violated = report.constraints[r"$\nope$"].violated
    assert rf"$\nope$: {violated} violated" in (tmp_path / "v.svg").read_text()
