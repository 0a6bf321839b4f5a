import pytest

from tests.modes import run_terms


@pytest.fixture(autouse=True)
def interpreted(request, monkeypatch):
    """Compiling would take most of the time. Tests with the `device` fixture choose for themselves."""
    if "device" not in request.fixturenames:
        run_terms(monkeypatch, "interpret")
