"""The fused updates of torch.optim, and GradScaler's ops."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..layout import Layout
from ..rules import Arguments, lowers
from ..values import Value, known, nn, where

Update = Callable[..., list[Value]]


def _updated(
    update: Update, parameters: list[Value], grads: list[Value], states: list[Any], **options: Any
) -> list[list[Value]]:
    """Applies `update` to each parameter, its gradient and its states, all in at least f32.

    Returns a list for each argument that is written: see _written.
    """
    scale, found, rows = options["grad_scale"], options["found_inf"], []
    for parameter, grad, *state in zip(parameters, grads, *filter(None, states), strict=True):
        grad = grad.widened() if scale is None else grad.widened() / scale
        olds = [each.widened() for each in (parameter, *state)]
        news = update(olds[0], -grad if options["maximize"] else grad, *olds[1:])
        if found is not None:
            news = [where(found.equals(1), old, new) for old, new in zip(olds, news)]  # noqa: B905
        rows.append(news if scale is None else [*news, grad])
    return [list(column) for column in zip(*rows, strict=True)]


def _written(*states: str) -> Callable[[Arguments], tuple[str, ...]]:
    return lambda arguments: ("self", *states, *["grads"] * (arguments["grad_scale"] is not None))


def _fused(names: str, *states: str) -> Callable[[Any], Any]:
    return lowers(
        names, numbers=True, infer=lambda *args, **options: None, writes=_written(*states)
    )


def _decayed(grad: Value, parameter: Value, weight_decay: Value) -> Value:
    return grad if known(weight_decay) == 0 else grad + parameter * weight_decay


def _bias_correction(beta: Value, step: Value) -> Value:
    """1 - beta ** step, without cancelling."""
    if known(beta) == 0:
        return step * 0 + 1
    return -nn.expm1(step * (nn.log(beta) if known(beta) is None else math.log(known(beta))))


def _adam(
    is_decoupled: bool, out: Layout, parameters: Any, grads: Any, *states: Any, **o: Any
) -> Any:
    def update(p: Value, grad: Value, mean: Value, square: Value, *rest: Value) -> list[Value]:
        *peak, step = rest
        if not is_decoupled:
            grad = _decayed(grad, p, o["weight_decay"])
        elif known(o["weight_decay"]) != 0:
            p = p * (1 - o["lr"] * o["weight_decay"])
        mean = mean * o["beta1"] + grad * (1 - o["beta1"])
        square = square * o["beta2"] + grad * grad * (1 - o["beta2"])
        peak = [nn.maximum(each, square) for each in peak]
        step_size = o["lr"] / _bias_correction(o["beta1"], step)
        deviation = nn.sqrt((peak or [square])[0]) * nn.rsqrt(_bias_correction(o["beta2"], step))
        return [p - step_size * (mean / (deviation + o["eps"])), mean, square, *peak]

    return _updated(update, parameters, grads, list(states), **o)


for _name, _is_decoupled in {"_fused_adam_": False, "_fused_adamw_": True}.items():
    _fused(_name, "exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs")(
        functools.partial(_adam, _is_decoupled)
    )


@_fused("_fused_sgd_", "momentum_buffer_list")
def _sgd(out: Layout, parameters: Any, grads: Any, buffers: Any, **o: Any) -> Any:
    def update(p: Value, grad: Value, velocity: Value | None = None) -> list[Value]:
        grad = _decayed(grad, p, o["weight_decay"])
        if velocity is None:
            return [p - o["lr"] * grad]
        if o["is_first_step"]:
            velocity = grad
        else:
            velocity = velocity * o["momentum"] + grad * (1 - o["dampening"])
        direction = grad + velocity * o["momentum"] if o["nesterov"] else velocity
        return [p - o["lr"] * direction, velocity]

    return _updated(update, parameters, grads, [buffers], **o)


@_fused("_fused_adagrad_", "state_sums")
def _adagrad(out: Layout, parameters: Any, grads: Any, *states: Any, **o: Any) -> Any:
    def update(p: Value, grad: Value, total: Value, step: Value) -> list[Value]:
        grad = _decayed(grad, p, o["weight_decay"])
        total = total + grad * grad
        rate = o["lr"] / (1 + (step - 1) * o["lr_decay"])
        return [p - rate * (grad / (nn.sqrt(total) + o["eps"])), total]

    return _updated(update, parameters, grads, list(states), **o)


@lowers("_amp_foreach_non_finite_check_and_unscale_", infer=lambda *args: None)
def _unscale(out: Layout, grads: list[Value], found: Value, factor: Value) -> Any:
    is_finite = nn.all(
        nn.stack([nn.all(nn.isfinite(x), None, False) for x in grads], 0), None, False
    )
    return [x.widened() * factor.reshape(()) for x in grads], where(is_finite, found, 1)


@lowers("_amp_update_scale_", infer=lambda *args: None)
def _update_scale(out: Layout, scale: Value, streak: Value, found: Value, *settings: Any) -> Any:
    growth, backoff, interval = settings
    is_due, grown = (streak + 1).equals(interval), scale * growth
    steady = where(is_due & nn.isfinite(grown), grown, scale)
    has_failed = found.to(torch.bool)
    return where(has_failed, scale * backoff, steady), where(has_failed | is_due, 0, streak + 1)
