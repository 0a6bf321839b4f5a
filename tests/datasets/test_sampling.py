from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

import batchnlp as bn
from batchnlp.datasets import Box, Scaled
from batchnlp.problems import generate_grid, load
from batchnlp.problems.power.outages import bridges


@pytest.fixture
def draw(tmp_path, projection, gathered):
    def draw(samples, model=projection, **options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        bn.generate_dataset(model, folder, samples, solve=False, **options)
        return gathered(folder, "theta")

    return draw


def test_a_sample_depends_only_on_the_seed_and_its_number(draw):
    theta = draw(50, seed=3)
    np.testing.assert_array_equal(draw(30, seed=3, chunk=7), theta[:30])
    for seed in (2, 4, 2**80):
        assert not np.isin(draw(50, seed=seed), theta).any()


def test_the_stored_seed_alone_gives_the_sample(tmp_path, projection):
    bn.generate_dataset(projection, tmp_path, 10, solve=False, sampler=lambda rng: rng.random(4))
    test = bn.load_dataset(tmp_path, "test")
    np.testing.assert_array_equal(test.theta.T, [np.random.default_rng(seed).random(4) for seed in test.seed])


def test_the_default_is_a_shared_scale_with_independent_noise(draw, projection):
    factors = draw(3000) / projection.theta
    rng = np.random.default_rng(1)
    expected = rng.uniform(0.8, 1, (3000, 1)) * rng.uniform(0.9, 1.1, (3000, 4))
    assert 0.72 <= factors.min() <= factors.max() <= 1.1
    assert stats.ks_2samp(factors[:, 0], expected[:, 0]).pvalue > 0.001
    assert stats.ks_2samp(factors[:, 0] / factors[:, 3], expected[:, 0] / expected[:, 3]).pvalue > 0.001


def test_lognormal_noise_has_mean_one_and_leaves_other_parameters(draw):
    theta = draw(3000, sampler=Scaled(1, 1, 0.5, "lognormal", "total"))
    assert stats.kstest(np.log(theta[:, 3] / 2), stats.norm(-0.125, 0.5).cdf).pvalue > 0.001
    assert (theta[:, :3] == [0.5, 0.6, 0.7]).all()


def test_samplers_follow_each_other(draw):
    theta = draw(500, sampler=[Box({"goal": (-1, [0, 1, 2])}), lambda rng: {"total": 7}])
    np.testing.assert_allclose(theta.min(axis=0), [-1, -1, -1, 7], atol=0.05)
    np.testing.assert_allclose(theta.max(axis=0), [0, 1, 2, 7], atol=0.05)


def test_a_file_gives_its_rows(draw, tmp_path):
    (tmp_path / "theta.csv").write_text("Totals\nid;TOTAL\na;1,5\nb;2,5\nc;0,25\n")
    theta = draw(None, theta=tmp_path / "theta.csv", chunk=2)
    np.testing.assert_array_equal(theta, [[0.5, 0.6, 0.7, total] for total in (1.5, 2.5, 0.25)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": Box({"gaol": (0, 1)})}, "no parameter 'gaol'"),
        ({"sampler": Box({"goal": (1, 0)})}, "lower <= upper"),
        ({"sampler": Box({"goal": ([0, 0], 1)})}, r"does not fit \(3,\)"),
        ({"sampler": lambda rng: [1, 2]}, "gave 2 values"),
        ({"sampler": lambda rng: np.random.default_rng().random(4)}, "not repeatable"),
        ({"sampler": Scaled}, "a sampler is"),
        ({"theta": np.ones((4, 3))}, "too few for 5"),
        ({"seed": -1}, "seed must be"),
        ({"chunk": 0}, "chunk must be"),
        ({"test_share": 20}, "from 0 to 1"),
        ({"tol": 0}, "tol must be"),
        ({"store": ["solution_sensitivity"]}, "without solving"),
        ({"layout": "pglearn"}, "can be blocks"),
        ({"dtype": "int32"}, "float64 or float32"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(draw, tmp_path, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(5, **options)
    assert not list(tmp_path.iterdir())


def islands(grid, closed):
    ends, count = (grid.branches.from_bus[closed], grid.branches.to_bus[closed]), len(grid.buses.id)
    return connected_components(sparse.coo_array((np.ones(closed.sum()), ends), (count, count)), False)[0]


@pytest.mark.parametrize("seed", range(20))
def test_bridges_are_the_branches_whose_loss_makes_an_island(seed):
    grid, rng = generate_grid(12), np.random.default_rng(seed)
    first, second = rng.integers(12, size=(2, 4 + seed))  # with loops, twins and islands
    grid = replace(grid, branches=replace(grid.branches, from_bus=first, to_bus=second))
    whole = islands(grid, np.ones(len(first), bool))
    assert bridges(grid).tolist() == [islands(grid, lost == 0) > whole for lost in np.eye(len(first))]


def test_outages_take_out_exactly_one_part_and_keep_the_grid_whole(draw):
    model = load("dc-opf:20", outages=True)
    theta = draw(400, bn.BatchModel(model))
    closed, running = (theta[:, model.parameters[name]] for name in ("branch_status", "gen_status"))
    assert np.isin(np.hstack([closed, running]), [0, 1]).all()
    assert ((1 - closed).sum(axis=1) + (1 - running).sum(axis=1) == 1).all()
    assert 160 < (1 - running).sum() < 240
    assert {islands(model.grid, row == 1) for row in closed} == {1}
