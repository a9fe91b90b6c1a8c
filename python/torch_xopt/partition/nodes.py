"""What partitioning needs to know about a node."""

import operator
from typing import Any

from torch import fx

from .. import _torch
from ..importer.mutations import is_input_update
from ..importer.nodes import get_origin
from ..importer.symbols import Symbolic
from ..importer.views import get_viewed


def get_op(node: fx.Node) -> Any:
    """The op that the user wrote."""
    wrappers = _torch.auto_functionalized, _torch.auto_functionalized_v2
    return node.args[0] if node.target in wrappers else node.target


def computes(node: fx.Node) -> bool:
    """Views, sizes and the parts of a result take no work."""
    return (
        node.op == "call_function"
        and node.target is not operator.getitem
        and not get_viewed(node)
        and not isinstance(node.meta.get("val"), Symbolic)
    )


def find_updates(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that may write the memory of an operand."""
    updates = set(filter(is_input_update, graph.nodes))
    inputs = {node.args[0] for node in updates}
    feeding = set(updates)
    for node in reversed(graph.nodes):
        if node in feeding:
            feeding.update(node.all_input_nodes)
        if computes(node) and (
            (node in feeding and get_origin(node) in inputs)
            or _torch.is_mutating(get_op(node))
            or node.target is _torch.triton_kernel_wrapper_functional
        ):
            updates.add(node)
    return updates
