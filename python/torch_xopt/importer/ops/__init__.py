"""The meaning of each ATen op that kernels can run. Importing a module registers its ops."""

from . import composites, engines, factories, indexing, pointwise, products, reductions

__all__ = ["composites", "engines", "factories", "indexing", "pointwise", "products", "reductions"]
