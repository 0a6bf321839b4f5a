"""Models from other tools' files and objects.

Scalar expressions go onto a `Tape`: straight from an `.nl` file, or through a `Dag` from Pyomo and CasADi.
`grouping` finds the terms that differ only in their data, and `stages` builds one array expression for each
such group. `assembly` takes those steps for a `Dag`, and declares the blocks.
"""
