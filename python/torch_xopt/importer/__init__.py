"""From a functional ATen graph to MLIR text, and the Python that runs around it."""

from .builder import ELEMENT_TYPES
from .calls import Call
from .graph import ImportedGraph, import_graph
from .replay import Frame

__all__ = ["ELEMENT_TYPES", "Call", "Frame", "ImportedGraph", "import_graph"]
