"""Walks an FX graph, and gives it a signature."""

import dataclasses
import operator
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx

from .. import _torch
from .._torch import pytree
from . import ops  # noqa: F401 (it registers the lowerings)
from .builder import (
    Builder,
    Object,
    UnsupportedError,
    Value,
    join_names,
    join_types,
    quote,
)
from .calls import Call, CallBuilder
from .lowering import aten, has_lowering, lower
from .replay import Thunk, get_viewed, read, replay
from .symbols import Symbolic, get_row_major_strides, get_strides, is_same

_FRAME = re.compile(r'^ *File "(.*)", line (\d+)', re.MULTILINE)
_TORCH_FOLDER = f"{Path(torch.__file__).parent}/"

# A value's declaration in the signature, and its attributes.
_Declaration = tuple[str, list[str]]


@dataclasses.dataclass(frozen=True)
class ImportedGraph:
    """The program takes the graph's inputs, then `constants`, then the `symbol_scalars`."""

    device: torch.device
    constants: list[torch.Tensor]
    get_scalars: Callable[[Sequence[Any]], Sequence[Any]]
    symbol_scalars: list[int]
    calls: list[Call]
    # Takes the program's results followed by its arguments.
    get_outputs: Thunk
    # The arguments that kernels can take, and the inputs that the graph updates.
    tensors: list[int]
    updated: list[int]
    arguments: list[_Declaration]
    results: list[_Declaration]
    body: list[str]

    def get_text(self, unaligned: Collection[int] = ()) -> str:
        def spell(declarations: list[_Declaration], marked: Collection[int] = ()) -> str:
            lines = []
            for i, (text, attributes) in enumerate(declarations):
                listed = ", ".join([*attributes, *["xopt.unaligned"] * (i in marked)])
                lines.append(f"\n    {text}" + (f" {{{listed}}}" if listed else ""))
            return f"({','.join(lines)})"

        header = f"func.func @main{spell(self.arguments, unaligned)} -> {spell(self.results)} {{"
        return "\n  ".join([header, *self.body]) + "\n}\n"


