"""The CUDA back end: Numba CUDA kernels, launched on CuPy arrays."""
