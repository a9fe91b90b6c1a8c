"""`torch.ops.xopt`: the fused ops of serving engines, with vLLM's schemas and meanings.

Each is written once, in plain PyTorch. That runs in eager, and is what the importer traces. The
exception is `unified_attention`, which runs xopt's kernels in eager too.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., None])

MAX_HEAD_SIZE = 256

_library = torch.library.Library("xopt", "FRAGMENT")


def _define(arguments: str) -> Callable[[Function], Function]:
    def define(function: Function) -> Function:
        name = function.__name__
        _library.define(f"{name}({arguments}) -> ()", tags=[torch.Tag.pt2_compliant_tag])
        _library.impl(name, torch.no_grad()(function), "CompositeExplicitAutograd")
        torch.library.register_fake(f"xopt::{name}", lambda *args, **kwargs: None, lib=_library)
        return function

    return define


def _expect(name: str, tensor: Tensor, sizes: Any) -> None:
    if tuple(tensor.shape) != tuple(sizes):
        raise ValueError(f"expected {name} to have sizes {list(sizes)}, found {list(tensor.shape)}")


def _normalize(x: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    wide = x.float()
    normed = (wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + epsilon)).to(x.dtype)
    if weight is None:
        return normed
    _expect("weight", weight, x.shape[-1:])
    return normed * weight


@_define("Tensor(a!) result, Tensor input, Tensor? weight, float epsilon")
def rms_norm(result: Tensor, input: Tensor, weight: Tensor | None, epsilon: float) -> None:
    _expect("result", result, input.shape)
    result.copy_(_normalize(input, weight, epsilon))


@_define("Tensor(a!) input, Tensor(b!) residual, Tensor? weight, float epsilon")
def fused_add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor | None, epsilon: float
) -> None:
    _expect("residual", residual, input.shape)
    total = input + residual
    normed = _normalize(total, weight, epsilon)
    residual.copy_(total)
    input.copy_(normed)


@_define(
    "Tensor positions, Tensor(a!) query, Tensor(b!)? key, int head_size, "
    "Tensor cos_sin_cache, bool is_neox"
)
def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool,
) -> None:
    # As an `int`, a symbolic size becomes a fixed one.
    width, head_size = int(cos_sin_cache.shape[1]), int(head_size)
    if width % 2 != 0 or width > head_size:
        raise ValueError(
            f"expected cos_sin_cache to have an even width up to {head_size}, found {width}"
        )
    tokens, pair_dim = positions.shape, -2 if is_neox else -1
    pairs = (2, width // 2) if is_neox else (width // 2, 2)
    tables = F.embedding(positions, cos_sin_cache).float().chunk(2, -1)
    cos, sin = (
        x.unsqueeze(pair_dim).expand(*tokens, *pairs).reshape(*tokens, 1, width) for x in tables
    )

    parts = []
    for name, tensor in {"query": query, "key": key}.items():
        if tensor is not None:
            is_flat = tensor.ndim == positions.ndim + 1
            heads = tensor.shape[-1] // head_size if is_flat else tensor.shape[-2]
            _expect(
                name,
                tensor,
                [*tokens, heads * head_size] if is_flat else [*tokens, heads, head_size],
            )
            parts.append(tensor.view(*tokens, heads, head_size)[..., :width])
    for part in parts:
        x = part.float()
        first, second = x.unflatten(-1, pairs).chunk(2, pair_dim)
        part.copy_(x * cos + torch.cat([-second, first], pair_dim).flatten(-2) * sin)


def _gate(activation: Callable[[Tensor], Tensor], result: Tensor, input: Tensor) -> None:
    width = result.shape[-1]
    _expect("input", input, [*result.shape[:-1], 2 * width])
    result.copy_(activation(input[..., :width]) * input[..., width:])


@_define("Tensor(a!) result, Tensor input")
def silu_and_mul(result: Tensor, input: Tensor) -> None:
    _gate(F.silu, result, input)


@_define("Tensor(a!) out, Tensor input")
def gelu_and_mul(out: Tensor, input: Tensor) -> None:
    _gate(F.gelu, out, input)


@_define("Tensor(a!) out, Tensor input")
def gelu_tanh_and_mul(out: Tensor, input: Tensor) -> None:
    _gate(lambda x: F.gelu(x, approximate="tanh"), out, input)


@_define(
    "Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache, Tensor slot_mapping, "
    "str kv_cache_dtype='auto', Tensor? k_scale=None, Tensor? v_scale=None"
)
def reshape_and_cache_flash(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str = "auto",
    *scales: Any,
) -> None:
    """Compiled code has a lowering of its own, since this waits for the GPU to count the slots."""
    if kv_cache_dtype != "auto":
        raise ValueError(f"expected kv_cache_dtype to be 'auto', found {kv_cache_dtype!r}")
    (tokens,) = (slot_mapping >= 0).nonzero(as_tuple=True)
    slots = slot_mapping[tokens]
    _expect("the keys of a token", key[:0], [0, *key_cache.shape[2:]])
    _expect("the values of a token", value[:0], [0, *value_cache.shape[2:]])
    for rows, cache in ((key, key_cache), (value, value_cache)):
        cache[slots // cache.shape[1], slots % cache.shape[1]] = rows[tokens]


_library.define(
    "unified_attention(Tensor query, Tensor key, Tensor value, Tensor(a!) key_cache, "
    "Tensor(b!) value_cache, Tensor slot_mapping, Tensor block_table, Tensor query_start_loc, "
    "Tensor seq_lens, float? scale=None, int? window=None, float? softcap=None) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)


def check_unified_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    block_table: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> None:
    def expect(name: str, tensor: Tensor, dtype: torch.dtype, *sizes: Any) -> None:
        """A size of `None` may be anything."""
        if tensor.ndim != len(sizes):
            raise ValueError(f"expected {name} to have rank {len(sizes)}, found {tensor.ndim}")
        pairs = zip(sizes, tensor.shape, strict=True)
        _expect(name, tensor, [found if size is None else size for size, found in pairs])
        if tensor.dtype != dtype:
            raise ValueError(f"expected {name} to be {dtype}, found {tensor.dtype}")
        if tensor.device != query.device:
            raise ValueError(f"expected {name} to be on {query.device}, found {tensor.device}")

    dtype = query.dtype
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"expected query to be float32, float16 or bfloat16, found {dtype}")
    expect("query", query, dtype, None, None, None)
    tokens, heads, head_size = query.shape
    expect("key", key, dtype, tokens, None, head_size)
    expect("value", value, dtype, *key.shape)
    if key.shape[1] == 0 or heads % key.shape[1] != 0:
        raise ValueError(f"expected the {heads} heads to be a multiple of {key.shape[1]} kv heads")
    if not 0 < head_size <= MAX_HEAD_SIZE:
        raise ValueError(f"expected a head size from 1 to {MAX_HEAD_SIZE}, found {head_size}")
    if key_cache.numel() != 0 or value_cache.numel() != 0:
        expect("key_cache", key_cache, dtype, None, None, *key.shape[1:])
        expect("value_cache", value_cache, dtype, *key_cache.shape)
    expect("slot_mapping", slot_mapping, torch.int64, tokens)
    expect("block_table", block_table, torch.int32, None, None)
    expect("query_start_loc", query_start_loc, torch.int32, block_table.shape[0] + 1)
    expect("seq_lens", seq_lens, torch.int32, block_table.shape[0])
    for name, number in {"window": window, "softcap": softcap}.items():
        if number is not None and not 0 < number < math.inf:
            raise ValueError(f"expected {name} to be positive or None, found {number}")


def _unified_attention_fake(query: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    check_unified_attention(query, *args, **kwargs)
    return query.new_empty(query.shape)


torch.library.register_fake("xopt::unified_attention", _unified_attention_fake, lib=_library)
