"""Derivatives of a solution in θ, by the implicit function theorem on its optimality conditions.

Here a variable's bounds are one more row, so that the rows are C = (x, c) and their multipliers are
λ = (z_upper − z_lower, y). On the active rows A, w = (x, λ) solves

    F(w, θ) = (sense·∇f + ∇C_Aᵀ λ_A, C_A − bound_A) = 0,   with ∂F/∂w = K = [[H, ∇C_Aᵀ], [∇C_A, 0]].

`optimum` differentiates F to any order, and `derivative` runs the result. For most instances `regular` reads
A off the solution, and checks it with the factors that also give the product. For a degenerate one
`active_set` finds A and w, and `system` solves with K in the units that `scaling` finds.
`shared_factors` serves most QPs and LPs with no factorisation of their own.
"""

from batchnlp.solver.sensitivity.products import Sensitivity

__all__ = ["Sensitivity"]
