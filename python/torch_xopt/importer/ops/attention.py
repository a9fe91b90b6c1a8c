"""Attention: PyTorch's fused forms, and `torch.ops.xopt.unified_attention`."""

import functools
import math
from typing import Any

import torch

from ... import _torch
from ..._torch import specialize
from ...library import MAX_HEAD_SIZE
from ..builder import Builder, UnsupportedError, Value, join_names, join_types, spell_float
from ..lowering import aten, lowers

# From about here on, cuDNN's wgmma kernels are twice as fast as those on mma.sync.
_CUDNN_QUERIES = 1024


def _hide_later_keys(b: Builder, bias: Value, *, aligns_last: bool) -> Value:
    sizes = bias.sizes
    last_seen = b.iota(sizes, [0, 0, 1], sizes[3] - sizes[2] if aligns_last else 0)
    is_later = b.compare("arith.cmpi sgt", b.iota(sizes, [0, 0, 0, 1]), last_seen)
    return b.select(is_later, b.constant(-math.inf, bias.dtype, sizes), bias)


def _attention(
    op: _torch.OpOverload, b: Builder, out: Any, *args: Any, **kwargs: Any
) -> list[Value]:
    named = _torch.bind(op, args, kwargs)
    query, key, value = args[:3]
    bias = named.get("attn_mask") or named.get("attn_bias")
    if len(query.sizes) != 4:
        raise UnsupportedError("the attention kernel takes tensors of rank 4")
    if query.dtype == torch.float64 or (bias and bias.dtype == torch.float64):
        raise UnsupportedError("the attention kernel takes no torch.float64")
    # These add guards: a model's heads do not vary.
    batch, _, queries, _ = query.sizes
    heads, kv_heads, keys = specialize(query.sizes[1]), specialize(key.sizes[1]), key.sizes[2]
    head_size, value_size = specialize(query.sizes[3]), specialize(value.sizes[3])
    if max(head_size, value_size) > MAX_HEAD_SIZE:
        raise UnsupportedError(f"the attention kernel takes head sizes of up to {MAX_HEAD_SIZE}")
    if key.sizes[1:3] != value.sizes[1:3] or min(kv_heads, head_size, value_size) == 0:
        raise UnsupportedError("the attention kernel takes a value for each key")
    if named.get("dropout_p"):
        raise UnsupportedError("the attention kernel has no dropout")
    if bias and not bias.dtype.is_floating_point:
        raise UnsupportedError("the attention kernel takes a mask of floats")
    is_cudnn = op is aten._scaled_dot_product_cudnn_attention.default
    if is_cudnn and not bias and queries >= _CUDNN_QUERIES:
        raise UnsupportedError("cuDNN is faster on a long prompt without a mask")

    sizes = [batch, heads, queries, keys]
    bias = bias and b.expand(bias, sizes)
    if named.get("is_causal"):
        bias = _hide_later_keys(
            b,
            bias or b.constant(0, torch.float32, sizes),
            aligns_last=op is aten._scaled_dot_product_flash_attention.default,
        )
    key = b.expand(key, [batch, kv_heads, keys, head_size])
    value = b.expand(value, [batch, kv_heads, keys, value_size])
    scale = head_size**-0.5 if named.get("scale") is None else named["scale"]
    result = b.declare(query.dtype, [batch, heads, queries, value_size])
    b.write(
        f"{result.name} = xopt.attention safe {join_names([query, key, value])}"
        + (f" bias({bias.name} : {bias.type})" if bias else "")
        + f" scale {spell_float(scale, torch.float32)} : {join_types([query, key, value])}"
    )
    return [result]


for _op in (
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
):
    lowers(_op)(functools.partial(_attention, _op))


@lowers(torch.ops.xopt.unified_attention.default)
def _unified_attention(b: Builder, out: torch.Tensor, *args: Any) -> Value:
    query, key, value, *caches, slots, table, starts, lengths, scale, window, softcap = args
    # The op's fake has checked the sizes. Here, those that are equal get one name.
    tokens, requests = query.sizes[0], table.sizes[0]
    heads, kv_heads, head_size = (
        specialize(query.sizes[1]),
        specialize(key.sizes[1]),
        specialize(query.sizes[2]),
    )
    query = b.reshape(query, [tokens, heads, head_size])
    key, value = (b.reshape(x, [tokens, kv_heads, head_size]) for x in (key, value))
    slots, lengths = b.reshape(slots, [tokens]), b.reshape(lengths, [requests])
    starts = b.reshape(starts, [requests + 1])
    has_cache = math.prod(caches[0].sizes) != 0
    if has_cache:
        sizes = [caches[0].sizes[0], specialize(caches[0].sizes[1]), kv_heads, head_size]
        old = [b.reshape(cache, sizes) for cache in caches]
    else:
        old = [b.emit(query.dtype, [0], "xopt.empty :")] * 2

    results = [b.declare(x.dtype, x.sizes) for x in (query, *old)]
    numbers = {"scale": scale, "softcap": softcap}
    b.write(
        f"{join_names(results)} = xopt.unified_attention {join_names([query, key, value])} "
        f"caches({join_names(old)}) slots({slots.name}) pages({table.name}) "
        f"starts({starts.name}) lengths({lengths.name})"
        + "".join(
            f" {name} {spell_float(x, torch.float32)}"
            for name, x in numbers.items()
            if x is not None
        )
        + ("" if window is None else f" window {specialize(window)}")
        + f" : {join_types([query, key, old[0], slots, table, starts, lengths])}"
    )
    if has_cache:
        for cache, new in zip(caches, results[1:], strict=True):
            b.update(cache, new)
    return results[0]
