"""Derivatives of a solution in θ, by the implicit function theorem on its optimality conditions.

Here a variable's bounds are one more row, so that the rows are C = (x, c) and their multipliers are
λ = (z_upper − z_lower, y). On the active rows A, w = (x, λ) solves

    F(w, θ) = (sense·∇f + ∇C_Aᵀ λ_A, C_A − bound_A) = 0,   with ∂F/∂w = K = [[H, ∇C_Aᵀ], [∇C_A, 0]].

`active_set` finds A and w, once for a solution. `optimum` differentiates F to any order, and `system` solves
with K in the units that `scaling` finds. `shared_factors` does both sooner, for most QPs and LPs.
"""

from batchnlp.solver.sensitivity.products import Sensitivity

__all__ = ["Sensitivity"]
