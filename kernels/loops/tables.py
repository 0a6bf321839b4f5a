"""The constant tables of a routine's factorisations, solves and pivots, which all its calls share."""

from typing import Any

from batchnlp.kernels.active_set.in_lanes import shared_tables
from batchnlp.kernels.ir.commands import Factorise, Pivot, Routine, Solve
from batchnlp.kernels.ldl.in_lanes import command_tables
from batchnlp.kernels.runtime.device import Device


class ActionTables(dict[Factorise | Solve | Pivot, Any]):
    """Each is put on the device when it is first looked up. If threads race, all get the same one."""

    def __init__(self, routine: Routine, device: Device) -> None:
        self._factors, self._device = routine.factors, device

    def __missing__(self, action: Factorise | Solve | Pivot) -> Any:
        if isinstance(action, Pivot):
            return self.setdefault(action, shared_tables(action, self._device))
        return self.setdefault(action, command_tables(self._factors[action.factor], action))
