"""Streams, events and graphs. Work runs at once unless it is captured; clocks keep the order a card would."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.emulator.fault import Fault
from tests.emulator.records import Event, Record

Clock = dict[tuple[int, int], int]  # see `Event.clock`
Work = Callable[[], Event | None]

_LEGACY, _PER_THREAD = 1, 2  # handles that CUDA reserves


@dataclass(eq=False)
class Graph:
    nodes: list[Work] = field(default_factory=list)
    allocations: set[int] = field(default_factory=set)
    error: str | None = None  # what invalidated its capture


@dataclass(eq=False)
class Stream:
    card: int
    handle: int
    is_blocking: bool = True  # whether it and the default stream wait for each other
    clock: Clock = field(default_factory=dict)
    capture: Graph | None = None


@dataclass
class Marker:
    """A CUDA event."""

    clock: Clock = field(default_factory=dict)
    capture: Graph | None = None
    time: float = 0.0


class Streams:
    def __init__(self, cards: int) -> None:
        self.records: list[Record] = []
        self._handles = itertools.count(1 << 12)
        self._defaults = [Stream(card, 0) for card in range(cards)]
        self._made: dict[int, Stream] = {}
        self._host: Clock = {}  # what the host has waited for

    def create(self, card: int, is_blocking: bool) -> int:
        handle = next(self._handles)
        self._made[handle] = Stream(card, handle, is_blocking)
        return handle

    def destroy(self, handle: int) -> None:
        del self._made[handle]

    def find(self, handle: int, card: int) -> Stream:
        if handle in (0, _LEGACY, _PER_THREAD):
            return self._defaults[card]
        if handle not in self._made:
            raise Fault(f"there is no stream {handle}")
        return self._made[handle]

    def note(self, event: Event) -> None:
        for record in list(self.records):
            record.events.append(event)

    def submit(self, stream: Stream, work: Work) -> None:
        if stream.capture:
            stream.capture.nodes.append(work)
            return
        clock = self._advance(stream)
        if event := work():
            event.stream, event.clock = stream.handle, clock
            self.note(event)

    def refuse_in_capture(self, graph: Graph | None, what: str) -> None:
        if graph:
            graph.error = f"{what} during a capture"
            raise Fault(graph.error)

    def wait(self, card: int, stream: Stream | None = None) -> None:
        """The host waits for a stream, or for the whole card."""
        for each in [stream] if stream else self._of(card):
            self.refuse_in_capture(each.capture, "the host waits")
            self._host = _latest(self._host, self._advance(each))
        self.note(Event("wait", card, stream and stream.handle, clock=self._host))

    def mark(self, stream: Stream, marker: Marker) -> None:
        marker.capture = stream.capture
        marker.clock = {} if stream.capture else self._advance(stream)

    def wait_for_marker(self, card: int, marker: Marker) -> None:
        self.refuse_in_capture(marker.capture, "the host waits for an event recorded")
        self._host = _latest(self._host, marker.clock)
        self.note(Event("wait", card, clock=self._host))

    def follow(self, stream: Stream, marker: Marker) -> None:
        """The stream waits for an event. One recorded in a capture draws the stream into it."""
        if marker.capture and any(each.capture is marker.capture for each in self._of(stream.card)):
            stream.capture = marker.capture
        elif marker.clock:
            self.refuse_in_capture(stream.capture, "a stream waits for an event from outside")
            stream.clock = _latest(stream.clock, marker.clock)
            self.submit(stream, lambda: Event("stream wait", stream.card))

    def begin_capture(self, stream: Stream) -> None:
        if stream.capture or not stream.handle:
            raise Fault("neither the default stream nor a capturing one can begin a capture")
        stream.capture = Graph()

    def end_capture(self, stream: Stream) -> Graph:
        if (graph := stream.capture) is None:
            raise Fault("the stream is not capturing")
        for each in self._of(stream.card):
            each.capture = None if each.capture is graph else each.capture
        if graph.error:
            raise Fault(f"the capture is invalid: {graph.error}")
        return graph

    def replay(self, graph: Graph, stream: Stream) -> None:
        self.submit(stream, lambda: Event("graph", stream.card))
        for work in graph.nodes:
            self.submit(stream, work)

    def _of(self, card: int) -> list[Stream]:
        return [self._defaults[card], *(each for each in list(self._made.values()) if each.card == card)]

    def _advance(self, stream: Stream) -> Clock:
        """The clock of the stream's next piece of work."""
        before = [self._defaults[stream.card]] if stream.is_blocking else []
        if not stream.handle:
            before = [each for each in self._of(stream.card) if each.is_blocking]
        for each in before:
            self.refuse_in_capture(each.capture, "the default stream waits for a blocking one")
        stream.clock = _latest(stream.clock, self._host, *(each.clock for each in before))
        stream.clock[stream.card, stream.handle] = stream.clock.get((stream.card, stream.handle), 0) + 1
        return stream.clock


def _latest(*clocks: Clock) -> Clock:
    return {queue: max(clock.get(queue, 0) for clock in clocks) for queue in set().union(*clocks)}
