"""The options `ops`, `required_ops` and `strict`."""

import collections
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import fx

from ..importer import force_call, get_source, is_forced
from ..importer.collectives import is_collective, is_wait
from ..importer.mutations import is_input_update
from .nodes import computes, get_op


class FallbackError(RuntimeError):
    """The option `strict` is set, and something would run in PyTorch."""


def _is_among(node: fx.Node, ops: Collection[Any]) -> bool:
    op = get_op(node)
    return op in ops or getattr(op, "overloadpacket", None) in ops


def _is_optional(node: fx.Node) -> bool:
    """The program itself writes each updated input, and an assertion on types runs nothing."""
    return (
        computes(node)
        and not (is_input_update(node) or is_forced(node))
        and node.target is not torch.ops.aten._assert_tensor_metadata.default
    )


def leave_collectives(graph: fx.Graph) -> None:
    for node in graph.nodes:
        if is_collective(node) or is_wait(node):
            force_call(node, "it communicates with other ranks")


def limit_ops(graph: fx.Graph, ops: Collection[Any] | None) -> None:
    for node in graph.nodes:
        if ops is not None and _is_optional(node) and not _is_among(node, ops):
            force_call(node, "the option 'ops' leaves it out")


def refuse_fallbacks(calls: Mapping[fx.Node, str]) -> None:
    lines = [
        f"\n  {get_op(node)} at {get_source(node) or 'an unknown line'}: {reason}"
        for node, reason in calls.items()
        if not is_forced(node)
    ]
    if lines:
        listed = "".join(dict.fromkeys(lines))
        raise FallbackError(f"xopt: the option 'strict' forbids running these in PyTorch:{listed}")


def keep_required(
    graph: fx.Graph, calls: Collection[fx.Node], ops: Collection[Any] | None
) -> dict[fx.Node, str]:
    """Grows a region around each of `ops`, as far as no call lies between two of its nodes.

    Gives the nodes that are left out, with the reason.
    """
    if ops is None:
        return {}
    # As bits, the calls that each node waits for, and those that wait for it.
    bits = {call: 1 << i for i, call in enumerate(calls)}
    earlier: dict[fx.Node, int] = collections.defaultdict(int, bits)
    later: dict[fx.Node, int] = collections.defaultdict(int, bits)
    for node in graph.nodes:
        for operand in node.all_input_nodes:
            earlier[node] |= earlier[operand]
    for node in reversed(graph.nodes):
        for user in node.users:
            later[node] |= later[user]

    kept: set[fx.Node] = set()
    for seed in (x for x in graph.nodes if _is_among(x, ops)):
        before, after, queue = 0, 0, collections.deque([seed])
        while queue:
            node = queue.popleft()
            is_tensor = isinstance(node.meta.get("val"), torch.Tensor | tuple | list)
            if node in kept or node in calls or node.op != "call_function" or not is_tensor:
                continue
            if not (before | earlier[node]) & (after | later[node]):
                before, after = before | earlier[node], after | later[node]
                kept.add(node)
                queue += [*node.all_input_nodes, *node.users]

    rest = [x for x in graph.nodes if _is_optional(x) and x not in kept and x not in calls]
    reason = "its region holds none of the option 'required_ops'"
    for node in rest:
        force_call(node, reason)
    return dict.fromkeys(rest, reason)
