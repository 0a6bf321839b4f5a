"""An order of basic blocks in which a warp reconverges by always running its earliest lanes.

Blocks follow all that lead to them, and each loop is contiguous. Its back edges go through one added
block at its end, the latch, so that no lane starts the next round while another is still in this one.
"""

import heapq

from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def arrange(successors: list[list[int]]) -> list[int]:
    """The order. `successors` gains the latches, and its back edges are redirected to them."""
    return _arrange(list(range(len(successors))), successors)


def _arrange(blocks: list[int], successors: list[list[int]]) -> list[int]:
    number = {block: i for i, block in enumerate(blocks)}
    edges = [(number[a], number[b]) for a in blocks for b in successors[a] if b in number]
    if not edges:
        return blocks
    graph = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))), (len(blocks),) * 2)
    count, part_of = connected_components(graph, connection="strong")
    members, later = [[] for _ in range(count)], [[] for _ in range(count)]
    unplaced_before, heads = [0] * count, {}
    for block, part in zip(blocks, part_of, strict=True):
        members[part].append(block)
    for a, b in edges:
        if part_of[a] != part_of[b]:
            later[part_of[a]].append(part_of[b])
            unplaced_before[part_of[b]] += 1
            heads.setdefault(part_of[b], blocks[b])

    # Ties keep the compiler's order.
    ready = sorted((members[part][0], part) for part in range(count) if not unplaced_before[part])
    order = []
    while ready:
        first, part = heapq.heappop(ready)
        is_loop = len(members[part]) > 1
        order += _loop(members[part], heads.get(part, first), successors) if is_loop else [first]
        for other in later[part]:
            unplaced_before[other] -= 1
            if not unplaced_before[other]:
                heapq.heappush(ready, (members[other][0], other))
    return order


def _loop(blocks: list[int], head: int, successors: list[list[int]]) -> list[int]:
    latch = len(successors)
    successors.append([head])
    for block in blocks:
        successors[block] = [latch if target == head else target for target in successors[block]]
    return [*_arrange(blocks, successors), latch]
