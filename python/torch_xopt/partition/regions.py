"""Orders a graph so that it alternates between kernels and calls as seldom as it can."""

from collections.abc import Collection

import torch
from torch import fx

from .. import _torch
from ..importer.collectives import is_collective, is_wait
from .nodes import computes, find_updates


def _keeps_its_place(node: fx.Node) -> bool:
    """Random numbers follow the order of their ops, and an early collective holds memory."""
    op = node.target
    if not isinstance(op, _torch.OpOverload):
        return computes(node)
    return torch.Tag.nondeterministic_seeded in op.tags or is_collective(node) or is_wait(node)


def gather_calls(graph: fx.Graph, calls: Collection[fx.Node]) -> bool:
    """Has each call join the calls before it, unless it needs a kernel that needs one of them.

    Calls keep their order, and only the kernels that a call needs move with it. Returns whether
    that changed anything.
    """
    updates = find_updates(graph) if calls else set()
    # Kernels run in even stages, and calls in odd ones.
    earliest: dict[fx.Node, int] = {}
    stages: dict[fx.Node, int] = {}
    last_call, last_kernel = -1, 0
    for node in graph.nodes:
        ready = max((earliest[x] for x in node.all_input_nodes), default=0)
        is_fixed = node in updates or _keeps_its_place(node)
        if node in calls:
            last_call = max(ready, last_call, last_kernel * is_fixed) | 1
            earliest[node] = stages[node] = last_call
        elif computes(node):
            stages[node] = last_kernel = last_call + 1
            earliest[node] = last_kernel if is_fixed else ready + ready % 2
        else:
            earliest[node], stages[node] = ready, last_call + 1

    for node in reversed(graph.nodes):
        if node not in calls:
            stage = min([stages[node], *(stages[user] for user in node.users)])
            stages[node] = stage - stage % 2 * computes(node)

    body = [x for x in graph.nodes if x.op not in ("placeholder", "output")]
    ordered = sorted(body, key=stages.__getitem__)
    before, after = ([x for x in each if x in calls or computes(x)] for each in (body, ordered))
    for node in ordered:
        graph.output_node().prepend(node)
    return before != after
