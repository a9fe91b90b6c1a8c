"""Ops that run in PyTorch, as `xopt.call`."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

from torch import fx

from .. import _torch
from .._torch import pytree
from . import collectives
from .builder import Builder, Object, UnsupportedError, Value, join_names, join_types, quote
from .mutations import get_updated_bases, mutate
from .replay import Frame, Recipe, replay
from .symbols import Symbolic, get_expr, get_row_major_strides, get_strides
from .views import get_base, get_viewed, locate

# Keys of a node's `meta`.
REASON, _NAME = "xopt_reason", "xopt_name"
# The ops that may be recorded in a CUDA graph.
CAPTURABLE: set[_torch.OpOverload] = set()


@dataclasses.dataclass(frozen=True)
class Call:
    name: str
    recipe: Recipe
    # Which leaves of its value are results, rather than constants or updates of operands.
    results: list[int]
    # Why it cannot be part of a CUDA graph, if it cannot.
    obstacle: str | None

    @functools.cached_property
    def _function(self) -> Callable[[Frame], Any]:
        return self.recipe.compile()

    def run(self, frame: Frame) -> list[Any]:
        values = pytree.tree_leaves(self._function(frame))
        return [values[i] for i in self.results]


def force_call(node: fx.Node, reason: str, name: str | None = None) -> None:
    """Has the node run as a call, whatever kernels could do. `name` is what reports show."""
    node.meta |= {REASON: reason, _NAME: name}


def is_forced(node: fx.Node) -> bool:
    return REASON in node.meta


def _get_name(node: fx.Node) -> str:
    if name := node.meta.get(_NAME):
        return str(name)
    op: Any = node.args[0] if node.target is mutate else node.target
    if node.target is mutate:
        return str(op.name)
    return str(op) if isinstance(op, _torch.OpOverload) else getattr(op, "__name__", str(op))


def _is_unused(node: fx.Node, leaf: int) -> bool:
    """Such a result is dropped unchecked, since some of PyTorch's fakes get those wrong."""
    parts = node.meta.get("val")
    return (
        isinstance(parts, tuple)
        and all(map(pytree.tree_is_leaf, parts))
        and all(
            user.target is operator.getitem
            and not (user.users and user.args[1] in (leaf, leaf - len(parts)))
            for user in node.users
        )
    )


class CallBuilder:
    """Writes the call of one node."""

    def __init__(self, b: Builder, node: fx.Node, get: Callable[[fx.Node], Any]) -> None:
        self._b = b
        self._node = node
        self._get = get
        self._operands = get_updated_bases(node)

    def _get_call(self) -> tuple[Any, Any, Any]:
        """The function, with its `args` and `kwargs`."""
        node = self._node
        parts: Any = node.args
        if node.target is mutate:
            return parts[0].function, parts[2], parts[3]
        if collectives.is_collective(node):
            return collectives.communicate, (node.target, *parts), node.kwargs
        return node.target, parts, node.kwargs

    def _find(self, node: fx.Node) -> Recipe | None:
        if get_viewed(node):
            return None
        if not isinstance(self._get(node), Value | Object):
            return replay(self._get(node), self._b.symbols, self._find)
        if node not in self._operands:
            self._operands.append(node)
        return Recipe("values", self._operands.index(node))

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

    def _find_obstacle(self, recipe: Recipe, values: list[Value | Object]) -> str | None:
        if recipe.detail is collectives.communicate:
            if obstacle := collectives.find_obstacle(*self._get_call()[1:], self._b.device):
                return obstacle
        elif recipe.detail not in CAPTURABLE:
            return "it is not declared capturable"
        tensors = [x for x in values if isinstance(x, Value)]
        if len(tensors) < len(values):
            return "it takes or gives a value that kernels cannot"
        # A graph is recorded for the sizes of its operands.
        sizes = {get_expr(size) for x in tensors for size in x.sizes}
        scalars = [
            self._b.symbols.get_requested(x.detail) for x in recipe.walk() if x.kind == "scalars"
        ]
        if not all(x in sizes or x.free_symbols <= sizes for x in scalars):
            return "it takes a Python number that may change"
        return None

    def build(self, calls: list[Call], reason: str) -> Any:
        """Adds the call to `calls`, and returns its results in the form of the node's value."""
        b, node = self._b, self._node
        bases = get_updated_bases(node)
        function, *arguments = self._get_call()
        recipe = Recipe("call", function, [replay(x, b.symbols, self._find) for x in arguments])

        fakes, structure = pytree.tree_flatten(node.meta.get("val"))
        entries = list(fakes)
        first_base = len(fakes) - len(bases)
        # Python numbers are constants, and known sizes are expressions.
        fresh = [
            i
            for i, fake in enumerate(fakes[:first_base])
            if not isinstance(fake, int | float | None)
            and not _is_unused(node, i)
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

        operands = [self._get(x) for x in self._operands]
        call = Call(_get_name(node), recipe, fresh, self._find_obstacle(recipe, operands + results))
        strides = [self._spell_strides(self._get(x), x.meta.get("val")) for x in self._operands]
        lists = {"operand_strides": strides, "result_strides": result_strides, "windows": windows}
        attributes = ", ".join(f"{key} = [{', '.join(x)}]" for key, x in lists.items() if x)
        b.write(
            (f"{join_names(results)} = " if results else "")
            + ("xopt.call" if call.obstacle else "xopt.call capturable")
            + f" {quote(call.name)} id {len(calls)} ({join_names(operands)})"
            + (f" ties {ties}" if len(ties) > len(fresh) else "")
            + f" because {quote(reason)} {{{attributes}}}"
            + f" : ({join_types(operands)}) -> ({join_types(results)})"
        )
        calls.append(call)
        return structure.unflatten(entries)
