"""`BatchModel`: values and exact derivatives of a model, for one instance in each column."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from batchnlp.compiler.pipeline import building
from batchnlp.evaluation.blocks import stacked
from batchnlp.evaluation.call import Call, Slot
from batchnlp.evaluation.matrices import csr_matrix
from batchnlp.evaluation.outputs import BOUNDS, METHODS, Outputs, Request, Wrt, checked_wrt
from batchnlp.evaluation.selection import Selection, Wanted, bound_weights, four
from batchnlp.graph.nodes import Constant, Integers
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.runtime.device import Array, real_dtype
from batchnlp.modelling.blocks import KINDS, Blocks, check_kind
from batchnlp.modelling.model import Model

Bounds = tuple[Array, Array, Array, Array]


class BatchModel:
    """A model compiled for `device` ("cpu", "cuda" or "cuda:N") in float64 or float32.

    `x` is (nvar, B) and `theta` is (npar, B), with any strides; `theta=None` means the defaults. An input
    without a batch axis serves every column, and if none has one, neither has the result. Each result is a
    new array unless `out` is given. `wrt` is "x" or "theta", and for second derivatives also a pair.
    Methods are compiled at their first call, and may be called from several threads at once.

    Any of these vectors may be a dict of blocks, each in its own shape and then the batch axis. `x` needs
    every block. Those left out of `theta` are the defaults, and those left out of `y` or `v` are zero.
    """

    def __init__(self, model: Model, device: str = "cpu", dtype: DTypeLike = np.float64) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"BatchModel takes a Model, got {type(model).__name__}")
        self.device, self.dtype = str(device), real_dtype(dtype)
        self._device = open_device(device)
        self._model = model.copy()
        self.outputs = Outputs(self._model)
        self._calls: dict[Any, Call] = {}
        self._selections: dict[Any, tuple[Selection, Call]] = {}
        self.nvar, self.npar, self.ncon, self.sense = model.nvar, model.npar, model.ncon, model.sense
        self._bound_sizes = self.nvar, self.nvar, self.ncon, self.ncon
        with self._device.scope():
            self._theta = self._device.upload(self.theta)
            self._one = self._device.upload(np.ones((), self.dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchModel, (self._model, self.device, self.dtype)

    def __repr__(self) -> str:
        return f"BatchModel({self._model!r}, device={self.device!r}, dtype={self.dtype})"

    @property
    def resolved_device(self) -> str:
        """`device`, with the number of the card that "cuda" meant when this was built."""
        return self._device.name

    @property
    def model(self) -> Model:
        """A copy of the model as it was when this was built."""
        return self._model.copy()

    @property
    def start(self) -> np.ndarray:
        """The start point for the default parameters, (nvar,)."""
        return self._nominal_start.copy()

    @cached_property
    def start_varies(self) -> bool:
        """Whether the start point depends on θ."""
        return any(part.reads for part in self._model.parts("start"))

    @property
    def theta(self) -> np.ndarray:
        """The default parameters, (npar,)."""
        return self._default("theta")

    @cached_property
    def blocks(self) -> dict[str, Blocks]:
        """The layouts of "x", "theta" and "constraints"."""
        return {kind: self._model.blocks(kind) for kind in KINDS}

    def stack(self, kind: str, blocks: Mapping[str, Array]) -> Array:
        """The array that a dict of blocks of "x", "theta" or "constraints" stands for in a call."""
        check_kind(kind)
        return self.stacker(kind, {"theta": self.theta, "constraints": 0.0}.get(kind))(blocks, kind)

    def stacker(self, kind: str, default: Array) -> Callable[[Mapping[str, Array], str], Array]:
        """The same as a function of the dict and its name in messages, with `default` for what it lacks."""
        return partial(stacked, self.blocks[kind], self._device, self.dtype, default)

    def start_at(self, theta: Array = None, *, out: Array = None) -> Array:
        """The start point for these parameters: (nvar, B)."""
        return self._call("start_at").run([theta], (out,))[0]

    def objective(self, x: Array, theta: Array = None, *, out: Array = None) -> Array:
        """f as written, also when maximising: (B,)."""
        return self._call("objective").run([x, theta], (out,))[0]

    def objective_gradient(
        self, x: Array, theta: Array = None, *, wrt: str = "x", out: Array = None
    ) -> Array:
        """∇f: (nvar, B)."""
        return self._call("objective_gradient", wrt).run([x, theta], (out,))[0]

    def constraints(self, x: Array, theta: Array = None, *, out: Array = None) -> Array:
        """c: (ncon, B)."""
        return self._call("constraints").run([x, theta], (out,))[0]

    def constraints_jacobian(
        self, x: Array, theta: Array = None, *, wrt: str = "x", out: Array = None
    ) -> Array:
        """The Jacobian's entries in the order of `jacobian_structure`: (nnz, B)."""
        return self._call("constraints_jacobian", wrt).run([x, theta], (out,))[0]

    def constraints_jprod(
        self, x: Array, theta: Array = None, *, v: Array, wrt: str = "x", out: Array = None
    ) -> Array:
        """J v, without forming J: (ncon, B)."""
        return self._call("constraints_jprod", wrt).run([x, theta, v], (out,))[0]

    def constraints_jtprod(
        self, x: Array, theta: Array = None, *, v: Array, wrt: str = "x", out: Array = None
    ) -> Array:
        """Jᵀ v, without forming J: (nvar, B)."""
        return self._call("constraints_jtprod", wrt).run([x, theta, v], (out,))[0]

    def lagrangian_gradient(
        self,
        x: Array,
        theta: Array = None,
        *,
        y: Array,
        obj_weight: Array = 1.0,
        wrt: str = "x",
        out: Array = None,
    ) -> Array:
        """obj_weight·∇f + Jᵀy in one backward pass: (nvar, B). The weight is a number or (B,)."""
        return self._call("lagrangian_gradient", wrt).run([x, theta, y, obj_weight], (out,))[0]

    def lagrangian_hessian(
        self,
        x: Array,
        theta: Array = None,
        *,
        y: Array,
        obj_weight: Array = 1.0,
        wrt: Wrt = "x",
        out: Array = None,
    ) -> Array:
        """The entries of the Hessian of obj_weight·f + y·c, in the order of `hessian_structure`: (nnz, B)."""
        return self._call("lagrangian_hessian", wrt).run([x, theta, y, obj_weight], (out,))[0]

    def lagrangian_hprod(
        self,
        x: Array,
        theta: Array = None,
        *,
        y: Array,
        v: Array,
        obj_weight: Array = 1.0,
        wrt: Wrt = "x",
        out: Array = None,
    ) -> Array:
        """H v, without forming H. For a pair `wrt`, v has the second's size and the result the first's."""
        return self._call("lagrangian_hprod", wrt).run([x, theta, y, obj_weight, v], (out,))[0]

    def constraint_violations(self, x: Array, theta: Array = None, *, out: Array = None) -> Array:
        """Each constraint's distance to its bounds: (ncon, B)."""
        return self._call("constraint_violations").run([x, theta], (out,))[0]

    def bound_violations(self, x: Array, theta: Array = None, *, out: Array = None) -> Array:
        """Each variable's distance to its bounds: (nvar, B)."""
        return self._call("bound_violations").run([x, theta], (out,))[0]

    def bounds(self, theta: Array = None, *, out: Sequence[Array] | None = None) -> Bounds:
        """(x_lower, x_upper, c_lower, c_upper)."""
        return tuple(self._call("bounds").run([theta], four(out, "out")))

    def bounds_jprod(self, theta: Array = None, *, v: Array, out: Sequence[Array] | None = None) -> Bounds:
        """The change of each of the four bounds as θ moves along v."""
        return tuple(self._call("bounds_jprod").run([theta, v], four(out, "out")))

    def bounds_jtprod(self, theta: Array = None, *, v: Sequence[Array], out: Array = None) -> Array:
        """The gradient in θ of Σ v·bound, for four weights in the order of `bounds` (None: zero)."""
        return self._call("bounds_jtprod").run([theta, *bound_weights(v, self._bound_sizes)], (out,))[0]

    def jacobian_structure(self, wrt: str = "x") -> tuple[Integers, Integers]:
        """(rows, cols), sorted by row and then column, each entry once."""
        with building():
            matrix = self.outputs.jacobian(str(checked_wrt("constraints_jacobian", wrt)))
        return matrix.rows.copy(), matrix.columns.copy()

    def hessian_structure(self, wrt: Wrt = "x") -> tuple[Integers, Integers]:
        """The same for the Hessian's lower triangle, or for the whole of a mixed block."""
        with building():
            matrix = self.outputs.hessian(checked_wrt("lagrangian_hessian", wrt))
        return matrix.rows.copy(), matrix.columns.copy()

    def jacobian_csr(self, values: Array, wrt: str = "x") -> Any:
        """A SciPy or CuPy CSR matrix of one column of `constraints_jacobian`, or a block diagonal of many."""
        rows, columns = self.jacobian_structure(wrt)
        return csr_matrix(self._device, values, rows, columns, (self.ncon, self.outputs.sizes[wrt]), False)

    def hessian_csr(self, values: Array, wrt: Wrt = "x") -> Any:
        """The same for `lagrangian_hessian`, with both triangles."""
        wrt, sizes = checked_wrt("lagrangian_hessian", wrt), self.outputs.sizes
        first, second = (wrt, wrt) if isinstance(wrt, str) else wrt
        shape = (sizes[first], sizes[second])
        return csr_matrix(self._device, values, *self.hessian_structure(wrt), shape, first == second)

    def evaluate(
        self,
        x: Array,
        theta: Array = None,
        *,
        outputs: Wanted,
        y: Array = None,
        v: Array = None,
        obj_weight: Array = 1.0,
        wrt: Wrt = "x",
        out: Mapping[Any, Array] | None = None,
    ) -> dict[Any, Array]:
        """Several outputs from one pass that shares their subexpressions.

        `outputs` lists method names, or maps keys of your choice to a name or to `(name, {its own
        arguments})`. `y`, `v`, `obj_weight` and `wrt` serve the methods that have none of their own.
        `out` maps some of the keys to arrays.
        """
        selection, call = self._selected(outputs, wrt)
        values = selection.values({"x": x, "theta": theta, "y": y, "v": v, "obj_weight": obj_weight})
        outs = selection.outs({} if out is None else out)
        return selection.by_key(call.run(values, outs)) if outs else {}

    def source(self, *methods: str, wrt: Wrt = "x") -> str:
        """The generated source that computes `methods` together, by default the constraints."""
        return self._selected(methods or ["constraints"], wrt)[1].executor.source()

    @cached_property
    def _nominal_start(self) -> np.ndarray:
        return self.start_at() if self.start_varies else self._default("start")

    def _default(self, stack: str) -> np.ndarray:
        node = self._model.graph(stack)
        assert isinstance(node, Constant)
        return node.values.astype(self.dtype)

    def _call(self, method: str, wrt: Wrt = "x") -> Call:
        key = method, wrt if type(wrt) is str else checked_wrt(method, wrt)
        if key not in self._calls:
            request = Request(method, checked_wrt(method, wrt), METHODS[method].arguments)
            self._compile(key, [request], has_x=not method.startswith(("bounds", "start")))
        return self._calls[key]

    def _selected(self, outputs: Wanted, wrt: Wrt) -> tuple[Selection, Call]:
        # A list of names, the usual case, holds no arrays and so need only be read once.
        names = (wrt, *outputs) if type(outputs) in (list, tuple) else (None,)
        is_plain = set(map(type, names)) == {str}
        if is_plain and names in self._selections:
            return self._selections[names]
        selection = Selection(outputs, wrt, self._bound_sizes)
        call = self._calls.get(selection.requests) or self._compile(selection.requests, selection.requests)
        if is_plain:
            self._selections[names] = selection, call
        return selection, call

    def _compile(self, key: Any, requests: Sequence[Request], has_x: bool = True) -> Call:
        with building():
            if key in self._calls:
                return self._calls[key]
            arguments = {
                "x": Slot("x", "x", self.nvar, stack=self.stacker("x", None)),
                "theta": Slot(
                    "theta", "theta", self.npar, False, (None, self._theta), self.stacker("theta", self.theta)
                ),
            }
            kinds: dict[str, str] = {}
            results, nodes = [], []
            for request in requests:
                names = METHODS[request.method].arguments
                for name, argument, kind in zip(request.inputs, names, request.argument_kinds(), strict=True):
                    label = f"{f'v for {argument}' if argument in BOUNDS else argument} of {request.method}"
                    if kind is None:
                        arguments.setdefault(name, Slot(name, label, 1, True, (1.0, self._one)))
                        continue
                    slot = Slot(name, label, self.blocks[kind].size, stack=self.stacker(kind, 0.0))
                    if (known := arguments.setdefault(name, slot)).rows != slot.rows:
                        raise ValueError(
                            f"{known.label} has {known.rows} rows and {slot.label} has {slot.rows}; "
                            "give each its own, as outputs={key: (method, {'v': v})}"
                        )
                    if kinds.setdefault(name, kind) != kind:  # so block names would be ambiguous
                        arguments[name] = known._replace(stack=None)
                own = self.outputs.nodes(request)
                results += [
                    Slot("", request.method, node.size, request.method == "objective") for node in own
                ]
                nodes += own
            slots = list(arguments.values())[0 if has_x else 1 :]
            self._calls[key] = Call(self._device, self.dtype, slots, results, nodes)
            return self._calls[key]
