"""Large-margin softmax and cross-entropy on plain arrays."""
