"""The meaning of each ATen op that kernels can run. Importing a module registers its ops."""

from . import (
    attention,
    composites,
    decompositions,
    engines,
    factories,
    indexing,
    norms,
    pointwise,
    products,
    reductions,
)

__all__ = [
    "attention",
    "composites",
    "decompositions",
    "engines",
    "factories",
    "indexing",
    "norms",
    "pointwise",
    "products",
    "reductions",
]
