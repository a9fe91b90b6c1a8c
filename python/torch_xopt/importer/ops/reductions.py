"""Reductions and scans. The dialect has them only along the last dimension."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..builder import Builder, Value, get_compute_type
from ..lowering import aten, lowers
from ..symbols import get_row_major_strides

Dims = int | Sequence[int] | None

_LOW_WORD = 2**32 - 1


def _get_rows(b: Builder, x: Value, dims: Dims) -> Value:
    """A view in which one last dimension stands for `dims`."""
    rank = len(x.sizes)
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    reduced = [dim for dim in range(rank) if dim in listed or dim - rank in listed]
    order = [dim for dim in range(rank) if dim not in reduced] + reduced
    sizes, strides = (
        [of[dim] for dim in order] for of in (x.sizes, get_row_major_strides(x.sizes))
    )
    kept = sizes[: rank - len(reduced)]
    return b.reshape(b.view(x, sizes, strides), [*kept, math.prod(sizes[len(kept) :])])


def _widen(b: Builder, x: Value) -> Value:
    if x.dtype.is_floating_point:
        return b.cast(x, get_compute_type(x.dtype))
    return x if x.dtype == torch.int64 else b.cast(x, torch.int32)


def _reduce_rows(b: Builder, kind: str, rows: Value) -> Value:
    return b.emit(rows.dtype, rows.sizes[:-1], f"xopt.reduce {kind} {rows.name} : {rows.type} to")


def _reduce(
    kind: str, b: Builder, out: torch.Tensor, x: Value, dims: Dims = None, *args: Any, **kwargs: Any
) -> Value:
    return _reduce_rows(b, kind, _get_rows(b, _widen(b, b.cast(x, out.dtype)), dims))


lowers(aten.sum)(functools.partial(_reduce, "sum"))
lowers(aten.prod)(functools.partial(_reduce, "product"))
lowers(aten.amax, aten.max.default)(functools.partial(_reduce, "max"))
lowers(aten.amin, aten.min.default)(functools.partial(_reduce, "min"))


def _get_ranks(b: Builder, kind: str, x: Value) -> Value:
    """Integers whose greatest is where `x` has its extreme. NaN beats all, and zeros are equal."""
    if not x.dtype.is_floating_point:
        return x if kind == "max" else b.apply_number("arith.xori", x, -1)
    zero = b.constant(0, x.dtype, x.sizes)
    x = b.apply("arith.addf" if kind == "max" else "arith.subf", zero, x)
    bits = b.bitcast(x)
    most = torch.iinfo(bits.dtype).max
    signs = b.apply_number("arith.shrsi", bits, 8 * bits.dtype.itemsize - 1)
    ranks = b.apply("arith.xori", bits, b.apply_number("arith.andi", signs, most))
    return b.select(b.compare("arith.cmpf uno", x, x), b.constant(most, bits.dtype, x.sizes), ranks)


def _find_extreme(
    kind: str, b: Builder, out: Any, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value:
    ranks = _get_rows(b, _get_ranks(b, kind, _widen(b, x)), dim)
    *kept, length = sizes = ranks.sizes
    outer = [0] * len(kept)
    if ranks.dtype == torch.int32 and length <= _LOW_WORD:
        # One pass is enough if a rank and its position fit one integer.
        high = b.apply_number("arith.shli", b.cast(ranks, torch.int64), 32)
        keys = b.apply("arith.ori", high, b.iota(sizes, [*outer, -1], _LOW_WORD))
        low = b.apply_number("arith.andi", _reduce_rows(b, "max", keys), _LOW_WORD)
        return b.apply_number("arith.xori", low, _LOW_WORD)
    best = b.expand(b.reshape(_reduce_rows(b, "max", ranks), [*kept, 1]), sizes)
    is_best = b.compare("arith.cmpi eq", ranks, best)
    positions = b.select(
        is_best, b.iota(sizes, [*outer, 1]), b.constant(length, torch.int64, sizes)
    )
    return _reduce_rows(b, "min", positions)


def _reduce_and_find(kind: str, b: Builder, out: Any, *args: Any) -> list[Value]:
    return [_reduce(kind, b, out[0], *args), _find_extreme(kind, b, out[1], *args)]


lowers(aten.argmax)(functools.partial(_find_extreme, "max"))
lowers(aten.argmin)(functools.partial(_find_extreme, "min"))
lowers(aten.max.dim)(functools.partial(_reduce_and_find, "max"))
lowers(aten.min.dim)(functools.partial(_reduce_and_find, "min"))


def _scan(kind: str, b: Builder, out: torch.Tensor, x: Value, dim: int, **dtype: Any) -> Value:
    rows = _get_rows(b, _widen(b, b.cast(x, out.dtype)), dim)
    totals = b.cast(b.apply(f"xopt.scan {kind}", rows), out.dtype)
    *strides, last = get_row_major_strides(rows.sizes)
    strides.insert(dim % len(rows.sizes), last)
    return b.view(totals, x.sizes, strides)


lowers(aten.cumsum.default)(functools.partial(_scan, "sum"))
lowers(aten.cumprod.default)(functools.partial(_scan, "product"))
