"""The emulator's counts against ones worked out on paper, and its streams and graphs."""

import numpy as np
import pytest

from tests.cuda.small_kernels import OWN_INSTRUCTIONS, load, run
from tests.emulator import Fault


def counts_of(emulator, body, *launch, **arrays):
    with emulator.recording() as record:
        run(body, *launch, **arrays)
    return record.counts


@pytest.mark.parametrize(("stride", "sectors"), [(0, 1), (4, 4), (8, 8), (64, 32)])
def test_sectors_follow_the_stride(emulator, stride, sectors):
    body = f"mad.wide.u32 d0, thread, {stride}, a;" + "ld.global.u32 r0, [d0];" * 2
    counts = counts_of(emulator, body + "st.global.u32 [own_b], r0;", a=np.zeros(512, np.int32))
    assert (counts.load_requests, counts.load_bytes, counts.load_sectors) == (2, 256, 2 * sectors)
    assert (counts.store_requests, counts.store_bytes, counts.store_sectors) == (1, 128, 4)
    assert (counts.load_footprint, counts.store_footprint, counts.footprint) == (sectors, 4, sectors + 4)


@pytest.mark.parametrize(("stride", "wavefronts"), [(0, 1), (4, 1), (8, 2), (128, 32), (132, 1)])
def test_wavefronts_follow_the_banks(emulator, stride, wavefronts):
    body = f"mov.u32 r0, dynamic; mad.lo.u32 r0, thread, {stride}, r0; ld.shared.u32 r0, [r0];"
    counts = counts_of(emulator, body, shared_mem=8192)
    assert (counts.shared_requests, counts.shared_wavefronts, counts.load_requests) == (1, wavefronts, 0)


def test_a_warp_that_works_alone_leaves_its_block_idle(emulator):
    work = "add.u32 r0, r0, 1;" * 100
    counts = counts_of(emulator, f"setp.ge.u32 p, thread, 8; @p bra wait; {work} wait: bar.sync 0;", 128, 3)
    common = OWN_INSTRUCTIONS + 3
    assert counts.warp_instructions == 3 * (4 * common + 100)
    assert counts.thread_instructions == 3 * (128 * common + 8 * 100)
    assert (counts.critical_path, counts.barriers) == (3 * (common + 100), 3)
    assert counts.lanes_busy == pytest.approx((128 * common + 800) / (32 * (4 * common + 100)))
    assert counts.threads_busy == pytest.approx((128 * common + 800) / (128 * (common + 100)))


def test_lanes_that_skip_part_of_a_round_wait_for_the_others(emulator):
    body = """
        mov.b32 r0, 0;
    again:
        add.u32 r0, r0, 1; setp.gt.u32 p, r0, 10; @p bra done;
        setp.lt.u32 p, thread, 16; @p bra again;
        add.u32 r1, r0, 1; bra again;
    done:
    """
    assert counts_of(emulator, body).warp_instructions == OWN_INSTRUCTIONS + 10 * 6 + 3


def test_traffic_of_one_array_over_several_launches(emulator, cupy):
    kernel = load("ld.global.u32 r0, [own_a]; st.global.u32 [own_b], r0;")
    a, b = cupy.zeros(64, np.int32), cupy.zeros(64, np.int32)
    with emulator.recording() as record:
        for source, target in ((a, b), (a, b), (b, a)):
            kernel((2,), (32,), (source.data.ptr, target.data.ptr))
    assert record.traffic(a) == (16, 8, 8, 8, 8)
    assert record.launches[0].traffic(b[15::-1]) == (0, 2, 0, 2, 2)
    assert record.counts.footprint == 16
    launch = record.launches[0]
    assert (launch.name, launch.grid, launch.block, launch.shared_bytes) == (
        "small",
        (2, 1, 1),
        (32, 1, 1),
        256,
    )


