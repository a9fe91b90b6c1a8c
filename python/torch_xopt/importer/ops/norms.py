"""Softmax, norms and statistics, in the forms that `xopt-recognize` matches."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..builder import Builder, Value, get_compute_type, join_names
from ..lowering import aten, decomposes, describe, lowers, widen

Dims = list[int] | None


def _count(x: Tensor, dims: Dims) -> int:
    return math.prod(x.shape[dim] for dim in dims) if dims and x.ndim else x.numel()


@decomposes(aten.mean)
def _mean(
    x: Tensor, dims: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Tensor:
    x = x.double() if dtype == torch.float64 else widen(x)
    return x.sum(dims, keepdim) / _count(x, dims)


@decomposes(aten.var_mean.correction)
def _var_mean(
    x: Tensor, dims: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    x = widen(x)
    mean = _mean(x, dims, keepdim=True)
    centred = x - mean
    freedom: Any = torch.sym_max(_count(x, dims) - (1 if correction is None else correction), 0)
    return (centred * centred).sum(dims, keepdim) / freedom, mean


@decomposes(aten.std_mean.correction)
def _std_mean(x: Tensor, dims: Dims = None, **options: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _var_mean(x, dims, **options)
    return variance.sqrt(), mean


decomposes(aten.var.correction)(lambda *args, **options: _var_mean(*args, **options)[0])
decomposes(aten.std.correction)(lambda *args, **options: _std_mean(*args, **options)[0])


@decomposes(aten.linalg_vector_norm)
def _vector_norm(
    x: Tensor,
    order: float = 2,
    dims: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    sizes = widen(x.to(dtype or x.dtype)).abs()
    if order == 0:
        return (sizes != 0).sum(dims, keepdim)
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(sizes, dims or [], keepdim)
    return (sizes**order).sum(dims, keepdim) ** (1 / order)


def _find_peak(x: Tensor, dim: int) -> Tensor:
    """A softmax takes an empty dimension, and `amax` does not."""
    return x if x.ndim and x.shape[dim] == 0 else x.amax(dim, keepdim=True)


@lowers(aten._softmax)
def _softmax(b: Builder, out: Tensor, x: Value, dim: int, half_to_float: bool) -> Value:
    def weigh(x: Tensor) -> tuple[Tensor, Tensor]:
        weights = torch.exp(x - _find_peak(x, dim))
        return weights, weights.sum(dim, keepdim=True).expand(x.shape)

    # A row's elements share one reciprocal, since dividing each would outlast loading it.
    operands = describe(b, weigh, b.cast(x, get_compute_type(x.dtype)))
    text = f"arith.divf {join_names(operands)} fastmath<arcp> :"
    return b.emit(operands[0].dtype, x.sizes, text)


@decomposes(aten._safe_softmax)
def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    x = widen(x.to(dtype or x.dtype))
    return x.softmax(dim).masked_fill(_find_peak(x, dim) == -math.inf, 0)


@decomposes(aten._log_softmax)
def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x = widen(x)
    shifted = x - _find_peak(x, dim)
    return shifted - torch.exp(shifted).sum(dim, keepdim=True).log()


def _standardize(x: Tensor, dims: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    x = widen(x)
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    scale = torch.rsqrt((centred * centred).mean(dims, keepdim=True) + eps)
    return centred * scale, mean, scale


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@decomposes(aten.native_layer_norm)
def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, scale = _standardize(x, list(range(-len(shape), 0)), eps)
    return _affine(y, weight, bias), mean, scale


@decomposes(aten.native_group_norm)
def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, scale = _standardize(x.reshape(batch, groups, channels // groups * area), [2], eps)
    weight, bias = (each if each is None else each[:, None] for each in (weight, bias))
    return _affine(y.reshape(batch, channels, area), weight, bias), mean, scale


@decomposes(aten._fused_rms_norm)
def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    x, dims = widen(x), tuple(range(-len(shape), 0))
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    scale = torch.rsqrt((x * x).mean(dims, keepdim=True) + eps)
    return _affine(x * scale, weight, None), scale
