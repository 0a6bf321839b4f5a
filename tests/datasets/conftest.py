import numpy as np
import pytest

import batchnlp as bn
from batchnlp.cli import main


@pytest.fixture(scope="session")
def projection():
    """The point of [0, 1]³ with sum `total` nearest to `goal`. It is infeasible for totals above 3."""
    model = bn.Model()
    x = model.variable("x", 3, lower=0, upper=1, start=0.5)
    goal = model.parameter("goal", default=[0.5, 0.6, 0.7])
    total = model.parameter("total", default=2.0)
    model.minimize(bn.sum((x - goal) ** 2))
    model.constraint("sum", bn.sum(x), lower=total, upper=total)
    return bn.BatchModel(model)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def gathered():
    """A quantity's rows from all three splits, in the order of the samples."""

    def gathered(folder, name):
        splits = [bn.load_dataset(folder, split) for split in ("train", "test", "infeasible")]
        order = np.argsort(np.concatenate([split.index for split in splits]))
        return np.concatenate([split.read(name) for split in splits])[order]

    return gathered
