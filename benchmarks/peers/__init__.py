"""The other tools, each set up to evaluate a workload as fast as it can."""
