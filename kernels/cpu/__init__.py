"""The CPU back end: explicit vector lanes, on a pool of native threads."""
