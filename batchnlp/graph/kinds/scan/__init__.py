"""The rules of a recurrence yᵣ = f(sᵣ, uᵣ), whose state sᵣ is a part of yᵣ₋₁.

Its tangent and its adjoint are recurrences too, which read the stored states:

    ẏᵣ = ∂f/∂s · ṡᵣ + ∂f/∂u · u̇ᵣ        (s̄ᵣ, ūᵣ) = (ȳᵣ + s̄ᵣ₊₁) · ∂f/∂(s, u)

`linearised` differentiates one step, and `propagation` carries slopes along the rows. `rules` uses them for
products, and `sparsity` for sparse Jacobians.
"""
