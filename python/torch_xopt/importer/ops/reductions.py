"""Reductions. The dialect reduces only the last dimension, so a view puts the others there."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..builder import Builder, Value
from ..lowering import aten, lowers
from ..symbols import get_row_major_strides


def _reduce(
    kind: str,
    b: Builder,
    out: torch.Tensor,
    x: Value,
    dims: int | Sequence[int] | None = None,
    *args: Any,
    **kwargs: Any,
) -> Value:
    rank = len(x.sizes)
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    reduced = [dim for dim in range(rank) if dim in listed or dim - rank in listed]
    order = [dim for dim in range(rank) if dim not in reduced] + reduced
    sizes, strides = (
        [of[dim] for dim in order] for of in (x.sizes, get_row_major_strides(x.sizes))
    )
    kept = sizes[: rank - len(reduced)]

    integer = torch.int64 if out.dtype == torch.int64 else torch.int32
    x = b.cast(b.cast(x, out.dtype), torch.float32 if out.dtype.is_floating_point else integer)
    rows = b.reshape(b.view(x, sizes, strides), [*kept, math.prod(sizes[len(kept) :])])
    return b.emit(x.dtype, kept, f"xopt.reduce {kind} {rows.name} : {rows.type} to")


lowers(aten.sum)(functools.partial(_reduce, "sum"))
lowers(aten.amax, aten.max.default)(functools.partial(_reduce, "max"))
lowers(aten.amin, aten.min.default)(functools.partial(_reduce, "min"))
