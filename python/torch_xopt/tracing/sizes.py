"""Chooses which sizes are symbolic, and makes the fake inputs."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from ..importer import Formula, to_formula
from .invocation import Invocation, Usage
from .signature import is_argument

# By the name of a tensor, the dimensions that vary.
Marks = Mapping[str, Collection[int]]


@dataclasses.dataclass(frozen=True)
class Dims:
    # For each tensor among the arguments, by its number: the dimensions with a symbol of their own.
    own: dict[int, list[int]]
    # The numbers and dimensions that pick the bucket.
    bucketed: list[tuple[int, int]]

    def without_0_and_1(self, tensors: Sequence[Tensor]) -> "Dims":
        own = {
            n: [dim for dim in dims if tensors[n].shape[dim] > 1] for n, dims in self.own.items()
        }
        return Dims(own, [(n, dim) for n, dim in self.bucketed if dim in own[n]])


def choose_dims(call: Invocation, usage: Usage, marks: Marks | None, earlier: Marks) -> Dims:
    """`earlier` has the dimensions that were symbolic in other traces."""
    known = {call.state.name(path) for path in [*call.state.tensors, *call.leaves]}
    for name in marks or ():
        if name not in known:
            raise ValueError(f"xopt: dynamic names {name!r}, which is not an argument")
    given = {
        number: x
        for number, x in enumerate(usage.tensors)
        if is_argument(call.get_path(x)) and number not in usage.loose
    }
    own = {}
    for number, x in given.items():
        dims = (marks or {}).get(name := call.get_name(x), ())
        if not all(dim in range(x.ndim) for dim in dims):
            raise ValueError(f"xopt: dynamic has {list(dims)} for {name!r}, whose rank is {x.ndim}")
        own[number] = {*dims, *_torch.get_marked_dims(x)}
    if marks is None and not any(own.values()):
        own |= {number: {0} for number in [n for n, x in given.items() if x.ndim][:1]}
    bucketed = next(([(n, dim) for dim in sorted(dims)[:2]] for n, dims in own.items() if dims), [])
    # A size of 1 may be one that broadcasts.
    for number, x in given.items():
        own[number] |= {
            i for i in earlier.get(call.get_name(x), ()) if x.shape[i:][:1] not in ((), (1,))
        }
    return Dims({number: sorted(dims) for number, dims in own.items()}, bucketed)


def _follow_sizes(tensor: Tensor, sizes: Sequence[Any]) -> list[Any]:
    """The tensor's strides, in terms of `sizes` as far as it is dense."""
    strides: list[Any] = [*tensor.stride()]
    span, symbolic = 1, 1
    is_row_major = tensor.is_contiguous()
    for dim in sorted(range(tensor.ndim), key=lambda i: (not is_row_major and strides[i], -i)):
        if is_row_major or strides[dim] == span:
            strides[dim] = symbolic
            span, symbolic = span * tensor.shape[dim], symbolic * sizes[dim]
    return strides


class FakeInputs:
    """The tensors, and then the integers."""

    def __init__(self, tensors: Sequence[Tensor], dims: Dims, integers: Collection[int]) -> None:
        self._mode = _torch.create_fake_mode()
        self._sources: dict[Any, Formula] = {}
        symbols = {
            (number, dim): self._create(tensors[number].shape[dim], ["size", number, dim])
            for number, own in dims.own.items()
            for dim in own
        }
        # Other arguments that have a bucketed size in the same dimension are taken to follow it.
        tied = {
            (dim, tensors[number].shape[dim]): symbols[number, dim] for number, dim in dims.bucketed
        }
        self.values: list[Any] = []
        # As they were before tracing fixed any.
        self.sizes: list[tuple[int | None, ...]] = []
        for number, x in enumerate(tensors):
            ties = tied if number in dims.own and not isinstance(x, torch.nn.Parameter) else {}
            sizes = [symbols.get((number, i), ties.get((i, n), n)) for i, n in enumerate(x.shape)]
            self.values.append(_torch.make_fake(self._mode, x, sizes, _follow_sizes(x, sizes)))
            self.sizes.append(tuple(n if isinstance(n, int) else None for n in sizes))
        for value in integers:
            self.values.append(self._create(value, ["input", len(self.values)]))

    def _create(self, value: int, source: list[Any]) -> torch.SymInt:
        symbol = _torch.create_symbol(self._mode, value, is_size=source[0] == "size")
        self._sources[symbol.node.expr] = source
        return symbol

    def get_conditions(self) -> list[Formula]:
        """All that has been assumed about the symbols so far."""
        conditions = _torch.get_conditions(self._mode, self._sources)
        return [to_formula(condition, self._sources) for condition in conditions]
