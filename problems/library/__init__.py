"""The built-in problems, one to a file; `table.py` lists them."""
