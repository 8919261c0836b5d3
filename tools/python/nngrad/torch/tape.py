"""The tape: the ops that PyTorch has asked for, and that have not run yet.

Recording an op calls nothing in the library. Running the tape looks its entries up among the
programs, so a loop builds its graph once.
"""

import threading
import weakref
from typing import Protocol

import torch

from .cells import Buffer, Cell
from .layout import Layout
from .program import Entry, Listing, Program, program_for
from .spares import Spares
from .steps import number_step
from .values import Number, allows_tf32

# A loop that reads no value and steps no optimizer must run some time. It does so where that splits
# no forward pass from its backward pass, as far as that can be told.
_MOST_ENTRIES = 1 << 16
_MOST_ENTRIES_WITHOUT_GRADIENTS = 1 << 11
_MOST_BACKWARD_PASSES = 2
_MOST_UPLOADED_BYTES = 1 << 30


class Watcher(Protocol):
    """What captures a step, and so needs the tape to stay whole."""

    def spoil(self, reason: str) -> None: ...
    def note_upload(self, buffer: Buffer, source: torch.Tensor) -> None: ...
    def note_number(self, cell: Cell) -> None: ...
    def note_line(self) -> None: ...
    def note_count(self, cell: Cell) -> None: ...
    def is_constant(self, excerpt: "Excerpt") -> bool: ...
    def note_test(self, excerpt: "Excerpt", result: torch.Tensor) -> None: ...
    def number_of(self, cell: Cell) -> Number: ...


class Excerpt:
    """The part of the tape that one cell needs, as a program that changes nothing."""

    def __init__(self, tape: "Tape", slot: int) -> None:
        needed, entries, end = {slot}, [], len(tape.numbers)
        self.number_positions: list[int] = []
        for step, slots in reversed(tape.entries):
            written = [slots[x.position] for x in step.written]
            if not needed.isdisjoint([*written, *slots[len(step.operands) :]]):
                needed.update(slots)
                entries.append((step, slots))
                self.number_positions[:0] = range(end - step.number_count, end)
            end -= step.number_count
        self.buffer_positions = [at for at, x in enumerate(tape.held) if x[0] in needed]
        held = tuple(tape.held[at] for at in self.buffer_positions)
        blanks = tuple(x for x in tape.blanks if x[0] in needed)
        self.listing = Listing(tuple(reversed(entries)), held, blanks, (), (slot,), allows_tf32())

    def run(self, buffers: list[Buffer], numbers: list[Number]) -> Buffer:
        """Takes those of the whole tape."""
        own = [buffers[at] for at in self.buffer_positions]
        return program_for(self.listing).run(own, [numbers[at] for at in self.number_positions])[0]


class Tape:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.watcher: Watcher | None = None
        self.epoch = 0
        self.spares = Spares()
        self.makes_state = False  # an optimizer takes its first step
        self._clear()

    def _clear(self) -> None:
        self.epoch += 1
        self.entries: list[Entry] = []
        self.numbers: list[Number] = []
        self.blanks: list[tuple[int, torch.dtype, int]] = []  # see Listing
        self.held: list[tuple[int, Layout]] = []
        self.buffers: list[Buffer] = []  # for each of those
        self.sources: list[weakref.ref[Cell]] = []  # and its cell
        self.written: dict[int, weakref.ref[Cell]] = {}
        self.slot_count = 0
        self.task = -1  # the backward pass of the last op, or -1
        self.check_at = _MOST_ENTRIES_WITHOUT_GRADIENTS
        self.backward_passes = 0
        self._uploaded_bytes = 0

    def enter(self, cell: Cell) -> None:
        """Gives a slot to a cell that is older than the tape."""
        slot = self.slot_count
        self.slot_count += 1
        buffer = cell.buffer
        if buffer is not None:
            self.held.append((slot, buffer.layout))
            self.buffers.append(buffer)
            self.sources.append(weakref.ref(cell))
        elif cell.number is not None:
            self.entries.append((number_step(cell.dtype), (slot,)))
            self.numbers.append(self.watcher.number_of(cell) if self.watcher else cell.number)
        else:
            check_not_lost(cell)
            self.blanks.append((slot, cell.dtype, cell.nbytes // cell.dtype.itemsize))
        cell.epoch, cell.slot = self.epoch, slot

    def is_pending(self, cell: Cell) -> bool:
        return cell.epoch == self.epoch and cell.slot in self.written

    def consider_running(self, task: int) -> None:
        """Called before an op when a backward pass begins or ends, and when the tape is long."""
        if task != self.task and task >= 0 and not torch.is_grad_enabled():
            self.backward_passes += 1
        self.task = task
        is_due = len(self.entries) >= _MOST_ENTRIES
        if task < 0 and self.backward_passes:
            is_due |= self.backward_passes >= _MOST_BACKWARD_PASSES
        elif task < 0 and not torch.is_grad_enabled():
            is_due |= len(self.entries) >= _MOST_ENTRIES_WITHOUT_GRADIENTS
        if is_due and self.watcher is None:
            self.run()
        elif len(self.entries) >= self.check_at:
            self.check_at += _MOST_ENTRIES_WITHOUT_GRADIENTS

    def before_upload(self, nbytes: int) -> None:
        """The tape holds on to each batch that it reads."""
        starts_batch = not torch.is_grad_enabled() and self.task < 0 and not self.backward_passes
        is_due = self._uploaded_bytes > (0 if starts_batch else _MOST_UPLOADED_BYTES)
        if is_due and self.watcher is None and torch._C._current_graph_task_id() < 0:
            self.run()
        self._uploaded_bytes += nbytes

    def listing(self) -> tuple[Listing, list[Cell]]:
        """What computes each written cell that is still alive, and those that need a buffer."""
        self.spares.take_back(self.written)
        alive = [(slot, cell) for slot, ref in self.written.items() if (cell := ref()) is not None]
        updated = tuple(slot for slot, cell in alive if cell.buffer is not None)
        fresh = {slot: cell for slot, cell in alive if cell.buffer is None}
        older = tuple(self.held), tuple(self.blanks)
        return Listing(tuple(self.entries), *older, updated, tuple(fresh), allows_tf32()), list(
            fresh.values()
        )

    def run(self, reason: str = "") -> Program | None:
        """Starts all that is pending, and does not wait. `reason` is for the watcher."""
        with self.lock:
            if self.watcher is not None:
                self.watcher.spoil(reason)
            listing, cells = self.listing()
            buffers, numbers = self.buffers, self.numbers
            self._clear()
            if not listing.updated and not cells:
                return None
            try:
                program = program_for(listing)
                for cell, buffer in zip(cells, program.run(buffers, numbers), strict=True):
                    cell.buffer = buffer
            except BaseException:
                for cell in cells:
                    cell.is_lost = cell.buffer is None
                raise
            return program


def check_not_lost(cell: Cell) -> None:
    if cell.is_lost:
        raise RuntimeError(
            "nngrad: this tensor has no value, since the run that computed it failed"
        )


tape = Tape()
