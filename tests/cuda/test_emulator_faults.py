"""Each check of the emulator finds a planted fault, and passes the same kernel without it."""

import dataclasses
import re

import numpy as np
import pytest

from batchnlp import kernels
from tests.cuda.small_kernels import load, run
from tests.emulator import Fault

pytestmark = pytest.mark.usefixtures("emulator")


def mirrored(space, mirror):
    """Each thread of the first block stores, and then loads what the thread `thread ^ mirror` stored."""
    return f"""
        setp.ne.u32 p, block, 0; @p ret; mov.u64 d0, {"tile" if space == "shared" else "b"};
        mad.wide.u32 d1, thread, 4, d0; st.{space}.u32 [d1], thread; FAULT
        xor.b32 r0, thread, {mirror}; mad.wide.u32 d1, r0, 4, d0; ld.{space}.u32 r0, [d1];
    """


def overwritten(load, writer, store):
    """The threads up to `writer` all load one place, and then that one stores."""
    return (
        f"setp.gt.u32 p, thread, {writer}; @p ret; {load} FAULT setp.eq.u32 p, thread, {writer}; @p {store}"
    )


LOW_HALF = "mov.u32 r1, %laneid; setp.lt.u32 p, r1, 16;"
HALVES = LOW_HALF + "selp.b32 r1, 0xFFFF, 0xFFFF0000, p; bar.warp.sync r1;"
BARRIER, WARP_BARRIER = "bar.sync 0;", "bar.warp.sync -1;"

# The message; the kernel, for two blocks of 64 threads; and what FAULT is when it is right and when wrong.
PLANTED = [
    ("out of bounds: byte 512 of an allocation of 512", "ld.global.u32 r0, [own_a+FAULT];", "0", "4"),
    ("out of bounds: byte -4 .*parameter 1", "st.global.u32 [own_b+FAULT], 0;", "0", "-4"),
    ("out of bounds: 0x40, which is in no", "mov.u64 d0, FAULT; ld.global.u32 r0, [d0];", "a", "64"),
    ("out of bounds: byte 256 of a shared array", "ld.shared.u32 r0, [own_tile+FAULT];", "0", "4"),
    ("out of bounds: byte 0 of a shared array of 0", "ld.shared.u32 r0, [FAULT];", "tile", "dynamic"),
    ("out of bounds: .* local", ".local .align 4 .b8 own[16]; st.local.u32 [own+FAULT], 0;", "12", "16"),
    ("misaligned", "ld.global.v4.u32 {r0, r1, r2, r3}, [a+FAULT];", "16", "8"),
    ("race between blocks", "mad.wide.u32 d0, thread, 4, b; st.global.u32 [FAULT], block;", "own_b", "d0"),
    ("race between blocks", "ld.global.u32 r0, [b+508]; FAULT", "", BARRIER + "st.global.u32 [own_b], 0;"),
    ("race between warps", mirrored("global", 32), BARRIER, WARP_BARRIER),
    ("race between warps", mirrored("shared", 32), BARRIER, WARP_BARRIER),
    ("race between lanes", mirrored("shared", 1), WARP_BARRIER, ""),
    ("race between lanes", mirrored("shared", 1), HALVES, "shfl.sync.bfly.b32 r1, thread, 1, 31, -1;"),
    ("race between lanes", mirrored("shared", 16), WARP_BARRIER, HALVES),
    ("race between lanes", "st.shared.u32 [tile], FAULT;", "1", "thread"),
    (
        "race between lanes",
        overwritten("ld.shared.u32 r0, [tile];", 31, "st.shared.u32 [tile], 0;"),
        WARP_BARRIER,
        "",
    ),
    (
        "race between warps",
        overwritten("ld.shared.u64 d0, [tile];", 32, "st.shared.u8 [tile+7], 0;"),
        BARRIER,
        "",
    ),
    ("ld.global.nc", "ld.globalFAULT.u32 r0, [own_a]; st.global.u32 [own_a], r0;", "", ".nc"),
    ("ld.global.nc", "st.global.u32 [own_a], 0; bar.sync 0; ld.globalFAULT.u32 r0, [own_a];", "", ".nc"),
    ("divergent barrier", "setp.lt.u32 p, thread, FAULT; @p bar.sync 0; @!p bar.sync 0;", "64", "32"),
    ("divergent warp", LOW_HALF + "@p bar.warp.sync FAULT; bar.sync 0;", "0xFFFF", "-1"),
    ("divergent warp", LOW_HALF + "@!p ret; vote.sync.any.pred q, p, FAULT;", "-1", "0xFF"),
    (
        "divergent warp",
        "FAULT mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {d0, d1}, {a}, {a}, {a, a};",
        "",
        LOW_HALF + "@p ret;",
    ),
    ("trap", "setp.eq.u32 p, index, FAULT; @p trap;", "128", "127"),
    (
        "endless loop",
        "mov.b32 r0, 0; again: add.u32 r0, r0, 2; setp.ne.u32 p, r0, FAULT; @p bra again;",
        "8",
        "7",
    ),
]


