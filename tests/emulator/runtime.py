"""The functions of CUDA's runtime and driver that CuPy calls, under CuPy's names for them."""

import ctypes
import functools
import itertools
import threading
import time
from typing import Any

import numpy as np
from cupy_backends.cuda.api import driver, runtime

from tests.emulator import launching
from tests.emulator.fault import Fault
from tests.emulator.launching import Function, Processor
from tests.emulator.memory import CAPACITY, Memory
from tests.emulator.records import Event, Launch
from tests.emulator.streams import Marker, Stream, Streams

CARDS = 2
_VERSION = 13000
_MULTIPROCESSORS = 132
# An H100's.
_ATTRIBUTES = {
    75: 9,  # cudaDevAttrComputeCapabilityMajor, which CuPy does not export
    runtime.cudaDevAttrMultiProcessorCount: _MULTIPROCESSORS,
    runtime.cudaDevAttrWarpSize: 32,
    runtime.cudaDevAttrMaxThreadsPerBlock: launching.MOST_THREADS,
    runtime.cudaDevAttrMaxThreadsPerMultiProcessor: 2048,
    runtime.cudaDevAttrMaxRegistersPerBlock: 65536,
    runtime.cudaDevAttrMaxRegistersPerMultiprocessor: 65536,
    runtime.cudaDevAttrMaxSharedMemoryPerBlock: launching.PLAIN_SHARED,
    runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin: launching.MOST_SHARED,
    runtime.cudaDevAttrMaxSharedMemoryPerMultiprocessor: 228 << 10,
    runtime.cudaDevAttrL2CacheSize: 50 << 20,
    runtime.cudaDevAttrMemoryPoolsSupported: 1,
}
_COPIES = {(False, True): "download", (True, False): "upload"}  # by whether each end is on a card


class _Current(threading.local):
    card = 0


class Machine:
    """What the runtime, the driver and the libraries share."""

    def __init__(self) -> None:
        self.memory, self.streams, self.current = Memory(), Streams(CARDS), _Current()
        self.processor = Processor(self.memory)
        self.objects: dict[int, Any] = {}  # modules, functions, events and graphs, by handle
        self._handles = itertools.count(1)

    def keep(self, value: Any) -> int:
        handle = next(self._handles)
        self.objects[handle] = value
        return handle

    def stream(self, handle: int) -> Stream:
        return self.streams.find(handle, self.current.card)


