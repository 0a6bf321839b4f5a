"""The scratch arrays of a fixed number of lanes, and the passes over them."""

from typing import Any

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import Array
from batchnlp.solver.formulation import Formula, Formulation
from batchnlp.solver.kkt import KktPattern, KktSystem
from batchnlp.solver.lanes import EVERY_LANE, Lanes, Mask, windows

# On the CPU, passing over this many idle entries takes about as long as one more call.
_ENTRIES_PER_CALL = 20_000


class Workspace:
    """Serves any `Lanes` of its width. Nothing in it outlives an iteration."""

    def __init__(self, bm: BatchModel, form: Formulation, pattern: KktPattern, width: int) -> None:
        self.bm, self.form, self.width = bm, form, width
        self.kkt = KktSystem(pattern, width)
        self.arrays = form.allocate(form.scratch, width) | self.kkt.arrays
        self._gap = _ENTRIES_PER_CALL // (form.size + form.ncon) if bm.device == "cpu" else width

    def apply(self, formula: Formula, lanes: Lanes, mask: Mask | None = None, **more: Array) -> None:
        """Run a formula on the lanes of `mask`, and maybe on their neighbours."""
        arrays = self.arrays | lanes.arrays | more
        for window in self._windows(mask):
            self.form.run(formula, arrays, lanes.scalars, window)

    def advance(self, formula: Formula, lanes: Lanes, **more: Array) -> None:
        """Make the `next_point` of a formula every lane's point."""
        self.apply(formula, lanes, **more)
        lanes.arrays["point"], self.arrays["next_point"] = self.arrays["next_point"], lanes.arrays["point"]

    def evaluate_point(self, lanes: Lanes, mask: Mask | None = None) -> None:
        """The model's values and derivatives at the iterate."""
        w, y, _, _ = self.form.split_point(lanes.arrays["point"])
        arrays, scalars = self.arrays, lanes.scalars
        outputs = {
            "objective": scalars.objective,
            "objective_gradient": arrays["gradient"],
            "constraints": arrays["constraints"],
            "constraints_jacobian": arrays["jacobian"],
            "lagrangian_gradient": arrays["lagrangian_gradient"],
            "lagrangian_hessian": arrays["hessian"],
        }
        self._evaluate(w, lanes, mask, outputs, y=y, obj_weight=scalars.weight)

    def evaluate_trial(self, lanes: Lanes, mask: Mask) -> None:
        """The model's values at the trial point."""
        outputs = {
            "objective": lanes.scalars.trial_objective,
            "constraints": self.arrays["trial_constraints"],
        }
        self._evaluate(self.arrays["trial"], lanes, mask, outputs)

    def _evaluate(
        self, w: Array, lanes: Lanes, mask: Mask | None, outputs: dict[str, Any], **more: Array
    ) -> None:
        for window in self._windows(mask):
            self.bm.evaluate(
                w[: self.form.nvar, window],
                lanes.arrays["theta"][:, window],
                outputs=list(outputs),
                out={name: array[..., window] for name, array in outputs.items()},
                **{name: array[..., window] for name, array in more.items()},
            )

    def _windows(self, mask: Mask | None) -> list[slice]:
        return [EVERY_LANE] if mask is None else windows(mask, self._gap)
