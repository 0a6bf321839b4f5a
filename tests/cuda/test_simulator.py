import os
import subprocess
import sys
from pathlib import Path


def test_the_tests_for_every_device_pass_in_the_simulator():
    """The simulator is chosen when Numba is imported, so it needs a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "every_device"]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-6000:]
    assert " passed" in result.stdout
