"""`torch.cond`: the host reads the condition, and runs one of two programs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from .. import _torch
from ..importer import force_call
from ..importer.symbols import get_strides, is_same


def _choose(condition: Any, on_true: Any, on_false: Any, operands: Sequence[Any]) -> Any:
    return (on_true if condition else on_false)([*operands])


def _was_traced_for(branch: fx.GraphModule, operands: Sequence[Any]) -> bool:
    """A backward graph's branches may have been traced for other strides than they get."""
    inputs = branch.graph.find_nodes(op="placeholder")
    return all(
        not isinstance(traced := x.meta.get("val"), torch.Tensor)
        or is_same(get_strides(traced), get_strides(operand.meta["val"]))
        for x, operand in zip(inputs, operands, strict=True)
    )


def compile_branches(graph: fx.Graph, compile_branch: Callable[[fx.GraphModule], Any]) -> None:
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond):
        condition, *attributes, operands = node.args
        branches = [*map(_torch.get_attribute, attributes)]
        if all(_was_traced_for(branch, operands) for branch in branches):
            node.target = _choose
            node.args = condition, *map(compile_branch, branches), operands
            force_call(node, "the host reads the condition, and xopt runs the branch", "cond")