class Runtime:
    """`cupy_backends.cuda.api.runtime`."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._objects, self._current = machine, machine.objects, machine.current
        self._memory, self._streams, self._stream = machine.memory, machine.streams, machine.stream
        self._pinned: dict[int, np.ndarray] = {}

    def driverGetVersion(self):
        return _VERSION

    runtimeGetVersion = driverGetVersion

    def getDeviceCount(self):
        return CARDS

    def getDevice(self):
        return self._current.card

    def setDevice(self, card):
        if not 0 <= card < CARDS:
            raise Fault(f"there is no card {card}")
        self._current.card = card

    def deviceGetAttribute(self, attribute, card):
        return _ATTRIBUTES.get(attribute, 0)

    def getDeviceProperties(self, card):
        sizes = {"totalGlobalMem": CAPACITY, "multiProcessorCount": _MULTIPROCESSORS, "warpSize": 32}
        return {"name": b"Emulated H100", "major": 9, "minor": 0, **sizes}

    def deviceCanAccessPeer(self, card, peer):
        return 0

    def deviceSynchronize(self):
        self._streams.wait(self._current.card)

    def memGetInfo(self):
        return CAPACITY, CAPACITY

    def malloc(self, size):
        self._streams.note(Event("allocation", self._current.card, size=size))
        return self._memory.allocate(size, self._current.card)

    def free(self, address):
        self._memory.free(address)

    def mallocAsync(self, size, handle):
        stream, address = self._stream(handle), self._memory.reserve()

        def work():
            if self._memory.is_live(address):
                raise Fault("a graph is launched again while memory that it allocated is not freed")
            self._memory.commit(address, size, stream.card)
            return Event("allocation", stream.card, size=size)

        if stream.capture:
            stream.capture.allocations.add(address)
        self._streams.submit(stream, work)
        return address

    def freeAsync(self, address, handle):
        stream = self._stream(handle)
        if stream.capture and address not in stream.capture.allocations:
            self._streams.refuse_in_capture(stream.capture, "memory from outside the graph is freed")
        self._streams.submit(stream, functools.partial(self._memory.free, address))

    def hostAlloc(self, size, flags):
        values = np.empty(size, np.uint8)
        self._pinned[values.ctypes.data] = values
        return values.ctypes.data

    def freeHost(self, address):
        del self._pinned[address]

    def pointerGetMemoryType(self, address):
        if self._memory.is_on_a_card(address):
            return runtime.memoryTypeDevice
        is_pinned = any(0 <= address - start < each.size for start, each in list(self._pinned.items()))
        return runtime.memoryTypeHost if is_pinned else runtime.memoryTypeUnregistered

    def pointerGetAttributes(self, address):
        kind = self.pointerGetMemoryType(address)
        if kind == runtime.memoryTypeDevice:
            return runtime.PointerAttributes(self._memory.card_of(address), address, 0, kind)
        card = self._current.card if kind == runtime.memoryTypeHost else runtime.cudaInvalidDeviceId
        return runtime.PointerAttributes(card, 0, address, kind)

    def memcpyAsync(self, target, source, size, direction, handle):
        stream = self._stream(handle)
        if runtime.memoryTypeUnregistered in map(self.pointerGetMemoryType, (target, source)):
            self._streams.refuse_in_capture(stream.capture, "pageable memory is copied")

        def work():
            self._bytes(target, size)[:] = self._bytes(source, size)
            ends = tuple(map(self._memory.is_on_a_card, (target, source)))
            return Event(_COPIES.get(ends, "copy"), stream.card, size=size)

        self._streams.submit(stream, work)

    def memcpy(self, target, source, size, direction):
        self.memcpyAsync(target, source, size, direction, 0)
        if not all(map(self._memory.is_on_a_card, (target, source))):
            self.streamSynchronize(0)

    def memcpyPeerAsync(self, target, target_card, source, source_card, size, handle):
        self.memcpyAsync(target, source, size, runtime.memcpyDefault, handle)

    def memcpyPeer(self, target, target_card, source, source_card, size):
        self.memcpy(target, source, size, runtime.memcpyDefault)

    def memsetAsync(self, address, value, size, handle):
        stream = self._stream(handle)

        def work():
            self._memory.bytes_at(address, size)[:] = value & 255
            return Event("memset", stream.card, size=size)

        self._streams.submit(stream, work)

    def memset(self, address, value, size):
        self.memsetAsync(address, value, size, 0)

    def streamCreateWithFlags(self, flags):
        return self._streams.create(self._current.card, not flags & runtime.streamNonBlocking)

    def streamCreate(self):
        return self.streamCreateWithFlags(0)

    def streamCreateWithPriority(self, flags, priority):
        return self.streamCreateWithFlags(flags)

    def streamDestroy(self, handle):
        self._streams.destroy(handle)

    def streamGetFlags(self, handle):
        return 0 if self._stream(handle).is_blocking else runtime.streamNonBlocking

    def streamQuery(self, handle):
        self._streams.refuse_in_capture(self._stream(handle).capture, "the stream is queried")
        return 0

    def streamSynchronize(self, handle):
        self._streams.wait(self._stream(handle).card, self._stream(handle))

    def streamWaitEvent(self, handle, event, flags=0):
        self._streams.follow(self._stream(handle), self._objects[event])

    def streamBeginCapture(self, handle, mode=None):
        self._streams.begin_capture(self._stream(handle))

    def streamIsCapturing(self, handle):
        return self._stream(handle).capture is not None

    def streamEndCapture(self, handle):
        return self._machine.keep(self._streams.end_capture(self._stream(handle)))

    def graphInstantiate(self, graph):
        return self._machine.keep(self._objects[graph])

    def graphLaunch(self, graph, handle):
        self._streams.replay(self._objects[graph], self._stream(handle))

    def eventCreateWithFlags(self, flags):
        return self._machine.keep(Marker())

    def eventRecord(self, event, handle):
        self._streams.mark(self._stream(handle), self._objects[event])
        self._objects[event].time = time.perf_counter()

    def eventQuery(self, event):
        return 0

    def eventSynchronize(self, event):
        self._streams.wait_for_marker(self._current.card, self._objects[event])

    def eventElapsedTime(self, begin, end):
        """The emulator's own milliseconds, which say nothing about a card."""
        return 1e3 * (self._objects[end].time - self._objects[begin].time)

    def eventDestroy(self, handle):
        del self._objects[handle]

    graphDestroy = graphExecDestroy = eventDestroy

    def _ensure_context(self):
        pass

    def _bytes(self, address: int, size: int) -> np.ndarray:
        if self._memory.is_on_a_card(address):
            return self._memory.bytes_at(address, size)
        return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


