"""The traced vector type and its elementary functions, against mpmath and NumPy."""

import ctypes
import itertools
import operator
import os
import platform
import re
import subprocess
import sys
from functools import cache

import llvmlite.binding as llvm
import mpmath
import numba
import numpy as np
import pytest
import scipy.special
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from batchnlp.kernels.cpu.elementary import FUNCTIONS
from batchnlp.kernels.cpu.vector import Mask, Vector, splat

EXACT = ["sqrt", "floor", "ceil", "absolute", "minimum", "maximum", "fmod"]
APPROXIMATE = sorted(set(FUNCTIONS) - {*EXACT, "where"})
BINARY = {"arctan2", "power", "minimum", "maximum", "fmod"}

both_precisions = pytest.mark.parametrize("dtype", [np.float64, np.float32])
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86-64 processor")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Kernel:
    """`body`, a function of Vectors, compiled by Numba's code generator into a loop over arrays."""

    serial_numbers = itertools.count()

    @global_compiler_lock
    def __init__(self, body, arity, dtype, width=8):
        self.dtype, self.width = dtype, width
        kind = ir.VectorType(ir.DoubleType() if dtype is np.float64 else ir.FloatType(), width)
        self.library = cpu_target.target_context.codegen().create_library("test")
        module = self.library.create_ir_module("test")
        signature = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] + [kind.as_pointer()] * (arity + 1))
        name = f"kernel{next(self.serial_numbers)}"
        function = ir.Function(module, signature, name)
        builder = ir.IRBuilder(function.append_basic_block())
        count, *arrays = function.args
        with cgutils.for_range(builder, count) as loop:
            out, *inputs = (builder.gep(array, [loop.index]) for array in arrays)
            result = body(*(Vector(builder, builder.load(address, align=1)) for address in inputs))
            builder.store(result.value, out, align=1)
        builder.ret_void()
        self.traced = str(function)
        self.library.add_ir_module(module)
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (arity + 1))
        self.run = prototype(self.library.get_pointer_to_function(name))

    def __call__(self, *arrays):
        size = len(arrays[0])
        padded = [np.pad(np.asarray(array, self.dtype), (0, -size % self.width)) for array in arrays]
        out = np.empty_like(padded[0])
        self.run(out.size // self.width, *(array.ctypes.data for array in (out, *padded)))
        return out[:size]


@cache
def compiled(name, dtype, width=8):
    return Kernel(FUNCTIONS[name], 1 + (name in BINARY), dtype, width)


def numpy_function(name):
    return scipy.special.erf if name == "erf" else getattr(np, name)


def ulp_errors(name, dtype, *arguments):
    """Return each error in last places of the true value; at zeros, ∞ and NaN, of NumPy's value."""
    arguments = [np.asarray(array, dtype) for array in arguments]
    got = compiled(name, dtype)(*arguments)
    wide = [array.astype(np.float64) for array in arguments]
    rough = numpy_function(name)(*wide)
    expected = rough.astype(dtype)
    numbers = np.array([expected, rough, *wide])
    regular = (np.isfinite(numbers) & (numbers != 0)).all(axis=0) & np.isfinite(got)  # mpmath has no −0
    last_place = np.spacing(np.nextafter(np.abs(expected), dtype(0))).astype(np.float64)
    errors = np.abs(got - np.where(regular, rough, expected)) / last_place
    if dtype is np.float64:  # for float32, NumPy's float64 is already 29 bits better
        function = getattr(mpmath, name.replace("arc", "a"))
        with mpmath.workprec(100):
            for i in np.flatnonzero(regular):
                true = function(*(mpmath.mpf(float(array[i])) for array in wide))
                errors[i] = abs(true - float(got[i])) / float(last_place[i])
    errors[(got == expected) & ~regular | np.isnan(got) & np.isnan(expected)] = 0
    errors[(np.signbit(got) != np.signbit(expected)) & ~np.isnan(expected) | np.isnan(errors)] = np.inf
    return errors


def assert_accurate(name, dtype, *arguments):
    errors = ulp_errors(name, dtype, *arguments)
    worst = errors.argmax()
    assert errors[worst] <= 4, f"{name}{tuple(array[worst] for array in arguments)}: {errors[worst]} ulp"


def assert_identical(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(expected) | np.isnan(expected))


def special_values(dtype):
    info = np.finfo(dtype)
    tiny = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.smallest_normal, info.eps]
    ordinary = [0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 2.5, 3, 1000]
    huge = [1 / info.eps - 0.5, 1 / info.eps + 1, 2 / info.eps, info.max, np.inf, np.nan]
    values = np.array(tiny + ordinary + huge, dtype)
    return np.concatenate([values, -values])


def special_arguments(arity, dtype):
    return [grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * arity)]


