"""From a functional ATen graph to MLIR text, and the Python that runs around it."""

from .builder import ELEMENT_TYPES
from .calls import Call
from .graph import REWRITERS, import_graph
from .lowering import lower_description, lowers
from .program import ImportedGraph
from .replay import Frame

__all__ = [
    "ELEMENT_TYPES",
    "REWRITERS",
    "Call",
    "Frame",
    "ImportedGraph",
    "import_graph",
    "lower_description",
    "lowers",
]
