"""The runner behind `make bench` and `make gpu`, and the GPU's check of large arrays at a small size."""

from benchmarks.gpu_checks import huge_arrays
from benchmarks.steps import Step, run_steps


def test_no_failure_stops_the_later_steps(tmp_path):
    (tmp_path / "sleeps.py").write_text("import time; time.sleep(60)")
    steps = {
        "fails": Step("python -c exit(3)", 1),
        "hangs": Step("python {out}/sleeps.py", 0.005),
        "absent": Step("no-such-program", 1),
        "works": Step("python -c print(6*7)", 1),
    }
    assert run_steps(steps, None, {}, ["--out", str(tmp_path)]) == 1
    results = [line.split(" | ")[1] for line in (tmp_path / "summary.md").read_text().splitlines()[2:]]
    assert results == [
        "**failed** with status 3",
        "**out of time**",
        "skipped: no no-such-program on the PATH",
        "done",
    ]
    assert (tmp_path / "works.md").read_text() == "42\n"
    assert run_steps(steps, None, {}, ["--out", str(tmp_path), "--step", "absent", "works"]) == 0


def test_the_check_of_huge_arrays_passes_on_small_ones(capsys):
    huge_arrays("cpu", elements=100_000)
    assert capsys.readouterr().out.count("122,000 elements in") == 6
