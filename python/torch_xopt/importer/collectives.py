"""`torch.distributed`'s functional collectives.

Each becomes one call that also waits, so no memory is in use behind the compiler's back. Under
NCCL it is the stream that waits, and not the host.
"""

import operator
from typing import Any

import torch
from torch import fx

from .. import _torch
from .._torch import pytree
from .symbols import get_row_major_strides, get_strides, is_same
from .views import get_base

_KINDS = "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"


def _get_name(node: fx.Node) -> str:
    op = node.target
    is_ours = isinstance(op, _torch.OpOverload) and op.namespace == "_c10d_functional"
    return op.overloadpacket.__name__ if is_ours else ""  # type: ignore[union-attr]


def is_collective(node: fx.Node) -> bool:
    return _get_name(node).startswith(_KINDS)


def is_wait(node: fx.Node) -> bool:
    return _get_name(node).startswith("wait_tensor")


def is_left_running(node: fx.Node) -> bool:
    """A send or a receive, which may need a later one to start before it can end."""
    return _get_name(node).endswith(("send", "recv", "p2p_ops"))


def communicate(op: _torch.OpOverload, *args: Any, **kwargs: Any) -> Any:
    return pytree.tree_map(torch.ops._c10d_functional.wait_tensor.default, op(*args, **kwargs))


def drop_waits(graph: fx.Graph) -> None:
    """Takes out the waits that `communicate` makes."""

    def has_ended(node: fx.Node) -> bool:
        base: Any = get_base(node)
        return is_collective(base.args[0] if base.target is operator.getitem else base)

    for node in [x for x in graph.nodes if is_wait(x)]:
        waited: Any = node.args[0]
        if not all(map(has_ended, node.all_input_nodes)):
            continue
        if isinstance(waited, fx.Node):
            node.replace_all_uses_with(waited)
        for user in list(node.users):
            index: Any = user.args[1]
            user.replace_all_uses_with(waited[index])
            graph.erase_node(user)
        graph.erase_node(node)


def find_in_place_form(node: fx.Node) -> _torch.OpOverload | None:
    """An all-reduce of all of an intermediate tensor needs no memory of its own."""
    operand: Any = node.args[0]
    if _get_name(node) != "all_reduce" or get_base(operand).op != "call_function":
        return None
    fake, whole = operand.meta["val"], get_base(operand).meta["val"]
    is_whole = fake.dtype == whole.dtype and is_same([fake.numel()], [whole.numel()])
    is_dense = all(is_same(get_strides(x), get_row_major_strides(x.shape)) for x in (fake, whole))
    return torch.ops._c10d_functional.all_reduce_.default if is_whole and is_dense else None


def _is_argument(node: fx.Node) -> bool:
    """The compiler leaves out a clone that it does not need."""
    base: Any = get_base(node)
    is_clone = base.target is torch.ops.aten.clone.default
    return _is_argument(base.args[0]) if is_clone else base.op == "placeholder"


def find_obstacle(args: Any, kwargs: Any, device: torch.device) -> str | None:
    """Why a CUDA graph cannot hold this call of `communicate`."""
    named = _torch.bind(args[0], args[1:], kwargs)
    if any(map(_is_argument, pytree.tree_leaves(args[1]))):
        return "it takes an argument, whose moves could make the ranks record differently"
    group = named["group_name"]
    if device.type == "cuda" and not (isinstance(group, str) and _torch.uses_nccl(group)):
        return "its process group does not use NCCL"
    return None
