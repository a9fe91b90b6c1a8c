"""Ops that pick, replace and join elements."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..builder import (
    Builder,
    Scalar,
    Sizes,
    UnsupportedError,
    Value,
    join_names,
    join_types,
)
from ..lowering import aten, lowers
from ..symbols import Size, get_row_major_strides, get_static
from ..views import WRITE_BACKS

Fake = torch.Tensor
# For each dimension of a tensor, what selects along it: a dimension of the elements that are
# moved, or an index tensor that broadcasts to them.
Selectors = Sequence[int | Value]


def _address(
    b: Builder, target: Value, sizes: Sizes, selectors: Selectors, shape: Sizes = ()
) -> tuple[str, str]:
    """Returns the text from the indices to the position, and that of the indices' types."""
    shape = shape or target.sizes or [1]
    strides: list[Size] = [0] * len(sizes)
    indices, bounds = [], []
    for selector, size, stride in zip(selectors, shape, get_row_major_strides(shape), strict=False):
        if isinstance(selector, Value):
            if selector.dtype not in (torch.int32, torch.int64):
                raise UnsupportedError(f"xopt does not index with {selector.dtype}")
            indices.append(b.expand(selector, sizes))
            bounds.append(size)
            strides.append(stride)
        else:
            strides[selector] = stride
    text = f"[{join_names(indices)}] below <{b.spell(bounds)}> at <{b.spell_position(strides)}>"
    return target.name + text, f"{target.type}[{join_types(indices)}]"


def _gather(b: Builder, source: Value, sizes: Sizes, selectors: Selectors) -> Value:
    text, types = _address(b, source, sizes, selectors)
    return b.emit(source.dtype, sizes, f"xopt.gather {text} : {types} to")


def scatter(
    b: Builder,
    dest: Value,
    updates: Value,
    selectors: Selectors,
    shape: Sizes = (),
    *,
    skips_negative: bool = False,
) -> Value:
    """`selectors` address `dest` as if it had `shape`, if that is given."""
    text, types = _address(b, dest, updates.sizes, selectors, shape)
    text += " skip_negative" * skips_negative
    result = b.declare(dest.dtype, dest.sizes)
    b.write(
        f"{result.name} = xopt.scatter {updates.name} into {text} : {updates.type} into {types}"
    )
    return result


def _along(target: Value, dim: int, index: Value) -> Selectors:
    rank = len(target.sizes) or 1
    return [index if i == dim % rank else i for i in range(rank)]


def _spread(b: Builder, index: Value, sizes: Sizes, dim: int) -> Value:
    """A vector of indices, laid along one dimension."""
    return b.view(index, sizes, [int(dim in (i, i - len(sizes))) for i in range(len(sizes))])


@lowers(aten.embedding.default)
def _embedding(b: Builder, out: Fake, table: Value, ids: Value, *training: Any) -> Value:
    return _gather(b, table, out.shape, [b.reshape(ids, [*ids.sizes, 1]), out.ndim - 1])


@lowers(aten.index_select.default)
def _index_select(b: Builder, out: Fake, x: Value, dim: int, index: Value) -> Value:
    return _gather(b, x, out.shape, _along(x, dim, _spread(b, index, out.shape, dim)))


@lowers(aten.gather.default)
def _gather_along(b: Builder, out: Fake, x: Value, dim: int, index: Value, **sparse: Any) -> Value:
    sizes = out.shape or [1]
    return _gather(b, x, sizes, _along(x, dim, b.reshape(index, sizes)))


@lowers(aten.index_copy.default)
def _index_copy(b: Builder, out: Fake, x: Value, dim: int, index: Value, rows: Value) -> Value:
    rows = b.reshape(rows, rows.sizes or [1])
    return scatter(b, x, rows, _along(x, dim, _spread(b, index, rows.sizes, dim)))


@lowers(aten.scatter.src, aten.scatter.value)
def _scatter_along(
    b: Builder, out: Fake, x: Value, dim: int, index: Value, new: Value | Scalar
) -> Value:
    sizes = index.sizes or [1]
    if isinstance(new, Value):
        updates = b.view(new, sizes, get_row_major_strides(new.sizes))
    else:
        updates = b.constant(new, x.dtype, sizes)
    return scatter(b, x, updates, _along(x, dim, index))


