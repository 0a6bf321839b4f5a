"""What a recording holds: everything that was asked of the cards, and what the kernels did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tests.emulator import tables


class Traffic(NamedTuple):
    """32-byte sectors of global memory. A footprint counts each once; the others, once for each request."""

    load_sectors: int
    store_sectors: int
    load_footprint: int
    store_footprint: int
    footprint: int  # loaded or stored


@dataclass(frozen=True)
class Counts:
    """What kernels did, summed over the blocks that ran.

    Instructions are PTX's, without `mov`, `cvta`, `ld.param`, `st.param` and unconditional branches.

    Attributes:
        thread_instructions: Each warp instruction counts for the lanes that took part.
        critical_path: For each block, the instructions of its longest warp from each barrier to the next.
        thread_slots: For each block, its critical path times its threads.
        barriers: Those of a block, not of a warp.
        load_requests: A request is one instruction of one warp. These four are of global memory.
        shared_wavefronts: For each request, the most distinct words that it wants from one bank.
        load_sectors: This and the rest are the fields of `Traffic`.
    """

    warp_instructions: int
    thread_instructions: int
    critical_path: int
    thread_slots: int
    barriers: int
    load_requests: int
    load_bytes: int
    store_requests: int
    store_bytes: int
    shared_requests: int
    shared_wavefronts: int
    shuffles: int
    mmas: int
    load_sectors: int
    store_sectors: int
    load_footprint: int
    store_footprint: int
    footprint: int

    @property
    def lanes_busy(self) -> float:
        """The share of a warp's lanes that take part in its instructions."""
        return self.thread_instructions / (tables.WARP * self.warp_instructions)

    @property
    def threads_busy(self) -> float:
        """The same over a block, whose warps also idle at barriers."""
        return self.thread_instructions / self.thread_slots


@dataclass(eq=False)
class Event:
    """Something asked of a card.

    Attributes:
        kind: "launch", "gemm", "upload", "download", "copy" (between arrays on cards), "memset",
            "allocation", "graph" (a replay, followed by its own events), "wait" (of the host), or
            "stream wait" (for an event).
        stream: Its handle, with 0 for the default one; None for an allocation or a wait that names none.
        size: In bytes.
        clock: For each stream, how many of its events are sure to be over when this one is.
    """

    kind: str
    card: int
    stream: int | None = None
    size: int = 0
    clock: Mapping[tuple[int, int], int] = field(default_factory=dict, repr=False)

    def follows(self, earlier: "Event") -> bool:
        """Whether a card would be sure to finish `earlier`, which is on a stream, before this."""
        queue = earlier.card, earlier.stream
        return self is not earlier and self.clock.get(queue, 0) >= earlier.clock[queue]


@dataclass(eq=False, kw_only=True)
class Launch(Event):
    """A kernel that ran. `is_cupy` tells CuPy's own kernels from those loaded through `cupy.cuda.Module`."""

    name: str
    is_cupy: bool
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int  # static and dynamic
    blocks_run: int
    counters: dict[str, int] = field(repr=False)
    visits: np.ndarray = field(repr=False)

    @property
    def counts(self) -> Counts:
        return total([self])

    def traffic(self, array: Any) -> Traffic:
        return _traffic([self], array)


class Record:
    """The events of a recording, in the order in which they were asked for."""

    def __init__(self, sample: int | None) -> None:
        self.sample = sample
        self.events: list[Event] = []

    @property
    def kinds(self) -> list[str]:
        return [event.kind for event in self.events]

    @property
    def launches(self) -> list[Launch]:
        return [event for event in self.events if isinstance(event, Launch)]

    @property
    def uploads(self) -> int:
        return self.kinds.count("upload")

    @property
    def downloads(self) -> int:
        return self.kinds.count("download")

    @property
    def allocations(self) -> int:
        return self.kinds.count("allocation")

    @property
    def waits(self) -> int:
        return self.kinds.count("wait")

    @property
    def counts(self) -> Counts:
        return total(self.launches)

    def traffic(self, array: Any) -> Traffic:
        """That of all launches between the first and the last byte of a CuPy array."""
        return _traffic(self.launches, array)


def total(launches: Sequence[Launch]) -> Counts:
    """The counts of these launches together. A sector that several touch is in a footprint once."""
    sums = {name: sum(launch.counters[name] for launch in launches) for name in tables.COUNTERS}
    return Counts(**sums, **_traffic(launches)._asdict())


def _traffic(launches: Sequence[Launch], array: Any = None) -> Traffic:
    visits = np.concatenate([np.zeros(0, tables.VISIT), *(launch.visits for launch in launches)])
    if array is not None:
        spans = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
        first = array.data.ptr + sum(min(span, 0) for span in spans)
        last = array.data.ptr + sum(max(span, 0) for span in spans) + array.itemsize - 1
        sectors = visits["sector"]
        visits = visits[(first // tables.SECTOR <= sectors) & (sectors <= last // tables.SECTOR)]
    sectors, loads, stores = visits["sector"], visits["loads"], visits["stores"]
    footprints = (len(np.unique(chosen)) for chosen in (sectors[loads > 0], sectors[stores > 0], sectors))
    return Traffic(int(loads.sum()), int(stores.sum()), *footprints)
