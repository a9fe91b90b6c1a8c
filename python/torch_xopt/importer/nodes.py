"""Imports one node at a time: as kernels' ops if it can, and else as a call."""

import dataclasses
import operator
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import fx

from .. import _torch
from . import ops  # noqa: F401 (it registers the lowerings)
from .builder import Builder, Object, UnsupportedError, Value, quote
from .calls import REASON, Call, CallBuilder, is_forced
from .lowering import has_lowering, lower
from .mutations import (
    clone_base,
    get_fakes,
    get_updated_bases,
    insert,
    is_input_update,
    make_in_place,
    mutate,
)
from .numbers import HostNumbers, lower_with_numbers
from .symbols import Symbolic
from .views import (
    aten,
    get_base,
    get_consumers,
    get_viewed,
    locate,
    may_overlap_itself,
    window,
    window_scatter,
)

# The key of `meta` that names the node which this one stands for, in the caller's graph.
ORIGINAL = "xopt_original"

_FRAME = re.compile(r'^ *File "(.*)", line (\d+)', re.MULTILINE)
_TORCH_FOLDER = f"{Path(torch.__file__).parent}/"


def get_source(node: fx.Node) -> str:
    """The innermost line outside PyTorch, as `file:line`."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    return ":".join(frames[-1]) if frames else ""


def _get_location(node: fx.Node) -> str:
    path, _, line = get_source(node).rpartition(":")
    return f" loc({quote(path)}:{line}:0)" if line else " loc(unknown)"


def get_origin(node: fx.Node) -> fx.Node:
    """Follows first operands and updated bases back, to the input that `node` may be a value of."""
    while True:
        source: Any = node.args[0] if node.args else None
        if not isinstance(source, fx.Node) or node.target is aten.clone.default:
            return node
        key: Any = node.args[-1]
        bases = get_updated_bases(source)
        index = key - len(source.meta["val"]) if bases else 0
        node = bases[index] if -len(bases) <= index < 0 else source


class NodeImporter:
    def __init__(self, b: Builder, graph: fx.Graph, numbers: HostNumbers) -> None:
        self._b, self._numbers = b, numbers
        self._updated_inputs = {x.all_input_nodes[0] for x in graph.nodes if is_input_update(x)}
        self._feeding_updates: set[fx.Node] = set()
        for node in reversed(graph.nodes):
            if is_input_update(node) or node in self._feeding_updates:
                self._feeding_updates.update(node.all_input_nodes)
        # Each node's `Value`, `Object`, scalar or constant, or a list of those.
        self.entries: dict[fx.Node, Any] = {}
        self.calls: list[Call] = []
        self.reasons: dict[str, str] = {}
        # The last value of each updated input that kernels can take.
        self.new_values: dict[fx.Node, Value] = {}

    def get(self, node: fx.Node) -> Any:
        """Imports the node if need be. Views wait until a kernel needs them."""
        if node not in self.entries:
            outer, self._b.location = self._b.location, _get_location(node)
            self.entries[node] = self._import(node)
            self._b.location = outer
        return self.entries[node]

    def _get_operand(self, node: fx.Node) -> Any:
        if get_viewed(node) and (obstacle := self._b.get_obstacle(node.meta.get("val"))):
            raise UnsupportedError(obstacle)
        entry = self.get(node)
        if isinstance(entry, Object):
            raise UnsupportedError(entry.why)
        if isinstance(entry, torch.SymFloat | torch.SymBool):
            raise UnsupportedError("it takes a Python number that may change")
        return entry

    def _get_operands(self, arguments: Any, known: Mapping[fx.Node, Any] = {}) -> Any:
        return fx.node.map_arg(arguments, lambda x: known.get(x) or self._get_operand(x))

    def _import(self, node: fx.Node) -> Any:
        fake = node.meta.get("val")
        parent: Any = node.args[0] if node.target is operator.getitem else None
        if isinstance(fake, Symbolic) and self._b.symbols.is_known(fake):
            return fake
        if parent and isinstance(self.get(parent), list | tuple):
            return self.get(parent)[node.args[1]]
        try:
            return self._lower(node)
        except UnsupportedError as error:
            return self._call(node, str(error))

    def _lower(self, node: fx.Node) -> Any:
        b, op = self._b, node.target
        if is_forced(node):
            raise UnsupportedError(node.meta[REASON])
        if op is mutate:
            return self._lower_mutation(node)
        if op is window_scatter:
            return self._lower_window_scatter(node)
        if is_input_update(node):
            return self._lower_input_update(node)
        viewed = get_viewed(node)
        if op is window or (viewed and op is not operator.getitem and self._is_hidden(viewed)):
            return self._lower_from_base(node)
        if not has_lowering(op) or _torch.is_mutating(op):
            raise UnsupportedError("xopt has no kernel for it")

        numbers = self._numbers.pass_operands(node)
        args, kwargs = self._get_operands((node.args, node.kwargs), numbers)
        result = lower_with_numbers(b, op, args, kwargs, node.meta["val"], numbers.values())
        is_returned = any(user.op == "output" for user in node.users)
        if (
            is_returned
            and args
            and result is args[0]
            and node.all_input_nodes[0].op == "placeholder"
        ):
            reason = quote("the caller needs it apart from the argument")
            return b.emit(result.dtype, result.sizes, f"xopt.copy {result.name} because {reason} :")
        if isinstance(result, list) and any(
            user.users and user.args[1] not in range(len(result)) for user in node.users
        ):
            raise UnsupportedError("xopt does not compute all of its results")
        return result

    def _is_hidden(self, view: fx.Node) -> bool:
        """Whether it is a view that kernels cannot take, though they may take views of it."""
        return get_viewed(view) is not None and self._b.get_obstacle(view.meta["val"]) is not None

    def _lower_from_base(self, node: fx.Node) -> Value:
        base, view = get_base(node), node.meta["val"]
        source = self._get_operand(base)
        if obstacle := self._b.get_obstacle(view):
            raise UnsupportedError(obstacle)
        position = locate(
            self._b, base.meta["val"], view, is_inside=node.meta.get("is_inside", False)
        )
        return self._b.view_at(source, view.shape, position)

    def _lower_window_scatter(self, node: fx.Node) -> Value:
        dest, new = self._get_operands(node.args[:2])
        base, _, *place = get_fakes(node.args)
        return self._write_view(new, dest, base, window(base, *place), is_inside=False)

    def _write_view(
        self, new: Value, dest: Value, base: torch.Tensor, view: torch.Tensor, *, is_inside: bool
    ) -> Value:
        """`dest` with `new` where the fake `view` lies in the fake `base`."""
        if may_overlap_itself(view):
            raise UnsupportedError("it writes to elements that overlap")
        position = locate(self._b, base, view, is_inside=is_inside)
        return self._b.scatter(self._b.operand(new, dest.dtype, view.shape), dest, position)

    def _lower_input_update(self, node: fx.Node) -> Any:
        target, source = node.all_input_nodes[0], node.all_input_nodes[-1]
        if (
            not get_viewed(source)
            and isinstance(self.get(source), Object)
            and self.get(source) is self.get(target)
        ):
            return self.get(target)
        if isinstance(self.get(target), Value) and self._b.get_obstacle(source.meta["val"]):
            # As a call, the update would be hidden from the compiler.
            source = insert(node, target.meta["val"], aten.copy.default, target, source)
        old, new = self._get_operands((target, source))
        self.new_values[target] = self._b.operand(new, old.dtype, old.sizes)
        return self.new_values[target]

    def _lower_mutation(self, node: fx.Node) -> list[Any]:
        b = self._b
        parts: Any = node.args
        mutation, updated, args, kwargs = parts
        if not has_lowering(mutation.function):
            raise UnsupportedError("xopt has no kernel for it")
        bases = {base: self._get_operand(base) for base in get_updated_bases(node)}
        # Each updated argument needs an identity of its own, even if two hold the same value.
        own = {view: dataclasses.replace(self._get_operand(view)) for view in updated}
        args, kwargs = self._get_operands((args, kwargs), own)
        outputs = node.meta["val"][: len(node.meta["val"]) - len(bases)]

        b.updates.clear()
        results = lower(
            b, mutation.function, args, kwargs, outputs[0] if len(outputs) == 1 else outputs
        )
        for view, old in own.items():
            base, new = get_base(view), b.updates.get(old)
            if new and view is base:
                bases[base] = new
            elif new:
                fakes = base.meta["val"], view.meta["val"]
                bases[base] = self._write_view(new, bases[base], *fakes, is_inside=True)
        return [*([results] if len(outputs) == 1 else results), *bases.values()]

    def _may_overwrite(self, base: fx.Node, node: fx.Node) -> bool:
        """The compiler decides this for tensors, but it cannot copy an object."""
        if base.op != "call_function" and base not in self._updated_inputs:
            return False
        return all(
            user is node or user in self.entries or (is_input_update(user) and user.args[0] is base)
            for user, _ in get_consumers(base)
        )

    def _call(self, node: fx.Node, reason: str) -> Any:
        self.reasons.setdefault(node.meta[ORIGINAL], reason)
        is_step = node in self._feeding_updates and not get_viewed(node) and not self._b.veto
        if is_step and get_origin(node) in self._updated_inputs:
            node = make_in_place(node, self.entries.__contains__) or node
        for base in get_updated_bases(node):
            if not isinstance(self.get(base), Value) and not self._may_overwrite(base, node):
                self._call(clone_base(node, base), "its old value is still needed")
        builder = CallBuilder(self._b, node, self.get)
        self.entries[node] = builder.build(self.calls, reason)
        return self.entries[node]
