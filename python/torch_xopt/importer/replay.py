"""Rebuilds an FX argument when the program runs.

Views are taken again in PyTorch, from their base. A fallback then sees eager's strides at no
cost, and outputs share memory exactly as in eager.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import fx

from .symbols import Symbolic, Symbols, get_expr


class Frame(NamedTuple):
    values: Sequence[Any]
    scalars: Sequence[Any]


Thunk = Callable[[Frame], Any]


def read(index: int) -> Thunk:
    return lambda frame: frame.values[index]


def replay(argument: Any, symbols: Symbols, find: Callable[[fx.Node], Thunk | None]) -> Thunk:
    """`find` says where a node's value will be, or gives `None` to have a view taken again."""

    def visit(item: Any) -> Thunk:
        if isinstance(item, list | tuple):
            parts = [*map(visit, item)]
            kind = list if isinstance(item, list) else tuple
            return lambda frame: kind([part(frame) for part in parts])
        if isinstance(item, dict):
            named = {name: visit(part) for name, part in item.items()}
            return lambda frame: {name: part(frame) for name, part in named.items()}
        if isinstance(item, Symbolic):
            index = symbols.request(get_expr(item))
            return lambda frame: frame.scalars[index]
        if not isinstance(item, fx.Node):
            return lambda frame: item
        if found := find(item):
            return found
        view: Any = item.target
        args, kwargs = visit(item.args), visit(item.kwargs)
        return lambda frame: view(*args(frame), **kwargs(frame))

    return visit(argument)
