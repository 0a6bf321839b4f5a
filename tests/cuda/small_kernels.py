"""Kernels of a few lines of PTX, for the emulator's own tests."""

import numpy as np

# `a` and `b` are the addresses of two arrays, and `own_a` and `own_b` those of the thread's 32-bit element.
_TEMPLATE = """
.version 8.0
.target sm_90
.address_size 64
.extern .shared .align 16 .b8 dynamic[];
.visible .entry small(.param .u64 first, .param .u64 second) {bounds}
{{
    .reg .pred p, q;
    .reg .b32 thread, block, index, own_tile, r<8>;
    .reg .b64 a, b, own_a, own_b, d<8>;
    .shared .align 16 .b8 tile[256];
    ld.param.u64 a, [first];
    ld.param.u64 b, [second];
    mov.u32 thread, %tid.x;
    mov.u32 block, %ctaid.x;
    mov.u32 index, %ntid.x;
    mad.lo.u32 index, block, index, thread;
    mad.wide.u32 own_a, index, 4, a;
    mad.wide.u32 own_b, index, 4, b;
    mov.u32 own_tile, tile;
    mad.lo.u32 own_tile, thread, 4, own_tile;
    {body}
    ret;
}}
"""
OWN_INSTRUCTIONS = 5  # those above that are counted


def ptx_of(body, bounds=""):
    return _TEMPLATE.format(body=body, bounds=bounds)


def load(body, bounds=""):
    import cupy

    module = cupy.cuda.Module()
    module.load(ptx_of(body, bounds).encode())
    return module.get_function("small")


def run(body, threads=32, blocks=1, a=None, b=None, **options):
    """Launch it, and return `b`. Unless they are given, `a` counts from 0 and `b` is fresh."""
    import cupy

    a = cupy.asarray(np.arange(threads * blocks, dtype=np.int32) if a is None else a)
    b = cupy.empty(threads * blocks, np.int32) if b is None else cupy.asarray(b)
    load(body)((blocks,), (threads,), (a.data.ptr, b.data.ptr), **options)
    return b.get()
