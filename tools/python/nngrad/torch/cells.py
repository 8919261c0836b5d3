"""What lies behind a tensor on the device.

PyTorch keeps each tensor's sizes and strides, and a storage that its views share. The storage has
no memory: it carries a cell, which lives exactly as long as it does.
"""

import itertools
from typing import Any

import torch

from .layout import Layout, layout_of
from .values import Number, Value, nn

NAME = "nngrad"
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
DEVICE = torch.device("privateuseone", 0)

# PyTorch's users tell storages apart by their addresses, so each gets its own. No processor maps
# one that starts with these bits.
_FIRST_ADDRESS, _ADDRESS_STEP = 1 << 62, (1 << 20) + (1 << 8)


class Buffer:
    """A computed value on the device, and the layout in which it fills its storage."""

    __slots__ = ("__weakref__", "is_variable", "layout", "value")

    def __init__(self, layout: Layout, value: Value) -> None:
        self.layout = layout
        self.value = value
        self.is_variable = False

    def as_variable(self) -> Value:
        """For a program that changes it in place."""
        if not self.is_variable:
            self.value, self.is_variable = nn.variable(self.value), True
        return self.value


class Cell:
    """A storage's value: a buffer, a number on the host, pending on the tape, or unwritten."""

    __slots__ = ("__weakref__", "buffer", "dtype", "epoch", "is_lost", "nbytes", "number", "slot")

    def __init__(self, dtype: torch.dtype, nbytes: int) -> None:
        self.dtype = dtype
        self.nbytes = nbytes
        self.buffer: Buffer | None = None
        self.number: Number | None = None
        self.is_lost = False  # the run that was to compute it failed
        self.epoch = 0  # `slot` counts while this is the tape's
        self.slot = 0

    @property
    def is_new(self) -> bool:
        return self.buffer is None and self.number is None and self.epoch == 0


_create = torch._C._acc.create_empty_tensor
_construct_storage = torch._C._construct_storage_from_data_pointer
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_addresses = itertools.count(_FIRST_ADDRESS, _ADDRESS_STEP)


def storage_for(cell: Cell) -> torch.UntypedStorage:
    storage: Any = _construct_storage(next(_addresses), DEVICE, cell.nbytes)
    storage.cell = cell
    return storage


def point(tensor: torch.Tensor, storage: torch.UntypedStorage, layout: Layout, offset: int) -> None:
    """Makes the tensor a view of the storage. The CPU's kernel for that touches no element."""
    _set_storage(CPU_KEYS, tensor, storage, offset, layout.shape, layout.strides)


def view_of(storage: torch.UntypedStorage, layout: Layout, offset: int = 0) -> torch.Tensor:
    tensor = _create((), layout.dtype)
    point(tensor, storage, layout, offset)
    return tensor


def tensor_on(cell: Cell, layout: Layout) -> torch.Tensor:
    return view_of(storage_for(cell), layout)


def unwritten(layout: Layout) -> torch.Tensor:
    return tensor_on(Cell(layout.dtype, layout.extent * layout.dtype.itemsize), layout)


def holding(buffer: Buffer, layout: Layout) -> torch.Tensor:
    cell = Cell(layout.dtype, buffer.layout.size * layout.dtype.itemsize)
    cell.buffer = buffer
    return tensor_on(cell, layout)


def unmarked(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, without the marks of lazy conjugation and negation."""
    return view_of(tensor.untyped_storage(), layout_of(tensor), tensor.storage_offset())


def cell_of(tensor: Any) -> Cell:
    return tensor.untyped_storage().cell


def is_ours(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.device.type == NAME


def fills_storage(tensor: torch.Tensor, layout: Layout) -> bool:
    return layout.size * layout.dtype.itemsize == cell_of(tensor).nbytes and layout.is_dense
