"""Files with one instance per row (arrays, text, sheets), read and written a few rows at a time."""

from batchnlp.tables.arrays import table_of_blocks, table_of_columns
from batchnlp.tables.layout import Layout, Table, layout_of
from batchnlp.tables.reading import Source, Vectors, locate, open_source, open_table
from batchnlp.tables.writing import Field, open_writer

__all__ = [
    "Field",
    "Layout",
    "Source",
    "Table",
    "Vectors",
    "layout_of",
    "locate",
    "open_source",
    "open_table",
    "open_writer",
    "table_of_blocks",
    "table_of_columns",
]
