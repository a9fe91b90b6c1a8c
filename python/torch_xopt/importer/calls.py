"""Ops that run in PyTorch, as `xopt.call`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from torch import fx

from .. import _torch
from .._torch import pytree
from .builder import Builder, Object, Value, join_names, join_types, quote
from .replay import Frame, Thunk, get_viewed, read, replay
from .symbols import Symbolic, get_row_major_strides, get_strides

_FUNCTIONALIZED = (_torch.auto_functionalized, _torch.auto_functionalized_v2)


@dataclasses.dataclass(frozen=True)
class Call:
    name: str
    # Returns the results that are not updates of operands.
    run: Callable[[Frame], list[Any]]


def _run_in_place(op: Any, /, _traced_offsets: list[int], **kwargs: Any) -> Any:
    """`auto_functionalized_v2` with no clones. Its views count from where the bases began."""
    for name in [name for name in kwargs if name.startswith("_") and name.endswith("_base_index")]:
        index, offset = kwargs[name], name.removesuffix("base_index") + "storage_offset"
        if offset in kwargs:
            kwargs[offset] += kwargs["_all_bases"][index].storage_offset() - _traced_offsets[index]
    return _torch.auto_functionalized_v2_dense(op, (), **kwargs)


class CallBuilder:
    """Writes the call of one node."""

    def __init__(self, b: Builder, node: fx.Node, get: Callable[[fx.Node], Any]) -> None:
        self._b = b
        self._node = node
        self._get = get
        self._operands: list[Value | Object] = []
        self._strides: list[str] = []
        self._read: dict[fx.Node, Thunk] = {}

    def _add_operand(self, node: fx.Node, *, is_updated: bool = False) -> Thunk:
        value, fake = self._get(node), node.meta.get("val")
        self._operands.append(value)
        is_loose = is_updated and get_viewed(node) is not None
        self._strides.append(self._spell_strides(value, fake, only_if_dense=is_loose))
        return read(len(self._operands) - 1)

    def _spell_strides(self, value: Value | Object, fake: Any, *, only_if_dense: bool) -> str:
        if not isinstance(value, Value):
            return "#xopt.exprs<>"
        keeps = not only_if_dense or _torch.is_dense(fake)
        strides = get_strides(fake) if keeps else get_row_major_strides(fake.shape)
        return f"#xopt.exprs<{self._b.spell(strides)}>"

    def _find(self, node: fx.Node) -> Thunk | None:
        if get_viewed(node):
            return None
        value = self._get(node)
        if not isinstance(value, Value | Object):
            return self._replay(value)
        if node not in self._read:
            self._read[node] = self._add_operand(node)
        return self._read[node]

    def _replay(self, argument: Any) -> Thunk:
        return replay(argument, self._b.symbols, self._find)

    def _tie(self) -> tuple[Callable[..., Any], dict[str, Thunk], list[int]]:
        """For a functionalized op: how to run it in place, what it updates, and those operands."""
        node = self._node
        function: Any = node.target
        if function is _torch.auto_functionalized_v2:
            names = ["_all_bases"]
        elif function is _torch.auto_functionalized:
            op: Any = node.args[0]
            names = _torch.get_mutable_args(op)[0]
        else:
            return function, {}, []
        updated = [x for name in names for x in pytree.tree_leaves(node.kwargs[name]) if x]
        if not all(isinstance(self._get(x), Value) for x in updated):
            return function, {}, []

        def add(argument: Any) -> Thunk:
            return replay(
                argument, self._b.symbols, lambda x: self._add_operand(x, is_updated=True)
            )

        thunks = {name: add(node.kwargs[name]) for name in names}
        if function is _torch.auto_functionalized:
            function = functools.partial(
                _torch.auto_functionalized_dense, _only_clone_these_tensors=()
            )
        else:
            function = _run_in_place
            thunks["_traced_offsets"] = self._replay(
                [x.meta["val"].storage_offset() for x in updated]
            )
        return function, thunks, list(range(len(updated)))

    def build(self, index: int, reason: str) -> tuple[Call, Any]:
        """Returns the call, and its results in the form of the node's value."""
        b, node = self._b, self._node
        function, thunks, tied = self._tie()
        args = self._replay(node.args)
        thunks |= {name: self._replay(x) for name, x in node.kwargs.items() if name not in thunks}

        fakes, structure = pytree.tree_flatten(node.meta.get("val"))
        entries = list(fakes)
        # Python numbers are constants, and known sizes are expressions.
        live = [
            i
            for i, fake in enumerate(fakes)
            if not isinstance(fake, int | float | None)
            and not (isinstance(fake, Symbolic) and b.symbols.is_known(fake))
        ]
        for i in live:
            why = b.get_obstacle(fakes[i])
            entries[i] = b.declare_object(why) if why else b.declare(fakes[i].dtype, fakes[i].shape)
        fresh = live[: len(live) - len(tied)]

        def run(frame: Frame) -> list[Any]:
            kwargs = {name: thunk(frame) for name, thunk in thunks.items()}
            results = pytree.tree_leaves(function(*args(frame), **kwargs))
            return [results[i] for i in fresh]

        op = node.args[0] if node.target in _FUNCTIONALIZED else node.target
        name = str(op) if isinstance(op, _torch.OpOverload) else getattr(op, "__name__", str(op))
        results = [entries[i] for i in live]
        strides = [self._spell_strides(entries[i], fakes[i], only_if_dense=True) for i in live]
        b.write(
            (f"{join_names(results)} = " if results else "")
            + f"xopt.call {quote(name)} id {index} ({join_names(self._operands)})"
            + (f" ties {[-1] * len(fresh) + tied}" if tied else "")
            + f" because {quote(reason)} {{operand_strides = [{', '.join(self._strides)}], "
            + f"result_strides = [{', '.join(strides)}]}}"
            + f" : ({join_types(self._operands)}) -> ({join_types(results)})"
        )
        return Call(name, run), structure.unflatten(entries)
