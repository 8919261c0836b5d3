"""The kernels that make, view, resize, copy and read tensors, and keep counters on the host."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from .cells import (
    CPU_KEYS,
    DEVICE,
    NAME,
    Cell,
    cell_of,
    is_ours,
    point,
    storage_for,
    unmarked,
    unwritten,
    view_of,
)
from .layout import Layout, dense
from .rules import WHOLE_OPS, composes, overloads
from .tape import tape
from .transfer import download, hold_on_host, store_filled, upload_into
from .values import is_supported, nn

Kernel = Callable[..., Any]

# The CPU's kernels of these only work out sizes and strides.
_VIEWS = "as_strided view _reshape_alias unfold view_as_real view_as_complex is_set_to"
_CHANNELS_LAST = {torch.channels_last: (0, 2, 3, 1), torch.channels_last_3d: (0, 2, 3, 4, 1)}
_EXACT_IN_F32 = 1 << 24

_OVERRIDES: dict[OpOverload, Kernel] = {}


def _kernel(names: str) -> Callable[[Kernel], Kernel]:
    """The function gets the kernel that it replaces, if there is one, and then the arguments."""

    def register(function: Kernel) -> Kernel:
        _OVERRIDES.update(dict.fromkeys(overloads(names), function))
        return function

    return register


def add_kernels(kernels: dict[OpOverload, Kernel]) -> None:
    for op in overloads(_VIEWS):
        kernels[op] = functools.partial(op._handle.redispatch_boxed, CPU_KEYS)
    for op, function in _OVERRIDES.items():
        kernels[op] = functools.partial(function, kernels.get(op))


def _formatted(dtype: torch.dtype, shape: Sequence[int], memory_format: Any) -> Layout:
    order = _CHANNELS_LAST.get(memory_format)
    if order is not None and len(order) != len(shape):
        raise RuntimeError(f"required rank {len(order)} tensor to use {memory_format} format")
    return dense(dtype, shape, order)


def _new(layout: Layout, options: dict[str, Any]) -> Tensor:
    device = options.get("device")
    if device is not None and device.index:
        raise RuntimeError(f"there is no {device}: NN_BACKEND chooses the one device, {NAME}:0")
    if min(layout.shape, default=0) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension: {list(layout.shape)}")
    return unwritten(layout)


@_kernel("empty.memory_format")
def _empty(_: None, size: list[int], dtype: Any = None, **options: Any) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    return _new(_formatted(dtype, size, options.get("memory_format")), options)


@_kernel("empty_strided")
def _empty_strided(_: None, size: Any, stride: Any, dtype: Any = None, **options: Any) -> Tensor:
    return _new(Layout(dtype or torch.get_default_dtype(), tuple(size), tuple(stride)), options)


@_kernel("_efficientzerotensor")
def _zeros(_: None, size: list[int], **options: Any) -> Tensor:
    return _empty(None, size, **options).zero_()


@_kernel("set_.source_Storage_storage_offset")
def _set(_: None, x: Tensor, storage: Any, offset: int, size: Any, stride: Any = ()) -> Tensor:
    """A storage that is too small cannot grow, so the tensor moves to a larger copy."""
    storage = getattr(storage, "_untyped_storage", storage)
    layout = Layout(x.dtype, tuple(size), tuple(stride)) if stride else dense(x.dtype, size)
    needed = (offset + layout.extent) * x.itemsize if layout.size else 0
    if needed > storage.nbytes():
        kept = dense(x.dtype, [storage.nbytes() // x.itemsize])
        earlier, storage = storage, storage_for(Cell(x.dtype, needed))
        if kept.size:
            view_of(storage, kept).copy_(view_of(earlier, kept))
    point(x, storage, layout, offset)
    return x


@_kernel("set_.source_Storage")
def _set_whole(_: None, x: Tensor, storage: Any) -> Tensor:
    return _set(None, x, storage, 0, [storage.nbytes() // x.itemsize])


@_kernel("set_.source_Tensor")
def _set_like(_: None, x: Tensor, y: Tensor) -> Tensor:
    return _set(None, x, y.untyped_storage(), y.storage_offset(), y.shape, y.stride())


@_kernel("set_.default")
def _set_empty(_: None, x: Tensor) -> Tensor:
    return _set(None, x, storage_for(Cell(x.dtype, 0)), 0, [0])


@_kernel("resize_")
def _resize(_: None, x: Tensor, size: list[int], memory_format: Any = None) -> Tensor:
    if list(x.shape) == size and memory_format is None:
        return x
    strides = _formatted(x.dtype, size, memory_format).strides
    return _set(None, x, x.untyped_storage(), x.storage_offset(), size, strides)


def _can_hold(x: Tensor) -> bool:
    return is_supported(x.dtype.to_real()) and x.dim() + x.is_complex() <= nn.MAX_RANK


@_kernel("copy_")
def _copy(record: Kernel, x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    if not is_ours(x):
        return x.copy_(download(source))
    if x.is_neg() or x.is_conj():
        source = source.conj() if x.is_conj() else source
        _copy(record, unmarked(x), source.neg() if x.is_neg() else source)
    elif not is_ours(source):
        upload_into(x, source.cpu())
    elif not _can_hold(x) or not _can_hold(source):
        upload_into(x, download(source))
    elif source.is_neg() or source.is_conj():
        plain = unmarked(source).conj_physical() if source.is_conj() else unmarked(source)
        record(x, plain.neg() if source.is_neg() else plain)
    else:
        record(x, source)
    return x


def _copy_in_general(x: Tensor, non_blocking: bool = False, **options: Any) -> Tensor:
    return torch.empty_like(x, **options).copy_(x)


@_kernel("_to_copy clone")
def _duplicate(record: Kernel, x: Tensor, **options: Any) -> Tensor:
    stays = not x.is_cpu and options.get("device", DEVICE) == DEVICE and x.dim() <= nn.MAX_RANK
    own = x.dtype
    if stays and is_supported(own) and is_supported(options.get("dtype", own)) and not x.is_neg():
        return record(x, **options)
    return _copy_in_general(x, **options)


@_kernel("linalg_solve_triangular")
def _without_lazy_negation(record: Kernel, *args: Tensor, **options: Any) -> Tensor:
    """PyTorch resolves that before every other op that has a rule."""
    return record(*(x.resolve_neg() for x in args), **options)


@_kernel("_local_scalar_dense")
def _item(_: None, x: Tensor) -> Any:
    cell = cell_of(x)
    if cell.number is not None and cell.dtype is x.dtype and tape.watcher is None:
        return cell.number
    return download(x).item()


@_kernel("fill_.Scalar zero_")
def _fill(record: Kernel, x: Tensor, *value: Any) -> Tensor:
    with tape.lock:
        is_done = hold_on_host(x, *value or [0]) or (tape.makes_state and store_filled(x, *value))
        return x if is_done else record(x, *value)


def _counters(tensors: Sequence[Tensor], increment: Any) -> list[Cell] | None:
    """The tensors' cells, if each holds a whole number to which the host can add exactly."""
    if isinstance(increment, Tensor):
        increment = increment.item() if increment.is_cpu and not increment.dim() else None
    if type(increment) not in (int, float) or increment != 1:
        return None
    cells = []
    for x in tensors:
        cell = getattr(x.untyped_storage(), "cell", None)
        if cell is None or cell.number is None or cell.dtype is not x.dtype or x.numel() != 1:
            return None
        if type(cell.number) is float and (cell.number % 1 or abs(cell.number) >= _EXACT_IN_F32):
            return None
        if type(cell.number) is int and type(increment) is float:
            return None
        cells.append(cell)
    return cells


@_kernel("add_.Tensor _foreach_add_.Scalar _foreach_add_.Tensor")
def _add(record: Kernel, x: Any, other: Any, **options: Any) -> Any:
    """Counting steps and batches takes no kernel."""
    is_list = type(x) is list
    if (is_list or not x.dim()) and options.get("alpha", 1) == 1:
        with tape.lock:
            if (cells := _counters(x if is_list else [x], other)) is not None:
                for cell in cells:
                    if tape.watcher is not None:
                        tape.watcher.note_count(cell)
                    cell.number += 1  # type: ignore[operator]
                    cell.epoch = 0
                return None if is_list else x
    return record(x, other, **options)


@composes("_has_compatible_shallow_copy_type.default", WHOLE_OPS)
def _can_become(x: Tensor, data: Tensor) -> bool:
    """Lets `x.data = data` cross devices, so that Module.to keeps parameters and their ties."""
    is_plain = not any(
        torch._C._dispatch_keys(y).has(torch._C.DispatchKey.Python) for y in (x, data)
    )
    return is_plain and all(y.layout == torch.strided and not y.is_meta for y in (x, data))


@_kernel("record_stream")
def _record_stream(_: None, x: Tensor, stream: Any) -> None:
    """There is one stream."""
