"""The rules of each kind of node, one file to a kind. `record` says what they are, and `table` lists them.

In the equations of these files, y is the node, ẏ its tangent and ȳ its adjoint.
"""
