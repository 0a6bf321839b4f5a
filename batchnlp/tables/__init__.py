"""Files with one instance per row (.npy, .npz, HDF5, CSV), read and written a few rows at a time."""

from batchnlp.tables.layout import Layout, Table, table_of_columns
from batchnlp.tables.reading import locate, open_table
from batchnlp.tables.writing import Field, open_writer, replacing

__all__ = ["Field", "Layout", "Table", "locate", "open_table", "open_writer", "replacing", "table_of_columns"]
