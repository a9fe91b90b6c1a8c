"""An MLIR compiler for PyTorch models. Use it as `torch.compile(f, backend="xopt")`."""

from .explain import explain
from .graphs import compile_fx, import_fx
from .report import Finding, Report
from .toolchain import CompileError

__all__ = ["CompileError", "Finding", "Report", "compile_fx", "explain", "import_fx"]
