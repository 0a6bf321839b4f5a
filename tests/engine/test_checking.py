import numpy as np
import pytest

import batchnlp as bn
from tests.engine.test_batch_model import chain


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_right_derivatives_pass(dtype):
    report = bn.check_derivatives(bn.BatchModel(chain(6), dtype=dtype))
    assert report
    assert {
        "constraints_jacobian",
        "lagrangian_hessian by x and theta",
        "lagrangian_hprod",
    } <= report.errors.keys()


class OneWrongEntry(bn.BatchModel):
    def constraints_jacobian(self, x, theta=None, *, wrt="x"):
        values = super().constraints_jacobian(x, theta, wrt=wrt)
        rows, columns = self.jacobian_structure(wrt)
        return values + 1e-3 * ((rows == 2) & (columns == 4))


def test_a_wrong_entry_is_named():
    report = bn.check_derivatives(OneWrongEntry(chain(6)))
    assert not report
    assert [(m.output, m.row, m.column) for m in report.mismatches] == [
        ("constraints_jacobian", "wave[2]", "x[4]")
    ]
    assert "wave[2] by x[4]" in str(report)


def test_the_first_nan_is_traced_past_an_untaken_branch():
    m = bn.Model()
    x = m.variable("x", 20)
    m.constraint("safe", bn.where(x > 0, bn.sqrt(x), 0), lower=0)
    m.constraint("risky", bn.exp(bn.sum(bn.log(x + 1))), lower=0)
    origin = bn.check_derivatives(bn.BatchModel(m), np.where(np.arange(20) == 7, -3, 1)).nan_origin
    assert (origin.place, origin.term, origin.element, origin.operands) == ("risky", "log(x + 1)", 7, (-2,))


def test_an_infinite_derivative_is_traced():
    m = bn.Model()
    m.minimize(bn.sum(bn.sqrt(m.variable("x", 20))))
    report = str(bn.check_derivatives(bn.BatchModel(m), np.arange(20)))
    assert "objective_gradient is not finite at x[0]" in report
    assert "sqrt(x)" in report


@pytest.mark.parametrize("name", ["check_derivatives", "score"])
def test_a_plain_model_is_told_what_it_lacks(name):
    with pytest.raises(TypeError, match=rf"{name} takes a BatchModel, got Model; use bn\.BatchModel"):
        getattr(bn, name)(chain(6))
