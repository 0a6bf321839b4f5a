"""The layouts of the other formulations, read with h5py alone and checked against PGLearn's own models."""

import h5py
import numpy as np
import pytest

import batchnlp as bn
from batchnlp.datasets import Scaled
from batchnlp.problems import Reserves, generate_grid, load
from batchnlp.problems.power.formulations import formulate
from tests.datasets.test_pglearn import FLOWS, awkward_grid, read, rows

EXACT = {"tol": 1e-8, "dtype": "float64"}


def first_sample(folder):
    case, arrays = read(folder)
    data = {key: np.array(v) for key, v in case["data"].items() if key[:4] != "bus_" or key[4:] in "fr to"}
    for key, parts in (("gen_bus", "bus_gens"), ("load_bus", "bus_loads")):
        data[key] = np.array(
            [bus for _, bus in sorted((k, i) for i, ks in enumerate(case["data"][parts]) for k in ks)]
        )
    return (
        case["data"],
        data,
        *({k: v[0] for k, v in arrays[name].items()} for name in ("input", "primal", "dual")),
    )


def at_buses(d, values, bus):
    return np.eye(d["N"])[:, bus] @ values


def assert_stationary(evaluate, primal, dual):
    """A complex step gives the slope of cost − Σ dual·row along a random direction."""
    rng = np.random.default_rng(0)
    cost, values = evaluate({k: v + 1e-20j * rng.normal(size=v.shape) for k, v in primal.items()})
    assert {key: np.shape(value) for key, value in values.items()} == {key: dual[key].shape for key in values}
    assert (
        abs((cost - sum(np.sum(dual[key] * values[key]) for key in values)).imag / 1e-20) < 1e-6 * cost.real
    )
    return {key: value.real for key, value in values.items()}


def test_compact_solutions_are_whole_polar_ones(tmp_path):
    grid = awkward_grid()
    bn.generate_dataset(formulate(grid, formulation="ac-compact", outages=True), tmp_path, 6, **EXACT)
    case, _, given, primal, dual = first_sample(tmp_path)
    values = assert_stationary(lambda point: rows(case, given, point), primal, dual)
    assert values.keys() == dual.keys()
    assert max(abs(values[key]).max() for key in values if key[:3] in ("kcl", "ohm")) < 1e-7


def test_dc(tmp_path):
    summary = bn.generate_dataset(formulate(awkward_grid(), formulation="dc"), tmp_path, 4, **EXACT)
    assert "quadratic costs" in summary.warnings[0] and (tmp_path / "test/DCOPF/dual.h5").is_file()
    _, d, given, primal, dual = first_sample(tmp_path)
    f, t = d["bus_fr"] - 1, d["bus_to"] - 1

    def evaluate(point):
        pg, pf, va = point["pg"], point["pf"], point["va"]
        supply = at_buses(d, pg, d["gen_bus"]) - at_buses(d, given["pd"], d["load_bus"]) - d["gs"]
        return np.sum(d["c0"] + d["c1"] * pg + d["c2"] * pg**2), {
            "slack_bus": va[d["ref_bus"] - 1],
            "kcl_p": supply - at_buses(d, pf, f) + at_buses(d, pf, t),
            "ohm_pf": -d["b"] * (va[f] - va[t]) - pf,
            "va_diff": va[f] - va[t],
            "pg": pg,
            "pf": pf,
        }

    values = assert_stationary(evaluate, primal, dual)
    assert values.keys() == dual.keys() and max(abs(values[k]).max() for k in ("kcl_p", "ohm_pf")) < 1e-7


