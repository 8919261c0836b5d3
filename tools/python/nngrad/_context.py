"""Contexts: a device, and all that is made on it."""

import threading
from contextvars import ContextVar
from typing import Any, Self, Unpack

from . import raw
from ._convert import code_of, options_for
from ._options import WORDS, ContextOptions, Precision


class Context:
    """What is made inside `with Context(backend="vulkan"):` belongs to that device.

    The device stays open for as long as anything that was made on it lives.
    """

    def __init__(self, **options: Unpack[ContextOptions]) -> None:
        from ._tensor import Tensor

        given = {"log": raw.log_to_stderr, **options_for(None, "nn_context_options", options)}
        self.handle = raw.nn_context_create(given)
        raw.set_tensor_class(self.handle, Tensor)

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return f"<Context on {self.device}: {raw.nn_context_device_name(self.handle)}>"

    @property
    def device(self) -> str:
        """Such as "vulkan:0"."""
        return raw.nn_context_device_id(self.handle)

    @property
    def precision(self) -> str:
        """Of the products that are built from now on."""
        return list(WORDS["nn_precision"])[raw.nn_context_precision(self.handle)]

    @precision.setter
    def precision(self, precision: Precision) -> None:
        raw.nn_set_precision(self.handle, code_of("nn_precision", precision))

    def counters(self) -> dict[str, Any]:
        """Of plans, launches, memory and so on: see nn_counters in context.h."""
        return raw.nn_get_counters(self.handle)


_entered: ContextVar[tuple[Context, ...]] = ContextVar("contexts", default=())
_default: list[Context] = []
_opening = threading.Lock()


def current_context() -> Context:
    """That of the innermost `with`; or else the process's own, on the device in NN_BACKEND."""
    if entered := _entered.get():
        return entered[-1]
    with _opening:
        if not _default:
            _default.append(Context())
    return _default[0]


def seed(value: int) -> None:
    """Starts the current context's random numbers again."""
    raw.nn_seed(current_context().handle, value)


def synchronize() -> None:
    """Computes what is pending on the current context, and waits for its device."""
    raw.nn_synchronize(current_context().handle)
