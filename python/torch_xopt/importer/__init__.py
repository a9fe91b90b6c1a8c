"""From a functional ATen graph to MLIR text, and the Python that runs around it."""

from .builder import ELEMENT_TYPES
from .calls import CAPTURABLE, Call
from .formulas import Formula, compile_formulas, is_portable, to_formula
from .graph import REWRITERS, import_graph
from .lowering import has_lowering, lower_description, lowers
from .program import ImportedGraph, Interface
from .replay import Frame, Recipe

__all__ = [
    "CAPTURABLE",
    "ELEMENT_TYPES",
    "REWRITERS",
    "Call",
    "Formula",
    "Frame",
    "ImportedGraph",
    "Interface",
    "Recipe",
    "compile_formulas",
    "has_lowering",
    "import_graph",
    "is_portable",
    "lower_description",
    "lowers",
    "to_formula",
]
