"""The ops of fft.h and linalg.h, written with nngrad and with PyTorch."""

import ctypes
from functools import partial
from itertools import product

import torch
from binding import Tensor
from cases import case, normal, op

NORMS = ("backward", "ortho", "forward")


def to_complex(x):
    return torch.view_as_complex(x.contiguous())


def to_pairs(z):
    return torch.view_as_real(z.resolve_conj())


def add_complex_numbers():
    op("complex", lambda re, im: to_pairs(torch.complex(re, im)), [normal(3, 1), normal(4)])
    op("complex_conj", lambda z: to_pairs(to_complex(z).conj()), [normal(3, 4, 2)])
    for name, shapes in ("mul", ((3, 1, 2), (4, 2))), ("matmul", ((2, 1, 3, 4, 2), (3, 4, 5, 2))):
        op(
            f"complex_{name}",
            lambda a, b, name=name: to_pairs(getattr(torch, name)(to_complex(a), to_complex(b))),
            [normal(*shape) for shape in shapes],
        )


def transform(function, z, axes, norm):
    return to_pairs(function(to_complex(z), dim=axes, norm=NORMS[norm]))


def rfft(x, axes, norm):
    return to_pairs(torch.fft.rfftn(x, dim=axes, norm=NORMS[norm]))


def irfft(z, axes, length, norm):
    lengths = [-1] * (len(axes) - 1) + [length] if length else None
    return torch.fft.irfftn(to_complex(z), lengths, axes, NORMS[norm])


def add_transforms():
    short = [((3, 8), (-1,)), ((7, 3), (0,)), ((2, 6, 5), (-1, 1)), ((2, 4, 3, 6), (1, 2, 3))]
    long = [((2, n), (1,)) for n in (97, 1000, 1009, 4096, 6 * 331)] + [((40, 66), (0, 1))]
    for (shape, axes), norm in [*product(short, range(3)), *product(long, [1])]:
        z = normal(*shape, 2)
        op("fft", partial(transform, torch.fft.fftn), [z], axes, norm)
        op("ifft", partial(transform, torch.fft.ifftn), [z], axes, norm)
        op("rfft", rfft, [normal(*shape)], axes, norm)
        modes = shape[axes[-1]]
        for length in 0, modes, 2 * modes - 1, 4 * modes:
            op("irfft", irfft, [z], axes, length, norm)


def definite(*shape):
    x = normal(*shape)
    return x @ x.mT / shape[-1] + torch.eye(shape[-1])


def regular(*shape):
    """Well conditioned, with no pivot that stands out."""
    return torch.linalg.qr(normal(*shape)).Q @ definite(*shape)


def with_second_result(name, chosen, *arguments):
    def ours(nn, *xs):
        second = Tensor()
        return (getattr(nn, name)(*xs, *arguments, ctypes.byref(second)), second)[chosen]

    return ours


def solve_triangular(a, b, upper, unit):
    return torch.linalg.solve_triangular(a, b, upper=upper, unitriangular=unit)


def cholesky_solve(factor, b, upper):
    """PyTorch's own gives a gradient to the triangle that it does not read."""
    return torch.cholesky_solve(b, factor.triu() if upper else factor.tril(), upper)


def add_triangles():
    for diagonal in -1, 0, 2, 9:
        op("diagonal", lambda x, k: x.diagonal(k, -2, -1), [normal(2, 3, 5)], diagonal)
    for shape, upper in product([(4, 4), (2, 3, 5, 5), (75, 75)], (False, True)):
        a, b = definite(*shape), normal(3, shape[-1], 2)
        op("cholesky", lambda a, upper: torch.linalg.cholesky(a, upper=upper), [a], upper)
        op("cholesky_solve", cholesky_solve, [a, b], upper)
        for unit in False, True:
            op("solve_triangular", solve_triangular, [a, b], upper, unit)
    signs = torch.tensor([[1.0, 1, 1], [1, -9, 1], [1, 1, -9]], dtype=torch.float64)
    for chosen, a in enumerate([definite(2, 3, 3), definite(3, 3, 3) + 9 * signs.diag_embed()]):
        ours = with_second_result("try_cholesky", chosen, False)
        case(f"try_cholesky {chosen}", ours, lambda a, i=chosen: torch.linalg.cholesky_ex(a)[i], a)


def add_elimination():
    for a, b in [
        ((4, 4), (4,)),
        ((3, 3, 3), (3, 3)),
        ((2, 1, 5, 5), (3, 5, 2)),
        ((5, 5), (2, 5, 3)),
        ((2, 75, 75), (75, 9)),
        ((300, 300), (300, 2)),
    ]:
        case(
            f"solve {a} {b}",
            lambda nn, *xs: nn.solve(*xs),
            torch.linalg.solve,
            regular(*a),
            normal(*b),
        )
    singular = regular(3, 4, 4)
    singular[1, :, 2] = 0
    for chosen, a in enumerate([regular(3, 4, 4), singular]):
        ours = with_second_result("try_solve", chosen)
        theirs = partial(lambda i, a, b: torch.linalg.solve_ex(a, b)[i], chosen)
        case(f"try_solve {chosen}", ours, theirs, a, normal(3, 4, 2))
    for shape in (1, 1), (2, 3, 4, 4), (40, 40):
        a = regular(*shape)
        op("inverse", torch.linalg.inv, [a])
        op("det", torch.linalg.det, [a / a.det().abs().pow(1 / shape[-1])[..., None, None]])
        op("logdet", torch.logdet, [a])
        for chosen in 0, 1:
            ours = with_second_result("slogdet", chosen)
            case(f"slogdet {shape} {chosen}", ours, lambda a, i=chosen: a.slogdet()[1 - i], a)


FAMILIES = [add_complex_numbers, add_transforms, add_triangles, add_elimination]
