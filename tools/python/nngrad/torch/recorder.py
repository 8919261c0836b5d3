"""The kernel of an op that has a rule: it puts the call on the tape.

This runs for nearly every op of every step, so it is written for speed.
"""

import logging
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from . import generator
from .cells import Cell, cell_of, unwritten
from .layout import Layout
from .rules import Arguments, Declined, Rule
from .steps import Step, data_names, is_fixed, make_step
from .tape import tape
from .transfer import retype
from .values import Number

Otherwise = Callable[[OpOverload, tuple[Any, ...], Arguments], Any]

_MOST_STEPS = 1 << 15
_steps: dict[tuple[Any, ...], Step | None] = {}
_current_task = torch._C._current_graph_task_id
_Tensor, _Parameter = torch.Tensor, torch.nn.Parameter
_SIMPLE = frozenset(
    [bool, int, float, list, type(None), torch.dtype]
)  # isinstance is slow for them


class _OnHost(Exception):
    """An argument is a tensor on the CPU, and is not just a number."""


def _describe(
    args: Any, is_data: Any, key: list[Any], cells: list[Any], numbers: list[Number], lenient: bool
) -> None:
    """Adds to the key all that a step depends on, and collects the rest. See steps._Reader.

    `cells` gets each tensor's cell and dtype. With `lenient`, a lone number may be on the CPU.
    """
    for x, as_data in zip(args, is_data):  # noqa: B905
        kind = type(x)
        if (
            kind is _Tensor
            or kind is _Parameter
            or (kind not in _SIMPLE and isinstance(x, _Tensor))
        ):
            dtype = x.dtype
            try:
                cells.append((x.untyped_storage().cell, dtype))
            except AttributeError:
                if x.dim() or not lenient:
                    raise _OnHost from None
                key += ("on the host", dtype)
                _describe([x.item()], [True], key, cells, numbers, lenient)
                continue
            key += (dtype, x.shape, x.stride())
            if offset := x.storage_offset():
                key.append("with an offset")
                numbers.append(offset)
        elif kind is bool:
            key.append("True" if x else "False")
        elif kind is list:
            if not as_data and x and type(x[0]) in (int, bool):
                key.append(tuple(x))
            else:
                key.append((list, len(x)))
                _describe(x, [as_data] * len(x), key, cells, numbers, lenient)
        elif kind is int and not as_data or x is None:
            key.append(x)
        elif not isinstance(x, int | float | complex):
            key.append(x)
        elif as_data and not isinstance(x, complex) and not is_fixed(x):
            key.append(int if kind is int else float)
            numbers.append(x)
        else:
            key.append(repr(x))  # unlike the numbers, "1", "1.0" and "True" differ


def _record(step: Step, cells: list[tuple[Cell, torch.dtype]], numbers: list[Number]) -> list[Any]:
    """Returns the new tensors."""
    task = _current_task()
    if task != tape.task or len(tape.entries) >= tape.check_at:
        tape.consider_running(task)
    epoch, written, slots = tape.epoch, tape.written, []
    for cell, _ in cells:
        if cell.epoch != epoch:
            tape.enter(cell)
        slots.append(cell.slot)
    for operand in step.written:
        cell = cells[operand.position][0]
        cell.number = None
        written[cell.slot] = weakref.ref(cell)
    if step.draws:
        written[slots[-1]] = weakref.ref(cells[-1][0])
    results = []
    for (layout, nbytes), shelf in zip(step.fresh, step.shelves):  # noqa: B905
        slots.append(slot := tape.slot_count)
        tape.slot_count = slot + 1
        if not nbytes:
            results.append(unwritten(layout))
            continue
        spare = shelf.pop() if shelf else tape.spares.make(layout, nbytes, shelf)
        cell = spare.cell
        cell.epoch, cell.slot = epoch, slot
        written[slot] = weakref.ref(cell)
        results.append(spare.tensor.data)
        tape.spares.borrowed.append(spare)
    tape.entries.append((step, tuple(slots)))
    tape.numbers += numbers
    if tape.watcher is not None:
        tape.watcher.note_line()
    return results


def _new_step(op: OpOverload, rule: Rule, args: tuple[Any, ...], kwargs: Arguments) -> Step | None:
    if len(_steps) >= _MOST_STEPS:
        _steps.clear()
    try:
        return make_step(op, rule, args, kwargs)
    except Declined as declined:
        logging.getLogger(__package__).debug("%s is declined: %r", op, declined.__cause__)
        return None


def _retype_all(cells: list[tuple[Cell, torch.dtype]]) -> bool:
    """False if the op views one storage as two dtypes."""
    for cell, dtype in cells:
        if cell.dtype is not dtype:
            retype(cell, dtype)
    return all(cell.dtype is dtype for cell, dtype in cells)


def recorder(op: OpOverload, rule: Rule, otherwise: Otherwise, on_host: Otherwise) -> Any:
    """`otherwise` serves what the rule declines, and `on_host` calls with tensors on the CPU."""
    data = data_names(op, rule)
    is_data = [argument.name in data for argument in op._schema.arguments]
    token, lenient = object(), rule.numbers

    def kernel(*args: Any, **kwargs: Any) -> Any:
        key: list[Any] = [token]
        cells: list[tuple[Cell, torch.dtype]] = []
        numbers: list[Number] = []
        try:
            _describe(args, is_data, key, cells, numbers, lenient)
            if kwargs:
                key += kwargs
                _describe(
                    kwargs.values(), map(data.__contains__, kwargs), key, cells, numbers, lenient
                )
        except _OnHost:
            key.clear()
        if not key:
            return on_host(op, args, kwargs)
        with tape.lock:
            step = _steps.get(signature := tuple(key))
            if step is None and signature not in _steps:
                step = _steps[signature] = _new_step(op, rule, args, kwargs)
            for cell, dtype in cells:
                if cell.dtype is not dtype and step is not None and not _retype_all(cells):
                    step = None
            if step is None:
                return otherwise(op, args, kwargs)
            if step.draws:
                cells.append((cell_of(generator.state()), torch.int32))
            results = _record(step, cells, numbers)
        if step.packs is None:
            return args[0] if step.returns_self else results[0] if results else None
        results.reverse()
        return step.packs([results.pop() if type(x) is Layout else x for x in step.returned])

    return kernel
