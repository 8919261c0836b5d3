"""Fourier transforms of real pairs, for composites/complex_numbers.py."""

import torch

from ..layout import Layout
from ..rules import own_op
from ..values import Value, nn

# By ATen's scaling: none, by the root of n, by n. The inverse reads it backwards.
_NORMS = (nn.FFT_BACKWARD, nn.FFT_ORTHO, nn.FFT_FORWARD)


def _resized(x: torch.Tensor, shape: list[int], axis: int, size: int) -> torch.Tensor:
    shape[axis] = size
    return x.new_empty(shape)


@own_op(
    "(Tensor z, int[] dims, int scaling, bool is_forward) -> Tensor",
    infer=lambda z, *_: z.new_empty(z.shape),
)
def fft(out: Layout, z: Value, dims: list[int], scaling: int, is_forward: bool) -> Value:
    return nn.fft(z, dims, _NORMS[scaling]) if is_forward else nn.ifft(z, dims, _NORMS[2 - scaling])


@own_op(
    "(Tensor x, int[] dims, int scaling) -> Tensor",
    infer=lambda x, dims, _: _resized(x, [*x.shape, 2], dims[-1], x.shape[dims[-1]] // 2 + 1),
)
def rfft(out: Layout, x: Value, dims: list[int], scaling: int) -> Value:
    return nn.rfft(x, dims, _NORMS[scaling])


@own_op(
    "(Tensor z, int[] dims, int scaling, int length) -> Tensor",
    infer=lambda z, dims, _, length: _resized(z, list(z.shape[:-1]), dims[-1], length),
)
def irfft(out: Layout, z: Value, dims: list[int], scaling: int, length: int) -> Value:
    return nn.irfft(z, dims, length, _NORMS[2 - scaling])
