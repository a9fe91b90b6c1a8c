"""From a functional ATen graph to MLIR text, and the Python that runs around it."""

from .builder import ELEMENT_TYPES
from .calls import CAPTURABLE, Call, force_call, is_forced
from .formulas import Formula, compile_formulas, is_portable, to_formula
from .graph import copy_graph, import_graph
from .lowering import has_lowering, lower_description, lowers
from .nodes import get_source
from .numbers import to_words
from .program import ImportedGraph, Interface
from .replay import Frame, Recipe

__all__ = [
    "CAPTURABLE",
    "ELEMENT_TYPES",
    "Call",
    "Formula",
    "Frame",
    "ImportedGraph",
    "Interface",
    "Recipe",
    "compile_formulas",
    "copy_graph",
    "force_call",
    "get_source",
    "has_lowering",
    "import_graph",
    "is_forced",
    "is_portable",
    "lower_description",
    "lowers",
    "to_formula",
    "to_words",
]
