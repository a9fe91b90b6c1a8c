"""The Python objects that traced code can reach: what they hold, and whether that changes."""

import collections
import contextlib
import cProfile
import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Collection, Iterator
from typing import Any

import torch

# A step is `("item", key)`, `("field", name)` in a `__dict__`, `("attribute", name)` or
# `("cell", number)`. A path starts with `("args", None)`, `("kwargs", None)` or `("root", number)`.
Step = tuple[str, Any]
Path = tuple[Step, ...]

PRIMITIVES = (bool, int, float, str, type(None))
MODULE_TABLES = ("_modules", "_parameters", "_buffers")
_LIBRARIES = sys.stdlib_module_names | {"torch", "torch_xopt", "sympy", "mpmath", "numpy"}
_ATTRIBUTES = {
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
}


class StateError(RuntimeError):
    """Traced code changes Python state, which later calls would not."""


@contextlib.contextmanager
def profiling(function: Any) -> Iterator[None]:
    outer: Any = sys.getprofile()
    sys.setprofile(function)
    try:
        yield
    finally:
        sys.setprofile(outer if callable(outer) else None)
        if isinstance(outer, cProfile.Profile):
            outer.enable()


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def get_children(value: Any, names: Collection[str] | None = None) -> dict[Step, Any]:
    """What `value` holds. A module, a class or a function's globals show only `names`."""
    if names is not None:
        kind, table = ("item", value) if isinstance(value, dict) else ("field", vars(value))
        return {(kind, name): table[name] for name in names if name in table}
    if isinstance(value, dict):
        return {("item", key): item for key, item in value.items()}
    if isinstance(value, list | tuple | collections.deque):
        return {("item", index): item for index, item in enumerate(value)}
    if isinstance(value, types.FunctionType):
        cells: dict[Step, Any] = {}
        if value.__defaults__ and not all(isinstance(x, PRIMITIVES) for x in value.__defaults__):
            cells["attribute", "__defaults__"] = value.__defaults__
        for index, cell in enumerate(value.__closure__ or ()):
            with contextlib.suppress(ValueError):
                cells["cell", index] = cell.cell_contents
        return cells
    if type(value) in _ATTRIBUTES:
        return {("attribute", name): getattr(value, name) for name in _ATTRIBUTES[type(value)]}
    is_transparent = isinstance(value, torch.nn.Module | types.SimpleNamespace)
    if isinstance(value, torch.Tensor | type | types.ModuleType) or (
        _is_library(type(value).__module__) and not is_transparent
    ):
        return {}
    children = {("field", name): field for name, field in getattr(value, "__dict__", {}).items()}
    for name, slot in (x for base in type(value).__mro__ for x in vars(base).items()):
        if isinstance(slot, types.MemberDescriptorType) and hasattr(value, name):
            children["attribute", name] = getattr(value, name)
    return children


def _set_child(value: Any, step: Step, child: Any) -> None:
    kind, key = step
    if kind == "cell":
        value.__closure__[key].cell_contents = child
    elif kind == "item":
        value[key] = child
    elif kind == "field" and not isinstance(value, type):
        vars(value)[key] = child
    else:
        setattr(value, key, child)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, PRIMITIVES) and a == b)


@dataclasses.dataclass
class _Snapshot:
    path: Path
    value: Any
    names: Collection[str] | None
    children: dict[Step, Any]

    def find_changes(self) -> dict[Step, tuple[Any, Any]]:
        """Each old and new child. `...` stands for none."""
        now = get_children(self.value, self.names)
        pairs = {x: (self.children.get(x, ...), now.get(x, ...)) for x in self.children | now}
        return {step: pair for step, pair in pairs.items() if not _is_same(*pair)}

    def restore(self) -> None:
        changes = self.find_changes()
        if changes and isinstance(self.value, list | collections.deque):
            self.value.clear()
            return self.value.extend(self.children.values())
        for (kind, key), (old, _) in changes.items():
            if old is not ...:
                _set_child(self.value, (kind, key), old)
            elif kind == "item":
                del self.value[key]
            else:
                delattr(self.value, key)


