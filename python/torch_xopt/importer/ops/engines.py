"""The fused ops of vLLM and its forks, and their copies in `torch.ops.xopt`.

An op is taken for one of these only if its name and its whole signature match.
"""

from collections.abc import Callable
from typing import Any

import torch

from ... import library
from ..builder import Builder, UnsupportedError, Value
from ..lowering import lower_description, lowers_signature
from ..symbols import get_row_major_strides
from .indexing import scatter

_RESULT = r"Tensor! (result|out), Tensor input"
_NORM = r"(Optional\[Tensor\]|Tensor) weight, float eps(ilon)?"

_ARGUMENTS: dict[Callable[..., None], str] = {
    library.rms_norm: f"{_RESULT}, {_NORM}",
    library.fused_add_rms_norm: f"Tensor! input, Tensor! residual, {_NORM}",
    library.rotary_embedding: r"Tensor positions, Tensor! query, (Optional\[Tensor\]|Tensor)! key, "
    "int head_size, Tensor cos_sin_cache, bool is_neox",
    library.silu_and_mul: _RESULT,
    library.gelu_and_mul: _RESULT,
    library.gelu_tanh_and_mul: _RESULT,
}
for _function, _arguments in _ARGUMENTS.items():
    _signature = rf"(_C|xopt)::{_function.__name__}\({_arguments}\) -> \(\)"
    lowers_signature(_signature)(lower_description(_function))


def _append(b: Builder, rows: Value, cache: Value, slots: Value) -> None:
    # `rows` may be padded beyond the slots.
    if (
        len(cache.sizes) != 4
        or len(slots.sizes) != 1
        or rows.sizes[1:] != cache.sizes[2:]
        or rows.sizes[0] < slots.sizes[0]
        or (rows.dtype, slots.dtype) != (cache.dtype, torch.int64)
    ):
        raise UnsupportedError("its tensors do not have the sizes and types of a plain paged cache")
    pages, page_size, heads, head_size = cache.sizes
    sizes = [*slots.sizes, heads, head_size]
    rows, slots = b.view(rows, sizes, get_row_major_strides(rows.sizes)), b.view(slots, sizes, [1])
    shape = [pages * page_size, heads, head_size]
    b.update(cache, scatter(b, cache, rows, [slots, 1, 2], shape, skips_negative=True))


@lowers_signature(
    r"(_C_cache_ops|xopt)::reshape_and_cache_flash\(Tensor key, Tensor value, Tensor! key_cache, "
    r"Tensor! value_cache, Tensor slot_mapping, str kv_cache_dtype"
    r"(, (Optional\[Tensor\]|Tensor|float) [kv]_scale)*\) -> \(\)"
)
def _reshape_and_cache_flash(b: Builder, out: None, *args: Any) -> None:
    key, value, key_cache, value_cache, slots, cache_dtype = args[:6]
    if cache_dtype != "auto":
        raise UnsupportedError(f"xopt does not quantize to {cache_dtype}")
    _append(b, key, key_cache, slots)
    _append(b, value, value_cache, slots)
