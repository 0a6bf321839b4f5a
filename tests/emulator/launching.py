"""Loads PTX, and launches its kernels on the interpreter within an H100's limits."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from tests.emulator import tables
from tests.emulator.decoding import Kernel, decode
from tests.emulator.fault import Fault
from tests.emulator.interpreter import interpreter
from tests.emulator.memory import Memory, untouched
from tests.emulator.parsing import parse_literal, parse_module
from tests.emulator.tables import Mode, Opcode, Problem

Shape = tuple[int, int, int]

MOST_GRID, MOST_BLOCK, MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
PLAIN_SHARED, MOST_SHARED = 48 << 10, 227 << 10  # of a block, without and with asking for more
MOST_STEPS = 1 << 30  # instructions of one block, past which it is taken to hang
_SHADOW_BYTES = 16 << 30

_PROBLEMS = {
    Problem.OUT_OF_BOUNDS: "out of bounds: {place}",
    Problem.MISALIGNED: "misaligned: {place}",
    Problem.OTHER_CARD: "memory of another card: {place}",
    Problem.RACE_BETWEEN_BLOCKS: "race between blocks: {place}, with thread {other} of an earlier one",
    Problem.RACE_BETWEEN_WARPS: "race between warps: {place}, with thread {other} and no barrier",
    Problem.RACE_BETWEEN_LANES: "race between lanes: {place}, with thread {other} and no bar.warp.sync",
    Problem.NOT_CONSTANT: "ld.global.nc of what the launch writes: {place}",
    Problem.DIVERGENT_BARRIER: "divergent barrier: other threads wait at another one",
    Problem.DIVERGENT_WARP: "divergent warp: the lanes that come here are not those of the mask",
    Problem.TRAP: "trap",
    Problem.ENDLESS: "endless loop",
    Problem.SHADOW_FULL: "the launch's arrays are too large for the emulator's shadow memory",
}


@dataclass
class Function:
    """A kernel that is loaded on a card."""

    kernel: Kernel
    card: int
    ptx: str  # of its module
    is_cupy: bool = True
    most_dynamic_shared: int | None = None  # if cuFuncSetAttribute has set it

    @property
    def name(self) -> str:
        """Without the mangling, as in "batchnlp.kernels.relu.gate._make_kernel.kernel"."""
        rest, parts = self.kernel.name.removeprefix("_ZN"), []
        while length := re.match(r"\d+", rest):
            end = length.end() + int(length[0])
            parts, rest = [*parts, rest[length.end() : end]], rest[end:]
        return ".".join(part for part in parts if "locals" not in part) or self.kernel.name

    @property
    def static_shared(self) -> int:
        return sum(size for _, size in self.kernel.shared)

    def check_launch(self, grid: Shape, block: Shape, dynamic_shared: int) -> None:
        for what, shape, limits in (("grid", grid, MOST_GRID), ("block", block, MOST_BLOCK)):
            if not all(0 < length <= limit for length, limit in zip(shape, limits, strict=True)):
                raise Fault(f"launch limit: a {what} of {shape} for {self.name}")
        if math.prod(block) > (most := min(MOST_THREADS, self.kernel.most_threads)):
            raise Fault(f"launch limit: a block of {block} for {self.name}, which allows {most} threads")
        most = self.most_dynamic_shared
        if dynamic_shared > (most := PLAIN_SHARED - self.static_shared if most is None else most):
            raise Fault(f"launch limit: {dynamic_shared} bytes of dynamic shared memory, with {most} allowed")


class Processor:
    """Runs one launch at a time, for any card."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._modules = memory, {}
        self._shadows, self._visits = untouched(_SHADOW_BYTES), untouched(_SHADOW_BYTES).view(tables.VISIT)
        self._registers = untouched(1 << 32).view(np.int64)
        self._states = np.zeros(1, tables.STATE)
        # Shadows share their memory with rows of visits, which must never pass for recent stamps.
        self._states["clock"] = 1 << 32

    def load(self, ptx: str) -> dict[str, Kernel]:
        if ptx not in self._modules:
            variables, functions = parse_module(ptx)
            shared, addresses = [variable for variable in variables if variable.space == "shared"], {}
            for variable in variables:
                if variable.space != "shared":
                    addresses[variable.name] = self._memory.allocate(variable.size, tables.EVERY_CARD)
                    values = self._memory.bytes_at(addresses[variable.name], variable.size)
                    values = values.view(f"u{int(variable.type[1:]) // 8}")
                    values[:] = 0
                    values[: len(variable.values)] = np.array([*map(parse_literal, variable.values)])
            entries = [function for function in functions.values() if function.is_entry]
            self._modules[ptx] = {
                entry.name: decode(entry, functions, shared, addresses) for entry in entries
            }
        return self._modules[ptx]

    def run(
        self,
        function: Function,
        grid: Shape,
        block: Shape,
        dynamic_shared: int,
        parameters: np.ndarray,
        is_counting: bool,
        sample: int | None,
    ) -> dict[str, Any]:
        """The fields of the `records.Launch`."""
        kernel, state, threads = function.kernel, self._states[0], math.prod(block)
        local = np.empty(threads * kernel.local_bytes, np.uint8)
        shared = [np.empty(size or dynamic_shared, np.uint8) for _, size in kernel.shared]
        rows = self._memory.regions[tables.FIRST_SHARED :]
        rows[: state["shared_variables"]] = 0
        for row, ((address, _), values) in enumerate(zip(kernel.shared, shared, strict=True)):
            rows[row] = (address, values.size, values.ctypes.data, function.card, 0, 0, 0, 0)

        settings = dict.fromkeys((*tables.COUNTERS, "problem", "visit_count"), 0)
        settings |= {"grid": grid, "shape": block, "card": function.card, "most_steps": MOST_STEPS}
        settings |= {"parameters": parameters.ctypes.data, "parameter_bytes": parameters.size}
        settings |= {"local": local.ctypes.data, "local_bytes": kernel.local_bytes}
        settings |= {"shared_variables": len(shared), "dynamic_shared": dynamic_shared}
        settings |= {"shadow_top": self._shadows.ctypes.data, "visits": self._visits.ctypes.data}
        settings |= {"shadow_end": self._shadows.ctypes.data + _SHADOW_BYTES}
        settings |= {"is_counting": is_counting}
        for name, value in settings.items():
            state[name] = value

        count = math.prod(grid)
        chosen = count if sample is None or function.is_cupy else min(sample, count)
        blocks = np.arange(chosen) * count // chosen
        warps = -(-threads // tables.WARP) if Opcode.BARRIER in kernel.code["opcode"] else 1
        files = self._registers[: warps * kernel.registers * tables.WARP].reshape(warps, -1, tables.WARP)
        interpreter()(self._states, self._memory.regions, kernel.code, kernel.constants, files, blocks)
        if state["problem"]:
            raise Fault(self._report(function, parameters))
        return {
            "name": function.name,
            "is_cupy": function.is_cupy,
            "grid": grid,
            "block": block,
            "shared_bytes": function.static_shared + dynamic_shared,
            "blocks_run": chosen,
            "counters": {name: int(state[name]) for name in tables.COUNTERS},
            "visits": self._visits[: state["visit_count"]].copy(),
        }

    def _report(self, function: Function, parameters: np.ndarray) -> str:
        state, kernel = self._states[0], function.kernel
        place = self._place(kernel, Mode(kernel.code[state["pc"]]["mode"]), int(state["address"]), parameters)
        problem = _PROBLEMS[Problem(state["problem"])].format(place=place, other=state["other_thread"])
        thread, block = state["warp"] * tables.WARP + state["lane"], state["block"]
        shape = f"a grid of {state['grid'].tolist()} and blocks of {state['shape'].tolist()}"
        return (
            f"{problem}\n  at `{kernel.texts[state['pc']]}`\n  in thread {thread} of block {block} of "
            f"{function.name}, with {shape}"
        )

    def _place(self, kernel: Kernel, space: Mode, address: int, parameters: np.ndarray) -> str:
        if space in (Mode.LOCAL, Mode.PARAM):
            return f"byte {address} of {space.name.lower()} memory"
        if space == Mode.SHARED or (space == Mode.GENERIC and 0 < address < 1 << 32):
            region = self._memory.regions[tables.FIRST_SHARED + (address >> tables.SHARED_SLOT_BITS)]
            return f"byte {address - region['start']} of a shared array of {region['size']}"
        words = [int.from_bytes(parameters[at : at + 8], "little") for _, at in kernel.parameters]
        slot = address >> tables.SLOT_BITS
        holders = [str(i) for i, word in enumerate(words) if slot and word >> tables.SLOT_BITS == slot]
        return self._memory.describe(address) + (f" (parameter {', '.join(holders)})" if holders else "")
