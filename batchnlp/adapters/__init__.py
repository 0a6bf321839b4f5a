"""One instance of a model, for solvers that already exist: SciPy's and Ipopt."""

from batchnlp.adapters.ipopt import IpoptResult, solve_with_ipopt
from batchnlp.adapters.scipy_optimize import hessian_operator, jacobian_operator, solve_with_scipy

__all__ = ["IpoptResult", "hessian_operator", "jacobian_operator", "solve_with_ipopt", "solve_with_scipy"]
