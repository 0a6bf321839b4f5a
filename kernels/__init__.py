"""Machine-level building blocks for the CPU and CUDA. Nothing here knows about models."""
