"""Finds a trace's inputs in a call, and checks the Python values that the trace took as fixed."""

import dataclasses
import enum
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from .state import MODULE_TABLES, PRIMITIVES, Path, State, get_children

_STEPS = {
    "args": "args",
    "kwargs": "kwargs",
    "root": "roots[{key}]",
    "item": "{value}[{key}]",
    "field": "{value}.__dict__[{key}]",
    "attribute": "getattr({value}, {key})",
    "cell": "{value}.__closure__[{key}].cell_contents",
}
# Each says when a value fails.
_CHECKS = {
    "tensor": "not isinstance({value}, Tensor) or {value}.is_neg()",
    "layout": "describe_layout({value}) != {expected}",
    "ambient": "describe_ambient() != {expected}",
    "same": "{value} is not {expected}",
    "is": "{value} is not {expected}",
    "type": "type({value}).__name__ != {expected}",
    "equals": "type({value}) is not type({expected}) or {value} != {expected}",
    "text": "str({value}) != {expected}",
    "length": "len({value}) != {expected}",
    "keys": "[*{value}] != {expected}",
}


class Check(NamedTuple):
    path: Path
    kind: str
    # For `same`, another path.
    expected: Any = None


def describe_layout(tensor: torch.Tensor) -> str:
    strides = tensor.layout == torch.strided and tensor.stride()
    return f"{tensor.dtype} {tuple(tensor.shape)} {strides} {tensor.device.type}"


def describe_ambient() -> str:
    """The settings of PyTorch that change what it traces."""
    casts = [torch.is_autocast_enabled(x) and torch.get_autocast_dtype(x) for x in ("cpu", "cuda")]
    return f"{torch.get_default_dtype()} {casts}"


def is_argument(path: Path) -> bool:
    return path[0][0] != "root"


class _Generator:
    """Writes the function that gathers a signature's values. Every call runs it, so it is flat."""

    def __init__(self, checks: Sequence[Check], roots: Sequence[Any]) -> None:
        self._scope = {
            "roots": roots,
            "Tensor": torch.Tensor,
            "describe_layout": describe_layout,
            "describe_ambient": describe_ambient,
        }
        self._lines: list[str] = []
        self._names: dict[Path, str] = {}
        # Modules are checked by identity, so their dicts can be read without a walk to them.
        self._modules = {x.path: x.expected for x in checks if isinstance(x.expected, Module)}

    def _spell(self, constant: Any) -> str:
        if type(constant) in (bool, int, str, type(None)):
            return repr(constant)
        self._scope[name := f"constant{id(constant)}"] = constant
        return name

    def _find_dict(self, path: Path) -> Any:
        """The module's dict that holds the value, if one does."""
        if path[:-1] in self._modules and path[-1][0] == "field":
            return vars(self._modules[path[:-1]])
        if path[:-2] in self._modules and path[-2][1] in MODULE_TABLES:
            return vars(self._modules[path[:-2]])[path[-2][1]]
        return None

    def _read(self, path: Path) -> str:
        kind, key = path[-1]
        if (known := self._find_dict(path)) is not None:
            return f"{self._spell(known)}[{self._spell(key)}]"
        return _STEPS[kind].format(value=path[:-1] and self._reach(path[:-1]), key=self._spell(key))

    def _reach(self, path: Path) -> str:
        if path not in self._names:
            text = self._read(path)
            self._names[path] = f"value{len(self._names)}"
            self._lines.append(f"{self._names[path]} = {text}")
        return self._names[path]

    def build(self, checks: Sequence[Check], wanted: Sequence[Path]) -> Any:
        for path, kind, expected in checks:
            expected = self._reach(expected) if kind == "same" else self._spell(expected)
            fails = _CHECKS[kind].format(value=self._reach(path), expected=expected)
            self._lines.append(f"if {fails}: return None")
        result = ", ".join([self._names.get(path) or self._read(path) for path in wanted])

        body = "\n        ".join([*self._lines, f"return [{result}]"])
        # A value of another kind fails in any of these ways.
        errors = "AttributeError, LookupError, RuntimeError, TypeError, ValueError"
        text = f"def gather(args, kwargs):\n    try:\n        {body}\n    except ({errors}): pass"
        exec(text, self._scope)
        return self._scope.pop("gather")


@dataclasses.dataclass(frozen=True)
class Signature:
    wanted: list[Path]
    checks: list[Check]

    def compile(self, roots: Sequence[Any]) -> Callable[[Any, Any], list[Any] | None]:
        """A function of `args` and `kwargs` that gives the wanted values, if the checks pass."""
        gather: Callable[..., Any] = _Generator(self.checks, roots).build(self.checks, self.wanted)
        return gather


def _check_value(path: Path, value: Any) -> Iterator[Check]:
    is_own_module = isinstance(value, Module) and not is_argument(path)
    if value is None or isinstance(value, bool) or is_own_module:
        yield Check(path, "is", value)
    elif isinstance(value, torch.dtype | torch.device | enum.Enum) or (
        isinstance(value, float) and not abs(value) > 0
    ):
        # Zeros and NaNs do not compare as they compute.
        yield Check(path, "text", str(value))
    elif isinstance(value, PRIMITIVES):
        yield Check(path, "equals", value)
    elif isinstance(value, list | tuple | dict):
        if is_argument(path) and len(path) > 1:
            yield Check(path, "type", type(value).__name__)
        is_keyed = isinstance(value, dict) and is_argument(path)
        yield Check(path, "keys", [*value]) if is_keyed else Check(path, "length", len(value))
    elif get_children(value) and not isinstance(value, types.FunctionType | types.MethodType):
        yield Check(path, "type", type(value).__name__)
    elif is_argument(path):
        yield Check(path, "is", value)


def collect_checks(state: State, inputs: Collection[Path]) -> list[Check]:
    """The checks of all that the code may have read, but for the values of `inputs`."""
    # A longer table in a module is taken for data that nobody changes.
    most_items = 256
    checks = [Check((("args", None),), "ambient", describe_ambient())]
    seen: set[int] = set()
    stack = [*reversed(state.starts)]
    while stack:
        path, value, names = stack.pop()
        if isinstance(value, torch.Tensor):
            checks += [Check(path, "tensor")] * is_argument(path)
            first = state.paths.get(id(value), path)
            checks += [Check(path, "same", first)] * (first != path and first in inputs)
            continue
        if path in inputs:
            checks.append(Check(path, "type", "int"))
            continue
        children = get_children(value, names)
        if names is None:
            if children and id(value) in seen:
                checks += [Check(path, "same", state.paths[id(value)])] * is_argument(path)
                continue
            seen.add(id(value))
            # Only a list of submodules means anything by its length.
            if path[-1][1] not in MODULE_TABLES or (path[-1][1] == "_modules" and value):
                checks += _check_value(path, value)
        if len(children) > most_items and not is_argument(path) and names is None:
            children = {x: y for x, y in children.items() if not isinstance(y, PRIMITIVES)}
        for (kind, key), child in reversed(children.items()):
            is_private = isinstance(value, Module) and key[0] == "_"
            if kind != "field" or key in (MODULE_TABLES if is_private else state.mentioned):
                stack.append(((*path, (kind, key)), child, None))
    return checks
