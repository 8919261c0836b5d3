"""Moving values between the host and the device."""

import ctypes
import math

import torch

from .cells import Buffer, Cell, cell_of, fills_storage, unmarked, unwritten
from .layout import Layout, dense, layout_of
from .program import program_for
from .tape import Excerpt, check_not_lost, tape
from .values import CODES, Number, context, is_supported, nn

# A branch on a small test, as in preparing a mask, leaves the rest of the tape to run later.
_MOST_ENTRIES_OF_A_TEST = 64
_WORTH_CUTTING_BYTES = 1 << 21  # a smaller storage is read whole, whichever part is wanted


def _as_bytes(host: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(host.untyped_storage())


def _host_tensor(layout: Layout) -> torch.Tensor:
    return torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="cpu")


def _buffer_of(host: torch.Tensor, layout: Layout) -> Buffer:
    value = nn.from_data(context(), host.data_ptr(), CODES[layout.dtype], layout.shape)
    return Buffer(layout, value)


def _upload(source: torch.Tensor, layout: Layout) -> Buffer:
    """What the device has no dtype or rank for, it holds as bytes or as a row."""
    host = source.detach()
    if not is_supported(layout.dtype) or len(layout.shape) > nn.MAX_RANK:
        dtype = layout.dtype.to_real()
        host = _as_bytes(_host_tensor(layout).copy_(host))
        host = host.view(dtype if is_supported(dtype) else torch.uint8)
        layout = layout_of(host)
    host = host.to(layout.dtype).resolve_neg().expand(layout.shape).contiguous()
    buffer = _buffer_of(host, layout)
    if tape.watcher is not None:
        tape.watcher.note_upload(buffer, source)
    return buffer


def download_buffer(buffer: Buffer) -> torch.Tensor:
    layout = buffer.layout
    host = _host_tensor(dense(layout.dtype, layout.shape))
    nn.to_data(buffer.value, host.data_ptr(), host.nbytes)
    return host if layout.strides == host.stride() else _host_tensor(layout).copy_(host)


def _download_cell(cell: Cell, reason: str) -> torch.Tensor:
    """A tensor on the host whose storage has the cell's bytes."""
    if tape.is_pending(cell):
        tape.run(reason)
    elif tape.watcher is not None:
        tape.watcher.spoil(reason)
    check_not_lost(cell)
    if cell.buffer is not None:
        return download_buffer(cell.buffer)
    if cell.number is not None:
        return torch.tensor(cell.number, dtype=cell.dtype, device="cpu")
    return torch.zeros(cell.nbytes, dtype=torch.uint8, device="cpu")


def _read_apart(tensor: torch.Tensor) -> torch.Tensor | None:
    """Computes the tensor alone, unless running the whole tape is better."""
    copy = tensor.clone()
    excerpt = Excerpt(tape, cell_of(copy).slot)
    if tape.watcher is None and len(excerpt.listing.entries) > _MOST_ENTRIES_OF_A_TEST:
        return None
    varies = tape.watcher is not None and not tape.watcher.is_constant(excerpt)
    if varies and not _is_test(tensor):
        return None
    program = program_for(excerpt.listing)
    numbers = [tape.numbers[at] for at in excerpt.number_positions]
    if program.remembered is not None and program.remembered[0] == numbers:
        result = program.remembered[1]
    else:
        result = download_buffer(excerpt.run(tape.buffers, tape.numbers))
        program.remembered = None if excerpt.buffer_positions else (numbers, result)
    if varies and tape.watcher is not None:
        tape.watcher.note_test(excerpt, result)
    return result.clone()


def _is_test(tensor: torch.Tensor) -> bool:
    return tensor.dtype is torch.bool and tensor.numel() == 1


