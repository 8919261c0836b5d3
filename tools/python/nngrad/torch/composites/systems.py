"""torch.linalg's solve, det and slogdet, with gradients that need no LU factorisation.

They stand above autograd. What they do not cover takes PyTorch's way, and so the CPU.
"""

from typing import Any

import torch
from torch import Tensor

from ..cells import is_ours
from ..lowerings import matrices
from ..rules import WHOLE_OPS, composes
from ..values import is_supported

aten = torch.ops.aten


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        x, failures = matrices.solve(a, b)
        ctx.save_for_backward(a, x)
        return x, failures

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor, Tensor]:
        a, x = ctx.saved_tensors
        of_b = _Solve.apply(a.mT, grad)[0]
        return -of_b @ x.mT, of_b


class _Determinant(torch.autograd.Function):
    """Gives the determinant or its logarithm, and its sign."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, is_logarithm: bool) -> tuple[Tensor, Tensor]:
        *both, sign = matrices.determinants(a)
        ctx.save_for_backward(a, both[is_logarithm])
        ctx.is_logarithm = is_logarithm
        return both[is_logarithm], sign

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor, None]:
        a, result = ctx.saved_tensors
        if not ctx.is_logarithm and not torch.is_grad_enabled():
            return matrices.determinant_backward(a, grad), None  # right for a singular a, too
        factor = grad if ctx.is_logarithm else grad * result
        return factor[..., None, None] * torch.linalg.inv_ex(a)[0].mT, None


def _is_covered(a: Tensor) -> bool:
    is_square = a.dim() >= 2 and a.shape[-1] == a.shape[-2]
    return is_square and a.dtype in (torch.float32, torch.float64) and is_supported(a.dtype)


@composes("linalg_solve_ex.default", WHOLE_OPS)
def _solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    columns = b[..., None] if is_vector else b if left or not b.dim() else b.mT
    is_plain = is_ours(a) and is_ours(b) and b.dtype is a.dtype and (left or not is_vector)
    if not (_is_covered(a) and is_plain and columns.shape[-2:-1] == a.shape[-1:]):
        return aten._linalg_solve_ex(a, b, left=left, check_errors=check_errors)[::3]
    batch = torch.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    x, failures = _Solve.apply(a if left else a.mT, columns.expand(*batch, -1, -1))
    if check_errors:
        aten._linalg_check_errors(failures, "torch.linalg.solve_ex", is_matrix=a.dim() == 2)
    return x[..., 0] if is_vector else x if left else x.mT, failures


@composes("linalg_det.default", WHOLE_OPS)
def _det(a: Tensor) -> Tensor:
    return _Determinant.apply(a, False)[0] if _is_covered(a) else aten._linalg_det(a)[0]


@composes("linalg_slogdet.default", WHOLE_OPS)
def _slogdet(a: Tensor) -> Any:
    return _Determinant.apply(a, True)[::-1] if _is_covered(a) else aten._linalg_slogdet(a)[:2]
