from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

import batchnlp as bn
from batchnlp.datasets import Box, Profile, Scaled
from batchnlp.kernels.cpu.uniforms import uniforms
from batchnlp.problems import Outages, PermutedCosts, Reserves, dc_opf, generate_grid, load
from batchnlp.problems.power.formulations import formulate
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


@pytest.mark.parametrize("seed", range(5))
def test_n_minus_k_keeps_any_grid_as_whole_as_it_was(seed):
    grid, rng = generate_grid(12), np.random.default_rng(seed)
    first, second = rng.integers(12, size=(2, len(grid.branches.rate)))  # with loops, twins and islands
    grid = replace(grid, branches=replace(grid.branches, from_bus=first, to_bus=second))
    model = dc_opf(grid, outages=True)
    theta, draw = np.ones((100, model.npar)), Outages(4, fewest=0).bind(model)
    for row in theta:
        draw(rng, row)
    closed, running = (theta[:, model.parameters[name]] for name in ("branch_status", "gen_status"))
    assert stats.chisquare(np.bincount((theta == 0).sum(axis=1), minlength=5)).pvalue > 0.001
    assert {islands(grid, row == 1) for row in closed} == {islands(grid, np.ones(len(first), bool))}
    assert running[:, np.isin(grid.generators.bus, grid.buses.reference)].all() and not running.all()
    with pytest.raises(ValueError, match="cannot lose 9 branches"):
        Outages(9, 9, of="branches").bind(model)(rng, np.ones(model.npar))


def test_permuted_costs_are_the_same_curves_and_reserves_are_pglearn_s(draw):
    grid = generate_grid(20)
    grid.generators.p_cost.polynomial[0] = 0
    model, largest = formulate(grid, formulation="ed", parameters=["cost"]), grid.generators.pmax.max()
    theta = draw(50, model, sampler=[PermutedCosts(), Reserves(factor=0.5)])
    costs = theta[:, model.parameters["cost"]].reshape(50, -1, 2)
    assert not costs[:, 0].any() and len(np.unique(costs[:, 1, 1])) > 1
    assert {frozenset(map(tuple, rows)) for rows in costs} == {
        frozenset(map(tuple, grid.generators.p_cost.polynomial[:, :2]))
    }
    required = theta[:, model.parameters["reserve_requirement"]].ravel() / largest
    assert stats.kstest(required, stats.uniform(1, 1).cdf).pvalue > 0.001
    np.testing.assert_allclose(theta[:, model.parameters["rmax"]].sum(axis=1), 0.5 * largest)


def test_a_profile_is_followed_step_by_step(draw, projection, tmp_path):
    (tmp_path / "day.csv").write_text("time;Load\n2024-01-01 00:00;20,5\n2024-01-01 01:00;41\n")
    scales = draw(5, sampler=Profile(tmp_path / "day.csv", noise=0), chunk=3) / projection.theta
    np.testing.assert_allclose(scales.T, [[0.5, 1, 0.5, 1, 0.5]] * 4)
    scales = draw(3, sampler=Profile([3, -1, 1], 0.6, 1.2, noise=0)) / projection.theta
    np.testing.assert_allclose(scales[:, 0], [1.2, 0.6, 0.9])
    (tmp_path / "gap.csv").write_text("time,load\n2024-01-01 00:00,\n2024-01-01 01:00,41\n")
    with pytest.raises(ValueError, match="line 2 looks like an instance"):
        Profile(tmp_path / "gap.csv")
    with pytest.raises(ValueError, match="step 1 of the profile is nan"):
        Profile([1, np.nan])


@pytest.mark.parametrize(
    "first", [0, 2**32 - 2, *np.random.default_rng(0).integers(2**63 - 4, size=8).tolist()]
)
def test_the_kernel_has_numpy_s_streams(first):
    seeds = range(first, first + 4)
    np.testing.assert_array_equal(uniforms(seeds, 99), [np.random.default_rng(s).random(99) for s in seeds])


def test_large_chunks_are_drawn_like_small_ones(tmp_path, projection, gathered):
    sampler = [Box({"goal": (-1, [1, 2, 3])}), Scaled(), Profile([1, 2, 3])]
    for chunk in (1000, 2100):
        bn.generate_dataset(
            projection, tmp_path / str(chunk), 2100, solve=False, sampler=sampler, chunk=chunk
        )
    for name in ("theta", "x"):
        np.testing.assert_array_equal(gathered(tmp_path / "1000", name), gathered(tmp_path / "2100", name))
