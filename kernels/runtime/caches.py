"""The sizes of the processor's caches, from which tiles and thresholds follow."""

from pathlib import Path
from typing import NamedTuple

_LINUX = Path("/sys/devices/system/cpu/cpu0/cache")


class Caches(NamedTuple):
    """Bytes of one core's own cache, and of the last one before memory."""

    private: int
    shared: int


_TYPICAL = Caches(1 << 20, 32 << 20)
# A core of a large server shares its last level with many others, and reads it hardly faster than memory.
_MOST_SHARED_OVER_PRIVATE = 32


def read_caches(folder: Path = _LINUX) -> Caches:
    """Levels 2 and 3 as Linux lists them, in KiB. Other systems, and some virtual machines, list none."""
    sizes = {
        int(path.with_name("level").read_text()): int(path.read_text().strip().removesuffix("K")) << 10
        for path in folder.glob("index*/size")
        if path.with_name("level").exists()
    }
    if not sizes.get(2):
        return _TYPICAL
    return Caches(sizes[2], min(max(sizes.values()), _MOST_SHARED_OVER_PRIVATE * sizes[2]))


CACHES = read_caches()
STREAMED_BYTES = CACHES.shared * 3 // 8  # results this large would only push all else out of the cache
