"""Word offsets in the records through which the executor, its tasks and the kernels talk.

Every kernel is `kernel(step, tile, first_row, last_row)`, with the addresses of a step and a tile.
"""

# A step: one term, or one copy. With no CHUNKS it must run in order, in the first piece.
# After the fixed words come the numbers of its buffers.
KERNEL, ROWS, CHUNKS, STARTS, INDEX, DATA, CODE, STEP_BUFFERS = range(8)

# A tile: a range of columns. Its first vector starts SHIFT columns early, to align the others.
# Prefetches run AHEAD rows early. After the fixed words comes a view of each buffer.
WIDTH, SHIFT, AHEAD, REGISTERS, TILE_VIEWS = range(5)

# A view: where the tile's first column of row 0 is, and byte strides.
ADDRESS, ROW_STRIDE, COLUMN_STRIDE, VIEW_WORDS = range(4)

WIDEST_TILE = 512
