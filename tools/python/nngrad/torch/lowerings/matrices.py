"""Factors, linear systems and determinants."""

from typing import Any

import torch

from ..layout import Layout
from ..rules import Declined, lowers, own_op
from ..values import CODES, Value, context, nn
from .forward import gradient


def _transposed(x: Value) -> Value:
    return nn.transpose(x, -1, -2)


def _identity(a: Value) -> Value:
    return nn.eye(context(), CODES[a.dtype], *a.shape[-2:]).expand(a.shape)


@lowers("linalg_cholesky_ex")
def _cholesky(out: Layout, a: Value, *, upper: bool, check_errors: bool) -> Any:
    if check_errors:
        raise Declined
    return nn.try_cholesky(a, upper)


@lowers("cholesky_solve _cholesky_solve_helper")
def _cholesky_solve(out: Layout, b: Value, factor: Value, upper: bool) -> Value:
    return nn.cholesky_solve(factor, b, upper)


@lowers("cholesky_inverse")
def _cholesky_inverse(out: Layout, factor: Value, upper: bool) -> Value:
    return nn.cholesky_solve(factor, _identity(factor), upper)


@lowers("linalg_solve_triangular")
def _solve_triangular(out: Layout, a: Value, b: Value, **options: bool) -> Value:
    upper, is_unit = options["upper"], options["unitriangular"]
    if options["left"]:
        return nn.solve_triangular(a, b, upper, is_unit)
    return _transposed(nn.solve_triangular(_transposed(a), _transposed(b), not upper, is_unit))


@lowers("triangular_solve")
def _triangular_solve(out: Layout, b: Value, a: Value, upper: bool, swaps: bool, unit: bool) -> Any:
    return nn.solve_triangular(_transposed(a) if swaps else a, b, upper != swaps, unit), a


@lowers("linalg_inv_ex")
def _inverse(out: Layout, a: Value, *, check_errors: bool) -> Any:
    if check_errors:
        raise Declined
    return nn.try_solve(a, _identity(a))


# ATen's own forms of these also return an LU factorisation: see composites/systems.py.


def _of_each(a: torch.Tensor, dtype: Any = None) -> torch.Tensor:
    return a.new_empty(a.shape[:-2], dtype=dtype)


@own_op(
    "(Tensor a, Tensor b) -> (Tensor, Tensor)",
    infer=lambda a, b: (b.new_empty(b.shape), _of_each(a, torch.int32)),
)
def solve(out: Layout, a: Value, b: Value) -> Any:
    return nn.try_solve(a, b)


@own_op("(Tensor a) -> (Tensor, Tensor, Tensor)", infer=lambda a: (_of_each(a),) * 3)
def determinants(out: Layout, a: Value) -> Any:
    """The determinant, the logarithm of its size, and its sign."""
    return nn.det(a), *nn.slogdet(a)


@own_op("(Tensor a, Tensor grad) -> Tensor", infer=lambda a, grad: a.new_empty(a.shape))
def determinant_backward(out: Layout, a: Value, grad: Value) -> Value:
    return gradient(nn.det, a, grad)
