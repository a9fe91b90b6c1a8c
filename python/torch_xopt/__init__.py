"""An MLIR compiler for PyTorch models. Use it as `torch.compile(f, backend="xopt")`."""

from . import eager, library  # noqa: F401 (they register torch.ops.xopt)
from .explain import explain
from .extensions import describe, replace
from .graphs import compile_fx, import_fx
from .report import Finding, Report
from .toolchain import CompileError

__all__ = [
    "CompileError",
    "Finding",
    "Report",
    "compile_fx",
    "describe",
    "explain",
    "import_fx",
    "replace",
]
