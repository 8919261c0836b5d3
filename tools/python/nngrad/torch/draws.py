"""Random numbers while a program is built.

The generator's state is a tensor like any other, which each random op reads and writes. So a draw
is the same however the tape is cut, and whichever of its results are still wanted.
"""

import torch

from .values import Value, context, full, nn, positions

STATE_SHAPE = (4,)


class _Draws:
    def __init__(self) -> None:
        self.state: Value | None = None  # before the next draw; None while a lowering is tried
        self._start: Value | None = None  # what the context's generator was last set to
        self._count = 0  # the draws since then
        self._reached: Value | None = None

    def take(self) -> Value:
        """Call it just before each of nngrad's random ops. Returns the state that it will use."""
        used = self.state
        if used is None:
            return full(STATE_SHAPE, torch.int32)
        if self._start is None or used is not self._reached:
            nn.assign(nn.random_state(context()), used)
            self._start, self._count = used, 0
        self._count += 1
        is_counter = positions(STATE_SHAPE).equals(0).to(torch.int32)
        self.state = self._reached = self._start + is_counter * self._count
        return used

    def repeat(self, state: Value) -> None:
        """Has the next random op draw what one drew before, from the state that `take` returned."""
        nn.assign(nn.random_state(context()), state)
        self._start = None

    def finish(self) -> None:
        self.state = self._start = self._reached = None


draws = _Draws()
