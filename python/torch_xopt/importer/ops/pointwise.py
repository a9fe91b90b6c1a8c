"""Elementwise ops. Kernels compute each op on 16-bit floats in f32 and round, as eager does."""

import functools
from typing import Any

import torch

from ..builder import (
    Builder,
    Scalar,
    UnsupportedError,
    Value,
    get_compute_type,
    join_names,
    join_types,
)
from ..lowering import aten, describe, lowers, lowers_signature

Operand = Value | Scalar
Fake = torch.Tensor


def _get_arithmetic_type(dtype: torch.dtype) -> torch.dtype:
    """`arith` has no unsigned or boolean arithmetic, so those are widened."""
    return torch.int32 if dtype in (torch.bool, torch.uint8) else dtype


def _promote(b: Builder, out: Fake, dtype: torch.dtype, *operands: Operand) -> list[Value]:
    wide = _get_arithmetic_type(dtype)
    return [b.cast(b.operand(x, dtype, out.shape), wide) for x in operands]


def _promote_keeping_scalars(b: Builder, out: Fake, *operands: Operand) -> list[Value]:
    """Eager does not round a Python number to 16 bits before it multiplies by it."""
    if not out.dtype.is_floating_point or all(isinstance(x, Value) for x in operands):
        return _promote(b, out, out.dtype, *operands)
    rounded = [b.cast(x, out.dtype) if isinstance(x, Value) else x for x in operands]
    return [b.operand(x, get_compute_type(out.dtype), out.shape) for x in rounded]


def _arith(b: Builder, for_floats: str, for_integers: str, *operands: Value) -> Value:
    name = for_floats if operands[0].dtype.is_floating_point else for_integers
    return b.apply(f"arith.{name}", *operands)


