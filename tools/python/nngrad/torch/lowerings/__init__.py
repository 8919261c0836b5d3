"""The rules of ATen's ops, a file for each family. Importing them fills the tables of rules.py."""

from . import (
    attention,
    fourier,
    images,
    indexing,
    losses,
    matrices,
    norms,
    optimizers,
    pointwise,
    products,
    random,
    recurrent,
    reductions,
    shapes,
)

__all__ = [
    "attention",
    "fourier",
    "images",
    "indexing",
    "losses",
    "matrices",
    "norms",
    "optimizers",
    "pointwise",
    "products",
    "random",
    "recurrent",
    "reductions",
    "shapes",
]
