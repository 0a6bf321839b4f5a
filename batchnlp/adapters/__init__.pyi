from .ipopt import IpoptResult as IpoptResult, solve_with_ipopt as solve_with_ipopt
from .scipy_optimize import (
    hessian_operator as hessian_operator,
    jacobian_operator as jacobian_operator,
    solve_with_scipy as solve_with_scipy,
)
