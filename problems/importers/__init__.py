"""Models from other tools' files and objects.

An importer writes scalar expressions onto a `Tape`. `grouping` finds the terms that differ only in their
data, and `stages` builds one array expression for each such group.
"""
