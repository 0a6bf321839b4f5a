"""Instructions give what the PTX manual says. On a GPU, these tests check that reading of the manual."""

import subprocess

import numpy as np
import pytest

from tests.cuda.small_kernels import load, ptx_of, run

pytestmark = pytest.mark.usefixtures("cupy")

LANES = np.arange(32)
ONE, NAN = "0f3F800000", "0f7FC00000"
TINY = "0f33000000"  # 2**-25, a quarter of the gap above 1

# Each leaves a 32-bit result in r0.
SCALARS = {
    "mul.hi.s32 r0, -2, 0x40000001;": -1,
    "mul.hi.u32 r0, -2, 3;": 2,
    "mul.hi.u64 d0, -1, 5; cvt.u32.u64 r0, d0;": 4,
    "mad.wide.s32 d0, -3, 0x7FFFFFFF, 1; mov.b64 {r1, r0}, d0;": -2,
    "div.s32 r0, -7, 2;": -3,
    "rem.s32 r0, -7, 2;": -1,
    "div.s32 r0, 7, -1;": -7,
    "div.u32 r0, -1, 2;": 2**31 - 1,
    "min.u32 r0, -1, 2;": 2,
    "min.s32 r0, -1, 2;": -1,
    "shl.b32 r0, 1, 32;": 0,
    "shr.s32 r0, -8, 40;": -1,
    "shr.u32 r0, -8, 28;": 15,
    "shf.l.wrap.b32 r0, 0x80000000, 1, 33;": 3,
    "shf.r.wrap.b32 r0, 0x10, 1, 4;": 0x10000001,
    "bfe.u32 r0, 0xABCD, 4, 8;": 0xBC,
    "bfe.s32 r0, 0xABCD, 4, 8;": 0xBC - 256,
    "bfi.b32 r0, 0x12, 0xABCD, 4, 8;": 0xA12D,
    "prmt.b32 r0, 0x33221180, 0x77665544, 0x1874;": 0x11FF7744,
    "clz.b64 r0, 0x100;": 55,
    "popc.b32 r0, 0xF0F;": 8,
    "brev.b32 r0, 2;": 1 << 30,
    "add.cc.u32 r1, -1, 1; addc.u32 r0, 5, 0;": 6,
    "sub.cc.u32 r1, 0, 1; subc.u32 r0, 5, 0;": 4,
    "mad.lo.cc.u32 r1, -1, 1, 1; madc.hi.u32 r0, -1, 4, 10;": 14,
    "mov.b32 r1, 0x80; cvt.s32.s8 r0, r1;": -128,
    "cvt.rni.s32.f32 r0, 0f40200000;": 2,  # 2.5
    "cvt.rmi.s32.f32 r0, 0fBF000000;": -1,  # -0.5
    "cvt.rzi.s32.f32 r0, 0f7F800000;": 2**31 - 1,
    f"cvt.rzi.s32.f32 r0, {NAN};": 0,
    "cvt.sat.f32.f32 r0, 0f40200000;": 0x3F800000,
    "cvt.rna.tf32.f32 r0, 0f3F801000;": 0x3F802000,
    f"add.rp.f32 r0, {ONE}, {TINY};": 0x3F800001,
    f"fma.rm.f32 r0, {TINY}, 0fBF000000, {ONE};": 0x3F7FFFFF,
    f"add.rz.f32 r0, 0fBF800000, {TINY};": 0xBF7FFFFF - 2**32,
    f"mul.ftz.f32 r0, 0f00000001, {ONE};": 0,
    f"mul.f32 r0, 0f00000001, {ONE};": 1,
    f"max.f32 r0, {NAN}, {ONE};": 0x3F800000,
    f"copysign.f32 r0, {ONE}, 0fC0000000;": 0x40000000,
    f"setp.ne.f32 p, {NAN}, {ONE}; selp.b32 r0, 1, 0, p;": 0,
    f"setp.ltu.f32 p, {NAN}, {ONE}; selp.b32 r0, 1, 0, p;": 1,
    "rcp.rn.f64 d0, 0d4008000000000000; mov.b64 {r0, r1}, d0;": 0x55555555,  # a third
}

ODD = "and.b32 r1, thread, 1; setp.eq.u32 p, r1, 1;"
ACROSS_LANES = {
    "shfl.sync.down.b32 r0, thread, 3, 31, -1;": np.where(LANES < 29, LANES + 3, LANES),
    "shfl.sync.up.b32 r0, thread, 2, 0x1800, -1;": np.where(LANES % 8 >= 2, LANES - 2, LANES),
    "shfl.sync.bfly.b32 r0, thread, 5, 31, -1;": LANES ^ 5,
    "shfl.sync.idx.b32 r0, thread, 1, 0x1C1F, -1;": LANES // 4 * 4 + 1,
    "shfl.sync.down.b32 r1|p, thread, 1, 0x101F, -1; selp.b32 r0, 1, 0, p;": LANES % 16 < 15,
    ODD + "vote.sync.ballot.b32 r0, !p, -1;": 0x55555555,
    ODD + "vote.sync.any.pred q, p, -1; selp.b32 r0, 1, 0, q;": 1,
    ODD + "vote.sync.all.pred q, p, -1; selp.b32 r0, 1, 0, q;": 0,
    ODD + "mov.b32 r0, 0; @p vote.sync.ballot.b32 r0, p, 0xAAAAAAAA; shr.u32 r0, r0, 1;": LANES
    % 2
    * 0x55555555,
    ODD + "bar.red.popc.u32 r0, 0, p;": 16,
    ODD + "bar.red.and.pred q, 0, p; selp.b32 r0, 1, 0, q;": 0,
    ODD + "bar.red.or.pred q, 0, p; selp.b32 r0, 1, 0, q;": 1,
}

