"""scaled_dot_product_attention, as nngrad's fused op."""

import math
from typing import Any

import torch

from ..draws import STATE_SHAPE, draws
from ..layout import Layout
from ..rules import WHOLE_OPS, bind, composes, lowers
from ..values import Value, full, nn
from .forward import Forward, carrying, like_inputs

_FUSED = torch.ops.aten._scaled_dot_product_fused_attention_overrideable.default
_SPELLED_OUT = torch.ops.aten.scaled_dot_product_attention.default


def _fits(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: Any, shares_keys: bool) -> bool:
    if not q.dim() == k.dim() == v.dim() >= 3 or not q.dtype is k.dtype is v.dtype:
        return False
    sizes, of_keys = q.shape, k.shape
    if sizes[:-3] != of_keys[:-3] or of_keys[:-1] != v.shape[:-1] or sizes[-1] != of_keys[-1]:
        return False
    if 0 in sizes or 0 in of_keys or sizes[-3] % of_keys[-3] or not q.is_floating_point():
        return False
    is_good_mask = mask is None or mask.dtype in (torch.bool, torch.float32, q.dtype)
    return is_good_mask and (shares_keys or sizes[-3] == of_keys[-3])


@composes("scaled_dot_product_attention.default", WHOLE_OPS)
def _attend(*args: Any, **kwargs: Any) -> torch.Tensor:
    """Stands in for PyTorch's choice among kernels. As on CUDA, only the spelled-out form has a
    second derivative, and torch.nn.attention.sdpa_kernel(SDPBackend.MATH) asks for it."""
    q, k, v, mask, dropout, is_causal, scale, shares_keys = bind(
        _SPELLED_OUT, args, kwargs
    ).values()
    may_fuse = torch._C._get_flash_sdp_enabled() or torch._C._get_mem_efficient_sdp_enabled()
    if may_fuse and _fits(q, k, v, mask, shares_keys) and (mask is None or not is_causal):
        return _FUSED(q, k, v, mask, dropout, is_causal, scale=scale)[0]
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(~mask, -math.inf)
    options = {"scale": scale, "enable_gqa": shares_keys}
    return torch._scaled_dot_product_attention_math(q, k, v, mask, dropout, is_causal, **options)[0]


def _results(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any, **options: Any) -> Any:
    """The result is laid out like the queries. All that is saved is the generator's state."""
    y = (
        torch.empty_like(q)
        if q.shape[-1] == v.shape[-1]
        else q.new_empty(*q.shape[:-1], v.shape[-1])
    )
    state = q.new_empty(STATE_SHAPE, dtype=torch.int32)
    return y, None, None, None, q.shape[-2], k.shape[-2], state, None, None


def _forward(operands: Any, dropout: float, is_causal: bool, scale: float | None) -> Forward:
    options = {
        "dropout": dropout,
        "causal": is_causal,
        "scale": math.nan if scale is None else scale,
    }
    return Forward(lambda q, k, v, mask: nn.attention(q, k, v, options | {"mask": mask}), *operands)


@lowers(_FUSED.__name__, infer=_results, draws=lambda arguments: arguments["dropout_p"] > 0)
def _attention(out: Layout, *args: Any, scale: float | None) -> Any:
    *operands, dropout, is_causal, _ = args
    state = draws.take() if dropout > 0 else full(STATE_SHAPE, torch.int32)
    forward = _forward(operands, dropout, is_causal, scale)
    return forward.result, *[None] * 5, carrying(forward, state), None, None


def _gradients(grad: Any, *args: Any, **options: Any) -> Any:
    return like_inputs(args[:4], args[4])


@lowers(f"{_FUSED.overloadpacket.__name__}_backward", infer=_gradients)
def _attention_backward(out: Layout, grad: Value, *args: Any, scale: float | None) -> Any:
    operands, wanted, (dropout, is_causal, state, _) = args[:4], args[4], args[-4:]
    forward = state.origin
    if forward is None:
        if dropout > 0:
            draws.repeat(state)
        forward = _forward(operands, dropout, is_causal, scale)
    return forward.gradients(grad, wanted)
