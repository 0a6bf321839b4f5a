from pathlib import Path

import pytest

from batchnlp.cli import main

SHOP = """import batchnlp as bn

m = bn.Model()
x = m.variable("x", 2, lower=0, upper=9)
demand, price = m.parameter("demand", [1.0, 2.0]), m.parameter("price", 3.0)
m.minimize(price * bn.sum(x))
m.constraint("served", x, lower=demand)
"""


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shop.py").write_text(SHOP)


@pytest.fixture
def run(capsys):
    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def refusal(run):
    """The error of a command that must fail in one line and change no file."""

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def refusal(line):
        before = files()
        code, out, err = run(line)
        assert (code, out, len(err.splitlines())) == (1, "", 1), err
        assert files() == before
        return err

    return refusal
