"""The scope of a call on a card, which keeps it in order with the libraries whose arrays it borrows."""

import sys
import threading
from typing import Any

_LEGACY_STREAM = 1  # the default stream's other handle, which the CUDA array interface uses


class _Loans(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.streams: set[int | None] = set()


class Scope:
    """Makes a card the current one. Any thread may enter it, also more than once."""

    def __init__(self, cupy: Any, number: int) -> None:
        self._cuda, self.card, self._loans = cupy.cuda, cupy.cuda.Device(number), _Loans()

    def borrow(self, array: Any) -> None:
        """Queue our work behind that on another library's array, and its later work behind ours.

        Otherwise its owner could fill it too late, or overwrite or free it too soon.
        """
        theirs = _stream_of(array)
        if theirs is not None:
            self._order(theirs, self._cuda.get_current_stream().ptr)
        self._loans.streams.add(theirs)

    def __enter__(self) -> None:
        self.card.__enter__()
        self._loans.depth += 1

    def __exit__(self, *error: Any) -> None:
        loans = self._loans
        loans.depth -= 1
        try:
            while loans.streams and not loans.depth:
                ours, theirs = self._cuda.get_current_stream(), loans.streams.pop()
                if theirs is not None:
                    self._order(ours.ptr, theirs)
                elif not is_capturing(ours):
                    ours.synchronize()  # no stream is known that could wait instead of the host
        finally:
            self.card.__exit__(*error)

    def _order(self, earlier: int, later: int) -> None:
        if (earlier or _LEGACY_STREAM) != (later or _LEGACY_STREAM):
            event = self._cuda.Event(disable_timing=True)
            self._cuda.runtime.eventRecord(event.ptr, earlier)
            self._cuda.runtime.streamWaitEvent(later, event.ptr)


def is_capturing(stream: Any) -> bool:
    return bool(stream.ptr) and stream.is_capturing()


def _stream_of(array: Any) -> int | None:
    """PyTorch's array interface names no stream: its tensors belong to whichever one is current."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        return torch.cuda.current_stream(array.device).cuda_stream
    return array.__cuda_array_interface__.get("stream")
