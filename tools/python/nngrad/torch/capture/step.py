"""A captured step: which calls run its Python, and which replay."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..cells import DEVICE, NAME, Buffer, cell_of, fills_storage, holding, is_ours
from ..layout import layout_of
from ..tape import tape
from ..warn import CaptureWarning, warn
from .recording import Recording
from .replay import Replay
from .surroundings import is_plain

_MOST_SIGNATURES, _MOST_REPLAYS = 64, 4
# An optimizer's first step differs from the rest, and what happens once is no obstacle.
_CALLS_WITH_AN_OBSTACLE, _CALLS_WITHOUT_A_REPLAY = 2, 6


def _computed(x: torch.Tensor) -> torch.Tensor:
    """x, or a copy, with a buffer that it fills once the tape has run."""
    if not is_ours(x):
        x = x.to(DEVICE)
    cell = cell_of(x)
    has_buffer = cell.buffer is not None or tape.is_pending(cell)
    is_whole = has_buffer and cell.dtype is x.dtype and fills_storage(x, layout_of(x))
    return x if is_whole else x.clone()


class _Variants:
    """The replays for one signature, the latest first."""

    def __init__(self) -> None:
        self.replays: list[
            tuple[Replay, list[Any], Any]
        ] = []  # with settings and the results' tree
        self.misses = 0
        self.obstacles = 0


def _are_same(settings: list[Any], others: list[Any]) -> bool:
    pairs = zip(settings, others, strict=True)
    return all(a is b or (is_plain(a) and type(a) is type(b) and a == b) for a, b in pairs)


class Step:
    """What nngrad.torch.compile returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.replays = 0
        """How many calls have run no Python of the function's."""
        self._function = function
        self._variants: dict[Any, _Variants] = {}
        self._recording: Recording | None = None
        self._has_warned = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, tree = pytree.tree_flatten((args, kwargs))
        places = [at for at, x in enumerate(leaves) if isinstance(x, torch.Tensor)]
        if tape.watcher is not None:
            return self._function(*args, **kwargs)
        if any(leaves[at].requires_grad for at in places):
            self._warn("takes a tensor that requires a gradient: call requires_grad_() inside it")
            return self._function(*args, **kwargs)
        with tape.lock:
            inputs = [_computed(leaves[at]) for at in places]
            if tape.entries:
                tape.run()
            buffers = [cell_of(x).buffer for x in inputs]
            variants = self._variants_for(tree, places, inputs, buffers)
            settings = [x for x in leaves if not isinstance(x, torch.Tensor)]
            was_replayed, result = self._replay(variants, settings, buffers)
        if not was_replayed:
            result = self._record(variants, leaves, tree, dict(zip(places, inputs, strict=True)))
        for at, x, buffer in zip(places, inputs, buffers, strict=True):
            if (
                x is not leaves[at]
                and buffer is not None
                and buffer.is_variable
                and is_ours(leaves[at])
            ):
                leaves[at].copy_(x)  # the step changed its copy
        return result

    def _variants_for(self, tree: Any, places: list[int], inputs: Any, buffers: Any) -> _Variants:
        layouts = [
            (layout_of(x), b and b.layout, buffers.index(b)) for x, b in zip(inputs, buffers)
        ]  # noqa: B905
        modes = (
            torch.is_grad_enabled(),
            torch.is_autocast_enabled(NAME),
            torch.get_autocast_dtype(NAME),
        )
        signature = (tree, *places, *layouts, modes)
        variants = self._variants[signature] = self._variants.pop(signature, None) or _Variants()
        if len(self._variants) > _MOST_SIGNATURES:
            del self._variants[next(iter(self._variants))]
        return variants

    def _replay(self, variants: _Variants, settings: list[Any], buffers: Any) -> tuple[bool, Any]:
        for replay, own, tree in variants.replays:
            if replay.is_proven and _are_same(settings, own) and replay.change() is None:
                if (results := replay.run(buffers)) is not None:
                    self.replays += 1
                    variants.misses = 0
                    return True, pytree.tree_unflatten(results, tree)
        return False, None

    def _record(self, variants: _Variants, leaves: list[Any], tree: Any, inputs: Any) -> Any:
        settings = [x for x in leaves if not isinstance(x, torch.Tensor)]
        changes = [
            replay.change() if _are_same(settings, own) else "an argument that is no tensor"
            for replay, own, _ in variants.replays
        ]
        # New cells tell the arguments from tensors that the function reaches in other ways.
        shared: dict[Buffer | None, torch.Tensor] = {}
        for x in inputs.values():
            buffer = cell_of(x).buffer
            shared.setdefault(buffer, x if buffer is None else holding(buffer, layout_of(x)))
        inner = {
            at: shared[cell_of(x).buffer].as_strided(x.shape, x.stride())
            for at, x in inputs.items()
        }
        args, kwargs = pytree.tree_unflatten(
            [inner.get(at, x) for at, x in enumerate(leaves)], tree
        )
        recording = self._recording = Recording(self._recording)
        with recording.watching(self._function, settings):
            results, result_tree = pytree.tree_flatten(self._function(*args, **kwargs))
        obstacle = recording.obstacle or _obstacle_among(results)
        variants.misses += 1
        variants.obstacles = variants.obstacles + 1 if obstacle else 0
        with tape.lock:
            if obstacle:
                tape.run()
            else:
                results = [x.detach().clone() if is_ours(x) else x for x in results]
                replay = Replay(recording, [cell_of(x) for x in inner.values()], results)
                replay.remember(self._function, settings)
                self._add(variants, (replay, settings, result_tree), changes)
        if variants.obstacles >= _CALLS_WITH_AN_OBSTACLE:
            self._warn(str(obstacle))
        return pytree.tree_unflatten(results, result_tree)

    def _add(self, variants: _Variants, new: tuple[Replay, Any, Any], changes: list[Any]) -> None:
        replay, settings, tree = new
        reasons = []
        for (earlier, _, earlier_tree), change in zip(variants.replays, changes, strict=True):
            difference = (
                replay.difference(earlier) if tree == earlier_tree else "returns other things"
            )
            replay.is_proven |= difference is None
            reason = f"depends on {change}, which changes" if change else difference
            reasons.append(f"{reason or 'depends on something that changes'} from call to call")
        variants.replays = [new, *variants.replays[: _MOST_REPLAYS - 1]]
        if variants.misses >= _CALLS_WITHOUT_A_REPLAY and reasons:
            self._warn(reasons[0])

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
