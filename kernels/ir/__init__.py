"""What the compiler hands to a back end: scalar operators, programs of terms, and commands."""
