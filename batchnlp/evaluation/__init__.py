"""`BatchModel`, and what stands between a user's call and a compiled program."""
