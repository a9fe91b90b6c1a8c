"""Hands runs of calls to Inductor, each as one graph."""

import itertools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from .. import _torch
from .._torch import pytree
from ..importer import force_call
from ..importer.mutations import insert
from ..importer.symbols import Symbolic, get_expr
from ..importer.views import get_viewed
from .nodes import computes, find_updates, get_op


def _get_fakes(node: fx.Node) -> list[Any]:
    return pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])


def _is_plain(node: fx.Node) -> bool:
    """Whether it is a function of tensors whose sizes are known beforehand."""
    return (
        getattr(node.target, "namespace", None) in ("aten", "prims")
        and computes(node)
        and node.meta.get("val") is not None
        and not _torch.depends_on_data(_get_fakes(node))
    )


def _get_symbols(graph: fx.Graph) -> dict[Any, torch.SymInt]:
    """The symbols that the graph's inputs give."""
    fakes = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
    strided = [x for x in fakes if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    sizes = [*fakes, *(n for x in strided for n in (*x.shape, *x.stride()))]
    return {get_expr(n): n for n in sizes if isinstance(n, torch.SymInt) and get_expr(n).is_Symbol}


class _Region:
    """A graph of some nodes. Views of their results are taken again outside, to keep aliasing."""

    def __init__(self, members: Sequence[fx.Node], symbols: Mapping[Any, torch.SymInt]) -> None:
        self._members = set(members)
        self._graph = fx.Graph()
        self._attributes: dict[str, Any] = {}
        self._copies: dict[fx.Node, fx.Node] = {}
        self.inputs: list[Any] = []
        tensors = [
            x
            for member in members
            for x in (member.users if isinstance(member.meta["val"], tuple | list) else [member])
        ]
        self.outputs = [x for x in tensors if self._escapes(x)]
        for member in members:
            self._copy(member)
        self._graph.output(tuple(map(self._copy, self.outputs)))
        # An operand's size may be a product, from which Inductor cannot tell the factors.
        fakes = [x for x in self._get_examples() if isinstance(x, torch.Tensor | Symbolic)]
        for symbol in sorted(_torch.free_symbols(fakes) & symbols.keys(), key=str):
            self._add_input(symbols[symbol], symbols[symbol])

    def _is_inside(self, node: fx.Node) -> bool:
        source: Any = node.args[0] if node.target is operator.getitem else get_viewed(node)
        return node in self._members or (source is not None and self._is_inside(source))

    def _escapes(self, node: fx.Node) -> bool:
        return any(
            user not in self._members and (not self._is_inside(user) or self._escapes(user))
            for user in node.users
        )

    def _add_input(self, operand: Any, fake: Any) -> fx.Node:
        with self._graph.inserting_before():
            node = self._graph.placeholder(f"input_{len(self.inputs)}")
        node.meta["val"] = fake
        self.inputs.insert(0, operand)
        return node

    def _copy(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            is_function = node.op == "get_attr" and callable(_torch.get_attribute(node))
            if is_function:
                self._attributes[str(node.target)] = _torch.get_attribute(node)
            self._copies[node] = (
                self._graph.node_copy(node, self._copy)
                if is_function or self._is_inside(node)
                else self._add_input(node, node.meta["val"])
            )
        return self._copies[node]

    def _get_examples(self) -> list[Any]:
        return [node.meta["val"] for node in self._graph.find_nodes(op="placeholder")]

    def compile(self) -> Any:
        module = fx.GraphModule(self._attributes, self._graph)
        return _torch.compile_with_inductor(module, self._get_examples())


def _replace(members: Sequence[fx.Node], reason: str) -> None:
    graph, last = members[-1].graph, members[-1]
    region = _Region(members, _get_symbols(graph))
    fakes = tuple(x.meta["val"] for x in region.outputs)
    call = insert(last, fakes, region.compile(), *region.inputs)
    names = ", ".join(dict.fromkeys(str(get_op(node)) for node in members))
    force_call(call, reason, f"inductor({names})")
    for index, output in enumerate(region.outputs):
        output.replace_all_uses_with(insert(last, fakes[index], operator.getitem, call, index))
    for member in reversed(members):
        _erase(member)


def _erase(node: fx.Node) -> None:
    while node.users:
        _erase(next(iter(node.users)))
    node.graph.erase_node(node)


def delegate(graph: fx.Graph, calls: Mapping[fx.Node, str], *, takes_all: bool) -> bool:
    """Inductor always takes `flex_attention`. Returns whether it took anything."""
    updates: Collection[fx.Node] = find_updates(graph) if takes_all else ()

    def is_taken(node: fx.Node) -> bool:
        if node.target in _torch.FLEX_ATTENTION:
            return True
        # In Inductor, an update of a cache would copy all of it.
        return takes_all and node in calls and node not in updates and _is_plain(node)

    steps = [x for x in graph.nodes if x in calls or computes(x)]
    runs = [list(run) for taken, run in itertools.groupby(steps, is_taken) if taken]
    for run in runs:
        _replace(run, "; ".join(dict.fromkeys(calls[node] for node in run)))
    if runs:
        _torch.sort_topologically(graph)
    return bool(runs)
