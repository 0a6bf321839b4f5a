import pytest


@pytest.fixture(autouse=True)
def interpreted(request, monkeypatch):
    """Compiling would take most of the time. Tests with the `device` fixture choose for themselves."""
    if "device" not in request.fixturenames:
        monkeypatch.setattr("batchnlp.kernels.cpu.steps.forced", "interpret")
