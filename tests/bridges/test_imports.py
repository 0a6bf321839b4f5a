import subprocess
import sys

import pytest


def run(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def test_the_package_imports_no_framework():
    result = run("import sys, batchnlp; batchnlp.Model; print({'torch', 'jax'} & sys.modules.keys())")
    assert result.stdout.strip() == "set()"


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_bridge_names_its_extra(name):
    result = run(f"import sys; sys.modules['{name}'] = None; import batchnlp.{name}")
    assert f"install batchnlp with its `{name}` extra" in result.stderr
