"""From graph nodes to a `Program` of loops that either back end can run."""
