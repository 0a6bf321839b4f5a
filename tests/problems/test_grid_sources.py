import numpy as np
import pytest
import scipy.io
import scipy.sparse

import batchnlp as bn
from batchnlp.datasets.fingerprints import model_hash
from batchnlp.problems import load, load_grid


@pytest.fixture
def struct(three_buses):
    """The three-bus case as PYPOWER's dict."""
    tables = (table.split(" = [") for table in three_buses.split("mpc.")[3:])
    rows = {name: text.partition(";\n]")[0].replace(";", "").splitlines() for name, text in tables}
    return {"version": "2", "baseMVA": 100, **{name: np.loadtxt(lines) for name, lines in rows.items()}}


@pytest.mark.parametrize("formulation", ["ac", "pf"])
def test_every_source_gives_the_model_of_the_case_file(case_file, struct, tmp_path, formulation):
    extras = {
        "bus_name": np.array(["a", "bb", "c"], object),
        "A": scipy.sparse.csc_array((0, 0)),
        "order": {"n": 1},
    }
    scipy.io.savemat(tmp_path / "two.mat", {"case": struct | extras, "note": "text"}, do_compression=True)
    scipy.io.savemat(tmp_path / "one.MAT", {name: struct[name] for name in list(struct)[1:]}, appendmat=False)
    lists = {name: np.asarray(value).tolist() for name, value in struct.items()}
    sources = [struct, lists, tmp_path / "two.mat", str(tmp_path / "one.MAT"), load_grid(struct)]
    hashes = {model_hash(load(source, formulation=formulation)) for source in sources}
    assert hashes == {model_hash(load(case_file(), formulation=formulation))}


def test_parts_keep_their_rows_in_the_source(struct, tmp_path):
    struct["branch"][1, 10] = struct["gen"][0, 7] = 0
    grid = load_grid(struct)
    assert (grid.branches.row.tolist(), grid.generators.row.tolist()) == ([0, 2], [1])
    scipy.io.savemat(
        tmp_path / "a.mat", {"mpc": struct | {name: struct[name][1:] for name in ("gen", "gencost")}}
    )
    assert load_grid(tmp_path / "a.mat").generators.bus.tolist() == [1]


def test_a_power_flow_does_not_read_the_costs(struct, recwarn):
    struct["gencost"][0, 0] = 9
    load(struct, formulation="pf")
    del struct["gencost"]
    load_grid(struct, costs=False)
    assert not recwarn


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gen": None}, "the gen table is empty"),
        ({"bus": [[1, 2], [3]]}, "the bus table must hold only numbers"),
        ({"baseMVA": "100"}, "baseMVA must be one number"),
        (
            {"branch": [[1, 2, 0, 1, *[1] * 7], [1, 9, 0, 1, *[1] * 7]]},
            "in row 2 of the branch table, bus 9 does",
        ),
        ({"A": scipy.sparse.eye_array(2)}, r"user-defined constraints \(A\)"),
        ({"reserves": {"req": [5]}}, "reserve requirements"),
        ({"branch_g": [1.0, 2.0]}, "has 2 entries for 3 branches"),
    ],
)
def test_the_faults_of_a_dict_are_named(struct, change, message):
    with pytest.raises(ValueError, match=f"the PYPOWER case: .*{message}"):
        load(struct | change)


def test_the_faults_of_a_mat_file_are_named(struct, tmp_path):
    path = tmp_path / "case.mat"
    for variables, message in (({"x": 1}, "has no baseMVA"), ({"a": struct, "b": struct}, "the cases a, b")):
        scipy.io.savemat(path, variables)
        with pytest.raises(ValueError, match=message):
            load(path)
    whole = path.read_bytes()
    version_7_3 = whole[:124] + b"\0\2IM"
    for data, message in (
        (b"", "not a readable"),
        (whole[:500], "not a readable"),
        (version_7_3, "with -v7"),
    ):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=message):
            load(path)


def test_a_pandapower_net_has_its_own_power_flow():
    """It has switches, iron losses, a shift of 150°, a line out of service and gaps in its buses' index."""
    pp, networks = pytest.importorskip("pandapower"), pytest.importorskip("pandapower.networks")
    net = networks.example_simple()
    pp.toolbox.reindex_buses(net, {index: 3 * index + 2 for index in net.bus.index})
    net.line.loc[2, "in_service"] = False
    model = load(net, formulation="pf")
    assert net._ppc is None, "the net is left as it was"
    assert model.grid.branches.row.tolist() == [0, 1, 3, 4]
    found = bn.solve(bn.BatchModel(model), tol=1e-9)
    pp.runpp(net, numba=False)
    is_own = np.isin(model.grid.buses.id, net.bus.index)
    expected = net.res_bus.loc[model.grid.buses.id[is_own]]
    np.testing.assert_allclose(found["vm"][is_own], expected.vm_pu, atol=1e-7)
    np.testing.assert_allclose(np.degrees(found["va"][is_own]), expected.va_degree, atol=1e-5)
    np.testing.assert_allclose(found["pg"][0] * net.sn_mva, net.res_ext_grid.p_mw, atol=1e-6)

    with pytest.raises(ValueError, match='formulation="pf"'):
        load(net)
    net.load["const_z_p_percent"] = 30.0
    with pytest.raises(ValueError, match="depend on the voltage"):
        load(net, formulation="pf")
    pp.create_dcline(net, 2, 5, 1, 0, 0, 1, 1)
    with pytest.raises(ValueError, match="DC lines"):
        load(net, formulation="pf")


def test_a_pandapower_net_has_its_own_optimum(optimum):
    pp, networks = pytest.importorskip("pandapower"), pytest.importorskip("pandapower.networks")
    net = networks.case9()
    found = optimum(load(net))
    pp.runopp(net, numba=False)
    assert found.objective == pytest.approx(net.res_cost, rel=1e-5)
