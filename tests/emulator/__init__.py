"""Two emulated H100s under the real CuPy, so that compiled CUDA code runs, checked and counted, with no GPU.

In a test, take the `device` or the `cupy` fixture to run on a GPU or else here, or the `emulator` fixture,
which is this module and skips on a GPU. In a script, call `install()` before anything imports CuPy.

    with emulator.recording() as record:
        bm.constraints(x, out=out)
    record.kinds                        # ["allocation", "launch", "launch"]
    record.uploads, record.waits        # also downloads and allocations
    record.counts.threads_busy          # the `Counts` of all launches
    record.launches[0].counts           # of one, which also has a name, grid, block, shared_bytes and stream
    emulator.total(record.launches[1:])
    record.traffic(out).store_sectors   # the `Traffic` of one array
    record.events[2].follows(record.events[1])   # whether streams and waits order them

A `Fault` is raised by the call that loads or launches a kernel, or replays its graph, for:

- an unknown instruction (most new ones are a row of `arithmetic.ROWS` or of `decoding._FORMS`);
- an access outside the bytes that were asked for, misaligned, after a free, or to another card;
- a race in global or shared memory between blocks, between barriers, or between lanes with no
  `bar.warp.sync`, unless it is of stores of one value; and `ld.global.nc` of what the launch writes;
- threads at different barriers, and lanes missing from a `.sync` instruction (exited ones are not missed);
- a launch beyond the card's limits or the kernel's bounds, or arguments of the wrong number or width;
- during a capture, a wait of the host or a copy of pageable memory.

Fresh global, shared and local memory holds NaN, or -1. CuPy's pool is off and no address is used twice, so
a graph that kept the address of a temporary faults when it is replayed.

It cannot see time, or what ptxas does: registers, spills, occupancy, and `mul` and `add` fused into one
rounding. Approximate instructions are exact here. Work runs at once, so only `Event.follows` shows a missing
wait between streams. There are no atomics, and no Thrust, CUB or cuSPARSE routines; NumPy does cuBLAS's
products.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from tests.emulator.fault import Fault
from tests.emulator.records import Counts, Event, Launch, Record, Traffic, total

__all__ = ["Counts", "Event", "Fault", "Launch", "Record", "Traffic", "install", "recording", "total"]


def install() -> bool:
    """Whether CuPy now runs on the emulator. With a real GPU, or without CuPy, nothing is changed."""
    return _machine() is not None


@contextlib.contextmanager
def recording(sample: int | None = None) -> Iterator[Record]:
    """Record what all threads ask of the cards. Captured work is recorded when its graph is replayed.

    Args:
        sample: Run at most this many blocks of each launch, evenly spaced, but all of CuPy's own. The counts
            are of those blocks, and the results are incomplete.
    """
    records, record = _machine().streams.records, Record(sample)
    records.append(record)
    try:
        yield record
    finally:
        records.remove(record)


@functools.cache
def _machine() -> Any:
    try:
        from cupy_backends.cuda.api import runtime  # this does not import CuPy itself
    except ImportError:
        return None
    with contextlib.suppress(runtime.CUDARuntimeError):
        if runtime.getDeviceCount():
            return None
    from tests.emulator.installing import plug_in

    return plug_in()
