"""Complex numbers, as views of real pairs. The tape never sees a complex tensor."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ..lowerings import fourier
from ..rules import COMPLEX, Declined, bind, composes, mapped, overloads

aten = torch.ops.aten
_complex = functools.partial(composes, table=COMPLEX)

# Each acts on the real and the imaginary parts alike.
_LINEAR = """
    add sub rsub neg sum mean cumsum cat stack flip roll repeat tril triu constant_pad_nd
    index.Tensor index_put index_select index_add gather scatter_add slice_backward select_backward
    unfold_backward where.self masked_fill fill zero lerp.Scalar"""
_NO_DATA = ("alpha", "condition", "index", "indices", "mask", "weight")


def _pairs(z: Tensor) -> Tensor:
    return torch.view_as_real(z.resolve_conj())


def _parts(z: Any) -> Any:
    if not isinstance(z, Tensor):
        return z.real, z.imag
    return _pairs(z).unbind(-1) if z.is_complex() else (z, torch.zeros_like(z))


def _part(which: int, z: Any) -> Any:
    return _parts(z)[which]


@composes("complex")
def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(
        torch.stack(torch.broadcast_tensors(real, imaginary), -1).contiguous()
    )


def _by_parts(op: OpOverload, *args: Any, **kwargs: Any) -> Tensor:
    bound, results = bind(op, args, kwargs), []
    if any(type(bound.get(name)) is complex for name in _NO_DATA):
        raise Declined
    for which in range(2):
        given = dict(bound)
        for argument in op._schema.arguments:
            name, kind = argument.name, str(argument.type)
            if name == "dtype" and bound[name] is not None:
                given[name] = bound[name].to_real()
            elif ("Tensor" in kind or "number" in kind) and name not in _NO_DATA:
                given[name] = mapped(functools.partial(_part, which), bound[name])
        results.append(op(**given))
    return _joined(*results)


COMPLEX.update({op: functools.partial(_by_parts, op) for op in overloads(_LINEAR)})


def _multiplied(product: Callable[[Any, Any], Tensor], z: Any, w: Any) -> Tensor:
    (a, b), (c, d) = _parts(z), _parts(w)
    return _joined(product(a, c) - product(b, d), product(a, d) + product(b, c))


_complex("mul")(functools.partial(_multiplied, lambda a, b: a * b))
_complex("mm bmm mv dot")(functools.partial(_multiplied, torch.matmul))


@_complex("div.Tensor div.Scalar")
def _divide(z: Any, w: Any) -> Tensor:
    if not (w.is_complex() if isinstance(w, Tensor) else type(w) is complex):
        return _joined(*(part / w for part in _parts(z)))
    size = abs(w)
    return z * (w.conj() if isinstance(w, Tensor) else w.conjugate()) / size / size


@_complex("exp")
def _exp(z: Tensor) -> Tensor:
    real, imaginary = _parts(z)
    return torch.polar(real.exp(), imaginary)


@_complex("copy_")
def _copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    if not x.is_complex():
        return x.copy_(source.abs() if x.dtype is torch.bool else _parts(source)[0])
    _pairs(x).copy_(_pairs(source) if source.is_complex() else torch.stack(_parts(source), -1))
    return x


composes("polar")(lambda size, angle: _joined(size * angle.cos(), size * angle.sin()))
_complex("abs")(lambda z: torch.hypot(*_parts(z)))
_complex("angle")(lambda z: torch.atan2(*reversed(_parts(z))))
_complex("sgn")(lambda z: z / z.abs().where(z.abs() > 0, 1))
_complex("conj_physical.default _conj_physical")(lambda z: _joined(_parts(z)[0], -_parts(z)[1]))
_complex("eq")(lambda z, w: (z - w).abs() == 0)
_complex("ne")(lambda z, w: (z - w).abs() != 0)
_complex("linalg_vector_norm")(lambda z, *rest, **kw: aten.linalg_vector_norm(z.abs(), *rest, **kw))
_complex("_foreach_norm")(lambda zs, order=2, dtype=None: [z.abs().norm(order) for z in zs])


@composes("_fft_c2c")
def _fft(z: Tensor, dims: list[int], scaling: int, is_forward: bool) -> Tensor:
    return torch.view_as_complex(fourier.fft(_pairs(z), dims, scaling, is_forward))


@composes("_fft_r2c")
def _rfft(x: Tensor, dims: list[int], scaling: int, is_one_sided: bool) -> Tensor:
    if not is_one_sided:
        return _fft(_joined(*_parts(x)), dims, scaling, True)
    return torch.view_as_complex(fourier.rfft(x, dims, scaling))


@composes("_fft_c2r")
def _irfft(z: Tensor, dims: list[int], scaling: int, length: int) -> Tensor:
    return fourier.irfft(_pairs(z), dims, scaling, length)
