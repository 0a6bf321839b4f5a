"""Parquet files, whose columns hold one number, or one list of numbers, for each instance."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np

from batchnlp.tables.arrays import table_of_arrays
from batchnlp.tables.binary import StoredArray
from batchnlp.tables.headers import choose_columns
from batchnlp.tables.instances import Instances, summary_label
from batchnlp.tables.labels import parse_label
from batchnlp.tables.layout import Layout, Shape, Table, listing
from batchnlp.tables.text import table_of_instances

try:
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.compute as pc  # type: ignore[import-untyped]
    import pyarrow.parquet as pq  # type: ignore[import-untyped]
except ImportError as error:
    raise ImportError("reading .parquet needs pyarrow; install batchnlp with its `parquet` extra") from error

MOST_VALUES = 2**30  # a column of equal values takes almost no room in the file
_BATCH_VALUES = 2**21


def _is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _is_numeric(kind: Any) -> bool:
    if _is_list(kind) or pa.types.is_dictionary(kind):
        return _is_numeric(kind.value_type)
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _numbers(column: Any) -> np.ndarray:
    """A null becomes NaN, which is what pandas stores as one."""
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _batches(file: Any, names: list[str], width: int) -> Iterator[Any]:
    return file.iter_batches(max(1, _BATCH_VALUES // max(1, width)), columns=names)


class _Column:
    """A column as an array. It is copied to a temporary file when first read."""

    def __init__(self, file: Any, field: Any, stack: ExitStack) -> None:
        self._file, self._name, self._stack = file, field.name, stack
        self.dtype = np.dtype(np.float64 if _is_numeric(field.type) else str)

    @cached_property
    def shape(self) -> Shape:
        first = next(self._file.iter_batches(1, columns=[self._name]), None)
        return (self._file.metadata.num_rows, *(np.shape(first[0][0].as_py()) if first else ()))

    @cached_property
    def _stored(self) -> StoredArray:
        copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        for batch in _batches(self._file, [self._name], math.prod(self.shape[1:])):
            values = batch[0]
            for length in self.shape[1:]:
                if values.null_count or (_numbers(pc.list_value_length(values)) != length).any():
                    raise ValueError(f"not every row of {self._name!r} has shape {self.shape[1:]}")
                values = values.flatten()
            copy.write(_numbers(values).data)
        return StoredArray(copy, 0, self.shape, self.dtype)

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray:
        return self._stored[rows]


def _read_columns(
    file: Any, fields: list[Any], indexes: list[Any], layout: Layout, source: str, stack: ExitStack
) -> Table:
    header = [field.name for field in fields]
    columns = choose_columns(header, ["0" if _is_numeric(field.type) else "text" for field in fields], layout)
    for position in columns.doubtful:
        if _is_numeric(fields[position].type):
            columns.refuse(position)
    for field in (fields[position] for position in columns.positions):
        if _is_list(field.type) or not _is_numeric(field.type):
            raise ValueError(f"the column {listing([field.name])} must hold numbers, not {field.type}")

    names = [header[position] for position in columns.positions]
    spare = [*indexes, *(fields[position] for position in columns.of_labels(len(fields)))]
    labels = [field.name for field in spare if not (_is_numeric(field.type) or _is_list(field.type))]
    instances, done = Instances(stack, len(names)), 0
    for batch in _batches(file, names + labels, len(names) + 16 * len(labels)):
        rows, start = np.column_stack([_numbers(batch[name]) for name in names]), 0
        texts = [
            [text if isinstance(text, str) else "" for text in batch[name].to_pylist()] for name in labels
        ]
        for index, cells in enumerate(zip(*texts, strict=True)):
            if label := summary_label(cells):
                instances.extend(rows[start:index])
                instances.append_labelled(rows[index].tolist(), label, f"row {done + index + 1}")
                start = index + 1
        instances.extend(rows[start:])
        done += len(rows)
    return table_of_instances(instances.finish(), columns, layout, source)


def read_parquet(path: Path, layout: Layout, source: str, stack: ExitStack) -> Table:
    """Columns of numbers are read as those of a text table, and columns of lists as arrays."""
    try:
        file = stack.enter_context(pq.ParquetFile(stack.enter_context(path.open("rb")), buffer_size=2**16))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if (
            sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
            > MOST_VALUES
        ):
            raise ValueError(f"a Parquet file may hold {MOST_VALUES:,} values; use HDF5")
        schema = file.schema_arrow
        if len(set(schema.names)) < len(schema.names):
            raise ValueError("two columns have the same name")
        stored_indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        indexes = [f for f in schema if f.name in stored_indexes and not parse_label(f.name, layout)]
        fields = [field for field in schema if field not in indexes]
        if not fields:
            raise ValueError("it has no columns")
        if any(_is_list(field.type) and (len(fields) == 1 or layout.resolve(field.name)) for field in fields):
            table = table_of_arrays({f.name: _Column(file, f, stack) for f in fields}, layout, source)
        else:
            table = _read_columns(file, fields, indexes, layout, source, stack)
        return replace(table, labels=schema.names)
    except pa.ArrowException as error:
        raise ValueError(f"not a readable Parquet file ({error})") from error
