"""Watching one run of a step's Python."""

import bisect
import contextlib
import functools
import random
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim import optimizer as hooks

from ..cells import Buffer, Cell, cell_of, is_ours
from ..tape import Excerpt, tape
from ..warn import users_line
from .optimizers import Setting, Steering
from .surroundings import Surroundings, first_change
from .vocabulary import Vocabulary


def _host_generators() -> list[Any]:
    numpy = sys.modules.get("numpy.random")
    of_numpy = numpy and [getattr(x, "tolist", lambda x=x: x)() for x in numpy.get_state()]
    return [random.getstate(), torch.get_rng_state().tolist(), of_numpy]


def gradient_cell(parameter: torch.Tensor) -> Cell | None:
    return cell_of(parameter.grad) if is_ours(parameter.grad) else None


class Recording:
    """Watches the tape while the step runs: see tape.Watcher."""

    def __init__(self, earlier: "Recording | None") -> None:
        self.obstacle: str | None = None
        """What the step does that a replay would leave out."""
        self.modules: dict[int, torch.nn.Module] = {}
        self.steering = Steering(self.spoil)
        self.uploads: dict[Buffer, tuple[torch.Tensor, torch.Tensor]] = {}  # a source and its copy
        self.own_numbers: set[Cell] = set()
        self.counts: Counter[Cell] = Counter()
        self.counters: list[tuple[int, Cell, int]] = []  # a number's position, and what it adds up
        self.tests: list[tuple[Excerpt, torch.Tensor]] = []
        self.surroundings: Surroundings | None = None
        """As the step left them, if they were watched."""
        self.is_familiar = False
        """It used no name that an earlier run had not, so all that it changed was seen."""
        self._lines: list[tuple[int, str]] = []  # how many numbers the tape had after each
        self.known_modules = earlier.modules if earlier else {}
        self.parameters = earlier.all_parameters() if earlier else []
        buffers = [getattr(gradient_cell(p), "buffer", None) for p in self.parameters]
        self.gradients = [buffer and weakref.ref(buffer) for buffer in buffers]
        """The buffer of each parameter's gradient before the step, or None."""

    def all_parameters(self) -> list[torch.Tensor]:
        groups = [g for each in self.steering.optimizers.values() for g in each.param_groups]
        found = [p for group in groups for p in group["params"]]
        found += [p for module in self.modules.values() for p in module.parameters()]
        return list({id(p): p for p in found}.values())

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        generators = _host_generators()
        with contextlib.ExitStack() as stack:
            stack.enter_context(register_module_forward_pre_hook(self._note_module))
            stack.enter_context(hooks.register_optimizer_step_pre_hook(self.steering.before))
            stack.enter_context(hooks.register_optimizer_step_post_hook(self.steering.after))
            stack.callback(self.steering.restore)
            stack.callback(setattr, tape, "watcher", None)
            tape.watcher = self
            yield
        if self.obstacle is None and _host_generators() != generators:
            self.obstacle = "draws random numbers on the host"

    @contextlib.contextmanager
    def watching_python(
        self, vocabulary: Vocabulary, function: Any, arguments: list[Any]
    ) -> Iterator[None]:
        explore = functools.partial(Surroundings, vocabulary, function, arguments)
        before = explore(self.known_modules.values())  # it keeps the ids in its facts taken
        facts, known = before.facts(), len(vocabulary)
        with self.watching(), vocabulary.listening():
            yield
        self.is_familiar = len(vocabulary) == known
        if self.obstacle is None:
            after = self.surroundings = explore(self.modules.values())
            if after.used_up is not None:
                self.obstacle = f"draws from `{after.used_up}`"
            elif changed := first_change(facts, after.facts()):
                self.obstacle = f"changes {changed}"

    def _note_module(self, module: torch.nn.Module, inputs: Any) -> None:
        self.modules[id(module)] = module

    def spoil(self, reason: str) -> None:
        self.obstacle = self.obstacle or f"{reason} at {users_line()}"

    def note_upload(self, buffer: Buffer, source: torch.Tensor) -> None:
        if self.obstacle is None:
            self.uploads[buffer] = source.detach(), source.detach().clone()

    def note_number(self, cell: Cell) -> None:
        self.own_numbers.add(cell)

    def note_line(self) -> None:
        self._lines.append((len(tape.numbers), users_line()))

    def line_of_number(self, position: int) -> str:
        at = bisect.bisect(self._lines, position, key=lambda x: x[0])
        return self._lines[min(at, len(self._lines) - 1)][1]

    def note_count(self, cell: Cell) -> None:
        if cell not in self.own_numbers:
            self.counts[cell] += 1

    def number_of(self, cell: Cell) -> Any:
        if cell not in self.own_numbers:
            self.counters.append((len(tape.numbers), cell, self.counts[cell]))
        return self.steering.rates.get(cell, cell.number)

    def is_constant(self, excerpt: Excerpt) -> bool:
        changing = {at for at, _, _ in self.counters}
        changing |= {at for at in excerpt.number_positions if type(tape.numbers[at]) is Setting}
        is_uploaded = all(tape.buffers[at] in self.uploads for at in excerpt.buffer_positions)
        return is_uploaded and changing.isdisjoint(excerpt.number_positions)

    def note_test(self, excerpt: Excerpt, result: torch.Tensor) -> None:
        self.tests.append((excerpt, result))


def fused_update(record: Callable[..., None], parameters: Any, *args: Any, **options: Any) -> None:
    """The kernel of an optimizer's fused op, around the one that records it."""
    if isinstance(tape.watcher, Recording) and parameters:
        options = tape.watcher.steering.marked(parameters[0], options)
    record(parameters, *args, **options)