def download(tensor: torch.Tensor, reason: str = "reads a value") -> torch.Tensor:
    """A copy on the host. `reason` is for the watcher."""
    if tensor.is_neg() or tensor.is_conj():
        host = download(unmarked(tensor), reason)
        host = host.conj() if tensor.is_conj() else host
        return host.neg() if tensor.is_neg() else host
    layout = layout_of(tensor)
    if layout.size == 0:
        return _host_tensor(layout)
    with tape.lock:
        cell = cell_of(tensor)
        is_plain = cell.dtype is layout.dtype and is_supported(layout.dtype)
        is_plain &= len(layout.shape) <= nn.MAX_RANK
        is_apart = tape.watcher is not None or (_is_test(tensor) and tape.is_pending(cell))
        if is_plain and is_apart and (result := _read_apart(tensor)) is not None:
            return result
        if is_plain and cell.nbytes > max(2 * tensor.nbytes, _WORTH_CUTTING_BYTES):
            return download(tensor.clone(), reason)
        storage = _download_cell(cell, reason).untyped_storage()
    host = torch.empty(0, dtype=layout.dtype, device="cpu")
    return host.set_(storage, tensor.storage_offset(), layout.shape, layout.strides)


def _replace(cell: Cell, buffer: Buffer) -> None:
    cell.buffer, cell.dtype, cell.number = buffer, buffer.layout.dtype, None
    cell.epoch, cell.is_lost = 0, False


def hold_on_host(tensor: torch.Tensor, value: Number) -> bool:
    """Keeps a lone number in its cell, where counting with it or reading it costs nothing."""
    if tensor.dim() or tensor.dtype not in (torch.float32, torch.float64, torch.int64):
        return False
    cell = cell_of(tensor)
    if cell.nbytes != tensor.itemsize or not is_supported(tensor.dtype):
        return False
    if isinstance(value, complex) or not math.isfinite(value) or tape.is_pending(cell):
        return False
    is_negative_zero = value == 0 and math.copysign(1, value) < 0
    if is_negative_zero or (tape.watcher is not None and not cell.is_new):
        return False
    rounded = ctypes.c_float(value).value if tensor.dtype is torch.float32 else float(value)
    if tape.watcher is not None:
        tape.watcher.note_number(cell)
    cell.number = rounded if tensor.dtype.is_floating_point else int(value)
    cell.buffer, cell.dtype, cell.epoch, cell.is_lost = None, tensor.dtype, 0, False
    return True


def store_filled(tensor: torch.Tensor, value: Number = 0) -> bool:
    """Fills a new tensor at once, so that an optimizer's first tape is like the rest."""
    cell, layout = cell_of(tensor), layout_of(tensor)
    if not (
        cell.is_new and layout.size and is_supported(layout.dtype) and fills_storage(tensor, layout)
    ):
        return False
    host = torch.full(layout.shape, value, dtype=layout.dtype, device="cpu")
    _replace(cell, _buffer_of(host, layout))
    return True


def upload(source: torch.Tensor, layout: Layout) -> torch.Tensor:
    """A new tensor with a dense layout."""
    tensor = unwritten(layout)
    upload_into(tensor, source)
    return tensor


def upload_into(tensor: torch.Tensor, source: torch.Tensor) -> None:
    layout = layout_of(tensor)
    if layout.size == 0:
        return
    with tape.lock:
        cell = cell_of(tensor)
        if source.dim() == 0 and hold_on_host(tensor, source.item()):
            return
        tape.before_upload(tensor.nbytes)
        if fills_storage(tensor, layout) and (cell.is_new or tape.watcher is None):
            tape.written.pop(cell.slot if cell.epoch == tape.epoch else -1, None)
            _replace(cell, _upload(source, layout))
        elif is_supported(layout.dtype.to_real()) and len(layout.shape) < nn.MAX_RANK:
            tensor.copy_(upload(source, dense(layout.dtype, layout.shape)))
        else:
            host = download(tensor, f"writes part of a tensor of {layout.dtype}").copy_(source)
            memory = _as_bytes(host)
            _replace(cell, _upload(memory, layout_of(memory)))


def retype(cell: Cell, dtype: torch.dtype) -> None:
    """Makes a cell hold its bytes as another dtype, by way of the host."""
    if cell.buffer is None and cell.number is None and not tape.is_pending(cell):
        cell.dtype, cell.epoch = dtype, 0
        return
    memory = _as_bytes(_download_cell(cell, f"views {cell.dtype} as {dtype}"))
    memory = torch.cat([memory, memory.new_zeros(-len(memory) % dtype.itemsize)]).view(dtype)
    _replace(cell, _upload(memory, layout_of(memory)))
