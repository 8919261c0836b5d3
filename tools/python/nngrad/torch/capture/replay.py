"""What a replay of a recorded step has to check and to do."""

import functools
import operator
import weakref
from typing import Any

import torch

from ..cells import Buffer, Cell, cell_of, holding, is_ours, unwritten
from ..layout import Layout, layout_of
from ..program import Program
from ..tape import tape
from ..transfer import download_buffer
from ..values import Number
from .optimizers import Setting, other_settings
from .recording import Recording, gradient_cell
from .surroundings import Surroundings, is_same

Inputs = tuple[list[Any], list[Number]]
"""The buffers and the numbers of a tape."""


def _has_same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.dtype is b.dtype and (torch.equal(a, b) or repr(a.tolist()) == repr(b.tolist()))


class Replay:
    """Made of a recording and its tape, which it runs."""

    def __init__(
        self, recording: Recording, arguments: list[Cell], results: list[Any], tree: Any
    ) -> None:
        self.tree = tree
        """How the results are nested."""
        self.recording = recording
        self._counters, self._counts = recording.counters, list(recording.counts.items())
        self._settings = [(at, x) for at, x in enumerate(tape.numbers) if type(x) is Setting]
        tape.numbers = [float(x) if type(x) is Setting else x for x in tape.numbers]
        self._numbers = list(tape.numbers)
        for position, *_ in self._counters + self._settings:
            self._numbers[position] = 0
        self._layouts = [buffer.layout for buffer in tape.buffers]
        self._find_sources(arguments)
        _, fresh = tape.listing()
        self._find_destinations(fresh, results)
        self._program: Program | None = tape.run()
        self._traits = self._parameter_traits()
        self.is_proven = False
        """Another run of the Python did the same."""

    def _find_sources(self, arguments: list[Cell]) -> None:
        """A source is an argument's position, an upload, or what gives a cell when called."""
        recording = self.recording
        known: dict[Any, Any] = {cell: at for at, cell in enumerate(arguments)}
        for parameter, gradient in zip(recording.parameters, recording.gradients, strict=True):
            if gradient is not None and gradient() is not None:
                known[gradient()] = functools.partial(gradient_cell, parameter)
        known.update({buffer: buffer for buffer in recording.uploads})
        pairs = zip(tape.buffers, tape.sources, strict=True)
        self._sources = [known.get(cell(), known.get(buffer, cell)) for buffer, cell in pairs]
        self._uploads = list(recording.uploads.values())

    def _find_destinations(self, fresh: list[Cell], results: list[Any]) -> None:
        recording = self.recording
        position = {cell: at for at, cell in enumerate(fresh)}

        def place(x: torch.Tensor) -> tuple[Any, Layout]:
            return position.pop(cell_of(x), None), layout_of(x)

        self._results = [place(x) if is_ours(x) else [x] for x in results]
        pairs = list(zip(recording.parameters, recording.gradients, strict=True))
        self._without_gradients = [p for p, gradient in pairs if gradient is None]
        replaced = [
            p for p, _ in pairs if gradient_cell(p) in position and not p.grad.storage_offset()
        ]
        self._gradients = [(p, *place(p.grad)) for p in replaced if gradient_cell(p) in position]
        self._cleared = [p for p, _ in pairs if p.grad is None] + replaced
        self._others = [(at, weakref.ref(cell)) for cell, at in position.items()]

    def _parameter_traits(self) -> list[Any]:
        parameters = self.recording.parameters
        addresses = list(map(torch.Tensor.data_ptr, parameters))
        return addresses + list(map(operator.attrgetter("requires_grad"), parameters))

    def remember(self, surroundings: Surroundings, arguments: list[Any]) -> None:
        """Notes the Python values on which it depends, such as arguments that are no tensors."""
        settings = [*(x for _, x in self._settings), *self.recording.steering.rates.values()]
        bound = {(id(x.group), x.place) for x in settings}
        for optimizer in self.recording.steering.optimizers.values():
            reader = functools.partial(other_settings, optimizer, bound)
            surroundings.add(type(optimizer).__name__, reader)
        self._snapshot, self._arguments = surroundings.snapshot(), arguments

    def change(self, arguments: list[Any]) -> str | None:
        """Names something on the host that is not as it was when the step was recorded."""
        if not all(map(is_same, arguments, self._arguments)):
            return "an argument that is no tensor"
        if self._parameter_traits() != self._traits:
            return "a parameter's `data` or `requires_grad`"
        if not all(_has_same_bits(*pair) for pair in self._uploads):
            return "a tensor on the CPU"
        return self._snapshot.change()

    def other_result(self, other: "Replay") -> str | None:
        """How an earlier run computed something else than this one."""
        entries = [each._program and each._program.listing.entries for each in (self, other)]
        if entries[0] != entries[1] or self._counts != other._counts:
            return "runs other ops"
        constants = [[x for x in each._results if type(x) is list] for each in (self, other)]
        if self.tree != other.tree or constants[0] != constants[1]:
            return "returns other things"
        for at, (new, old) in enumerate(zip(self._numbers, other._numbers, strict=False)):
            if new != old:
                line = self.recording.line_of_number(at)
                return f"uses other numbers ({old}, then {new}, at {line})"
        if len(self._uploads) != len(other._uploads) or not all(
            _has_same_bits(a[1], b[1]) for a, b in zip(self._uploads, other._uploads, strict=True)
        ):
            return "copies other values to the device"
        return None

    def difference(self, other: "Replay") -> str | None:
        """Why an earlier run does not show that this one can be repeated."""
        if reason := self.other_result(other):
            return reason
        listings = [each._program and each._program.listing for each in (self, other)]
        if listings[0] != listings[1] or self._results != other._results:
            return "keeps or returns other tensors"
        if any(buffer.is_variable for buffer in self.recording.uploads):
            return "changes and keeps a new copy of a tensor on the CPU"
        if not all(map(_is_same_source, self._sources, other._sources)):
            return "reads other tensors, instead of arguments or ones that it changes in place,"
        known = {id(p) for p in self.recording.parameters}
        is_known = len(self.recording.modules) <= len(self.recording.known_modules)
        if not is_known or not known.issuperset(map(id, self.recording.all_parameters())):
            return "uses other modules"
        if not self.recording.is_familiar:
            return "runs other code"
        return None

    def _bind(self, arguments: list[Buffer]) -> Inputs | None:
        buffers = [_buffer_from(source, arguments) for source in self._sources]
        if None in buffers or [buffer.layout for buffer in buffers] != self._layouts:
            return None
        cells = [cell for _, cell, _ in self._counters] + [cell for cell, _ in self._counts]
        if any(cell.number is None for cell in cells):
            return None
        numbers = list(self._numbers)
        for position, cell, added in self._counters:
            numbers[position] = cell.number + added  # type: ignore[operator]
        for position, setting in self._settings:
            numbers[position] = setting.now()
        return buffers, numbers

    def inputs(self, arguments: list[Buffer]) -> Inputs | None:
        """What to run it on; or None if the step's Python would do otherwise."""
        if any(p.grad is not None for p in self._without_gradients):
            return None
        if (bound := self._bind(arguments)) is None:
            return None
        for excerpt, expected in self.recording.tests:
            if not torch.equal(download_buffer(excerpt.run(*bound)), expected):
                return None
        return bound

    def run(self, inputs: Inputs) -> list[Any]:
        """Returns the step's results."""
        for parameter in self._cleared:
            parameter.grad = None
        made = self._program.run(*inputs) if self._program else []
        for cell, count in self._counts:
            cell.number += count  # type: ignore[operator]
        for parameter, position, layout in self._gradients:
            parameter.grad = holding(made[position], layout)
        for position, reference in self._others:
            if (other := reference()) is not None:
                other.buffer = made[position]
        return [_result(made, x) for x in self._results]


def _result(made: list[Buffer], place: Any) -> Any:
    if type(place) is list:
        return place[0]
    position, layout = place
    return unwritten(layout) if position is None else holding(made[position], layout)


def _buffer_from(source: Any, arguments: list[Buffer]) -> Any:
    if type(source) is int:
        return arguments[source]
    if type(source) is Buffer:
        return None if source.is_variable else source  # it no longer holds what was uploaded
    return getattr(source(), "buffer", None)


def _is_same_source(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is functools.partial:
        return a.args[0] is b.args[0]
    return a == b if type(a) is int else type(a) is Buffer or a() is b() is not None
