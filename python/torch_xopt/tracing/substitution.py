"""Lets code that holds real tensors run on stand-ins."""

import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from .. import _torch
from .._torch import pytree
from ..importer import has_lowering
from .state import profiling

# The line of each call that gave tensors, and their sizes.
Log = list[tuple[str, list[Any]]]

_OWN_FOLDERS = tuple(f"{os.path.dirname(x)}/" for x in (torch.__file__, os.path.dirname(__file__)))


def _is_opaque(function: Any) -> bool:
    """Whether it is a custom op that will run as it is."""
    op = (
        getattr(function, "default", None)
        if isinstance(function, _torch.OpOverloadPacket)
        else function
    )
    return (
        isinstance(op, _torch.OpOverload)
        and op.namespace not in ("aten", "prim")
        and not has_lowering(op)
        and not _torch.can_decompose(op)
    )


def _get_source_line() -> str:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((*_OWN_FOLDERS, "<string>")):
        frame = frame.f_back
    return f'  File "{frame.f_code.co_filename}", line {frame.f_lineno}'


def _guard_squeezed(tensor: Tensor, dim: Any = None) -> None:
    """Tracing takes a symbolic size to be other than 1, which here would change a shape."""
    dims = range(tensor.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    for each in dims if tensor.ndim else ():
        bool(tensor.shape[each] == 1)


def _cuts_symbolically(name: str, args: Any) -> bool:
    """Unless it is guarded, `x[:1]` has an uncertain number of rows, and cannot broadcast."""
    if name == "tensor_split":
        return True
    if name == "slice":
        return any(isinstance(x, torch.SymInt) for x in (args[0].shape[(*args, 0)[1]], *args[2:]))
    if name not in ("__getitem__", "__setitem__"):
        return False
    parts = [x for x in (args[1] if isinstance(args[1], tuple) else args[1:2]) if x is not None]
    gap = next((i for i, x in enumerate(parts) if x is ...), len(parts))
    sizes = args[0].shape
    pairs = [
        *zip(parts[:gap], sizes, strict=False),
        *zip(parts[:gap:-1], sizes[::-1], strict=False),
    ]
    return any(
        isinstance(x, torch.SymInt)
        for part, size in pairs
        if isinstance(part, slice) and not (part.start is part.stop is None)
        for x in (size, part.start, part.stop)
    )


class Substitution(TorchFunctionMode):
    def __init__(self, find: Callable[[Tensor], Tensor | None]) -> None:
        """`find` gives the stand-in of a real tensor, or `None` for one that is a constant."""
        super().__init__()
        self._find = find
        # By the identity of their stand-ins: the real tensors, and those that the code looked at
        # instead of only passing them to opaque ops.
        self.real: dict[int, Tensor] = {}
        self.inspected: set[int] = set()
        self.passed: set[int] = set()
        self.log: Log = []

    def substitute(self, tensor: Tensor) -> Tensor:
        stand_in = self._find(tensor)
        if stand_in is None:
            return tensor
        self.real[id(stand_in)] = tensor
        return stand_in

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Nothing that PyTorch runs needs watching, and that would be slow.
        with profiling(None):
            return self._call(func, args, kwargs or {})

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        used = self.passed if _is_opaque(function) else self.inspected

        def substitute(tensor: Tensor) -> Tensor:
            tensor = self.substitute(tensor)
            used.add(id(tensor))
            return tensor

        args, kwargs = pytree.tree_map_only(Tensor, substitute, (args, kwargs))
        name, line = getattr(function, "__name__", "").partition(".")[0], _get_source_line()
        if name == "__set__" and id(args[0]) in self.real:
            raise RuntimeError(f"xopt: cannot trace setting an attribute of a tensor, at{line}")
        if name in ("squeeze", "squeeze_"):
            _guard_squeezed(*args, *kwargs.values())
        fx.traceback.set_stack_trace([line])
        with _torch.guarding_sizes(_cuts_symbolically(name, args)):
            result = function(*args, **kwargs)
        tensors = [x for x in pytree.tree_leaves(result) if isinstance(x, Tensor)]
        entry = line, [[*map(_torch.get_hint, x.shape)] for x in tensors]
        # PyTorch spells some calls as several on the tensors that it traces with.
        if tensors and [entry] != self.log[-1:]:
            self.log.append(entry)
        return result
