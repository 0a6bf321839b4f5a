from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import batchnlp as bn
from batchnlp.problems import ac_opf, generate_grid, load

SECOND_GENERATOR = "2 0 0 80 -80 1 100 1 150 10;"
COSTS = "2 0 0 3 0.01 10 5;\n2 0 0 3 0.02 30 7;"
PIECEWISE_COSTS = "2 0 0 3 0.01 10 5 0 0 0;\n1 0 0 3 0 500 50 700 150 3000;"


def values(model, solution, name):
    return solution.x[model.variables[name]]


def test_the_blocks_have_their_documented_order(case_file):
    model = load(case_file(), outages=True)
    assert " ".join(model.parameters) == "pd qd branch_status gen_status"
    assert (
        " ".join(model.constraints) == "slack_bus kcl_p kcl_q ohm_pf ohm_qf ohm_pt ohm_qt sm_fr sm_to va_diff"
    )
    line = "mpc.dcline = [1 7 1 0 0 0 0 1 1 0 20 0 0 0 0 0 0];"
    extended = load(case_file({COSTS: PIECEWISE_COSTS}, append=line))
    assert " ".join(extended.variables) == "va vm pg qg pf qf pt qt dc_pf dc_qf dc_qt pg_cost"


@pytest.mark.parametrize("formulation", ["ac", "dc"])
@pytest.mark.parametrize(
    ("variant", "block", "index", "switch_off"),
    [
        ({}, "branch_status", 1, {"1.02 3 1": "1.02 3 0"}),
        ({"3 1 -30 30": "3 1 1 30"}, "branch_status", 1, {"1.02 3 1": "1.02 3 0"}),
        ({}, "gen_status", 1, {"100 1 150": "100 0 150"}),
        ({"80 -80": "Inf -Inf"}, "gen_status", 1, {"100 1 150": "100 0 150"}),
        ({COSTS: PIECEWISE_COSTS}, "gen_status", 1, {"100 1 150": "100 0 150"}),
    ],
)
def test_an_outage_equals_the_case_without_that_part(
    case_file, optimum, formulation, variant, block, index, switch_off
):
    model = load(case_file(variant), formulation=formulation, outages=True)
    theta = bn.BatchModel(model).theta.copy()
    theta[model.parameters[block].start + index] = 0
    without = load(case_file(variant | switch_off), formulation=formulation)
    assert optimum(model, theta).objective == pytest.approx(optimum(without).objective, rel=1e-6)


def test_with_all_in_service_outages_change_nothing(case_file):
    path = case_file({COSTS: PIECEWISE_COSTS, "80 -80": "Inf -80"})
    plain, switchable = bn.BatchModel(load(path)), bn.BatchModel(load(path, outages=True))
    x = np.random.default_rng(0).normal(size=plain.nvar)
    np.testing.assert_allclose(switchable.objective(x), plain.objective(x))
    np.testing.assert_allclose(switchable.constraints(x), plain.constraints(x), atol=1e-12)
    for got, expected in zip(switchable.bounds(), plain.bounds(), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_a_dispatchable_load_keeps_its_power_factor(case_file, optimum):
    model = load(case_file({SECOND_GENERATOR: "2 0 0 0 -15 1 100 1 0 -30;"}))
    solution = optimum(model)
    # It values energy at about 30 $/MWh, which the other generator supplies for less.
    assert values(model, solution, "pg")[1] == pytest.approx(-0.3, abs=1e-6)
    assert values(model, solution, "qg")[1] == pytest.approx(-0.15, abs=1e-6)


def test_a_dc_line_has_losses_and_costs(case_file, optimum):
    line = "mpc.dcline = [1 7 1 0 0 0 0 1 1 20 20 -5 -5 8 8 1 0.05];\nmpc.dclinecost = [2 0 0 2 3 0];"
    # It takes 20 MW and 5 MVAr from bus 1, and gives 18 MW and 8 MVAr to bus 7, for 60 $/h.
    as_loads = optimum(load(case_file({"1 3 0 0": "1 3 20 5", "7 1 90 30": "7 1 72 22"})))
    assert optimum(load(case_file(append=line))).objective == pytest.approx(as_loads.objective + 60, rel=1e-7)


def test_a_cubic_cost_is_in_megawatts(case_file):
    model = load(case_file({COSTS: "2 0 0 4 1e-3 0.01 10 5;\n2 0 0 1 7 9 9 9;"}))
    x = np.zeros(model.nvar)
    x[model.variables["pg"]] = [0.5, 0.2]
    assert bn.BatchModel(model).objective(x) == pytest.approx(np.polyval([1e-3, 0.01, 10, 5], 50) + 7)


def test_generated_grids_are_connected_and_have_positive_loads():
    for size in [*range(2, 130), 10_001]:
        grid = generate_grid(size, seed=size)
        f, t = grid.branches.from_bus, grid.branches.to_bus
        assert connected_components(coo_array((np.ones(len(f)), (f, t)), shape=(size, size)))[0] == 1
        assert (f != t).all()
        assert (grid.buses.pd >= 0).mean() > 0.95


@pytest.mark.parametrize("name", ["ac-opf", "dc-opf"])
@pytest.mark.parametrize("size", [2, 6, 23, 200])
def test_generated_grids_stay_feasible_as_loads_vary(name, size, optimum):
    model = load(f"{name}:{size}")
    theta = bn.BatchModel(model).theta
    noise = np.random.default_rng(size).uniform(0.9, 1.1, theta.size)
    assert optimum(model, 0.8 * noise * theta).objective < optimum(model, 1.1 * noise * theta).objective


@pytest.mark.parametrize("seed", range(4))
def test_the_start_allows_for_transformers_that_turn_whole_buses(seed):
    """Turning each bus by its own angle, as vector groups do, changes nothing for the solver."""
    grid, rng = generate_grid(30, seed=seed), np.random.default_rng(seed)
    branches, turn = grid.branches, np.radians(30 * rng.integers(0, 12, 30))
    unlimited = np.full(len(branches.rate), np.inf)
    plain = replace(branches, angle_min=-unlimited, angle_max=unlimited)
    shift = (branches.shift + turn[branches.from_bus] - turn[branches.to_bus]) % (2 * np.pi)
    expected, found = (
        bn.solve(bn.BatchModel(ac_opf(replace(grid, branches=lines))))
        for lines in (plain, replace(plain, shift=shift))
    )
    assert found.solved
    assert found.objective == pytest.approx(expected.objective, rel=1e-6)
    assert found.iterations <= expected.iterations + 2


def test_each_island_starts_from_its_own_reference_and_a_loop_shares_its_shift(case_file):
    more = {
        "0.9;\n];": "0.9;\n8 3 0 0 0 0 1 1 20 230 1 1.1 0.9;\n"
        + "".join(f"{bus} 1 0 0 0 0 1 1 0 230 1 1.1 0.9;\n" for bus in (9, 10, 11))
        + "];",
        "360;": "360;\n8 9 0 0.1 0 0 0 0 1 330 1 -60 60;\n10 11 0 0.1 0 0 0 0 1 150 1 0 0;",
        "0.01 0.1 0.02": "0.02 0.2 0.02",
        "0.01 0.15": "0.02 0.2",
    }
    model = load(case_file(more))
    start = np.degrees(bn.BatchModel(model).start[model.variables["va"]])
    np.testing.assert_allclose(start, [0, 1, -1, 20, 50, 0, -150], atol=1e-3)
    assert model.subscripts("theta")["pd"] == [1, 2, 7, 8, 9, 10, 11]
