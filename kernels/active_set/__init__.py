"""A dual active-set method for one instance, on tables that all instances share.

With rows G of unit length, an instance is

    minimise ½|w₁|² + slopeᵀw₂   subject to   lower ≤ G w ≤ upper,

where w₂ are the *flat* coordinates, which have no curvature. The method is Goldfarb and Idnani's (1983) on
the Gram matrix G Gᵀ. The flat coordinates get the proximal term ½|w₂ − centre|², whose centre follows them.

`tables` lays out the data, `vectors` and `working_set` hold the linear algebra, `pivoting` is the method,
`in_lanes` makes its job, and `cpu` and `cuda` run that.
"""
