"""The cards' memory. Its addresses mean nothing to the host, and none is used twice."""

import itertools
import mmap

import numpy as np

from tests.emulator import tables
from tests.emulator.fault import Fault

CAPACITY = 2 << 30  # of one allocation; tests that need a large card see this much free, and skip
_SLOTS = 1 << 24
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE


def untouched(size: int) -> np.ndarray:
    """Zero bytes that cost nothing until they are used."""
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE), np.uint8)


class Memory:
    """`regions` is what the interpreter checks accesses against."""

    def __init__(self) -> None:
        self.regions = untouched(_SLOTS * tables.REGION.itemsize).view(tables.REGION)
        self._slots = itertools.count(tables.FIRST_ALLOCATION)
        self._live: dict[int, np.ndarray] = {}

    def reserve(self) -> int:
        """An address with no memory yet."""
        return (next(self._slots) << tables.SLOT_BITS) + (1 << (tables.SLOT_BITS - 1))

    def commit(self, address: int, size: int, card: int) -> int:
        if size > CAPACITY:
            raise MemoryError(f"{size:,} bytes are more than the emulator allocates")
        values = self._live[address] = np.full(size, tables.POISON, np.uint8)
        self.regions[address >> tables.SLOT_BITS] = (address, size, values.ctypes.data, card, 0, 0, 0, 0)
        return address

    def allocate(self, size: int, card: int) -> int:
        return self.commit(self.reserve(), size, card)

    def free(self, address: int) -> None:
        if address not in self._live:
            raise Fault(f"free of {self.describe(address)}")
        self.regions["size"][address >> tables.SLOT_BITS] = 0
        del self._live[address]

    def is_live(self, address: int) -> bool:
        return address in self._live

    def is_on_a_card(self, address: int) -> bool:
        return self._region(address) is not None

    def card_of(self, address: int) -> int:
        return int(self._region(address)["card"])

    def bytes_at(self, address: int, size: int) -> np.ndarray:
        """A view of them, for a copy or a library's routine."""
        region = self._region(address)
        if region is None or not 0 <= address - region["start"] <= region["size"] - size:
            raise Fault(f"out of bounds: {size} bytes at {self.describe(address)}")
        start = int(region["start"])
        return self._live[start][address - start : address - start + size]

    def describe(self, address: int) -> str:
        region = self._region(address)
        if region is None:
            return f"{address:#x}, which is in no allocation"
        if not self.is_live(int(region["start"])):
            return f"byte {address - region['start']} of an allocation that was freed"
        return f"byte {address - region['start']} of an allocation of {region['size']}"

    def _region(self, address: int) -> np.void | None:
        slot = address >> tables.SLOT_BITS
        is_known = tables.FIRST_ALLOCATION <= slot < _SLOTS and self.regions["start"][slot]
        return self.regions[slot] if is_known else None
