"""Walks an FX graph, and gives it a signature."""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx

from .. import _torch
from .._torch import pytree
from . import collectives, mutations
from .builder import ELEMENT_TYPES, Builder, Object, Value, join_names, join_types, quote
from .nodes import ORIGINAL, NodeImporter, get_origin
from .numbers import HostNumbers
from .program import Declaration, ImportedGraph, Place
from .replay import Recipe, replay
from .symbols import Symbolic, get_expr, get_row_major_strides, get_static, get_strides, is_same
from .views import aten, get_viewed, make_offsets_relative


def _get_fakes(graph: fx.Graph) -> list[Any]:
    return pytree.tree_leaves([node.meta.get("val") for node in graph.nodes])


def _get_fake_mode(graph: fx.Graph) -> Any:
    return _torch.detect_fake_mode(_get_fakes(graph)) or _torch.FakeTensorMode()


def copy_graph(source: fx.Graph) -> fx.Graph:
    graph = fx.Graph(source.owning_module)
    copies: dict[fx.Node, fx.Node] = {}
    graph.output(graph.graph_copy(source, copies))
    for node, copy in copies.items():
        copy.meta[ORIGINAL] = node.name
    return graph


class _Importer:
    def __init__(
        self,
        source: fx.Graph,
        names: Sequence[str],
        loose: Collection[int],
        bucketed: Sequence[tuple[int, int]],
    ) -> None:
        self._loose, self._bucketed = loose, bucketed
        self._graph = graph = copy_graph(source)
        collectives.drop_waits(graph)
        gpus = (x.device for x in _get_fakes(graph) if isinstance(x, torch.Tensor) and x.is_cuda)
        self._b = Builder(next(gpus, torch.device("cpu")), _get_fake_mode(graph))
        self._updates = list(filter(mutations.is_input_update, graph.nodes))
        for node in graph.nodes:
            if _torch.is_mutating(node.target) and not mutations.is_input_update(node):
                self._b.veto = f"the graph changes a tensor's storage with {node.target}"
            if collectives.is_left_running(node):
                self._b.veto = f"{node.target} goes on using memory after it returns"

        inputs = graph.find_nodes(op="placeholder")
        # An input's size may be an expression of symbols that only later inputs give.
        for index, node in enumerate(inputs):
            self._b.symbols.add_input(index, node.meta.get("val"))
        given = names if len(names) == len(inputs) else [node.name for node in inputs]
        self._names = dict(zip(inputs, given, strict=True))
        self._offsets = self._find_addressed_inputs()
        make_offsets_relative(graph)
        self._constants: list[torch.Tensor] = []
        self._arguments: list[Declaration] = []
        self._argument_of: dict[fx.Node, int] = {}
        for node in graph.find_nodes(op="get_attr"):
            if isinstance(constant := _torch.get_attribute(node), torch.Tensor):
                node.meta["val"] = self._b.fake_mode.from_tensor(constant, static_shapes=True)
        updated = [node.all_input_nodes[0] for node in self._updates]
        self._numbers = HostNumbers(self._b, graph, self._argument_of, updated)
        self._nodes = NodeImporter(self._b, graph, self._numbers)

    def _add_argument(self, node: fx.Node, fake: Any) -> None:
        b, index = self._b, len(self._arguments)
        why = (
            "it takes an argument that may be any tensor"
            if index in self._loose or _torch.is_token(node)
            else b.get_obstacle(fake)
        )
        value = b.declare_object(why) if why else b.declare(fake.dtype, fake.shape)
        attributes = [f"xopt.name = {quote(self._names.get(node, node.name))}"]
        if not why:
            b.symbols.add_buffer(fake)
            attributes += self._spell_strides(fake)
            if dims := [str(dim) for each, dim in self._bucketed if each == index]:
                attributes.append(f"xopt.bucketed = array<i64: {', '.join(dims)}>")
        self._arguments.append((f"{value.name}: {value.type}", attributes))
        self._argument_of[node] = index
        self._nodes.entries[node] = fake if isinstance(fake, Symbolic | int | float) else value

    def _spell_strides(self, fake: torch.Tensor) -> list[str]:
        if is_same(get_strides(fake), get_row_major_strides(fake.shape)):
            return []
        return [f"xopt.strides = #xopt.exprs<{self._b.spell(get_strides(fake))}>"]

    def _find_addressed_inputs(self) -> dict[fx.Node, int]:
        """`as_strided` counts from the storage's start, and nothing guards an input's offset."""
        nodes = self._graph.find_nodes(op="call_function", target=aten.as_strided.default)
        origins = {
            get_origin(node) for node in nodes if len(node.args) > 3 and node.args[3] is not None
        }
        offsets = {
            x: get_static(x.meta["val"].storage_offset()) for x in origins if x in self._names
        }
        return {node: offset for node, offset in offsets.items() if offset is not None}

    def _visit(self, node: fx.Node) -> None:
        if node.op == "placeholder":
            self._add_argument(node, node.meta.get("val"))
        elif node.op == "get_attr":
            constant = _torch.get_attribute(node)
            self._nodes.entries[node] = constant
            if isinstance(constant, torch.Tensor):
                self._constants.append(constant)
                self._add_argument(node, node.meta["val"])
        elif node.op == "call_function" and node.target is not aten._assert_tensor_metadata.default:
            is_unused_part = node.target is operator.getitem and not node.users
            if not (get_viewed(node) or is_unused_part or self._numbers.can_wait(node)):
                self._nodes.get(mutations.normalize(node))

    def _import_outputs(self, whole: bool) -> tuple[list[fx.Node], Recipe, list[Place] | None]:
        """Returns the nodes that the program returns, and how the outputs follow from them."""
        outputs = self._graph.output_node().args[0]
        # After an update, functionalization goes on with the new value in place of the input.
        inputs = dict(self._argument_of)
        for node in self._updates:
            target, source = node.all_input_nodes[0], node.all_input_nodes[-1]
            inputs[node] = inputs[target]
            inputs.setdefault(source, inputs[target])
        results: list[fx.Node] = []

        def find(node: fx.Node) -> Recipe | None:
            if node in inputs and not whole:
                return Recipe("inputs", inputs[node])
            if get_viewed(node) and not whole:
                return None
            if self._numbers.holds(node) and self._numbers.can_wait(node) and not whole:
                return self._numbers.find(node)
            entry = self._nodes.get(node)
            if not isinstance(entry, Value | Object):
                return replay(entry, self._b.symbols, find)
            if node not in results:
                results.append(node)
            return Recipe("values", results.index(node))

        recipe = replay(outputs, self._b.symbols, find)
        nodes = [x for x in pytree.tree_leaves(outputs) if isinstance(x, fx.Node)]
        if whole or any(
            self._b.get_obstacle(x.meta.get("val")) or self._numbers.holds(x) for x in nodes
        ):
            return results, recipe, None
        return results, recipe, [self._place(x, find) for x in nodes]

    def _place(self, output: fx.Node, find: Callable[[fx.Node], Any]) -> Place:
        base = output
        while not (found := find(base)):
            base = get_viewed(base) or base
        view, whole = output.meta["val"], base.meta["val"]
        offset = (
            get_expr(view.storage_offset()) * view.itemsize
            - get_expr(whole.storage_offset()) * whole.itemsize
        )
        spell = self._b.symbols.to_formula
        sizes, strides = ([spell(get_expr(n)) for n in x] for x in (view.shape, view.stride()))
        return Place(found, ELEMENT_TYPES[view.dtype], sizes, strides, spell(offset))

    def run(self, whole: bool) -> ImportedGraph:
        b = self._b
        for node in self._graph.nodes:
            self._visit(node)
        returned, outputs, places = self._import_outputs(whole)

        values = [self._nodes.get(node) for node in returned]
        results: list[Declaration] = []
        for node, value in zip(returned, values, strict=True):
            fake: Any = node.meta.get("val")
            keeps_strides = isinstance(value, Value) and (not whole or _torch.is_dense(fake))
            results.append((value.type, self._spell_strides(fake) if keeps_strides else []))
        for node, value in self._nodes.new_values.items():
            values.append(value)
            results.append((value.type, [f"xopt.updates = {self._argument_of[node]}"]))
        b.location = ""
        b.write(f"return {join_names(values)} : {join_types(values)}" if values else "return")

        passed = b.symbols.get_passed()
        numbers = self._numbers.passed.values()
        numbered = [*passed, *(number for _, words in numbers for number in words)]
        symbols = [(f"%s{number}: index", [f"xopt.symbol = {number}"]) for number in numbered]
        return ImportedGraph(
            device=b.device,
            constants=self._constants,
            scalars=b.symbols.get_scalars(),
            symbol_scalars=list(passed.values()),
            calls=self._nodes.calls,
            outputs=outputs,
            numbers=[recipe for recipe, _ in numbers],
            reasons=self._nodes.reasons,
            places=None if numbers else places,
            tensors=[
                i for x, i in self._argument_of.items() if isinstance(self._nodes.get(x), Value)
            ],
            updated=[self._argument_of[node.all_input_nodes[0]] for node in self._updates],
            offsets=[
                (self._argument_of[x], self._names[x], offset)
                for x, offset in self._offsets.items()
            ],
            arguments=self._arguments + symbols,
            results=results,
            body=b.lines,
        )


def import_graph(
    source: fx.Graph,
    names: Sequence[str] = (),
    *,
    whole: bool = False,
    loose: Collection[int] = (),
    bucketed: Sequence[tuple[int, int]] = (),
) -> ImportedGraph:
    """`source` is functional, but for a closing `copy_` into each input that it updates.

    `names` are the inputs' names in messages. With `whole`, the program returns every tensor of
    the output itself; otherwise views and inputs are left to `outputs`. The inputs in `loose` only
    reach calls, and are passed on unchecked. `bucketed` has the inputs and dimensions that pick
    the bucket.
    """
    env = _get_fake_mode(source).shape_env
    solved = env.replacements if env else {}
    with torch.no_grad(), _torch.enable_python_dispatcher():
        while True:
            before = len(solved)
            graph = _Importer(source, names, loose, bucketed).run(whole)
            # A guard that solves a symbol outdates the types that were already written.
            if len(solved) == before:
                return graph
