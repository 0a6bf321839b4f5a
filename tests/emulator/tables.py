"""The records that Python fills and the compiled interpreter reads, and the map of addresses."""

import enum

import numpy as np

WARP = 32
ALL_LANES = (1 << WARP) - 1
SECTOR = 32  # bytes
POISON = 0xFF  # in every byte of fresh memory: NaN, or -1

# Each allocation lies alone in the middle of a slot of addresses, so that no stray index reaches another
# one. `address >> SLOT_BITS` is its row in the table of regions. Shared variables are spread out in the
# same way over the 32 bits of their space, and have the rows from FIRST_SHARED.
SLOT_BITS, SHARED_SLOT_BITS = 36, 20
SHARED_WINDOW, LOCAL_WINDOW = 1 << SLOT_BITS, 2 << SLOT_BITS  # where generic addresses see those spaces
FIRST_SHARED = 3
FIRST_ALLOCATION = 1 << 16  # above those rows, and above every address of the host
EVERY_CARD = -1

# The first registers of every kernel. Its constants come next.
SPECIAL_REGISTERS = [f"%{name}.{axis}" for name in ("tid", "ctaid", "ntid", "nctaid") for axis in "xyz"]
SPECIAL_REGISTERS += ["%laneid", "%warpid", "%dynamic_smem_size"]
THREAD_INDEX, BLOCK_INDEX, BLOCK_SIZE, GRID_SIZE, LANE, WARP_INDEX, DYNAMIC_SHARED = 0, 3, 6, 9, 12, 13, 14


class Opcode(enum.IntEnum):
    COMPUTE = enum.auto()
    LOAD = enum.auto()
    STORE = enum.auto()
    NOTHING = enum.auto()
    ACTIVE_MASK = enum.auto()
    # From here on, the lanes whose guard is false part from the others.
    BRANCH = enum.auto()
    EXIT = enum.auto()
    TRAP = enum.auto()
    BARRIER = enum.auto()
    # From here on, the first operand is a mask of lanes that must all come.
    WARP_BARRIER = enum.auto()
    SHUFFLE = enum.auto()
    VOTE = enum.auto()
    MMA = enum.auto()


class Mode(enum.IntEnum):
    """The variant of an opcode."""

    PLAIN = enum.auto()
    # The space of a load or a store.
    GENERIC = enum.auto()
    GLOBAL = enum.auto()
    SHARED = enum.auto()
    LOCAL = enum.auto()
    PARAM = enum.auto()
    # What a vote or a barrier makes of its predicates.
    ALL = enum.auto()
    ANY = enum.auto()
    UNI = enum.auto()
    BALLOT = enum.auto()
    POPC = enum.auto()
    # Where a shuffle reads.
    UP = enum.auto()
    DOWN = enum.auto()
    BFLY = enum.auto()
    IDX = enum.auto()


class Problem(enum.IntEnum):
    NONE = 0
    OUT_OF_BOUNDS = enum.auto()
    MISALIGNED = enum.auto()
    OTHER_CARD = enum.auto()
    RACE_BETWEEN_BLOCKS = enum.auto()
    RACE_BETWEEN_WARPS = enum.auto()
    RACE_BETWEEN_LANES = enum.auto()
    NOT_CONSTANT = enum.auto()
    DIVERGENT_BARRIER = enum.auto()
    DIVERGENT_WARP = enum.auto()
    TRAP = enum.auto()
    ENDLESS = enum.auto()
    SHADOW_FULL = enum.auto()


def _record(*fields: str | tuple) -> np.dtype:
    """A bare name is a 64-bit integer."""
    return np.dtype([(field, "i8") if isinstance(field, str) else field for field in fields], align=True)


MOST_OPERANDS = 16
INSTRUCTION = _record(
    ("opcode", "i1"),
    ("mode", "i1"),
    ("cost", "i1"),  # 0 for what ptxas folds away
    ("is_negated", "?"),  # the guard
    ("size", "i1"),  # the bytes of an element that is loaded, stored or multiplied
    ("count", "i1"),  # the elements of a vector
    ("is_signed", "?"),
    ("is_constant", "?"),  # ld.global.nc
    ("guard", "i4"),  # a register, or -1
    "immediate",  # a branch's target, an address's offset, or the function that computes
    ("operands", "i4", MOST_OPERANDS),  # the registers read, then those written
)

REGION = _record(
    "start",
    "size",  # 0 once it is freed
    "host",  # where its bytes really are
    "card",
    "launch",  # the last one to touch it, for which the rest holds
    "cells",  # the address of its shadow
    "grain",  # log2 of the bytes that a cell of the shadow stands for
    "sectors",  # the address of each sector's row in the table of visits
)

# A sector that a launch touched, with the number of requests that did.
VISIT = _record("sector", "loads", "stores", "last_request")

COUNTERS = (
    *("warp_instructions", "thread_instructions", "critical_path", "thread_slots", "barriers"),
    *("load_requests", "load_bytes", "store_requests", "store_bytes"),
    *("shared_requests", "shared_wavefronts", "shuffles", "mmas"),
)

STATE = _record(
    # The launch.
    ("grid", "i8", 3),
    ("shape", "i8", 3),
    *("card", "parameters", "parameter_bytes", "local", "local_bytes"),
    *("shared_variables", "dynamic_shared", "most_steps"),
    ("is_counting", "?"),
    # Memory for the shadows and the visits, which each launch uses afresh.
    *("shadow_top", "shadow_end", "visits", "visit_count", "request"),
    # Time, which ticks at each of these events. `seen[a, b]` is when lane b last met lane a.
    *("clock", "launch_began", "block_began", "barrier_passed", "warp_met"),
    ("seen", "i8", (WARP, WARP)),
    # The running block and warp.
    *("block", "warp", "steps", "barrier"),
    ("resume_at", "i8", WARP),
    ("live", "i8", WARP),  # the lanes of each warp that have not exited
    ("spare", "i8", 8 * WARP),
    # What stopped the launch.
    *("problem", "pc", "lane", "address", "other_thread"),
    *COUNTERS,
)