def test_a_sample_runs_some_of_our_blocks_and_all_of_cupy_s(emulator, cupy):
    with emulator.recording(sample=2) as record:
        ran = run("st.global.u32 [own_b], 0;", 1, 6) == 0
        assert cupy.ones(1000).get().all()
    assert ran.nonzero()[0].tolist() == [0, 3]
    assert [(launch.is_cupy, launch.blocks_run) for launch in record.launches] == [(False, 2), (True, 8)]


def test_copies_allocations_and_waits_are_recorded(emulator, cupy):
    with emulator.recording() as record:
        cupy.asarray(np.ones(3)).copy().get()
    assert record.kinds == ["allocation", "upload", "allocation", "launch", "download", "wait"]
    assert (record.uploads, record.downloads, record.allocations, record.waits) == (1, 1, 2, 1)
    assert record.events[1].size == 24


@pytest.mark.parametrize(
    ("is_non_blocking", "between", "is_ordered"),
    [
        (True, lambda first, second: None, False),
        (True, lambda first, second: second.wait_event(first.record()), True),
        (True, lambda first, second: first.wait_event(second.record()), False),
        (True, lambda first, second: first.synchronize(), True),
        (True, lambda first, second: first.record().synchronize(), True),
        (False, lambda first, second: None, True),
    ],
)
def test_order_between_a_stream_and_the_default_one(emulator, cupy, is_non_blocking, between, is_ordered):
    streams, kernel = (cupy.cuda.Stream(non_blocking=is_non_blocking), cupy.cuda.Stream.null), load("")
    with emulator.recording() as record:
        kernel((1,), (1,), (0, 0), stream=streams[0])
        between(*streams)
        kernel((1,), (1,), (0, 0), stream=streams[1])
    first, second = record.launches
    assert (first.stream, second.stream) == (streams[0].ptr, 0)
    assert second.follows(first) == is_ordered and not first.follows(second)


def captured(cupy, work):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            work(stream)
        finally:
            graph = stream.end_capture()
    return graph


def test_a_graph_owns_what_it_allocates_but_not_what_the_pool_lent(emulator, cupy):
    x = cupy.ones(3)

    def add_twice(stream):
        cupy.add(x, 2 * x, out=x)

    with cupy.cuda.using_allocator(cupy.cuda.malloc_async):
        graph = captured(cupy, add_twice)
    assert x.tolist() == [1, 1, 1]
    with emulator.recording() as record:
        graph.launch()
        graph.launch()
    assert x.tolist() == [9, 9, 9] and record.kinds == ["graph", "allocation", "launch", "launch"] * 2
    with pytest.raises(Fault, match="freed"):
        captured(cupy, add_twice).launch()


def test_a_graph_must_free_its_memory_to_run_again(emulator, cupy):
    kept = []
    graph = captured(cupy, lambda stream: kept.append(cupy.cuda.malloc_async(8)))
    graph.launch()
    with pytest.raises(Fault, match="not freed"):
        graph.launch()


def test_another_stream_joins_a_capture_through_an_event(emulator, cupy):
    x, side = cupy.zeros(1), cupy.cuda.Stream(non_blocking=True)

    def fork(stream):
        side.wait_event(stream.record())
        with side:
            cupy.add(x, 1, out=x)
        stream.wait_event(side.record())

    graph = captured(cupy, fork)
    assert x.item() == 0 and not side.is_capturing()
    graph.launch()
    assert x.item() == 1


@pytest.mark.parametrize("what", ["stream", "card", "event", "pageable"])
def test_a_capture_allows_no_wait_and_no_pageable_copy(emulator, cupy, what):
    runtime, x, host = cupy.cuda.runtime, cupy.zeros(1), np.ones(1)
    offences = {
        "stream": lambda stream: stream.synchronize(),
        "card": lambda stream: runtime.deviceSynchronize(),
        "event": lambda stream: stream.record().synchronize(),
        "pageable": lambda stream: runtime.memcpyAsync(x.data.ptr, host.ctypes.data, 8, 1, stream.ptr),
    }
    with pytest.raises(Fault, match=r"the capture is invalid: .* during a capture"):
        captured(cupy, offences[what])
