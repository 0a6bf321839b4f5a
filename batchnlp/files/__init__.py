"""Writing files so that nothing is lost: one writer at a time, and no file until it is complete."""
