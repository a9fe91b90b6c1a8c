"""Ops that make a tensor from sizes and numbers."""

import functools
from typing import Any

import torch

from ..builder import Builder, Scalar, UnsupportedError, Value
from ..lowering import aten, lowers


def _filled(value: Scalar, b: Builder, out: torch.Tensor, *args: Any, **kwargs: Any) -> Value:
    return b.constant(value, out.dtype, out.shape)


lowers(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero)(functools.partial(_filled, 0))
lowers(aten.ones, aten.ones_like, aten.new_ones)(functools.partial(_filled, 1))


@lowers(aten.full, aten.full_like, aten.new_full, aten.scalar_tensor)
def _full(b: Builder, out: torch.Tensor, *args: Any, **kwargs: Any) -> Value:
    return _filled(args[-1], b, out)


@lowers(
    aten.empty,
    aten.empty_like,
    aten.empty_permuted,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
)
def _empty(b: Builder, out: torch.Tensor, *args: Any, **kwargs: Any) -> Value:
    return b.emit(out.dtype, out.shape, "xopt.empty :")


@lowers(aten.arange)
def _arange(b: Builder, out: torch.Tensor, *bounds: Any, **kwargs: Any) -> Value:
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    if all(not isinstance(x, float) or (x.is_integer() and abs(x) < 2**53) for x in (start, step)):
        start, step = (int(x) if isinstance(x, float) else x for x in (start, step))
        return b.iota(out.shape, [step], start)
    if not out.dtype.is_floating_point:
        raise UnsupportedError("it counts in integers from bounds that are none")
    steps = b.apply_number("arith.mulf", b.cast(b.iota(out.shape, [1]), torch.float64), step)
    return b.apply_number("arith.addf", steps, start)
