"""Each test compiles many ops as one graph, since compiling is what takes the time."""

import math
import operator

import pytest
import torch
import torch.nn.functional as F

from harness import EXACT

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
ALL = [*FLOATS, *INTEGERS, torch.bool]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def floats(xopt, dtype):
    special = xopt.tensor([0.0, -0.0, 0.5, 1.5, 2.5, -2.5, math.inf, -math.inf, math.nan], dtype)
    return torch.cat([special, xopt.randn(292, dtype=dtype) * 3])


def integers(xopt, dtype):
    info = torch.iinfo(dtype)
    return torch.cat(
        [xopt.tensor([info.min, info.max, 0], dtype), xopt.randint(-99, 99, 298, dtype=dtype)]
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_arithmetic_is_exact(xopt, dtype):
    def f(x, y):
        arithmetic = x + y, x - y, x * y, x / y, x * 0.3, x + 0.3, 0.3 - x, -x, x.abs(), x * y + x
        rounding = x.floor(), x.ceil(), x.trunc(), x.round(), torch.fmod(x, y)
        choices = x.maximum(y), x.minimum(y), x.relu(), x.clamp(-1, 0.7), torch.where(x > y, x, 2.0)
        compared = [op(x, other) for op in COMPARISONS for other in (y, 0.5)]
        return (
            arithmetic,
            rounding,
            choices,
            compared,
            x.isnan(),
            x**2,
            x.masked_fill(y < 0, -math.inf),
        )

    x = floats(xopt, dtype)
    xopt.check(f, x, x[torch.randperm(len(x))], **EXACT)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions(xopt, dtype):
    names = [
        "cos",
        "sin",
        "erf",
        "exp",
        "exp2",
        "expm1",
        "log",
        "log1p",
        "log2",
        "rsqrt",
        "sqrt",
        "tanh",
        "sigmoid",
        "reciprocal",
    ]

    def f(x, y):
        activations = (
            F.silu(x),
            F.gelu(y),
            F.gelu(y, approximate="tanh"),
            F.softplus(x),
            F.leaky_relu(x),
        )
        powers = y**3, y.abs() ** 0.5, y.abs() ** -0.5, y.abs() ** 1.7, 2**y, y.abs() ** y
        mixed = (
            torch.addcmul(x, y, y, value=2),
            torch.addcdiv(x, y, y),
            x.add(y, alpha=2),
            x % y,
            x / 3,
        )
        return [getattr(x, name)() for name in names], activations, powers, mixed

    xopt.check(f, floats(xopt, dtype), xopt.randn(301, dtype=dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_like_eager(xopt, dtype):
    def f(x, y):
        arithmetic = x + y, x - y, x * y, -x, x.abs(), x**2, x + 3, x.add(y, alpha=3), x.maximum(y)
        division = x // y, x % y, torch.fmod(x, y), torch.div(x, y, rounding_mode="trunc"), x / y
        bits = x & y, x | 5, x ^ y, ~x, x.logical_not(), x.logical_and(y), torch.where(x > y, x, y)
        return arithmetic, division, bits, [op(x, y) for op in COMPARISONS], x.clamp(2, 9), x * 0.5

    y = integers(xopt, dtype).flip(0)
    xopt.check(f, integers(xopt, dtype), y.masked_fill((y == 0) | (y + 1 == 0), 7), **EXACT)


def test_booleans(xopt):
    def f(x, y):
        return (
            x + y,
            x * y,
            x & y,
            x | y,
            x ^ y,
            ~x,
            x.maximum(y),
            x + 1,
            [op(x, y) for op in COMPARISONS],
        )

    xopt.check(f, xopt.randn(300) > 0, xopt.randn(300) > 0, **EXACT)


@pytest.mark.parametrize("source", ALL)
def test_casts_and_promotion(xopt, source):
    def f(x, others):
        return [x.to(dtype) for dtype in ALL], [x * y for y in others], [x < y for y in others]

    x = (xopt.randn(40).abs() * 30).to(source)
    xopt.check(f, x, [(xopt.randn(40).abs() * 9).to(dtype) for dtype in ALL], **EXACT)


def test_a_rounding_survives_fusion(xopt):
    x = xopt.tensor([1 + 2**-9] * 512)
    compiled = torch.compile(lambda x: x.bfloat16().float() - 1, backend="xopt")
    assert compiled(x).eq(0).all()
    assert xopt.ran[0].launches == 1


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_division_rounds_down_and_never_traps(xopt, dtype):
    least = torch.iinfo(dtype).min
    compiled = torch.compile(lambda x, y: (x // y, x % y), backend="xopt")
    quotient, rest = compiled(xopt.tensor([-1, least], dtype), xopt.tensor([16, -1], dtype))
    assert (quotient.tolist(), rest.tolist()) == ([-1, least], [15, 0])
    assert not xopt.ran[0].fallbacks


def test_division_by_zero_is_an_error(xopt, emulator_only):
    with pytest.raises(RuntimeError, match=r"integer division by zero at .*test_pointwise.py:\d+"):
        torch.compile(lambda x, y: x // y, backend="xopt")(xopt.tensor([1, 2]), xopt.tensor([1, 0]))


def test_factories(xopt):
    def f(x):
        on = {"device": x.device}
        ranges = (
            torch.arange(5, **on),
            torch.arange(9, -3, -2, **on),
            torch.arange(0.0, 8.0, 2.0, **on),
        )
        filled = (
            torch.full((2, 3), 7, dtype=torch.uint8, **on),
            x.new_ones(3),
            torch.zeros_like(x.t()),
        )
        extreme = torch.full_like(x, torch.finfo(x.dtype).min), torch.full_like(x, math.nan)
        return (
            ranges,
            filled,
            extreme,
            x.clone().fill_(1e-7),
            x + torch.tensor([1.0, 2.0, 3.0], **on),
        )

    xopt.check(f, xopt.randn(2, 3, dtype=torch.bfloat16), **EXACT)


@pytest.mark.parametrize("count", [0, 1, 255, 257, 2048, 5003])
def test_a_chain_is_one_kernel(xopt, count):
    x, y = xopt.randn(count, dtype=torch.bfloat16), xopt.randn(1)
    report = xopt.check(lambda x, y: ((x * 2 + y).relu() - x).half(), x, y, **EXACT)
    assert report.launches == min(count, 1)


@pytest.mark.parametrize("dtype", FLOATS)
def test_more_functions_at_their_edges(xopt, dtype):
    names = """acos acosh asin asinh atan atanh cosh sinh tan erfc erfinv lgamma log10 frac sign
        signbit isinf isposinf nan_to_num deg2rad"""

    def f(x, y):
        pairs = x.atan2(y), x.hypot(y), x.copysign(y), x.fmax(y), x.fmin(y), x.xlogy(y)
        activations = F.elu(x), F.hardtanh(x), F.hardsigmoid(x), x**-1, x**-2, x**0
        return [getattr(x, name)() for name in names.split()], pairs, activations

    x = torch.cat([floats(xopt, dtype), xopt.tensor([1, -1, 1e-6, 0.999], dtype)])
    xopt.check(f, x, x[torch.randperm(len(x))])


@pytest.mark.parametrize("dtype", FLOATS)
def test_steps_and_rounded_quotients_are_exact(xopt, dtype):
    def f(x, y):
        quotients = x // y, x // 0.1, torch.div(x, y, rounding_mode="trunc")
        return quotients, x.nextafter(y), x.round(decimals=1)

    x = floats(xopt, dtype)[:12]
    xopt.check(f, x.repeat(12), x.repeat_interleave(12), **EXACT)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_by_any_count_and_powers(xopt, dtype):
    def f(x, count):
        powers = x**0, x**13, x**count, 2**count, (x % 3 - 1) ** count
        return x << count, x >> count, x << 3, 5 << count, powers, x.sign(), x.signbit()

    xopt.check(f, integers(xopt, dtype), xopt.randint(-3, 70, 301, dtype=dtype), **EXACT)


def test_doubles_keep_their_digits(xopt):
    def f(x):
        sums = x.sum(), x.mean(0), x.cumsum(1), x.softmax(1), F.layer_norm(x, [9]), x.sigmoid()
        rotated = x[:, :8] * 0.1 + torch.cat([-x[:, 4:8], x[:, :4]], 1) * 0.3
        return (
            sums,
            rotated,
            x / 3 + 1e-300,
            x.long().double(),
            torch.arange(0, 1, 0.1, dtype=x.dtype, device=x.device),
        )

    xopt.check(f, xopt.randn(5, 9).double(), rtol=1e-13, atol=1e-14)


def test_the_ops_of_an_optimizer(xopt):
    def f(x, y, z):
        return x.lerp(y, 0.1), x.lerp(y, 0.9), x.clone().addcdiv_(y, z, value=z[0].exp())

    xopt.check(f, xopt.randn(70), xopt.randn(70), xopt.randn(70))