def samples(dtype, count, rng):
    """Return `count` numbers from each of several families that together cover the whole range."""
    info = np.finfo(dtype)
    families = [
        np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp, count)),
        np.exp2(rng.uniform(-info.nmant - 5, info.nmant + 5, count)),
        rng.uniform(0, 1, count),
        rng.uniform(0, 7, count),
        rng.uniform(0, info.maxexp, count),
        1 + rng.choice([-1, 1], count) * np.exp2(rng.uniform(-info.nmant, 0, count)),
    ]
    return (rng.permutation(np.concatenate(families)) * rng.choice([-1, 1], 6 * count)).astype(dtype)


def sample_count(dtype):
    return 400 if dtype is np.float64 else 20_000


def with_neighbours(values):
    return np.concatenate([np.nextafter(values, -np.inf), values, np.nextafter(values, np.inf)])


@both_precisions
@pytest.mark.parametrize("name", APPROXIMATE)
def test_accuracy_over_the_whole_range(name, dtype):
    rng = np.random.default_rng(0)
    arguments = [samples(dtype, sample_count(dtype), rng) for _ in range(1 + (name in BINARY))]
    assert_accurate(name, dtype, *arguments)


@both_precisions
@pytest.mark.parametrize("name", APPROXIMATE)
def test_accuracy_at_special_values(name, dtype):
    assert_accurate(name, dtype, *special_arguments(1 + (name in BINARY), dtype))


@both_precisions
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_accuracy_near_multiples_of_half_pi(name, dtype):
    info, angles = np.finfo(dtype), []
    with mpmath.workprec(1300):
        for exponent in [*range(1, 60), *range(60, info.maxexp + 1, 1 if dtype is np.float32 else 4)]:
            # The continued fraction's denominators give the floats of this binade that come closest.
            last_place = mpmath.ldexp(1, exponent - info.nmant - 1)
            rest, previous, significand = mpmath.frac(last_place / (mpmath.pi / 2)), 0, 1
            while significand < 2 ** (info.nmant + 1):
                closest, quotient, rest = significand, int(1 / rest), mpmath.frac(1 / rest)
                previous, significand = significand, quotient * significand + previous
            angles.append(float(closest * last_place))
    angles = with_neighbours(np.concatenate([angles, np.arange(1, 100) * np.pi / 4]).astype(dtype))
    assert_accurate(name, dtype, np.concatenate([angles, -angles]))


@both_precisions
@pytest.mark.parametrize("name", ["exp", "expm1", "sinh", "cosh"])
def test_accuracy_near_overflow_and_underflow(name, dtype):
    info = np.finfo(dtype)
    edges = np.array([info.maxexp, info.maxexp + 1, info.minexp, info.minexp - info.nmant]) * np.log(2)
    x = with_neighbours((edges[:, None] + np.linspace(-2, 2, 41)).ravel().astype(dtype))
    assert_accurate(name, dtype, np.concatenate([x, -x]))


