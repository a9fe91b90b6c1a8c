"""Ops that run in PyTorch, as `xopt.call`."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from torch import fx

from .. import _torch
from .._torch import pytree
from .builder import Builder, Object, UnsupportedError, Value, join_names, join_types, quote
from .mutations import get_updated_bases, mutate
from .replay import Frame, Thunk, read, replay
from .symbols import Symbolic, get_row_major_strides, get_strides
from .views import get_base, get_viewed, locate


@dataclasses.dataclass(frozen=True)
class Call:
    name: str
    # Returns the results that are not updates of operands.
    run: Callable[[Frame], list[Any]]


def _get_name(node: fx.Node) -> str:
    op: Any = node.args[0] if node.target is mutate else node.target
    if node.target is mutate:
        return str(op.name)
    return str(op) if isinstance(op, _torch.OpOverload) else getattr(op, "__name__", str(op))


class CallBuilder:
    """Writes the call of one node."""

    def __init__(self, b: Builder, node: fx.Node, get: Callable[[fx.Node], Any]) -> None:
        self._b = b
        self._node = node
        self._get = get
        self._operands = get_updated_bases(node)

    def _find(self, node: fx.Node) -> Thunk | None:
        if get_viewed(node):
            return None
        if not isinstance(self._get(node), Value | Object):
            return replay(self._get(node), self._b.symbols, self._find)
        if node not in self._operands:
            self._operands.append(node)
        return read(self._operands.index(node))

    def _spell_strides(
        self, value: Value | Object, fake: Any, *, only_if_dense: bool = False
    ) -> str:
        if not isinstance(value, Value):
            return "#xopt.exprs<>"
        keeps = not only_if_dense or _torch.is_dense(fake)
        strides = get_strides(fake) if keeps else get_row_major_strides(fake.shape)
        return f"#xopt.exprs<{self._b.spell(strides)}>"

    def _spell_windows(self, base: fx.Node, result: int) -> list[str]:
        """What the call writes of a base; none, if that may be everything."""
        updated: Any = self._node.args[1]
        views = [view for view in updated if get_base(view) is base]
        windows = []
        with contextlib.suppress(UnsupportedError):
            for view in views:
                # For a view of another type, the last view of the base's type stands in.
                while getattr(view.meta["val"], "dtype", None) != base.meta["val"].dtype:
                    view = view.args[0]
                fake = view.meta["val"]
                position = locate(self._b, base.meta["val"], fake, is_inside=True)
                windows.append(
                    f"#xopt.window<{result} [{self._b.spell(fake.shape)}] at {position}>"
                )
        return windows if len(windows) == len(views) and base not in views else []

    def build(self, index: int, reason: str) -> tuple[Call, Any]:
        """Returns the call, and its results in the form of the node's value."""
        b, node = self._b, self._node
        function: Any = node.target
        bases = get_updated_bases(node)
        arguments = (node.args[0], (), *node.args[2:]) if function is mutate else node.args
        args, kwargs = (replay(x, b.symbols, self._find) for x in (arguments, node.kwargs))

        fakes, structure = pytree.tree_flatten(node.meta.get("val"))
        entries = list(fakes)
        first_base = len(fakes) - len(bases)
        # Python numbers are constants, and known sizes are expressions.
        fresh = [
            i
            for i, fake in enumerate(fakes[:first_base])
            if not isinstance(fake, int | float | None)
            and not (isinstance(fake, Symbolic) and b.symbols.is_known(fake))
        ]
        for i in fresh:
            why = b.get_obstacle(fakes[i])
            entries[i] = b.declare_object(why) if why else b.declare(fakes[i].dtype, fakes[i].shape)
        results = [entries[i] for i in fresh]
        result_strides = [
            self._spell_strides(entries[i], fakes[i], only_if_dense=True) for i in fresh
        ]

        ties, windows = [-1] * len(fresh), []
        for operand, base in enumerate(bases):
            old = entries[first_base + operand] = self._get(base)
            if isinstance(old, Value):
                windows += self._spell_windows(base, len(results))
                results.append(b.declare(old.dtype, old.sizes))
                result_strides.append("#xopt.exprs<>")
                entries[first_base + operand] = results[-1]
                ties.append(operand)

        def run(frame: Frame) -> list[Any]:
            values = pytree.tree_leaves(function(*args(frame), **kwargs(frame)))
            return [values[i] for i in fresh]

        operands = [self._get(x) for x in self._operands]
        strides = [self._spell_strides(self._get(x), x.meta.get("val")) for x in self._operands]
        lists = {"operand_strides": strides, "result_strides": result_strides, "windows": windows}
        attributes = ", ".join(f"{key} = [{', '.join(x)}]" for key, x in lists.items() if x)
        b.write(
            (f"{join_names(results)} = " if results else "")
            + f"xopt.call {quote(_get_name(node))} id {index} ({join_names(operands)})"
            + (f" ties {ties}" if len(ties) > len(fresh) else "")
            + f" because {quote(reason)} {{{attributes}}}"
            + f" : ({join_types(operands)}) -> ({join_types(results)})"
        )
        return Call(_get_name(node), run), structure.unflatten(entries)
