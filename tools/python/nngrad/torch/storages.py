"""Copies of whole storages, for torch.load and copy.deepcopy.

PyTorch would ask an allocator for those, which a backend in Python cannot register.
"""

import functools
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


def register() -> None:
    torch.serialization.register_package(_BEFORE_THE_GENERIC_READER, _tag, _restore)
    original = torch.UntypedStorage.clone

    @functools.wraps(original)
    def clone(storage: torch.UntypedStorage) -> torch.UntypedStorage:
        return copy_of(storage) if storage.device.type == NAME else original(storage)

    torch.UntypedStorage.clone = clone
