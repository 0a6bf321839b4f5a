import pytest

from tests.modes import run_terms


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    """Compiling would take most of the time."""
    run_terms(monkeypatch, "interpret")
