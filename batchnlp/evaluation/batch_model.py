"""`BatchModel`: values and exact derivatives of a model, for one instance in each column."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from batchnlp.compiler.pipeline import BUILDING
from batchnlp.evaluation.call import Call, Slot
from batchnlp.evaluation.matrices import csr_matrix
from batchnlp.evaluation.outputs import BOUNDS, METHODS, Outputs, Request, Wrt, checked_wrt
from batchnlp.graph.nodes import Constant, Integers
from batchnlp.kernels.device import Array, open_device, real_dtype
from batchnlp.modelling.model import Model

Bounds = tuple[Array, Array, Array, Array]


class BatchModel:
    """A model compiled for `device` ("cpu", "cuda" or "cuda:N") in float64 or float32.

    `x` is (nvar, B) and `theta` is (npar, B), with any strides; `theta=None` means the defaults. An input
    without a batch axis serves every column, and if none has one, neither has the result. Each result is a
    new array unless `out` is given. `wrt` is "x" or "theta", and for second derivatives also a pair.
    Methods are compiled at their first call, and may be called from several threads at once.
    """

    def __init__(self, model: Model, device: str = "cpu", dtype: DTypeLike = np.float64) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"BatchModel takes a Model, got {type(model).__name__}")
        self.device, self.dtype = str(device), real_dtype(dtype)
        self._device = open_device(device)
        self._model = model.copy()
        self._outputs = Outputs(self._model)
        self._calls: dict[Any, Call] = {}
        self.nvar, self.npar, self.ncon, self.sense = model.nvar, model.npar, model.ncon, model.sense
        with self._device.scope():
            self._theta = self._device.upload(self.theta)
            self._one = self._device.upload(np.ones((), self.dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchModel, (self._model, self.device, self.dtype)

    def __repr__(self) -> str:
        return f"BatchModel({self._model!r}, device={self.device!r}, dtype={self.dtype})"

    @property
    def model(self) -> Model:
        """A copy of the model as it was when this was built."""
        return self._model.copy()

    @property
    def start(self) -> np.ndarray:
        """The start point, (nvar,)."""
        return self._default("start")

    @property
    def theta(self) -> np.ndarray:
        """The default parameters, (npar,)."""
        return self._default("theta")

    def objective(self, x: Array, theta: Array = None, *, out: Array = None) -> Array:
        """f as written, also when maximising: (B,)."""
        return self._one_method("objective", "x", (x, theta), (out,))[0]

    def objective_gradient(
        self, x: Array, theta: Array = None, *, wrt: str = "x", out: Array = None
    ) -> Array:
        """∇f: (nvar, B)."""
        return self._one_method("objective_gradient", wrt, (x, theta), (out,))[0]

    def constraints(self, x: Array, theta: Array = None, *, out: Array = None) -> Array:
        """c: (ncon, B)."""
        return self._one_method("constraints", "x", (x, theta), (out,))[0]

    def constraints_jacobian(
        self, x: Array, theta: Array = None, *, wrt: str = "x", out: Array = None
    ) -> Array:
        """The Jacobian's entries in the order of `jacobian_structure`: (nnz, B)."""
        return self._one_method("constraints_jacobian", wrt, (x, theta), (out,))[0]

    def constraints_jprod(
        self, x: Array, theta: Array = None, *, v: Array, wrt: str = "x", out: Array = None
    ) -> Array:
        """J v, without forming J: (ncon, B)."""
        return self._one_method("constraints_jprod", wrt, (x, theta, v), (out,))[0]

    def constraints_jtprod(
        self, x: Array, theta: Array = None, *, v: Array, wrt: str = "x", out: Array = None
    ) -> Array:
        """Jᵀ v, without forming J: (nvar, B)."""
        return self._one_method("constraints_jtprod", wrt, (x, theta, v), (out,))[0]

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
        return self._one_method("lagrangian_gradient", wrt, (x, theta, y, obj_weight), (out,))[0]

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
        return self._one_method("lagrangian_hessian", wrt, (x, theta, y, obj_weight), (out,))[0]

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
        return self._one_method("lagrangian_hprod", wrt, (x, theta, y, obj_weight, v), (out,))[0]

    def constraint_violations(self, x: Array, theta: Array = None, *, out: Array = None) -> Array:
        """Each constraint's distance to its bounds: (ncon, B)."""
        return self._one_method("constraint_violations", "x", (x, theta), (out,))[0]

    def bound_violations(self, x: Array, theta: Array = None, *, out: Array = None) -> Array:
        """Each variable's distance to its bounds: (nvar, B)."""
        return self._one_method("bound_violations", "x", (x, theta), (out,))[0]

    def bounds(self, theta: Array = None, *, out: Sequence[Array] | None = None) -> Bounds:
        """(x_lower, x_upper, c_lower, c_upper)."""
        return tuple(self._one_method("bounds", "x", (theta,), _four(out, "out")))

    def bounds_jprod(self, theta: Array = None, *, v: Array, out: Sequence[Array] | None = None) -> Bounds:
        """The change of each of the four bounds as θ moves along v."""
        return tuple(self._one_method("bounds_jprod", "x", (theta, v), _four(out, "out")))

    def bounds_jtprod(self, theta: Array = None, *, v: Sequence[Array], out: Array = None) -> Array:
        """The gradient in θ of Σ v·bound, for four weights in the order of `bounds` (None: zero)."""
        return self._one_method("bounds_jtprod", "x", (theta, *self._bound_weights(v)), (out,))[0]

    def jacobian_structure(self, wrt: str = "x") -> tuple[Integers, Integers]:
        """(rows, cols), sorted by row and then column, each entry once."""
        with BUILDING:
            matrix = self._outputs.jacobian(str(checked_wrt("constraints_jacobian", wrt)))
        return matrix.rows.copy(), matrix.columns.copy()

    def hessian_structure(self, wrt: Wrt = "x") -> tuple[Integers, Integers]:
        """The same for the Hessian's lower triangle, or for the whole of a mixed block."""
        with BUILDING:
            matrix = self._outputs.hessian(checked_wrt("lagrangian_hessian", wrt))
        return matrix.rows.copy(), matrix.columns.copy()

    def jacobian_csr(self, values: Array, wrt: str = "x") -> Any:
        """A SciPy or CuPy CSR matrix of one column of `constraints_jacobian`, or a block diagonal of many."""
        rows, columns = self.jacobian_structure(wrt)
        return csr_matrix(self._device, values, rows, columns, (self.ncon, self._outputs.sizes[wrt]), False)

    def hessian_csr(self, values: Array, wrt: Wrt = "x") -> Any:
        """The same for `lagrangian_hessian`, with both triangles."""
        wrt, sizes = checked_wrt("lagrangian_hessian", wrt), self._outputs.sizes
        first, second = (wrt, wrt) if isinstance(wrt, str) else wrt
        shape = (sizes[first], sizes[second])
        return csr_matrix(self._device, values, *self.hessian_structure(wrt), shape, first == second)

    def evaluate(
        self,
        x: Array,
        theta: Array = None,
        *,
        outputs: Iterable[str] | Mapping[Any, Any],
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
        shared = {"y": y, "v": v, "obj_weight": obj_weight, "wrt": wrt}
        wanted = _wanted(outputs)
        out = {} if out is None else out
        if not isinstance(out, Mapping) or not out.keys() <= wanted.keys():
            raise ValueError(f"out must map some of {list(wanted)} to arrays")
        values = {"x": x, "theta": theta}
        requests: list[Request] = []
        outs: list[Array] = []
        for key, (method, own) in wanted.items():
            arguments = shared | own
            if method == "bounds_jtprod":
                own = dict(zip(BOUNDS, self._bound_weights(arguments["v"]), strict=True))
            inputs = []
            for argument in METHODS[method].arguments:
                inputs.append(f"{argument}_{len(requests)}" if argument in own else argument)
                values[inputs[-1]] = own[argument] if argument in own else shared[argument]
            by = checked_wrt(method, arguments["wrt"]) if METHODS[method].order else "x"
            requests.append(Request(method, by, tuple(inputs)))
            outs += _four(out.get(key), "out") if method in _FOUR_RESULTS else [out.get(key)]
        if not requests:
            return {}
        call = self._calls.get(signature := tuple(requests)) or self._compile(signature, requests, True)
        results = iter(self._run(call, list(values.values()), 1, outs))
        return {
            key: tuple(next(results) for _ in BOUNDS) if method in _FOUR_RESULTS else next(results)
            for key, (method, _) in wanted.items()
        }

    def source(self, *methods: str, wrt: Wrt = "x") -> str:
        """The generated source that computes `methods` together, by default the constraints."""
        requests = [
            Request(method, checked_wrt(method, wrt), METHODS[method].arguments)
            for method, _ in _wanted(methods or ["constraints"]).values()
        ]
        return self._compile(tuple(requests), requests, True).executor.source()

    def _default(self, stack: str) -> np.ndarray:
        node = self._model.graph(stack)
        assert isinstance(node, Constant)
        return node.values.astype(self.dtype)

    def _bound_weights(self, v: Sequence[Array]) -> list[Array]:
        sizes = (self.nvar, self.nvar, self.ncon, self.ncon)
        return [np.zeros(size) if w is None else w for w, size in zip(_four(v, "v"), sizes, strict=True)]

    def _one_method(self, method: str, wrt: Wrt, values: Sequence[Any], outs: Sequence[Any]) -> list[Array]:
        wrt = wrt if type(wrt) is str else checked_wrt(method, wrt)
        has_x = not method.startswith("bounds")
        call = self._calls.get((method, wrt))
        if call is None:
            request = Request(method, checked_wrt(method, wrt), METHODS[method].arguments)
            call = self._compile((method, wrt), [request], has_x)
        return self._run(call, list(values), has_x, outs)

    def _run(self, call: Call, values: list[Any], theta_position: int, outs: Sequence[Any]) -> list[Array]:
        is_resident = not call.is_host and any(map(self._device.is_resident, values))
        if values[theta_position] is None:
            values[theta_position] = self._theta
        for i in range(theta_position + 1, len(values)):
            if type(values[i]) is float and values[i] == 1:
                values[i] = self._one
        return call(values, outs, is_resident)

    def _compile(self, key: Any, requests: list[Request], has_x: bool) -> Call:
        with BUILDING:
            if key in self._calls:
                return self._calls[key]
            arguments = {name: Slot(name, name, size) for name, size in self._outputs.sizes.items()}
            results, nodes = [], []
            for request in requests:
                names, sizes = METHODS[request.method].arguments, self._outputs.argument_rows(request)
                for name, argument, rows in zip(request.inputs, names, sizes, strict=True):
                    label = f"v for {argument}" if argument in BOUNDS else argument
                    slot = Slot(name, f"{label} of {request.method}", rows, argument == "obj_weight")
                    if (known := arguments.setdefault(name, slot)).rows != rows:
                        raise ValueError(
                            f"{known.label} has {known.rows} rows and {slot.label} has {rows}; "
                            "give each its own, as outputs={key: (method, {'v': v})}"
                        )
                own = self._outputs.nodes(request)
                results += [
                    Slot("", request.method, node.size, request.method == "objective") for node in own
                ]
                nodes += own
            slots = list(arguments.values())[0 if has_x else 1 :]
            self._calls[key] = Call(self._device, self.dtype, slots, results, nodes)
            return self._calls[key]


_FOUR_RESULTS = ("bounds", "bounds_jprod")


def _four(items: Sequence[Array] | None, what: str) -> Sequence[Array]:
    if items is None:
        return (None,) * 4
    if not isinstance(items, tuple | list) or len(items) != 4:
        raise ValueError(f"{what} must be a tuple of four arrays, for {', '.join(BOUNDS)}")
    return items


def _wanted(outputs: Iterable[str] | Mapping[Any, Any]) -> dict[Any, tuple[str, dict[str, Any]]]:
    """Each output's key, method and own arguments."""
    if not isinstance(outputs, Mapping):
        outputs = {str(name): name for name in ([outputs] if isinstance(outputs, str) else outputs)}
    wanted = {}
    for key, entry in outputs.items():
        method, own = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, {})
        if not isinstance(method, str) or method not in METHODS:
            raise ValueError(f"unknown output {method!r}; choose from {', '.join(METHODS)}")
        taken = ("v",) if method == "bounds_jtprod" else METHODS[method].arguments
        taken += ("wrt",) * bool(METHODS[method].order)
        if not isinstance(own, Mapping) or not own.keys() <= set(taken):
            got = list(own) if isinstance(own, Mapping) else type(own).__name__
            raise TypeError(
                f"the own arguments of {method} must be a dict with keys among {taken}, got {got}"
            )
        wanted[key] = method, dict(own)
    return wanted
