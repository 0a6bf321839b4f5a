"""`make gpu`, as far as it runs without a GPU."""

import pytest

from benchmarks import gpu, gpu_checks
from benchmarks.steps import Step


def test_the_steps_go_into_one_report_and_stop_in_time(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(gpu, "WHEELS", tmp_path / "none")
    steps = {
        "fails": Step("python -c exit(3)", 1),
        "absent": Step("no-such-program", 1),
        "long": Step("python -c print(6*7)", 5),
    }
    assert gpu.main(["--out", str(tmp_path), "--within", "4"], steps) == 1
    assert "FROM=long" in capsys.readouterr().out
    assert gpu.main(["--out", str(tmp_path), "--from", "long"], steps) == 0
    (report,) = tmp_path.iterdir()
    lines = report.read_text().splitlines()
    results = [line.split(",")[0] for line in lines if line.startswith("##")]
    assert results == [
        "## fails: **failed** with status 3",
        "## absent: skipped: no no-such-program on the PATH",
        "## long: done",
    ]
    assert "42" in lines


def test_every_step_fits_in_ten_minutes():
    assert max(step.minutes for step in gpu.STEPS.values()) <= 9


def test_the_most_telling_steps_fit_in_the_first_ten_minutes():
    first = list(gpu.STEPS)[: list(gpu.STEPS).index("solving") + 1]
    assert {"tests", "layouts", "ldl", "sparse-products"} < set(first)
    assert sum(gpu.STEPS[name].minutes for name in first) < 10


def test_nothing_runs_without_a_card(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "WHEELS", tmp_path / "none")
    steps = {"versions": Step("python -c exit(1)", 1), "tests": Step("python -c pass", 1)}
    assert gpu.main(["--out", str(tmp_path)], steps) == 1
    assert "## tests" not in (tmp_path / "report.md").read_text()


def test_the_checks_pass_on_the_host_at_small_sizes(capsys):
    gpu_checks.huge_primitives("cpu", 100_000)
    gpu_checks.one_of_each("cpu", "ac-opf:12", 2)
    gpu_checks.ldl("cpu", ["ac-opf:12"], 2)
    assert capsys.readouterr().out.count("124,928 elements") == 3


def test_the_table_of_ptxas_has_a_row_for_each_kernel(capsys):
    pytest.importorskip("numba_cuda")
    from benchmarks import gpu_assembly

    if gpu_assembly.find_ptxas() is None:
        pytest.skip("needs ptxas")
    assert gpu_assembly.main(["--only", "SpMM", "--dtype", "float32"]) == 0
    assert capsys.readouterr().out.count("| float32 |") == 3


def test_both_layouts_are_timed(capsys):
    pytest.importorskip("numba_cuda")
    gpu_checks.layouts("cpu", "ac-opf:12", 2)
    assert capsys.readouterr().out.count("| batch-first |") == 3
