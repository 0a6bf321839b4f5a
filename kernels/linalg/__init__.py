"""Factorisations of batches of matrices."""