def _plan_indexing(
    b: Builder, x: Value, indices: Sequence[Value | None]
) -> tuple[Sizes, Selectors]:
    """NumPy's rule: the indices' dimensions stand in their place if adjacent, and else first."""
    given = {dim: index for dim, index in enumerate(indices) if index}
    if any(index.dtype not in (torch.int32, torch.int64) for index in given.values()):
        raise UnsupportedError("how many elements a mask selects depends on data")
    joint = torch.broadcast_shapes(*[index.sizes for index in given.values()])
    kept = [dim for dim in range(len(x.sizes)) if dim not in given]
    start = min(given) if max(given) - min(given) < len(given) else 0
    sizes = [x.sizes[dim] for dim in kept]
    sizes[start:start] = joint

    selectors: dict[int, int | Value] = {
        dim: i + len(joint) * (i >= start) for i, dim in enumerate(kept)
    }
    for dim, index in given.items():
        index = b.cast(index, torch.int64)
        zero, length = (b.constant(n, torch.int64, index.sizes) for n in (0, x.sizes[dim]))
        is_negative = b.compare("arith.cmpi slt", index, zero)
        index = b.select(is_negative, b.apply("arith.addi", index, length), index)
        selectors[dim] = b.reshape(index, [*index.sizes, *[1] * (len(kept) - start)])
    return sizes, [selectors[dim] for dim in sorted(selectors)]


@lowers(aten.index.Tensor)
def _index(b: Builder, out: Fake, x: Value, indices: Sequence[Value | None]) -> Value:
    return _gather(b, x, *_plan_indexing(b, x, indices))


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def _index_put(
    b: Builder,
    out: Fake,
    x: Value,
    indices: Sequence[Value | None],
    new: Value,
    accumulate: bool = False,
) -> Value:
    if accumulate:
        raise UnsupportedError("xopt does not accumulate by index")
    *skipped, mask = indices
    if mask and mask.dtype == torch.bool and not any(skipped) and not new.sizes:
        trailing = len(x.sizes) - len(skipped) - len(mask.sizes)
        if list(mask.sizes) != list(x.sizes[len(skipped) : len(x.sizes) - trailing]):
            raise UnsupportedError("the mask does not have the sizes of what it indexes")
        mask = b.expand(b.reshape(mask, [*mask.sizes, *[1] * trailing]), x.sizes)
        return b.select(mask, b.operand(new, x.dtype, x.sizes), x)
    sizes, selectors = _plan_indexing(b, x, indices)
    new = b.reshape(new, new.sizes[max(len(new.sizes) - len(sizes), 0) :])
    return scatter(b, x, b.operand(new, x.dtype, sizes), selectors)


@lowers(aten.index_fill)
def _index_fill(
    b: Builder, out: Fake, x: Value, dim: int, index: Value, new: Value | Scalar
) -> Value:
    x = b.reshape(x, x.sizes or [1])
    sizes, selectors = _plan_indexing(b, x, [*[None] * (dim % len(x.sizes)), index])
    return scatter(b, x, b.operand(new, x.dtype, sizes), selectors)


def _write_view(view: Any, b: Builder, out: Fake, x: Value, new: Value, *args: Any) -> Value:
    part = view(b.make_fake(x), *args)
    position = b.spell_position(part.stride(), part.storage_offset())
    return b.scatter(b.operand(new, x.dtype, part.shape), x, position)


for _scatter_op, _view in WRITE_BACKS.items():
    lowers(_scatter_op)(functools.partial(_write_view, _view))


@lowers(aten.flip.default)
def _flip(b: Builder, out: Fake, x: Value, dims: Sequence[int]) -> Value:
    strides = get_row_major_strides(x.sizes)
    offset: Size = 0
    for dim in dims if x.sizes else []:
        offset += (x.sizes[dim] - 1) * strides[dim]
        strides[dim] = -strides[dim]
    return b.view(x, x.sizes, strides, offset)


@lowers(aten.roll.default)
def _roll(b: Builder, out: Fake, x: Value, shifts: Sizes, dims: Sequence[int] = ()) -> Value:
    if out.numel() == 0:
        return x
    if not dims:
        x, dims = b.reshape(x, [out.numel()]), [0]
    for shift, dim in zip(shifts, dims, strict=True):
        dim %= len(x.sizes)
        size, strides = x.sizes[dim], get_row_major_strides(x.sizes)
        moved = f"((d{dim} + {b.spell([-shift % size])}) mod {b.spell([size])})"
        others = b.spell_position([*strides[:dim], 0, *strides[dim + 1 :]])
        x = b.view_at(x, x.sizes, f"{moved} * {b.spell([strides[dim]])} + {others}")
    return x


@lowers(aten.cat.default)
def _cat(b: Builder, out: Fake, tensors: Sequence[Value], dim: int = 0) -> Value:
    dim %= out.ndim
    pieces = [
        b.operand(x, out.dtype, [*out.shape[:dim], x.sizes[dim], *out.shape[dim + 1 :]])
        for x in tensors
        if len(x.sizes) == out.ndim and get_static(x.sizes[dim]) != 0
    ]
    if len(pieces) < 2:
        return pieces[0] if pieces else b.emit(out.dtype, out.shape, "xopt.empty :")
    if not b.symbols.is_sum(out.shape[dim], [piece.sizes[dim] for piece in pieces]):
        raise UnsupportedError("xopt cannot add up these sizes")
    text = f"tensor.concat dim({dim}) {join_names(pieces)} : ({join_types(pieces)}) ->"
    return b.emit(out.dtype, out.shape, text)
