"""Gradients, compiled steps, loops and branches."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar, cast, overload

from . import raw
from ._arrays import ArrayLike
from ._tensor import Tensor, context_of, operand

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@overload
def grad(y: Tensor, x: Tensor) -> Tensor: ...
@overload
def grad(y: Tensor, x: Sequence[Tensor]) -> list[Tensor]: ...
@overload
def grad(y: Tensor, x: Mapping[str, Tensor]) -> dict[str, Tensor]: ...
def grad(y: Tensor, x: Any) -> Any:
    """The gradient of y, which has one element, by a float tensor or by each of several."""
    if isinstance(x, Mapping):
        return dict(zip(x, raw.nn_grads(y, list(x.values())), strict=True))
    return raw.nn_grads(y, x) if isinstance(x, Sequence) else raw.nn_grad(y, x)


# ---- Compiled steps -----------------------------------------------------------------------------

_tracing = ContextVar("tracing", default=False)


def is_tracing() -> bool:
    return _tracing.get()


def _traced(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    token = _tracing.set(True)
    try:
        return function(*arguments, **keywords)
    finally:
        _tracing.reset(token)


def _flatten(value: Any, leaves: list[Any]) -> Any:
    """Moves the tensors, arrays and numbers to `leaves`, and returns a key for the rest."""
    if isinstance(value, dict):
        return dict, tuple((key, _flatten(item, leaves)) for key, item in value.items())
    if isinstance(value, tuple | list):
        return type(value), tuple(_flatten(item, leaves) for item in value)
    if hasattr(value, "__array__") or type(value) in (int, float):
        leaves.append(value)
        return Tensor, None
    return object, value


def _rebuild(outline: Any, leaves: Iterator[Tensor]) -> Any:
    kind, content = outline
    if kind is Tensor or kind is object:
        return next(leaves) if kind is Tensor else content
    if kind is dict:
        return {key: _rebuild(item, leaves) for key, item in content}
    return getattr(kind, "_make", kind)(_rebuild(item, leaves) for item in content)


class _OtherOutputs(Exception):
    """The library must know a step's outputs beforehand, so the first trace may only find them."""


class _Step:
    """A function for one outline of its arguments, and one of its result."""

    def __init__(
        self, function: Callable[..., Any], nn: raw.Context, given: Any, count: int
    ) -> None:
        self.function, self.nn, self.given, self.input_count = function, nn, given, count
        self.expect((Tensor, None), 1)

    def expect(self, result: Any, count: int) -> None:
        self.result = result
        self.compiled = raw.nn_compile(self.nn, self.trace, self.input_count, count)

    def trace(self, inputs: list[Tensor] | None) -> list[Any]:
        arguments, keywords = _rebuild(self.given, iter(inputs or []))
        leaves: list[Any] = []
        result = _flatten(_traced(self.function, *arguments, **keywords), leaves)
        if result != self.result:
            raise _OtherOutputs(result, len(leaves))
        return [operand(self.nn, leaf) for leaf in leaves]

    def __call__(self, inputs: list[Any]) -> Any:
        try:
            outputs = raw.nn_call(self.compiled, inputs)
        except _OtherOutputs as found:
            self.expect(*found.args)
            outputs = raw.nn_call(self.compiled, inputs)
        return _rebuild(self.result, iter(outputs))


MOST_STEPS = 64  # for one function


def compile(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Traces a function once for each set of shapes, and from then on replays it with no Python.

    Tensors, arrays and numbers among the arguments, also in lists and dicts, are its inputs. Any
    other argument is a constant, for each value of which it is traced. A replay reads and changes
    variables; all else that the function uses is a constant too.
    """
    step_for = functools.lru_cache(MOST_STEPS)(functools.partial(_Step, function))

    @functools.wraps(function)
    def replay(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if is_tracing():
            return function(*arguments, **keywords)
        leaves: list[Any] = []
        outline = _flatten((arguments, keywords), leaves)
        nn = context_of(*leaves)
        return cast(Result, step_for(nn, outline, len(leaves))([operand(nn, x) for x in leaves]))

    return replay


# ---- Functions inside the graph -----------------------------------------------------------------


def _spread(function: Callable[..., Any]) -> Callable[[list[Tensor] | None], Any]:
    return lambda inputs: _traced(function, *inputs or [])


def loop(
    body: Callable[..., Tensor | Sequence[Tensor]],
    states: Sequence[ArrayLike],
    inputs: Sequence[ArrayLike] = (),
    *,
    steps: int = 0,
    outputs: int = 0,
    count: ArrayLike | None = None,
    stops: bool = False,
    reverse: bool = False,
    checkpoint: bool = False,
) -> list[Tensor]:
    """Traces `body` once, and repeats it `steps` times, or for each row of the inputs.

    The body takes the states and a row of each input. It gives the next states, a row of each of
    so many `outputs`, and with `stops` a bool that ends the loop. The result has the last states,
    the outputs, and with `stops` the number of trips. See nn_loop in loop.h.
    """
    nn = context_of(*states, *inputs)
    description = {"steps": steps, "stops": stops, "reverse": reverse, "checkpoint": checkpoint}
    description |= {"state_count": len(states), "input_count": len(inputs), "output_count": outputs}
    given = [operand(nn, x) for x in (*states, *inputs)]
    result_count = len(states) + outputs + bool(stops)
    return raw.nn_loop(nn, _spread(body), description, operand(nn, count), given, result_count)


def cond(
    condition: Tensor,
    if_true: Callable[[], Tensor | Sequence[Tensor]],
    if_false: Callable[[], Tensor | Sequence[Tensor]],
    outputs: int = 1,
) -> list[Tensor]:
    """Traces both functions. Only the one that the condition picks runs."""
    return raw.nn_cond(condition, _spread(if_true), _spread(if_false), [], outputs)


def vmap(
    function: Callable[..., Tensor | Sequence[Tensor]], *inputs: ArrayLike, outputs: int = 1
) -> list[Tensor]:
    """Runs a function of one sample on all rows of the inputs at once. It is traced once."""
    nn = context_of(*inputs)
    return raw.nn_vmap(_spread(function), [operand(nn, x) for x in inputs], outputs)


def recompute(
    function: Callable[..., Tensor | Sequence[Tensor]], *inputs: Tensor, outputs: int = 1
) -> list[Tensor]:
    """Calls the function. A gradient computes its inner values again, so they are not kept."""
    return raw.nn_recompute(lambda given: function(*given), inputs, outputs)
