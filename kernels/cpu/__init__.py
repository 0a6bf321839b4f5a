"""The CPU back end: explicit SIMD vectors, on the thread pool."""
