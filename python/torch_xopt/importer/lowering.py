"""Finds the IR for one ATen op: its own lowering, a view, or a decomposition into others."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from .. import _torch
from .._torch import pytree
from .builder import Builder, UnsupportedError, Value, get_compute_type
from .views import is_view, lower_view

Op = _torch.OpOverload | _torch.OpOverloadPacket
_Table = dict[Op, Callable[..., Any]]
Function = TypeVar("Function", bound=Callable[..., Any])

aten = torch.ops.aten

_LOWERINGS: _Table = {}
_DECOMPOSITIONS: _Table = {}
# For ops that may not be defined yet: a pattern of the signature, and the lowering.
_BY_SIGNATURE: dict[re.Pattern[str], Callable[..., Any]] = {}


def _register(table: _Table, *ops: Op) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(ops, function))
        return function

    return register


def lowers(*ops: Op) -> Callable[[Function], Function]:
    """Registers `function(builder, fake result, *arguments)`, whose tensors are `Value`s.

    An op that updates arguments gives `Builder.update` their new values.
    """
    return _register(_LOWERINGS, *ops)


def decomposes(*ops: Op) -> Callable[[Function], Function]:
    """Registers a function that computes the op in plain PyTorch."""
    return _register(_DECOMPOSITIONS, *ops)


def widen(x: torch.Tensor) -> torch.Tensor:
    """For decompositions: `x` in the floating-point type in which eager computes."""
    return x.to(get_compute_type(x.dtype))


def lowers_signature(pattern: str) -> Callable[[Function], Function]:
    """As `lowers`, for each op whose `_torch.get_signature` matches."""

    def register(function: Function) -> Function:
        _BY_SIGNATURE[re.compile(pattern)] = function
        return function

    return register


def _find_lowering(op: _torch.OpOverload) -> Callable[..., Any] | None:
    if lowering := _LOWERINGS.get(op) or _LOWERINGS.get(op.overloadpacket):
        return lowering
    if decomposition := _DECOMPOSITIONS.get(op) or _DECOMPOSITIONS.get(op.overloadpacket):
        return lambda b, out, *args, **kwargs: describe(b, decomposition, *args, **kwargs)
    if is_view(op):
        return lambda b, out, *args, **kwargs: lower_view(b, op, out, args, kwargs)
    signature = _torch.get_signature(op)
    return next((f for pattern, f in _BY_SIGNATURE.items() if pattern.fullmatch(signature)), None)


def get_lowered_ops() -> dict[Op, str]:
    """Each op that is registered, and the module that defines it."""
    return {
        op: getattr(f, "func", f).__module__ for op, f in (_DECOMPOSITIONS | _LOWERINGS).items()
    }


def has_lowering(op: object) -> bool:
    return isinstance(op, _torch.OpOverload) and _find_lowering(op) is not None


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

    def _get_value(self, fake: torch.Tensor) -> Value:
        if fake not in self._values:
            raise UnsupportedError("its description uses a tensor that is not an argument")
        return self._values[fake]

    def _get_values(self, fakes: Any) -> Any:
        return pytree.tree_map_only(torch.Tensor, self._get_value, fakes)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "aten" and _torch.can_decompose(op):
            with self:
                return op.decompose(*args, **kwargs)
        if op is aten.copy_.default:
            self._builder.update(*self._get_values(args[:2]))
            return args[0]
        if op.namespace == "prim" or op is aten._assert_tensor_metadata.default:
            return op(*args, **kwargs)
        operands = self._get_values((args, kwargs))
        if not has_lowering(op) or _torch.is_mutating(op):
            raise UnsupportedError(f"xopt has no kernel for its part {op}")
        out = op(*args, **kwargs)
        values = lower(self._builder, op, operands[0], operands[1], out)
        self._values.update(zip(pytree.tree_leaves(out), pytree.tree_leaves(values), strict=False))
        return out


def describe(b: Builder, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Emits what a function in plain PyTorch computes from values."""
    return _Decomposer(b).run(function, args, kwargs)


def lower_description(function: Callable[..., Any]) -> Callable[..., Any]:
    """The lowering of an op that `function` spells out in plain PyTorch, updates included."""

    def lowering(b: Builder, out: Any, *args: Any, **kwargs: Any) -> Any:
        results = describe(b, torch.func.functionalize(function), *args, **kwargs)
        found, promised = (
            [
                (x.dtype, tuple(x.sizes if isinstance(x, Value) else x.shape))
                for x in pytree.tree_leaves(each)
                if x is not None
            ]
            for each in (results, out)
        )
        if found != promised:
            raise ValueError(
                f"{function.__name__} gives {found}, but the op's fake gives {promised}"
            )
        return results

    return lowering


def lower(b: Builder, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
    """Returns values in the form of the fake result `out`, perhaps without its last ones."""
    lowering = _find_lowering(op)
    assert lowering
    for fake in pytree.tree_leaves(out)[:1]:
        if fake is not None and (obstacle := b.get_obstacle(fake)):
            raise UnsupportedError(obstacle)

    def conform(value: Any, fake: Any) -> Any:
        if isinstance(value, list | tuple):
            return [*map(conform, value, fake)]
        if value is None or fake is None:
            return None
        return b.reshape(b.cast(value, fake.dtype), fake.shape)

    if op.namespace not in ("aten", "prims"):
        args, kwargs = _torch.unbind(op, _torch.bind(op, args, kwargs))
    return conform(lowering(b, out, *args, **kwargs), out)
