"""The shapes of launches in which a block's x runs across adjacent memory and its y down items of work."""

BLOCK, WARP = 128, 32
SECTOR, LINE = 32, 128  # the bytes that memory moves at the least, and that the caches look up at once
MOST_BLOCKS_ACROSS = 65535  # CUDA's limit on a grid's second axis

LaunchShape = tuple[tuple[int, int], tuple[int, int]]  # the grid and the block


def launch_shape(items: int, across: int, blocks_across: int = 1) -> LaunchShape:
    """The grid and the block that give each item `across` threads in each of `blocks_across` blocks."""
    down = min(BLOCK // across, items)
    return (-(-items // down), min(blocks_across, MOST_BLOCKS_ACROSS)), (across, down)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
