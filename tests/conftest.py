import os
import signal
import tempfile
from pathlib import Path

import pytest

import batchnlp as bn
from tests import emulator as emulated_cards
from tests.modes import run_terms

os.environ.setdefault("BATCHNLP_CACHE_DIR", str(Path(tempfile.gettempdir()) / "batchnlp-tests"))
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# A shell's background job ignores Ctrl-C, and the tests that send one would then wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

# For the whole process, since CuPy can be redirected only before anything imports it.
_IS_EMULATED = emulated_cards.install()


def _need_cuda():
    from batchnlp.kernels.devices import open_device

    try:
        open_device("cuda")
    except RuntimeError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["interpreted", "compiled", "cuda"])
def device(request, monkeypatch):
    """Each way to run a model. "cuda" is the GPU, or else the emulator."""
    if request.param == "cuda":
        _need_cuda()
        return "cuda"
    mode = {"interpreted": "interpret", "compiled": "compile"}[request.param]
    run_terms(monkeypatch, mode)
    return "cpu"


@pytest.fixture(params=["cuda"])  # so that `-k cuda` finds its tests
def cupy():
    """CuPy, on the GPU or else on the emulator."""
    _need_cuda()
    return pytest.importorskip("cupy")


@pytest.fixture
def emulator():
    """`tests.emulator`, for a test that records or expects a fault."""
    if not _IS_EMULATED:
        pytest.skip("needs the emulator, which needs CuPy and gives way to a real GPU")
    return emulated_cards


@pytest.fixture
def restore_threads(monkeypatch):
    """For a test that sets the number of threads, and gets them however few the cores are."""
    monkeypatch.setattr("batchnlp.kernels.cpu.thread_count._cores", lambda: 64)
    before = bn.get_num_threads()
    yield
    bn.set_num_threads(before)


def pytest_report_header():
    return "CUDA tests run on the emulator" if _IS_EMULATED else None


def pytest_collection_modifyitems(items):
    for item in items:
        if {"device", "cupy"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("every_device")
