"""An MLIR compiler for PyTorch models. Use it as `torch.compile(f, backend="xopt")`."""

from . import eager, library  # noqa: F401 (they register torch.ops.xopt)
from .compiled import compile
from .executable import ArgumentError
from .explain import explain
from .extensions import declare_capturable, describe, replace
from .graphs import compile_fx, import_fx
from .partition import FallbackError
from .randomness import FUSED_RANDOM
from .report import Finding, Report
from .saved import load
from .toolchain import CompileError
from .tracing import StateError

__all__ = [
    "FUSED_RANDOM",
    "ArgumentError",
    "CompileError",
    "FallbackError",
    "Finding",
    "Report",
    "StateError",
    "compile",
    "compile_fx",
    "declare_capturable",
    "describe",
    "explain",
    "import_fx",
    "load",
    "replace",
]
