import dataclasses
import random
import re

import numpy as np
import pytest

from batchnlp.problems import load, load_grid

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore:.*no gencost table"),
]
COSTS = "2 0 0 3 0.01 10 5;\n2 0 0 3 0.02 30 7;"


def contents(path):
    return dataclasses.asdict(load_grid(path))


def test_the_grid_is_in_per_unit_and_radians(case_file):
    grid = load_grid(case_file())
    assert grid.buses.id.tolist() == [1, 2, 7]
    assert grid.buses.pd.tolist() == [0, 0.4, 0.9]
    assert grid.branches.to_bus.tolist() == [1, 2, 2]
    assert grid.branches.tap.tolist() == [1, 1.02, 1]
    assert grid.branches.rate.tolist() == [1.5, 1.5, np.inf]
    np.testing.assert_allclose(grid.branches.angle_min, [-np.pi / 6, -np.pi / 6, -np.inf])
    np.testing.assert_allclose(grid.generators.p_cost.polynomial, [[5, 1000, 100], [7, 3000, 200]])


@pytest.mark.parametrize(
    "replacements",
    [
        {"\n": "\r\n"},
        {"\n": "\r"},
        {";\n": "\n"},
        {";\n": "; % é ] '\n\n"},
        {" ": "\u00a0"},
        {"function": "\ufeff% A title\nfunction"},
        {"function mpc = three\n": ""},
        {"mpc": "grid"},
        {"mpc.gencost": "mpc.GenCost"},
        {"mpc.version = '2';": "", "function mpc": "function [baseMVA, bus, gen, branch]", "mpc.": ""},
        {"0.01 10 5": "1/100 10 5"},
        {"mpc.gencost": "mpc.A = [];\nmpc.areas = [1 1];\nmpc.dcline = [];\nmpc.gencost"},
        {"0.9;\n];": "0.9;\n9 4 50 0 0 0 1 1 0 230 1 1.1 0.9];", "360;": "360; 9 1 0 1 0 0 0 0 0 0 1 0 0"},
        {"360;": "360; 2 1 0 0 0 NaN 0 0 0 0 0 0 0"},
    ],
)
def test_other_ways_to_save_a_case_give_the_same_grid(case_file, replacements):
    np.testing.assert_equal(contents(case_file()), contents(case_file(replacements)))


def test_results_in_a_version_1_file_are_not_limits(case_file):
    solved = {"'2'": "'1'", "-30 30": "5 1 -5 -1", "-360 360": "5 1 -5 -1"}
    assert np.isinf(load_grid(case_file(solved)).branches.angle_max).all()


def test_statements_after_the_tables_take_effect(case_file):
    code = "define_constants;\nmpc.bus(:, [PD QD]) = mpc.bus(:, [PD QD]) / 1e3;\nmpc.branch(2, ANGMAX) = 180;"
    grid = load_grid(case_file(append=code))
    np.testing.assert_allclose(grid.buses.qd, [0, 1e-4, 3e-4])
    assert grid.branches.angle_max[1] == np.pi


