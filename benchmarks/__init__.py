"""Benchmarks of batchnlp beside other tools. Run them from the root of a checkout with `python -m`."""