def hard_powers(dtype, count, rng):
    """Return bases and exponents whose powers span the whole range, and crowd at both of its ends."""
    info = np.finfo(dtype)
    x = np.abs(samples(dtype, count, rng))
    x[::2] = rng.uniform(0.68, 1.45, x.size // 2)  # here the logarithm's relative error is largest
    targets = [
        rng.uniform(info.minexp, info.maxexp, x.size),
        rng.uniform(-2, 1, x.size) + info.maxexp,
        rng.uniform(-info.nmant - 3, 3, x.size) + info.minexp,
    ]
    return x, np.choose(rng.integers(3, size=x.size), targets) / np.log2(x.astype(np.float64))


@both_precisions
def test_accuracy_of_extreme_powers_and_negative_bases(dtype):
    x, y = hard_powers(dtype, sample_count(dtype), np.random.default_rng(1))
    assert_accurate("power", dtype, x, y)
    assert_accurate("power", dtype, -x, np.round(y))


@both_precisions
def test_identities_that_hold_exactly(dtype):
    for name, x, expected in [("exp", 0, 1), ("cos", 0, 1), ("cosh", 0, 1), ("tanh", 30, 1), ("erf", 7, 1)]:
        assert compiled(name, dtype)([x]) == expected
    exponents = np.arange(-140, 128)
    assert_identical(
        compiled("power", dtype)(np.full(exponents.size, 2), exponents), np.ldexp(dtype(1), exponents)
    )


@both_precisions
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_functions_never_exceed_one(name, dtype):
    x = np.concatenate([np.linspace(0, 25, 100_000), np.pi / 2 * np.arange(1000)])
    assert np.abs(compiled(name, dtype)(x)).max() == 1


@both_precisions
@pytest.mark.parametrize("name", EXACT)
def test_exact_functions_match_numpy(name, dtype):
    arguments = special_arguments(1 + (name in BINARY), dtype)
    # NumPy leaves open which of two zeros is the minimum.
    check = np.testing.assert_array_equal if name in BINARY else assert_identical
    check(compiled(name, dtype)(*arguments), numpy_function(name)(*arguments))


@both_precisions
def test_fmod_is_exact_over_the_whole_range_and_beside_multiples(dtype):
    rng = np.random.default_rng(4)
    a, b = samples(dtype, 2000, rng), samples(dtype, 2000, rng)
    multiples = with_neighbours(b * rng.integers(1, 10**6, b.size).astype(dtype))
    a, b = np.append(a, multiples), np.tile(b, 4)
    assert_identical(compiled("fmod", dtype, 1)(a, b), np.fmod(a, b))  # one lane, so that each path is taken


@both_precisions
@pytest.mark.parametrize(
    "expression",
    [
        operator.add,
        operator.sub,
        operator.mul,
        operator.truediv,
        lambda a, b: (0.1 - a) / (b - 3) + 1,
        lambda a, b: 0.1 * (2 + -a) * (3 / abs(b)) / 7 * 1e300,
    ],
)
def test_arithmetic_matches_numpy(expression, dtype):
    a, b = special_arguments(2, dtype)
    assert_identical(Kernel(expression, 2, dtype)(a, b), expression(a, b))


@both_precisions
@pytest.mark.parametrize(
    "condition",
    [
        *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
        lambda a, b: ~(a < b) & (np.float32(1) <= a) | (b == 2),
    ],
)
def test_comparisons_match_numpy(condition, dtype):
    a, b = special_arguments(2, dtype)
    kernel = Kernel(
        lambda a, b: FUNCTIONS["where"](condition(a, b), a.constant(-0.0), a.constant(0.0)), 2, dtype
    )
    np.testing.assert_array_equal(np.signbit(kernel(a, b)), condition(a, b))


def test_a_traced_value_has_no_truth_value():
    with pytest.raises(TypeError, match="Mask has no truth value"):
        bool(Mask(None, None))


def test_tracing_inside_a_numba_intrinsic():
    @intrinsic
    def identity(typing_context, angle):
        def trace(context, builder, signature, arguments):
            x = splat(builder, arguments[0], 4)
            result = FUNCTIONS["sin"](x) * FUNCTIONS["cos"](x) * 2
            return builder.extract_element(result.value, ir.IntType(32)(3))

        return angle(angle), trace

    double_angle_sine = numba.cfunc("float64(float64)")(lambda x: identity(x)).ctypes
    for x in (0.3, 1e200):
        assert double_angle_sine(x) == pytest.approx(np.sin(2 * x), rel=1e-14)


@both_precisions
@pytest.mark.parametrize("name", ["sin", "power"])
def test_a_lane_depends_on_neither_neighbours_nor_width(name, dtype):
    rng = np.random.default_rng(2)
    arguments = [
        np.append(samples(dtype, 200, rng), special_values(dtype)) for _ in range(1 + (name in BINARY))
    ]
    alone = compiled(name, dtype, 1)(*arguments)
    order = rng.permutation(alone.size)
    for width in (2, 4, 8, 16):
        assert_identical(compiled(name, dtype, width)(*(array[order] for array in arguments)), alone[order])


@both_precisions
def test_a_product_is_rounded_before_a_function_sees_it(dtype):
    x = np.random.default_rng(3).uniform(0, 100, 500).astype(dtype)
    for name in ("sin", "log1p"):
        kernel = Kernel(lambda x, name=name: FUNCTIONS[name](x * 0.1), 1, dtype)
        assert_identical(kernel(x), compiled(name, dtype)(x * 0.1))


def test_sine_and_cosine_share_one_reduction():
    both = Kernel(lambda x: FUNCTIONS["sin"](x) + FUNCTIONS["cos"](x), 1, np.float64)
    assert both.traced.count("llvm.fma.") == compiled("sin", np.float64).traced.count("llvm.fma.") == 3


@on_x86
@both_precisions
@pytest.mark.parametrize("name", APPROXIMATE)
def test_the_fast_path_is_vector_code_without_calls(name, dtype):
    if "+fma" not in cpu_target.target_context.codegen().magic_tuple()[2].split(","):
        pytest.skip("without fused multiply-add, exact products and floor are library calls")
    library = compiled(name, dtype).library
    kernel = re.search(r"kernel\d+:.*?(?=reduce_huge\S+:|\Z)", library.get_asm_str(), re.DOTALL)[0]
    assert len(re.findall(r"\bcall", kernel)) == (name in ("sin", "cos", "tan"))  # the one for huge angles
    assert set(re.findall(r"\bv(?:fn?m|add|sub|mul|div)\w*?([sp][sd])\b", kernel)) == {
        "pd" if dtype is np.float64 else "ps"
    }


@on_x86
@pytest.mark.parametrize(
    ("processor", "features"),
    [("haswell", "+avx,+avx2,+fma"), ("x86-64", "")],
)
def test_on_an_older_processor(processor, features):
    if not all(llvm.get_host_cpu_features()[feature] for feature in re.findall(r"\w+", features)):
        pytest.skip(f"this processor cannot run code for {processor}")
    environment = {**os.environ, "NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-pno:cacheprovider",
        __file__,
        "-k",
        "not older_processor",
    ]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr
