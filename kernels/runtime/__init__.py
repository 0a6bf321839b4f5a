"""What both back ends run on: devices, memory, and the cache of compiled kernels."""