@pytest.mark.parametrize(("message", "body", "right", "wrong"), PLANTED, ids=[row[0] for row in PLANTED])
def test_a_fault_in_a_small_kernel(message, body, right, wrong, monkeypatch):
    monkeypatch.setattr("tests.emulator.launching.MOST_STEPS", 10_000)
    run(body.replace("FAULT", right), 64, 2)
    with pytest.raises(Fault, match=message):
        run(body.replace("FAULT", wrong), 64, 2)


@pytest.mark.parametrize(
    "line",
    [
        "frob.b32 r0, r1;",
        "add.rz.f64 d0, d1, d2;",
        "add.u32 r0, r1;",
        "atom.global.add.u32 r0, [a], 1;",
        "ld.global.v4.f64 {d0, d1, d2, d3}, [a];",
        "bar.sync 1, 64;",
        "mov.u32 r0, %clock;",
    ],
)
def test_what_is_unknown_is_refused_on_loading(line):
    with pytest.raises(Fault, match=f"unknown .*{re.escape(line[:-1])}"):
        load(f"ret; {line}")


def test_fresh_memory_is_poisoned(cupy):
    assert np.isnan(cupy.empty(3).get()).all()
    body = "ld.shared.u32 r0, [own_tile]; st.global.u32 [own_b], r0; st.shared.u32 [own_tile], 0;"
    assert (run(body, blocks=2, b=np.zeros(64, np.int32)) == -1).all()


def test_memory_that_is_freed_or_on_another_card(cupy):
    kernel, array = load("ld.global.u32 r0, [a];"), cupy.empty(1)
    address = array.data.ptr
    kernel((1,), (1,), (address, 0))
    with cupy.cuda.Device(1):
        with pytest.raises(Fault, match="another card: small is loaded on card 0"):
            kernel((1,), (1,), (address, 0))
        with pytest.raises(Fault, match="memory of another card"):
            load("ld.global.u32 r0, [a];")((1,), (1,), (address, 0))
    array = cupy.empty(1)
    with pytest.raises(Fault, match="freed"):
        kernel((1,), (1,), (address, 0))


@pytest.mark.parametrize(
    ("message", "grid", "block", "args"),
    [
        ("launch limit: a grid", (1, 65536), (1,), (0, 0)),
        ("launch limit: a block", (1,), (1, 1, 65), (0, 0)),
        ("allows 128 threads", (1,), (43, 3), (0, 0)),
        ("1 for the 2 parameters", (1,), (1,), (0,)),
        ("int32 for parameter 1", (1,), (1,), (0, np.int32(0))),
        ("float64 for parameter 0", (1,), (1,), (0.0, 0)),
    ],
)
def test_a_wrong_launch(message, grid, block, args):
    with pytest.raises(Fault, match=message):
        load("", bounds=".maxntid 128, 1, 1 .minnctapersm 2")(grid, block, args)


def test_much_shared_memory_must_be_asked_for(cupy):
    driver, kernel = cupy.cuda.driver, load("ld.shared.u32 r0, [dynamic+65532];")
    with pytest.raises(Fault, match="launch limit: 65536 bytes"):
        kernel((1,), (1,), (0, 0), shared_mem=65536)
    driver.funcSetAttribute(kernel.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 65536)
    kernel((1,), (1,), (0, 0), shared_mem=65536)
    with pytest.raises(Fault, match="launch limit"):
        driver.funcSetAttribute(kernel.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 227 << 10)


def cross_entropy(cupy):
    return kernels.cross_entropy(cupy.asarray(np.random.default_rng(0).normal(size=(8, 300))), np.arange(8))


def sparse_relu(cupy):
    return kernels.sparse_relu(cupy.ones((44, 35)))


@pytest.mark.parametrize(
    ("message", "call", "right", "wrong"),
    [
        ("race", cross_entropy, r"bar\.sync\s+0;", ""),
        ("out of bounds", sparse_relu, r"setp\.ge\.s64", "setp.gt.s64"),
    ],
)
def test_a_fault_in_a_kernel_of_ours(message, call, right, wrong, cupy, monkeypatch):
    from tests.emulator.launching import Processor

    def run_edited(processor, function, *launch, run=Processor.run):
        if not function.is_cupy:
            (kernel,) = processor.load(re.sub(right, wrong, function.ptx, count=1)).values()
            function = dataclasses.replace(function, kernel=kernel)
        return run(processor, function, *launch)

    call(cupy)
    monkeypatch.setattr(Processor, "run", run_edited)
    with pytest.raises(Fault, match=message):
        call(cupy)
