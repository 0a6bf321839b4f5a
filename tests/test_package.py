"""The names of the package load on first use."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import batchnlp as bn


def run_without_frameworks(source):
    prelude = "import sys; sys.modules.update(torch=None, jax=None); import batchnlp as bn; "
    return subprocess.run([sys.executable, "-c", prelude + source], capture_output=True, text=True)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_bridge_needs_no_import_of_its_own(name):
    assert f"install batchnlp with its `{name}` extra" in run_without_frameworks(f"bn.{name}").stderr


def test_importing_every_name_needs_no_extra():
    result = run_without_frameworks("from batchnlp import *; assert not hasattr(bn, 'tensorflow')")
    assert result.returncode == 0, result.stderr


def test_the_version_is_the_project_s():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
    assert bn.__version__ == project["project"]["version"]
