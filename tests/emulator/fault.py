"""What the emulator raises."""


class Fault(AssertionError):
    """Something that a card would refuse, or get wrong without a word.

    It is no `RuntimeError`, as CuPy's errors are, so that code which handles those cannot swallow it.
    """
