"""What the PyTorch and JAX bridges share. Nothing here imports either framework."""
