from .ipopt import IpoptResult, solve_with_ipopt
from .scipy_optimize import hessian_operator, jacobian_operator, solve_with_scipy

__all__ = ["IpoptResult", "hessian_operator", "jacobian_operator", "solve_with_ipopt", "solve_with_scipy"]
