"""Finds the IR for one ATen op: its own lowering, a view, or a decomposition into others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from .. import _torch
from .._torch import pytree
from .builder import Builder, UnsupportedError, Value

Op = _torch.OpOverload | _torch.OpOverloadPacket
_Table = dict[Op, Callable[..., Any]]
Function = TypeVar("Function", bound=Callable[..., Any])

aten = torch.ops.aten

_LOWERINGS: _Table = {}
_DECOMPOSITIONS: _Table = {}

# Their results depend on more than the operand's elements in order.
_OPAQUE_VIEWS = (aten.as_strided, aten._reshape_alias, aten._neg_view, aten._conj)


def _register(table: _Table, *ops: Op) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(ops, function))
        return function

    return register


def lowers(*ops: Op) -> Callable[[Function], Function]:
    """Registers `function(builder, fake result, *arguments)`, whose tensors are `Value`s."""
    return _register(_LOWERINGS, *ops)


def decomposes(*ops: Op) -> Callable[[Function], Function]:
    """Registers a function that computes the op in plain PyTorch."""
    return _register(_DECOMPOSITIONS, *ops)


def is_view(op: object) -> bool:
    return op is aten._unsafe_view.default or (isinstance(op, _torch.OpOverload) and op.is_view)


def _look_up(table: _Table, op: _torch.OpOverload) -> Callable[..., Any] | None:
    return table.get(op) or table.get(op.overloadpacket)


def has_lowering(op: object) -> bool:
    if not isinstance(op, _torch.OpOverload) or _torch.is_mutating(op):
        return False
    return bool(_look_up(_LOWERINGS, op) or _look_up(_DECOMPOSITIONS, op) or is_view(op))


def _lower_view(
    b: Builder, op: _torch.OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if op.overloadpacket in _OPAQUE_VIEWS or op is aten.view.dtype:
        raise UnsupportedError("it depends on the layout in memory")
    source, *rest = args
    views = op(b.make_fake(source), *rest, **kwargs)
    return pytree.tree_map(lambda v: b.view(source, v.shape, v.stride(), v.storage_offset()), views)


class _Decomposer(_torch.TorchDispatchMode):
    """Runs a function on fake tensors, and lowers each op that it calls."""

    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self._builder = builder
        self._values: dict[torch.Tensor, Value] = {}

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        args, kwargs = pytree.tree_map_only(Value, self._make_fake, (args, kwargs))
        with self._builder.fake_mode, self:
            results = function(*args, **kwargs)
        if results is NotImplemented:
            raise UnsupportedError("xopt has no kernel for these arguments")
        return self._get_values(results)

    def _make_fake(self, value: Value) -> torch.Tensor:
        fake = self._builder.make_fake(value)
        self._values[fake] = value
        return fake

    def _get_values(self, fakes: Any) -> Any:
        return pytree.tree_map_only(torch.Tensor, self._values.__getitem__, fakes)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _torch.is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        out = op(*args, **kwargs)
        if isinstance(out, torch.Tensor | list | tuple):
            values = lower(self._builder, op, self._get_values(args), self._get_values(kwargs), out)
            self._values.update(
                zip(pytree.tree_leaves(out), pytree.tree_leaves(values), strict=True)
            )
        return out


def lower(b: Builder, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
    """Returns values in the form of the fake result `out`, perhaps without its last ones."""
    if not has_lowering(op):
        raise UnsupportedError(f"xopt has no kernel for its part {op}")
    if obstacle := b.get_obstacle(pytree.tree_leaves(out)[0]):
        raise UnsupportedError(obstacle)

    if lowering := _look_up(_LOWERINGS, op):
        result = lowering(b, out, *args, **kwargs)
    elif decomposition := _look_up(_DECOMPOSITIONS, op):
        result = _Decomposer(b).run(decomposition, args, kwargs)
    else:
        result = _lower_view(b, op, args, kwargs)

    def conform(value: Value, fake: torch.Tensor) -> Value:
        return b.reshape(b.cast(value, fake.dtype), fake.shape)

    return conform(result, out) if isinstance(result, Value) else [*map(conform, result, out)]
