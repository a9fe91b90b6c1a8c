"""Where AOTAutograd mishandles tensors that share memory."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from . import _torch
from .partition import FallbackError

_log = logging.getLogger("torch_xopt")


def _get_updated(node: fx.Node) -> Any:
    """What the node updates element by element, if anything."""
    name = str(getattr(node.target, "__name__", node.target)).split(".")[0]
    operators = (
        "iadd",
        "isub",
        "imul",
        "itruediv",
        "ifloordiv",
        "imod",
        "ipow",
        "iand",
        "ior",
        "ixor",
    )
    if name in (*operators, "copy_") or (name.endswith("_") and _torch.is_pointwise(name)):
        return node.args[0]
    return node.kwargs.get("out")


def refuse_self_overlap(module: fx.GraphModule) -> None:
    """Functionalization adds up the updates of an expanded tensor, which eager refuses."""
    for node in module.graph.nodes:
        updated = _get_updated(node) if node.op in ("call_function", "call_method") else None
        meta = updated.meta if isinstance(updated, fx.Node) else {}
        tensor = meta.get("example_value", meta.get("val"))
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided:
            pairs = zip(tensor.shape, tensor.stride(), strict=True)
            if any(isinstance(stride, int) and stride == 0 and size > 1 for size, stride in pairs):
                raise RuntimeError(
                    f"{node.name} updates {updated}, whose elements overlap; clone it first"
                )


def trim_merged_inputs(
    runner: Callable[[list[Any]], Any], graph: fx.GraphModule
) -> Callable[[list[Any]], Any]:
    """In inference mode, PyTorch 2.11 traces part of a storage as the base, but passes it all."""
    nodes = graph.graph.find_nodes(op="placeholder")
    shapes = {i: nodes[i].meta["val"].shape for i in _torch.find_merged_inputs(graph.graph)}
    lengths = {i: x[0] for i, x in shapes.items() if len(x) == 1 and isinstance(x[0], int)}

    def run(args: list[Any]) -> Any:
        return runner([x[: lengths[i]] if i in lengths else x for i, x in enumerate(args)])

    return run if lengths else runner


def guard_merged_inputs(
    compiled: Callable[..., Any],
    module: fx.GraphModule,
    names: Sequence[str],
    inputs: Sequence[Any],
    merged: Sequence[int],
    *,
    is_strict: bool,
) -> Callable[..., Any]:
    """AOTAutograd replaces inputs that share updated memory by their base, at fixed offsets.

    `merged` has one input of each such group. Calls whose inputs lie otherwise run in eager.
    """
    if not merged:
        return compiled
    members = [
        (i, first)
        for first in merged
        for i, x in enumerate(inputs)
        if isinstance(x, torch.Tensor) and _torch.shares_memory(x, inputs[first])
    ]

    def describe(args: Sequence[Any]) -> list[tuple[Any, ...]]:
        return [
            (
                _torch.shares_memory(args[i], args[first]),
                args[i].storage_offset(),
                _torch.get_base_layout(args[i]),
            )
            for i, first in members
        ]

    traced = describe(inputs)
    # PyTorch 2.11 returns the wrong view in place of such an input itself.
    examples = [id(x.meta.get("example_value")) for x in module.graph.find_nodes(op="placeholder")]
    outputs: Any = module.graph.output_node().args[0]
    found = [id(x.meta.get("example_value", x)) if isinstance(x, fx.Node) else 0 for x in outputs]
    returned = {
        i: examples.index(example) for i, example in enumerate(found) if example in examples
    }

    def run(*args: Any) -> Any:
        if describe(args) == traced:
            results = compiled(*args)
            return [args[returned[i]] if i in returned else x for i, x in enumerate(results)]
        listed = ", ".join(repr(names[i]) for i, _ in members)
        cause = f"{listed} no longer share memory as when compiled"
        if is_strict:
            raise FallbackError(f"xopt: the option 'strict' forbids running in PyTorch: {cause}")
        _log.warning("xopt: runs in PyTorch: %s", cause)
        return module(*args)

    return run
