"""Rebuilds an FX argument when the program runs.

Views are taken again in PyTorch, from their base. A fallback then sees eager's strides at no
cost, and outputs share memory exactly as in eager.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import fx

from .symbols import Symbolic, Symbols, get_expr


class Frame(NamedTuple):
    values: Sequence[Any]
    scalars: Sequence[Any]
    inputs: Sequence[Any] | Mapping[int, Any] = ()


class Recipe(NamedTuple):
    """How to make a value.

    If `kind` is a field of `Frame`, `detail` is an index into it. Otherwise the value is the
    `constant` `detail`, a `list` or `tuple` of `parts`, a `dict` of them whose keys are `detail`,
    or the `call` of `detail` on the `args` and `kwargs` in `parts`.
    """

    kind: str
    detail: Any = None
    parts: Sequence["Recipe"] = ()

    def walk(self) -> Iterator["Recipe"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def compile(self) -> Callable[[Frame], Any]:
        kind, detail, parts = self.kind, self.detail, [part.compile() for part in self.parts]
        if kind in Frame._fields:
            field = Frame._fields.index(kind)
            return lambda frame: frame[field][detail]
        return {
            "constant": lambda frame: detail,
            "list": lambda frame: [part(frame) for part in parts],
            "tuple": lambda frame: tuple([part(frame) for part in parts]),
            "dict": lambda frame: {k: part(frame) for k, part in zip(detail, parts, strict=True)},
            "call": lambda frame: detail(*parts[0](frame), **parts[1](frame)),
        }[kind]


def replay(argument: Any, symbols: Symbols, find: Callable[[fx.Node], Recipe | None]) -> Recipe:
    """`find` says where a node's value will be, or gives `None` to have a view taken again."""

    def visit(item: Any) -> Recipe:
        if isinstance(item, list | tuple):
            return Recipe("list" if isinstance(item, list) else "tuple", None, [*map(visit, item)])
        if isinstance(item, dict):
            return Recipe("dict", list(item), [*map(visit, item.values())])
        if isinstance(item, Symbolic):
            return Recipe("scalars", symbols.request(get_expr(item)))
        if not isinstance(item, fx.Node):
            return Recipe("constant", item)
        return find(item) or Recipe("call", item.target, [visit(item.args), visit(item.kwargs)])

    return visit(argument)
