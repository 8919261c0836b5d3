"""torch.autocast("nngrad"), with the choices that PyTorch makes for CUDA."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from .cells import NAME
from .rules import LIBRARIES, bind, overloads

_KEY = "AutocastPrivateUse1"
_WITHOUT = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)

# An op to which CUDA's autocast applies, and that is in none of these lists, runs in f32.
_NARROW = """
    _convolution _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm bmm
    chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu
    rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"""
_WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"""


def _is_eligible(x: Any) -> bool:
    is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
    return is_float and x.dtype is not torch.float64 and not x.is_cpu


def _cast(dtype: torch.dtype, x: Any) -> Any:
    if type(x) is list:
        return [_cast(dtype, item) for item in x]
    return x.to(dtype) if _is_eligible(x) and x.dtype is not dtype else x


def _narrow(op: OpOverload, args: tuple[Any, ...], kwargs: Any) -> torch.dtype | None:
    return torch.get_autocast_dtype(NAME)


def _widest(op: OpOverload, args: tuple[Any, ...], kwargs: Any) -> torch.dtype | None:
    is_wide = any(_is_eligible(x) and x.dtype is torch.float32 for x in args)
    return torch.float32 if is_wide else None


def _wide(op: OpOverload, args: tuple[Any, ...], kwargs: Any) -> torch.dtype | None:
    is_chosen = (len(args) > 2 or kwargs) and bind(op, args, kwargs).get("dtype") is not None
    return None if is_chosen else torch.float32


def _kernel(op: OpOverload, policy: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_WITHOUT):
        dtype = policy(op, args, kwargs)
        return op._op(*(args if dtype is None else [_cast(dtype, x) for x in args]), **kwargs)


def register() -> None:
    policies = dict.fromkeys(_NARROW.split(), _narrow) | dict.fromkeys(_WIDEST.split(), _widest)
    for qualified in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
        namespace, _, name = qualified.partition("::")
        base, _, overload = name.partition(".")
        for op in overloads(f"{base}.{overload or 'default'}") if namespace == "aten" else ():
            LIBRARIES["aten"].impl(
                op, functools.partial(_kernel, op, policies.get(base, _wide)), _KEY
            )
    LIBRARIES["_"].fallback(torch.library.fallthrough_kernel, _KEY)
