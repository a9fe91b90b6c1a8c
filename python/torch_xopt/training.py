"""Splits a training step into its forward and backward graphs."""

from typing import Any

from torch import fx

from . import _torch
from .importer.mutations import get_fakes, insert, is_input_update, view_again
from .importer.views import aten, get_base


def _clone(node: fx.Node, before: fx.Node) -> fx.Node:
    fake = node.meta["val"]
    clone = aten.clone.default if _torch.is_dense(fake) else _torch.clone_preserve_strides
    return insert(before, fake, clone, node)


def _keep_saved_values_apart(forward: fx.Graph, backward: fx.Graph, first_saved: int) -> None:
    """No saved value may live in an updated input, where this call or the next overwrites it."""
    output = forward.output_node()
    outputs: Any = output.args[0]
    results, saved = list(outputs[:first_saved]), list(outputs[first_saved:])
    bases = {get_base(node) for node in saved}
    updates = list(filter(is_input_update, forward.nodes))
    updated_again = {x.args[0].name for x in backward.nodes if is_input_update(x)}
    old_values = {}
    for update in updates:
        target, source = update.args[:2]
        if target in bases and target.name not in updated_again:
            old_values[target] = _clone(target, updates[0])
        if source in bases:
            update.update_arg(1, _clone(source, update))
    output.args = ((*results, *[view_again(node, old_values, output) for node in saved]),)


def _add_missing_fakes(graph: fx.Graph) -> None:
    """The partitioner gives none to the nodes that repeat a checkpoint's random numbers."""
    mode: Any = _torch.detect_fake_mode()
    for node in graph.nodes:
        if node.op == "call_function" and node.users and "val" not in node.meta:
            with mode:
                node.meta["val"] = node.target(*get_fakes(node.args), **get_fakes(node.kwargs))


def split_step(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **settings: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Saves as few bytes as it can, and has the backward graph compute cheap values again."""
    forward, backward = _torch.min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
    )
    _add_missing_fakes(forward.graph)
    _add_missing_fakes(backward.graph)
    _keep_saved_values_apart(forward.graph, backward.graph, num_fwd_outputs)
    forward.recompile()
    return forward, backward
