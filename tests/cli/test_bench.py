import json

import pytest

from batchnlp.cli import bench, main

UNCONSTRAINED = """
import batchnlp as bn

model = bn.Model()
model.minimize(bn.sum(model.variable("x", 5, start=1.0)[:3] ** 2))
"""


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr(bench, "_WARM_UP_SECONDS", 0)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main(["bench", *words])
        return stop.value.code, *capsys.readouterr()

    return run


def test_every_method_with_a_result_is_timed_and_only_the_rows_it_reads_count(run, tmp_path):
    (tmp_path / "bowl.py").write_text(UNCONSTRAINED)
    code, out, _ = run(str(tmp_path / "bowl.py"), "--batch", "6", "--dtype", "float32", "--json")
    timings = {timing["method"]: timing for timing in json.loads(out)["timings"]}
    assert code == 0
    assert "lagrangian_hprod" in timings and "constraints" not in timings
    assert timings["objective"]["bytes"] == (3 + 1) * 6 * 4
    assert timings["objective_gradient"]["bytes"] == (3 + 5) * 6 * 4
    for timing in timings.values():
        assert timing["instances_per_second"] * timing["seconds"] == pytest.approx(6)
        assert timing["bandwidth_share"] > 0


def test_the_table_has_a_row_for_each_batch_size(run):
    code, out, _ = run("luksan-vlcek:10", "--batch", "1, 8", "--batch", "1000", "--method", "Constraints")
    assert code == 0
    assert [line.split()[1] for line in out.splitlines() if line.startswith("constr")] == ["1", "8", "1,000"]


@pytest.mark.parametrize("words", [("--batch", "0"), ("--batch", "1.5"), ("--batch", ","), ("--method", "f")])
def test_a_wrong_option_is_named(run, words):
    code, _, error = run("luksan-vlcek:10", *words)
    assert code == 1
    assert error.startswith(f"Error: {words[0]} takes")
