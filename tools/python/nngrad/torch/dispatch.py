"""Chooses how each op runs: by its rule, as other ops, or else on the CPU."""

import functools
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from .cells import DEVICE, NAME, is_ours, unwritten
from .layout import dense, layout_of
from .recorder import Otherwise, recorder
from .rules import (
    COMPLEX,
    COMPOSITES,
    LIBRARIES,
    RULES,
    WHOLE_OPS,
    Arguments,
    Declined,
    Rule,
    bind,
    flattened,
    has_kernel,
    has_out,
    mapped,
    overloads,
    written_names,
)
from .transfer import download, upload
from .values import is_supported
from .warn import FallbackWarning, warn

fallbacks: Counter[str] = Counter()
"""How often each op has run on the CPU."""

# PyTorch's decompositions of these are for tracing, and do not give the CPU's results or views.
_UNFIT = frozenset(
    overloads(
        "as_strided_scatter empty_like empty_strided new_empty new_empty_strided resize_as "
        "is_same_size lift lift_fresh native_batch_norm native_batch_norm_backward "
        "_native_batch_norm_legit _unsafe_view unsafe_split unsafe_split_with_sizes"
    )
)
# No backend has this key, so it leads to the kernel that PyTorch wrote for any device.
_GENERIC_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse2)


def _check_devices(op: OpOverload, leaves: list[Any]) -> None:
    rule = RULES.get(op)
    for x in leaves if rule is None or not rule.moves_arguments else ():
        if isinstance(x, torch.Tensor) and x.dim() and not is_ours(x):
            raise RuntimeError(
                f"{op.name()}: Expected all tensors to be on the same device, but found at least "
                f"two devices, {NAME}:0 and {x.device}!"
            )


def _to_device(x: Any) -> Any:
    if not isinstance(x, torch.Tensor) or is_ours(x):
        return x
    layout = layout_of(x)
    return upload(x, layout if layout.is_dense else dense(x.dtype, x.shape))