@pytest.mark.parametrize(
    ("replacements", "line", "message"),
    [
        ({"= 100": "= 0"}, 3, "baseMVA"),
        ({" 1.1 0.9": " 1.1"}, 4, "12 columns, but needs at least 13"),
        ({"7 1 90": "2 1 90"}, 7, "bus 2 appears a second time"),
        ({"7 1 90": "7.5 1 90"}, 7, "not a valid bus number"),
        ({"7 1 90": "7 5 90"}, 7, "bus type is 5"),
        ({"7 1 90": "7 1 NaN"}, 7, "PD is NaN"),
        ({"7 1 90": "7 1 1e300"}, 7, "must be finite"),
        ({"1.1 0.9": "1,1 0,9"}, 5, "decimal commas"),
        ({"150 10": "5 10"}, 11, "PMIN = 10 and PMAX = 5"),
        ({"150 10": "0 -10"}, 11, "dispatchable load"),
        ({"1 100 1": "1 100 0"}, 9, "no generator in service"),
        ({"2 7 0.02": "2 8 0.02"}, 15, "bus 8 does not exist"),
        ({"0.02 0.2": "0 0"}, 15, "impedance is zero"),
        ({"0.04 150": "0.04 -1"}, 15, "RATE_A"),
        ({"2 0 0 3 0.02": "3 0 0 3 0.02"}, 20, "cost model is 3"),
        ({"2 0 0 3 0.02": "2 0 0 1e9 0.02"}, 20, "only 3 numbers follow"),
        ({"30 7;": "30 7; 2 0 0 3 0 0 0"}, 18, "3 rows for 2 generator"),
        ({COSTS: "2 0 0 1 0 0 0 0 0 0\n1 0 0 3 0 0 50 900 90 950"}, 20, "convex, but at 50 MW"),
        ({COSTS: "2 0 0 1 0 0 0 0 0 0\n1 0 0 3 0 0 10 200 9 210"}, 20, "must increase"),
        ({COSTS: "2 0 0 1 0 0 0 0 0 0\n1 0 0 3 0 0 50 200 50 300"}, 20, "convex, but at 50 MW"),
        ({"mpc.gencost": "mpc.A = [1 0];\nmpc.gencost"}, 18, "user-defined constraints"),
        ({"mpc.gencost": "mpc.if.map = [1 2];\nmpc.gencost"}, 18, "interface limits"),
        ({"mpc.gencost": "mpc = scale_load(2, mpc);\nmpc.gencost"}, 18, "'scale_load' is not defined"),
    ],
)
def test_a_fault_names_its_file_line_and_cause(case_file, replacements, line, message):
    with pytest.raises(ValueError, match=rf"three\.m, line {line}: .*{message}"):
        load(case_file(replacements))


def test_utf_16_is_named(tmp_path, three_buses):
    (tmp_path / "wide.m").write_text(three_buses, encoding="utf-16")
    with pytest.raises(ValueError, match="UTF-16"):
        load(tmp_path / "wide.m")


def test_no_truncated_file_passes_silently(tmp_path, three_buses):
    path = tmp_path / "cut.m"
    end_of_branches = three_buses.index("];\nmpc.gencost")
    for length in range(three_buses.rindex("]")):
        path.write_text(three_buses[:length])
        if end_of_branches < length <= end_of_branches + 3:  # this is a whole case without costs
            with pytest.warns(UserWarning, match="no gencost table"):
                load_grid(path)
        else:
            with pytest.raises(ValueError, match=r"cut\.m, line \d+: .*truncated"):
                load_grid(path)


@pytest.mark.parametrize("seed", range(4))
def test_any_damage_gives_a_model_or_an_error_with_a_line(tmp_path, three_buses, seed):
    extras = (
        "mpc.dcline = [1 7 1 0 0 0 0 1 1 -10 20 -5 5 -5 5 1 0.01];\n"
        "mpc.dclinecost = [1 0 0 3 0 0 10 5 20 30];\nmpc.names = {'a'; 'b'};\n"
        "mpc.gen = [mpc.gen, [0 100 -50 50 -20 20; 0 0 0 0 0 0]];\n"
        "[A, B] = idx_bus; mpc.bus(:, 3) = mpc.bus(:, 3) / B^2;\n"
    )
    tokens = re.findall(rb"[\w.]+|\W", (three_buses + extras).encode())
    numbers = [
        b"0",
        b"-1",
        b"1",
        b"2",
        b"4",
        b"1e29",
        b"-1e308",
        b"1e-29",
        b"1e-320",
        b"Inf",
        b"-Inf",
        b"NaN",
    ]
    numeric = [i for i, token in enumerate(tokens) if token[:1].isdigit()]
    generator, path, outcomes = random.Random(seed), tmp_path / "damaged.m", set()
    for _ in range(400):
        damaged = list(tokens)
        for _ in range(generator.randint(1, 3)):
            if generator.random() < 0.6:
                damaged[generator.choice(numeric)] = generator.choice(numbers)
            else:
                junk = [b"", b"[]", b"...", b"end", generator.choice(tokens), generator.randbytes(1)]
                damaged[generator.randrange(len(tokens))] = generator.choice(junk)
        path.write_bytes(b"".join(damaged))
        try:
            load(path, formulation=generator.choice(["ac", "dc"]), outages=generator.random() < 0.5)
            outcomes.add("model")
        except ValueError as error:
            assert re.match(r".*damaged\.m, line \d+: ", str(error))
            outcomes.add("error")
    assert outcomes == {"model", "error"}
