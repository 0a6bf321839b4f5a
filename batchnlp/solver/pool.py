"""A set of lanes that takes the next waiting instance wherever one has left."""

from collections import deque
from collections.abc import Callable

import numpy as np

from batchnlp.solver.lanes import VECTOR, Lanes, Mask
from batchnlp.solver.workspace import Workspace


class Queue:
    """Instances that wait for a lane, in blocks."""

    def __init__(self) -> None:
        self.count = 0
        self._blocks: deque[Lanes] = deque()
        self._taken = 0  # of the first block

    def push(self, lanes: Lanes) -> None:
        self._blocks.append(lanes)
        self.count += lanes.width

    def peek(self) -> Lanes:
        return self._blocks[0]

    def pop_into(self, lanes: Lanes, columns: np.ndarray) -> None:
        self.count -= len(columns)
        while len(columns):
            block = self._blocks[0]
            count = min(len(columns), block.width - self._taken)
            lanes.put(columns[:count], block, self._taken)
            columns, self._taken = columns[count:], (self._taken + count) % block.width
            if not self._taken:
                self._blocks.popleft()

    def pop(self, count: int) -> Lanes:
        lanes = self.peek().take(np.zeros(count, np.intp))
        self.pop_into(lanes, np.arange(count))
        return lanes


class Pool:
    """Up to `most` lanes, of which those in `live` hold an instance."""

    def __init__(self, workspace: Callable[[int], Workspace], most: int) -> None:
        self.waiting, self.most, self._workspace = Queue(), most, workspace
        self.live: Mask = np.zeros(0, bool)
        self.lanes: Lanes
        self.work: Workspace

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.live)) + self.waiting.count

    def workspace(self, width: int) -> Workspace:
        """Scratch for `width` lanes, which is free between rounds."""
        if not hasattr(self, "work") or self.work.width != width:
            self.work = self._workspace(width)
        return self.work

    def refill(self) -> bool:
        """Seat waiting instances, and close up when many lanes are idle. Returns whether any is live."""
        width, wanted = len(self.live), min(self.count, self.most)
        if not wanted:
            return False
        if wanted > width or whole_vectors(wanted) <= width // 2:
            self._resize(min(self.most, whole_vectors(wanted)))
        self.workspace(len(self.live))
        if self.waiting.count:
            columns = np.flatnonzero(~self.live)[: self.waiting.count]
            self.waiting.pop_into(self.lanes, columns)
            self.live[columns] = True
        return True

    def release(self, mask: Mask) -> Lanes:
        """Take instances out of their lanes."""
        self.live = self.live & ~mask
        return self.lanes.take(np.flatnonzero(mask))

    def _resize(self, width: int) -> None:
        kept = np.flatnonzero(self.live)
        # Idle lanes repeat an instance, so that they hold ordinary numbers.
        source = self.lanes if kept.size else self.waiting.peek()
        self.lanes, self.live = source.take(np.resize(kept, width)), np.arange(width) < kept.size


def whole_vectors(count: int) -> int:
    return count + -count % VECTOR
