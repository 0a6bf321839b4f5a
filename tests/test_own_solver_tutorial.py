"""The tutorial's methods agree with `bn.solve`, and its page shows the code that its script runs."""

import ast
import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "docs" / "tutorials" / "own_solver.py"


def test_both_methods_agree_with_solve(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [SCRIPT.name, "--size", "5", "--batch", "20"])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert capsys.readouterr().out.count(": 20 solved") == 2


def test_the_page_shows_the_scripts_code():
    source, page = (path.read_text(encoding="utf-8") for path in (SCRIPT, SCRIPT.with_name("own-solver.md")))
    functions = {node.name: node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}
    for name in ("projected_gradient", "augmented_lagrangian", "denoising", "chain"):
        assert ast.get_source_segment(source, functions[name]) in page
