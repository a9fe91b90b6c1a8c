"""Matrix products and attention."""

import functools
import math
from typing import Any

import torch

from ... import _torch
from ..builder import Builder, Scalar, UnsupportedError, Value, join_names, spell_float
from ..lowering import aten, lowers
from ..symbols import get_static, is_same

# The attention kernel reads the keys once for each query.
_MAX_QUERIES = 16
_MAX_HEAD_SIZE = 256


def _multiply(b: Builder, lhs: Value, rhs: Value, dtype: torch.dtype) -> Value:
    if not lhs.dtype.is_floating_point or lhs.dtype != rhs.dtype:
        raise UnsupportedError(f"xopt does not multiply {lhs.dtype} by {rhs.dtype} matrices")
    rhs = b.reshape(rhs, [*lhs.sizes[:-2], lhs.sizes[-1], rhs.sizes[-1]])
    text = f"xopt.matmul {lhs.name}, {rhs.name} : {lhs.type}, {rhs.type} to"
    return b.emit(dtype, [*lhs.sizes[:-1], rhs.sizes[-1]], text)


@lowers(aten.mm.default, aten.bmm.default)
def _mm(b: Builder, out: torch.Tensor, lhs: Value, rhs: Value) -> Value:
    return _multiply(b, lhs, rhs, out.dtype)


@lowers(aten.addmm.default, aten.baddbmm.default)
def _addmm(
    b: Builder,
    out: torch.Tensor,
    bias: Value,
    lhs: Value,
    rhs: Value,
    beta: Scalar = 1,
    alpha: Scalar = 1,
) -> Value:
    def scale(x: Value, factor: Scalar) -> Value:
        return x if factor == 1 else b.apply("arith.mulf", x, b.constant(factor, x.dtype, x.sizes))

    # Eager rounds once, after it adds the bias.
    product = scale(_multiply(b, lhs, rhs, torch.float32), alpha)
    if beta == 0:
        return product
    return b.apply(
        "arith.addf", product, scale(b.operand(bias, torch.float32, product.sizes), beta)
    )


def _attention(
    op: _torch.OpOverload, b: Builder, out: Any, *args: Any, **kwargs: Any
) -> list[Value]:
    named = _torch.bind(op, args, kwargs)
    query, key, value = args[:3]
    if len(query.sizes) != 4 or (get_static(query.sizes[2]) or math.inf) > _MAX_QUERIES:
        raise UnsupportedError(
            f"the attention kernel takes a fixed count of up to {_MAX_QUERIES} queries"
        )
    # These add guards: a model's heads do not vary, and its keys and values vary together.
    batch, heads, queries, head_size = query.sizes
    heads, kv_heads, head_size, keys = int(heads), int(key.sizes[1]), int(head_size), key.sizes[2]
    if key.sizes != value.sizes or head_size > _MAX_HEAD_SIZE:
        raise UnsupportedError(
            f"the attention kernel takes one head size, of up to {_MAX_HEAD_SIZE}"
        )
    if named.get("dropout_p"):
        raise UnsupportedError("the attention kernel has no dropout")

    sizes = [batch, heads, queries, keys]
    bias = named.get("attn_mask") or named.get("attn_bias")
    if bias and not bias.dtype.is_floating_point:
        raise UnsupportedError("the attention kernel takes a mask of floats")
    bias = bias and b.expand(bias, sizes)
    if named.get("is_causal"):
        if not is_same([queries], [keys]):
            raise UnsupportedError("libraries align this causal mask differently")
        bias = bias or b.constant(0, torch.float32, sizes)
        is_later = b.compare(
            "arith.cmpi sgt", b.iota(sizes, [0, 0, 0, 1]), b.iota(sizes, [0, 0, 1])
        )
        bias = b.select(is_later, b.constant(-math.inf, bias.dtype, sizes), bias)

    key, value = (b.expand(x, [batch, kv_heads, keys, head_size]) for x in (key, value))
    scale = head_size**-0.5 if named.get("scale") is None else named["scale"]
    result = b.declare(query.dtype, query.sizes)
    b.write(
        f"{result.name} = xopt.attention safe {join_names([query, key, value])}"
        + (f" bias({bias.name} : {bias.type})" if bias else "")
        + f" scale {spell_float(scale, torch.float32)} : {query.type}, {key.type}"
    )
    return [result]


for _op in (
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
):
    lowers(_op)(functools.partial(_attention, _op))
