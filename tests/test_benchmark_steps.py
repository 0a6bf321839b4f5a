"""The runner behind `make bench` and `make gpu`, and the GPU's check of large arrays at a small size."""

from benchmarks import cpu, gpu
from benchmarks.gpu_checks import huge_arrays
from benchmarks.page import PAGE, SECTION, publish
from benchmarks.steps import Step, run_steps


def test_no_failure_stops_the_later_steps(tmp_path):
    (tmp_path / "sleeps.py").write_text("import time; time.sleep(60)")
    steps = {
        "fails": Step("python -c exit(3)", 1),
        "hangs": Step("python {out}/sleeps.py", 0.005),
        "absent": Step("no-such-program", 1),
        "works": Step("python -c print(6*7)", 1),
    }
    published = {}
    assert run_steps(steps, None, ["--out", str(tmp_path)], published.__setitem__) == 1
    results = [line.split(" | ")[1] for line in (tmp_path / "summary.md").read_text().splitlines()[2:]]
    assert results == [
        "**failed** with status 3",
        "**out of time**",
        "skipped: no no-such-program on the PATH",
        "done",
    ]
    assert published == {"works": "42\n"}
    assert run_steps(steps, None, ["--out", str(tmp_path), "--step", "absent", "works"], print) == 0


def test_a_step_rewrites_only_its_own_section(tmp_path):
    section = "<!-- benchmark: {} -->\n\n{}\n\n<!-- end -->\nProse.\n".format
    (page := tmp_path / "page.md").write_text(section("one", "old") + section("two", "kept"))
    publish("one", "| new \\1 |\n", page)
    assert page.read_text() == section("one", "| new \\1 |") + section("two", "kept")


def test_each_table_of_the_page_is_written_by_a_step():
    page = PAGE.read_text(encoding="utf-8")
    sections = {section["step"]: section[0] for section in SECTION.finditer(page)}
    assert sections.keys() <= {*cpu.STEPS, *(f"gpu-{name}" for name in gpu.STEPS)}
    assert all(text.count("\n") > 3 for step, text in sections.items() if step in cpu.STEPS)
    assert "| ---" not in SECTION.sub("", page) and "target" not in page


def test_the_check_of_huge_arrays_passes_on_small_ones(capsys):
    huge_arrays("cpu", elements=100_000)
    assert capsys.readouterr().out.count("122,000 elements in") == 6
