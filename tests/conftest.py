import os
import tempfile
from pathlib import Path

import pytest

import batchnlp as bn

os.environ.setdefault("BATCHNLP_CACHE_DIR", str(Path(tempfile.gettempdir()) / "batchnlp-tests"))
os.environ.setdefault("JAX_PLATFORMS", "cpu")

IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def _has_gpu():
    from batchnlp.kernels.device import open_device

    try:
        return bool(open_device("cuda"))
    except RuntimeError:
        return False


@pytest.fixture(params=["cuda"] if IS_SIMULATED else ["interpreted", "compiled", "cuda"])
def device(request, monkeypatch):
    """Each way to run a model. With NUMBA_ENABLE_CUDASIM=1, "cuda" is the simulator and the only one."""
    if request.param == "cuda":
        if not _has_gpu():
            pytest.skip("needs an NVIDIA GPU; tests/cuda runs this in the simulator")
        return "cuda"
    forced = {"interpreted": "interpret", "compiled": "compile"}[request.param]
    monkeypatch.setattr("batchnlp.kernels.cpu.steps.forced", forced)
    return "cpu"


@pytest.fixture
def restore_threads():
    before = bn.get_num_threads()
    yield
    bn.set_num_threads(before)


def pytest_collection_modifyitems(items):
    for item in items:
        if "device" in getattr(item, "fixturenames", ()):
            item.add_marker("every_device")
