"""Ops that are written in terms of others, where PyTorch's decomposition would not do.

It may round otherwise than eager's kernel, need ops that xopt lacks, or store what could be fused.
Results are rounded to the op's dtype and given its sizes afterwards.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..lowering import aten, decomposes, widen


@decomposes(aten.reciprocal)
def _reciprocal(x: Tensor) -> Tensor:
    return torch.ones_like(x) / x


@decomposes(aten.sigmoid)
def _sigmoid(x: Tensor) -> Tensor:
    return (torch.exp(-widen(x)) + 1).reciprocal()


@decomposes(aten.silu)
def _silu(x: Tensor) -> Tensor:
    x = widen(x)
    return x / (torch.exp(-x) + 1)


@decomposes(aten.relu)
def _relu(x: Tensor) -> Tensor:
    return x.clamp_min(0)


@decomposes(aten.clamp)
def _clamp(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else x.clamp_min(low)
    return x if high is None else x.clamp_max(high)


@decomposes(aten.isnan)
def _isnan(x: Tensor) -> Tensor:
    return x != x


@decomposes(aten.sign, aten.sgn)
def _sign(x: Tensor) -> Tensor:
    return (x > 0).int() - (x < 0).int()


@decomposes(aten.frac)
def _frac(x: Tensor) -> Tensor:
    return x - x.trunc()


@decomposes(aten.round.decimals)
def _round(x: Tensor, *, decimals: int) -> Tensor:
    # Eager's kernel for a GPU rounds each step to the tensor's type.
    x = x if x.is_cuda else widen(x)
    scale = x.new_full([], 10.0 ** abs(decimals))
    return (x / scale).round() * scale if decimals < 0 else (x * scale).round() / scale


@decomposes(aten.any)
def _any(x: Tensor, dims: int | list[int] | None = None, keepdim: bool = False) -> Tensor:
    if dims == []:
        return x.bool()
    return x.bool().sum(dims, keepdim) != 0


@decomposes(aten.all)
def _all(x: Tensor, dims: int | list[int] | None = None, keepdim: bool = False) -> Tensor:
    return ~_any(~x.bool(), dims, keepdim)


@decomposes(aten.constant_pad_nd)
def _pad(x: Tensor, amounts: Sequence[int], value: float = 0) -> Tensor:
    for i, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        x = _pad_along(x, x.ndim - 1 - i, before, after, value)
    return x


def _pad_along(x: Tensor, dim: int, before: int, after: int, value: float = 0) -> Tensor:
    x = x.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
    ends = [
        x.new_full([*x.shape[:dim], max(n, 0), *x.shape[dim + 1 :]], value) for n in (before, after)
    ]
    return torch.cat([ends[0], x, ends[1]], dim)


@decomposes(aten.repeat)
def _repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    sizes = [1] * (len(counts) - x.ndim) + list(x.shape)
    spaced = x.reshape([n for size in sizes for n in (1, size)])
    return spaced.expand([n for pair in zip(counts, sizes, strict=True) for n in pair])


def _count_along(x: Tensor, dim: int, length: int) -> Tensor:
    """0, 1, 2 and so on, laid along a dimension of `x`."""
    return torch.arange(length, device=x.device).reshape(length, *[1] * (x.ndim - 1 - dim))


@decomposes(aten.slice_backward)
def _slice_backward(
    grad: Tensor, sizes: Sequence[int], dim: int, start: int, end: int, step: int
) -> Tensor:
    dim %= grad.ndim
    if grad.shape[dim] == 0:
        return grad.new_zeros(sizes)
    start = max(start + sizes[dim], 0) if start < 0 else start
    if step != 1:
        spaced = grad.unsqueeze(dim + 1)
        grad = spaced.where(_count_along(spaced, dim + 1, step) == 0, 0).flatten(dim, dim + 1)
    return _pad_along(grad, dim, start, sizes[dim] - start - grad.shape[dim])


@decomposes(aten.select_backward)
def _select_backward(grad: Tensor, sizes: Sequence[int], dim: int, index: int) -> Tensor:
    dim %= len(sizes)
    grad = grad.unsqueeze(dim)
    index = index + sizes[dim] if index < 0 else index
    return grad.where(_count_along(grad, dim, sizes[dim]) == index, 0)


@decomposes(aten.nll_loss_backward, aten.nll_loss2d_backward)
def _nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    dim, is_mean = min(x.ndim - 1, 1), reduction == 1
    target = target.reshape([*x.shape[:dim], 1, *x.shape[dim + 1 :]]).long()
    grad = grad.reshape(target.shape if reduction == 0 else [])
    grad = -(grad / total_weight if is_mean else grad)
    if weight is not None:
        grad = grad * weight.reshape(-1, *[1] * (x.ndim - 1 - dim))
    return grad.where((_count_along(x, dim, x.shape[dim]) == target) & (target != ignore_index), 0)


@decomposes(aten._unsafe_index.Tensor)
def _unsafe_index(*args: Any) -> Any:
    return aten.index.Tensor(*args)