class Driver:
    """`cupy_backends.cuda.api.driver`."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._objects = machine, machine.objects

    def ctxGetCurrent(self):
        return 1 + self._machine.current.card

    def ctxGetDevice(self):
        return self._machine.current.card

    def moduleLoadData(self, image):
        if image.startswith(b"\x7fELF"):
            raise Fault("the emulator runs PTX, not a cubin")
        ptx, card = image.decode(), self._machine.current.card
        kernels = self._machine.processor.load(ptx)
        return self._machine.keep({name: Function(kernel, card, ptx) for name, kernel in kernels.items()})

    def moduleUnload(self, module):
        del self._objects[module]

    def moduleGetFunction(self, module, name):
        if name not in self._objects[module]:
            raise Fault(f"the module has no kernel {name}")
        return self._machine.keep(self._objects[module][name])

    def funcGetAttribute(self, attribute, handle):
        function = self._objects[handle]
        known = {
            driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: function.kernel.most_threads,
            driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: function.static_shared,
        }
        if attribute not in known:
            raise Fault(f"only ptxas knows attribute {attribute} of a kernel")
        return known[attribute]

    def funcSetAttribute(self, handle, attribute, value):
        function = self._objects[handle]
        if attribute == driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
            if value + function.static_shared > launching.MOST_SHARED:
                raise Fault(f"launch limit: no block can have {value} bytes of dynamic shared memory")
            function.most_dynamic_shared = value

    def launchKernel(self, handle, *launch):
        *shapes, dynamic_shared, stream_handle, arguments, _ = launch
        machine, function, grid, block = self._machine, self._objects[handle], shapes[:3], shapes[3:]
        stream, grid, block = machine.stream(stream_handle), tuple(grid), tuple(block)
        if not function.card == stream.card == machine.current.card:
            cards = f"{function.card}, its stream on {stream.card}, and {machine.current.card} is current"
            raise Fault(f"another card: {function.name} is loaded on card {cards}")
        function.check_launch(grid, block, dynamic_shared)

        # As the driver does: one pointer for each parameter, and as many bytes as the kernel declares.
        parameters = np.zeros(function.kernel.parameter_bytes, np.uint8)
        sources = (ctypes.c_void_p * len(function.kernel.parameters)).from_address(arguments)
        start = parameters.ctypes.data
        for source, (parameter, offset) in zip(sources, function.kernel.parameters, strict=True):
            ctypes.memmove(start + offset, source, parameter.size)

        def work():
            records = machine.streams.records
            sample = min((record.sample for record in records if record.sample), default=None)
            ran = machine.processor.run(
                function, grid, block, dynamic_shared, parameters, bool(records), sample
            )
            return Launch("launch", function.card, **ran)

        machine.streams.submit(stream, work)
