"""Ops that are written in terms of others. Results are rounded to the op's dtype afterwards.

PyTorch's decompositions are used where they compute what eager's kernel does. The rest are in the
forms that `xopt-recognize` matches.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ... import _torch
from ..lowering import aten, decomposes

for _op in (
    aten.addcdiv.default,
    aten.addcmul.default,
    aten.gelu.default,
    aten.leaky_relu.default,
    aten.mv.default,
    aten.softplus.default,
    aten.stack.default,
    aten.tril.default,
    aten.triu.default,
):
    decomposes(_op)(_torch.decomposition_table[_op])

Dims = list[int] | None


@decomposes(aten.reciprocal)
def _reciprocal(x: Tensor) -> Tensor:
    return torch.ones_like(x) / x


@decomposes(aten.sigmoid)
def _sigmoid(x: Tensor) -> Tensor:
    return (torch.exp(-x.float()) + 1).reciprocal()


@decomposes(aten.silu)
def _silu(x: Tensor) -> Tensor:
    x = x.float()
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


@decomposes(aten.mean)
def _mean(
    x: Tensor, dims: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Tensor:
    count = math.prod(x.shape[dim] for dim in dims) if dims and x.ndim else x.numel()
    return x.float().sum(dims, keepdim) / count


@decomposes(aten.any.default, aten.any.dim)
def _any(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return x.bool().sum(dim, keepdim) != 0


@decomposes(aten.all.default, aten.all.dim)
def _all(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return ~_any(~x.bool(), dim, keepdim)


@decomposes(aten.argmax)
def _argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    x = x.flatten() if dim is None or x.ndim == 0 else x.movedim(dim, -1)
    is_greatest = (x == x.amax(-1, keepdim=True)) | x.isnan()
    return (
        torch.arange(x.shape[-1], device=x.device).masked_fill(~is_greatest, x.shape[-1]).amin(-1)
    )


def _find_peak(x: Tensor, dim: int) -> Tensor:
    """A softmax takes an empty dimension, and `amax` does not."""
    return x if x.ndim and x.shape[dim] == 0 else x.amax(dim, keepdim=True)


@decomposes(aten._softmax)
def _softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    x = x.float()
    weights = torch.exp(x - _find_peak(x, dim))
    return weights / weights.sum(dim, keepdim=True)


@decomposes(aten._safe_softmax)
def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(dtype or x.dtype).float()
    return _softmax(x, dim).masked_fill(_find_peak(x, dim) == -math.inf, 0)


@decomposes(aten._log_softmax)
def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x = x.float()
    shifted = x - _find_peak(x, dim)
    return shifted - torch.exp(shifted).sum(dim, keepdim=True).log()


@decomposes(aten.native_layer_norm)
def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    x, dims = x.float(), tuple(range(-len(shape), 0))
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    scale = torch.rsqrt((centred * centred).mean(dims, keepdim=True) + eps)
    y = centred * scale if weight is None else centred * scale * weight
    return y if bias is None else y + bias, mean, scale


@decomposes(aten._fused_rms_norm)
def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    x, dims = x.float(), tuple(range(-len(shape), 0))
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    scale = torch.rsqrt((x * x).mean(dims, keepdim=True) + eps)
    return x * scale if weight is None else x * scale * weight, scale


@decomposes(aten.constant_pad_nd)
def _pad(x: Tensor, amounts: Sequence[int], value: float = 0) -> Tensor:
    for i, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        dim = x.ndim - 1 - i
        x = x.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
        ends = [
            x.new_full([*x.shape[:dim], max(n, 0), *x.shape[dim + 1 :]], value)
            for n in (before, after)
        ]
        x = torch.cat([ends[0], x, ends[1]], dim)
    return x


@decomposes(aten.repeat)
def _repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    sizes = [1] * (len(counts) - x.ndim) + list(x.shape)
    spaced = x.reshape([n for size in sizes for n in (1, size)])
    return spaced.expand([n for pair in zip(counts, sizes, strict=True) for n in pair])
