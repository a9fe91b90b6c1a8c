"""Views: which nodes are views of which, and which elements they select."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .. import _torch
from .builder import Builder, UnsupportedError
from .symbols import get_row_major_strides, get_static, get_strides, is_same

aten = torch.ops.aten

_torch.repair_split()

_UNDECLARED_VIEWS = (
    aten._unsafe_view.default,
    aten.unsafe_split.Tensor,
    aten.unsafe_split_with_sizes.default,
)
# The ops that write a view's new value into its base, and those views.
WRITE_BACKS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
}


def window(base: Tensor, sizes: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    """`as_strided`, counting from where `base` begins: a buffer may lie anywhere in a storage."""
    return base.as_strided(sizes, strides, base.storage_offset() + offset)


def window_scatter(
    base: Tensor, new: Tensor, sizes: Sequence[int], strides: Sequence[int], offset: int
) -> Tensor:
    return base.as_strided_scatter(new, sizes, strides, base.storage_offset() + offset)


def make_offsets_relative(graph: fx.Graph) -> None:
    for op, relative in [
        (aten.as_strided.default, window),
        (aten.as_strided_scatter.default, window_scatter),
    ]:
        for node in graph.find_nodes(op="call_function", target=op):
            *args, offset = _torch.bind(op, node.args, node.kwargs).values()
            start = args[0].meta["val"].storage_offset()
            offset = offset.meta["val"] if isinstance(offset, fx.Node) else offset
            node.target, node.args, node.kwargs = (
                relative,
                (*args, 0 if offset is None else offset - start),
                {},
            )


def is_view(op: object) -> bool:
    return op in (window, *_UNDECLARED_VIEWS) or (isinstance(op, _torch.OpOverload) and op.is_view)


def get_viewed(node: fx.Node) -> fx.Node | None:
    source = node.args[0] if node.args else None
    if not isinstance(source, fx.Node):
        return None
    is_part = node.target is operator.getitem and is_view(source.target)
    return source if is_part or is_view(node.target) else None


def get_base(node: fx.Node) -> fx.Node:
    while viewed := get_viewed(node):
        node = viewed
    return node


def get_consumers(node: fx.Node) -> Iterator[tuple[fx.Node, fx.Node]]:
    """Each user of `node` or of its views that is no view itself, with what it uses."""
    for user in node.users:
        yield from get_consumers(user) if get_viewed(user) is node else [(user, node)]


def lower_view(
    b: Builder, op: _torch.OpOverload, out: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    source, *rest = args
    if op is aten.view.dtype:
        if (
            source.sizes
            and source.dtype.itemsize < out.itemsize
            and get_static(source.sizes[-1]) is None
        ):
            raise UnsupportedError("xopt cannot tell that the last dimension divides")
        return b.emit(out.dtype, out.shape, f"xopt.reinterpret {source.name} : {source.type} to")
    if op.overloadpacket in (aten.as_strided, aten._reshape_alias, aten._neg_view, aten._conj):
        raise UnsupportedError("it depends on the layout in memory")
    views = op(b.make_fake(source), *rest, **kwargs)
    return _torch.pytree.tree_map(
        lambda v: b.view(source, v.shape, v.stride(), v.storage_offset()), views
    )


def locate(b: Builder, base: Tensor, view: Tensor, *, is_inside: bool) -> str:
    """The position in `base` of each element of `view`, from their strides alone.

    Unless `view` is known to select only elements of `base`, that must follow from its span.
    """
    offset = view.storage_offset() - base.storage_offset()
    if view.dtype != base.dtype:
        raise UnsupportedError("it views a tensor of another type")
    if not is_inside:
        last = offset + sum(
            (n - 1) * stride for n, stride in zip(view.shape, view.stride(), strict=True)
        )
        if not _torch.is_dense(base) or offset < 0 or last >= base.numel():
            raise UnsupportedError("it may reach memory outside its operand")
    position = b.spell_position(get_strides(view), offset)
    row_major = get_row_major_strides(base.shape)
    if is_same(get_strides(base), row_major):
        return position

    if may_overlap_itself(base):
        raise UnsupportedError("its operand's elements may overlap")
    dims = [dim for dim, size in enumerate(base.shape) if get_static(size) != 1]
    terms = []
    for dim in sorted(dims, key=base.stride, reverse=True):
        stride = b.spell([base.stride(dim)])
        terms.append(f"(({position}) floordiv {stride}) * {b.spell([row_major[dim]])}")
        position = f"({position}) mod {stride}"
    return " + ".join(terms)


def may_overlap_itself(tensor: Tensor) -> bool:
    span = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += (size - 1) * stride
    return False
