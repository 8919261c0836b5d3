"""A captured step: which calls run its Python, and which replay."""

import functools
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch.utils import _pytree as pytree

from ..cells import cell_of, is_ours
from ..tape import tape
from ..warn import CaptureWarning, warn
from .arguments import Arguments
from .recording import Recording
from .replay import Inputs, Replay
from .surroundings import is_plain
from .vocabulary import Vocabulary

_MOST_SIGNATURES, _MOST_REPLAYS = 64, 4
# An optimizer's first step differs from the rest, and what happens once is no obstacle.
_CALLS_WITH_AN_OBSTACLE, _CALLS_WITHOUT_A_REPLAY = 2, 6
# Watching Python is slow, so a step that keeps missing is watched for a few calls in each round.
_CALLS_IN_A_ROUND, _CALLS_WATCHED = 64, 8
# The Python runs again now and then, in case it depends on something that cannot be watched.
_REPLAYS_BEFORE_A_CHECK, _REPLAYS_BETWEEN_CHECKS = 100, 1000


@dataclass
class _History:
    """Of the calls with one signature."""

    replays: list[Replay] = field(default_factory=list)  # the latest first
    misses: int = 0  # calls since the last replay
    obstacles: int = 0  # calls in a row that met one


class Step:
    """What nngrad.torch.compile returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.replays = 0
        """How many calls have run none of the function's Python."""
        self._function = function
        self._histories: dict[Any, _History] = {}  # the most recently used last
        self._recording: Recording | None = None
        self._vocabulary = Vocabulary()
        self._check_at = _REPLAYS_BEFORE_A_CHECK
        self._has_warned = self._was_stale = False

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = Arguments(args, kwargs)
        if tape.watcher is not None:  # it is part of another step
            return self._function(*args, **kwargs)
        if any(x.requires_grad for x in arguments.tensors):
            self._warn("takes a tensor that requires a gradient: call requires_grad_() inside it")
            return self._function(*args, **kwargs)
        with tape.lock:
            history = self._history_of(arguments.compute())
            replay, inputs = self._replay_for(history, arguments)
            is_due = self.replays >= self._check_at and sys.getprofile() is None
            replayed = None
            if replay is not None and inputs is not None and not is_due:
                replayed = replay.run(inputs), replay.tree
                self.replays += 1
                history.misses = 0
        leaves, tree = replayed or self._record(history, arguments, replay)
        arguments.write_back()
        return pytree.tree_unflatten(leaves, tree)

    def _history_of(self, signature: Any) -> _History:
        history = self._histories[signature] = self._histories.pop(signature, _History())
        if len(self._histories) > _MOST_SIGNATURES:
            del self._histories[next(iter(self._histories))]
        return history

    def _replay_for(
        self, history: _History, arguments: Arguments
    ) -> tuple[Replay, Inputs] | tuple[None, None]:
        for replay in history.replays:
            if replay.is_proven and replay.change(arguments.others) is None:
                if (inputs := replay.inputs(arguments.buffers)) is not None:
                    return replay, inputs
        return None, None

    def _watching(self, recording: Recording, history: _History, others: list[Any]) -> Any:
        if sys.getprofile() is not None:
            recording.obstacle = "runs under a profiler"
        elif not self._was_stale and history.misses % _CALLS_IN_A_ROUND < _CALLS_WATCHED:
            return recording.watching_python(self._vocabulary, self._function, others)
        return recording.watching()

    def _record(
        self, history: _History, arguments: Arguments, checked: Replay | None
    ) -> tuple[list[Any], Any]:
        """Runs the Python. `checked` is the replay that would have served."""
        if checked is not None:
            self._check_at = self.replays + _REPLAYS_BETWEEN_CHECKS
            history.misses = 0
        change = history.replays[0].change(arguments.others) if history.replays else None
        stand_ins, (args, kwargs) = arguments.stand_ins()
        recording = self._recording = Recording(checked.recording if checked else self._recording)
        with self._watching(recording, history, arguments.others):
            returned = self._function(*args, **kwargs)
        results, tree = pytree.tree_flatten(returned)
        del returned  # or the tape would store what it holds
        surroundings, recording.surroundings = recording.surroundings, None
        obstacle = recording.obstacle or _obstacle_among(results)
        history.misses += 1
        history.obstacles = history.obstacles + 1 if obstacle else 0
        with tape.lock:
            if obstacle is None:
                results = [x.detach().clone() if is_ours(x) else x for x in results]
            if obstacle is None and surroundings is not None:
                replay = Replay(recording, list(map(cell_of, stand_ins)), results, tree)
                replay.remember(surroundings, arguments.others)
                if checked is None:
                    self._add(history, replay, change)
                elif reason := replay.other_result(checked):
                    self._give_up(reason)
            else:
                tape.run()
        if obstacle is not None and checked is not None:
            self._give_up(obstacle)
        if obstacle is not None and history.obstacles >= _CALLS_WITH_AN_OBSTACLE:
            self._warn(obstacle)
        return results, tree

    def _give_up(self, reason: str) -> None:
        self._histories.clear()
        self._was_stale, self._has_warned = True, False
        self._warn(
            f"now {reason}, through a change that cannot be watched. Replays since the last check "
            "may have missed it, and there will be no more"
        )

    def _add(self, history: _History, replay: Replay, change: str | None) -> None:
        differences = [replay.difference(earlier) for earlier in history.replays]
        replay.is_proven = None in differences
        history.replays = [replay, *history.replays[: _MOST_REPLAYS - 1]]
        if history.misses >= _CALLS_WITHOUT_A_REPLAY and differences:
            reason = f"depends on {change}, which changes" if change else differences[0]
            self._warn(f"{reason or 'takes other branches'} from call to call")

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            name = getattr(self._function, "__name__", "the step")
            warn(f"nngrad cannot capture {name}, which {reason}", CaptureWarning)


def _obstacle_among(results: list[Any]) -> str | None:
    for x in results:
        if not is_ours(x) and not is_plain(x):
            return f"returns a {type(x).__name__} on the host"
        if is_ours(x) and x.requires_grad and not tape.backward_passes:
            return "builds the graph for a backward pass outside it"
    return None


def compile(function: Callable[..., Any]) -> Step:
    """Captures a training step, with its backward pass and its optimizer's update.

    The first calls run the function. Once two of them have done the same, later calls repeat that
    on the device with no Python for each op. Tensors among the arguments are moved to the device,
    and those returned are detached. A step that cannot be captured gives a CaptureWarning that says
    why, and goes on running as it is.
    """
    return Step(function)
