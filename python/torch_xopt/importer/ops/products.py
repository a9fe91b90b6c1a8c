"""Matrix products."""

import torch

from ..builder import Builder, Scalar, UnsupportedError, Value
from ..lowering import aten, lowers


def _multiply(b: Builder, lhs: Value, rhs: Value, dtype: torch.dtype) -> Value:
    if lhs.dtype not in (torch.float32, torch.float16, torch.bfloat16) or lhs.dtype != rhs.dtype:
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