def _get_location(node: fx.Node) -> str:
    """The innermost line outside PyTorch."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    return f" loc({quote(frames[-1][0])}:{frames[-1][1]}:0)" if frames else " loc(unknown)"


def _is_update(node: fx.Node) -> bool:
    target = node.args[0] if node.target is aten.copy_.default else None
    return isinstance(target, fx.Node) and target.op == "placeholder"


class _Importer:
    def __init__(self, module: fx.GraphModule, names: Sequence[str]) -> None:
        self._module = module
        nodes = list(module.graph.nodes)
        fakes = pytree.tree_leaves([node.meta.get("val") for node in nodes])
        gpus = (x.device for x in fakes if isinstance(x, torch.Tensor) and x.is_cuda)
        fake_mode: Any = _torch.detect_fake_mode(fakes) or _torch.FakeTensorMode()
        self._b = Builder(next(gpus, torch.device("cpu")), fake_mode)
        for node in nodes:
            if _torch.is_mutating(node.target) and not _is_update(node):
                self._b.veto = f"the graph changes a tensor's storage with {node.target}"

        # Each node's `Value`, `Object`, scalar or constant, or a list of those.
        self._entries: dict[fx.Node, Any] = {}
        self._calls: list[Call] = []
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        self._names = (
            dict(zip(self._inputs, names, strict=True)) if len(names) == len(self._inputs) else {}
        )
        self._constants: list[torch.Tensor] = []
        self._arguments: list[_Declaration] = []
        self._argument_of: dict[fx.Node, int] = {}
        self._updates: dict[int, Value] = {}

    def count_solved_symbols(self) -> int:
        env = self._b.fake_mode.shape_env
        return len(env.replacements) if env else 0

    def _add_argument(self, node: fx.Node, fake: Any) -> None:
        b, index = self._b, len(self._arguments)
        if node.op == "placeholder":
            b.symbols.add_input(index, fake)
        why = b.get_obstacle(fake)
        value = b.declare_object(why) if why else b.declare(fake.dtype, fake.shape)
        attributes = [f"xopt.name = {quote(self._names.get(node, node.name))}"]
        if not why:
            b.symbols.add_buffer(fake)
            attributes += self._spell_strides(fake)
        self._arguments.append((f"{value.name}: {value.type}", attributes))
        self._argument_of[node] = index
        self._entries[node] = fake if isinstance(fake, Symbolic | int | float) else value

    def _spell_strides(self, fake: torch.Tensor) -> list[str]:
        if is_same(get_strides(fake), get_row_major_strides(fake.shape)):
            return []
        return [f"xopt.strides = #xopt.exprs<{self._b.spell(get_strides(fake))}>"]

    def _get(self, node: fx.Node) -> Any:
        """Views are imported only once a kernel needs them."""
        if node not in self._entries:
            outer = self._b.location
            self._import(node)
            self._b.location = outer
        return self._entries[node]

    def _get_operand(self, node: fx.Node) -> Any:
        fake = node.meta.get("val")
        if get_viewed(node) and (obstacle := self._b.get_obstacle(fake)):
            raise UnsupportedError(obstacle)
        entry = self._get(node)
        if isinstance(entry, Object):
            raise UnsupportedError(entry.why)
        if isinstance(entry, torch.SymFloat | torch.SymBool):
            raise UnsupportedError("it takes a Python number that may change")
        return entry

    def _lower(self, node: fx.Node) -> Any:
        if not has_lowering(node.target) and not _is_update(node):
            raise UnsupportedError("xopt has no kernel for it")
        operands: Any = fx.node.map_arg((node.args, node.kwargs), self._get_operand)
        args, kwargs = operands
        if _is_update(node):
            old, new = args[:2]
            target: Any = node.args[0]
            self._updates[self._argument_of[target]] = self._b.operand(new, old.dtype, old.sizes)
            return self._updates[self._argument_of[target]]
        result = lower(self._b, node.target, args, kwargs, node.meta["val"])
        is_returned = any(user.op == "output" for user in node.users)
        if is_returned and args and result is args[0] and node.args[0] in self._argument_of:
            reason = quote("the caller needs it apart from the argument")
            return self._b.emit(
                result.dtype, result.sizes, f"xopt.copy {result.name} because {reason} :"
            )
        if isinstance(result, list) and any(
            user.users and user.args[1] not in range(len(result)) for user in node.users
        ):
            raise UnsupportedError("xopt does not compute all of its results")
        return result

    def _import(self, node: fx.Node) -> None:
        b, fake = self._b, node.meta.get("val")
        b.location = _get_location(node)
        parent: Any = node.args[0] if node.target is operator.getitem else None
        if isinstance(fake, Symbolic) and b.symbols.is_known(fake):
            self._entries[node] = fake
        elif parent and isinstance(self._get(parent), list | tuple):
            self._entries[node] = self._get(parent)[node.args[1]]
        else:
            try:
                self._entries[node] = self._lower(node)
            except UnsupportedError as error:
                call, self._entries[node] = CallBuilder(b, node, self._get).build(
                    len(self._calls), str(error)
                )
                self._calls.append(call)

    def _visit(self, node: fx.Node) -> None:
        if node.op == "placeholder":
            self._add_argument(node, node.meta.get("val"))
        elif node.op == "get_attr":
            constant = operator.attrgetter(str(node.target))(self._module)
            self._entries[node] = constant
            if isinstance(constant, torch.Tensor):
                self._constants.append(constant)
                node.meta["val"] = self._b.fake_mode.from_tensor(constant, static_shapes=True)
                self._add_argument(node, node.meta["val"])
        elif node.op == "call_function" and node.target is not aten._assert_tensor_metadata.default:
            is_unused_part = node.target is operator.getitem and not node.users
            if not get_viewed(node) and not is_unused_part:
                self._import(node)

    def _import_outputs(self, whole: bool) -> tuple[list[fx.Node], Thunk]:
        """Returns the nodes that the program returns, and how the outputs follow from them."""
        outputs = self._module.graph.output_node().args[0]
        # After an update, functionalization goes on with the new value in place of the input.
        inputs = dict(self._argument_of)
        for node in filter(_is_update, self._module.graph.nodes):
            target, source = node.all_input_nodes[0], node.all_input_nodes[-1]
            inputs[node] = inputs[target]
            inputs.setdefault(source, inputs[target])
        results: list[fx.Node] = []

        def find(node: fx.Node) -> Thunk | None:
            if node in inputs and not whole:
                index = inputs[node]
                return lambda frame: frame.values[len(results) + index]
            if get_viewed(node) and not whole:
                return None
            entry = self._get(node)
            if not isinstance(entry, Value | Object):
                return replay(entry, self._b.symbols, find)
            if node not in results:
                results.append(node)
            return read(results.index(node))

        return results, replay(outputs, self._b.symbols, find)

    def run(self, whole: bool) -> ImportedGraph:
        b = self._b
        for node in self._module.graph.nodes:
            self._visit(node)
        returned, get_outputs = self._import_outputs(whole)

        values = [self._get(node) for node in returned]
        results: list[_Declaration] = []
        for node, value in zip(returned, values, strict=True):
            fake: Any = node.meta.get("val")
            keeps_strides = isinstance(value, Value) and (not whole or _torch.is_dense(fake))
            results.append((value.type, self._spell_strides(fake) if keeps_strides else []))
        for index, value in self._updates.items():
            values.append(value)
            results.append((value.type, [f"xopt.updates = {index}"]))
        b.location = ""
        b.write(f"return {join_names(values)} : {join_types(values)}" if values else "return")

        passed = b.symbols.get_passed()
        symbols = [(f"%s{number}: index", [f"xopt.symbol = {number}"]) for number in passed]
        updates = filter(_is_update, self._module.graph.nodes)
        return ImportedGraph(
            device=b.device,
            constants=self._constants,
            get_scalars=b.symbols.compile_scalars(),
            symbol_scalars=list(passed.values()),
            calls=self._calls,
            get_outputs=get_outputs,
            tensors=[i for x, i in self._argument_of.items() if isinstance(self._get(x), Value)],
            updated=[self._argument_of[node.all_input_nodes[0]] for node in updates],
            arguments=self._arguments + symbols,
            results=results,
            body=b.lines,
        )


def import_graph(
    module: fx.GraphModule, names: Sequence[str] = (), *, whole: bool = False
) -> ImportedGraph:
    """`module` is functional, but for a closing `copy_` into each input that it updates.

    `names` are the inputs' names in messages. With `whole`, the program returns every tensor of
    the output itself; otherwise views and inputs are left to `get_outputs`.
    """
    with torch.no_grad(), _torch.enable_python_dispatcher():
        while True:
            importer = _Importer(module, names)
            before = importer.count_solved_symbols()
            graph = importer.run(whole)
            # A guard that solves a symbol outdates the types that were already written.
            if importer.count_solved_symbols() == before:
                return graph