def _add(name: str, b: Builder, out: Fake, x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    if isinstance(alpha, torch.SymInt) or alpha != 1:
        lhs, rhs, factor = _promote_keeping_scalars(b, out, x, y, alpha)
        rhs = _arith(b, "mulf", "muli", rhs, factor)
    elif b.device.type == "cpu":
        # Here alone, PyTorch's CPU kernel rounds the number and its CUDA kernel does not.
        lhs, rhs = _promote(b, out, out.dtype, x, y)
    else:
        lhs, rhs = _promote_keeping_scalars(b, out, x, y)
    return _arith(b, f"{name}f", f"{name}i", lhs, rhs)


lowers(aten.add.Tensor, aten.add.Scalar)(functools.partial(_add, "add"))
lowers(aten.sub.Tensor, aten.sub.Scalar)(functools.partial(_add, "sub"))


@lowers(aten.rsub.Tensor, aten.rsub.Scalar)
def _rsub(b: Builder, out: Fake, x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    return _add("sub", b, out, y, x, alpha)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def _mul(b: Builder, out: Fake, x: Operand, y: Operand) -> Value:
    return _arith(b, "mulf", "muli", *_promote_keeping_scalars(b, out, x, y))


# Optimizers use it. Only Inductor defines it, when it is imported.
@lowers_signature(r"prims::fma\(.*")
def _fma(b: Builder, out: Fake, *operands: Operand) -> Value:
    if out.dtype.is_floating_point:
        return b.apply("math.fma", *_promote(b, out, get_compute_type(out.dtype), *operands))
    x, y, z = _promote(b, out, out.dtype, *operands)
    return b.apply("arith.addi", b.apply("arith.muli", x, y), z)


def _promote_for_division(b: Builder, out: Fake, x: Operand, y: Operand) -> list[Value]:
    lhs, rhs = _promote(b, out, out.dtype, x, y)
    if b.device.type == "cuda" and not out.dtype.is_floating_point:
        # There eager gives an unspecified value for a zero divisor, and no error.
        rhs = b.select(b.cast(rhs, torch.bool), rhs, b.constant(1, rhs.dtype, rhs.sizes))
    return [lhs, rhs]


def _compare(b: Builder, for_floats: str, for_integers: str, lhs: Value, rhs: Value) -> Value:
    is_float = lhs.dtype.is_floating_point
    return b.compare(
        f"arith.cmpf {for_floats}" if is_float else f"arith.cmpi {for_integers}", lhs, rhs
    )


def _has_wrong_sign(b: Builder, rest: Value, divisor: Value) -> Value:
    """Where a division that truncates differs from one that rounds down."""
    zero = b.constant(0, rest.dtype, rest.sizes)
    signs = [_compare(b, "olt", "slt", x, zero) for x in (rest, divisor)]
    return b.apply("arith.andi", b.apply("arith.xori", *signs), b.cast(rest, torch.bool))


def _divide_down(x: Fake, y: Fake) -> Fake:
    """Python's `//`. The floor of `x / y` would be one too high where that rounds up."""
    rest = torch.fmod(x, y)
    quotient = (x - rest) / y
    quotient = torch.where((rest != 0) & ((y < 0) != (rest < 0)), quotient - 1, quotient)
    floor = quotient.floor()
    floor = torch.where(quotient - floor > 0.5, floor + 1, floor)
    return torch.where(y == 0, x / y, floor.where(quotient != 0, quotient.copysign(x / y)))


@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def _div(b: Builder, out: Fake, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return b.apply("arith.divf", *_promote_keeping_scalars(b, out, x, y))
    if out.dtype.is_floating_point:
        divide = _divide_down if rounding_mode == "floor" else lambda x, y: (x / y).trunc()
        rounded: Value = describe(b, divide, *_promote_keeping_scalars(b, out, x, y))
        return rounded
    lhs, rhs = _promote_for_division(b, out, x, y)
    quotient = b.apply("arith.divsi", lhs, rhs)
    if rounding_mode == "trunc":
        return quotient
    excess = _has_wrong_sign(b, b.apply("arith.remsi", lhs, rhs), rhs)
    return b.apply("arith.subi", quotient, b.cast(excess, quotient.dtype))


lowers(aten.floor_divide)(functools.partial(_div, rounding_mode="floor"))


@lowers(aten.fmod.Tensor, aten.fmod.Scalar)
def _fmod(b: Builder, out: Fake, x: Operand, y: Operand) -> Value:
    return _arith(b, "remf", "remsi", *_promote_for_division(b, out, x, y))


@lowers(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(b: Builder, out: Fake, x: Operand, y: Operand) -> Value:
    lhs, rhs = _promote_for_division(b, out, x, y)
    rest = _arith(b, "remf", "remsi", lhs, rhs)
    return b.select(_has_wrong_sign(b, rest, rhs), _arith(b, "addf", "addi", rest, rhs), rest)


@lowers(aten.neg.default)
def _neg(b: Builder, out: Fake, x: Value) -> Value:
    return b.apply("arith.negf", x) if x.dtype.is_floating_point else _add("sub", b, out, 0, x)


@lowers(aten.abs.default)
def _abs(b: Builder, out: Fake, x: Value) -> Value:
    if x.dtype.is_floating_point:
        return b.apply("math.absf", x)
    return x if not x.dtype.is_signed else b.apply("arith.maxsi", x, _neg(b, out, x))


@lowers(aten.maximum.default, aten.clamp_min)
def _maximum(b: Builder, out: Fake, x: Operand, y: Operand) -> Value:
    return _arith(b, "maximumf", "maxsi", *_promote(b, out, out.dtype, x, y))


@lowers(aten.minimum.default, aten.clamp_max)
def _minimum(b: Builder, out: Fake, x: Operand, y: Operand) -> Value:
    return _arith(b, "minimumf", "minsi", *_promote(b, out, out.dtype, x, y))


@lowers(aten.fmax.default)
def _fmax(b: Builder, out: Fake, x: Value, y: Value) -> Value:
    return _arith(b, "maxnumf", "maxsi", *_promote(b, out, out.dtype, x, y))


@lowers(aten.fmin.default)
def _fmin(b: Builder, out: Fake, x: Value, y: Value) -> Value:
    return _arith(b, "minnumf", "minsi", *_promote(b, out, out.dtype, x, y))


def _raise_to(b: Builder, base: Value, exponent: int) -> Value:
    if exponent < 2:
        return base if exponent else b.constant(1, base.dtype, base.sizes)
    root = _raise_to(b, base, exponent // 2)
    square = _arith(b, "mulf", "muli", root, root)
    return _arith(b, "mulf", "muli", square, base) if exponent % 2 else square


@lowers(aten.pow)
def _pow(b: Builder, out: Fake, x: Operand, y: Operand) -> Value:
    if isinstance(x, Value) and isinstance(y, int | float):
        (base,) = _promote(b, out, out.dtype, x)
        if y in (0, 1, 2, 3) or (y > 0 and not out.dtype.is_floating_point):
            return _raise_to(b, base, int(y))
        if y in (-1, -2) and out.dtype.is_floating_point:
            return b.apply("arith.divf", _raise_to(b, base, 0), _raise_to(b, base, int(-y)))
        if y in (0.5, -0.5):
            return b.apply("math.sqrt" if y > 0 else "math.rsqrt", base)
    if out.dtype.is_floating_point:
        return b.apply("math.powf", *_promote(b, out, out.dtype, x, y))
    if not isinstance(y, Value) and y < 0:
        raise UnsupportedError("an integer has no negative power")
    return b.apply("math.ipowi", *_promote(b, out, out.dtype, x, y))


def _math(name: str, b: Builder, out: Fake, x: Value, *others: Operand) -> Value:
    # An integer result means rounding an integer.
    if not out.dtype.is_floating_point:
        return x
    return b.apply(f"math.{name}", *_promote(b, out, out.dtype, x, *others))


def _special(name: str, b: Builder, out: Fake, *operands: Value) -> Value:
    values = _promote(b, out, out.dtype, *operands)
    text = f"xopt.special {name} {join_names(values)} : ({join_types(values)}) ->"
    return b.emit(out.dtype, out.shape, text)


_MATH = """
    acos acosh asin asinh atan atan2 atanh ceil cos cosh erf erfc exp exp2 expm1 floor log log10
    log1p log2 rsqrt sin sinh sqrt tan tanh trunc
"""
for _name in _MATH.split():
    lowers(getattr(aten, _name).default)(functools.partial(_math, _name))
lowers(aten.round.default)(functools.partial(_math, "roundeven"))
lowers(aten.copysign.Tensor, aten.copysign.Scalar)(functools.partial(_math, "copysign"))
for _name in ("erfinv", "hypot", "lgamma"):
    lowers(getattr(aten, _name).default)(functools.partial(_special, _name))


@lowers(aten.signbit.default)
def _signbit(b: Builder, out: Fake, x: Value) -> Value:
    bits = b.bitcast(x) if x.dtype.is_floating_point else b.cast(x, torch.int64)
    return b.compare("arith.cmpi slt", bits, b.constant(0, bits.dtype, bits.sizes))


@lowers(aten.nextafter.default)
def _nextafter(b: Builder, out: Fake, x: Value, y: Value) -> Value:
    def step(x: Fake, y: Fake, bits: Fake, towards: Fake) -> Fake:
        least = (towards & torch.iinfo(bits.dtype).min) + 1
        return least.where(x == 0, torch.where((x < y) == (x > 0), bits + 1, bits - 1))

    x, y = _promote(b, out, out.dtype, x, y)
    moved = b.bitcast(describe(b, step, x, y, b.bitcast(x), b.bitcast(y)), out.dtype)
    moved = b.select(b.compare("arith.cmpf oeq", x, y), y, moved)
    return b.select(b.compare("arith.cmpf uno", x, y), b.apply("arith.addf", x, y), moved)


def _comparison(predicates: tuple[str, str], b: Builder, out: Fake, x: Value, y: Operand) -> Value:
    other = b.make_fake(y) if isinstance(y, Value) else 0 if isinstance(y, torch.SymInt) else y
    return _compare(
        b, *predicates, *_promote(b, out, torch.result_type(b.make_fake(x), other), x, y)
    )


for _op, _predicates in {
    aten.eq: ("oeq", "eq"),
    aten.ne: ("une", "ne"),
    aten.lt: ("olt", "slt"),
    aten.le: ("ole", "sle"),
    aten.gt: ("ogt", "sgt"),
    aten.ge: ("oge", "sge"),
}.items():
    lowers(_op.Tensor, _op.Scalar)(functools.partial(_comparison, _predicates))


def _bitwise(name: str, b: Builder, out: Fake, x: Operand, y: Operand) -> Value:
    dtype = torch.int8 if out.dtype == torch.uint8 else out.dtype
    return b.apply(
        f"arith.{name}i", *[b.cast(b.operand(v, out.dtype, out.shape), dtype) for v in (x, y)]
    )


for _name in ("and", "or", "xor"):
    _ops = getattr(aten, f"bitwise_{_name}"), getattr(aten, f"logical_{_name}")
    lowers(*_ops)(functools.partial(_bitwise, _name))


def _shift(is_left: bool, b: Builder, out: Fake, x: Operand, y: Operand) -> Value:
    """A count that is negative or too large shifts every bit out. LLVM leaves that undefined."""
    value, count = _promote(b, out, out.dtype, x, y)
    last = b.constant(8 * value.dtype.itemsize - 1, value.dtype, value.sizes)
    safe = b.apply("arith.minui", count, last)
    if not is_left:
        return b.apply("arith.shrsi", value, safe)
    zero = b.constant(0, value.dtype, value.sizes)
    return b.select(
        b.compare("arith.cmpi eq", safe, count), b.apply("arith.shli", value, safe), zero
    )


lowers(aten.bitwise_left_shift, aten.__lshift__)(functools.partial(_shift, True))
lowers(aten.bitwise_right_shift, aten.__rshift__)(functools.partial(_shift, False))


@lowers(aten.bitwise_not.default, aten.logical_not.default)
def _not(b: Builder, out: Fake, x: Value) -> Value:
    return _bitwise("xor", b, out, x, 255 if out.dtype == torch.uint8 else -1)


@lowers(aten.where.self)
def _where(b: Builder, out: Fake, condition: Value, x: Operand, y: Operand) -> Value:
    choices = [b.operand(choice, out.dtype, out.shape) for choice in (x, y)]
    return b.select(b.operand(condition, torch.bool, out.shape), *choices)


@lowers(aten.masked_fill)
def _masked_fill(b: Builder, out: Fake, x: Value, mask: Value, value: Operand) -> Value:
    return _where(b, out, mask, value, x)


@lowers(
    aten._to_copy,
    aten.clone,
    aten.lift_fresh_copy,
    aten._conj_physical,
    torch.ops.prims.convert_element_type,
)
def _convert(b: Builder, out: Fake, x: Value, *args: Any, **kwargs: Any) -> Value:
    return b.cast(x, out.dtype)


@lowers(aten.copy.default, aten.fill)
def _copy(b: Builder, out: Fake, old: Value, new: Operand, non_blocking: bool = False) -> Value:
    return b.operand(new, out.dtype, out.shape)
