"""One writer at a time, also among machines whose shared file system has no `flock`.

A claim is a lease: a marker file that its holder keeps touching. A dead holder's is free at once on the
same machine, and on another after it has been seen untouched for `LEASE_SECONDS`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

LEASE_SECONDS = 30.0  # every release must use the same
_HEARTBEAT_SECONDS = 0.5


class InUseError(ValueError):
    """Another run holds the claim."""


def _touched(marker: Path) -> int | None:
    try:
        return marker.stat().st_mtime_ns
    except FileNotFoundError:
        return None


@contextmanager
def claimed(marker: Path, what: Path, *, wait: bool = True) -> Iterator[Callable[[], None]]:
    """Be the only writer of `what`. With `wait`, see whether a silent holder's lease runs out.

    Call the result before each write: a run that was suspended may have lost its claim.
    """
    import filelock  # slow to import, and only a run that writes needs it

    lease = filelock.SoftFileLease(
        marker, lease_duration=LEASE_SECONDS, heartbeat_interval=_HEARTBEAT_SECONDS, thread_local=False
    )

    def confirm() -> None:
        if (owner := lease.owner) is None or owner.token != lease.token:
            raise InUseError(f"{what} was taken over by another run while this one stood still")

    first = _touched(marker)
    try:
        lease.acquire(2 * LEASE_SECONDS if wait else 0, cancel_check=lambda: _touched(marker) != first)
    except filelock.Timeout:
        raise InUseError(f"{what} is in use by another run") from None
    try:
        yield confirm
    finally:
        lease.release()
