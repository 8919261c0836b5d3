"""A program: a stretch of the tape, lowered once into a compiled step."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .cells import Buffer
from .draws import STATE_SHAPE, draws
from .layout import Content, Layout, blank, dense
from .siblings import JOINT, Call, in_groups
from .steps import Operand, Step
from .values import Number, Value, context, datum, forget_numbers, nn, number, precision

Entry = tuple[Step, tuple[int, ...]]
"""A step and its slots. A slot stands for a cell."""

_STATE = dense(torch.int32, STATE_SHAPE)
_MOST_PROGRAMS = 128


class Listing(NamedTuple):
    """All that a program depends on."""

    entries: tuple[Entry, ...]
    # The cells that are older than the tape, by slot.
    held: tuple[tuple[int, Layout], ...]  # those with a buffer, and its layout
    blanks: tuple[tuple[int, torch.dtype, int], ...]  # those never written, and their sizes
    updated: tuple[int, ...]  # the slots whose buffers change in place
    fresh: tuple[int, ...]  # those that get new buffers
    allows_tf32: bool


class _Numbers:
    """Tells a program's constants from its inputs, by what has happened so far.

    A number is a constant, which rewrites can see, until it changes. Those that have always been
    equal are one input, so the steps of all of an optimizer's parameters share their arithmetic.
    """

    def __init__(self, entries: Sequence[Entry], first: list[Number]) -> None:
        vary = [step.numbers_vary for step, _ in entries for _ in range(step.number_count)]
        self.first = list(first)
        self.groups: list[int | None] = [0 if varies else None for varies in vary]
        self.refine(first)

    def refine(self, numbers: list[Number]) -> None:
        leaders: dict[Any, int] = {}
        for position, (now, first) in enumerate(zip(numbers, self.first, strict=True)):
            if self.groups[position] is not None or now != first:
                history = (self.groups[position], isinstance(now, int), first, now)
                self.groups[position] = leaders.setdefault(history, position)
        self.inputs = list(leaders.values())
        self._constants = [at for at, group in enumerate(self.groups) if group is None]
        self._values = [self.first[at] for at in self._constants]
        followers = [(at, g) for at, g in enumerate(self.groups) if g is not None and g != at]
        self._followers = [at for at, _ in followers]
        self._leaders = [group for _, group in followers]

    def fit(self, numbers: list[Number]) -> bool:
        get = numbers.__getitem__
        if list(map(get, self._constants)) != self._values:
            return False
        return list(map(get, self._followers)) == list(map(get, self._leaders))

    def values(self, inputs: Sequence[Value]) -> list[Value]:
        for value in inputs:
            value.is_number = True
        given = dict(zip(self.inputs, inputs, strict=True))
        pairs = zip(self.first, self.groups, strict=True)
        return [number(first) if group is None else given[group] for first, group in pairs]


def _offset(operand: Operand, numbers: Sequence[Value]) -> int | Value:
    if operand.offset is None:
        return 0
    value = numbers[operand.offset]
    return value if value.known is None else value.known


def _operands(call: Call, contents: dict[int, Content]) -> list[Value]:
    step, slots, numbers = call
    return [contents[slots[x.position]].read(x.layout, _offset(x, numbers)) for x in step.operands]


def _store(call: Call, contents: dict[int, Content], results: list[Value]) -> None:
    step, slots, numbers = call
    for at, (layout, _) in enumerate(step.fresh):
        contents[slots[at - len(step.fresh)]] = Content(layout, results[at])
    for x, value in zip(step.written, results[len(step.fresh) :], strict=True):
        slot = slots[x.position]
        contents[slot] = contents[slot].written(x.layout, _offset(x, numbers), value)


def _lower(call: Call, contents: dict[int, Content]) -> None:
    generator = call.slots[len(call.step.operands)] if call.step.draws else None
    if generator is not None:
        draws.state = contents[generator].read(_STATE)
    _store(call, contents, call.step.build(_operands(call, contents), call.numbers))
    if generator is not None and draws.state is not None:
        contents[generator] = Content(_STATE, draws.state)


def _lower_siblings(calls: list[Call], contents: dict[int, Content]) -> None:
    step = calls[0].step
    arguments = [x.step.arguments(_operands(x, contents), x.numbers)[0] for x in calls]
    for call, lowered in zip(calls, JOINT[step.lower](step.outputs[0], arguments), strict=True):
        _store(call, contents, call.step.conform(lowered))


def _build(
    listing: Listing, order: list[int], pattern: _Numbers, layouts: list[Layout], given: Any
) -> list[Value]:
    """The compiled step's function, whose inputs are the slots in `order` and then numbers.

    It leaves the layouts of the fresh slots in `layouts`.
    """
    held = dict(listing.held)
    contents = {slot: blank(dtype, size) for slot, dtype, size in listing.blanks}
    contents.update({slot: Content(held[slot], given[at]) for at, slot in enumerate(order)})
    try:
        numbers = iter(pattern.values(given[len(order) :]))
        calls = [
            Call(*x, list(itertools.islice(numbers, x[0].number_count))) for x in listing.entries
        ]
        with precision(nn.PRECISION_TF32 if listing.allows_tf32 else nn.PRECISION_FP32):
            for group in in_groups(calls):
                if len(group) == 1:
                    _lower(group[0], contents)
                else:
                    _lower_siblings(group, contents)
    finally:
        draws.finish()
        forget_numbers()
    layouts[:] = [contents[slot].layout for slot in listing.fresh]
    updates = [contents[slot].read(held[slot]) for slot in listing.updated]
    return updates + [contents[slot].value for slot in listing.fresh]


class Program:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        position = {slot: at for at, (slot, _) in enumerate(listing.held)}
        self._updated = [position.pop(slot) for slot in listing.updated]
        self._read = list(position.values())
        self._order = [*listing.updated, *position]
        self._layouts: list[Layout] = []
        self._numbers: _Numbers | None = None
        self._compiled: Any = None
        self.remembered: tuple[list[Number], torch.Tensor] | None = None
        """For a program without buffers that is only read: its last numbers, and its result."""

    def _prepare(self, numbers: list[Number]) -> _Numbers:
        if self._numbers is None:
            self._numbers = _Numbers(self.listing.entries, numbers)
        elif self._compiled is not None and self._numbers.fit(numbers):
            return self._numbers
        self._compiled = None
        self._numbers.refine(numbers)
        listing, updated = self.listing, len(self._updated)
        build = functools.partial(_build, listing, self._order, self._numbers, self._layouts)
        counts = len(self._order) + len(self._numbers.inputs), updated + len(listing.fresh)
        self._compiled = nn.compile_update(context(), build, *counts, updated)
        return self._numbers

    def run(self, buffers: Sequence[Buffer], numbers: list[Number]) -> list[Buffer]:
        """Starts it on the inputs' buffers, and returns those of the fresh slots."""
        pattern = self._prepare(numbers)
        inputs = [buffers[at].as_variable() for at in self._updated]
        inputs += [buffers[at].value for at in self._read]
        inputs += [datum(numbers[at]) for at in pattern.inputs]
        outputs = nn.call(self._compiled, inputs)[len(self._updated) :]
        return list(map(Buffer, self._layouts, outputs))


program_for = functools.lru_cache(_MOST_PROGRAMS)(Program)
