"""Ready-made models, and readers of model files."""
