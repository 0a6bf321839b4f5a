import os
import subprocess
import sys
from pathlib import Path

import pytest

# What has host code of its own for a card.
ON_THE_STAND_IN = ["-p", "tests.cuda.cupy_stand_in", "tests/engine/test_batch_model.py"]
ON_THE_STAND_IN += [f"tests/{name}" for name in ("ldl", "primitives", "solver", "sparse", "training")]


@pytest.mark.parametrize("arguments", [[], ON_THE_STAND_IN], ids=["numpy", "stand-in"])
def test_the_tests_for_every_device_pass_in_the_simulator(arguments):
    """The simulator is chosen when Numba is imported, so it needs a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "every_device"]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    result = subprocess.run(
        command + arguments, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-6000:]
    assert " passed" in result.stdout
