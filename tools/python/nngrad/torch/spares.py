"""Storages that ops' results borrow, since making one is the dearest part of recording an op.

Most results are dead by the time that the tape runs. Their storages then serve the next tape. The
others go with their tensors, and are forgotten here.
"""

import sys
from typing import Any

import torch

from .cells import Cell, tensor_on
from .layout import Layout

_MOST_SPARES = 1 << 15
_use_count = torch._C._storage_Use_Count


class Spare:
    __slots__ = ("cell", "handle", "shelf", "storage", "tensor")

    def __init__(self, layout: Layout, nbytes: int, shelf: list["Spare"]) -> None:
        self.shelf = shelf
        self.cell = Cell(layout.dtype, nbytes)
        with torch._C._InferenceMode(False):
            self.tensor = tensor_on(self.cell, layout)  # a result is a shallow copy of it
        self.storage: Any = self.tensor.untyped_storage()
        self.handle = self.storage._cdata

    def users(self) -> int:
        """Rises with each tensor on the storage, and each Python reference to it."""
        return _use_count(self.handle) + sys.getrefcount(self.storage)


class Spares:
    def __init__(self) -> None:
        self.borrowed: list[Spare] = []
        self.idle_users: int | None = None
        self._shelves: dict[int, list[Spare]] = {}
        self._count = 0

    def make(self, layout: Layout, nbytes: int, shelf: list[Spare]) -> Spare:
        """For a shelf that is empty."""
        if self._count >= _MOST_SPARES:
            while self._shelves:
                self._shelves.popitem()[1].clear()
            self._count = 0
        self._count += 1
        self._shelves[id(shelf)] = shelf
        spare = Spare(layout, nbytes, shelf)
        self.idle_users = self.idle_users or spare.users()
        return spare

    def take_back(self, written: dict[int, Any]) -> None:
        """Removes the dead cells from the tape's written ones."""
        for spare in self.borrowed:
            cell = spare.cell
            if cell.buffer is None and cell.epoch and spare.users() == self.idle_users:
                del written[cell.slot]
                spare.shelf.append(spare)
            else:
                self._count -= 1
        self.borrowed.clear()
