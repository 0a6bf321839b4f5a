"""Every evaluation call through every interface, beside its best peer."""
