"""A compiled rule does what its function does on NumPy arrays."""

import numpy as np
import pytest

from batchnlp.solver import line_search, method
from batchnlp.solver.lanes import FILTER_ENTRIES, ROWS, Lanes
from batchnlp.solver.rules import Rule

RULES = {
    name: rule for m in (line_search, method) for name, rule in vars(m).items() if isinstance(rule, Rule)
}
MASKS = ("live", "ready", "hopeless", "found", "mask", "searching", "is_late", "is_elastic")


@pytest.mark.parametrize("name", RULES)
def test_a_rule_matches_numpy(name):
    rule, rng, width = RULES[name], np.random.default_rng(0), 500
    code = rule.function.__code__
    block = rng.choice([0, 0, 1, 2, 31, 1.3e-7, 0.37, -0.61, 4.1e3, np.inf, np.nan], (len(ROWS), width))
    entries = np.where(rng.random((2, FILTER_ENTRIES, width)) < 0.1, 0.2, np.inf)
    compiled, plain = (Lanes({}, block.copy(), entries.copy()) for _ in range(2))
    values = [
        rng.random(width) < 0.5 if argument in MASKS else 1e-6
        for argument in code.co_varnames[1 : code.co_argcount]
    ]
    mask = rule(compiled, *values)
    with np.errstate(all="ignore"):
        expected = rule.function(plain, *values)
    np.testing.assert_array_equal(mask, False if expected is None else expected)
    np.testing.assert_allclose(compiled.scalars.block, plain.scalars.block, rtol=1e-9)
    np.testing.assert_allclose(compiled.filter, plain.filter, rtol=1e-9)