# Each finds `a`, which counts from 0, at least 128 long.
ACCESSES = {
    "mad.wide.u32 d0, thread, 16, a; ld.global.nc.L1::evict_last.L2::128B.v4.u32 {r1, r2, r0, r3}, [d0];": (
        4 * LANES + 2
    ),
    "prefetch.global.L2 [own_a]; ld.global.cs.u32 r0, [own_a+8];": LANES + 2,
    "ld.global.s8 r0, [a+512];": -128,
    "ld.global.u8 r0, [a+512];": 128,
    "st.shared.u32 [own_tile], thread; bar.sync 0; ld.shared.v2.u32 {r1, r0}, [tile+8];": 3,
    "cvt.u64.u32 d0, own_tile; cvta.shared.u64 d0, d0; st.u32 [d0], 7; ld.shared.u32 r0, [own_tile];": 7,
}
CASES = SCALARS | ACROSS_LANES | ACCESSES


@pytest.mark.parametrize("lines", CASES)
def test_an_instruction(lines):
    found = run(lines + "st.global.u32 [own_b], r0;", a=np.arange(256, dtype=np.int32))
    np.testing.assert_array_equal(found, CASES[lines])


def test_ptxas_takes_these_cases_for_ptx(tmp_path):
    finder = pytest.importorskip("cuda.pathfinder")
    if (ptxas := finder.find_nvidia_binary_utility("ptxas")) is None:
        pytest.skip("needs ptxas")
    (tmp_path / "small.ptx").write_text(ptx_of("\n".join(CASES)))
    result = subprocess.run([ptxas, "-arch=sm_90", "small.ptx"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_lanes_leave_a_loop_one_by_one_and_meet_again():
    body = """
        mov.b32 r0, 0; mov.b32 r1, 0; bra test;
    done:
        shfl.sync.bfly.b32 r0, r0, 31, 31, -1; st.global.u32 [own_b], r0; ret;
    test:
        setp.ge.u32 p, r1, thread; @p bra done;
        add.u32 r1, r1, 1; add.u32 r0, r0, r1; bra test;
    """
    np.testing.assert_array_equal(run(body), np.cumsum(LANES)[::-1])


def test_threads_and_blocks_have_three_axes(cupy):
    # Each thread stores its flat index there.
    names = [(f"%{name}.{axis}", f"%n{name}.{axis}") for name in ("ctaid", "tid") for axis in "zyx"]
    body = "mov.b32 r0, 0;"
    body += "".join(f"mov.u32 r1, {at}; mov.u32 r2, {size}; mad.lo.u32 r0, r0, r2, r1;" for at, size in names)
    out = cupy.empty(24 * 105, np.int32)
    kernel = load(body + "mad.wide.u32 d0, r0, 4, b; st.global.u32 [d0], r0;")
    kernel((2, 3, 4), (5, 7, 3), (0, out.data.ptr))
    np.testing.assert_array_equal(out.get(), np.arange(out.size))


def test_a_tensor_core_adds_a_product():
    A, B, C = (np.random.default_rng(0).integers(-9, 9, shape) + 0.0 for shape in ((8, 4), (4, 8), (8, 8)))
    body = """
        mad.wide.u32 d0, thread, 8, a; ld.global.f64 d1, [d0]; ld.global.f64 d2, [d0+256];
        mad.wide.u32 d0, thread, 16, b; ld.global.v2.f64 {d3, d4}, [d0];
        mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {d3, d4}, {d1}, {d2}, {d3, d4};
        st.global.v2.f64 [d0], {d3, d4};
    """
    np.testing.assert_array_equal(run(body, a=np.concatenate([A, B.T]), b=C), A @ B + C)


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, x: xp.sin(x * 1e9),  # calls a function, which has a table and local memory
        lambda xp, x: xp.concatenate([x, x.T.copy().T])[xp.asarray([7, 0, 60])],
        lambda xp, x: x.argmax(0) + (x > 0).sum(),
        lambda xp, x: x[:, ::2] @ x[:35, :9] + (x.T.astype("f") @ x.astype("f"))[:50, :9],
        lambda xp, x: x.reshape(5, 10, 70) @ x.reshape(5, 70, 10),
    ],
)
def test_cupy_agrees_with_numpy(cupy, formula):
    x = np.random.default_rng(0).normal(size=(50, 70))
    np.testing.assert_allclose(formula(cupy, cupy.asarray(x)).get(), formula(np, x), atol=1e-4)
