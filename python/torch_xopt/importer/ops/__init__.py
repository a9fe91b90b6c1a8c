"""The meaning of each ATen op that kernels can run. Importing a module registers its ops."""

from . import attention, composites, engines, factories, indexing, pointwise, products, reductions

__all__ = [
    "attention",
    "composites",
    "engines",
    "factories",
    "indexing",
    "pointwise",
    "products",
    "reductions",
]
