from dataclasses import replace

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import generate_grid, load, load_grid, power_flow

pypower = pytest.importorskip("pypower.api")


def runpf(case):
    """PYPOWER's solution, in the order and the units of ours."""
    case = case | {name: case[name].astype(float) for name in ("bus", "gen")}  # it writes results there
    found, is_solved = pypower.runpf(case, pypower.ppoption(VERBOSE=0, OUT_ALL=0, PF_TOL=1e-11))
    assert is_solved
    bus, gen = found["bus"], found["gen"]
    return np.r_[np.radians(bus[:, 8]), bus[:, 7], gen[:, 1] / 100, gen[:, 2] / 100]


def changed(case, table, row, column, value):
    values = case[table].astype(float)
    values[row, column] = value
    return case | {table: values}


def test_it_gives_matpowers_published_solution_of_case9():
    found = bn.solve(bn.BatchModel(load(changed(pypower.case9(), "gen", np.s_[:], 5, 1), formulation="pf")))
    assert found.method == "newton" and found.solved
    np.testing.assert_allclose(100 * found["pg"], [71.95, 163, 85], atol=0.005)
    np.testing.assert_allclose(100 * found["qg"], [24.07, 14.46, -3.65], atol=0.005)
    np.testing.assert_allclose(found["vm"][3:], [0.987, 0.975, 1.003, 0.986, 0.996, 0.958], atol=5e-4)
    np.testing.assert_allclose(np.degrees(found["va"][:4]), [0, 9.669, 4.771, -2.407], atol=5e-4)


@pytest.mark.parametrize("name", ["case24_ieee_rts", "case118", "case300"])
@pytest.mark.parametrize("seed", range(2))
def test_pypowers_solution_is_the_root_for_any_loads_and_set_points(name, seed):
    case, random = getattr(pypower, name)(), np.random.default_rng(seed)
    bm = bn.BatchModel(load(case, formulation="pf"))
    bus, gen = case["bus"].astype(float), case["gen"].astype(float)
    bus[:, 2:4] *= random.uniform(0.99, 1.01, (len(bus), 2))
    gen[:, [1, 5]] *= random.uniform(0.998, 1.002, (len(gen), 2))
    gen[:, 5] = gen[np.unique(gen[:, 0], return_index=True)[1], 5][
        np.unique(gen[:, 0], return_inverse=True)[1]
    ]
    theta = {"pd": bus[:, 2] / 100, "qd": bus[:, 3] / 100, "pg_set": gen[:, 1] / 100, "vm_set": gen[:, 5]}
    root = runpf(case | {"bus": bus, "gen": gen})
    lower, upper = bm.bounds(theta)[:2]
    assert abs(bm.constraints(root, theta)).max() < 1e-8
    np.testing.assert_allclose(np.clip(root, lower, upper), root, atol=1e-12)
    assert np.count_nonzero(lower < upper) == bm.ncon


def test_each_outage_is_the_case_without_that_part():
    """Bus 2 has two generators. Without generator 0, the slack moves there."""
    case = pypower.case14()
    case["gen"] = np.insert(case["gen"], 2, case["gen"][1] * np.r_[1, 0.5, 1, 3, np.ones(17)], axis=0)
    del case["gencost"]
    bm = bn.BatchModel(load(case, formulation="pf", outages=True))
    branches, units = [k for k in range(20) if k != 13], range(6)  # 13 is the only way to bus 8
    theta = {
        "branch_status": np.c_[1 - np.eye(20)[:, branches], np.ones((20, 6))],
        "gen_status": np.c_[np.ones((6, 19)), 1 - np.eye(6)],
    }
    found = bn.solve(bm, theta, tol=1e-9)
    assert found.solved.all() and not found.handed_over.any()
    expected = [runpf(changed(case, "branch", k, 10, 0)) for k in branches]
    expected += [runpf(changed(case, "gen", k, 7, 0)) for k in units]
    np.testing.assert_allclose(found.x.T, expected, atol=1e-7)


def test_a_generator_at_a_pq_bus_keeps_its_reactive_set_point():
    case = changed(changed(pypower.case9(), "bus", 2, 1, 1), "gen", 2, 2, 12.0)
    bm = bn.BatchModel(load(case, formulation="pf"))
    root = runpf(case)
    assert list(bm.model.parameters) == ["pd", "qd", "pg_set", "vm_set", "qg_set"]
    assert abs(bm.constraints(root)).max() < 1e-8
    assert bm.bounds()[0][-1] == bm.bounds()[1][-1] == 0.12


def test_an_injection_is_a_negative_load():
    model = load(pypower.case9(), formulation="pf")
    model.inject([5, 1], p=model.parameter("wind", [0.3, 0.1]), q=0.05)
    lighter = changed(pypower.case9(), "bus", [[4], [0]], [2, 3], [[60, 25], [-10, -5]])
    assert abs(bn.BatchModel(model).constraints(runpf(lighter))).max() < 1e-8


def test_gradients_through_torch_match_pypowers_differences():
    torch = pytest.importorskip("torch")
    from batchnlp.torch import Solver

    case, step = pypower.case9(), 1e-5
    vm_set = torch.tensor(case["gen"][None, :, 5], dtype=torch.float64, requires_grad=True)
    weights = np.random.default_rng(0).normal(size=24)
    x = Solver(load(case, formulation="pf"), tol=1e-10)({"vm_set": vm_set})
    (x[0] @ torch.tensor(weights)).backward()
    for unit in range(3):
        up, down = (runpf(changed(case, "gen", unit, 5, case["gen"][unit, 5] + h)) for h in (step, -step))
        assert vm_set.grad[0, unit].item() == pytest.approx(weights @ (up - down) / (2 * step), rel=1e-5)


def test_a_generated_grid_is_at_its_operating_point():
    bm = bn.BatchModel(power_flow(generate_grid(23)))
    assert abs(bm.constraints(bm.start)).max() < 1e-12


def test_what_a_power_flow_lacks_is_named(case_file):
    grid = load_grid(case_file())
    with pytest.raises(ValueError, match="needs the grid's set_points"):
        power_flow(replace(grid, set_points=None))
    with pytest.raises(ValueError, match="generator at a reference or PV bus"):
        load(case_file({"1 3 0": "1 1 0", "2 2 40": "2 1 40"}), formulation="pf")
    unset = case_file({"2 0 0 80": "2 NaN 0 80"})
    assert load(unset).nvar == 22
    with pytest.raises(ValueError, match=r"2 finite numbers in set_points\.pg"):
        load(unset, formulation="pf")
    with pytest.warns(UserWarning, match="DC lines of three carry nothing"):
        load(case_file(append="mpc.dcline = [1 7 1 0 0 0 0 1 1 0 20 0 0 0 0 0 0];"), formulation="pf")


def test_a_long_grid_is_solved_although_its_residual_rises_on_the_way():
    bm = bn.BatchModel(power_flow(generate_grid(1000)))
    loads = {"pd": 0.975 * bm.model.grid.buses.pd}
    found = bn.solve(bm, loads)
    assert found.solved and not found.handed_over
    assert abs(bm.constraints(found.x, loads)).max() < 1e-6