def _with_host_tensors(op: OpOverload, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    _check_devices(op, flattened([args, list(kwargs.values())]))
    bound = bind(op, args, kwargs)
    if not all(is_ours(x) or x is None for n in written_names(op) for x in flattened(bound[n])):
        raise RuntimeError(f"{op.name()}: cannot write a result from {NAME}:0 into a CPU tensor")
    return op(*mapped(_to_device, args), **mapped(_to_device, kwargs))


def on_cpu(op: OpOverload, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    """The fallback. It also gives PyTorch's own errors for bad arguments."""
    copies: dict[int, torch.Tensor] = {}

    def to_host(x: Any) -> Any:
        if is_ours(x) and id(x) not in copies:
            copies[id(x)] = download(x, f"calls {op.name()}, which runs on the CPU")
        return torch.device("cpu") if isinstance(x, torch.device) else copies.get(id(x), x)

    results = op(*mapped(to_host, args), **mapped(to_host, kwargs))
    bound, rule = bind(op, args, kwargs), RULES.get(op)
    names = rule.writes(bound) if rule and rule.writes else written_names(op)
    written = [x for name in names for x in flattened(bound[name]) if is_ours(x)]
    for x in written:
        x.resize_(copies[id(x)].shape).copy_(copies[id(x)])
    if any(isinstance(x, torch.Tensor) and x.layout != torch.strided for x in flattened(results)):
        raise NotImplementedError(f"{op.name()}: {NAME} has no sparse tensors")
    name = op.overloadpacket.__name__
    fallbacks[name] += 1
    if fallbacks[name] == 1:
        warn(f"nngrad runs {op.namespace}::{name} on the CPU, which is slower", FallbackWarning)
    originals = {id(copies[id(x)]): x for x in written}
    return mapped(lambda x: originals[id(x)] if id(x) in originals else _to_device(x), results)


@functools.cache
def _functional_form(op: OpOverload) -> OpOverload | None:
    """For an in-place op or one with `out`: the op that returns its results instead."""

    def parameters(each: OpOverload) -> list[str]:
        own = ("dtype", "layout", "device", "pin_memory") if _is_factory(each) else ()
        return [str(a.type) for a in each._schema.arguments if not a.is_out and a.name not in own]

    name = op.overloadpacket.__name__
    if op.namespace != "aten" or not (has_out(op) or written_names(op) == ("self",)):
        return None
    for other in overloads(name if has_out(op) else name.removesuffix("_")):
        if not written_names(other) and parameters(other) == parameters(op):
            return other if other in RULES or _decomposition(other) else None
    return None


def _is_factory(op: OpOverload) -> bool:
    return any(argument.name == "pin_memory" for argument in op._schema.arguments)


def _through_functional(op: OpOverload, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    functional = _functional_form(op)
    if functional is None:
        raise Declined
    names = written_names(op)
    targets = flattened([kwargs[name] for name in names] if has_out(op) else args[0])
    given = {name: x for name, x in kwargs.items() if name not in names}
    if _is_factory(functional):
        given |= {"dtype": targets[0].dtype, "device": DEVICE}
    results = (
        functional(*args, **given) if functional in RULES else without_rule(functional, args, given)
    )
    for target, result in zip(targets, flattened(results), strict=True):
        if not torch.can_cast(result.dtype, target.dtype):
            raise Declined
        if target.shape != result.shape:
            if not has_out(op):
                raise Declined
            target.resize_(result.shape)
        target.copy_(result)
    return None if not op._schema.returns else targets[0] if len(targets) == 1 else tuple(targets)


def _decomposition(op: OpOverload) -> Callable[..., Any] | None:
    if op in COMPOSITES:
        return COMPOSITES[op]
    is_fit = op not in _UNFIT and not op.is_view and not written_names(op)
    return decomposition_table.get(op) if is_fit else None


def _decomposed(op: OpOverload, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    leaves = flattened([args, list(kwargs.values())])
    dtypes = [x.dtype if is_ours(x) else x for x in leaves if is_ours(x) or type(x) is torch.dtype]
    if not all(is_supported(dtype.to_real()) for dtype in dtypes):
        raise Declined
    is_complex = any(d.is_complex for d in dtypes) or any(type(x) is complex for x in leaves)
    function = (COMPLEX.get(op) if is_complex else None) or _decomposition(op)
    if function is None:
        return _through_functional(op, args, kwargs)
    results = function(*args, **kwargs)
    if results is NotImplemented:
        raise Declined
    if written_names(op):
        return results
    taken = {id(x.untyped_storage()) for x in leaves if is_ours(x)}

    def owned(x: Any) -> Any:
        """A result shares no memory with an argument, with another result, or with itself."""
        if is_ours(x) and (id(x.untyped_storage()) in taken or not layout_of(x).is_dense):
            x = unwritten(dense(x.dtype, x.shape)).copy_(x)
        taken.update([id(x.untyped_storage())] if is_ours(x) else [])
        return x

    return mapped(owned, tuple(results) if isinstance(results, tuple) else results)


class _Calls(threading.local):
    def __init__(self) -> None:
        self.open: list[tuple[OpOverload, Any]] = []


_calls = _Calls()


def without_rule(op: OpOverload, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    """A decomposition can lead back to its own op, which then goes to the CPU."""
    _check_devices(op, flattened([args, list(kwargs.values())]))
    if op.name().startswith("aten::_foreach_") and has_kernel(op, "CompositeExplicitAutograd"):
        return op.redispatch(_GENERIC_KEYS, *args, **kwargs)  # one tensor at a time
    call = (op, [(x.shape, x.dtype) if isinstance(x, torch.Tensor) else x for x in flattened(args)])
    if call not in _calls.open:
        _calls.open.append(call)
        try:
            return _decomposed(op, args, kwargs)
        except Declined:
            pass
        finally:
            _calls.open.pop()
    return on_cpu(op, args, kwargs)


def _fall_through(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return without_rule(op, args, kwargs)


def rule_kernel(op: OpOverload, rule: Rule, otherwise: Otherwise = without_rule) -> Any:
    return recorder(op, rule, otherwise, _with_host_tensors)


def make_kernels() -> dict[OpOverload, Callable[..., Any]]:
    """For the ops that have a rule, and those that PyTorch would otherwise give to their `out`."""
    kernels: dict[OpOverload, Callable[..., Any]] = {}
    for op in decomposition_table:
        is_aten = isinstance(op, OpOverload) and op.namespace == "aten"
        if (
            is_aten
            and _decomposition(op)
            and has_kernel(op, "CompositeExplicitAutogradNonFunctional")
        ):
            kernels[op] = functools.partial(_fall_through, op)
    for op in [*COMPOSITES, *COMPLEX]:
        kernels[op] = functools.partial(_fall_through, op)
    for op, rule in RULES.items():
        kernels[op] = rule_kernel(op, rule)
    return kernels


def register(kernels: dict[OpOverload, Callable[..., Any]]) -> None:
    for op, kernel in (kernels | WHOLE_OPS).items():
        LIBRARIES[op.namespace].impl(op, kernel, "PrivateUse1")
    for op, kernel in WHOLE_OPS.items():
        LIBRARIES[op.namespace].impl(op, kernel, "AutogradPrivateUse1")
    LIBRARIES["_"].fallback(_fall_through, "PrivateUse1")
