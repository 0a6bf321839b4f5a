"""`SparseLDL`, which analyses a pattern, and the `Factor` that it gives for a batch of values."""

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.kernels.devices import open_device
from batchnlp.kernels.ldl.jobs import Blocks, FactorJob, SolveJob, View
from batchnlp.kernels.ldl.ordering import Elimination, eliminate
from batchnlp.kernels.ldl.pattern import (
    REAL,
    Pattern,
    check_refinement,
    checked_columns,
    checked_pattern,
)
from batchnlp.kernels.ldl.schedule import schedule_tables
from batchnlp.kernels.ldl.stretches import SHORT, in_stretches
from batchnlp.kernels.ldl.tables import ORDER, Tables, index_tables, pack
from batchnlp.kernels.ldl.teams import CpuTeams, Teams
from batchnlp.kernels.runtime.device import Array, Device


def _for_cpu(device: Device, pattern: Pattern, elimination: Elimination) -> tuple[Teams, Tables]:
    tables = index_tables(pattern, *in_stretches(pattern, elimination), SHORT)
    return CpuTeams(tables), tables


def _for_cuda(device: Device, pattern: Pattern, elimination: Elimination) -> tuple[Teams, Tables]:
    from batchnlp.kernels.ldl.cuda_teams import CudaTeams  # only a GPU needs numba-cuda

    tables = index_tables(pattern, elimination, np.array([[0, pattern.size, 0, pattern.size]]))
    tables |= schedule_tables(elimination, tables)
    return CudaTeams(device, tables), tables


class SparseLDL:
    """LDLᵀ with a fixed order of pivots, for batches of symmetric matrices that share one pattern.

    Args:
        rows, cols: One triangle of the pattern. An entry stands for its mirror image too, and repeats add up.
        size: The number of rows.
        device: "cpu", "cuda" or "cuda:N".
        weak: A `(size,)` mask of the rows whose diagonal is zero or tiny, such as the equalities of a KKT
            matrix. Each is eliminated only after a neighbour has added to its diagonal.

    Attributes:
        order: The matrix's row for each pivot.
        nnz: The entries of L, with its diagonal.
        flops: The operations of one instance's factorisation.
        bytes_per_instance: What a `Factor` keeps for each column.
    """

    def __init__(
        self,
        rows: ArrayLike,
        cols: ArrayLike,
        size: int,
        device: str = "cpu",
        *,
        weak: ArrayLike | None = None,
    ) -> None:
        pattern = checked_pattern(rows, cols, size)
        mask = None if weak is None else np.asarray(weak)
        if mask is not None and (mask.dtype != bool or mask.shape != (size,)):
            raise ValueError(f"weak must be {size} booleans, got shape {mask.shape} and type {mask.dtype}")
        self._device = open_device(device)
        analyse = self._device.select(cpu=_for_cpu, cuda=_for_cuda)
        self._teams, tables = analyse(self._device, pattern, eliminate(pattern, mask))
        self._packed = packed = pack(tables)
        self._entries = len(pattern.rows)
        with self._device.scope():
            self._tables = self._device.upload(packed.words)
            self._no_shift = self._device.upload(np.zeros(size))
        self.size, self.order, self.nnz, self.flops = packed.size, tables[ORDER], packed.nnz, packed.flops
        self.bytes_per_instance = packed.stored * REAL.itemsize

    def factor(
        self, values: Array, *, shift: Array = None, out: "Factor | None" = None, active: Array = None
    ) -> "Factor":
        """Factorise the matrix in each column of `values`, which has a row for each entry of the pattern.

        Args:
            shift: `(size,)` or `(size, B)`, added to the diagonal of what is factorised, but not of the
                matrix that `solve` refines against.
            out: An earlier factor of as many columns, which is overwritten and returned.
            active: A `(B,)` mask of the columns to factorise. The others keep what `out` holds.
        """
        if out is not None and getattr(out, "_ldl", None) is not self:
            raise ValueError("out must be a factor that this SparseLDL returned")
        device = self._device
        with device.scope():
            batch = None if out is None else out.batch
            array = checked_columns(device, values, self._entries, batch, "values")
            factor = out or Factor(self, array.shape[1:], device.is_resident(values))
            shift = self._no_shift if shift is None else shift
            shift = checked_columns(device, shift, self.size, factor.batch, "shift")
            factor._run(FactorJob, active, [array, shift, factor._signs], 0)
        return factor


