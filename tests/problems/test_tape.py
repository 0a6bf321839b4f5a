"""The tape of scalar expressions, written with no file."""

import numpy as np

import batchnlp as bn
from batchnlp.problems.importers.grouping import group_terms
from batchnlp.problems.importers.operators import CODES, NUMBER, VARIABLE
from batchnlp.problems.importers.stages import Stages
from batchnlp.problems.importers.tape import NO_PARENT, Tape


def test_like_rows_become_one_group():
    n = 20
    tape = Tape(n)
    for i in range(n - 1):  # sin(x[i]) / (i + 2) + 3·x[i + 1]
        root = tape.append(CODES["divide"], NO_PARENT)
        tape.append(VARIABLE, tape.append(CODES["sin"], root), i)
        tape.append(NUMBER, root, i + 2)
        tape.constraints.append(n + root)
        tape.add_linear(n + root, [(i + 1, 3.0)])
    grouping = group_terms(tape)
    assert len(grouping.groups) == 1

    m = bn.Model()
    stages = Stages(grouping, [(m.variable("x", n), np.arange(n))])
    m.constraint("c", stages.compute(np.array(tape.constraints)), upper=0)
    x = np.linspace(0, 1, n)
    expected = np.sin(x[:-1]) / np.arange(2, n + 1) + 3 * x[1:]
    np.testing.assert_allclose(bn.BatchModel(m).constraints(x), expected)
