"""Copies of whole storages, for torch.load, pickle and copy.deepcopy.

PyTorch's own methods need an allocator or a real address, and a backend in Python has neither.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .cells import NAME, Cell, storage_for, view_of
from .layout import dense

_BEFORE_THE_GENERIC_READER = 19  # a priority in torch.serialization


def _whole(storage: Any, dtype: torch.dtype) -> torch.Tensor:
    if storage.device.type == NAME:
        return view_of(storage, dense(dtype, [storage.nbytes() // dtype.itemsize]))
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


def copy_of(storage: Any) -> torch.UntypedStorage:
    """On the device."""
    dtype = storage.cell.dtype if storage.device.type == NAME else torch.uint8
    copy = storage_for(Cell(dtype, storage.nbytes()))
    _whole(copy, dtype).copy_(_whole(storage, dtype))
    return copy


def _tag(storage: torch.UntypedStorage) -> str | None:
    return f"{NAME}:0" if storage.device.type == NAME else None


def _restore(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    return copy_of(storage) if location.partition(":")[0] == NAME else None


def _write_file(storage: torch.UntypedStorage, *args: Any) -> None:
    storage.cpu()._write_file(*args)


def _set_from_file(storage: torch.UntypedStorage, *args: Any) -> torch.UntypedStorage:
    host = torch.UntypedStorage(storage.nbytes())._set_from_file(*args)
    _whole(storage, torch.uint8).copy_(_whole(host, torch.uint8))
    return storage


def _replace(name: str, ours: Callable[..., Any]) -> None:
    original = getattr(torch.UntypedStorage, name)

    @functools.wraps(original)
    def method(storage: torch.UntypedStorage, *args: Any) -> Any:
        return (ours if storage.device.type == NAME else original)(storage, *args)

    setattr(torch.UntypedStorage, name, method)


def _create(kind: Any, *args: Any, **options: Any) -> torch.UntypedStorage:
    device = options.get("device")
    if device is None or torch.device(device).type != NAME:
        return torch._C.StorageBase.__new__(kind, *args, **options)
    if len(args) == 1 and isinstance(args[0], int):
        return storage_for(Cell(torch.uint8, args[0]))
    return copy_of(kind(*args))


def register() -> None:
    torch.UntypedStorage.__new__ = staticmethod(_create)
    torch.serialization.register_package(_BEFORE_THE_GENERIC_READER, _tag, _restore)
    _replace("clone", copy_of)
    _replace("_write_file", _write_file)
    _replace("_set_from_file", _set_from_file)
