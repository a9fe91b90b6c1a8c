"""One call of a function, which can be run on stand-ins without leaving a mark."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._torch import pytree
from .signature import describe_layout, is_argument
from .state import Path, State, StateError
from .substitution import Log, Substitution


class InitializationError(StateError):
    """The state that the code changes would stay as it is in a second call."""


@dataclasses.dataclass(frozen=True)
class Usage:
    # Those among the arguments come first, in order.
    tensors: list[Tensor]
    # The numbers of the arguments that only reach opaque ops.
    loose: set[int]
    log: Log


def _map_leaves(value: Any, path: Path, change: Callable[[Path, Any], Any]) -> Any:
    """Rebuilds plain containers."""
    if type(value) in (list, tuple):
        parts = (_map_leaves(x, (*path, ("item", i)), change) for i, x in enumerate(value))
        return type(value)(parts)
    if type(value) is dict:
        return {key: _map_leaves(x, (*path, ("item", key)), change) for key, x in value.items()}
    return change(path, value)


def _map_arguments(args: Any, kwargs: Any, change: Callable[[Path, Any], Any]) -> list[Any]:
    starts = {"args": args, "kwargs": kwargs}
    return [_map_leaves(value, ((start, None),), change) for start, value in starts.items()]


def _get_leaves(args: Any, kwargs: Any) -> dict[Path, Any]:
    leaves: dict[Path, Any] = {}
    _map_arguments(args, kwargs, leaves.__setitem__)
    return leaves


def _find_change(state: State, mode: Substitution) -> str | None:
    for path, (old, new) in state.find_changes().items():
        # `x.a += 1` stores the tensor that is already there.
        if not (isinstance(old, Tensor) and mode.real.get(id(new)) is old):
            return state.name(path)
    return None


def _describe_change(name: str) -> str:
    return f"xopt: the traced code changes the Python state '{name}'"


class Invocation:
    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs
        self.state = State(function, args, kwargs)
        # What the plain containers among the arguments hold.
        self.leaves = _get_leaves(args, kwargs)

    def get_path(self, tensor: Tensor) -> Path:
        return self.state.paths[id(tensor)]

    def get_name(self, tensor: Tensor) -> str:
        return self.state.name(self.get_path(tensor))

    def _call(self, state: State, mode: Substitution, integers: Mapping[Path, Any]) -> Any:
        def replace(path: Path, leaf: Any) -> Any:
            return mode.substitute(leaf) if isinstance(leaf, Tensor) else integers.get(path, leaf)

        args, kwargs = _map_arguments(self._args, self._kwargs, replace)
        given = _get_leaves(args, kwargs)
        with state.watch(), mode:
            result = self._function(*args, **kwargs)
        left = _get_leaves(args, kwargs)
        for path in given | left:
            if given.get(path, ...) is not left.get(path, ...):
                raise StateError(_describe_change(state.name(path)))
        return pytree.tree_map_only(Tensor, mode.substitute, result)

    def run(self, mode: Substitution, integers: Mapping[Path, Any]) -> Any:
        """`integers` replace those among the leaves."""
        try:
            result = self._call(self.state, mode, integers)
            if changed := _find_change(self.state, mode):
                raise self._classify(changed, mode, integers)
            return result
        finally:
            self.state.restore()

    def _classify(self, changed: str, mode: Substitution, integers: Any) -> StateError:
        """Runs the code once more, from the state that it left."""
        state = State(self._function, self._args, self._kwargs)
        try:
            self._call(state, mode, integers)
            if lasting := _find_change(state, mode):
                return StateError(_describe_change(lasting))
            return InitializationError(_describe_change(changed))
        finally:
            state.restore()

    def observe(self) -> Usage:
        """Runs the function at the call's own sizes."""
        fake_mode = _torch.create_fake_mode()
        fakes: dict[int, Tensor] = {}

        def find(tensor: Tensor) -> Tensor | None:
            if id(tensor) in self.state.paths and id(tensor) not in fakes:
                is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_neg()
                if not is_plain or tensor.layout != torch.strided:
                    raise TypeError(f"xopt: '{self.get_name(tensor)}' is not a plain tensor")
                fakes[id(tensor)] = _torch.make_fake(
                    fake_mode, tensor, tensor.shape, tensor.stride()
                )
            return fakes.get(id(tensor))

        mode = Substitution(find)
        with fake_mode:
            result = self.run(mode, {})
        inspected = mode.inspected | {*map(id, pytree.tree_leaves(result))}
        used = {id(x): x for key, x in mode.real.items() if key in inspected or key in mode.passed}
        order = dict.fromkeys([*map(id, self.leaves.values()), *self.state.paths])
        tensors = [used[key] for key in order if key in used]
        for x in tensors:
            if describe_layout(fakes[id(x)]) != describe_layout(x):
                raise StateError(_describe_change(f"{self.get_name(x)}.shape"))
        loose = {
            number
            for number, x in enumerate(tensors)
            if id(fakes[id(x)]) not in inspected and is_argument(self.get_path(x))
        }
        return Usage(tensors, loose, mode.log)