class State:
    """All that a call reaches from its arguments, its function, and the globals of its code."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function = function
        # The objects that paths start from, with what messages call each.
        self.roots: list[Any] = []
        self._root_names: list[str] = []
        self.starts: list[tuple[Path, Any, Collection[str] | None]] = []
        # By identity, the first path to each object.
        self.paths: dict[int, Path] = {}
        self.tensors: dict[Path, torch.Tensor] = {}
        # Each name that the code which ran mentions.
        self.mentioned: set[str] = set(MODULE_TABLES)
        self._snapshots: list[_Snapshot] = []
        self._codes: set[types.CodeType] = set()
        self._start((("args", None),), args)
        self._start((("kwargs", None),), kwargs)
        self._add_root("", function)

    def _start(self, path: Path, value: Any, names: Collection[str] | None = None) -> None:
        self.starts.append((path, value, names))
        # Breadth first, so that a tensor is named by its shortest path.
        queue = collections.deque([(path, value, names)])
        while queue:
            path, value, names = queue.popleft()
            if isinstance(value, torch.Tensor):
                self.tensors[path] = value
            if names is None and (isinstance(value, PRIMITIVES) or id(value) in self.paths):
                continue
            if names is None:
                self.paths[id(value)] = path
            snapshot = _Snapshot(path, value, names, get_children(value, names))
            self._snapshots.append(snapshot)
            queue += [((*path, step), child, None) for step, child in snapshot.children.items()]

    def _add_root(self, name: str, value: Any, names: Collection[str] | None = None) -> None:
        self.roots.append(value)
        self._root_names.append(name)
        self._start((("root", len(self.roots) - 1),), value, names)

    def _notice(self, frame: types.FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if event != "call" or code in self._codes or code.co_filename == __file__:
            return
        self._codes.add(code)
        names = [*code.co_names, *(x for x in code.co_consts if isinstance(x, str))]
        self.mentioned.update(names)
        if _is_library(frame.f_globals.get("__name__")):
            return
        self._add_root("", frame.f_globals, code.co_names)
        owners = [*get_children(frame.f_globals, code.co_names).values()]
        owners += [type(frame.f_locals.get(name)) for name in code.co_varnames[:1]]
        for owner in owners:
            if isinstance(owner, type | types.ModuleType) and not _is_library(
                owner.__module__ if isinstance(owner, type) else owner.__name__
            ):
                self._add_root(owner.__name__, owner, code.co_names)

    def watch(self) -> contextlib.AbstractContextManager[None]:
        """Adds what each function that runs can reach."""
        return profiling(self._notice)

    def find_changes(self) -> dict[Path, tuple[Any, Any]]:
        return {
            (*snapshot.path, step): pair
            for snapshot in self._snapshots
            for step, pair in snapshot.find_changes().items()
        }

    def restore(self) -> None:
        for snapshot in reversed(self._snapshots):
            snapshot.restore()

    def name(self, path: Path) -> str:
        """As the code spells it. A module's tensors have their names in its `state_dict`."""
        (start, root), *steps = path
        text = ""
        if start == "args":
            text = self._name_argument(steps.pop(0)[1])
        value = next(x for first, x, _ in self.starts if first == path[:1])
        if start == "root":
            text = self._root_names[root]
        is_table = start == "kwargs" or (start == "root" and isinstance(value, dict))
        value = value[path[1][1]] if start == "args" else value
        for kind, key in steps:
            name = value.__code__.co_freevars[key] if kind == "cell" else key
            if kind == "item" and not is_table:
                text += f"[{key!r}]"
            elif name not in (*MODULE_TABLES, "__self__", "__func__"):
                text += f".{name}"
            is_table = name in MODULE_TABLES
            is_namespace = isinstance(value, type | types.ModuleType)
            value = get_children(value, [key] if is_namespace else None).get((kind, key))
        return text.removeprefix(".")

    def _name_argument(self, index: int) -> str:
        function = getattr(self._function, "forward", self._function)
        with contextlib.suppress(ValueError):
            for i, parameter in enumerate(inspect.signature(function).parameters.values()):
                if parameter.kind is parameter.VAR_POSITIONAL:
                    return f"{parameter.name}[{index - i}]"
                if i == index:
                    return parameter.name
        return f"args[{index}]"


def name_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its parameters, its buffers, and any other tensors that it holds."""
    state = State(module, (), {})
    return {state.name(path): value for path, value in state.tensors.items()}
