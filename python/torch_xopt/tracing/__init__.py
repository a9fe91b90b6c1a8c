"""Traces a Python function once, and works out which later calls that trace serves."""

from .invocation import InitializationError
from .signature import Check, Signature, is_argument
from .sizes import Marks
from .state import Path, StateError, name_tensors
from .tracer import Trace, is_tracing, trace

__all__ = [
    "Check",
    "InitializationError",
    "Marks",
    "Path",
    "Signature",
    "StateError",
    "Trace",
    "is_argument",
    "is_tracing",
    "name_tensors",
    "trace",
]
