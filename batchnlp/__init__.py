"""Values and exact sparse derivatives for batches of nonlinear programs."""
