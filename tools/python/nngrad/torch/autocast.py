"""torch.autocast("nngrad"), with the choices that PyTorch makes for CUDA."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from .cells import NAME
from .dispatch import rule_kernel
from .rules import LIBRARIES, RULES, Rule, bind, overloads
from .values import HALVES

Kernel = Callable[..., Any]

_KEY = "AutocastPrivateUse1"
_WITHOUT = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
_PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter, type(None)])
_LINEAR = torch.ops.aten.linear.default
_ELIGIBLE = frozenset([torch.float32, *HALVES])

# An op to which CUDA's autocast applies, and that is in none of these lists, runs in f32.
_NARROW = """
    _convolution _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm bmm
    chain_matmul conv_tbc einsum gru_cell linalg_multi_dot linalg_vecdot lstm_cell matmul mm mv
    prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"""
_WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"""
# These narrow too, but inside their rules. Casts as ops would be half of a network's ops.
_LAYERS = (
    "linear convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
)


def _cast(dtype: torch.dtype, x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return x.to(dtype) if x.dtype is not dtype and x.dtype in _ELIGIBLE and not x.is_cpu else x
    return [_cast(dtype, item) for item in x] if type(x) is list else x


def _run(op: OpOverload, dtype: torch.dtype | None, args: tuple[Any, ...], kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_WITHOUT):
        return op._op(*(args if dtype is None else [_cast(dtype, x) for x in args]), **kwargs)


def _narrow(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return _run(op, torch.get_autocast_dtype(NAME), args, kwargs)


def _widest(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    is_wide = any(isinstance(x, torch.Tensor) and x.dtype is torch.float32 for x in args)
    return _run(op, torch.float32 if is_wide else None, args, kwargs)


def _wide(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return _run(op, torch.float32, args, kwargs)


def _wide_by_default(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    is_chosen = bind(op, args, kwargs)["dtype"] is not None
    return _run(op, None if is_chosen else torch.float32, args, kwargs)


class _Layer(threading.local):
    dtype: torch.dtype | None = None
    """To which the rule that this call reaches is to narrow its operands."""


_layer = _Layer()


def _narrow_inside(op: OpOverload, *args: Any) -> Any:
    is_watched = torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()
    if is_watched or not _PLAIN_TYPES.issuperset(map(type, args[:3])):
        return _narrow(op, *args)
    if op is not _LINEAR and len(args) > 2 and args[0].dtype in _ELIGIBLE:
        args = (*args[:2], _cast(args[0].dtype, args[2]), *args[3:])  # conv2d checks this itself
    _layer.dtype = torch.get_autocast_dtype(NAME)
    try:
        with torch._C._ExcludeDispatchKeyGuard(_WITHOUT):
            return op._op(*args)
    finally:
        _layer.dtype = None


def _narrowing_kernel(op: OpOverload, rule: Rule, plain: Kernel, dtype: torch.dtype) -> Kernel:
    def infer(*args: Any) -> Any:
        return (rule.infer or op)(*[_cast(dtype, x) for x in args])

    def otherwise(_: OpOverload, args: tuple[Any, ...], kwargs: Any) -> Any:
        _layer.dtype = None
        return plain(*[_cast(dtype, x) for x in args])

    return rule_kernel(op, dataclasses.replace(rule, infer=infer), otherwise)


def add_kernels(kernels: dict[OpOverload, Kernel]) -> None:
    for op in overloads("linear.default convolution.default"):
        plain = kernels[op]
        choices = {None: plain} | {x: _narrowing_kernel(op, RULES[op], plain, x) for x in HALVES}
        kernels[op] = functools.partial(lambda by, *args: by[_layer.dtype](*args), choices)


def register() -> None:
    tables = ((_NARROW, _narrow), (_WIDEST, _widest), (_LAYERS, _narrow_inside))
    policies: dict[str, Kernel] = {
        name: policy for names, policy in tables for name in names.split()
    }
    for qualified in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
        namespace, _, name = qualified.partition("::")
        base, _, overload = name.partition(".")
        for op in overloads(f"{base}.{overload or 'default'}") if namespace == "aten" else ():
            takes_dtype = any(argument.name == "dtype" for argument in op._schema.arguments)
            policy = policies.get(base, _wide_by_default if takes_dtype else _wide)
            LIBRARIES["aten"].impl(op, functools.partial(policy, op), _KEY)
    LIBRARIES["_"].fallback(torch.library.fallthrough_kernel, _KEY)