class Factor:
    """The factors of `batch` matrices, with a copy of each matrix for refinement."""

    def __init__(self, ldl: SparseLDL, shape: tuple[int, ...], is_resident: bool) -> None:
        self._ldl, self._shape, self._is_resident = ldl, shape, is_resident
        self.batch = shape[0] if shape else 1
        device, self._lanes = ldl._device, ldl._teams.lanes(self.batch)
        self._storage = device.empty((-(-self.batch // self._lanes), ldl._packed.stored, self._lanes), REAL)
        self._storage.fill(0.0)
        self._signs = device.xp.zeros((2, self.batch))
        self._everyone = device.xp.ones(self.batch)

    @property
    def positive(self) -> Array:
        """`(B,)`: the number of positive pivots, which is that of positive eigenvalues unless `failed`."""
        return self._counts(self._signs[0])

    @property
    def negative(self) -> Array:
        """`(B,)`: the number of negative pivots."""
        return self._counts(self._signs[1])

    @property
    def zero(self) -> Array:
        """`(B,)`: the number of pivots that are zero or not finite."""
        with self._ldl._device.scope():
            return self._ldl.size - self.positive - self.negative

    @property
    def failed(self) -> Array:
        """`(B,)`: whether a pivot is zero or not finite."""
        with self._ldl._device.scope():
            return self.zero > 0

    def solve(
        self,
        rhs: Array,
        *,
        refine: int = 5,
        tol: float = 1e-14,
        values: Array = None,
        active: Array = None,
        out: Array = None,
    ) -> tuple[Array, Array]:
        """Return x with A x = b, and each column's backward error max|b − A x| / max(|A||x| + |b|).

        Args:
            refine: The most steps of refinement. A column stops once its error is at most `tol` or no longer
                falls, and keeps its best step. The error is infinite if x is not finite.
            values: A nearby matrix to take for A, instead of the factorised one without its shift.
            active: A `(B,)` mask of the columns to solve. The others keep what `out` holds, or else are 0,
                and have error 0.
            out: The `(size, B)` array for x, which may be `rhs`.
        """
        check_refinement(refine, tol)
        ldl, device = self._ldl, self._ldl._device
        with device.scope():
            b = checked_columns(device, rhs, ldl.size, self.batch, "rhs")
            matrix = b  # stands in for the view that is not read
            if values is not None:
                matrix = checked_columns(device, values, ldl._entries, self.batch, "values")
            shape = b.shape[1:] or self._shape
            x = self._output(out, (ldl.size, *shape), is_partial=active is not None)
            errors = device.xp.zeros((1, self.batch))
            has_values = values is not None
            room = ldl._packed.solve_scratch(has_values)
            self._run(SolveJob, active, [b, x, errors, matrix], room, has_values, True, refine, tol)
            is_resident = self._is_resident or device.is_resident(rhs)
            if out is None:
                out = x if is_resident else device.to_host(x)
            elif x is not out:
                out[...] = x if device.is_resident(out) else device.to_host(x)
            return out, (errors if is_resident else device.to_host(errors)).reshape(shape)[()]

    def _output(self, out: Array, shape: tuple[int, ...], is_partial: bool) -> Array:
        """Where the kernel writes x: `out` itself if it can."""
        device = self._ldl._device
        if out is None:
            x = device.empty(shape, REAL)
            if is_partial:
                x.fill(0.0)
            return x
        if not isinstance(out, np.ndarray | device.xp.ndarray) or out.dtype != REAL or out.shape != shape:
            raise ValueError(f"out must be an array of float64 with shape {shape}")
        if isinstance(out, np.ndarray) and not out.flags.writeable:
            raise ValueError("out is read-only")
        return self._with_adjacent_columns(device.adopt(out, REAL, "out"))

    def _with_adjacent_columns(self, array: Array) -> Array:
        is_fit = array.ndim == 1 or array.shape[1] == 1 or array.strides[1] == REAL.itemsize
        return array if is_fit else self._ldl._device.adopt(array, REAL, "an array", is_contiguous=True)

    def _counts(self, counts: Array) -> Array:
        device = self._ldl._device
        with device.scope():
            counts = counts if self._is_resident else device.to_host(counts)
            return counts.astype(int).reshape(self._shape)[()]

    def _run(self, kind: type, active: Array, arrays: list[Array], room: int, *options: float) -> None:
        """Run the job of this class whose fields are this factor's blocks, `arrays` and `options`."""
        ldl, device = self._ldl, self._ldl._device
        mask = self._everyone
        if active is not None:
            if np.shape(active) != (self.batch,):
                raise ValueError(f"active must be a mask of shape ({self.batch},), got {np.shape(active)}")
            mask = device.adopt(active, REAL, "active", is_contiguous=True)
        arrays, address = [self._with_adjacent_columns(array) for array in arrays], device.address
        views = [View(address(a), a.strides[0] // REAL.itemsize, a.ndim - 1) for a in arrays]
        tables, storage = address(ldl._tables), address(self._storage)
        blocks = Blocks(tables, storage, ldl._packed.stored, self.batch, address(mask), 0, room)
        if self.batch:
            ldl._teams.run(kind(blocks, *views, *options), self._lanes)