def test_soc_has_the_duals_of_the_cones(tmp_path):
    bn.generate_dataset(formulate(awkward_grid(), formulation="soc"), tmp_path, 4, **EXACT)
    _, d, given, primal, dual = first_sample(tmp_path)
    f, t = d["bus_fr"] - 1, d["bus_to"] - 1
    assert max(abs(dual[key]).max() for key in dual if key.startswith(("cut", "parallel"))) < 1e-3

    def evaluate(p):
        w, wr, wi, pg, (pf, qf, pt, qt) = p["w"], p["wr"], p["wi"], p["pg"], (p[key] for key in FLOWS)

        def net(supply, leaving, entering, demand):
            ends = at_buses(d, leaving, f) + at_buses(d, entering, t)
            return at_buses(d, supply, d["gen_bus"]) - ends - at_buses(d, demand, d["load_bus"])

        return np.sum(d["c0"] + d["c1"] * pg + d["c2"] * pg**2), p | {
            "kcl_p": net(pg, pf, pt, given["pd"]) - d["gs"] * w,
            "kcl_q": net(p["qg"], qf, qt, given["qd"]) + d["bs"] * w,
            "ohm_pf": d["gff"] * w[f] + d["gft"] * wr + d["bft"] * wi - pf,
            "ohm_qf": -d["bff"] * w[f] - d["bft"] * wr + d["gft"] * wi - qf,
            "ohm_pt": d["gtt"] * w[t] + d["gtf"] * wr - d["btf"] * wi - pt,
            "ohm_qt": -d["btt"] * w[t] - d["btf"] * wr - d["gtf"] * wi - qt,
            "va_diff": wi - np.tan(np.where(dual["va_diff"] > 0, d["dvamin"], d["dvamax"])) * wr,
            "sm_fr": np.array([d["smax"], pf, qf]),
            "sm_to": np.array([d["smax"], pt, qt]),
            "jabr": np.array([w[f] / np.sqrt(2), w[t] / np.sqrt(2), wr, wi]),
        }

    assert_stationary(evaluate, primal, dual)
    first, second, *others = dual["jabr"]
    assert first.min() >= 0 and first.max() > 1 and dual["sm_fr"][0].min() >= 0
    np.testing.assert_allclose(2 * first * second, np.sum(np.square(others), axis=0), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("is_soft", [False, True])
def test_ed(tmp_path, is_soft):
    grid = awkward_grid()
    grid.generators.pmax[:] = 0.4 * grid.buses.pd.sum()
    bm = bn.BatchModel(formulate(grid, formulation="ed", soft_thermal_limit=is_soft))
    bn.generate_dataset(bm, tmp_path, 4, sampler=[Scaled(), Reserves(0.2, 0.3)], **EXACT)
    _, d, given, primal, dual = first_sample(tmp_path)
    with h5py.File(tmp_path / "ptdf.h5") as file:
        factors = file["PTDF"][...].T
    assert primal.keys() == {"pg", "r", "pf", "δf"} and dual["pg"].min() < -1
    assert primal["r"].sum() >= given["reserve_requirement"] - 1e-7 > 0
    # Its reserves bear on the same limit as the outputs.
    dual["r"] = dual["r"] + dual["gen_max_output"]

    def evaluate(p):
        injection = at_buses(d, p["pg"], d["gen_bus"]) - at_buses(d, given["pd"], d["load_bus"])
        return np.sum(d["c0"] + d["c1"] * p["pg"]), {
            **{key: p[key] for key in ("pg", "r", "pf")},
            "power_balance": injection.sum(),
            "reserve_requirement": p["r"].sum(),
            "ptdf_flow": factors @ injection - p["pf"],
        }

    assert abs(assert_stationary(evaluate, primal, dual)["ptdf_flow"]).max() < 1e-6
    train = bn.load_dataset(tmp_path)
    assert bn.solve(bm, train.theta, train).objective == pytest.approx(train.objective, rel=1e-6)
    (tmp_path / "ptdf.h5").unlink()
    with pytest.raises(ValueError, match=r"ptdf\.h5 is missing"):
        bn.generate_dataset(bm, tmp_path, 4, sampler=[Scaled(), Reserves(0.2, 0.3)], **EXACT)


def test_power_flows_have_no_duals_and_generation_follows_the_loads(tmp_path):
    bm = bn.BatchModel(formulate(generate_grid(12), formulation="pf"))
    assert bn.generate_dataset(bm, tmp_path, 10).statuses == {"solved": 10}
    train = bn.load_dataset(tmp_path)
    assert {name.partition("/")[0] for name in train.names if "/" in name} == {"theta", "x"}
    assert np.corrcoef(train["theta/pd"].sum(axis=1), train["theta/pg_set"].sum(axis=1))[0, 1] > 0.5
    assert bn.score(bm, dataset=train).feasible == 8 and bn.solve(bm, train.theta, train).solved.all()


def test_further_parameters_keep_their_shape_and_leave_no_case_json(tmp_path):
    grid = awkward_grid()
    bm = bn.BatchModel(formulate(grid, formulation="ac-compact", parameters=["impedance", "rate", "vmax"]))
    summary = bn.generate_dataset(bm, tmp_path, 4, sampler=[Scaled(), Scaled(1, 1, parameters="impedance")])
    train = bn.load_dataset(tmp_path)
    assert "no case.json" in summary.warnings[0] and train["input/impedance"].shape[1:] == (
        len(grid.branches.rate),
        2,
    )
    assert bn.score(bm, dataset=train).feasible == 3
    with pytest.raises(ValueError, match="--parameters vmax,impedance,rate"):
        bn.score(bn.BatchModel(formulate(grid)), theta=tmp_path / "test")
    whole = bn.solve(bn.BatchModel(formulate(grid, parameters=["impedance", "rate", "vmax"])), train.theta)
    np.testing.assert_allclose(train["primal/qt"], whole.x[-len(grid.branches.rate) :].T, atol=1e-3)


def test_a_folder_in_blocks_stays_so_and_blocks_are_read_in_any_layout(tmp_path):
    bm = bn.BatchModel(load("dc-opf:5"))
    bn.generate_dataset(bm, tmp_path / "blocks", 5, layout="blocks")
    assert bn.generate_dataset(bm, tmp_path / "blocks", 5).layout == "blocks"
    assert bn.generate_dataset(bm, tmp_path / "default", 5).layout == "pglearn"
    for name in ("theta/pd", "x/pg", "y/kcl_p", "z_upper/pg"):
        old, new = (bn.load_dataset(tmp_path / folder)[name] for folder in ("blocks", "default"))
        np.testing.assert_allclose(new, old, rtol=1e-4, atol=1e-5)
